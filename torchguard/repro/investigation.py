"""What `repro` does: two runs for the verdict, two closely watched ones, and then experiments."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.report.merging import read_runs
from torchguard.repro.compare import result
from torchguard.repro.compare.result import ComparedRun, Comparison
from torchguard.repro.compare.verdict import compare, with_cause
from torchguard.repro.experiments import experiments
from torchguard.repro.protocol.trace import Plan
from torchguard.repro.run.failures import cut_short, failure
from torchguard.repro.run.runner import FinishedRun, Runner


class RunPair:
    """Run A starts from the user's files. So does run B, unless it has a command of its own."""

    def __init__(
        self, runner: Runner, command: list[str], against: list[str] | None, vary: tuple[str, ...]
    ) -> None:
        self.commands = command, against or command
        self.b_sees_a = against is not None
        self.are_alike = against is None and not vary
        self._runner, self._vary = runner, vary
        given = os.environ.get("PYTHONHASHSEED", "")
        seed = int(given) if given.isdecimal() else int.from_bytes(os.urandom(4))
        self._hash_seeds = seed, (seed + 1 + int.from_bytes(os.urandom(3))) % 2**32

    def run_a(self, plan: Plan) -> FinishedRun:
        self._runner.undo()
        return self._run(0, plan)

    def run_b(self, plan: Plan) -> FinishedRun:
        if not self.b_sees_a:
            self._runner.undo()
        return self._run(1, replace(plan, vary=self._vary))

    def run_experiment(self, plan: Plan, variables: dict[str, str]) -> FinishedRun:
        self._runner.undo()
        return self._runner.run(self.commands[0], plan, variables)

    def _run(self, side: int, plan: Plan) -> FinishedRun:
        seed = {"PYTHONHASHSEED": str(self._hash_seeds[side])} if "hash-seed" in self._vary else {}
        return self._runner.run(self.commands[side], plan, seed)


def investigate(
    pair: RunPair, steps: int, on_experiment: Callable[[str], None] | None = None
) -> Comparison:
    """Cures are tried only for a caller that gives `on_experiment`, which is told of each."""
    a = pair.run_a(Plan(steps))
    if why := failure("A", a):
        return result.unknown(
            why.reason, a.side, ComparedRun("", tuple(pair.commands[1])), why.advice
        )
    b = pair.run_b(Plan(steps))
    comparison = compare(a.side, b.side)
    if comparison.first is None:
        if why := cut_short("B", b):
            return result.unknown(why.reason, a.side, b.side, why.advice)
        return comparison
    with suppress(ToolError):
        findings = read_runs([a.side.folder, b.side.folder]).findings
        comparison = replace(comparison, findings=tuple(findings))
    try:
        watched = _watch_closely(pair, comparison, steps)
    except ToolError as error:
        return replace(
            comparison, notes=(*comparison.notes, f"Line-by-line tracing failed: {error}.")
        )
    comparison = with_cause(comparison, watched)
    # If the difference does not recur anyway, equal runs would prove nothing.
    if on_experiment and pair.are_alike and watched.first:
        return _with_experiments(pair, comparison, steps, on_experiment)
    return comparison


def _with_experiments(
    pair: RunPair, comparison: Comparison, steps: int, tell: Callable[[str], None]
) -> Comparison:
    def verdict_with(what: str, variables: dict[str, str]) -> str:
        tell(f"trying two runs with {what}")
        sides = []
        for _ in "ab":
            run = pair.run_experiment(Plan(steps), variables)
            if failure("", run):
                return "unknown"
            sides.append(run.side)
        return compare(*sides).verdict

    tried = experiments(comparison.cause, verdict_with)
    advice, notes = comparison.advice, list(comparison.notes)
    for each in tried:
        if each.verdict == "same":
            command = f"{each.prefix} {shlex.join(pair.commands[0])}"
            advice = f"With {each.what}, two more runs were the same: {command}"
        else:
            outcome = "still differ" if each.verdict == "different" else "could not be compared"
            notes.append(f"With {each.what}, the runs {outcome}.")
    return replace(comparison, experiments=tuple(tried), advice=advice, notes=tuple(notes))


def _watch_closely(pair: RunPair, comparison: Comparison, steps: int) -> Comparison:
    first = comparison.first
    assert first
    # What happens by chance may come later this time.
    further = max(0, min(3 * first.step_b, steps - first.step))
    # Run B may need whatever run A wrote.
    last_of_a = steps if pair.b_sees_a else first.step_a + further
    a = _usable("3", pair.run_a(Plan(last_of_a, first.step_a, unit=first.unit)))
    b = _usable("4", pair.run_b(Plan(first.step_b + further, first.step_b, unit=first.unit)))
    return compare(a, b)


def _usable(name: str, run: FinishedRun) -> ComparedRun:
    if why := failure(name, run):
        raise ToolError(f"{why.reason}; see {display_path(run.log)}")
    return run.side
