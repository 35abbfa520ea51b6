import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from torchguard.records.runs import latest_run
from torchguard.report.merging import read_runs

MARK = re.compile(r"# (blocked|warned): ([\w-]+)$")
IMPORTS_DYNAMO = re.compile(
    r"optim\.[A-Z]\w*\(|torch\.compile\b|import torch\._dynamo|DistributedDataParallel\("
    r"|\bcheckpoint\("
)
HERE = Path(__file__).parent


@dataclass
class Outcome:
    root: Path
    status: int
    stdout: str
    stderr: str

    @property
    def was_guarded(self):
        # Not through `events`, since some tests leave a record's last line cut short.
        files = self.root.glob(".torchguard/*/*.jsonl")
        return any('"event": "guarding"' in file.read_text() for file in files)

    @property
    def findings(self):
        """Having none proves something only if the guard was on."""
        assert self.was_guarded, f"the guard was never on\n{self.stderr}"
        return read_runs([latest_run(str(self.root / ".torchguard"))]).findings

    def events(self, kind):
        files = sorted(self.root.glob(".torchguard/*/*.jsonl"))
        events = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        return [event for event in events if event["event"] == kind]

    def check(self, status=0):
        """The findings are exactly those marked `# blocked: RULE` or `# warned: RULE`."""
        assert self.status == status, self.stderr
        assert "internal error" not in self.stderr
        expected = {
            (path.relative_to(self.root).as_posix(), number, match[2], match[1] == "blocked")
            for path in self.root.rglob("*.py")
            for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1)
            if (match := MARK.search(line))
        }
        found = {
            (os.path.relpath(f.path, self.root), f.line, f.rule, f.occurrence.blocked)
            for f in self.findings
        }
        assert found == expected, self.stderr
        return self

    def check_unguarded(self, status=0):
        """The guard was off, or never came to hook torch."""
        assert self.status == status, self.stderr
        assert "internal error" not in self.stderr
        assert not self.was_guarded and not self.events("finding")
        return self


@contextmanager
def forking(*modules, **variables):
    """Yields a function that runs a folder's main.py, forked after torch and `modules`.

    Its attribute `commands` is a folder with a `python` that is forked likewise.
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("TORCHGUARD_")}
    env |= {"TORCHGUARD_LEASE": " " * 1024, **variables}  # Room for that of a fork.
    pipe = subprocess.PIPE
    # Not below pytest's folder, whose path may be too long for a socket.
    with tempfile.TemporaryDirectory() as commands, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := os.path.join(commands, "socket"))
        listener.listen()
        client = shlex.join([sys.executable, "-IS", str(HERE / "forked_python.py"), address])
        (python := Path(commands, "python")).write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        python.chmod(0o755)
        descriptor = listener.fileno()
        command = [sys.executable, str(HERE / "forkserver.py"), str(descriptor), *modules]
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=env, pass_fds=[descriptor]
        ) as server:
            listener.close()

            def run(root, env):
                logs = {name: str(root / f"{name}.txt") for name in ("stdout", "stderr")}
                request = {"folder": str(root), "env": env, **logs}
                print(json.dumps(request), file=server.stdin, flush=True)
                status = int(server.stdout.readline())
                return Outcome(root, status, *(Path(log).read_text() for log in logs.values()))

            run.commands = commands
            yield run


@pytest.fixture(scope="session")
def forkserver():
    with forking() as run:
        yield run


@pytest.fixture(scope="session")
def dynamo_forkserver():
    with forking("torch._dynamo") as run:
        yield run


@pytest.fixture
def forked(project, request):
    """Run main.py with torch already imported, which takes a tenth of the time of `fresh`.

    A program that would spend seconds on importing dynamo finds that imported too, unless the test
    says `dynamo=False`.
    """

    def run(main, files=None, env=None, dynamo=None):
        files = {"main.py": main, **(files or {})}
        if dynamo is None:
            dynamo = any(IMPORTS_DYNAMO.search(str(text)) for text in files.values())
        server = request.getfixturevalue("dynamo_forkserver" if dynamo else "forkserver")
        return server(project.write(files).root, env or {})

    return run


@pytest.fixture
def preloaded(project, dynamo_forkserver):
    """The project, in whose commands `python SCRIPT` starts with torch and dynamo imported.

    It serves `torchguard run` and `repro`, to which it is like a rank that a daemon starts: hooks
    protect its files, and not seccomp. It gets no signal, and all runs have the same hash seed.
    """
    project.path.insert(0, dynamo_forkserver.commands)
    return project


@pytest.fixture
def fresh(project):
    """Run main.py, or another command, in a new interpreter."""

    def run(main, files=None, env=None, command=("python", "main.py"), **options):
        done = project.write({"main.py": main, **(files or {})}).run(*command, env=env, **options)
        return Outcome(project.root, done.returncode, done.stdout, done.stderr)

    return run
