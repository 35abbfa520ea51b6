"""Static check: the global generator is reseeded, so that its random numbers repeat."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.seeds.data_flow import OTHER_GLOBAL_SEEDERS
from torchguard.analysis.seeds.per_item import is_occasional, is_same_for_every_item
from torchguard.analysis.seeds.trials import may_begin_trial, training_turn
from torchguard.analysis.state.changes import RNG_STATE, is_device_restored
from torchguard.analysis.state.module import Module
from torchguard.analysis.state.ownership import Role
from torchguard.analysis.tree.names import CONSTANT, assigned_value, source_expressions
from torchguard.analysis.tree.outline import Call, Namespace
from torchguard.analysis.tree.syntax import argument, as_code, last_name, subexpressions
from torchguard.model.findings import Advice
from torchguard.model.idioms import RESTORING_METHODS
from torchguard.model.pytorch import names as known
from torchguard.model.rules import advice

_WORKER_SETUP = re.compile(r"worker.*(init|seed)|(init|seed).*worker", re.I)
_REPEATABILITY = re.compile(r"(?<!non)(?<!non_)(determinis|reproduc)", re.I)
_is_hook = re.compile(r"test_(step|epoch|dataloader)(_\w+)?").fullmatch
_TEST_CLASS = re.compile(r"Tests?(?![a-z])")
_STATE_KEEPERS = {"getstate", "setstate", "get_state", "set_state"}
NEEDS = Needs(names=OTHER_GLOBAL_SEEDERS, outranked_by=("import-side-effect", "partial-seed"))


class _Facts(NamedTuple):
    in_forward: set[Namespace]
    in_getitem: set[Namespace]
    assigned_attributes: set[str]


def check(module: Module) -> Iterator[Hit]:
    if module.is_test_code:
        return
    seeders = {name for name in {*module.callees.values()} if _leaves_seeded(module, name)}
    on_cpu = {call.function for call, callee in module.callees.items() if callee in seeders}
    if not seeders and {*known.CUDA_SEEDERS, *OTHER_GLOBAL_SEEDERS}.isdisjoint(
        module.callees.values()
    ):
        return
    assigned = {store.node.name for store in module.outline.stores}
    facts = _Facts(_run_by(module, "forward"), _run_by(module, "__getitem__"), assigned)
    for_workers = _given_to_workers(module)
    for call, callee in module.callees.items():
        # Beside a seed for every device, one for CUDA is no second mistake.
        on_cuda = callee in known.CUDA_SEEDERS and call.function not in on_cpu
        on_cuda = on_cuda and not is_device_restored(module, call)
        function = call.function
        is_other = callee in OTHER_GLOBAL_SEEDERS
        if not (callee in seeders or on_cuda or is_other) or _is_test(module, function):
            continue
        if function in for_workers or _WORKER_SETUP.search(function.name):
            continue
        if is_other:
            if words := _rewinds_another(module, call, facts):
                yield Hit(call, words)
        elif (words := _rewinds(module, call, facts)) and not module.restores.covers(
            call, RNG_STATE
        ):
            yield Hit(call, words)


def _leaves_seeded(module: Module, function: str) -> bool:
    """Whether it seeds the global generator, and does not restore the RNG state."""
    if not module.seeds_from_argument(function):
        return False
    return module.lookup.actions(function).isdisjoint(known.RNG_SCOPES | known.RNG_STATE_SETTERS)


def _rewinds(module: Module, call: Call, facts: _Facts) -> Advice | None:
    """The message, if the call makes torch's global generator repeat its numbers."""
    if _is_per_item(module, call, facts) and module.ownership.role(call) is Role.OTHER:
        return advice.reseed_per_item("torch", "torch.Generator().manual_seed")
    if _is_taken_for_private(module, call):
        return advice.seed_as_generator(as_code(next(iter(_seeds(call)), None)))
    seeds, scope, in_forward = _seeds(call), call.context.scope, call.function in facts.in_forward
    if not (in_forward or (seeds and all(_is_constant(module, s, scope, facts) for s in seeds))):
        return None
    if (role := module.ownership.role(call)) in (Role.SEEDING_HELPER, Role.IMPORT):
        return None
    seed = as_code(next(iter(seeds), None))
    if in_forward:
        return advice.global_reseed("in every forward pass", seed)
    if call.context.in_loop and not _starts_a_run(module, call, role):
        return advice.global_reseed("on every turn of the loop", seed, in_loop=True)
    if role is Role.OTHER and not _is_asked_for(module, call):
        return advice.global_reseed("for every caller", seed)
    if not call.context.branches and _training_loop_calls(module, call.function, facts):
        return advice.global_reseed("each time that the training loop calls it", seed)
    return None


