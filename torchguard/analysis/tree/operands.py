"""Whether a function does nothing with a parameter but compute with it."""

from mypy import nodes as n

from torchguard.analysis.tree.syntax import CHILDREN, as_code, subexpressions

_COPYING_OPERATORS = frozenset({"+", "-", "*", "/", "//", "%", "**", "@"})
_LEAVES = (n.NameExpr, n.IntExpr, n.FloatExpr, n.StrExpr, n.EllipsisExpr)


def is_only_an_operand(parameter: str, function: n.FuncItem) -> bool:
    """Then it is never changed, kept or handed on."""
    parts = _all_expressions(function)
    operands = {
        operand
        for part in parts
        if isinstance(part, n.ComparisonExpr)
        or (isinstance(part, n.OpExpr) and part.op in _COPYING_OPERATORS)
        for operand in CHILDREN[type(part)](part)
    }
    uses = {part for part in parts if as_code(part) == parameter}
    return bool(uses) and uses <= operands


def _all_expressions(function: n.FuncItem) -> list[n.Expression]:
    """Of a body that runs straight through; nothing, if any part of it is out of sight."""
    roots: list[n.Expression | None] = []
    for statement in function.body.body:
        if isinstance(statement, n.AssignmentStmt):
            roots += (*statement.lvalues, statement.rvalue)
        elif isinstance(statement, n.ExpressionStmt | n.ReturnStmt):
            roots.append(statement.expr)
        else:
            return []
    parts = [part for root in roots for part in subexpressions(root)]
    return parts if all(type(p) in CHILDREN or isinstance(p, _LEAVES) for p in parts) else []
