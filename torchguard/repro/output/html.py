"""A comparison as one web page, in the report's frame."""

from typing import NamedTuple

from torchguard.report.formats.html import web_page
from torchguard.repro.compare.result import Comparison, ProcessSteps
from torchguard.repro.compare.steps import Row, differing_generators, differs, distance, drawn_from
from torchguard.repro.compare.traces import QUANTITIES
from torchguard.repro.compare.wording import RESULTS
from torchguard.repro.output import words
from torchguard.repro.output.curves import curves

SHOWN_TRACKS, SHOWN_NAMES = 32, 60
DIGITS = 6


class _Cell(NamedTuple):
    a: str | None
    b: str | None
    tone: str = ""
    size: str = ""


class _Table(NamedTuple):
    track: ProcessSteps
    columns: list[str]
    rows: list[tuple[int, Row, list[_Cell], list[str]]]
    """How many steps are left out before it, the step, its cells, the generators that differ."""


def render(comparison: Comparison, *, colour: bool) -> str:
    # The process that parts first leads.
    tracks = sorted(
        (track for track in comparison.tracks if track.rows),
        key=lambda track: not _is_first(track, comparison),
    )
    tables = list(map(_table, tracks[:SHOWN_TRACKS]))
    plotted = next((track for track in tracks if track.curve), None)
    # The advice and the notes tell the experiments in sentences. The page has a list for them.
    told = tuple(f"With {experiment.what}, " for experiment in comparison.experiments)
    advice = comparison.advice or words.next_step(comparison)
    return web_page(
        "comparison.html",
        comparison=comparison,
        headline=words.headline(comparison),
        advice="" if advice.startswith(told) else advice,
        notes=[note for note in comparison.notes if not note.startswith(told)],
        curves=plotted and curves(plotted),
        RESULTS=RESULTS,
        SHOWN_NAMES=SHOWN_NAMES,
        tables=tables,
        left_out=tracks[SHOWN_TRACKS:],
        words=words,
        DIGITS=DIGITS,
    )


def _is_first(track: ProcessSteps, comparison: Comparison) -> bool:
    ours, first = track.first_difference, comparison.first
    return bool(ours and first and (ours.step, ours.rank) == (first.step, first.rank))


def _table(track: ProcessSteps) -> _Table:
    held = {name for row in track.rows for step in row for name in step.fingerprints}
    columns = [name for name in ("batch", *QUANTITIES) if name in held]
    rows, previous = [], track.rows[0][0].number - 1
    used = drawn_from(track.rows)
    for row in track.rows:
        cells = [_cell(row, name) for name in columns]
        rows.append((row[0].number - previous - 1, row, cells, differing_generators(row, used)))
        previous = row[0].number
    return _Table(track, columns, rows)


def _cell(row: Row, name: str) -> _Cell:
    x, y = row
    if not differs(x, y, name):
        return _Cell(x.digest(name), y.digest(name))
    size = distance(x, y, name)
    tone = "differs" if name in QUANTITIES else "explains"
    return _Cell(x.digest(name), y.digest(name), tone, f"{size:.0e}" if size else "")
