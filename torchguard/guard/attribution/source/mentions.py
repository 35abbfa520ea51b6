"""Whether cleanup code mentions a way to set a switch, itself or in the functions that it names.

Nothing is evaluated, and the order of statements plays no part. The search only collects the
objects, attributes and strings that are named, and tries each attribute on each object.
"""

import ast
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from torchguard.guard.attribution import live_objects
from torchguard.guard.attribution.frames import is_other_package, is_program_file, qualified_name
from torchguard.guard.attribution.live_objects import MISSING, is_a
from torchguard.guard.attribution.source.locations import (
    Location,
    locate_frame,
    locate_function,
    statements,
)
from torchguard.guard.attribution.source.names import (
    NOT_IMPORTED,
    is_program_module,
    look_up,
    name_of,
)
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model.idioms import EXITS
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE, SWITCHES
from torchguard.model.verdict import Verdict
from torchguard.torch_state.private.dynamo import is_compilers_own

_MAX_FUNCTIONS = 200
_MAX_OBJECTS = 20_000
_CALLS_INTO_OTHER_PACKAGES = 3
_CALLED_UNNAMED = frozenset({"__call__", "__enter__", "__aenter__", *EXITS})
_CLOSING = ("contextlib.closing", "contextlib.aclosing")
_RUN_ANYTHING = frozenset(
    {
        *(f"builtins.{name}" for name in ("exec", "eval", "globals", "locals", "__import__")),
        "importlib.import_module",
        "sys.modules",
    }
)
_GO_BY_NAME = (
    "builtins.getattr",
    "builtins.setattr",
    "operator.attrgetter",
    "operator.methodcaller",
)
_SWITCH_NAMES = frozenset({*SWITCHES, *(name.rpartition(".")[2] for name in BY_ATTRIBUTE)})


def is_without_torch(module_globals: dict[str, Any], package: str) -> bool:
    """Another installed package's module that has nothing from torch. Reading pytest is slow."""
    return is_other_package(module_globals, package) and not any(
        (name_of(value) or "").startswith("torch") for value in list(module_globals.values())
    )


