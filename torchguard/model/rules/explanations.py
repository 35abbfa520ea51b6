"""The text of each rule, for `torchguard explain`, the reports and the docs."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeAlias

from torchguard.model.rules.registry import Rule

_TEXTS = Path(__file__).with_name("texts")

MARK = "# reported"
"""Ends each line of an example that the rule reports."""

Example: TypeAlias = dict[str, str]
"""Complete modules, by file name."""


@dataclass(frozen=True)
class Explanation:
    """A file in texts/. The tests try its examples on each surface that it declares."""

    summary: str
    what: str
    why: str
    leaves_alone: list[str]
    bad: Example
    good: Example
    limits: list[str] = field(default_factory=list)
    static: str | None = None
    runtime: str | None = None
    caller: str = ""
    """A program that runs the examples, where they are no programs themselves."""
    ranks: int = 1


@cache
def explanation(rule: str) -> Explanation:
    return Explanation(**tomllib.loads((_TEXTS / f"{rule}.toml").read_text("utf-8")))


def explanations() -> dict[str, Explanation]:
    return {rule: explanation(rule) for rule in sorted(p.stem for p in _TEXTS.glob("*.toml"))}


def under_mypy(rule: Rule) -> str:
    return {"default": "reported", "strict": "reported under `strict`", None: "not checked"}[
        rule.static
    ]


def at_run_time(rule: Rule) -> str:
    words = {"block": "blocked", "warn": "warned about", "pytest": "warned about under pytest"}
    return words[rule.runtime] if rule.runtime else "not checked"


def where_found(rule: Rule) -> str:
    return f"Under mypy: {under_mypy(rule)}. At run time: {at_run_time(rule)}."
