"""Merges the record files of a run's processes into one report, reading one at a time."""

import os
from collections.abc import Iterable
from dataclasses import replace

from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding, Place, display_path
from torchguard.records.process_record import NAMED_DAMAGE, Launch, Process, Sighting
from torchguard.records.runs import record_files
from torchguard.records.states import ProcessEnd, fold_states
from torchguard.records.timeline import Timeline
from torchguard.report import run_failures
from torchguard.report.cross_rank_rules import AcrossProcesses
from torchguard.report.result import Report, Run

OTHER_MESSAGES = 5
"""A line can do several things, as in a loop over switches. So many more are named."""


def read_runs(folders: Iterable[str]) -> Report:
    """One report for the runs in `folders`. Raises ToolError."""
    distinct = tuple({os.path.realpath(folder): folder for folder in folders}.values())
    totals = _Totals()
    for folder in distinct:
        events = 0
        for path, _ in record_files(folder):
            process = Process(path)
            totals.add(process)
            events += process.events
        if not events:
            raise ToolError(f"no line of the records in {display_path(folder)} can be read")
    return totals.report(distinct)


class _Merged:
    """One rule at one line, across processes."""

    def __init__(self, sighting: Sighting) -> None:
        self.leading = sighting
        self.count = 0
        self.ranks: set[int] = set()
        self.workers: set[int] = set()
        self.messages: set[str] = set()

    def add(self, sighting: Sighting, rank: int | None) -> None:
        self.leading = min(self.leading, sighting, key=_precedence)
        self.count += sighting.count
        self.workers.update(sighting.first.workers)
        if rank is not None:
            self.ranks.add(rank)
        if not sighting.lapsed:
            self.messages.add(sighting.finding.message)

    def finding(self) -> Finding:
        finding = self.leading.finding
        others = sorted(self.messages - {finding.message})[:OTHER_MESSAGES]
        also = (Place(finding.path, finding.line, f"also: {message}") for message in others)
        occurrence = replace(
            self.leading.first,
            count=self.count,
            ranks=tuple(sorted(self.ranks)),
            workers=tuple(sorted(self.workers)),
        )
        return replace(finding, related=(*finding.related, *also), occurrence=occurrence)


def _precedence(sighting: Sighting) -> tuple[bool, bool, float, str]:
    """The one that is shown is the earliest of the most severe."""
    return sighting.lapsed, not sighting.first.blocked, sighting.time, sighting.finding.message


class _Totals:
    def __init__(self) -> None:
        self.merged: dict[tuple[str, str, int], _Merged] = {}
        self.across = AcrossProcesses()
        self.ends: list[ProcessEnd] = []
        self.timelines: list[Timeline] = []
        self.launch: Launch | None = None
        self.processes = self.unfinished = self.damaged_count = 0
        self.ranks: set[int] = set()
        self.torch_versions: set[str] = set()
        self.switches: set[str] = set()
        self.unguarded: set[str] = set()
        self.notices: dict[str, None] = {}
        self.damaged: list[Place] = []
        self.had_fault = self.first_ended = self.has_workers = False
        self.crashes: dict[str, None] = {}

    def add(self, process: Process) -> None:
        for sighting in process.sightings:
            key = sighting.finding.rule, sighting.finding.path, sighting.finding.line
            if key not in self.merged:
                self.merged[key] = _Merged(sighting)
            self.merged[key].add(sighting, process.rank)
        self.across.add(process.loader_events)
        timeline = process.timeline()
        if timeline.changes:
            self.timelines.append(timeline)
        if state := process.state_events.end_state(was_killed=not process.ended):
            self.ends.append((timeline.start, process.rank, state))
        if process.launch and (not self.launch or process.launch.time < self.launch.time):
            self.launch, self.first_ended = process.launch, process.ended
        if process.crash:
            self.crashes[run_failures.uncaught(process.crash, process.launch)] = None
        self.had_fault |= process.had_fault
        self.has_workers |= any(epoch["seed"] is not None for epoch in process.loader_events.epochs)
        self.processes += 1
        self.unfinished += not process.ended
        if process.rank is not None:
            self.ranks.add(process.rank)
        if process.torch is not None:
            self.torch_versions.add(process.torch)
        self.switches.update(process.switches)
        self.unguarded.update(process.unguarded)
        self.notices.update(dict.fromkeys(process.notices))
        self.damaged = [*self.damaged, *process.damaged][:NAMED_DAMAGE]
        self.damaged_count += process.damaged_count

    def report(self, folders: tuple[str, ...]) -> Report:
        statuses = run_failures.statuses(folders)
        run = Run(
            folders=folders,
            launch=self.launch,
            processes=self.processes,
            unfinished=self.unfinished,
            ranks=tuple(sorted(self.ranks)),
            torch_versions=tuple(sorted(self.torch_versions)),
            switches=tuple(sorted(self.switches)),
            unguarded=tuple(sorted(self.unguarded)),
            notices=tuple(self.notices),
            damaged=tuple(self.damaged),
            damaged_count=self.damaged_count,
            states=fold_states(self.ends),
            timelines=tuple(sorted(self.timelines, key=lambda t: (t.rank or 0, t.start))),
            losses=tuple(run_failures.losses(folders, had_fault=self.had_fault)),
            crashes=(*self.crashes, *map(run_failures.failed, filter(None, statuses))),
            is_open_ended=bool(self.launch and not self.first_ended and not statuses),
            succeeded=statuses == [0],
            was_stopped=run_failures.was_stopped(folders),
            has_workers=self.has_workers,
        )
        standing = (merged for merged in self.merged.values() if not merged.leading.lapsed)
        return Report((*(merged.finding() for merged in standing), *self.across.findings()), run)
