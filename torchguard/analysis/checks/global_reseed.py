"""The global random stream rewound."""

import re
from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.changes import STREAMS
from torchguard.analysis.state.module import Module
from torchguard.analysis.state.ownership import Role
from torchguard.analysis.tree.names import CONSTANT, settled
from torchguard.analysis.tree.outline import Call, Namespace
from torchguard.analysis.tree.syntax import argument, as_code, last_name
from torchguard.model.idioms import RESTORING_METHODS, is_test_file
from torchguard.model.pytorch import names as known
from torchguard.model.rules import advice

_WORKER_SETUP = re.compile(r"worker.*(init|seed)|(init|seed).*worker", re.I)
_REPEATABILITY = re.compile(r"(?<!non)(?<!non_)(determinis|reproduc)", re.I)
_TEST_CLASS = re.compile(r"Tests?(?![a-z])")
NEEDS = Needs(outranked_by=("import-side-effect", "partial-seed"))


def check(module: Module) -> Iterator[Hit]:
    if is_test_file(module.path):
        return
    seeders = {name for name in {*module.callees.values()} if _leaves_seeded(module, name)}
    on_cpu = {call.function for call, callee in module.callees.items() if callee in seeders}
    for call, callee in module.callees.items():
        # Beside a seed for every device, one for CUDA is no second mistake.
        on_cuda = callee in known.CUDA_SEEDERS and call.function not in on_cpu
        if (callee in seeders or on_cuda) and (when := _rewinds(module, call)):
            function = call.function
            if _is_test(module, function) or _sets_up_workers(module, function):
                continue
            if not module.restores.covers(call, STREAMS):
                yield Hit(call, advice.global_reseed(when, as_code(next(iter(_seeds(call)), None))))


def _leaves_seeded(module: Module, function: str) -> bool:
    """Whether it seeds the global generator, and does not put the streams back."""
    if not module.seeds_from_argument(function):
        return False
    return module.lookup.acts(function).isdisjoint(known.STREAM_SCOPES | known.STREAM_RESTORERS)


def _rewinds(module: Module, call: Call) -> str | None:
    """When the call rewinds the stream, if it does."""
    role, function, seeds = module.ownership.role(call), call.function, _seeds(call)
    if role in (Role.SEEDING_HELPER, Role.IMPORT):
        return None
    if _runs_in_forward(module, function):
        return "in every forward pass"
    if not (seeds and all(_is_constant(module, seed, call.context.scope) for seed in seeds)):
        return None
    # An owner that calls the API in a loop starts one run after another, as a sweep does.
    starts_a_run = module.callees[call] == "torchguard.seed" and role is not Role.OTHER
    if call.context.in_loop and not starts_a_run:
        return "on every turn of the loop"
    return "for every caller" if role is Role.OTHER and not _is_asked_for(module, call) else None


def _runs_in_forward(module: Module, function: Namespace) -> bool:
    """Whether it is ``forward``, or a method that its class's ``forward`` calls, at any depth."""
    owner = function.owner_class
    if owner is None or function.name == "forward":
        return owner is not None
    forward = module.functions.get(f"{module.names.of_definition(owner)}.forward")
    calls = module.calls_in[forward] if forward else ()
    return function in module.run_by(c for c in calls if not module.restores.covers(c, STREAMS))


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
    module: Module, expr: n.Expression | None, scope: Namespace, depth: int = 0
) -> bool:
    expr = settled(expr, scope, module.outline)
    if isinstance(expr, n.OpExpr | n.UnaryExpr) and depth < 8:
        operands = (expr.left, expr.right) if isinstance(expr, n.OpExpr) else (expr.expr,)
        return all(_is_constant(module, operand, scope, depth + 1) for operand in operands)
    if isinstance(expr, n.NameExpr | n.MemberExpr) and expr.name not in module.outline.varying:
        # An instance may have a value of its own, and any attribute may be assigned.
        own = as_code(expr).startswith(("self.", "cls.")) and not expr.name.isupper()
        assigned = any(store.node.name == expr.name for store in module.outline.stores)
        return not (own or assigned) and module.name_of(expr, scope) == CONSTANT
    return isinstance(expr, n.IntExpr)


def _is_test(module: Module, function: Namespace) -> bool:
    scope: Namespace | None = function
    while scope:
        if any(last_name(decorator) == "fixture" for decorator in scope.decorators):
            return True
        if scope.kind == "class" and module.lookup.is_test_case(module.names.of_definition(scope)):
            return True
        # A mixin of tests has no base class to know it by.
        named_so = scope.name.startswith("test_") or scope.name in RESTORING_METHODS
        if named_so and scope.parent and _TEST_CLASS.search(scope.parent.name):
            return True
        scope = scope.parent
    return False


def _sets_up_workers(module: Module, function: Namespace) -> bool:
    name = module.names.of_definition(function)
    return bool(_WORKER_SETUP.search(function.name)) or any(
        module.name_of(argument(call.node, None, "worker_init_fn", "initializer"), call) == name
        for call in module.callees
    )
