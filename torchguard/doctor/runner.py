"""Runs the doctor's self-tests in a child process, and in a new one after a crash or hang."""

import os
import signal
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from torchguard.doctor import results
from torchguard.doctor.results import GROUPS, ProbeResult, ProbeStatus
from torchguard.model.errors import ToolError

PATIENCE = 180
"""Seconds for the start, and for each probe. torch can take minutes to load from a network disk."""

_TIME_TO_CLEAN_UP = 30
_LONGEST_TMPDIR = 64
_HERE = Path(__file__).resolve().parent


def run_probes(groups: Sequence[str] = GROUPS, patience: float = PATIENCE) -> Iterator[ProbeResult]:
    """Each result as it comes. Raises ToolError if the probes cannot run at all."""
    for module, name in (("torch", "PyTorch"), ("wrapt", "wrapt")):
        if find_spec(module) is None:
            raise ToolError(f"{name} is not installed for {sys.executable}")
    try:
        with tempfile.TemporaryDirectory(prefix="doctor-", ignore_cleanup_errors=True) as folder:
            yield from _ProbeRunner(Path(folder).resolve(), groups, patience).run()
    except OSError as error:
        raise ToolError(f"cannot run the probes in a temporary folder: {error}") from None


class _ProbeRunner:
    def __init__(self, folder: Path, groups: Sequence[str], patience: float) -> None:
        self._folder = folder
        self._patience = patience
        self._log = folder / "results.jsonl"
        self._output = folder / "output.txt"
        self._command = [sys.executable, "-m", "probes", str(self._log), *groups]
        self._seen: list[ProbeResult] = []

    def run(self) -> Iterator[ProbeResult]:
        self._lay_out_project()
        while True:
            seen_before = len(self._seen)
            child = self._start()
            try:
                yield from self._follow(child)
                status = child.poll()
            finally:
                _end(child)
            last = self._seen[-1] if len(self._seen) > seen_before else None
            if last == results.END:
                return
            if last is None or last.status is not ProbeStatus.BEGUN:
                raise ToolError(f"cannot run a guarded program: {self._how_it_ended(status)}")
            yield replace(last, status=ProbeStatus.FAILS, reason=self._how_it_ended(status))

    def _lay_out_project(self) -> None:
        # The guard trusts code in its own folder, so only a copy is judged as a user's would be.
        (self._folder / "probes").mkdir()
        for source in (_HERE / "probes").glob("*.py"):
            (self._folder / "probes" / source.name).write_bytes(source.read_bytes())
        # This ends the search for a configuration.
        (self._folder / "pyproject.toml").write_text("[tool.torchguard]\n")
        self._log.touch()

    def _start(self) -> "subprocess.Popen[bytes]":
        with self._output.open("wb") as output:
            return subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=_environment(self._folder) | _room_for_sockets(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _follow(self, child: "subprocess.Popen[bytes]") -> Iterator[ProbeResult]:
        """Until the child ends, or has been silent for too long."""
        deadline = time.monotonic() + PATIENCE
        while True:
            has_ended = child.poll() is not None
            for result in results.read(self._log)[len(self._seen) :]:
                self._seen.append(result)
                if result.status is not ProbeStatus.BEGUN:
                    yield result
                patience = _TIME_TO_CLEAN_UP if result == results.END else self._patience
                deadline = time.monotonic() + patience
            if has_ended or time.monotonic() > deadline:
                return
            time.sleep(0.05)

    def _how_it_ended(self, status: int | None) -> str:
        if status is None:
            return f"no answer in {self._patience:g} s"
        if status < 0:
            return f"the process was killed by signal {-status} ({signal.strsignal(-status)})"
        last_words = self._output.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"the process ended with status {status}: {last_words}".removesuffix(": ")


def _room_for_sockets() -> dict[str, str]:
    """Under a long TMPDIR, multiprocessing cannot name its sockets, which is no fault of a hook."""
    is_too_long = len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TMPDIR
    return {"TMPDIR": "/tmp"} if is_too_long and os.access("/tmp", os.W_OK) else {}


def _environment(folder: Path) -> dict[str, str]:
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TORCHGUARD_") and name != "PYTHONWARNINGS"
    }
    paths = [str(folder), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    home = _HERE.parents[1]
    # A bare checkout. An installed copy is found anyway, and must not come before Python's own.
    if home not in [Path(p).resolve() for p in (*site.getsitepackages(), site.USER_SITE) if p]:
        paths.append(str(home))
    return {**variables, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths))}


def _end(child: "subprocess.Popen[bytes]") -> None:
    """Stop the child and whatever it started."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    # A process that is stuck in a driver cannot be killed.
    with suppress(subprocess.TimeoutExpired):
        child.wait(10)