def _training_loop_calls(module: Module, function: Namespace, facts: _Facts) -> bool:
    """Directly, or through other functions of the module, and with no scope on the way."""
    pending, seen = [function], {function}
    while pending:
        for call in module.calls_of[pending.pop()]:
            if module.restores.covers(call, RNG_STATE) or _may_run_once(call):
                continue
            if turn := training_turn(module, call):
                return not any(_ends_repeats(module, other, facts) for other in turn)
            if call.function not in seen:
                seen.add(call.function)
                pending.append(call.function)
    return False


def _ends_repeats(module: Module, call: Call, facts: _Facts) -> bool:
    """Whether it puts a saved state back, or gives a seed that varies, as with the epoch."""
    callee = module.callees[call]
    if not module.lookup.actions(callee).isdisjoint(known.RNG_STATE_SETTERS):
        return True
    # A helper's own seed is judged where the helper is called.
    if module.seeds_from_argument(module.names.of_definition(call.function)):
        return False
    return module.seeds_from_argument(callee) and not all(
        _is_constant(module, seed, call.context.scope, facts) for seed in _seeds(call)
    )


def _may_run_once(call: Call) -> bool:
    """Under any condition in a function or a loop, but one that recurs, as ``step % 100 == 0``."""
    start = (call.context.loops or (call.function.node,))[-1]
    return any(
        not (isinstance(statement, n.IfStmt) and _has_remainder(statement.expr[0]))
        for statement, _ in call.context.branches
        if start and statement.line > start.line
    )


def _has_remainder(test: n.Expression) -> bool:
    return any(isinstance(part, n.OpExpr) and part.op == "%" for part in subexpressions(test))


def _starts_a_run(module: Module, call: Call, role: Role) -> bool:
    """As in a sweep, whose trials must all start from the same seed."""
    through_api = module.callees[call] == "torchguard.seed" and role is not Role.OTHER
    return through_api or may_begin_trial(module, call)


def _is_taken_for_private(module: Module, call: Call) -> bool:
    """Whether a non-owner passes its result, which is the global generator, as ``generator=``."""
    if call.discarded or module.callees[call] not in known.GLOBAL_SEEDERS | known.CPU_SEEDERS:
        return False
    # Beside a seed for numpy or `random`, the global generator is meant.
    beside = (module.callees[other] for other in module.calls_in[call.function])
    if not OTHER_GLOBAL_SEEDERS.keys().isdisjoint(beside):
        return False
    return module.ownership.role(call, for_caller=False) is Role.OTHER and any(
        part is call.node
        for user in module.callees
        for part, _ in source_expressions(
            argument(user.node, None, "generator"), user.context.scope
        )
    )


def _rewinds_another(module: Module, call: Call, facts: _Facts) -> Advice | None:
    """The same for numpy's and `random`'s, which count only in a model or a dataset."""
    callee, function = module.callees[call], call.function
    methods = facts.in_forward | facts.in_getitem
    if function not in methods or _asks_for_entropy(call) or is_occasional(call, methods, module):
        return None
    # Any context but torch's own may restore the RNG state, and so may a caller in the class.
    if not all(module.name_of(m, call).startswith("torch.") for m in call.context.managers):
        return None
    for method in (m for m in methods if m.owner_class is function.owner_class):
        for other in module.calls_in[method]:
            ends_it = module.callees[other] == callee and _asks_for_entropy(other)
            is_after = other.line > call.line and not other.context.excludes(call.context)
            if last_name(other.node) in _STATE_KEEPERS or (ends_it and is_after):
                return None
    library, private = callee.partition(".")[0], OTHER_GLOBAL_SEEDERS[callee]
    if function in facts.in_forward:
        return advice.other_reseed_in_forward(library, private)
    return advice.reseed_per_item(library, private) if _is_per_item(module, call, facts) else None


def _asks_for_entropy(call: Call) -> bool:
    return all(as_code(seed) == "None" for seed in call.node.args)


def _is_per_item(module: Module, call: Call, facts: _Facts) -> bool:
    """Whether it sets the same seed for every item of a dataset."""
    if call.function not in facts.in_getitem or is_occasional(call, facts.in_getitem, module):
        return False
    seeds, scope = _seeds(call), call.context.scope
    return bool(seeds) and all(is_same_for_every_item(module, seed, scope) for seed in seeds)


def _run_by(module: Module, name: str) -> set[Namespace]:
    """Each method of this name, and the methods of its class that it calls, at any depth."""
    found = set()
    for method in module.outline.definitions:
        if method.name == name and (owner := method.owner_class):
            calls = [c for c in module.calls_in[method] if module.callees[c] in module.functions]
            run = module.run_by(c for c in calls if not module.restores.covers(c, RNG_STATE))
            found |= {method, *(function for function in run if function.owner_class is owner)}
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
    expr = assigned_value(expr, scope, module.outline)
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
