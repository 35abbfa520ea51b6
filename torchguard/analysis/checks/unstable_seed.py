"""Static check: a seed comes from ``hash()`` of a string, or ``if seed:`` skips the seed 0."""

import re
from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.seeds import data_flow
from torchguard.analysis.seeds.data_flow import Scoped, is_zero, seed_arguments, seed_inputs
from torchguard.analysis.seeds.declarations import declared, option_types, passed_for
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.names import bindings_of
from torchguard.analysis.tree.options import ADD_OPTION
from torchguard.analysis.tree.outline import Call, Namespace, Site
from torchguard.analysis.tree.syntax import as_code, last_name, subexpressions
from torchguard.model.findings import Advice

_HASHED = Advice(
    "hash() of a string differs in each process, so this seed does too and the run will not repeat",
    'Use "zlib.crc32(repr(value).encode())" in place of "hash(value)"',
)
_TEXT_TYPES = {"str", "bytes", "Path"}
_TEXT_MAKERS = {*_TEXT_TYPES, "repr", "format", "join", "encode", "decode", "lower", "upper"}
_TEXT_MAKERS |= {"strip", "basename", "dumps", "gethostname", "getenv", "hexdigest"}
_PRIVATE_GENERATOR = re.compile(rf"\b({'|'.join(data_flow.GENERATOR_WORDS)})\(|random_state")


def _needs_bodies(source: str) -> bool:
    """A text with the word "seed" is walked anyway. An option may be hashed in another module."""
    return ADD_OPTION in source or ("hash(" in source and bool(_PRIVATE_GENERATOR.search(source)))


NEEDS = Needs(names=data_flow.OTHER_GLOBAL_SEEDERS, in_text=_needs_bodies)


def check(module: Module) -> Iterator[Hit]:
    source = module.outline.source
    if "seed" not in source and "hash(" not in source:
        return
    hashes: dict[n.Expression, Call] = {
        call.node: call for call, name in module.callees.items() if name == "builtins.hash"
    }
    hits: dict[n.Context, Hit] = {}
    for call in module.callees:
        for seed in seed_arguments(module, call):
            parts = list(seed_inputs(module, seed, call.context.scope))
            for part, scope in parts:
                if (hashing := hashes.get(part)) and _has_text(module, hashing.node, scope):
                    hits[part] = Hit(hashing, _HASHED)
            for test, scope in _truth_tests(module, call, parts):
                if _is_optional(module, test, scope):
                    span = call.span if call.line <= test.line <= call.span[1] else (test.line,) * 2
                    hits[test] = Hit(Site(test, call.context, span), _zero_skipped(as_code(test)))
    yield from hits.values()


def _zero_skipped(seed: str) -> Advice:
    return Advice(
        f'This takes a seed of 0 for no seed, so a run with "{seed}" set to 0 does not use it',
        f'Test "{seed} is not None" or "{seed} is None"',
    )


def _has_text(module: Module, hashing: n.CallExpr, scope: Namespace) -> bool:
    pending, seen = [(value, scope) for value in hashing.args], set()
    while pending:
        for part in seed_inputs(module, *pending.pop()):
            if part not in seen:
                seen.add(part)
                if _is_text(module, *part):
                    return True
                pending += passed_for(module, *part)
    return False


def _is_text(module: Module, expr: n.Expression, scope: Namespace) -> bool:
    if isinstance(expr, n.CallExpr):
        return last_name(expr) in _TEXT_MAKERS
    if not isinstance(expr, n.NameExpr | n.MemberExpr):
        return isinstance(expr, n.StrExpr | n.BytesExpr) and bool(expr.value)
    if (known := declared(module, expr, scope)) and known.types:
        return not known.types.isdisjoint(_TEXT_TYPES)
    if known or isinstance(expr, n.NameExpr) or bindings_of(expr, scope):
        return bool(known and str(known.default).startswith('"'))
    types = option_types(module, expr.name)
    return bool(types) and types <= _TEXT_TYPES


def _truth_tests(module: Module, call: Call, parts: list[Scoped]) -> Iterator[Scoped]:
    """The parts of a seed whose truth decides whether they are used."""
    tests: list[Scoped] = []
    for part, scope in parts:
        if isinstance(part, n.OpExpr) and part.op == "or" and not is_zero(part.right):
            tests.append((part.left, scope))
        elif isinstance(part, n.ConditionalExpr):
            for outcome, other in ((True, part.else_expr), (False, part.if_expr)):
                tests += [(t, scope) for t in _true_if(part.cond, outcome) if not is_zero(other)]
    for statement, arm in (*call.context.branches, *_earlier_fallbacks(call)):
        if isinstance(statement, n.IfStmt) and not _provides_for_zero(module, call, statement):
            tests += [(t, call.context.scope) for t in _true_if(statement.expr[0], bool(arm))]
    written = {as_code(part) for part, _ in parts}
    return (test for test in tests if as_code(test[0]) in written)


def _true_if(test: n.Expression, outcome: bool) -> Iterator[n.Expression]:
    """The names that must be true for `test` to have this outcome."""
    pending = [(test, outcome)]
    while pending:
        test, outcome = pending.pop()
        if isinstance(test, n.UnaryExpr) and test.op == "not":
            pending.append((test.expr, not outcome))
        elif isinstance(test, n.OpExpr) and test.op == ("and" if outcome else "or"):
            pending += [(test.left, outcome), (test.right, outcome)]
        elif outcome and isinstance(test, n.NameExpr | n.MemberExpr):
            yield test


def _earlier_fallbacks(call: Call) -> Iterator[tuple[n.Statement, int]]:
    """Each earlier ``if not seed:`` of the function that returns, or picks another seed."""
    node = call.function.node
    for statement in node.body.body if isinstance(node, n.FuncItem) else ():
        if isinstance(statement, n.IfStmt) and (statement.end_line or call.line) < call.line:
            tested = {as_code(test) for test in _true_if(statement.expr[0], False)}
            for step in statement.body[0].body:
                if isinstance(step, n.ReturnStmt) or (
                    isinstance(step, n.AssignmentStmt)
                    and as_code(step.lvalues[0]) in tested
                    and not is_zero(step.rvalue)
                ):
                    yield statement, False


def _provides_for_zero(module: Module, call: Call, statement: n.IfStmt) -> bool:
    """Whether another arm seeds with 0, or with the same seed, as after ``elif seed == 0``."""
    same = {"0", *map(as_code, subexpressions(statement.expr[0]))} - {"..."}
    arm = dict(call.context.branches).get(statement)
    return arm is not None and any(
        dict(other.context.branches).get(statement, arm) != arm
        and any(
            as_code(seed) in same and _is_given(seed, other)
            for seed in seed_arguments(module, other)
        )
        for other in module.calls_in[call.function]
    )


def _is_given(seed: n.Expression, call: Call) -> bool:
    """Whether `seed` is the caller's value, and no fallback that was just assigned."""
    return all(binding.line == 0 for binding in bindings_of(seed, call.context.scope))


def _is_optional(module: Module, seed: n.Expression, scope: Namespace) -> bool:
    """Whether None is its way to say "no seed". Where 0 is the default, 0 may be that way."""
    known = declared(module, seed, scope)
    if known is None or "bool" in known.types or known.default in ("0", "True", "False"):
        return False
    is_number = not known.types - {"None", "Any"} or not known.types.isdisjoint({"int", "float"})
    return is_number and (known.default == "None" or "None" in known.types)
