"""Builds a module's summary (imports, aliases, functions, classes) from its syntax outline."""

import sys
from collections import defaultdict
from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.project.fixture_summary import fixture_name, resets
from torchguard.analysis.project.hashability import class_hashing
from torchguard.analysis.project.mutable_state import parts_by_name
from torchguard.analysis.project.summary import ClassFacts, FunctionFacts, ModuleSummary
from torchguard.analysis.tree import imports
from torchguard.analysis.tree.names import (
    CONSTANT,
    Names,
    find_binding,
    is_fixed_integer,
    source_expressions,
)
from torchguard.analysis.tree.options import options_of
from torchguard.analysis.tree.outline import Call, Namespace, Outline, Site
from torchguard.analysis.tree.prefilter import ATTRIBUTE_WORDS, names_a_setter
from torchguard.analysis.tree.syntax import argument, base_expressions, last_name, return_annotation
from torchguard.model.idioms import CLEANUP_REGISTRARS, CLOSERS, CONTEXT_STACKERS
from torchguard.model.pytorch.names import FREEZE, freezes_on_import


def summarize(
    outline: Outline, *, installed: bool = False, loaded_parents: list[str] | None = None
) -> ModuleSummary:
    """`loaded_parents`: the parent packages whose summaries will be there; by default all."""
    tree, names = outline.tree, Names(outline)
    parents = imports.with_parents(outline.name)[:-1]
    functions = _functions(outline, names)
    steps = sorted(_import_steps(outline, names), key=lambda step: step[0])
    uses = imports.dependencies(tree).union(parents if loaded_parents is None else loaded_parents)
    classes = [scope for scope in outline.definitions if scope.kind == "class"]
    return ModuleSummary(
        path=tree.path,
        installed=installed,
        uses=tuple(sorted(uses)),
        runs=tuple(dict.fromkeys([*parents, *(name for _, name in steps)])),
        freeze_line=next((line for line, name in steps if is_freeze(name)), 0),
        stars=tuple(outline.star_imports),
        aliases=dict(_aliases([outline.top, *classes], outline, names)),
        functions=functions,
        classes={scope.qualname: _class(scope, names) for scope in classes},
        parts=parts_by_name(outline, names),
        options=() if installed else tuple(sorted({o[:2] for o in options_of(outline)})),
    )


def is_freeze(step: str) -> bool:
    return step == FREEZE or freezes_on_import(step)


def deferred_action(call: Call, names: Names) -> str | None:
    """The function that ``addCleanup(f, ...)`` will call, or the attribute that it will assign."""
    node, scope = call.node, call.context.scope
    if last_name(node) not in CLEANUP_REGISTRARS:
        return None
    function = names.of(argument(node, 0), scope)
    return set_attribute(node, 1, scope, names) if function == "builtins.setattr" else function


def set_attribute(call: n.CallExpr, first: int, scope: Namespace, names: Names) -> str | None:
    """The attribute named by the arguments from `first` on: an object and a name, or one path."""
    target, name = argument(call, first), argument(call, first + 1)
    if isinstance(target, n.StrExpr):
        return target.value
    base = names.of(target, scope)
    return f"{base}.{name.value}" if base and isinstance(name, n.StrExpr) else None


def _import_steps(outline: Outline, names: Names) -> Iterator[tuple[int, str]]:
    """What importing the module loads and whether it freezes, through its own functions too."""
    own = {names.of_definition(scope): scope for scope in outline.definitions}
    sites: dict[Namespace, list[Site]] = defaultdict(list)
    for site in (*outline.imports, *outline.calls):
        sites[site.function].append(site)
    loaded: dict[Site, list[str]] = {site: site.modules for site in outline.imports}
    pending = [(site.line, site) for site in sites[outline.top] if not site.context.in_main_guard]
    for line, site in pending:
        if not isinstance(site, Call):
            yield from ((line, module) for module in loaded[site])
        elif (callee := names.of(site.node.callee, site.context.scope)) == FREEZE:
            yield line, FREEZE
        elif callee in own:
            pending += [(line, inner) for inner in sites.pop(own[callee], [])]


def _aliases(scopes: list[Namespace], outline: Outline, names: Names) -> Iterator[tuple[str, str]]:
    for scope in scopes:
        # A base class or its metaclass may replace what a class body assigns, as Enum does.
        if isinstance(scope.node, n.ClassDef) and base_expressions(scope.node):
            continue
        for name in scope.bindings:
            binding = find_binding(name, scope, sys.maxsize)
            if binding and not isinstance(binding.value, Namespace):
                fixed = is_fixed_integer(name, scope, outline)
                target = CONSTANT if fixed else names.of_binding(binding)
                yield f"{scope.qualname}.{name}".lstrip("."), target or ""


