"""The data types of a module's outline: its scopes, bindings, calls, assignments and imports."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from mypy import nodes as n

from torchguard.analysis.tree.syntax import last_name
from torchguard.model.idioms import RESTORING_METHODS, YIELD_SCOPES

Bound: TypeAlias = "str | n.Expression | Namespace | None"
"""A dotted name that was imported, an assigned expression, a definition, or something unknown."""


class Binding(NamedTuple):
    line: int
    value: Bound
    scope: "Namespace"
    """Where the names in `value` are looked up."""
    fallback: bool = False
    """Made in an ``except`` clause, like the fallback for a failed import."""


@dataclass(eq=False)
class Namespace:
    kind: Literal["module", "class", "function", "comprehension"]
    qualname: str = ""
    parent: "Namespace | None" = None
    node: n.ClassDef | n.FuncItem | None = None
    decorators: list[n.Expression] = field(default_factory=list)
    parameters: tuple[str, ...] = ()
    bindings: dict[str, list[Binding]] = field(default_factory=dict)
    attributes: dict[str, list[Binding]] = field(default_factory=dict)
    """Of a class: what its methods assign to ``self.name``."""
    item_sources: dict[str, list[Binding]] = field(default_factory=dict)
    """By variable: what it iterates over in a loop, and what is stored as its items."""
    outer_names: dict[str, "Namespace"] = field(default_factory=dict)
    """Where ``global`` and ``nonlocal`` names live."""
    mentions: set[str] = field(default_factory=set)
    """The names that its code reads."""
    returns: list[n.Expression | None] = field(default_factory=list)
    escaping_values: list[n.Expression] = field(default_factory=list)
    """The values that it yields, or assigns to an item or to a name of an outer scope."""
    enters: list[n.Expression] = field(default_factory=list)
    """The items of its ``with`` statements."""
    first_yield: int | None = None

    @property
    def name(self) -> str:
        return self.qualname.rpartition(".")[2]

    @property
    def owner_class(self) -> "Namespace | None":
        """The class of a method, or of the method around a nested function."""
        scope = self.parent
        while scope and scope.kind != "class":
            scope = scope.parent
        return scope

    @property
    def is_plain_function(self) -> bool:
        return self.kind == "function" and self.parent is not None and self.parent.kind != "class"

    @property
    def is_test_or_setup(self) -> bool:
        return self.name.startswith("test") or self.name in RESTORING_METHODS

    @property
    def yields_a_scope(self) -> bool:
        return any(last_name(decorator) in YIELD_SCOPES for decorator in self.decorators)


class Context(NamedTuple):
    """What surrounds a statement."""

    scope: Namespace
    function: Namespace
    """The function that runs it; the module's scope for code that runs on import."""
    managers: tuple[n.Expression, ...] = ()
    """The items of the ``with`` statements around it, and its function's decorators."""
    branches: tuple[tuple[n.Statement, int], ...] = ()
    """Each ``if``, ``match`` or ``except`` around it, and which arm this is."""
    in_finally: bool = False
    in_handler: bool = False
    in_try: bool = False
    """In the body of a ``try`` that has an ``except``."""
    loops: tuple[n.Context, ...] = ()
    """The loops and comprehensions around it, innermost last."""
    in_main_guard: bool = False

    @property
    def in_loop(self) -> bool:
        return bool(self.loops)

    def excludes(self, other: "Context") -> bool:
        """Whether the two lie in different arms of one statement."""
        arms = dict(self.branches)
        return any(arms.get(statement, arm) != arm for statement, arm in other.branches)


@dataclass(eq=False, slots=True)
class Site:
    """A call, an assignment to an attribute, an import or a ``return``."""

    node: n.Context
    context: Context
    span: tuple[int, int]
    """The lines of its statement; of the header alone, for a compound one."""

    @property
    def line(self) -> int:
        return self.node.line

    @property
    def function(self) -> Namespace:
        return self.context.function

    @property
    def closes_scope(self) -> bool:
        """Whether it lies in a ``finally``, or after the ``yield`` of a fixture or context."""
        function = self.function
        after_yield = function.first_yield is not None and function.first_yield < self.line
        return self.context.in_finally or (after_yield and function.yields_a_scope)


@dataclass(eq=False, slots=True)
class Call(Site):
    node: n.CallExpr
    discarded: bool
    """It is a statement of its own, so its result is never entered, stored or returned."""


@dataclass(eq=False, slots=True)
class Store(Site):
    node: n.MemberExpr
    value: n.Expression | None


@dataclass(eq=False, slots=True)
class Import(Site):
    modules: list[str]
    """Every module that it may load, parents first."""


@dataclass(eq=False, slots=True)
class Field(Site):
    """An annotated assignment in a class body."""

    node: n.AssignmentStmt


@dataclass(eq=False, slots=True)
class Default(Site):
    """The default of a parameter, in a function that is defined on import."""

    node: n.Expression
    parameter: str
    function_name: str


@dataclass(eq=False, slots=True)
class BooleanWithItem(Site):
    """An item of a ``with`` statement that is made with ``and`` or ``or``."""

    node: n.OpExpr


@dataclass(eq=False, slots=True)
class Tf32Read(Site):
    """A read of an attribute named ``allow_tf32``."""

    node: n.MemberExpr
    whole: n.Expression
    """The outermost expression around it."""


@dataclass(eq=False)
class Outline:
    tree: n.MypyFile
    source: str
    complete: bool
    """False if function bodies were skipped, since their text names nothing of interest."""
    top: Namespace = field(default_factory=lambda: Namespace("module"))
    definitions: list[Namespace] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    returns: list[Site] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    defaults: list[Default] = field(default_factory=list)
    joined: list[BooleanWithItem] = field(default_factory=list)
    reads: list[Tf32Read] = field(default_factory=list)
    varying: set[str] = field(default_factory=set)
    """The names that a loop or an augmented assignment changes, in any scope."""
    star_imports: list[str] = field(default_factory=list)
    guard_mentions: set[str] = field(default_factory=set)
    """The names that the body of the main guard reads."""
    has_main_guard: bool = False
    has_top_level_loop: bool = False
    reads_argv: bool = False

    @property
    def name(self) -> str:
        return self.tree.fullname
