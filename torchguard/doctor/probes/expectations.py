"""Assertion helpers for the doctor's self-tests. None uses `assert`, which ``-O`` removes."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from torchguard.model import record
from torchguard.model.rules.violation import Violation

Probes: TypeAlias = Iterator[tuple[str, Callable[[], None]]]


class ProbeFailure(Exception):
    pass


class NotTried(Exception):
    pass


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ProbeFailure(otherwise)


def expect_block(rule: str, action: Callable[[], object]) -> None:
    try:
        action()
    except Violation as violation:
        expect(violation.rule == rule, f"blocked as {violation.rule}, not as {rule}")
    else:
        raise ProbeFailure("it was not blocked")


def expect_finding(rule: str, action: Callable[[], object]) -> None:
    before = len(findings(rule))
    action()
    expect(len(findings(rule)) > before, f"no {rule} was recorded")


def findings(rule: str) -> list[dict[str, Any]]:
    return [event for event in events("finding") if event["rule"] == rule]


def events(kind: str) -> list[dict[str, Any]]:
    """Of every process so far."""
    files = Path(record.records_folder()).glob(f"*/*{record.SUFFIX}")
    lines = (line for file in files for line in file.read_text().splitlines())
    return [event for event in map(json.loads, lines) if event["event"] == kind]
