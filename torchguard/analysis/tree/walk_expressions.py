"""The tree walker's base class: visits expressions, and records calls and name bindings."""

from typing import Literal

from mypy import nodes as n

from torchguard.analysis.tree.outline import (
    Binding,
    Bound,
    Call,
    Context,
    Default,
    Namespace,
    Outline,
    Store,
    Tf32Read,
)
from torchguard.analysis.tree.syntax import (
    CHILDREN,
    NESTING_LIMIT,
    as_code,
    require_shallow,
)


class ExpressionWalker:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.span = (0, 0)

    def expression(
        self, root: n.Expression | None, context: Context, *, discarded: bool = False
    ) -> None:
        outline = self.outline
        at_top = context.function is outline.top
        guarded = at_top and context.in_main_guard
        mentions = outline.guard_mentions if guarded else context.function.mentions
        stack, size = [root], 0
        while stack:
            if (size := size + 1) == NESTING_LIMIT:
                require_shallow(root)
            expr = stack.pop()
            if type(expr) is n.NameExpr:
                mentions.add(expr.name)
            elif type(expr) is n.MemberExpr:
                stack.append(expr.expr)
                if at_top and expr.name == "argv":
                    outline.reads_argv = True
                elif expr.name == "allow_tf32":
                    outline.reads.append(Tf32Read(expr, context, self.span, root or expr))
            elif type(expr) is n.CallExpr:
                outline.calls.append(Call(expr, context, self.span, discarded and expr is root))
                stack.append(expr.callee)
                stack += expr.args
            elif children := CHILDREN.get(type(expr)):
                stack += children(expr)
                if type(expr) is n.YieldExpr and context.function.first_yield is None:
                    context.function.first_yield = expr.end_line or expr.line
                    context.function.escaping_values += filter(None, [expr.expr])
            elif type(expr) is n.AssignmentExpr:
                self.assign(expr.target, expr.value, context)
                stack.append(expr.value)
            elif type(expr) is n.LambdaExpr:
                inside = self.enter_function(expr, lambda_name(expr), [], context)
                self.bind(inside.scope.name, inside.scope, context)
                mentions.add(inside.scope.name)
                self.expression(expr.expr(), inside, discarded=True)
            elif type(expr) is n.GeneratorExpr or type(expr) is n.DictionaryComprehension:
                self.comprehension(expr, context)

    def comprehension(
        self, expr: n.GeneratorExpr | n.DictionaryComprehension, context: Context
    ) -> None:
        scope = Namespace("comprehension", context.scope.qualname, context.scope)
        inside = context._replace(scope=scope, loops=(*context.loops, expr))
        for index in expr.indices:
            self.assign(index, None, inside)
        results = [expr.left_expr] if isinstance(expr, n.GeneratorExpr) else [expr.key, expr.value]
        for part in (*expr.sequences, *(c for tests in expr.condlists for c in tests), *results):
            self.expression(part, inside)

    def assign(self, target: n.Expression, value: n.Expression | None, context: Context) -> None:
        if isinstance(target, n.NameExpr):
            self.bind(target.name, value, context)
        elif isinstance(target, n.MemberExpr):
            self.outline.stores.append(Store(target, context, self.span, value))
            owner = context.scope.owner_class
            if owner and as_code(target.expr) in ("self", "cls"):
                binding = Binding(self.span[1], value, context.scope)
                owner.attributes.setdefault(target.name, []).append(binding)
        elif isinstance(target, n.TupleExpr | n.ListExpr):
            values = value.items if isinstance(value, n.TupleExpr | n.ListExpr) else []
            for index, item in enumerate(target.items):
                # The part of a value that is not written out still depends on the whole.
                whole = value and n.IndexExpr(value, n.IntExpr(index))
                paired = len(values) == len(target.items)
                self.assign(item, values[index] if paired else whole, context)
        elif isinstance(target, n.StarExpr):
            self.assign(target.expr, None, context)
        elif isinstance(target, n.IndexExpr):
            context.function.escaping_values += filter(None, [value])
            if isinstance(target.base, n.NameExpr):
                self.add_item_source(target.base.name, value, context)

    def add_item_source(self, name: str, value: n.Expression | None, context: Context) -> None:
        scope = context.scope
        scope.item_sources.setdefault(name, []).append(Binding(self.span[1], value, scope))

    def bind(self, name: str, value: Bound, context: Context) -> None:
        scope = context.scope
        home = scope.outer_names.get(name, scope)
        binding = Binding(self.span[1], value, scope, context.in_handler)
        home.bindings.setdefault(name, []).append(binding)
        if home is not scope and isinstance(value, n.Expression):
            scope.escaping_values.append(value)

    def define(
        self,
        kind: Literal["class", "function"],
        name: str,
        node: n.ClassDef | n.FuncItem,
        decorators: list[n.Expression],
        context: Context,
    ) -> Namespace:
        parent = context.scope
        qualname = f"{parent.qualname}.{name}" if parent.qualname else name
        scope = Namespace(kind, qualname, parent, node, decorators)
        self.outline.definitions.append(scope)
        return scope

    def enter_function(
        self, node: n.FuncItem, name: str, decorators: list[n.Expression], context: Context
    ) -> Context:
        scope = self.define("function", name, node, decorators, context)
        scope.parameters = tuple(parameter.variable.name for parameter in node.arguments)
        scope.bindings = {name: [Binding(0, None, scope)] for name in scope.parameters}
        for parameter in node.arguments:
            if default := parameter.initializer:
                self.expression(default, context)
                # An inner function gets new defaults on each call, often to capture a variable.
                if context.function is self.outline.top and _may_hold_state(default, node):
                    span = (default.line, default.end_line or default.line)
                    own = parameter.variable.name
                    site = Default(default, context, span, own, name)
                    self.outline.defaults.append(site)
        return Context(scope, scope, tuple(decorators), in_main_guard=context.in_main_guard)


def _may_hold_state(default: n.Expression, function: n.FuncItem) -> bool:
    if isinstance(function, n.LambdaExpr):
        return False
    if isinstance(default, n.NameExpr):
        return default.name not in ("None", "True", "False")
    return isinstance(default, n.CallExpr | n.MemberExpr | n.OpExpr | n.UnaryExpr)


def lambda_name(expr: n.LambdaExpr) -> str:
    return f"<lambda {expr.line}:{expr.column}>"
