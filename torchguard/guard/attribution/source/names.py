"""What a name in the source means, found without running any of the program's code."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import resolve_name
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import wrapt

from torchguard.guard.attribution.origins import Origin, origin_of
from torchguard.guard.attribution.source.files import Function
from torchguard.guard.attribution.source.locations import (
    Location,
    locate_function,
    own_nodes,
    statements,
)
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE
from torchguard.model.spelling import last_word
from torchguard.torch_state import access

_ALIAS_DEPTH = 4
_SELF_NAMES = ("self", "cls")


def qualify(node: ast.AST, where: Location, depth: int = _ALIAS_DEPTH) -> str | None:
    """The dotted name that `node` stands for, such as ``torch.backends.cudnn``, if it is known."""
    if isinstance(node, ast.Attribute):
        base = qualify(node.value, where, depth)
        return base and f"{base}.{node.attr}"
    if not isinstance(node, ast.Name) or depth == 0:
        return None
    binding = _local_binding(node.id, where)
    if binding is None and node.id in where.globals:
        return name_of(where.globals[node.id])
    # The module may not have reached this name's import yet.
    binding = binding or _bindings(where.source.tree).get(node.id)
    if isinstance(binding, ast.Name | ast.Attribute):
        return qualify(binding, where, depth - 1)
    if not isinstance(binding, str):
        return None
    with suppress(ImportError):
        return resolve_name(binding, where.globals.get("__package__"))
    return None


def definitions(node: ast.AST, where: Location) -> Iterator[Location]:
    """The source of the function that `node` names, unless it is torch's or Python's."""
    if isinstance(node, ast.Attribute) and _is_self(node.value):
        yield from methods(where, (node.attr,))
    elif isinstance(node, ast.Name) and isinstance(
        local := _local_binding(node.id, where), Function
    ):
        yield where.inside(where.body).below(local)
    elif (found := value_of(node, where)) is not None:
        yield from _source_of(found)
    elif isinstance(node, ast.Attribute) and not _is_module(node.value, where):
        # A method of an object whose class is unknown: any class in sight may be meant.
        for value in list(where.globals.values()):
            is_object = not issubclass(type(value), type)
            yield from methods_of(type(value) if is_object else value, (node.attr,))


def methods(where: Location, names: tuple[str, ...]) -> Iterator[Location]:
    """The methods with these names in the enclosing class, its bases and its subclasses."""
    definition = where.enclosing_class
    if definition is None:
        return
    inside = where.up_to(definition)
    for node in definition.body:
        if getattr(node, "name", None) in names:
            yield inside.below(node)
    relatives = [value_of(base, inside) for base in definition.bases]
    if isinstance(own := where.globals.get(definition.name), type):
        relatives += type.__subclasses__(own)
    for relative in relatives:
        yield from methods_of(relative, names)


def methods_of(cls: object, names: tuple[str, ...]) -> Iterator[Location]:
    if issubclass(type(cls), type):
        for base in getattr(cls, "__mro__", ()):
            for name in names:
                yield from _source_of(vars(base).get(name))


def _is_module(node: ast.AST, where: Location) -> bool:
    return (qualify(node, where) or "").partition(".")[0] in sys.modules


def _is_self(node: ast.AST) -> bool:
    return last_word(node) in (*_SELF_NAMES, "super") and not isinstance(node, ast.Attribute)


def _source_of(value: Any) -> Iterator[Location]:
    for _ in range(_ALIAS_DEPTH):
        if type(value) in (classmethod, staticmethod):
            value = value.__func__
        elif type(value) is FunctionType and "__wrapped__" in vars(value):
            value = vars(value)["__wrapped__"]
    if type(value) is not FunctionType:
        return
    is_program = origin_of(value.__code__.co_filename) in (Origin.USER, Origin.INSTALLED)
    if is_program and (location := locate_function(value)):
        yield location


def value_of(node: ast.AST, where: Location) -> object:
    if isinstance(node, ast.Name) and _local_binding(node.id, where) is None:
        return where.globals.get(node.id)
    parts = (qualify(node, where) or "").split(".")
    for split in range(len(parts) - 1, 0, -1):
        found: object = sys.modules.get(".".join(parts[:split]))
        if found is not None:
            # `vars`, not `getattr`: a lazy module would import things.
            for part in parts[split:]:
                is_namespace = issubclass(type(found), ModuleType | type)
                found = vars(found).get(part) if is_namespace else None
            return found
    return None


def _local_binding(name: str, where: Location) -> ast.AST | str | None:
    return next(filter(None, (_bindings(body).get(name) for body in where.functions())), None)


@lru_cache(maxsize=256)
def _bindings(body: Function | ast.Module) -> dict[str, ast.AST | str]:
    """What `body` binds each name to: an imported name, a value, or the node that binds it."""
    found: dict[str, ast.AST | str] = {}
    parameters = [] if isinstance(body, ast.Module) else [body.args]
    for node in own_nodes([*statements(body), *parameters]):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                found[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            found |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
        elif isinstance(node, ast.Assign):
            found |= {t.id: node.value for t in node.targets if isinstance(t, ast.Name)}
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found[node.name] = node
        elif isinstance(node, ast.arg):
            found.setdefault(node.arg, node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.setdefault(node.id, ast.Constant(...))  # A loop variable, or the like.
    return found


@lru_cache(maxsize=1024)
def every_binding(body: Function | ast.Module) -> dict[str, list[ast.AST]]:
    """Each value that `body` gives each name, or else the loop, `with` or statement that does."""
    found: dict[str, list[ast.AST]] = {}
    parameters = [] if isinstance(body, ast.Module) else [body.args]
    nodes = list(own_nodes([*statements(body), *parameters]))
    sources: dict[ast.AST, ast.AST] = {}
    for node in nodes:
        match node:
            case ast.Assign(targets=targets, value=value):
                sources |= dict.fromkeys(targets, value)
            case ast.AnnAssign(value=ast.expr() as value) | ast.NamedExpr(value=value):
                sources[node.target] = value
            case ast.For(target=target, iter=whole) | ast.comprehension(target=target, iter=whole):
                item = ast.copy_location(ast.Starred(whole), whole)
                sources |= dict.fromkeys(ast.walk(target), item)
            case ast.withitem(optional_vars=ast.expr() as target):
                sources[target] = node.context_expr
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                found.setdefault(name, []).append(sources.get(node, ast.Pass()))
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.arg(arg=name)
            ):
                found.setdefault(name, []).append(node)
            case ast.alias():
                found.setdefault(node.asname or node.name.partition(".")[0], []).append(node)
    shared = (n for s in nodes if isinstance(s, ast.Global | ast.Nonlocal) for n in s.names)
    return {name: found[name] for name in found.keys() - set(shared)}


def name_of(value: Any) -> str | None:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(vars(value).get("__name__"))
    if issubclass(kind, FunctionType | BuiltinFunctionType | type | wrapt.FunctionWrapper):
        name = f"{value.__module__}.{value.__qualname__}"
        # The API is documented at the top of the package, wherever it is defined.
        return f"torchguard.{value.__name__}" if name.startswith("torchguard.") else name
    return _holder_names().get(id(value))


@cache
def _holder_names() -> dict[int, str]:
    return {
        id(access.holder(switch)[0]): attribute.rpartition(".")[0]
        for attribute, switch in BY_ATTRIBUTE.items()
        if access.exists(switch)
    }
