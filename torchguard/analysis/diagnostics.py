"""The types of a static check's interface: what it reports, and what source it needs read."""

from collections.abc import Callable, Collection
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
    related: tuple[Place, ...]
    repairable: bool
    subject: str = ""


@dataclass(frozen=True)
class Hit:
    """What a check yields. A higher rule or `torchguard.allow` may still drop it."""

    site: Site
    advice: Advice
    related: tuple[Place, ...] = ()
    repairable: bool = True
    subject: str = ""

    def diagnose(self, rule: str) -> Diagnostic:
        node, span = self.site.node, self.site.span
        at = (node.line, node.column, node.end_line or node.line, node.end_column or node.column)
        return Diagnostic(rule, self.advice, *at, span, self.related, self.repairable, self.subject)


@dataclass(frozen=True)
class Needs:
    """The source that a check needs read, beyond what tree/prefilter.py always looks for."""

    calls: Collection[str] = ()
    """What it looks for in function bodies. They are walked where one is named, even by alias."""
    holders: Collection[str] = ()
    """Objects such as ``torch.backends``. Bodies are walked in a file that uses an alias of one."""
    names: Collection[str] = ()
    """Other names that it must know through an alias."""
    in_text: Callable[[str], bool] | None = None
    """Whether a text's bodies must be walked. By default: if it has the last word of a call."""
    outranked_by: tuple[str, ...] = ()
    """A site gets one finding for one mistake: the rule gives way to these."""
