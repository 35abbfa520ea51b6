"""A comparison for programs."""

import json
import math
from dataclasses import asdict
from typing import Any

from torchguard.model.findings import JSON_VERSION, display_path
from torchguard.repro.compare.result import ComparedRun, Comparison, FirstDifference
from torchguard.repro.output import words


def render(comparison: Comparison, *, colour: bool) -> str:
    first = comparison.first
    document = {
        "version": JSON_VERSION,
        "verdict": comparison.verdict,
        "steps": comparison.steps,
        "unit": comparison.unit,
        "ranks": comparison.ranks,
        "ending": comparison.ending,
        "not_compared": comparison.not_compared,
        "first_difference": first and _first_difference(comparison, first),
        "differences": [
            {"what": d.what, "a": d.a, "b": d.b, "places": [p.to_json() for p in d.places]}
            for d in comparison.differences
        ],
        "reason": comparison.reason or None,
        "advice": comparison.advice or None,
        "notes": comparison.notes,
        "experiments": [asdict(experiment) for experiment in comparison.experiments],
        "findings": [finding.to_json() for finding in comparison.findings],
        "a": _side(comparison.a, comparison),
        "b": _side(comparison.b, comparison),
    }
    return json.dumps(document, indent=2) + "\n"


def _first_difference(comparison: Comparison, first: FirstDifference) -> dict[str, Any]:
    cause, commands = comparison.cause, words.next_commands(comparison)
    advice = f"To find the line: {'; '.join(commands)}" if commands else ""
    return {
        "step": first.step,
        "rank": first.rank or 0,
        "kind": cause.kind if cause else first.kind,
        "path": display_path(cause.place.path) if cause else None,
        "line": cause.place.line if cause else None,
        "message": cause.message if cause else words.evidence(first),
        "fix": cause.fix if cause else advice,
        "related": [place.to_json() for place in cause.related] if cause else [],
        "certain": bool(cause and cause.is_certain),
        "source": cause.source if cause else "",
        "step_a": first.step_a,
        "step_b": first.step_b,
        "unit": first.unit,
        "quantity": first.quantity,
        "distance": finite(first.size),
        "after_last_step": first.is_after_last,
        "losses": {"a": finite(first.losses[0]), "b": finite(first.losses[1])},
        "modules": first.modules,
        "results": [
            {"quantity": r.quantity, "distance": finite(r.size), "names": r.names}
            for r in first.results
        ],
        "commands": commands,
        "parity": words.parity_command(comparison) or None,
    }


def finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _side(side: ComparedRun, comparison: Comparison) -> dict[str, Any]:
    return {
        "folder": display_path(side.folder),
        "command": side.command,
        "status": side.status,
        "output": side.output if comparison.verdict == "unknown" else None,
    }
