"""The longer text of each rule, for `torchguard explain` and the docs. Read on first use."""

import os
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from torchguard.model.rules.registry import Rule

MARK = "# reported"
"""Ends each line of an example that the rule reports."""

Example: TypeAlias = dict[str, str]
"""Complete modules, by file name."""


@dataclass(frozen=True)
class Explanation:
    what: str
    why: str
    leaves_alone: list[str]
    bad: Example
    good: Example


def explanation(rule: str) -> Explanation:
    return explanations()[rule]


@cache
def explanations() -> dict[str, Explanation]:
    import tomllib

    with open(os.path.join(os.path.dirname(__file__), "explanations.toml"), "rb") as file:
        return {rule: Explanation(**texts) for rule, texts in tomllib.load(file).items()}


def under_mypy(rule: Rule) -> str:
    return {"default": "reported", "strict": "reported under `strict`", None: "not checked"}[
        rule.static
    ]


def at_run_time(rule: Rule) -> str:
    return {"block": "blocked", "warn": "warned about", None: "not checked"}[rule.runtime]


def where_found(rule: Rule) -> str:
    return f"Under mypy: {under_mypy(rule)}. At run time: {at_run_time(rule)}."
