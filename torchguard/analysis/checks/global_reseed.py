"""The global random stream rewound."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.changes import STREAMS
from torchguard.analysis.state.module import Module
from torchguard.analysis.state.ownership import Role
from torchguard.analysis.tree.names import CONSTANT, settled
from torchguard.analysis.tree.outline import Call, Namespace
from torchguard.analysis.tree.syntax import argument, as_code, last_name
from torchguard.model.idioms import RESTORING_METHODS
from torchguard.model.pytorch import names as known
from torchguard.model.rules import advice

_WORKER_SETUP = re.compile(r"worker.*(init|seed)|(init|seed).*worker", re.I)
_REPEATABILITY = re.compile(r"(?<!non)(?<!non_)(determinis|reproduc)", re.I)
_is_hook = re.compile(r"test_(step|epoch|dataloader)(_\w+)?").fullmatch
_TEST_CLASS = re.compile(r"Tests?(?![a-z])")
NEEDS = Needs(outranked_by=("import-side-effect", "partial-seed"))


class _Facts(NamedTuple):
    in_forward: set[Namespace]
    assigned_attributes: set[str]


def check(module: Module) -> Iterator[Hit]:
    if module.supports_tests:
        return
    seeders = {name for name in {*module.callees.values()} if _leaves_seeded(module, name)}
    on_cpu = {call.function for call, callee in module.callees.items() if callee in seeders}
    if not (seeders or known.CUDA_SEEDERS.intersection(module.callees.values())):
        return
    facts = _Facts(_run_by_forward(module), {store.node.name for store in module.outline.stores})
    for_workers = _given_to_workers(module)
    for call, callee in module.callees.items():
        # Beside a seed for every device, one for CUDA is no second mistake.
        on_cuda = callee in known.CUDA_SEEDERS and call.function not in on_cpu
        function = call.function
        if not (callee in seeders or on_cuda) or _is_test(module, function):
            continue
        if function in for_workers or _WORKER_SETUP.search(function.name):
            continue
        if (when := _rewinds(module, call, facts)) and not module.restores.covers(call, STREAMS):
            yield Hit(call, advice.global_reseed(when, as_code(next(iter(_seeds(call)), None))))


def _leaves_seeded(module: Module, function: str) -> bool:
    """Whether it seeds the global generator, and does not put the streams back."""
    if not module.seeds_from_argument(function):
        return False
    return module.lookup.acts(function).isdisjoint(known.STREAM_SCOPES | known.STREAM_RESTORERS)


def _rewinds(module: Module, call: Call, facts: _Facts) -> str | None:
    """When the call rewinds the stream, if it does."""
    seeds, scope, in_forward = _seeds(call), call.context.scope, call.function in facts.in_forward
    if not (in_forward or (seeds and all(_is_constant(module, s, scope, facts) for s in seeds))):
        return None
    if (role := module.ownership.role(call)) in (Role.SEEDING_HELPER, Role.IMPORT):
        return None
    if in_forward:
        return "in every forward pass"
    # An owner that calls the API in a loop starts one run after another, as a sweep does.
    starts_a_run = module.callees[call] == "torchguard.seed" and role is not Role.OTHER
    if call.context.in_loop and not starts_a_run:
        return "on every turn of the loop"
    return "for every caller" if role is Role.OTHER and not _is_asked_for(module, call) else None


def _run_by_forward(module: Module) -> set[Namespace]:
    """Each ``forward``, and the methods of its class that it calls, at any depth."""
    found = set()
    for forward in module.outline.definitions:
        if forward.name == "forward" and (owner := forward.owner_class):
            calls = [c for c in module.calls_in[forward] if module.callees[c] in module.functions]
            run = module.run_by(c for c in calls if not module.restores.covers(c, STREAMS))
            found |= {forward, *(function for function in run if function.owner_class is owner)}
    return found


def _is_asked_for(module: Module, call: Call) -> bool:
    """Whether it stands under ``if deterministic:``, a parameter by which the caller chooses."""
    tests = (s.expr[0] for s, arm in call.context.branches if isinstance(s, n.IfStmt) and arm)
    return not module.config.strict and any(
        name in call.function.parameters and _REPEATABILITY.search(name)
        for name in map(as_code, tests)
    )


def _seeds(call: Call) -> list[n.Expression]:
    """The arguments that may be the seed."""
    if named := argument(call.node, None, "seed"):
        return [named]
    return [value for value in call.node.args if as_code(value) not in ("True", "False")]


def _is_constant(
    module: Module, expr: n.Expression | None, scope: Namespace, facts: _Facts, depth: int = 0
) -> bool:
    expr = settled(expr, scope, module.outline)
    if isinstance(expr, n.OpExpr | n.UnaryExpr) and depth < 8:
        operands = (expr.left, expr.right) if isinstance(expr, n.OpExpr) else (expr.expr,)
        return all(_is_constant(module, operand, scope, facts, depth + 1) for operand in operands)
    if isinstance(expr, n.NameExpr | n.MemberExpr) and expr.name not in module.outline.varying:
        # An instance may have a value of its own, and any attribute may be assigned.
        own = as_code(expr).startswith(("self.", "cls.")) and not expr.name.isupper()
        assigned = expr.name in facts.assigned_attributes
        return not (own or assigned) and module.name_of(expr, scope) == CONSTANT
    return isinstance(expr, n.IntExpr)


def _is_test(module: Module, function: Namespace) -> bool:
    scope: Namespace | None = function
    while scope:
        if any(last_name(decorator) == "fixture" for decorator in scope.decorators):
            return True
        if scope.kind == "class" and module.lookup.is_test_case(module.names.of_definition(scope)):
            return True
        # The ``test_step`` of a model evaluates it, and is no test.
        if scope.name.startswith("test_") and scope.kind == "function" and not _is_hook(scope.name):
            return True
        # A mixin of tests has no base class to know it by.
        sets_up = scope.name in RESTORING_METHODS
        if sets_up and scope.parent and _TEST_CLASS.search(scope.parent.name):
            return True
        scope = scope.parent
    return False


def _given_to_workers(module: Module) -> set[Namespace | None]:
    given = ((argument(c.node, None, "worker_init_fn", "initializer"), c) for c in module.callees)
    return {module.functions.get(module.name_of(value, call)) for value, call in given if value}
