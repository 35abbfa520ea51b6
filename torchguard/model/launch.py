"""What the job's launcher tells a process through its environment."""

from dataclasses import dataclass
from pathlib import PurePath

from torchguard.model.unpatched import os

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
"""Slurm numbers its batch and interactive steps from here."""


@dataclass(frozen=True)
class Job:
    """The processes that one launcher started together."""

    launcher: str
    marks: tuple[str, ...]
    """Equal in all of them."""
    may_recur: bool = False
    """A later job can have the same marks."""


def launcher_rank() -> int | None:
    """This process's global rank under torchrun, Slurm or MPI."""
    return next((n for name in _RANK_VARIABLES if (n := _number(name)) is not None), None)


def launcher_world() -> int | None:
    names = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
    sizes = (_number(name) for name in names if launcher_rank() is not None)
    return next(filter(None, sizes), None)


def launcher_job() -> Job | None:
    step = _number("SLURM_STEP_ID")
    tasks = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS") or 1
    if step is not None and step < _FIRST_SPECIAL_STEP and tasks > 1:
        names = ("CLUSTER_NAME", "JOB_ID", "RESTART_COUNT", "STEP_ID")
        return Job("slurm", _values(*(f"SLURM_{name}" for name in names)))
    meeting = _values("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "WORLD_SIZE")
    if "TORCHELASTIC_RUN_ID" in os.environ:
        # LOGS/attempt_N/RANK/error.json, where LOGS is new for each start of torchrun.
        logs = PurePath(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parts[:-3]
        if logs and _number("GROUP_WORLD_SIZE") == 1:
            return Job("torchrun", logs)
        return Job("torchrun", meeting, may_recur=True)
    if launcher_rank() is not None and (_number("WORLD_SIZE") or 1) > 1 and meeting[0]:
        return Job("ranks", meeting, may_recur=True)
    if (_number("OMPI_COMM_WORLD_SIZE") or 1) > 1 and "PMIX_NAMESPACE" in os.environ:
        return Job("mpi", _values("PMIX_NAMESPACE"), may_recur=True)
    return None


def _values(*names: str) -> tuple[str, ...]:
    return tuple(os.environ.get(name, "") for name in names)


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None


PTH_FILE = "torchguard_guard.pth"
"""Starts the guard in each Python below a guarded one."""


def has_pth_file() -> bool:
    import site

    folders = [*site.getsitepackages(), site.getusersitepackages()]
    return any(os.path.exists(os.path.join(folder, PTH_FILE)) for folder in folders)
