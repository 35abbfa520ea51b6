"""The result of `parity` for people."""

from collections.abc import Iterator

from torchguard.model.findings import Place
from torchguard.report.formats.styled import Text, joined, source_lines, styled
from torchguard.repro.output.parity import words
from torchguard.repro.output.text import TONES
from torchguard.repro.output.words import OUTPUT_LINES
from torchguard.repro.parity.result import ParityResult


def render(result: ParityResult, *, colour: bool) -> str:
    return joined(_lines(result), colour=colour)


def _lines(result: ParityResult) -> Iterator[Text]:
    text, tone = words.headline(result)
    first = result.first
    why = (first.message if first else result.reason).removesuffix(".")
    yield styled((text, TONES[tone]), f": {why}." if why else ".")
    if first and first.old_place == first.place:
        yield from _line("", first.place)
    elif first:
        yield from _line("old: ", first.old_place if not result.reference else None)
        yield from _line("new: ", first.place)
    yield from _line("", result.place)
    yield from map(styled, [words.size(first)] if first else words.evidence(result))
    if advice := first.fix if first else result.advice:
        yield styled((f"  {advice}", "green"))
    for note in result.notes:
        yield styled(("note: ", "blue"), note)
    for run in (result.old, result.new) if result.verdict == "unknown" else ():
        if run.status and (lines := run.output.rstrip().expandtabs(4).splitlines()):
            yield styled()
            yield styled(("The end of its output:", "bold"))
            yield from (styled(f"  {line}") for line in lines[-OUTPUT_LINES:])


def _line(label: str, place: Place | None) -> Iterator[Text]:
    if place:
        yield styled(f"  {label}", (str(place), "bold"))
        yield from source_lines(words.source_of(place), place.line)
