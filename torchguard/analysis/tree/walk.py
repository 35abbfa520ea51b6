"""Walks a module's statements in mypy's syntax tree, once, and builds its outline."""

from collections.abc import Callable
from typing import Any

from mypy import nodes as n

from torchguard.analysis.tree import imports
from torchguard.analysis.tree.outline import (
    BooleanWithItem,
    Context,
    Field,
    Import,
    Namespace,
    Outline,
    Site,
)
from torchguard.analysis.tree.syntax import (
    LITERAL_TYPES,
    last_name,
    main_guard,
    own_statements,
    return_annotation,
    subexpressions,
    typing_guard,
)
from torchguard.analysis.tree.walk_expressions import ExpressionWalker


def outline_module(
    tree: n.MypyFile, source: str, *, complete: bool, statements: list[n.Statement] | None = None
) -> Outline:
    """`complete`: walk function bodies. `statements` replace a tree that mypy has stripped."""
    statements = statements or own_statements(tree)
    outline = Outline(tree, source, complete)
    _Walker(outline).block(statements, Context(outline.top, outline.top))
    return outline


class _Walker(ExpressionWalker):
    def block(self, body: n.Block | list[n.Statement] | None, context: Context) -> None:
        for statement in body.body if isinstance(body, n.Block) else body or ():
            if handler := _HANDLERS.get(type(statement)):
                self.span = (statement.line, statement.end_line or statement.line)
                handler(self, statement, context)

    def header(self, statement: n.Statement, body: n.Block) -> None:
        first = body.body[0].line if body.body else statement.line
        self.span = (statement.line, max(statement.line, first - 1))

    def assignment(self, statement: n.AssignmentStmt, context: Context) -> None:
        if isinstance(statement.rvalue, n.TempNode):
            return
        self.expression(statement.rvalue, context)
        for target in statement.lvalues:
            self.assign(target, statement.rvalue, context)
        if context.scope.kind == "class" and statement.new_syntax:
            self.outline.fields.append(Field(statement, context, self.span))

    def augmented(self, statement: n.OperatorAssignmentStmt, context: Context) -> None:
        self.expression(statement.rvalue, context)
        if isinstance(statement.lvalue, n.NameExpr):
            self.outline.varying.add(statement.lvalue.name)
        else:
            self.assign(statement.lvalue, None, context)

    def returned(self, statement: n.ReturnStmt, context: Context) -> None:
        context.function.returns.append(statement.expr)
        self.outline.returns.append(Site(statement, context, self.span))
        self.expression(statement.expr, context)

    def branch(self, statement: n.IfStmt, context: Context) -> None:
        # A long ``elif`` chain is nested, so it is followed in a loop.
        while True:
            test, other = statement.expr[0], statement.else_body
            self.header(statement, statement.body[0])
            self.expression(test, context)
            guard = main_guard(test) if context.function is self.outline.top else None
            self.outline.has_main_guard |= guard is not None
            taken, context = (
                context._replace(
                    branches=(*context.branches, (statement, outcome)),
                    in_main_guard=context.in_main_guard or guard is outcome,
                )
                for outcome in (True, False)
            )
            for_checker = typing_guard(test)
            if for_checker is not True:
                self.block(statement.body[0], taken)
            if other is None or for_checker is False:
                return
            if len(other.body) != 1 or not isinstance(other.body[0], n.IfStmt):
                self.block(other, context)
                return
            statement = other.body[0]

    def match(self, statement: n.MatchStmt, context: Context) -> None:
        self.span = (statement.line, statement.subject.end_line or statement.line)
        self.expression(statement.subject, context)
        for arm, body in enumerate(statement.bodies):
            self.expression(statement.guards[arm], context)
            self.block(body, context._replace(branches=(*context.branches, (statement, arm))))

    def loop(self, statement: n.ForStmt | n.WhileStmt, context: Context) -> None:
        self.outline.has_top_level_loop |= context.scope is self.outline.top
        self.header(statement, statement.body)
        items = statement.expr
        self.expression(items, context)
        if isinstance(statement, n.ForStmt):
            listed = items.items if isinstance(items, n.TupleExpr | n.ListExpr) else None
            self.assign(statement.index, listed[0] if listed else None, context)
            for name in map(last_name, subexpressions(statement.index)):
                self.outline.varying.add(name)
                self.add_item_source(name, items, context)
        self.block(statement.body, context._replace(loops=(*context.loops, statement)))
        self.block(statement.else_body, context)

    def attempt(self, statement: n.TryStmt, context: Context) -> None:
        self.block(statement.body, context._replace(in_try=True) if statement.handlers else context)
        for arm, handler in enumerate(statement.handlers):
            inside = context._replace(
                in_handler=True, branches=(*context.branches, (statement, arm))
            )
            if variable := statement.vars[arm]:
                self.assign(variable, None, inside)
            self.block(handler, inside)
        self.block(statement.else_body, context)
        self.block(statement.finally_body, context._replace(in_finally=True))

    def managed(self, statement: n.WithStmt, context: Context) -> None:
        self.header(statement, statement.body)
        for manager, target in zip(statement.expr, statement.target, strict=True):
            self.expression(manager, context)
            if isinstance(manager, n.OpExpr) and manager.op in ("and", "or"):
                self.outline.joined.append(BooleanWithItem(manager, context, self.span))
            if target:
                self.assign(target, None, context)
            context.function.enters.append(manager)
            context = context._replace(managers=(*context.managers, manager))
        self.block(statement.body, context)

    def imported(self, statement: n.Import | n.ImportFrom | n.ImportAll, context: Context) -> None:
        tree = self.outline.tree
        for name, target in imports.bound_names(statement, tree):
            if name == "*":
                self.outline.star_imports.append(target)
            else:
                self.bind(name, target, context)
        modules = imports.loaded_modules(statement, tree)
        self.outline.imports.append(Import(statement, context, self.span, modules))

    def declared(self, statement: n.GlobalDecl | n.NonlocalDecl, context: Context) -> None:
        home = self.outline.top if isinstance(statement, n.GlobalDecl) else context.scope.parent
        context.scope.outer_names.update(dict.fromkeys(statement.names, home or self.outline.top))

    def overloads(self, statement: n.OverloadedFuncDef, context: Context) -> None:
        self.block(list(statement.unanalyzed_items), context)

    def function(self, statement: n.FuncDef | n.Decorator, context: Context) -> None:
        node = statement.func if isinstance(statement, n.Decorator) else statement
        decorators = statement.original_decorators if isinstance(statement, n.Decorator) else []
        self.decorate(decorators, context)
        self.header(node, node.body)
        inside = self.enter_function(node, node.name, decorators, context)
        self.bind(node.name, inside.scope, context)
        if self.outline.complete or _may_be_factory(inside.scope, node):
            self.block(node.body, inside)

    def class_(self, statement: n.ClassDef, context: Context) -> None:
        self.decorate(statement.decorators, context)
        scope = self.define("class", statement.name, statement, statement.decorators, context)
        self.header(statement, statement.defs)
        self.bind(statement.name, scope, context)
        self.block(statement.defs, context._replace(scope=scope))

    def decorate(self, decorators: list[n.Expression], context: Context) -> None:
        for decorator in decorators:
            self.span = (decorator.line, decorator.end_line or decorator.line)
            self.expression(decorator, context)


