"""Finds what a module says of a parameter, a class field or an argparse option."""

from collections.abc import Iterator
from typing import NamedTuple

from mypy import nodes as n
from mypy import types as t

from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.names import bindings_of
from torchguard.analysis.tree.options import options_of
from torchguard.analysis.tree.outline import Namespace
from torchguard.analysis.tree.syntax import argument, as_code, has_unpacking, last_name


class Declared(NamedTuple):
    types: frozenset[str]
    """The last names in its annotation, with "None" for an optional one."""
    default: str | None
    """As code."""


def declared(
    module: ResolvedModule, expr: n.Expression, scope: Namespace, depth: int = 0
) -> Declared | None:
    if not isinstance(expr, n.NameExpr | n.MemberExpr) or depth > 8:
        return None
    if bindings := bindings_of(expr, scope):
        binding = bindings[0]
        if isinstance(binding.value, n.Expression):
            return declared(module, binding.value, binding.scope, depth + 1)
        return _parameter(binding.scope, expr.name) if binding.line == 0 else None
    if isinstance(expr, n.NameExpr):
        return None
    found = {*_fields(module, expr.name), *_options(module, expr.name)}
    return found.pop() if len(found) == 1 else None


def option_types(module: ResolvedModule, name: str) -> set[str]:
    """The types of the options of this name, in this module and in those that it imports."""
    project = module.project
    summaries = filter(None, map(project.summary, project.all_imports(module.outline.name)))
    return {kind for each in summaries for option, kind in each.options if option == name}


def passed_for(
    module: ResolvedModule, expr: n.Expression, scope: Namespace
) -> Iterator[tuple[n.Expression, Namespace]]:
    """What the callers in this module pass, if `expr` is a parameter that is never assigned."""
    bindings = bindings_of(expr, scope)
    if not isinstance(expr, n.NameExpr) or [binding.line for binding in bindings] != [0]:
        return
    function = bindings[0].scope
    if expr.name not in function.parameters:
        return
    position, calls = function.parameters.index(expr.name), module.calls_of[function]
    if owner := function.owner_class:
        position -= not any(last_name(each) == "staticmethod" for each in function.decorators)
        if function.name == "__init__":
            made = module.names.of_definition(owner)
            calls = [call for call, callee in module.callees.items() if callee == made]
    for call in calls:
        # After a `*`, or in `Class.method(instance, ...)`, the positions are others.
        is_shifted = has_unpacking(call.node) or (owner and _is_unbound(call.node, owner))
        if value := argument(call.node, None if is_shifted else position, expr.name):
            yield value, call.context.scope


def _is_unbound(call: n.CallExpr, owner: Namespace) -> bool:
    return isinstance(call.callee, n.MemberExpr) and as_code(call.callee.expr) == owner.name


def _parameter(function: Namespace, name: str) -> Declared | None:
    node = function.node
    if not isinstance(node, n.FuncItem) or name not in function.parameters:
        return None
    index, signature = function.parameters.index(name), node.unanalyzed_type
    annotation = signature.arg_types[index] if isinstance(signature, t.CallableType) else None
    default = node.arguments[index].initializer
    return Declared(frozenset(_type_names(annotation)), as_code(default) if default else None)


def _fields(module: ResolvedModule, name: str) -> Iterator[Declared]:
    for field in module.outline.fields:
        node = field.node
        if as_code(node.lvalues[0]) == name:
            default: n.Expression | None = node.rvalue
            if isinstance(default, n.CallExpr):
                default = argument(default, None, "default")
            yield Declared(frozenset(_type_names(node.unanalyzed_type)), as_code(default))


def _options(module: ResolvedModule, name: str) -> Iterator[Declared]:
    for option in options_of(module.outline):
        if option.name == name:
            yield Declared(frozenset({option.type}), option.default)


def _type_names(annotation: t.Type | None) -> Iterator[str]:
    if isinstance(annotation, t.UnionType):
        for item in annotation.items:
            yield from _type_names(item)
    elif isinstance(annotation, t.UnboundType):
        name = annotation.name.rpartition(".")[2]
        if name != "Union":
            yield "None" if name == "Optional" else name
        for item in annotation.args if name in ("Optional", "Union") else ():
            yield from _type_names(item)
