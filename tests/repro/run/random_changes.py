"""Makes random trees, or applies random changes to them and is killed among those.

python random_changes.py make|python|native FOLDER ...
"""

import ctypes
import mmap
import os
import random
import shutil
import signal
import sys
from contextlib import suppress

rng = random.Random()
NAMES = ["a", "b", "c", "d \udcff\n"]
held = []


def new():
    return os.path.join(*rng.choices(NAMES, k=rng.choice([1, 1, 2, 2, 3])))


def old():
    paths = [os.path.join(top, name) for top, a, b in os.walk(".") for name in a + b]
    return rng.choice(sorted(paths) or ["a"])


def either():
    return rng.choice([old, new])()


def write(mode):
    file = open(either(), mode, buffering=0)  # noqa: SIM115
    file.write(rng.randbytes(rng.choice([0, 5, 5000])))
    held.append(file)


def through_descriptor():
    file = rng.choice(held)
    rng.choice([lambda: file.write(b"late"), lambda: os.ftruncate(file.fileno(), 2)])()
    os.fchmod(file.fileno(), 0o640)


def through_map():
    with open(old(), "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[:1] = bytes([view[0] ^ 1])


def below_descriptor():
    folder = os.open(old(), os.O_RDONLY | os.O_DIRECTORY)
    os.close(os.open(rng.choice(NAMES), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, dir_fd=folder))
    os.rename(*rng.sample(NAMES, 2), src_dir_fd=folder, dst_dir_fd=folder)


def exchange():
    ctypes.CDLL(None).renameat2(-100, os.fsencode(old()), -100, os.fsencode(old()), 2)


BUILDING = [
    *[lambda: write("wb")] * 3,
    *[lambda: os.makedirs(new())] * 2,
    lambda: os.link(old(), new(), follow_symlinks=False),
    lambda: os.symlink(rng.choice(NAMES), new()),
]
CHANGING = [
    *BUILDING,
    *[lambda: os.replace(old(), either())] * 4,
    lambda: write("ab"),
    lambda: write("r+b"),
    lambda: write("xb"),
    lambda: os.remove(old()),
    lambda: os.rmdir(old()),
    lambda: shutil.rmtree(old()),
    lambda: shutil.copy2(old(), either()),
    lambda: os.truncate(old(), rng.choice([0, 3, 9000])),
    lambda: os.chmod(old(), rng.choice([0o500, 0o700, 0o755, 0o444])),
    lambda: os.utime(old(), (1, 1), follow_symlinks=rng.random() < 0.5),
    through_descriptor,
    through_map,
    below_descriptor,
    *([exchange, lambda: os.system("rm -rf a; echo x >> b")] if sys.argv[1] == "native" else []),
]

is_making = sys.argv[1] == "make"
for tree in sys.argv[2:]:
    if os.fork():
        os.wait()
        continue
    rng.seed(f"{tree} {is_making}")
    os.makedirs(tree, exist_ok=True)
    os.chdir(tree)
    for _ in range(40 if is_making else rng.randrange(5, 120)):
        with suppress(OSError, ValueError, IndexError):
            rng.choice(BUILDING if is_making else CHANGING)()
    os.kill(os.getpid(), signal.SIGKILL)
