"""Turns an expression into a dotted name by Python's scoping rules, within one module.

A name ends in ``()`` for the result of a call: ``[]`` is ``builtins.list()``, and after
``from parts import Layout``, ``Layout()`` is ``parts.Layout()``. The answer is the same with or
without torch, and in code that mypy takes for unreachable.
"""

import re
import sys
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter

from mypy import nodes as n

from torchguard.analysis.tree.outline import Binding, Namespace, Outline
from torchguard.analysis.tree.syntax import LITERAL_TYPES, argument, as_code, subexpressions
from torchguard.analysis.tree.walk_expressions import lambda_name

CONSTANT = "<constant>"
"""What a summary gives as the target of a variable that holds a fixed integer."""
_MAX_DEPTH = 40
_LINE = attrgetter("line")


def find_binding(name: str, scope: Namespace, line: int) -> Binding | None:
    """The binding that a read of `name` on `line` most likely sees."""
    current: Namespace | None = scope
    runs_now = True
    while current:
        bindings = current.bindings.get(name)
        if bindings and len(bindings) == 1 and current.kind != "class":
            return bindings[0]
        if bindings and (current is scope or current.kind != "class"):
            end = bisect_left(bindings, line, key=_LINE) if runs_now else len(bindings)
            earlier, last = _last_real(bindings, end), _last_real(bindings, len(bindings))
            if not last and end:
                earlier = bindings[end - 1]
            if earlier or current.kind != "class":
                return earlier or last or bindings[-1]
        runs_now = runs_now and current.kind != "function"
        current = current.parent
    return None


def _last_real(bindings: list[Binding], end: int) -> Binding | None:
    for index in range(end - 1, max(end - _MAX_DEPTH, 0) - 1, -1):
        if not _is_fallback(bindings[index]):
            return bindings[index]
    return None


def _is_fallback(binding: Binding) -> bool:
    value = binding.value
    return binding.fallback or (isinstance(value, n.NameExpr) and value.name == "None")


def own_attribute(expr: n.Expression, scope: Namespace) -> list[Binding]:
    """What the methods of the class around `scope` assign to `expr`, if it is ``self.name``."""
    if isinstance(expr, n.MemberExpr) and as_code(expr.expr) in ("self", "cls"):
        owner = scope.owner_class
        return owner.attributes.get(expr.name, []) if owner else []
    return []


def bindings_of(expr: n.Expression, scope: Namespace) -> list[Binding]:
    """Of a variable, or of ``self.name``."""
    if isinstance(expr, n.NameExpr):
        found = find_binding(expr.name, scope, expr.line)
        return [found] if found else []
    return own_attribute(expr, scope)


def source_expressions(
    expr: n.Expression | None, scope: Namespace
) -> Iterator[tuple[n.Expression, Namespace]]:
    """Every expression that the value of `expr` may be computed from, through assignments."""
    pending, seen = [(expr, scope)], set()
    while pending:
        whole, scope = pending.pop()
        for part in subexpressions(whole):
            if part in seen:
                continue
            seen.add(part)
            yield part, scope
            bindings = bindings_of(part, scope)
            pending += [(b.value, b.scope) for b in bindings if isinstance(b.value, n.Expression)]


