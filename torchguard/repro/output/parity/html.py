"""The result of `parity` as one web page, in the report's frame."""

import math
from typing import NamedTuple, get_args

from torchguard.report.formats.html import web_page
from torchguard.report.formats.html.log_scale import LogScale, thinned
from torchguard.repro.output.parity import words
from torchguard.repro.parity.result import LIMIT, Distance, ParityResult, Stage

SHOWN_STEPS, MARKS, ROWS = 6, 60, 40


class _Panel(NamedTuple):
    """One stage of a step."""

    stage: Stage
    modules: int
    beyond: int
    marks: list[Distance]
    rows: list[Distance]


class _PlottedStep(NamedTuple):
    number: int
    panels: list[_Panel]
    is_open: bool


def render(result: ParityResult, *, colour: bool) -> str:
    found = _farthest(result.distances)
    first = result.first
    leading = first.step if first and first.step in found else min(found, default=0)
    numbers = sorted(sorted(found, key=lambda number: abs(number - leading))[:SHOWN_STEPS])
    steps = [
        _PlottedStep(
            number,
            [
                _panel(stage, list(found[number][stage].values()), first and first.module)
                for stage in get_args(Stage)
                if stage in found[number]
            ],
            number == leading,
        )
        for number in numbers
    ]
    marks = [mark for step in steps for panel in step.panels for mark in panel.marks]
    return web_page(
        "parity.html",
        result=result,
        headline=words.headline(result),
        why=_capitalized(words.why(result)),
        places=words.places(result),
        advice=words.advice(result),
        steps=steps,
        left_out=len(found) - len(steps),
        # One for all plots, so that they can be compared by eye.
        scale=LogScale(v for m in marks for v in (m.distance, m.floor, m.floor * LIMIT)),
        words=words,
        LIMIT=LIMIT,
    )


def _farthest(distances: tuple[Distance, ...]) -> dict[int, dict[Stage, dict[str, Distance]]]:
    """By step, stage and module: the one of its tensors that is farthest from its floor."""
    found: dict[int, dict[Stage, dict[str, Distance]]] = {}
    for each in distances:
        modules = found.setdefault(each.step, {}).setdefault(each.stage, {})
        modules[each.module] = max(modules.get(each.module, each), each, key=_over_floor)
    return found


def _panel(stage: Stage, modules: list[Distance], blamed: object) -> _Panel:
    def urgency(each: Distance) -> tuple[bool, float]:
        """A change spreads, so the earliest say more than the largest."""
        return each.module == blamed, math.inf if each.is_changed else _over_floor(each)

    listed = set(sorted(modules, key=urgency, reverse=True)[:ROWS])
    return _Panel(
        stage,
        len(modules),
        sum(each.is_changed for each in modules),
        thinned(modules, MARKS, _over_floor),
        [each for each in modules if each in listed],
    )


def _over_floor(each: Distance) -> float:
    return each.distance / each.floor


def _capitalized(sentence: str) -> str:
    """Only an article: any other word may be a module's name."""
    return f"T{sentence[1:]}" if sentence.startswith("the ") else sentence
