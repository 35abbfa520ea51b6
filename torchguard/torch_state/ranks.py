"""This process's distributed rank, world size and DataLoader worker id."""

import torch

from torchguard.process.launch import launcher_rank, launcher_unique_rank, launcher_world
from torchguard.process.unpatched import os

_worker: int | None = None


def rank() -> int | None:
    """This process's global rank, if it is one of several."""
    return torch.distributed.get_rank() if _is_in_group() else launcher_rank()


def rank_offset() -> int:
    """What sets this rank's seeds apart from every other's."""
    return torch.distributed.get_rank() if _is_in_group() else launcher_unique_rank()


def world() -> int | None:
    """How many ranks the job has."""
    return torch.distributed.get_world_size() if _is_in_group() else launcher_world()


def peer_rank() -> int | None:
    """The rank in a job that trains together. Slurm's tasks alone may be separate experiments."""
    return rank() if _is_in_group() or "RANK" in os.environ else None


def loader_worker() -> int | None:
    """The id of the DataLoader worker that this process is, if it is one."""
    info = torch.utils.data.get_worker_info()
    return info.id if info else _worker


def remember_worker(id: int) -> None:
    """From 2.14 on torch forgets it when the worker's loop ends, which is before we conclude."""
    global _worker
    _worker = id


def _is_in_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
