"""Which run a process belongs to. Ranks agree on it without talking to each other."""

import hashlib
from contextlib import suppress
from dataclasses import replace

from torchguard.guard.inheritance import Inheritance
from torchguard.guard.recording.record_file import make_records_folder
from torchguard.model import record
from torchguard.process.launch import Job, launcher_job, launcher_unique_rank
from torchguard.process.unpatched import open, os, time

_GATHERING_SECONDS = 600
"""A rank that comes this long after the last one belongs to the next job."""
_RANK_SLOTS = "seats"


def join_run(parent: Inheritance) -> Inheritance:
    """`parent`, with the records folder, run and job of this process."""
    folder = parent.folder or record.records_folder()
    if os.environ.get(record.FOLDER_VARIABLE):
        # A child may start in another working directory.
        folder = os.environ[record.FOLDER_VARIABLE] = record.records_folder()
    run, job = _run_and_job(folder, parent)
    return replace(parent, folder=folder, run=run, job=job)


def _run_and_job(folder: str, parent: Inheritance) -> tuple[str, str]:
    if chosen := os.environ.get(record.RUN_VARIABLE):
        return chosen, ""
    job = launcher_job()
    name = _name(job) if job else ""
    # Each node's torchrun has a parent of its own, so their ranks cannot use the parent's run.
    spans_parents = job is not None and job.launcher == "torchrun" and job.may_recur
    if parent.run and (name == parent.job or not spans_parents):
        return parent.run, parent.job
    if job is None:
        now = time.strftime("%Y%m%d-%H%M%S", time.localtime(time.time()))
        return f"{now}-{os.urandom(3).hex()}", ""
    return _take_rank_slot(folder, name) if job.may_recur else name, name


def _name(job: Job) -> str:
    return f"{job.launcher}-{hashlib.sha256(ascii(job.marks).encode()).hexdigest()[:12]}"


def _take_rank_slot(folder: str, name: str) -> str:
    """Join the newest run of this name, or begin the next if this rank has been there before."""
    number = 1
    with suppress(OSError):
        make_records_folder(folder)
        suffixes = (entry.removeprefix(f"{name}-") for entry in os.listdir(folder))
        numbers = [int(s) for s in suffixes if s.isdecimal() and _exists(folder, f"{name}-{s}")]
        number = max(numbers, default=1)
        if (
            numbers
            and _age(os.path.join(folder, f"{name}-{number}", _RANK_SLOTS)) > _GATHERING_SECONDS
        ):
            number += 1
        while True:
            slots = os.path.join(folder, f"{name}-{number}", _RANK_SLOTS)
            os.makedirs(slots, exist_ok=True)
            try:
                with open(os.path.join(slots, str(launcher_unique_rank())), "x"):
                    break
            except FileExistsError:
                number += 1
    return f"{name}-{number}"


def _exists(folder: str, run: str) -> bool:
    return os.path.isdir(os.path.join(folder, run, _RANK_SLOTS))


def _age(path: str) -> float:
    return time.time() - os.stat(path).st_mtime
