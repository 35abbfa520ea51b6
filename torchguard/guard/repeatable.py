"""`torchguard run --seed` and `--deterministic`: what they set, and the seeding of each process.

Unseeded processes draw other numbers than their siblings, and a program may rely on that. So each
rank and each spawned child gets a seed of its own.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from zlib import crc32

from torchguard.guard import DETERMINISTIC_VARIABLE, SEED_VARIABLE
from torchguard.process import handover
from torchguard.process.launch import launcher_unique_rank
from torchguard.process.torch_import import after_import
from torchguard.process.unpatched import os

SEEDS = 2**32
"""numpy and PYTHONHASHSEED take no larger one."""
DETERMINISTIC_FLAGS = {
    "deterministic_algorithms": True,
    "cudnn_deterministic": True,
    "cudnn_benchmark": False,
    "mkldnn_deterministic": True,
}
_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}


def variables(seed: int | None, deterministic: bool) -> dict[str, str]:
    """For the command's environment. Python's and cuBLAS's own are left as the user set them."""
    ours, theirs = {}, {}
    if seed is not None:
        ours[SEED_VARIABLE] = theirs["PYTHONHASHSEED"] = str(seed)
    if deterministic:
        ours[DETERMINISTIC_VARIABLE], theirs["CUBLAS_WORKSPACE_CONFIG"] = "1", ":4096:8"
    is_set = {name for name in theirs if os.environ.get(name) not in (None, "", "random")}
    return ours | {name: value for name, value in theirs.items() if name not in is_set}


class _Seeder:
    def __init__(self) -> None:
        self.seed = (int(os.environ[SEED_VARIABLE]) + launcher_unique_rank()) % SEEDS
        self._children, self._forks = count(), 0
        for name in _SEEDERS:
            # At its import, so that the program's own seeds come later, and win.
            after_import(name, partial(self.seed_module, name))
        handover.on_spawn(__name__, lambda: str(self._derived(f"spawn {next(self._children)}")))
        after_import("random", self._follow_forks)

    def seed_module(self, name: str) -> None:
        seeder: Callable[[int], object] = getattr(sys.modules[name], _SEEDERS[name])
        seeder(self.seed)

    def _derived(self, child: str) -> int:
        return crc32(f"{self.seed} {child}".encode())

    def _follow_forks(self) -> None:
        """Python gives `random` entropy in each fork. Our hook runs after that one."""

        def count_fork() -> None:
            self._forks += 1

        def reseed() -> None:
            self.seed = self._derived(f"fork {self._forks}")
            self.seed_module("random")

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=count_fork, after_in_child=reseed)


@cache  # Python may read a .pth file twice.
def seed_this_process() -> _Seeder:
    return _Seeder()


def arrive(seed: str) -> None:
    """In a spawned child, before its main module runs."""
    seeder = seed_this_process()
    seeder.seed = int(seed)
    for name in _SEEDERS.keys() & sys.modules.keys():
        seeder.seed_module(name)
