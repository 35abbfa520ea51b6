"""`Report` and `Run`: the findings and facts of a run that every output format renders."""

from dataclasses import dataclass, field
from typing import Any

from torchguard.model.findings import Finding, Place, display_path
from torchguard.records.process_record import Launch
from torchguard.records.timeline import EndState, Timeline
from torchguard.report.counts import counted


@dataclass(frozen=True)
class Run:
    """What the records say about a run, besides its findings."""

    folders: tuple[str, ...]
    launch: Launch | None
    """That of the first process; None if no first line could be read."""
    processes: int
    unfinished: int
    """Processes that were killed or are still running, whose counts are lower bounds."""
    ranks: tuple[int, ...]
    torch_versions: tuple[str, ...]
    """Empty if torch was never guarded."""
    switches: tuple[str, ...]
    unguarded: tuple[str, ...]
    notices: tuple[str, ...]
    damaged: tuple[Place, ...]
    """The first lines that could not be read; each message says why."""
    damaged_count: int
    states: tuple[EndState, ...] = ()
    """The distinct states that the processes ended in, that of the first process first."""
    timelines: tuple[Timeline, ...] = ()
    """Of each process that changed a switch or set a seed, by rank and then by start."""
    losses: tuple[str, ...] = ()
    """The ways, damaged lines aside, in which a finding may have been lost."""
    crashes: tuple[str, ...] = ()
    """How the program failed, if it did."""
    is_open_ended: bool = False
    """Nothing says how the first process ended."""
    is_outdated: bool = False
    """A program has run since, and left no record."""
    succeeded: bool = False
    """The command is known to have ended with status 0."""
    was_stopped: bool = False
    """`run --steps` ended it."""
    has_workers: bool = False
    """A DataLoader started some. Those with nothing to record are not among `processes`."""

    @property
    def guarded(self) -> bool:
        return bool(self.torch_versions)

    @property
    def may_lack_findings(self) -> bool:
        # Without a notice, an unguarded program has just never imported torch.
        return bool(self.losses or self.damaged_count or (self.notices and not self.guarded))

    def caveats(self) -> list[str]:
        """The reasons why the findings may not be the whole story."""
        caveats = [*self.crashes, *self.notices, *self.losses]
        if self.is_outdated:
            caveats.insert(
                0, "This is an earlier run: the latest was in mode off, or guarded nothing"
            )
        if self.is_open_ended and self.guarded:
            caveats.append("The program recorded no end: it was killed, or is still running")
        if not self.guarded:
            caveats.append("The record does not show that torch was ever guarded in this run")
        if self.unguarded:
            caveats.append(f"Not guarded on this torch: {', '.join(self.unguarded)}")
        caveats += (f"Skipped {place}: {place.message}" for place in self.damaged)
        if self.damaged_count > len(self.damaged):
            caveats.append(f"Skipped {counted(self.damaged_count, 'damaged line')} in all")
        return caveats

    def to_json(self) -> dict[str, Any]:
        launch = self.launch
        return {
            "id": launch and launch.run,
            "started": launch and launch.time,
            "argv": launch and list(launch.argv),
            "mode": launch and launch.mode,
            "folders": [display_path(folder) for folder in self.folders],
            "processes": self.processes,
            "unfinished": self.unfinished,
            "ranks": list(self.ranks),
            "guarded": self.guarded,
            "torch": list(self.torch_versions),
            "unguarded": list(self.unguarded),
            "notices": list(self.notices),
            "damaged": [place.to_json() for place in self.damaged],
            "damaged_count": self.damaged_count,
            "complete": not self.may_lack_findings,
            "losses": list(self.losses),
            "crashes": list(self.crashes),
            "outdated": self.is_outdated,
            "states": [state.to_json() for state in self.states],
        }


@dataclass(frozen=True)
class BaselineCounts:
    """What a baseline took away."""

    known: int
    fixed: int
    """Its entries that were looked for and not found."""


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]
    run: Run | None = None
    """None for findings that come from reading source code."""
    files: int | None = None
    """How many source files were checked."""
    problems: tuple[Place, ...] = ()
    """Source files that could not be checked; each message says why."""
    baseline: BaselineCounts | None = None
    checked: tuple[str, ...] = ()
    """The paths of the files that were checked."""
    rules: dict[str, int] = field(default_factory=dict)
    """The rules that were on, each with the number of files that it applied to."""

    @property
    def checked_nothing(self) -> bool:
        return self.files == 0 or bool(self.run and not self.run.guarded)

    @property
    def may_lack_findings(self) -> bool:
        return bool(self.run and self.run.may_lack_findings)

    def caveats(self) -> list[str]:
        """The reasons why the findings may not be the whole story."""
        unchecked = list(map(could_not_check, self.problems))
        nothing = ["There is no Python file to check"] if self.files == 0 and not unchecked else []
        return [*unchecked, *nothing, *(self.run.caveats() if self.run else ())]

    def ordered(self) -> list[Finding]:
        """Blocked findings first, then by place."""
        return sorted(
            self.findings, key=lambda f: (not was_blocked(f), f.path, f.cell or 0, f.line, f.rule)
        )


def could_not_check(problem: Place) -> str:
    return f"Could not check {problem}: {problem.message}"


def was_blocked(finding: Finding) -> bool:
    return finding.occurrence is not None and finding.occurrence.blocked
