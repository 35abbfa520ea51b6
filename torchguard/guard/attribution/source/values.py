"""What an expression may stand for, from the source and from the values that exist already."""

import ast
import builtins
import enum
import sys
from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from torchguard.guard.attribution import live
from torchguard.guard.attribution.live import MISSING, is_a
from torchguard.guard.attribution.origins import is_program_file
from torchguard.guard.attribution.source.files import Function
from torchguard.guard.attribution.source.locations import Location, locate_function, nodes_of
from torchguard.guard.attribution.source.names import every_binding, qualify
from torchguard.model.spelling import last_word

_DEPTH = 6
_WIDTH = 32
_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType)
_PASS_ON = (getattr, next, eval, partial, cast, copy, deepcopy, globals, locals, vars)
"""What these return is not of their own making."""


class Vague(enum.Enum):
    ANYTHING = enum.auto()
    PLAIN = enum.auto()
    """Data, or something that torch or the standard library has made."""


@dataclass(eq=False)
class Instance:
    """An object that is out of reach, of a class that is known."""

    cls: type


@dataclass(eq=False)
class Bound:
    function: Any
    receiver: Any


@dataclass(eq=False)
class Started:
    """The generator that a call will make, or the context that is built on it."""

    body: Location


def values(node: ast.AST, where: Location, depth: int = _DEPTH) -> list[Any]:
    """Real objects, the stand-ins above, and the Location of a function that is yet to be made."""
    found = list(_values(node, where, depth - 1)) if depth > 0 else [Vague.ANYTHING]
    return found if len(found) <= _WIDTH else [*found[:_WIDTH], Vague.ANYTHING]


def _values(node: ast.AST, where: Location, depth: int) -> Iterator[Any]:
    match node:
        case ast.Constant(value=value):
            yield value
        case ast.Name(id=name):
            yield from _named(name, where, depth)
        case ast.Attribute(value=base, attr=name):
            for owner in values(base, where, depth + 1):
                yield from members(owner, name, depth)
        case ast.Call():
            yield from _results(node, where, depth)
        case ast.Lambda():
            yield where.below(node)
        case ast.IfExp(body=first, orelse=second):
            yield from (*values(first, where, depth), *values(second, where, depth))
        case ast.BoolOp(values=parts):
            yield from (value for part in parts for value in values(part, where, depth))
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            yield [value for part in parts for value in values(part, where, depth)]
        case ast.Subscript(value=whole) | ast.Starred(value=whole):
            yield from (item for value in values(whole, where, depth) for item in items(value))
        case ast.Await(value=inner) | ast.NamedExpr(value=inner):
            yield from values(inner, where, depth)
        case ast.JoinedStr() | ast.BinOp() | ast.UnaryOp() | ast.Compare():
            yield Vague.PLAIN
        case _:
            yield Vague.ANYTHING


def items(value: Any, depth: int = 2) -> Iterator[Any]:
    """What a container holds, and what its tuples do. An empty one may yet be filled."""
    held = live.contents(value, _WIDTH + 1) if is_a(value, live.CONTAINERS) else []
    for item in held or [Vague.PLAIN if is_a(value, str) else Vague.ANYTHING]:
        yield item
        if depth > 1 and is_a(item, tuple | list):
            yield from items(item, depth - 1)


def _named(name: str, where: Location, depth: int) -> Iterator[Any]:
    scope = next((f for f in where.functions() if name in every_binding(f)), None)
    found = MISSING if scope else where.globals.get(name, vars(builtins).get(name, MISSING))
    # Whoever asks for the variables is taken to depend on data, and is asked again next time.
    known = [] if is_a(found, _CODE) else where.variables().get(name, [])
    yield from known
    if found is not MISSING and not known:
        yield found
        if found is not None:
            return
    body = scope or where.source.tree
    bindings = every_binding(body).get(name, [])
    if known and known[0] is not None:
        # What it holds now stands, unless a line that is still to run binds it again.
        bindings = [b for b in bindings if getattr(b, "lineno", 0) > where.line]
    elif not bindings and not known:
        yield Vague.ANYTHING
    for binding in bindings:
        if isinstance(binding, Function):
            yield where.inside(body).below(binding)
        elif isinstance(binding, ast.alias):
            yield from _imported(qualify(ast.Name(name), where) or "")
        elif not isinstance(binding, ast.arg):
            yield from values(binding, where, depth)
        elif not known:
            yield _receiver(name, where)


def _receiver(name: str, where: Location) -> Any:
    definition = where.enclosing_class
    cls = where.globals.get(definition.name) if definition and name in ("self", "cls") else None
    return Instance(cls) if isinstance(cls, type) else Vague.ANYTHING


def _imported(dotted: str) -> list[Any]:
    top, *rest = dotted.split(".")
    found = [sys.modules.get(top, Vague.ANYTHING)]
    for name in rest:
        found = [member for owner in found for member in members(owner, name)]
    is_understood = top == "torch" or top in sys.stdlib_module_names
    return [Vague.PLAIN if v is Vague.ANYTHING and is_understood else v for v in found]