class Names:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline

    def of(self, expr: n.Expression | None, scope: Namespace, depth: int = 0) -> str | None:
        if depth > _MAX_DEPTH:
            return None
        if isinstance(expr, n.NameExpr):
            return self.of_written(expr.name, scope, expr.line, depth + 1)
        if isinstance(expr, n.MemberExpr):
            if assigned := own_attribute(expr, scope):
                return self.of_binding(assigned[0], depth + 1) if len(assigned) == 1 else None
            base = self.of(expr.expr, scope, depth + 1)
            return base and f"{base}.{expr.name}"
        if isinstance(expr, n.CallExpr):
            return self._of_call(expr, scope, depth + 1)
        if isinstance(expr, n.LambdaExpr):
            return self.of_written(lambda_name(expr), scope, sys.maxsize, depth + 1)
        if isinstance(expr, n.OpExpr) and expr.op in ("*", "+", "|"):
            operands = (self.of(side, scope, depth + 8) for side in (expr.left, expr.right))
            return next((name for name in operands if name in _CONTAINERS), None)
        if isinstance(expr, n.ConditionalExpr):
            arms = {self.of(arm, scope, depth + 8) for arm in (expr.if_expr, expr.else_expr)}
            return arms.pop() if len(arms) == 1 else None
        literal = LITERAL_TYPES.get(type(expr))
        return literal and f"{literal}()"

    def of_written(self, written: str, scope: Namespace, line: int, depth: int = 0) -> str | None:
        """The same for a dotted name given as text, as annotations are."""
        root, dot, rest = written.partition(".")
        binding = find_binding(root, scope, line)
        if binding is None:
            # What is not bound here comes from a star import or from builtins.
            home = self._outline.name if self._outline.star_imports else "builtins"
            return f"{home}.{written}"
        if root in ("self", "cls") and binding.line == 0 and binding.scope.owner_class:
            return f"{self.of_definition(binding.scope.owner_class)}{dot}{rest}"
        name = self.of_binding(binding, depth)
        return name and f"{name}{dot}{rest}"

    def of_binding(self, binding: Binding, depth: int = 0) -> str | None:
        value = binding.value
        if isinstance(value, Namespace):
            return self.of_definition(value)
        return value if isinstance(value, str) else self.of(value, binding.scope, depth)

    def of_definition(self, scope: Namespace) -> str:
        return f"{self._outline.name}.{scope.qualname}"

    def _of_call(self, call: n.CallExpr, scope: Namespace, depth: int) -> str | None:
        if isinstance(call.callee, n.CallExpr) and isinstance(call.callee.callee, n.CallExpr):
            return None  # Nothing is known of ``f()()()``, so longer chains cost nothing.
        callee = self.of(call.callee, scope, depth)
        if callee == "builtins.getattr" and isinstance(name := argument(call, 1), n.StrExpr):
            base = self.of(call.args[0], scope, depth)
            return base and f"{base}.{name.value}"
        if callee in _CASTS:
            return self.of(argument(call, 1, "val"), scope, depth)
        if callee in _IMPORTERS and isinstance(name := argument(call, 0), n.StrExpr):
            return name.value
        return callee and f"{callee}()"


_CONTAINERS = {f"{name}()" for name in LITERAL_TYPES.values()}
_CASTS = {"typing.cast", "typing_extensions.cast"}
_IMPORTERS = {"importlib.import_module", "pytest.importorskip"}


def assigned_value(
    expr: n.Expression | None, scope: Namespace, outline: Outline
) -> n.Expression | None:
    """The expression behind `expr`, through variables that are assigned only once."""
    for _ in range(_MAX_DEPTH // 2):
        if not isinstance(expr, n.NameExpr) or expr.name in outline.varying:
            break
        binding = find_binding(expr.name, scope, expr.line)
        if binding is None or not isinstance(binding.value, n.Expression):
            break
        if len(binding.scope.bindings.get(expr.name, ())) != 1:
            break
        expr, scope = binding.value, binding.scope
    return expr


def is_fixed_integer(name: str, scope: Namespace, outline: Outline) -> bool:
    """Whether the variable holds one integer for good."""
    bindings = scope.bindings[name]
    return (
        isinstance(bindings[0].value, n.IntExpr)
        and len(bindings) == 1
        and name not in outline.varying
        and (outline.complete or name not in _declared_global(outline.source))
    )


@lru_cache(maxsize=1)
def _declared_global(source: str) -> set[str]:
    """Read from the text, for a module whose function bodies were not walked."""
    statements = re.findall(r"global[ \t](?:\\\r?\n|.)*", source)
    return {name for statement in statements for name in re.findall(r"\w+", statement)}
