"""Whether an expression has the same value each time that it runs."""

from mypy import nodes as n

from torchguard.analysis.tree.names import find_binding
from torchguard.analysis.tree.outline import Outline, Scope

CONSTANT = "a constant"
"""What a summary gives as the target of a variable that holds a fixed seed."""

_MAX_DEPTH = 20


def settled(expr: n.Expression | None, scope: Scope, outline: Outline) -> n.Expression | None:
    """The expression behind `expr`, through variables that are assigned only once."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(expr, n.NameExpr) or expr.name in outline.varying:
            break
        binding = find_binding(expr.name, scope, expr.line)
        if binding is None or not isinstance(binding.value, n.Expression):
            break
        if len(binding.scope.bindings.get(expr.name, ())) != 1:
            break
        expr, scope = binding.value, binding.scope
    return expr


def is_fixed_seed(name: str, scope: Scope, outline: Outline) -> bool:
    """Only names that speak of a seed count, so that other numbers stay out of summaries."""
    bindings = scope.bindings[name]
    return (
        isinstance(bindings[0].value, n.IntExpr)
        and len(bindings) == 1
        and "seed" in name.lower()
        and name not in outline.varying
        and (outline.complete or "global " not in outline.source)
    )
