"""The result of `parity` for people."""

from collections.abc import Iterator

from torchguard.report.formats.styled import Text, joined, source_lines, styled
from torchguard.repro.output.parity import words
from torchguard.repro.output.text import TONES
from torchguard.repro.parity.result import ParityResult


def render(result: ParityResult, *, colour: bool) -> str:
    return joined(_lines(result), colour=colour)


def _lines(result: ParityResult) -> Iterator[Text]:
    text, tone = words.headline(result)
    why = words.why(result)
    yield styled((text, TONES[tone]), f": {why}." if why else ".")
    for program, place in words.places(result):
        yield styled(f"  {program}: " if program else "  ", (str(place), "bold"))
        yield from source_lines(words.source_of(place), place.line)
    yield from map(styled, words.evidence(result))
    if advice := words.advice(result):
        yield styled((f"  {advice}", "green"))
    for note in result.notes:
        yield styled(("note: ", "blue"), note)
    for program, lines in words.outputs(result):
        yield styled()
        yield styled((f"The end of the output of {program}:", "bold"))
        yield from (styled(f"  {line}") for line in lines)
