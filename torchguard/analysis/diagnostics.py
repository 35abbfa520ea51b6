"""What a check finds."""

from dataclasses import dataclass

from torchguard.analysis.tree.outline import Site
from torchguard.model.findings import Advice, Place


@dataclass(frozen=True)
class Diagnostic:
    rule: str
    advice: Advice
    line: int
    column: int
    """From 0, as mypy's parser counts it."""
    end_line: int
    end_column: int
    statement: tuple[int, int]
    """The first and last line on which an inline ignore applies."""
    related: tuple[Place, ...] = ()


def diagnose(rule: str, site: Site, advice: Advice, related: tuple[Place, ...] = ()) -> Diagnostic:
    node = site.node
    end = (node.end_line or node.line, node.end_column or node.column)
    return Diagnostic(rule, advice, node.line, node.column, *end, site.span, related)


@dataclass(frozen=True)
class Hit:
    """What a check yields, before precedence and `torchguard.allow` have had their say."""

    site: Site
    advice: Advice
    related: tuple[Place, ...] = ()
