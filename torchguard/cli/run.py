"""``torchguard run``."""

import argparse
import json
import os
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import IO

from torchguard.cli.baselines import baselines_for_program, program_config, run_against_baselines
from torchguard.cli.formats import publish
from torchguard.cli.output import ExitStatus, complain
from torchguard.cli.signals import end_like, supervise
from torchguard.guard import KNOWN_VARIABLE, ROLL_VARIABLE, UNGUARDED, UNWRITTEN, VARIABLE, boot
from torchguard.guard.inheritance import Inheritance
from torchguard.guard.recording.run_ids import join_run
from torchguard.model.config_file import MODE_VARIABLE, find_config, mode_from_environment
from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.model.launch import has_pth_file
from torchguard.model.record import records_folder
from torchguard.records import marks
from torchguard.records.baseline import Baseline
from torchguard.records.runs import record_files
from torchguard.report.merging import read_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--mode {warn,block}] [--baseline FILE] -- COMMAND ..."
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
    parser.set_defaults(update_baseline=False, format="text", output=None)
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise ToolError("name a command to run, as in: torchguard run -- python train.py")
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
    if mode == "off":
        handed_down = Inheritance(mode=mode)
    else:
        handed_down = replace(join_run(Inheritance()), mode=mode)
    with _scratch_file() as roll, _scratch_file(_known_lines(baselines)) as known:
        status = supervise(command, _environment(handed_down, roll.name, known.name))
        signatures = os.fsdecode(roll.read()).splitlines()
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
    return end_like(status) or outcome


def _known_lines(baselines: list[Baseline]) -> bytes:
    return json.dumps([line for baseline in baselines for line in baseline.lines()]).encode()


def _scratch_file(content: bytes = b"") -> IO[bytes]:
    with suppress(OSError):
        file = tempfile.NamedTemporaryFile(prefix="torchguard-", buffering=0)  # noqa: SIM115
        file.write(content)
        return file
    # A full disk must not keep the job from running.
    return open(os.devnull, "rb")


def _environment(handed_down: Inheritance, roll: str, known: str) -> dict[str, str]:
    variables = {
        **os.environ,
        VARIABLE: handed_down.to_text(),
        ROLL_VARIABLE: roll,
        KNOWN_VARIABLE: known,
        MODE_VARIABLE: str(handed_down.mode),
    }
    if not has_pth_file():
        stand_in = os.path.join(os.path.dirname(boot.__file__), "path")
        checkout = os.path.abspath(os.path.join(stand_in, *[os.pardir] * 4))
        paths = (stand_in, os.environ.get("PYTHONPATH"), checkout)
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return variables


def _report(
    ours: Inheritance,
    signatures: list[str],
    status: int,
    baselines: list[Baseline],
    options: argparse.Namespace,
) -> ExitStatus:
    """Raises ToolError where a clean result would claim more than is known."""
    names = dict.fromkeys([ours.run, *filter(None, signatures)])
    folders = [os.path.join(ours.folder, name) for name in names]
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
        raise ToolError(
            "the guard could not start in every process, so this run is not known clean"
        )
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
