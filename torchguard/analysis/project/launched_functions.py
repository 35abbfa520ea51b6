"""Finds the functions that a module registers as CLI commands or runs in child processes."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from mypy import nodes as n

from torchguard.analysis.project import launcher_names as known
from torchguard.analysis.tree.names import Names, source_expressions
from torchguard.analysis.tree.outline import Call, Namespace, Outline
from torchguard.analysis.tree.parsing import parse_module
from torchguard.analysis.tree.references import PARAMETER, references
from torchguard.analysis.tree.syntax import argument, last_name
from torchguard.analysis.tree.walk import outline_module
from torchguard.model.idioms import is_test_file

_MAX_STEPS = 12


class ModuleLaunches(NamedTuple):
    """What one module launches, as plain data that depends on that file alone."""

    commands: list[str]
    children: list[str]
    """Without those that code of the module also calls, unless that has a main guard."""
    offers: dict[str, list[str]]
    """What its imported names and tables stand for; ``*`` has its star imports."""
    imports: list[str]


def read_launches(code: str, path: str, module: str, *, native: bool = True) -> ModuleLaunches:
    try:
        tree = parse_module(code, path, module, native=native)
        return _launches(outline_module(tree, code, complete=True))
    except Exception:  # The check of that file tells what is wrong with it.
        return ModuleLaunches([], [], {}, [])


def _launches(outline: Outline) -> ModuleLaunches:
    names, top = Names(outline), outline.top
    offers = {"*": outline.star_imports}
    for name in top.bindings:
        variable = n.NameExpr(name)
        variable.line = sys.maxsize
        offers[name] = sorted(references([variable], top, names) - {f"{outline.name}.{name}"})
    for scope in outline.definitions:
        if scope.parent is top:
            offers[f"{scope.name}()"] = sorted(references(scope.returns, scope, names))
    children = child_targets(outline, names)
    if children and (is_test_file(outline.tree.path) or not outline.has_main_guard):
        children -= {names.of(call.node.callee, call.context.scope) for call in outline.calls}
    offers = {name: targets for name, targets in offers.items() if targets}
    imports = sorted({module for site in outline.imports for module in site.modules})
    return ModuleLaunches(sorted(commands(outline, names)), sorted(children), offers, imports)


def commands(outline: Outline, names: Names) -> set[str]:
    """The functions given to a CLI library. A test file has none: tests are no entry points."""
    if is_test_file(outline.tree.path):
        return set()
    found = _handed(outline, names, _command_arguments)
    for scope in outline.definitions:
        if scope.parent and any(_makes_commands(d, scope.parent, names) for d in scope.decorators):
            found.add(names.of_definition(scope))
    for call in outline.calls:
        if last_name(call.node) == "Fire" and not argument(call.node, 0, "component"):
            found.add(f"{outline.name}.*")
    return found


def child_targets(outline: Outline, names: Names) -> set[str]:
    return _handed(outline, names, _child_arguments)


def _handed(
    outline: Outline, names: Names, arguments: Callable[[Call, Names], list[n.Expression | None]]
) -> set[str]:
    """The functions passed to launchers, also through a wrapper's parameter."""
    found: set[str] = set()
    pending = [(call, values) for call in outline.calls if (values := arguments(call, names))]
    callers: dict[str, list[Call]] = defaultdict(list)
    for call in outline.calls if pending else ():
        callers[last_name(call.node)].append(call)
    for call, values in pending:
        handed = references(values, call.context.scope, names)
        found |= handed
        if PARAMETER in handed:
            pending += [(c, [*c.node.args]) for c in callers.pop(call.function.name, [])]
    return found - {PARAMETER}


def _makes_commands(function: n.Expression, scope: Namespace, names: Names) -> bool:
    if last_name(function) in known.COMMAND_METHODS:
        return True
    return (names.of(function, scope) or "").partition(".")[0] in known.COMMAND_PACKAGES


def _command_arguments(call: Call, names: Names) -> list[n.Expression | None]:
    callee, scope = call.node.callee, call.context.scope
    if _makes_commands(callee, scope, names):
        return [*call.node.args]
    # A parser of the project's own: ``TABLE[args.command](args)``.
    chosen = isinstance(callee, n.IndexExpr | n.CallExpr | n.NameExpr) and any(
        last_name(part) == "argv" or last_name(part) in known.PARSING_METHODS
        for part, _ in source_expressions(callee, scope)
    )
    return [callee] if chosen else []


def _child_arguments(call: Call, names: Names) -> list[n.Expression | None]:
    node, scope, name = call.node, call.context.scope, last_name(call.node.callee)
    values = [argument(node, None, "worker_init_fn", "initializer")] if any(node.arg_names) else []
    if known.starts_processes(name):
        values.append(argument(node, 0, "target", "fn", "function", "callable", "entrypoint"))
        values += [argument(node, 1, "entrypoint")] if name == "elastic_launch" else []
    elif name in known.POOL_METHODS and isinstance(node.callee, n.MemberExpr):
        pools = (names.of(pool, scope) or "" for pool in (node.callee.expr, *call.context.managers))
        if any(known.is_process_pool(pool) and not known.stays_in_process(pool) for pool in pools):
            values.append(argument(node, 0))
    values = [value for value in values if value]
    return [] if values and known.stays_in_process(names.of(node.callee, scope) or "") else values


def follow_launched(
    handed: Iterable[str], read: Callable[[str], ModuleLaunches | None]
) -> Iterator[tuple[str, str]]:
    """The module and the name in it of all that is handed over, through tables and re-exports.

    `read` gives None for what is no module of the project. ``*`` stands for all public functions.
    """
    seen = set(handed)
    pending = [(name, 0) for name in sorted(seen)]
    for name, depth in pending:
        module, path = name, ""
        while module and (launches := read(module)) is None:
            module, _, last = module.rpartition(".")
            path = f"{last}.{path}".rstrip(".")
        if not module or launches is None:
            continue
        head, dot, rest = path.partition(".")
        following = [f"{target}{dot}{rest}" for target in launches.offers.get(head, ())]
        if head.endswith("()"):
            following += [f"{target}(){dot}{rest}" for target in launches.offers.get(head[:-2], ())]
        if not path:
            # ``from pkg import train`` may mean a function that hides its module.
            parent, _, last = module.rpartition(".")
            if parent and (package := read(parent)):
                following += package.offers.get(last, ())
        elif not following:
            following = [f"{star}.{path}" for star in launches.offers.get("*", ())]
        if path or not following:
            yield module, path or "*"
        new = set(following) - seen if depth < _MAX_STEPS else set()
        seen |= new
        pending += [(target, depth + 1) for target in sorted(new)]
