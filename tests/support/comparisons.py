"""Programs for `torchguard repro`, and ways to start it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

# Importing torch takes seconds, so most of these programs write their own traces.
STAND_IN = """
    import json, os, sys, time

    plan = json.loads(os.environ["TORCHGUARD_TRACE"])
    parent = json.loads(os.environ["TORCHGUARD_INHERITED"])
    folder = os.path.join(parent["folder"], parent["run"])

    def write(event, **fields):
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/{os.getpid()}.trace", "a") as file:
            print(json.dumps({"event": event, **fields}), file=file)

    def train(values=range(10**6), initial="start", rank=None, world=None, after=lambda: None):
        write("trace", version=1, time=time.time(), host=os.uname().nodename, pid=os.getpid(),
              argv=sys.argv, cwd=os.getcwd(), rank=rank, world=world, **plan)
        for number, value in enumerate(values, 1):
            first = {"initial": {"digest": initial}} if number == 1 else {}
            write("step", unit="optimizer", number=number, time=time.time(), optimizer=0,
                  parameters={"digest": str(value)}, generators={}, **first)
            if number == plan["steps"]:
                write("end", reason="limit")
                time.sleep(600)
            after()
        write("end", reason="exit")
"""
COUNTING = "echo >> runs; python main.py"
TRAINING = """
    import torch

    def train(steps=10**9, batches=None, wrap=lambda net: net):
        torch.manual_seed(0)
        net = wrap(torch.nn.Linear(2, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(steps):
            for batch in batches or [torch.ones(2, 2)]:
                net(batch).sum().backward()
                optimizer.step()
"""


NOTEBOOKS = ("runs", "saved", "memory", "plans", "lists", "threads", "ready", "seen")
"""Files in which the programs tell the tests what happened. They are not undone."""
KEEP = [word for name in NOTEBOOKS for word in ("--keep", name)]


def survivors(project):
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if os.readlink(f"/proc/{name}/cwd") == str(project.root):
                found.append(int(name))
    return found


@pytest.fixture
def comparing(project):
    yield project.write({"stand_in.py": STAND_IN, "training.py": TRAINING})
    left = survivors(project)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert left == []


def repro(project, *options, script=COUNTING, through=(), **more):
    ours = ("torchguard", "repro", "--format", "json", *KEEP, *options)
    done = project.run(*through, *ours, "--", "sh", "-c", script, **more)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert done.returncode == ("same", "different", "unknown").index(result["verdict"]), done.stderr
    return result | {"stderr": done.stderr}


def start(project, *arguments, command=(sys.executable, "main.py"), **options):
    command = [sys.executable, "-m", "torchguard", *arguments, "--", *command]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("TORCHGUARD_")}
    return subprocess.Popen(command, cwd=project.root, env=inherited | {"TERM": "xterm"}, **options)


def wait_until(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def snapshot(root, skipped=(".torchguard", "__pycache__", *NOTEBOOKS)):
    """All that must be as it was: bytes, times, modes, links, and which names share a file."""
    found, first_names = {}, {}
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in skipped)
        for name in sorted({*folders, *files} - {*skipped}):
            status = os.lstat(path := os.path.join(folder, name))
            if os.path.islink(path):
                content = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    content = (
                        file.read(),
                        status.st_nlink,
                        first_names.setdefault(status.st_ino, path),
                    )
            else:
                content = None
            found[os.path.relpath(path, root)] = content, status.st_mode, status.st_mtime_ns
    return found


_WITHOUT_SECCOMP = """
import ctypes, os, platform, struct, sys
number = {"x86_64": 317, "aarch64": 277}[platform.machine()]
rows = (0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows))
libc, word = ctypes.CDLL(None), ctypes.c_ulong
libc.prctl(38, *map(word, (1, 0, 0, 0)))
libc.prctl(22, word(2), struct.pack("HP", len(rows), ctypes.addressof(code)))
os.execvp(sys.argv[1], sys.argv[1:])
"""
WITHOUT_SECCOMP = (sys.executable, "-c", _WITHOUT_SECCOMP)
"""Runs a command in a sandbox whose kernel says that it has no seccomp(), as old ones do."""
