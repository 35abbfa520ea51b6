"""Detects syntax nodes of a newer mypy that the tree walker would skip silently."""

import gc
from functools import cache

from mypy import nodes as n

# By name, since no one release has them all. Teach the walk a kind before adding it here.
_STATEMENTS = """
    AssertStmt AssignmentStmt Block BreakStmt ClassDef ContinueStmt Decorator DelStmt ExpressionStmt
    ForStmt FuncDef GlobalDecl IfStmt Import ImportAll ImportBase ImportFrom MatchStmt NonlocalDecl
    OperatorAssignmentStmt OverloadedFuncDef PassStmt RaiseStmt ReturnStmt Statement TryStmt
    TypeAliasStmt WhileStmt WithStmt
"""
_EXPRESSIONS = """
    AssertTypeExpr AssignmentExpr AwaitExpr BytesExpr CallExpr CastExpr ComparisonExpr ComplexExpr
    ConditionalExpr DictExpr DictionaryComprehension EllipsisExpr EnumCallExpr Expression
    FakeExpression FloatExpr GeneratorExpr IndexExpr IntExpr LambdaExpr ListComprehension ListExpr
    MemberExpr NameExpr NamedTupleExpr NewTypeExpr OpExpr ParamSpecExpr PromoteExpr RefExpr
    RevealExpr SetComprehension SetExpr SliceExpr StarExpr StrExpr SuperExpr TempNode
    TemplateStrExpr TupleExpr TypeAliasExpr TypeApplication TypeFormExpr TypeVarExpr TypeVarLikeExpr
    TypeVarTupleExpr TypedDictExpr UnaryExpr YieldExpr YieldFromExpr
"""
KNOWN = {*_STATEMENTS.split(), *_EXPRESSIONS.split()}


class UnknownSyntax(Exception):
    """A file holds a kind of node that the walk would pass over."""


@cache
def unknown_kinds() -> frozenset[type]:
    classes = (value for value in vars(n).values() if isinstance(value, type))
    kinds = (kind for kind in classes if issubclass(kind, (n.Statement, n.Expression)))
    return frozenset(kind for kind in kinds if kind.__name__ not in KNOWN)


def require_known(statements: list[n.Statement]) -> None:
    """Raises UnknownSyntax. A new kind troubles only the files that use it."""
    unknown = unknown_kinds()
    pending: list[object] = [statements] if unknown else []
    seen = set()
    while pending:
        item = pending.pop()
        if isinstance(item, n.Node) and type(item) in unknown:
            raise UnknownSyntax(f"line {item.line} holds a {type(item).__name__}")
        if isinstance(item, n.Node | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            # The collector lists children that no table names. A bound name leads out of the file.
            bound = item.node if isinstance(item, n.RefExpr) else None
            if not isinstance(item, n.TypeInfo | n.MypyFile):
                pending += (child for child in gc.get_referents(item) if child is not bound)
