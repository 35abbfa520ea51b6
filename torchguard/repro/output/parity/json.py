"""The result of `parity` for programs."""

import json
import math
from typing import Any

from torchguard.model.findings import JSON_VERSION, Place, display_path
from torchguard.repro.output.json import finite
from torchguard.repro.output.parity import words
from torchguard.repro.parity.result import ParityChange, ParityResult


def render(result: ParityResult, *, colour: bool) -> str:
    own = result.own_distance
    document = {
        "version": JSON_VERSION,
        "verdict": result.verdict,
        "steps": result.steps,
        "first_difference": result.first and _change(result.first),
        "distance": finite(result.largest),
        "has_evaluation": result.has_evaluation,
        "own_precision": None
        if own is None
        else {"distance": finite(own), "finite": own < math.inf},
        "reason": result.reason or None,
        **_where(result.place),
        "advice": words.advice(result) or None,
        "notes": result.notes,
        "old": {"command": result.old.command},
        "new": {"command": result.new.command},
    }
    return json.dumps(document, indent=2) + "\n"


def _change(first: ParityChange) -> dict[str, Any]:
    return {
        "step": first.step,
        "stage": first.stage,
        "module": first.module,
        **_where(first.place),
        "size": finite(first.size),
        "message": first.message,
        "fix": first.fix,
        "old": _where(first.old_place),
    }


def _where(place: Place | None) -> dict[str, Any]:
    return {"path": place and display_path(place.path), "line": place and place.line}
