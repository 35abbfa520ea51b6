"""The ``torchguard run`` command: runs an unmodified program under the guard, then reports."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

from torchguard.cli.baselines import baselines_for_program, program_config, run_against_baselines
from torchguard.cli.formats import publish
from torchguard.cli.output import ExitStatus, complain
from torchguard.cli.signals import end_like, supervise
from torchguard.cli.user_command import given_command, scratch_file, step_number
from torchguard.guard import UNGUARDED, UNWRITTEN, repeatable
from torchguard.guard.inheritance import Inheritance
from torchguard.guard.recording.record_file import make_records_folder
from torchguard.guard.recording.run_ids import join_run
from torchguard.model.config_file import MODE_VARIABLE, find_config, mode_from_environment
from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.model.record import records_folder
from torchguard.records import marks
from torchguard.records.baseline import Baseline
from torchguard.records.runs import record_files
from torchguard.report.counts import counted
from torchguard.report.merging import read_runs
from torchguard.repro.compare.sides import store_command
from torchguard.repro.protocol import trace
from torchguard.repro.run.starting import guarded_environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [-h] [--mode {warn,block}] [--baseline FILE] [--seed N] [--deterministic]"
        " [--trace [--steps N] [--detail STEP]] -- COMMAND ..."
    )
    parser.add_argument(
        "--mode", choices=("warn", "block"), help=f"default: ${MODE_VARIABLE}, or warn"
    )
    parser.add_argument(
        "--baseline",
        metavar="FILE",
        action="append",
        default=[],
        help="report only what no FILE lists; may be repeated (default: the baseline setting)",
    )
    parser.add_argument(
        "--seed",
        metavar="N",
        type=_seed,
        help="seed torch, numpy, random and Python's hashes at start-up; each rank adds its number",
    )
    parser.add_argument(
        "--deterministic", action="store_true", help="ask torch for deterministic kernels"
    )
    parser.add_argument(
        "--trace", action="store_true", help="record a hash of each step's results, for `diff`"
    )
    parser.add_argument("--steps", metavar="N", type=step_number, help="stop after N traced steps")
    parser.add_argument(
        "--detail", metavar="STEP", type=step_number, help="trace this step line by line"
    )
    parser.set_defaults(update_baseline=False, format="text", output=None)
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run")


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= repeatable.SEEDS:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from 0 to 2**32 - 1")
    return int(text)


def run(options: argparse.Namespace) -> int:
    command = given_command(options, "run")
    plan = _plan(options)
    # Bad settings are refused before the job starts.
    find_config()
    program_config(command)
    baselines, unreadable = [], None
    try:
        baselines = baselines_for_program(options, command)
    except ToolError as error:
        if options.baseline:
            raise
        # The job still runs: its record is what a first baseline is made from.
        complain(f"warning: {(unreadable := error)}")
    mode = options.mode or mode_from_environment() or "warn"
    if plan and mode == "off":
        mode = "warn"  # It is the guard that traces.
    if mode == "off":
        handed_down = Inheritance(mode=mode)
    else:
        handed_down = replace(join_run(Inheritance()), mode=mode)
    with scratch_file() as started, scratch_file(_known_lines(baselines)) as known:
        environment = guarded_environment(handed_down, started.name, known.name, plan)
        environment |= repeatable.variables(options.seed, options.deterministic)

        def signed() -> list[str]:
            started.seek(0)
            return os.fsdecode(started.read()).splitlines()

        if plan and plan.steps:
            status = _run_some_steps(
                command, environment, plan.steps, lambda: _folders(handed_down, signed())
            )
        else:
            status = supervise(command, environment)
        signatures = signed()
    if mode == "off":
        marks.set_unrecorded(records_folder(), True)
        complain(f"{MODE_VARIABLE} is off, so nothing was guarded")
        return end_like(status)
    try:
        outcome = _report(handed_down, signatures, status, baselines, options)
        if unreadable:
            raise unreadable
    except ToolError as error:
        complain(f"{'warning' if status else 'error'}: {error}")
        outcome = ExitStatus.FAILED
    if outcome is ExitStatus.FINDINGS and not status:
        complain("the command did not fail: the exit status is 1 because of the findings")
    if plan:
        _name_traces(_folders(handed_down, signatures), command)
    return end_like(status) or outcome


def _plan(options: argparse.Namespace) -> trace.Plan | None:
    for flag in ("steps", "detail"):
        if getattr(options, flag) and not options.trace:
            raise ToolError(f"--{flag} needs --trace")
    if options.steps and options.detail and options.detail > options.steps:
        raise ToolError(f"--detail {options.detail} lies beyond --steps {options.steps}")
    return trace.Plan(options.steps, options.detail) if options.trace else None


def _run_some_steps(
    command: list[str], environment: dict[str, str], steps: int, folders: Callable[[], list[str]]
) -> int:
    # Imported here, so that a plain run needs no psutil.
    from torchguard.repro.run.limit import Interrupted, run_to_limit
    from torchguard.repro.run.progress import ProgressReader

    progress = ProgressReader(steps)
    with suppress(OSError):
        make_records_folder(records_folder())
    lease = os.path.join(records_folder(), f"{os.urandom(6).hex()}.lease")
    try:
        status = run_to_limit(command, environment, lease, progress, folders)
    except Interrupted as interruption:
        return -interruption.number
    if status is None:
        for folder in filter(os.path.isdir, folders()):
            marks.leave(folder, "stopped", progress.done)
        complain(f"stopped the command after {counted(progress.done, 'step')}")
    return status or 0


def _folders(ours: Inheritance, signatures: list[str]) -> list[str]:
    names = dict.fromkeys([ours.run, *filter(None, signatures)])
    return [os.path.join(ours.folder, name) for name in names]


def _name_traces(folders: list[str], command: list[str]) -> None:
    traced = [folder for folder in folders if any(Path(folder).glob(f"*{trace.SUFFIX}"))]
    for folder in traced:
        store_command(folder, command)
        complain(f"the trace is in {display_path(folder)}")
    if not traced:
        complain("warning: there is no trace: no process made an optimizer or called a module")


def _known_lines(baselines: list[Baseline]) -> bytes:
    return json.dumps([line for baseline in baselines for line in baseline.lines()]).encode()


def _report(
    ours: Inheritance,
    signatures: list[str],
    status: int,
    baselines: list[Baseline],
    options: argparse.Namespace,
) -> ExitStatus:
    """Raises ToolError where a clean result would claim more than is known."""
    folders = _folders(ours, signatures)
    outcome = ExitStatus.CLEAN
    runs = [run for run in folders if os.path.isdir(run) and any(record_files(run))]
    if UNWRITTEN not in signatures:
        marks.set_unrecorded(ours.folder, not runs)
    if runs:
        marks.leave(runs[0], "status", status)
        if UNGUARDED in signatures:
            marks.leave(runs[0], "unguarded", "command")
        report = read_runs(runs)
        if UNWRITTEN in signatures and report.run:
            losses = report.run.losses or ("Part of the record could not be written",)
            report = replace(report, run=replace(report.run, losses=losses))
        # Standard output belongs to the command.
        with redirect_stdout(sys.stderr):
            outcome = publish(run_against_baselines(report, baselines, options), options)
    if UNGUARDED in signatures and outcome is not ExitStatus.FINDINGS:
        raise ToolError("the guard could not start in every process, so findings may be missing")
    if runs:
        return outcome
    if not signatures:
        raise ToolError(
            "nothing was guarded: the command started no Python that has torchguard."
            " Install it beside torch, and run Python without -S"
        )
    if any(signatures):
        raise ToolError(f"no record was kept in {display_path(ours.folder)}, so nothing is known")
    complain("nothing was guarded: no Python that has torchguard imported torch")
    return ExitStatus.CLEAN
