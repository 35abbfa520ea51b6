"""The data types of a module's summary: what other modules' checks need to know about it.

A summary depends on its own file alone, so it can be cached with that file. Its dotted names are
followed into other modules only when a question is asked, by `Lookup`.
"""

import json
from typing import NamedTuple


class FunctionFacts(NamedTuple):
    returns: str | None = None
    actions: tuple[str, ...] = ()
    """The attributes that it assigns, and the functions that it calls, where they may matter."""
    closes: tuple[str, ...] = ()
    """The actions that restore something, or register a cleanup that does."""
    forwards: tuple[str, ...] = ()
    """The functions that it calls with a value that comes from its parameters."""
    resets: tuple[str, ...] = ()
    """The actions that write torch's default or a saved value."""
    fixture: tuple[str, ...] = ()
    """Of a fixture: its name for tests, or `AUTOUSE`, and then the fixtures that it asks for."""


class ClassFacts(NamedTuple):
    bases: tuple[str, ...] = ()
    hashing: str = "inherited"
    """One of "hashable", "unhashable", "inherited" and "unknown"."""


class ModuleSummary(NamedTuple):
    path: str
    installed: bool
    uses: tuple[str, ...]
    """Every module that mypy loads for it. Some of the names are no modules."""
    runs: tuple[str, ...]
    """What importing it loads, in order; `FREEZE` stands among them where it calls that."""
    freeze_line: int
    """Where it freezes the flags itself or imports a part of torch that does, or else 0."""
    stars: tuple[str, ...]
    aliases: dict[str, str]
    """Its variables and imported names; empty text for one of unknown value."""
    functions: dict[str, FunctionFacts]
    classes: dict[str, ClassFacts]
    parts: dict[str, tuple[str, ...]]
    """What state its variables, factories and classes hold: see mutable_state.py."""
    options: tuple[tuple[str, str], ...]
    """The name and type of each option that it gives to argparse. Empty if it is installed."""

    def to_json(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> "ModuleSummary":
        path, installed, uses, runs, line, stars, *tables = json.loads(text)
        aliases, functions, classes, parts, options = tables
        return ModuleSummary(
            path,
            installed,
            tuple(uses),
            tuple(runs),
            line,
            tuple(stars),
            aliases,
            {name: FunctionFacts(r, *map(tuple, rest)) for name, (r, *rest) in functions.items()},
            {name: ClassFacts(tuple(bases), kind) for name, (bases, kind) in classes.items()},
            {name: tuple(held) for name, held in parts.items()},
            tuple(map(tuple, options)),
        )
