"""Resolves dotted names across modules, through aliases, re-exports and base classes."""

from collections.abc import Iterator
from typing import NamedTuple

from torchguard.analysis.project.hashability import PLAIN_BASES, UNHASHABLE
from torchguard.analysis.project.import_graph import Project
from torchguard.analysis.project.reachability import ReachableMarks
from torchguard.analysis.project.summary import ClassFacts, FunctionFacts, ModuleSummary
from torchguard.analysis.torch_facts.layers import is_module_class
from torchguard.analysis.torch_facts.loaders import GENERATOR_POSITIONS
from torchguard.analysis.tree.prefilter import names_a_setter
from torchguard.model.idioms import CLOSERS
from torchguard.model.pytorch.names import LIBRARY_SEEDING_HELPERS

_MAX_STEPS = 40


class Hashing(NamedTuple):
    kind: str
    """As `ClassFacts.hashing`."""
    class_name: str = ""


class Lookup:
    """The project as one module sees it. Each public method is a question about a name."""

    def __init__(self, project: Project, module: str) -> None:
        self._project = project
        self._module = module
        self._resolved: dict[str, str] = {}
        self._homes: dict[str, str] = {}
        self._orders: dict[str, list[str]] = {}
        self._actions: ReachableMarks[tuple[str, bool], str] = ReachableMarks(self._own_actions)
        self._resets: ReachableMarks[str, str] = ReachableMarks(self._own_resets)

    def resolve(self, name: str) -> str:
        """`name` without aliases and re-exports; empty where it has an unknown value."""
        if name not in self._resolved:
            current = name
            for _ in range(_MAX_STEPS):
                following = self.follow(current)
                if following == current:
                    break
                current = following
            self._resolved[name] = current
        return self._resolved[name]

    def function(self, name: str) -> FunctionFacts | None:
        """The function or method `name`, which may be inherited."""
        summary, path = self.split(name)
        if summary is None or path in summary.functions or "." not in path:
            return summary.functions.get(path) if summary else None
        owner, _, method = name.rpartition(".")
        for base in self.class_and_bases(owner):
            summary, path = self.split(f"{base}.{method}")
            if summary and path in summary.functions:
                return summary.functions[path]
        return None

    def class_(self, name: str) -> ClassFacts | None:
        summary, path = self.split(name)
        return summary.classes.get(path) if summary else None

    def class_and_bases(self, name: str) -> list[str]:
        """`name` and its base classes, nearest first; empty if it is no class of the project."""
        found = [name] if self.class_(name) else []
        for current in found:
            facts = self.class_(current)
            bases = map(self.resolve, facts.bases if facts else ())
            found += [base for base in dict.fromkeys(bases) if base not in found]
        return found

    def actions(self, name: str, *, forwarded: bool = False) -> set[str]:
        """`name`, and the flags it assigns and the setters it calls, at any depth.

        `forwarded`: only the calls that its arguments are passed on to.
        """
        return {name, *self._actions[name, forwarded]}

    def resets(self, name: str) -> frozenset[str]:
        """The actions of `name` that write torch's default or a saved value."""
        return self._resets[name]

    def _own_actions(self, call: tuple[str, bool]) -> tuple[list[str], list[tuple[str, bool]]]:
        name, forwarded = call
        is_watched = name in self._project.watched
        facts = None if is_watched else self.function(name)
        following = (facts.forwards if forwarded else facts.actions) if facts else ()
        # The project's own functions are left out, or a chain of them would cost its square.
        is_helper = name.rpartition(".")[2] in LIBRARY_SEEDING_HELPERS.get(name.split(".")[0], ())
        is_state = not facts and (name.startswith("torch") or names_a_setter(name))
        matters = is_watched or is_helper or is_state
        return [name] if matters else [], [
            (self.resolve(action), forwarded) for action in following
        ]

    def _own_resets(self, name: str) -> tuple[tuple[str, ...], Iterator[str]]:
        facts = self.function(name) or FunctionFacts()
        return facts.resets, map(self.resolve, facts.actions)

    def closing_actions(self, name: str) -> set[str]:
        """What a context manager, fixture or test class does when its scope ends."""
        functions = [self.function(name), *self._scope_methods(name)]
        closes = {self.resolve(action) for facts in functions if facts for action in facts.closes}
        return {action for close in closes for action in self.actions(close)}

    def _scope_methods(self, name: str) -> Iterator[FunctionFacts]:
        for owner in self.class_and_bases(name):
            summary, path = self.split(owner)
            for method in (*CLOSERS, "__init__", "__enter__", "setUp", "asyncSetUp", "setUpClass"):
                if summary and (facts := summary.functions.get(f"{path}.{method}")):
                    yield facts

    def unhashable_class(self, value: str) -> str | None:
        """The name of the class of `value`, if that is known to have no hash."""
        for _ in range(_MAX_STEPS):
            value = self.resolve(value)
            if not value.endswith("()"):
                return None
            maker = self.resolve(value.removesuffix("()"))
            if (facts := self.function(maker)) is None:
                hashing = self.hashing(maker)
                return hashing.class_name if hashing.kind == "unhashable" else None
            value = facts.returns or ""
        return None

    def shuffler(self, name: str) -> str | None:
        """The loader, sampler or split of torch that gets the arguments of a call of `name`."""
        for _ in range(_MAX_STEPS):
            if name in GENERATOR_POSITIONS:
                return name
            summary, path = self.split(name)
            facts = summary.classes.get(path) if summary else None
            if not (summary and facts and facts.bases) or f"{path}.__init__" in summary.functions:
                break
            name = self.resolve(facts.bases[0])
        return None

    def is_module(self, name: str) -> bool:
        """Whether `name` is a subclass of ``nn.Module`` or, if it ends in ``()``, an instance."""
        class_ = name.removesuffix("()")
        return any(map(is_module_class, self.class_and_bases(class_) or [class_]))

    def is_test_case(self, name: str) -> bool:
        return any(base.endswith("TestCase") for base in self.class_and_bases(name)[1:])

    def hashing(self, name: str) -> Hashing:
        kinds = map(self._own_hashing, self._resolution_order(name))
        kind = next((kind for kind in kinds if kind != "inherited"), "inherited")
        return Hashing(kind, UNHASHABLE.get(name) or name.rpartition(".")[2])

    def _own_hashing(self, name: str) -> str:
        if name in UNHASHABLE:
            return "unhashable"
        if name in PLAIN_BASES:
            return "inherited"
        if facts := self.class_(name):
            return facts.hashing
        module = self.home(name)
        return self._project.declared_hashing(module, name[len(module) + 1 :]) or "unknown"

    def _resolution_order(self, name: str) -> list[str]:
        """Python's order of `name` and its bases: a shared base follows all that derive from it."""
        if name not in self._orders:
            self._orders[name] = [name, ""]  # Unknown, for a class that seems to be its own base.
            facts = self.class_(name)
            bases = [self.resolve(base) for base in facts.bases] if facts else []
            lines, order = [*map(self._resolution_order, bases), bases], [name]
            while lines := [line for line in lines if line]:
                heads = [line[0] for line in lines]
                free = (head for head in heads if not any(head in line[1:] for line in lines))
                order.append(next(free, heads[0]))
                lines = [[base for base in line if base != order[-1]] for line in lines]
            self._orders[name] = order
        return self._orders[name]

    def follow(self, name: str) -> str:
        """`name` with one alias replaced."""
        if name.removesuffix("()") in self._project.watched or name.startswith("builtins."):
            return name
        stem, call, after = name.partition("()")
        summary, path = self.split(stem)
        if summary is None:
            return name
        parts = path.split(".")
        for end in range(len(parts), 0, -1):
            head, rest = ".".join(parts[:end]), "".join(f".{part}" for part in parts[end:])
            if head in summary.aliases:
                target = summary.aliases[head]
                return target and f"{target}{rest}{call}{after}"
            if head in summary.functions or head in summary.classes:
                return name
        for star in reversed(summary.stars):
            if self._offers(star, parts[0], set()):
                return f"{star}.{path}{call}{after}"
        is_builtin = summary.stars and (path == "setattr" or f"builtins.{path}" in UNHASHABLE)
        return f"builtins.{path}{call}{after}" if is_builtin else name

    def _offers(self, module: str, name: str, seen: set[str]) -> bool:
        """Whether ``from module import *`` binds `name`."""
        if f"{module}.{name}" in self._project.watched or f"{module}.{name}" in UNHASHABLE:
            return True
        summary = self._visible(module)
        if summary is None or module in seen:
            return False
        seen.add(module)
        return any(
            name in table for table in (summary.aliases, summary.functions, summary.classes)
        ) or any(self._offers(star, name, seen) for star in summary.stars)

    def _visible(self, module: str) -> ModuleSummary | None:
        return (
            self._project.summary(module)
            if module in self._project.all_imports(self._module)
            else None
        )

    def home(self, name: str) -> str:
        """The imported module that defines `name`; empty if there is none."""
        if name not in self._homes:
            parent = name.rpartition(".")[0]
            in_reach = not parent or parent in self._project.all_imports(self._module)
            self._homes[name] = parent if in_reach else self.home(parent)
        return self._homes[name]

    def split(self, name: str) -> tuple[ModuleSummary | None, str]:
        """The summary of the module that `name` lies in, and the rest of the name."""
        module = self.home(name)
        return self._project.summary(module) if module else None, name[len(module) + 1 :]
