"""The list of rules: each one's id, summary, and whether it is static, run-time or both."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from torchguard.model.errors import ConfigError, unknown
from torchguard.model.rules.table import ROWS


@dataclass(frozen=True)
class Rule:
    id: str
    static: Literal["default", "strict"] | None
    runtime: Literal["block", "warn", "pytest"] | None
    summary: str


RULES = {row[0]: Rule(*row) for row in ROWS}


def known_rules(ids: Iterable[str]) -> frozenset[str]:
    """`ids` as a set; raises ConfigError for one that is no rule."""
    rules = frozenset(ids)
    for rule in sorted(rules - RULES.keys(), key=str):
        raise ConfigError(unknown("rule", rule, RULES))
    return rules
