"""Reads compiled code: what each statement loads and stores, and which objects those names hold.

Compiled code has no comments or line breaks, and is still there when its file has been edited.
"""

import dis
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal

from torchguard.guard.attribution.frames import CodeKind, kind_of_code

_VARIABLE = re.compile(r"(LOAD|STORE)_(FAST|DEREF|NAME|GLOBAL)")
"""From Python 3.13 on, one instruction may hold two."""
_ENDS = ("POP_TOP", "RETURN_", "STORE_SUBSCR", "STORE_SLICE")
_DEPTH = 4


@dataclass(eq=False)
class Load:
    """A name and the attributes that follow it. The root of a computed value has no name."""

    offset: int
    root: Literal["local", "global", "import", "computed"]
    names: list[str]
    is_method: bool = False

    @property
    def key(self) -> str:
        """As `Statement.stores` has it."""
        return f".{self.names[-1]}" if len(self.names) > 1 else self.names[0]


@dataclass(eq=False)
class Statement:
    start: int
    loads: list[Load] = field(default_factory=list)
    stores: list[str] = field(default_factory=list)
    """Variables, and attributes with a dot before them."""
    keywords: set[object] = field(default_factory=set)


@lru_cache(maxsize=1024)
def statements(code: CodeType) -> list[Statement]:
    """Roughly: the test of an `if` counts as a part of the statement that follows it."""
    found, module, chain, is_over = [Statement(0)], "", None, False
    for offset, operation, name, argument in _instructions(code):
        is_store = operation.startswith("STORE_") and isinstance(name, str)
        if is_over and not is_store:
            found.append(Statement(offset))
        statement, previous, chain = found[-1], chain, None
        is_over = is_store or operation.startswith(_ENDS)
        if is_store:
            statement.stores.append(f".{name}" if operation == "STORE_ATTR" else name)
            if operation == "STORE_ATTR":
                del statement.loads[-1:]  # The object that gets the attribute.
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            chain = previous or Load(offset, "computed", [""])
            chain.names.append(name)
            is_flagged = sys.version_info >= (3, 12) and argument & 1
            chain.is_method = bool(operation == "LOAD_METHOD" or is_flagged)
        elif operation in ("LOAD_FAST", "LOAD_DEREF"):
            chain = Load(offset, "local", [name])
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME"):
            chain = Load(offset, "global", [name])
        elif operation == "IMPORT_NAME":
            module = name
            statement.loads = [Load(offset, "import", [name.partition(".")[0]])]
        elif operation == "IMPORT_FROM":
            statement.loads = [Load(offset, "import", [module, name])]
        elif operation == "FOR_ITER":
            statement.loads.append(Load(offset, "computed", [""]))
        elif operation in ("KW_NAMES", "LOAD_CONST") and type(code.co_consts[argument]) is tuple:
            statement.keywords.update(code.co_consts[argument])
        if chain and chain is not previous:
            statement.loads.append(chain)
    return found


def _instructions(code: CodeType) -> Iterator[tuple[int, str, Any, int]]:
    for step in dis.get_instructions(code):
        if parts := _VARIABLE.findall(step.opname):
            names = step.argval if type(step.argval) is tuple else (step.argval,)
            for part, name in zip(parts, names, strict=False):
                yield step.offset, "_".join(part), name, 0
        elif step.opname != "EXTENDED_ARG":
            yield step.offset, step.opname, step.argval, step.arg or 0


@dataclass
class Code:
    """A function or a module's top level, with the globals that it runs in."""

    code: CodeType
    globals: dict[str, Any]

    @property
    def statements(self) -> list[Statement]:
        return statements(self.code)

    @property
    def parameters(self) -> tuple[str, ...]:
        code = self.code
        starred = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]

    def statement_at(self, offset: int) -> Statement:
        return next(each for each in reversed(self.statements) if each.start <= max(offset, 0))

    def assignments(self, key: str) -> list[Statement]:
        return [statement for statement in self.statements if key in statement.stores]

    def sources(self, loads: Iterable[Load]) -> list[Load]:
        """`loads`, and all that this code computes their variables and attributes from."""
        found, seen = list(loads), set[str]()
        for load in found:
            keys = {load.key, load.names[0]} - seen
            seen |= keys
            found += [each for key in keys for s in self.assignments(key) for each in s.loads]
        return found

    def is_parameter(self, load: Load) -> bool:
        return load.root == "local" and load.names[0] in self.parameters

    def value(self, load: Load, depth: int = _DEPTH) -> object:
        """What modules and classes hold under these names, or None. It runs no program's code."""
        name, *attributes = load.names
        found: object = None
        if load.root == "import":
            relative = f"{self.globals.get('__package__')}.{name}".rstrip(".")
            found = sys.modules.get(name) or sys.modules.get(relative)
        elif load.root == "global" and name in self.globals:
            found = self.globals[name]
        elif self.is_parameter(load):
            if name == self.parameters[0] and attributes:  # A method's instance has its class's.
                found = self.globals.get(self.code.co_qualname.rpartition(".")[0])
        elif depth and (assigned := self.assignments(name)) and len(assigned[0].loads) == 1:
            found = self.value(assigned[0].loads[0], depth - 1)
        for attribute in attributes:
            found = _member(found, attribute)
        return found


def _member(owner: Any, name: str) -> object:
    if issubclass(type(owner), ModuleType):
        return object.__getattribute__(owner, "__dict__").get(name)
    bases = owner.__mro__ if issubclass(type(owner), type) else ()
    return next((vars(base)[name] for base in bases if name in vars(base)), None)


def function_in(value: Any) -> FunctionType | None:
    """The plain function beneath its decorators."""
    for _ in range(_DEPTH):
        if type(value) in (classmethod, staticmethod):
            value = value.__func__
        elif type(value) is FunctionType and "__wrapped__" in vars(value):
            value = vars(value)["__wrapped__"]
    return value if type(value) is FunctionType else None


def functions_of(module_globals: dict[str, Any]) -> Iterator[Code]:
    """The functions and methods that a module defines, and the functions inside them."""
    values = list(module_globals.values())
    name = module_globals.get("__name__")
    classes = [v for v in values if issubclass(type(v), type) and vars(v).get("__module__") == name]
    values += [member for cls in classes for member in list(vars(cls).values())]
    for function in filter(None, map(function_in, values)):
        if function.__globals__ is module_globals:
            codes = [function.__code__]
            for code in codes:
                codes += [inner for inner in code.co_consts if type(inner) is CodeType]
                yield Code(code, module_globals)


def user_modules() -> Iterator[dict[str, Any]]:
    """The globals of each."""
    for module in list(sys.modules.values()):
        # The exact type, since asking a lazy module anything may load it.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if type(file) is str and file.endswith(".py") and kind_of_code(file) is CodeKind.USER:
            yield vars(module)
