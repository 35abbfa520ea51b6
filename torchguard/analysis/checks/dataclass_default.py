"""Static check: a dataclass default of unhashable type, which Python 3.11+ refuses."""

import re
from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.project.hashability import DATACLASS_DECORATORS
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Field
from torchguard.analysis.tree.syntax import (
    LITERAL_TYPES,
    UNKNOWN,
    argument,
    as_code,
    variable_annotation,
)
from torchguard.model.findings import Advice

NESTED_CLASS = re.compile(r"\n[ \t]+class\s")
NEEDS = Needs(
    names=("dataclasses.dataclass", "dataclasses.field"),
    in_text=lambda source: "dataclass" in source and bool(NESTED_CLASS.search(source)),
)


def check(module: Module) -> Iterator[Hit]:
    for field, default in field_defaults(module):
        if kind := module.lookup.unhashable_class(module.name_of(default, field)):
            name = as_code(field.node.lvalues[0])
            message = (
                f'Python 3.11+ raises ValueError for the default of "{name}":'
                f' "{kind}" is unhashable, so it counts as mutable'
            )
            yield Hit(field, Advice(message, f"Use field(default_factory={factory(default)})"))


def field_defaults(module: Module) -> Iterator[tuple[Field, n.Expression]]:
    """Each dataclass field that has a default, whether direct or in ``field(default=...)``."""
    for field in module.outline.fields:
        scope = field.context.scope
        decorators = (module.name_of(d, scope.parent or scope) for d in scope.decorators)
        if not any(name.removesuffix("()") in DATACLASS_DECORATORS for name in decorators):
            continue
        if not declares_field(module, field):
            continue
        default: n.Expression | None = field.node.rvalue
        if isinstance(default, n.CallExpr) and (
            module.name_of(default.callee, field) == "dataclasses.field"
        ):
            default = argument(default, None, "default")
        if default:
            yield field, default


def declares_field(module: Module, field: Field) -> bool:
    written = variable_annotation(field.node) or ""
    annotation = module.names.of_written(written, field.context.scope, field.line) or written
    return not annotation.endswith(("ClassVar", "InitVar"))


def factory(default: n.Expression) -> str:
    if isinstance(default, n.ListExpr | n.DictExpr) and not default.items:
        return LITERAL_TYPES[type(default)].removeprefix("builtins.")
    if isinstance(default, n.CallExpr) and (callee := as_code(default.callee)) != UNKNOWN:
        return f"lambda: {callee}(...)" if default.args else callee
    name = as_code(default)
    return "lambda: ..." if name == UNKNOWN else f"lambda: copy.deepcopy({name})"