class Mentions:
    """Add code and objects, then ask for the verdict."""

    def __init__(self, spellings: Spellings, package: str, skipped: ast.AST | None = None) -> None:
        """`package` is the writer's. `skipped` is the write, if it cannot be its own undo."""
        self._spellings, self._package, self._skipped = spellings, package, skipped
        self._pending: deque[tuple[Any, int, bool]] = deque()
        self._seen: dict[tuple[int, bool], Any] = {}
        self._objects: list[tuple[Any, int, bool]] = []
        self._dotted: set[str] = set()
        self._attributes: set[str] = set()
        self._strings: set[str] = set()
        """With keywords and assigned attributes: all that could be the name in a `setattr`."""
        self._functions = 0
        self._assigns = self._is_incomplete = False
        self._goes_by_name = False
        """Whether the program's code could take a string for the name of a method."""

    def add_code(self, nodes: Iterable[ast.AST], where: Location, depth: int = 0) -> "Mentions":
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node is self._skipped:
                continue
            if isinstance(node, ast.Name | ast.Attribute):
                self._add_name(node, where, depth)
                while isinstance(node, ast.Attribute):
                    node = node.value
                pending += [] if isinstance(node, ast.Name) else [node]
                continue
            match node:
                case ast.Expr(value=ast.Constant()):
                    continue  # A docstring.
                case ast.Call(
                    ast.Name("getattr" | "hasattr"), [owner, ast.Constant(str(name)), *more]
                ):
                    pending += (ast.Attribute(owner, name, ast.Load()), *more)  # It only reads.
                    continue
                case ast.Constant(value=str(text)) | ast.keyword(arg=str(text)):
                    self._add_string(text)
                case ast.Call(
                    func=ast.Name("getattr"), args=[_, ast.JoinedStr() | ast.BinOp(), *_]
                ):
                    self._give_up(where.globals)
            pending += ast.iter_child_nodes(node)
        return self

    def add(self, value: Any, depth: int = 0, *, is_receiver: bool = False) -> "Mentions":
        """`is_receiver`: only its attributes are used. It is not itself called or entered."""
        for item in live_objects.flattened(value):
            if type(item) is str:
                self._add_string(item)
            elif (id(item), is_receiver) not in self._seen:
                self._seen[id(item), is_receiver] = item
                self._pending.append((item, depth, is_receiver))
        return self

    def verdict(self) -> Verdict:
        while self._pending and not self._assigns:
            if self._functions > _MAX_FUNCTIONS or len(self._seen) > _MAX_OBJECTS:
                self._is_incomplete = True
                break
            self._follow(*self._pending.popleft())
            if not self._pending:
                self._add_members()
        if self._assigns or self._names_a_setter():
            return Verdict.RESTORED
        # A back end or `set_flags` is at hand, and nothing says which switch is meant.
        setters = {name.rpartition(".")[0] for name in self._spellings.attributes}
        is_open = not self._dotted.isdisjoint({*setters, "torchguard.set_flags"})
        is_open &= self._strings.isdisjoint(_SWITCH_NAMES)
        return Verdict.UNKNOWN if is_open or self._is_incomplete else Verdict.BARE

    def _names_a_setter(self) -> bool:
        spellings, words = self._spellings, self._attributes | self._strings
        if "torchguard.set_flags" in self._dotted and self._strings & spellings.keywords:
            return True
        assigned = (a for a in spellings.attributes if a.rpartition(".")[2] in self._strings)
        holders = [attribute.rpartition(".")[0] for attribute in assigned]
        for name in (*holders, *spellings.functions, *spellings.contexts):
            parts = name.split(".")
            for at in range(1, len(parts) + 1):
                if ".".join(parts[:at]) in self._dotted and words.issuperset(parts[at:]):
                    return True
        return False

    def _add_name(self, node: ast.Name | ast.Attribute, where: Location, depth: int) -> None:
        found = value, rest = look_up(node, where)
        dotted = found.dotted
        if dotted in _GO_BY_NAME and not is_other_package(where.globals, self._package):
            self._goes_by_name = True
        if isinstance(node.ctx, ast.Store):
            if isinstance(node, ast.Attribute):
                self._assigns |= dotted in self._spellings.attributes
                self._attributes.update(rest)
                if value is MISSING or len(rest) > 1:
                    self._strings.add(node.attr)
                if rest and not dotted:
                    self.add(value, depth, is_receiver=True)  # It may be a property.
        elif value is NOT_IMPORTED or dotted in _RUN_ANYTHING:
            self._give_up(where.globals)
        elif is_a(value, ModuleType) and rest and is_program_module(value):
            self._give_up(where.globals)  # A part of it that is not loaded yet.
        elif dotted and rest and not is_a(value, type | FunctionType):
            self._add_dotted(dotted)
        else:
            self._attributes.update(rest)
            self.add(value, depth, is_receiver=bool(rest))

    def _add_string(self, text: str) -> None:
        self._strings.update(text.split("."))
        if text.startswith("torch."):  # As `mock.patch` takes it.
            self._dotted.update((text, text.rpartition(".")[0]))

    def _add_dotted(self, dotted: str) -> None:
        self._dotted.add(dotted)
        if dotted in _CLOSING:
            self._attributes.update(("close", "aclose"))

    def _follow(self, value: Any, depth: int, is_receiver: bool) -> None:
        self._assigns |= self._spellings.is_setter(value)
        self._add_dotted(name_of(value) or name_of(type(value)) or "")
        if type(value) is FunctionType:
            self._follow_function(value, depth)
        elif frame := live_objects.frame_of(value):
            self._follow_generator(frame, depth)
        elif is_a(value, MethodType):
            self.add(value.__func__, depth).add(value.__self__, depth, is_receiver=True)
        elif not is_a(value, ModuleType) or is_program_module(value):
            self._objects.append((value, depth, is_receiver))
        for held in _held_by(value):
            self.add(held, depth)

    def _follow_function(self, function: FunctionType, depth: int) -> None:
        closure = live_objects.closure(function)
        if not is_program_file(function.__code__.co_filename):
            self.add(list(closure.values()), depth)
        elif self._is_read(function.__globals__, depth):
            where = locate_function(function)
            self._add_body(where and replace(where, variables=lambda: closure), function, depth)
            self.add([function.__defaults__, function.__kwdefaults__], depth)

    def _follow_generator(self, frame: FrameType, depth: int) -> None:
        self._dotted.add(qualified_name(frame))
        if not is_program_file(frame.f_code.co_filename) or is_compilers_own(frame):
            return
        if not self._is_read(frame.f_globals, depth):
            self.add(
                [
                    live_objects.cleanups_of(value)
                    for value in live_objects.locals_of(frame).values()
                ],
                depth,
            )
        elif where := locate_frame(frame):
            self.add_code(statements(where.body), where, depth + 1)
        else:
            self._give_up(frame.f_globals)

    def _add_body(self, where: Location | None, function: FunctionType, depth: int) -> None:
        if where is None:
            self._give_up(function.__globals__)
        else:
            self._functions += not is_other_package(where.globals, self._package)
            self.add_code(statements(where.body), where, depth + 1)

    def _is_read(self, module_globals: dict[str, Any], depth: int) -> bool:
        if depth >= _CALLS_INTO_OTHER_PACKAGES:
            return not is_other_package(module_globals, self._package)
        return not is_without_torch(module_globals, self._package)

    def _add_members(self) -> None:
        named = self._attributes | (self._strings if self._goes_by_name else set())
        used = named | _CALLED_UNNAMED
        for value, depth, is_receiver in self._objects:
            names, cls = named if is_receiver else used, type(value)
            if is_a(value, type):
                names, cls = names if is_receiver else names | {"__init__"}, value
            own = live_objects.own_attributes(value)
            submodules = own["_modules"] if is_a(own.get("_modules"), dict) else {}
            for members in (own, submodules, *map(vars, cls.__mro__[:-1])):
                for name in names.intersection(members):
                    member = members.get(name)
                    is_slot = type(member) is MemberDescriptorType
                    self.add(live_objects.attribute(value, name) if is_slot else member, depth)

    def _give_up(self, module_globals: dict[str, Any]) -> None:
        """Another installed package knows nothing of this write, so only what it shows counts."""
        self._is_incomplete |= not is_other_package(module_globals, self._package)


def _held_by(value: Any) -> Iterator[Any]:
    """What a wrapper or a context of the standard library's was given to call later."""
    own = live_objects.own_attributes(value)
    yield own.get("__wrapped__")
    yield from live_objects.cleanups_of(value)
    if is_a(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif is_a(value, property):
        yield from (value.fget, value.fset)
    elif is_a(value, staticmethod | classmethod):
        yield value.__func__
    elif (kind := name_of(type(value)) or "").startswith("contextlib.") or kind.endswith("._patch"):
        yield from list(own.values())
