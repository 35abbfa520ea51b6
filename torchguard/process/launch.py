"""What the job's launcher tells a process through its environment."""

from dataclasses import dataclass
from pathlib import PurePath

from torchguard.process.unpatched import os

_TASK_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    # Last: the ranks of an mpirun inherit these from the batch script, or from MPI's daemons.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_MOST_RANKS_A_NODE = 2**16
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
    """This process's global rank under torchrun, Slurm, MPI or Lightning, if that can be told."""
    return _rank_and_world()[0]


def launcher_world() -> int | None:
    return _rank_and_world()[1]


def launcher_unique_rank() -> int:
    """A number that no other rank has: the global rank, wherever that can be told."""
    if (rank := launcher_rank()) is not None:
        return rank
    return (_number("NODE_RANK") or 0) * _MOST_RANKS_A_NODE + (_number("LOCAL_RANK") or 0)


def _rank_and_world() -> tuple[int | None, int | None]:
    """Launchers nest, and leave each other's variables in place. The innermost one counts."""
    pairs = ((_number(rank), _number(size)) for rank, size in _TASK_VARIABLES)
    task, tasks = next((pair for pair in pairs if pair[0] is not None), (None, None))
    rank, world = _number("RANK"), _number("WORLD_SIZE") or None
    node, local = _number("NODE_RANK"), _number("LOCAL_RANK")
    # A RANK below the local rank is one that the container came with.
    if rank is not None and rank >= (local or 0):
        return rank, world or tasks
    if node is None and local is None:
        return (None, None) if task is None else (task, tasks or world)
    # Lightning's launcher: each node's first process starts the others, and gives them no RANK.
    if task is not None and (task or (tasks or 1) > 1):
        if tasks and world and world > tasks:
            return task * (world // tasks) + (local or 0), world
        return task, tasks or world
    # No variable says how many ranks the nodes before this one have.
    return (None, None) if node or local is None else (local, world)


def launcher_job() -> Job | None:
    step = _number("SLURM_STEP_ID")
    tasks = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS") or 1
    mpi_size = _number("OMPI_COMM_WORLD_SIZE") or _number("PMI_SIZE") or 1
    # The step of an mpirun holds its daemons, and not on every node. srun can set PMI_SIZE too.
    is_mpirun = mpi_size > 1 and ("OMPI_COMM_WORLD_SIZE" in os.environ or mpi_size != tasks)
    if step is not None and step < _FIRST_SPECIAL_STEP and tasks > 1 and not is_mpirun:
        names = ("CLUSTER_NAME", "JOB_ID", "RESTART_COUNT", "STEP_ID")
        return Job("slurm", _values(*(f"SLURM_{name}" for name in names)))
    meeting = _values("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "WORLD_SIZE")
    if "TORCHELASTIC_RUN_ID" in os.environ:
        # LOGS/attempt_N/RANK/error.json, where LOGS is new for each start of torchrun.
        logs = PurePath(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parts[:-3]
        if logs and _number("GROUP_WORLD_SIZE") == 1:
            return Job("torchrun", logs)
        return Job("torchrun", meeting, may_recur=True)
    if mpi_size > 1:
        mark = "PMIX_NAMESPACE" if "PMIX_NAMESPACE" in os.environ else "SLURM_JOB_ID"
        return Job("mpi", (*_values(mark), str(mpi_size)), may_recur=True)
    if meeting[0] and _number("NODE_RANK") is not None:
        # Lightning sets WORLD_SIZE only while it trains.
        return Job("nodes", meeting[:2], may_recur=True)
    if launcher_rank() is not None and (_number("WORLD_SIZE") or 1) > 1 and meeting[0]:
        return Job("ranks", meeting, may_recur=True)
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


def host_name() -> str:
    return os.uname().nodename if hasattr(os, "uname") else os.getenv("COMPUTERNAME", "")