def _may_be_factory(scope: Namespace, node: n.FuncDef) -> bool:
    """Whether only its body can tell what a module's function returns."""
    last = node.body.body[-1] if node.body.body else None
    return (
        scope.is_plain_function
        and return_annotation(node) is None
        and isinstance(last, n.ReturnStmt)
        and isinstance(last.expr, (n.CallExpr, n.NameExpr, *LITERAL_TYPES))
    )


_HANDLERS: dict[type, Callable[[_Walker, Any, Context], None]] = {
    n.AssignmentStmt: _Walker.assignment,
    n.OperatorAssignmentStmt: _Walker.augmented,
    n.ExpressionStmt: lambda self, s, context: self.expression(s.expr, context, discarded=True),
    n.ReturnStmt: _Walker.returned,
    n.Block: _Walker.block,
    n.IfStmt: _Walker.branch,
    n.MatchStmt: _Walker.match,
    n.TryStmt: _Walker.attempt,
    n.WithStmt: _Walker.managed,
    n.ClassDef: _Walker.class_,
    n.OverloadedFuncDef: _Walker.overloads,
    **dict.fromkeys((n.AssertStmt, n.RaiseStmt), lambda self, s, c: self.expression(s.expr, c)),
    **dict.fromkeys((n.ForStmt, n.WhileStmt), _Walker.loop),
    **dict.fromkeys((n.FuncDef, n.Decorator), _Walker.function),
    **dict.fromkeys((n.GlobalDecl, n.NonlocalDecl), _Walker.declared),
    **dict.fromkeys((n.Import, n.ImportFrom, n.ImportAll), _Walker.imported),
}
