"""Looks up a dotted name of the source in the running program, without running any of its code."""

import ast
import builtins
import sys
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import resolve_name
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import wrapt

from torchguard.guard.attribution import live_objects
from torchguard.guard.attribution.frames import is_program_file
from torchguard.guard.attribution.live_objects import MISSING, is_a
from torchguard.guard.attribution.source.locations import Location, nodes_of
from torchguard.guard.attribution.source.parsing import Function
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE
from torchguard.torch_state import access

NOT_IMPORTED = object()
"""The value of a name whose import has yet to run."""

_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType)
_NOT_THE_PROGRAM = sys.stdlib_module_names | {"torch", "torchguard"}


class LookedUp(NamedTuple):
    value: Any
    """MISSING if the name has no value now."""
    rest: tuple[str, ...] = ()
    """The attributes that were not looked up: methods, properties, and all within torch."""

    @property
    def dotted(self) -> str | None:
        name = name_of(self.value)
        return name and ".".join((name, *self.rest))


def split(node: ast.AST) -> tuple[ast.AST, tuple[str, ...]]:
    """The ``a`` of ``a.b.c``, and the attributes after it."""
    path: tuple[str, ...] = ()
    while isinstance(node, ast.Attribute):
        path = (node.attr, *path)
        node = node.value
    return node, path


def look_up(node: ast.AST, where: Location) -> LookedUp:
    root, path = split(node)
    value, rest = _variable(root.id, where) if isinstance(root, ast.Name) else LookedUp(MISSING)
    rest += path
    while rest and (is_program_module(value) if is_a(value, ModuleType) else not name_of(value)):
        member = live_objects.attribute(value, rest[0])
        is_method = hasattr(type(member), "__get__") and not is_a(value, ModuleType)
        if member is MISSING or is_method:
            break
        value, rest = member, rest[1:]
    return LookedUp(value, rest)


def qualify(node: ast.AST, where: Location) -> str | None:
    """The full name of what `node` stands for, such as ``torch.backends.cudnn``, if it has one."""
    return look_up(node, where).dotted


def functions_named(node: ast.AST, where: Location) -> list[FunctionType]:
    """The program's own function, method or constructor that `node` stands for."""
    value, rest = look_up(node, where)
    if rest or is_a(value, type):
        value = (
            live_objects.attribute(value, rest[0] if rest else "__init__")
            if len(rest) < 2
            else None
        )
    return [f for f in live_objects.unwrapped(value) if is_program_file(f.__code__.co_filename)]


def is_program_module(module: object) -> bool:
    names = live_objects.own_attributes(module)
    if type(file := names.get("__file__")) is str:
        return is_program_file(file)
    return str(names.get("__name__")).partition(".")[0] not in _NOT_THE_PROGRAM


def name_of(value: Any) -> str | None:
    if is_a(value, ModuleType):
        return str(live_objects.own_attributes(value).get("__name__"))
    if is_a(value, FunctionType | BuiltinFunctionType | type | wrapt.FunctionWrapper):
        name = f"{value.__module__}.{value.__qualname__}"
        # The API is documented at the top of the package, wherever it is defined.
        return f"torchguard.{value.__name__}" if name.startswith("torchguard.") else name
    return _holder_names().get(id(value))


def _variable(name: str, where: Location) -> LookedUp:
    function = next((f for f in where.functions() if name in _bound_in(f)), None)
    value = MISSING if function else where.globals.get(name, vars(builtins).get(name, MISSING))
    if not is_a(value, _CODE):
        # Asked for global data too: whoever asks is known to depend on more than code.
        value = where.variables().get(name, value)
    imported = _bound_in(function or where.source.tree).get(name) if value is MISSING else None
    return _imported(imported, where) if imported else LookedUp(value)


def _imported(dotted: str, where: Location) -> LookedUp:
    with suppress(ImportError):
        top, *rest = resolve_name(dotted, where.globals.get("__package__")).split(".")
        module = sys.modules.get(top)
        if module is not None:
            return LookedUp(module, tuple(rest))
        if top in _NOT_THE_PROGRAM:
            return LookedUp(MISSING)
    return LookedUp(NOT_IMPORTED)


@lru_cache(maxsize=1024)
def _bound_in(body: Function | ast.Module) -> dict[str, str | None]:
    """The variables of `body`, and for each that an import binds, what it imports."""
    found: dict[str, str | None] = {}
    shared: list[str] = []
    for node in (*nodes_of(body), *([] if isinstance(body, ast.Module) else ast.walk(body.args))):
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    found[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom(names=aliases):
                prefix = "." * node.level + (f"{node.module}." if node.module else "")
                found |= {alias.asname or alias.name: prefix + alias.name for alias in aliases}
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                found.setdefault(name, None)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                found.setdefault(node.name, None)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                shared += names
    return {name: imported for name, imported in found.items() if imported or name not in shared}


@cache
def _holder_names() -> dict[int, str]:
    return {
        id(access.holder(switch)[0]): attribute.rpartition(".")[0]
        for attribute, switch in BY_ATTRIBUTE.items()
        if access.exists(switch)
    }
