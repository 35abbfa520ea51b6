"""Finds the calls that take a seed, and traces the expressions that the seed is computed from."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from mypy import nodes as n

from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.names import bindings_of
from torchguard.analysis.tree.outline import Call, Namespace
from torchguard.analysis.tree.syntax import CHILDREN, argument, as_code, last_name

Scoped: TypeAlias = tuple[n.Expression, Namespace]

OTHER_GLOBAL_SEEDERS = {
    "random.seed": "random.Random",
    "numpy.random.seed": "numpy.random.RandomState",
}
"""Each with the class of a private generator that has the same methods."""
GENERATOR_WORDS = ("Random", "RandomState", "default_rng", "SeedSequence", "PCG64", "Philox")
_takes_a_seed = re.compile(
    r"_*((manual|set|setup|fix|init)_(\w+_)?)?(re)?seed(s|ed|_all|_everything)?|"
    + "|".join(GENERATOR_WORDS)
).fullmatch
_CONVERSIONS = {"abs", "int", "sum", "min", "max", "uint32", "uint64", "int32", "int64"}
_COMPOUND = (n.OpExpr, n.UnaryExpr, n.TupleExpr, n.ListExpr)


def seed_arguments(module: ResolvedModule, call: Call) -> list[n.Expression]:
    """The arguments that may be a seed, of any generator."""
    node, callee = call.node, module.callees[call]
    if not node.args:
        return []
    if named := argument(node, None, "seed", "random_seed", "random_state"):
        return [named]
    if _takes_a_seed(last_name(node)) or callee in OTHER_GLOBAL_SEEDERS or module.is_seeder(callee):
        return node.args[:1]
    return node.args if len(node.args) == 1 and module.seeds_from_argument(callee) else []


def seed_inputs(module: ResolvedModule, seed: n.Expression, scope: Namespace) -> Iterator[Scoped]:
    """`seed`, and what reaches it by arithmetic, assignment or a function of this module."""
    pending, seen = [(seed, scope)], set()
    while pending:
        expr, scope = pending.pop()
        if expr in seen:
            continue
        seen.add(expr)
        yield expr, scope
        if isinstance(expr, _COMPOUND):
            pending += [(part, scope) for part in CHILDREN[type(expr)](expr) if part]
        elif isinstance(expr, n.ConditionalExpr):
            pending += [(expr.if_expr, scope), (expr.else_expr, scope)]
        elif isinstance(expr, n.CallExpr):
            if function := module.functions.get(module.name_of(expr.callee, scope)):
                pending += [(value, function) for value in function.returns if value]
            elif last_name(expr) in _CONVERSIONS:
                pending += [(value, scope) for value in expr.args]
        else:
            bindings = bindings_of(expr, scope)
            pending += [(b.value, b.scope) for b in bindings if isinstance(b.value, n.Expression)]


def is_zero(expr: n.Expression) -> bool:
    return as_code(expr) == "0"
