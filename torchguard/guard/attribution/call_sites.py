"""Cached facts about one calling line: its module, whether it is installed, its source."""

import ast
from dataclasses import replace
from inspect import CO_OPTIMIZED
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from torchguard.guard.attribution.entry_points import entry_package, is_entry_module
from torchguard.guard.attribution.frames import CodeKind, kind_of_code
from torchguard.guard.attribution.framework_owners import DEFAULT_OWNERS
from torchguard.guard.attribution.live_objects import GlobalsHandle
from torchguard.guard.attribution.notebook_cells import path_of
from torchguard.guard.attribution.source import seeding
from torchguard.guard.attribution.source.bytecode import Code
from torchguard.guard.attribution.source.locations import Location, locate, position
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model.config import owner_covers
from torchguard.model.findings import Place
from torchguard.model.idioms import is_test_file
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.rules.as_written import switch_value
from torchguard.model.verdict import ScopeVerdict
from torchguard.process.caching import computed_once
from torchguard.process.unpatched import os

_CACHE_LIMIT = 4096
_TEXT_LIMIT = 500
_sites: dict[tuple[int, int, int, int], "CodeSite"] = {}


def site_of(frame: FrameType) -> "CodeSite":
    # A site keeps its code alive, so that id cannot be reused. That of the globals can.
    module_globals = frame.f_globals
    key = (id(frame.f_code), frame.f_lasti, id(module_globals), id(module_globals.get("__name__")))
    site = _sites.get(key)
    if site is None:
        if len(_sites) >= _CACHE_LIMIT:
            _sites.clear()
        site = _sites[key] = CodeSite(frame)
    return site


class CodeSite:
    def __init__(self, frame: FrameType) -> None:
        self.code: CodeType = frame.f_code
        self.function = self.code.co_qualname
        self._globals = GlobalsHandle(frame.f_globals)
        self._offset = frame.f_lasti
        self.scopes: dict[tuple[Spellings, str, int], ScopeVerdict] = {}
        self.depends_on_data = False
        """With other values in its variables, the same line may be in another scope."""
        self.module = str(frame.f_globals.get("__name__", ""))
        self._imported_as: str | None = getattr(frame.f_globals.get("__spec__"), "name", None)
        self.place = Place(path_of(self.code.co_filename), frame.f_lineno or 0)

    @property
    def module_globals(self) -> dict[str, Any]:
        """Never kept: they hold the models of a script that has long finished."""
        return self._globals.get()

    @computed_once
    def module_names(self) -> tuple[str, ...]:
        """The module's name, and for the main module the one that it is imported by."""
        if not is_entry_module(self.module):
            return (self.module,)
        stem = os.path.splitext(os.path.basename(self.place.path))[0]
        return (self._imported_as or stem, self.module)

    @property
    def package(self) -> str:
        return self.module_names[0].partition(".")[0]

    @property
    def owners_entry(self) -> str:
        name = self.function.partition(".<locals>")[0]
        return self.module_names[0] + ("" if name.startswith("<") else f":{name}")

    @computed_once
    def unit(self) -> tuple[str, str]:
        """The class, or else the outermost function, that the instruction belongs to."""
        return self.place.path, self.function.partition(".")[0]

    @computed_once
    def is_installed(self) -> bool:
        kind = kind_of_code(self.code.co_filename)
        own = is_entry_module(self.module) or self.package == entry_package()
        return kind is CodeKind.INSTALLED and not own

    @computed_once
    def is_in_method(self) -> bool:
        # In "f.<locals>.C.m", a name that "<locals>" does not follow is a class.
        *outer, _ = self.function.replace(".<locals>", "()").split(".")
        return any(not name.endswith(("()", ">")) for name in outer)

    @computed_once
    def is_entry_point(self) -> bool:
        is_plain = not self.is_in_method and not is_test_file(self.place.path)
        return is_plain and is_entry_module(self.module)

    @computed_once
    def is_test(self) -> bool:
        if self.is_installed:
            return False
        owner = self.module_globals.get(self.unit[1])
        bases = owner.__mro__ if isinstance(owner, type) else ()
        return is_test_file(self.place.path) or any(b.__module__ == "unittest.case" for b in bases)

    @computed_once
    def is_default_owner(self) -> bool:
        return any(owner_covers(entry, self.module, self.function) for entry in DEFAULT_OWNERS)

    @computed_once
    def is_decorator(self) -> bool:
        chain = self.location.chain if self.location else []
        return any(child in getattr(node, "decorator_list", ()) for node, child in pairwise(chain))

    @computed_once
    def is_being_imported(self) -> bool:
        return (
            self.function == "<module>"
            and not is_entry_module(self.module)
            and self._imported_as is not None
            and not self.code.co_filename.startswith("<")
        )

    @computed_once
    def is_in_seeding_helper(self) -> bool:
        if self.is_in_method or not self.code.co_flags & CO_OPTIMIZED:
            return False
        if self.code.co_name.startswith("test") and is_test_file(self.place.path):
            return False
        return seeding.is_seeding_helper(self.compiled)

    @computed_once
    def function_seeds_everything(self) -> bool:
        return seeding.seeds_everything(self.compiled)

    @computed_once
    def draws_weights(self) -> bool:
        return seeding.draws_weights(*self.call)

    @property
    def compiled(self) -> Code:
        return Code(self.code, self.module_globals)

    @property
    def call(self) -> tuple[Code, int]:
        return self.compiled, self._offset

    @computed_once
    def ignored_rules(self) -> frozenset[str]:
        return self.location.ignored_rules() if self.location else frozenset()

    @computed_once
    def text(self) -> str:
        if self.location is None:
            return ""
        return self.location.source.line(self.place.line).strip()[:_TEXT_LIMIT]

    @computed_once
    def span(self) -> tuple[int | None, ...]:
        """Tells calls apart. Offsets do not: a call's moves when Python specialises hot code."""
        return position(self.code, self._offset)

    @property
    def location(self) -> Location | None:
        """None if the source is missing, or is no longer that of the running code."""
        return self._syntax and replace(self._syntax, globals=self.module_globals)

    @computed_once
    def _syntax(self) -> Location | None:
        found = locate(self.code, self._offset, self.module_globals)
        return found and replace(found, globals={})

    @property
    def chain(self) -> list[ast.AST]:
        """The syntax from the module down to the instruction; empty without source."""
        return self._syntax.chain if self._syntax else []

    def as_written(self, switch: Switch, value: Value) -> str:
        """This line's expression for `value`, or else `value` as code."""
        statement = self._syntax and self._syntax.statement
        code = switch.as_code(value)
        return switch_value(switch, statement, code) if statement else code

    def assists(self, caller: "CodeSite") -> bool:
        """Whether this is a plain function to which a seeding helper beside it hands a step."""
        is_beside = caller.module == self.module and not is_entry_module(self.module)
        return is_beside and not self.is_in_method and caller.is_in_seeding_helper
