"""A comparison for people."""

from collections.abc import Iterator

from torchguard.model.findings import Place
from torchguard.report.formats.styled import Text, joined, source_lines, styled
from torchguard.repro.compare.result import Cause, Comparison
from torchguard.repro.output import words

TONES = {"found": "bold red", "unsure": "bold yellow", "clean": "bold green"}


def render(comparison: Comparison, *, colour: bool) -> str:
    return joined(_lines(comparison), colour=colour)


def _lines(comparison: Comparison) -> Iterator[Text]:
    text, tone = words.headline(comparison)
    reason = f": {comparison.reason.removesuffix('.')}" if comparison.reason else ""
    yield styled((text, TONES[tone]), f"{reason}.")
    yield from map(styled, words.extent(comparison))
    if comparison.cause:
        yield from _cause(comparison.cause)
    if comparison.first:
        yield styled((words.evidence(comparison.first), "dim" if comparison.cause else ""))
    if advice := comparison.advice or words.next_step(comparison):
        yield styled((f"  {advice}", "green"))
    for name, path in words.logs(comparison):
        yield styled((f"  The whole output of run {name} is in {path}", "dim"))
    for note in comparison.notes:
        yield styled(("note: ", "blue"), note)
    if findings := words.other_findings(comparison):
        yield styled()
        yield styled(("Other findings in these runs:", "bold"))
    for finding in findings:
        place = Place(finding.path, finding.line)
        yield styled(f"  {place}: {finding.message}  ", (f"[{finding.rule}]", "dim"))
    if comparison.differences:
        yield styled()
        what = (
            "What differs without effect" if comparison.verdict == "same" else "What else differs"
        )
        yield styled((f"{what}, in run A and run B:", "bold"))
    for found in comparison.differences:
        yield styled(f"  {found.what}: {words.setting(found.a)} | {words.setting(found.b)}")
        yield from (styled((f"    {place}: {place.message}", "dim")) for place in found.places)
    blocks = [(f"The end of the output of {run}:", end) for run, end in words.outputs(comparison)]
    if command := words.parity_command(comparison):
        blocks.append((words.TRY_PARITY, [command]))
    for title, lines in [("To find the line:", words.next_commands(comparison)), *blocks]:
        if lines:
            yield styled()
            yield styled((title, "bold"))
            yield from (styled(f"  {line}") for line in lines)


def _cause(cause: Cause) -> Iterator[Text]:
    if not cause.is_certain:
        yield styled((words.UNCERTAIN, "yellow"))
    yield styled((f"{cause.place}: ", "bold"), cause.message)
    yield from source_lines(cause.source, cause.place.line)
    if cause.fix:
        yield styled((f"  {cause.fix}", "green"))
    for place in cause.related:
        yield styled(("  note: ", "blue"), f"{place}: {place.message}")
