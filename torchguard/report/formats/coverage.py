"""What a report without findings covers: what was looked at, how far, and what was not."""

from collections.abc import Iterator

from torchguard.model.rules.registry import RULES
from torchguard.report.counts import counted
from torchguard.report.formats.wording import processes
from torchguard.report.result import Report, Run


def coverage(report: Report) -> list[tuple[str, str]]:
    """Sentences, each with its label."""
    if report.findings or report.checked_nothing:
        return []
    return list(_of_run(report.run) if report.run else _of_files(report))


def _of_files(report: Report) -> Iterator[tuple[str, str]]:
    if not report.rules:
        return
    static = [rule.id for rule in RULES.values() if rule.static]
    files = counted(len(report.checked), "file")
    yield "Checked", f"the source of {files}, with {len(report.rules)} of {len(static)} rules."
    if off := [rule for rule in static if rule not in report.rules]:
        yield "Rules that are off", f"{', '.join(off)}. To try one, pass --select RULE."
    if partly := [rule for rule, count in report.rules.items() if count < len(report.checked)]:
        yield "Rules that are off in some files", f"{', '.join(partly)}."
    yield (
        "Not checked",
        "files that .gitignore or the exclude setting leaves out, and what shows only when the code"
        ' runs. For that, use "torchguard run -- COMMAND".',
    )


def _of_run(run: Run) -> Iterator[tuple[str, str]]:
    switches = counted(len(run.switches), "flag")
    yield "Watched", f"seeding and {switches} of torch, in {processes(run)}."
    yield "How far", _how_far(run)
    yield (
        "Not watched",
        'code that this run did not reach (use "torchguard check" for it),'
        " and any rule that your settings turn off.",
    )
    yield "Not tested", 'whether a second run gives the same numbers. Use "torchguard repro".'


def _how_far(run: Run) -> str:
    if run.crashes:
        return "until the program failed."
    if run.was_stopped:
        return "until --steps stopped the program."
    if run.is_open_ended or not run.launch:
        return "as far as the record goes. The program is not known to have finished."
    if run.succeeded:
        return "to the end. The command finished with status 0."
    return "until the program exited, with no uncaught exception. Its status was not recorded."
