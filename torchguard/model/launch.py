"""What the job's launcher tells a process through its environment."""

import os

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def launcher_rank() -> int | None:
    """This process's global rank under torchrun, Slurm or MPI."""
    for name in _RANK_VARIABLES:
        if (value := os.environ.get(name, "")).isdecimal():
            return int(value)
    return None