def _class(scope: Namespace, names: Names) -> ClassFacts:
    assert isinstance(scope.node, n.ClassDef) and scope.parent
    bases = (
        names.of(base.base if isinstance(base, n.IndexExpr) else base, scope.parent) or ""
        for base in base_expressions(scope.node)
    )
    return ClassFacts(
        tuple(sorted(bases, key="typing.Generic".__eq__)), class_hashing(scope, names)
    )


def _functions(outline: Outline, names: Names) -> dict[str, FunctionFacts]:
    actions: dict[Namespace, dict[str, None]] = defaultdict(dict)
    closes: dict[Namespace, dict[str, None]] = defaultdict(dict)
    forwards: dict[Namespace, dict[str, None]] = defaultdict(dict)
    for site, name, deferred in _actions(outline, names) if outline.complete else ():
        function = site.function
        if not deferred:
            actions[function][name] = None
        if deferred or site.closes_scope or function.name in CLOSERS:
            closes[function][name] = None
            # A decorator's wrapper restores on behalf of the decorator.
            while (function := function.parent or outline.top).kind == "function":
                closes[function][name] = None
        if isinstance(site, Call) and _takes_parameter(site):
            forwards[site.function][name] = None
    reset = resets(outline, names)
    return {
        scope.qualname: FunctionFacts(
            _returned(scope, names),
            tuple(actions[scope]),
            tuple(closes[scope]),
            (*forwards[scope],),
            resets=tuple(reset[scope]),
            fixture=(name, *scope.parameters) if (name := fixture_name(scope)) else (),
        )
        for scope in outline.definitions
        if scope.kind == "function" and (actions[scope] or not scope.name.startswith("<"))
    }


def _actions(outline: Outline, names: Names) -> Iterator[tuple[Site, str, bool]]:
    """Each assignment or call that may change state, and whether it is deferred to a cleanup."""
    # Most calls are left out, which keeps most edits from changing the summary. All are kept in
    # a function that may be a seeding helper, since it may delegate to one of any name.
    helpers = {s for s in outline.definitions if "seed" in f"{s.name} {s.parameters}"}
    helpers.update(filter(fixture_name, outline.definitions))
    helpers.update(c.function for c in outline.calls if names_a_setter(last_name(c.node)))
    for store in outline.stores:
        if store.node.name in ATTRIBUTE_WORDS and (
            base := names.of(store.node.expr, store.context.scope)
        ):
            helpers.add(store.function)
            yield store, f"{base}.{store.node.name}", False
    own = f"{outline.name}."
    for call in outline.calls:
        node, scope = call.node, call.context.scope
        if later := deferred_action(call, names):
            yield call, later, True
        elif last_name(node) in CONTEXT_STACKERS:
            if entered := names.of(argument(node, 0), scope):
                yield call, entered, True
        elif (callee := names.of(node.callee, scope)) == "builtins.setattr":
            if attribute := set_attribute(node, 0, scope, names):
                yield call, attribute, False
        elif callee and "()" not in callee:
            if call.function.yields_a_scope and not call.discarded and callee.startswith("torch"):
                # As in ``with fork_rng(): yield``, which lends its scope to the caller.
                yield call, f"{callee}()", True
            closing = call.closes_scope or call.function.name in CLOSERS
            if (
                closing
                or call.function in helpers
                or callee.startswith(own)
                or names_a_setter(callee)
            ):
                yield call, callee, False


def _takes_parameter(call: Call) -> bool:
    function = call.function
    return function.is_plain_function and any(
        isinstance(part, n.NameExpr) and part.name in function.parameters
        for value in call.node.args
        for part, _ in source_expressions(value, call.context.scope)
    )


def _returned(scope: Namespace, names: Names) -> str | None:
    node = scope.node
    assert isinstance(node, n.FuncItem) and scope.parent
    harmless = ("staticmethod", "classmethod", "cache", "lru_cache")
    if node.is_coroutine or any(last_name(d) not in harmless for d in scope.decorators):
        return None
    if annotation := return_annotation(node):
        name = names.of_written(annotation, scope.parent, sys.maxsize)
        return name and f"{name}()"
    returned = {names.of(value, scope) for value in scope.returns}
    return returned.pop() if len(returned) == 1 and not node.is_generator else None
