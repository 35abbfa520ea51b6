"""Static check: a tensor, module or generator as a default, shared by all instances or calls."""

from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.checks.dataclass_default import (
    NESTED_CLASS,
    declares_field,
    factory,
    field_defaults,
)
from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.project.hashability import ANNOTATED_ATTRS, ATTRS_DECORATORS
from torchguard.analysis.project.mutable_state import MutableState, parts_of
from torchguard.analysis.state.module import Module
from torchguard.analysis.torch_facts import layers
from torchguard.analysis.tree.outline import Default, Namespace, Site
from torchguard.analysis.tree.syntax import argument, as_code, has_unpacking
from torchguard.analysis.tree.tensor_escapes import TensorEscapes
from torchguard.model.findings import Advice

_IN_WORDS = {
    layers.TENSOR: "a tensor",
    layers.PARAMETER: "a parameter",
    layers.GENERATOR: "a generator",
    layers.MODULE: "a module with parameters or buffers",
    layers.RECORD: "a mutable dataclass",
}
_LAYERS = (f"torch.nn.{name}" for name in (*layers.NORMS, *layers.CONTAINERS, "Module"))
_ATTRS_FIELDS = ("attr.ib", "attr.attr", "attr.attrib", "attr.field", "attrs.field")
_ATTRS_FACTORIES = ("attr.Factory", "attrs.Factory")
NEEDS = Needs(
    names=(*layers.MAKERS, *_LAYERS, *ATTRS_DECORATORS, *_ATTRS_FIELDS, *_ATTRS_FACTORIES),
    in_text=lambda text: (
        ("import attr" in text or "from attr" in text) and bool(NESTED_CLASS.search(text))
    ),
)


def check(module: Module) -> Iterator[Hit]:
    for field, default in field_defaults(module):
        kind = _state_in(module, default, field)
        # Python refuses an unhashable default, so nothing gets to share it.
        if kind and not module.lookup.unhashable_class(module.name_of(default, field)):
            message = _message(as_code(field.node.lvalues[0]), _IN_WORDS[kind], "instance")
            yield Hit(field, Advice(message, f"Use field(default_factory={factory(default)})"))
    yield from _in_attrs_classes(module)
    escapes = TensorEscapes(module.outline.source)
    for site in module.outline.defaults:
        kind = _state_in(module, site.node, site)
        if kind and kind != layers.RECORD and not _is_only_read(module, site, kind, escapes):
            what = _IN_WORDS[kind]
        elif _is_changed_module(module, site, escapes):
            what = "a module whose attributes are assigned here"
        else:
            continue
        sharer = "instance" if site.function_name == "__init__" else "call"
        fix = f'Default to None, and make a new one inside "{site.function_name}"'
        yield Hit(site, Advice(_message(site.parameter, what, sharer), fix))


def _is_changed_module(module: Module, site: Default, escapes: TensorEscapes) -> bool:
    """Even one without weights has settings, such as a loss's ``reduction``."""
    value = module.name_of(site.node, site)
    return (
        value.endswith("()")
        and module.lookup.is_module(value)
        and escapes.sets_attribute(site.parameter, site.function_name, site.line)
    )


def _is_only_read(module: Module, site: Default, kind: str, escapes: TensorEscapes) -> bool:
    """A tensor that is only read is harmless, unless it requires grad."""
    learns = isinstance(site.node, n.CallExpr) and argument(site.node, None, "requires_grad")
    return (
        kind == layers.TENSOR
        and not module.config.strict
        and not (learns and as_code(learns) != "False")
        and not escapes.escapes_from(site.parameter, site.function_name, site.line)
    )


def _in_attrs_classes(module: Module) -> Iterator[Hit]:
    """attrs refuses no default, so the lists and dicts that a dataclass refuses are shared too."""
    for site, name, default in _attrs_defaults(module):
        value = module.name_of(default, site)
        if value.removesuffix("()") in _ATTRS_FACTORIES:
            continue
        mutable, kind = module.lookup.unhashable_class(value), _state_in(module, default, site)
        if what := (f'a mutable "{mutable}"' if mutable else kind and _IN_WORDS[kind]):
            fix = f"Use attrs.Factory({factory(default)})"
            yield Hit(site, Advice(_message(name, what, "instance"), fix), repairable=False)


def _attrs_defaults(module: Module) -> Iterator[tuple[Site, str, n.Expression]]:
    decorators = {
        scope: decorator
        for scope in module.outline.definitions
        if scope.kind == "class"
        for decorator in scope.decorators
        if module.name_of(decorator, scope.parent or scope).removesuffix("()") in ATTRS_DECORATORS
    }
    if not decorators:
        return
    assigned = {
        binding.value: name
        for scope in decorators
        for name, bindings in scope.bindings.items()
        for binding in bindings
    }
    declared = {
        call.node: call
        for call in module.outline.calls
        if call.node in assigned and module.name_of(call.node.callee, call) in _ATTRS_FIELDS
    }
    for node, call in declared.items():
        default = argument(node, 0, "default")
        # A converter runs for each instance, and mostly makes a new value.
        if default and not argument(node, None, "converter") and not has_unpacking(node):
            yield call, assigned[node], default
    annotated = {field.node.rvalue for field in module.outline.fields}
    by_hand = {call.context.scope for node, call in declared.items() if node not in annotated}
    for field in module.outline.fields:
        scope, value = field.context.scope, field.node.rvalue
        if scope not in decorators or scope in by_hand or value in declared:
            continue
        if _reads_annotations(module, scope, decorators[scope]) and declares_field(module, field):
            yield field, as_code(field.node.lvalues[0]), value


def _reads_annotations(module: Module, class_: Namespace, decorator: n.Expression) -> bool:
    if isinstance(decorator, n.CallExpr) and (told := argument(decorator, None, "auto_attribs")):
        return as_code(told) == "True"
    return module.name_of(decorator, class_.parent or class_).removesuffix("()") in ANNOTATED_ATTRS


def _state_in(module: Module, default: n.Expression, site: Site) -> str | None:
    parts = parts_of(default, site.context.scope, module.names)
    return next(filter(None, map(MutableState(module.lookup).state_in, parts)), None)


def _message(name: str, what: str, sharer: str) -> str:
    return f'The default of "{name}" is {what}, made once: every {sharer} shares it and its changes'
