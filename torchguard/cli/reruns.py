"""The runs of one `repro`: a folder and a log for each, and nothing shared that we can help."""

import json
import os
import re
import shutil
import time
from dataclasses import dataclass, replace

from torchguard.cli.launching import guarded_environment, scratch_file
from torchguard.cli.output import complain
from torchguard.cli.progress import progress_bar
from torchguard.cli.stopping import run_to_limit
from torchguard.diff.result import Side
from torchguard.diff.sides import store_command
from torchguard.guard.inheritance import Inheritance
from torchguard.guard.recording.record_file import make_records_folder
from torchguard.model import record
from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.model.liveness import is_alive
from torchguard.model.reads import EARLIER_VARIABLE, Earlier, FileRead
from torchguard.model.trace import Plan
from torchguard.records import marks
from torchguard.records.traces import ProcessTrace, read_traces
from torchguard.supervision.following import Follower

KEPT = 5
_OURS = re.compile(r"\d{8}-\d{6}-(\d+)(-\d+)?")
_TAIL = 4096
_CLOCK_TICK = 0.02
"""A file's time may lag the clock by so much."""


@dataclass(frozen=True)
class Rerun:
    side: Side
    log: str
    traces: list[ProcessTrace]
    stepped: float
    """The time of its first step."""
    reads: list[FileRead]
    """Of what the earlier runs wrote."""
    advice: str

    @property
    def has_failed(self) -> bool:
        has_crashed = self.side.status or any(file.ending == "crash" for file in self.traces)
        return bool(has_crashed) or not any(file.count for file in self.traces)

    @property
    def initial(self) -> set[str | None]:
        """Digests of the weights that its optimizers began with."""
        return {digest for file in self.traces for digest in file.initials.values()}

    def resumed_from(self, earlier: "Rerun") -> list[FileRead]:
        """The checkpoints that made it begin otherwise. A cache is written before any step."""
        if not any(file.count for file in self.traces):
            return [] if self.side.status else self.reads
        if self.initial <= earlier.initial:
            return []
        trained = earlier.stepped - _CLOCK_TICK
        return [file for file in self.reads if file.written >= trained and file.read < self.stepped]


class Reruns:
    """Odd runs are of the first command. Even ones are of the second, and are varied."""

    def __init__(self, commands: tuple[list[str], list[str]], vary: tuple[str, ...]) -> None:
        self.commands, self._vary = commands, vary
        self.folder = _new_folder()
        self.count = 0
        self._since = time.time() - _CLOCK_TICK
        given = os.environ.get("PYTHONHASHSEED", "")
        seed = int(given) if given.isdecimal() else int.from_bytes(os.urandom(4))
        self._hash_seeds = seed, (seed + 1 + int.from_bytes(os.urandom(3))) % 2**32

    def next(self, plan: Plan) -> Rerun:
        turn = self.count % 2
        self.count += 1
        command, folder = self.commands[turn], os.path.join(self.folder, str(self.count))
        plan = replace(plan, vary=self._vary if turn else ())
        earlier = Earlier(self._since, time.time(), f"{folder}.reads")
        time.sleep(_CLOCK_TICK)
        steps = plan.steps or 0
        follower = Follower(steps)
        label = f"Run {self.count}{', closely watched' if plan.detail else ''}"
        try:
            os.mkdir(folder)
            log = open(f"{folder}.log", "a+b")  # noqa: SIM115
        except OSError as error:
            raise _unwritable(folder, error) from None
        with log, scratch_file() as roll, progress_bar(label, "step") as advance:
            if not advance:  # in a log, a notebook or a pipe, which would else be silent for long
                complain(f"starting {label.lower()}")
            environment = self._environment(plan, roll.name, turn)
            if self.count > 1:
                environment[EARLIER_VARIABLE] = earlier.to_text()
            status = run_to_limit(
                command,
                environment,
                follower,
                lambda: [folder],
                log=log,
                on_look=lambda: advance(follower.done, steps) if advance else None,
            )
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL))
            output = log.read().decode(errors="replace")
            is_unseen = not (status or roll.read())
        # For a later `diff` of these folders.
        marks.leave(folder, "status", status or 0)
        store_command(folder, command)
        side = Side(folder, tuple(command), status, output)
        advice = "The command started no Python that has torchguard." if is_unseen else ""
        return Rerun(side, log.name, read_traces(folder), follower.began, earlier.reads(), advice)

    def joints(self, full: Rerun, steps: int) -> str:
        """A file that stops a resumed run where `full` stopped.

        Beyond it there is nothing to compare, and the run would save over its own checkpoint.
        """
        left: dict[str | None, int] = {}
        for file in full.traces:
            for step in file.steps("optimizer"):
                digest = step.digest("parameters")
                left[digest] = max(left.get(digest, 1), steps - step.number)
        # A step may change nothing, as at the start of a warm-up. To begin there is no resume.
        for digest in {None, *full.initial}:
            left.pop(digest, None)
        path = os.path.join(self.folder, "joints.json")
        try:
            with open(path, "w", encoding="ascii") as output:
                json.dump(left, output)
        except OSError as error:
            raise _unwritable(self.folder, error) from None
        return path

    def _environment(self, plan: Plan, roll: str, turn: int) -> dict[str, str]:
        ours = Inheritance(self.folder, str(self.count), mode="warn")
        environment = guarded_environment(ours, roll, os.devnull, plan)
        environment |= {record.FOLDER_VARIABLE: ours.folder, record.RUN_VARIABLE: ours.run}
        if "hash-seed" in self._vary:
            environment["PYTHONHASHSEED"] = str(self._hash_seeds[turn])
        return environment


def _new_folder() -> str:
    """Two levels below the records' folder, where `report` does not look for the latest run."""
    parent = os.path.join(record.records_folder(), "repro")
    try:
        make_records_folder(record.records_folder())
        os.makedirs(parent, exist_ok=True)
        earlier = sorted(filter(_OURS.fullmatch, os.listdir(parent)))
        for name in earlier[: -(KEPT - 1)]:
            if not is_alive(int(name.split("-")[2])):
                shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        folder = os.path.join(parent, f"{name}-{len(earlier)}" if name in earlier else name)
        os.mkdir(folder)
    except OSError as error:
        raise _unwritable(parent, error) from None
    return folder


def _unwritable(folder: str, error: OSError) -> ToolError:
    return ToolError(
        f"cannot write in {display_path(folder)}: {error.strerror};"
        f" set {record.FOLDER_VARIABLE} to a writable folder"
    )