def members(owner: Any, name: str, depth: int = _DEPTH) -> Iterator[Any]:
    if is_a(owner, Vague | Started):
        yield owner
        return
    is_made = is_a(owner, Instance)
    cls = owner.cls if is_made else owner if is_a(owner, type) else type(owner)
    found = live.attribute(cls if is_made else owner, name)
    if is_made and is_program_class(cls) and (assigned := _assigned(owner, name, depth)):
        yield from assigned
    elif found is MISSING and is_a(owner, ModuleType):
        file = live.own_attributes(owner).get("__file__")
        yield Vague.ANYTHING if file and is_program_file(file) else Vague.PLAIN
    elif found is MISSING:
        yield Vague.ANYTHING if is_program_class(cls) else Vague.PLAIN
    elif is_a(found, staticmethod):
        yield found.__func__
    elif is_a(found, classmethod):
        yield Bound(found.__func__, cls)
    elif is_a(found, property):
        yield from _returned(Bound(found.fget, owner), [], {}, depth)
    elif callable(found) and not is_a(owner, type) and found is live.class_attribute(cls, name):
        yield Bound(found, owner) if hasattr(type(found), "__get__") else found
    else:
        yield found


def _assigned(instance: Instance, name: str, depth: int) -> list[Any]:
    """What the methods that set an object up store under `name`."""
    openers = (live.class_attribute(instance.cls, opener) for opener in ("__init__", "__enter__"))
    return [
        value
        for opener in openers
        if (body := entered(Bound(opener, instance), [], {}))
        for node in nodes_of(body.body)
        if isinstance(node, ast.Assign)
        and any(isinstance(t, ast.Attribute) and t.attr == name for t in node.targets)
        for value in values(node.value, body, depth)
    ]


def is_program_class(cls: type) -> bool:
    module = str(cls.__module__).partition(".")[0]
    return module not in sys.stdlib_module_names and module not in ("torch", "torchguard")


def arguments(
    call: ast.Call, where: Location, depth: int = _DEPTH
) -> tuple[list[list[Any]], dict[str, list[Any]]]:
    named = {word.arg or "**": values(word.value, where, depth) for word in call.keywords}
    is_aligned = not any(isinstance(argument, ast.Starred) for argument in call.args)
    given = [values(argument, where, depth) for argument in call.args]
    return (given, named) if is_aligned else ([], named | {"*": [v for g in given for v in g]})


def _results(call: ast.Call, where: Location, depth: int) -> Iterator[Any]:
    if last_word(call) == "super" and (definition := where.enclosing_class):
        bases = [v for base in definition.bases for v in values(base, where, depth)]
        yield from (Instance(b) if is_a(b, type) else Vague.ANYTHING for b in bases or [object])
        return
    given, named = arguments(call, where, depth)
    for callee in values(call.func, where, depth + 1):
        if is_a(callee, Bound) and is_a(callee.receiver, live.CONTAINERS):
            yield from (callee.receiver, *items(callee.receiver))
        elif any(callee is same for same in (reversed, sorted, list, tuple, zip, enumerate)):
            yield from (value for argument in given for value in argument)
        elif (
            any(callee is passes_on for passes_on in _PASS_ON)
            or is_a(callee, partial)
            or (callee is Vague.PLAIN and not isinstance(call.func, ast.Attribute))
        ):
            yield Vague.ANYTHING
        elif is_a(callee, type) and is_program_class(callee):
            yield Instance(callee)
        else:
            yield from _returned(callee, given, named, depth)


def _returned(
    callee: Any, given: list[list[Any]], named: dict[str, list[Any]], depth: int
) -> Iterator[Any]:
    body = entered(callee, given, named)
    if body is None:
        yield Vague.ANYTHING if callee is Vague.ANYTHING or is_program(callee) else Vague.PLAIN
    elif isinstance(body.body, ast.Lambda):
        yield from values(body.body.body, body, depth)
    elif any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes_of(body.body)):
        yield Started(body)
    else:
        for node in nodes_of(body.body):
            if isinstance(node, ast.Return) and node.value:
                yield from values(node.value, body, depth)


def unwrapped(callee: Any) -> tuple[Any, list[list[Any]]]:
    """The function behind methods and decorators, and the receiver that it gets first."""
    receiver = []
    for _ in range(_DEPTH):
        if is_a(callee, Bound):
            callee, receiver = callee.function, [[callee.receiver]]
        elif is_a(callee, MethodType):
            callee, receiver = callee.__func__, [[callee.__self__]]
        elif "__wrapped__" in live.own_attributes(callee):
            callee = live.own_attributes(callee)["__wrapped__"]
    return callee, receiver


def is_program(callee: Any) -> bool:
    """Whether calling it runs code of the user's, or installed code."""
    function, _ = unwrapped(callee)
    if type(function) is FunctionType:
        return is_program_file(function.__code__.co_filename)
    return callable(function) and is_program_class(type(function))


def entered(callee: Any, given: list[list[Any]], named: dict[str, list[Any]]) -> Location | None:
    """The source of a function of the program's, with what is known of its variables."""
    function, receiver = unwrapped(callee)
    body: Location | None
    if is_a(function, Location):
        body, known = function, dict(function.variables())
    elif type(function) is FunctionType and is_program(function):
        body, known = locate_function(function), {n: [v] for n, v in closure(function).items()}
    else:
        return None
    if body is None or body.function is None:
        return None
    signature = body.function.args
    names = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    for name in every_binding(body.function):
        known.pop(name, None)
    known |= dict(zip(names, [*receiver, *given], strict=False)) | named
    return replace(body, variables=lambda: known)


def closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            found[name] = Vague.ANYTHING
    return found
