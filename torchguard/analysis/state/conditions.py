"""The ``if`` tests that guard a statement, and whether they test torch's version or features."""

import re
from collections.abc import Iterable, Iterator

from mypy import nodes as n

from torchguard.analysis.tree.names import source_expressions
from torchguard.analysis.tree.outline import Namespace, Site
from torchguard.analysis.tree.syntax import last_name

_PROBE = re.compile(r"^(has|get)attr$|version|(^|_)torch_(\d|g[te]|l[te]|less|at_least)", re.I)


def _exits_early(block: n.Block | None) -> bool:
    last = block.body[-1] if block and block.body else None
    return isinstance(last, n.ReturnStmt | n.RaiseStmt | n.ContinueStmt | n.BreakStmt)


def may_skip_rest(statement: n.Statement, arm: int) -> bool:
    """Whether taking this arm may keep the code after `statement` from running."""
    return not isinstance(statement, n.IfStmt) or _exits_early(
        statement.body[0] if arm else statement.else_body
    )


def conditions(site: Site) -> Iterator[n.Expression]:
    """The tests of each ``if`` around `site`, and of those that leave its function before it."""
    for statement, _ in site.context.branches:
        if isinstance(statement, n.IfStmt):
            yield statement.expr[0]
    node = site.function.node
    for statement in node.body.body if node and isinstance(node, n.FuncDef) else ():
        if (
            isinstance(statement, n.IfStmt)
            and statement.line < site.line
            and _exits_early(statement.body[0])
        ):
            yield statement.expr[0]


def probes_torch(tests: Iterable[n.Expression], scope: Namespace) -> bool:
    return any(
        _PROBE.search(last_name(part)) for t in tests for part, _ in source_expressions(t, scope)
    )


def asks_for(name: str, tests: Iterable[n.Expression], scope: Namespace) -> bool:
    """Whether a test looks `name` up, as ``hasattr(cudnn, "name")`` does."""
    parts = (part for test in tests for part, _ in source_expressions(test, scope))
    return any(isinstance(part, n.StrExpr) and part.value == name for part in parts)
