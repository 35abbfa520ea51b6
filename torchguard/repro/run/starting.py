"""Starts a user's command, with the guard in each of its Pythons."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from torchguard.guard import KNOWN_VARIABLE, STARTED_VARIABLE, TRACE_VARIABLE, VARIABLE, boot
from torchguard.guard.inheritance import Inheritance
from torchguard.model.config_file import MODE_VARIABLE
from torchguard.model.errors import ToolError
from torchguard.process.launch import has_pth_file
from torchguard.repro.protocol.trace import Plan

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_LENT = ("torchguard", "wrapt", "typing_extensions")
"""What the guard imports, beside torch."""


def guarded_environment(
    handed_down: Inheritance, started: str, known: str, plan: Plan | None
) -> dict[str, str]:
    variables = {
        **os.environ,
        VARIABLE: handed_down.to_text(),
        STARTED_VARIABLE: started,
        KNOWN_VARIABLE: known,
        MODE_VARIABLE: str(handed_down.mode),
    }
    if plan:
        variables[TRACE_VARIABLE] = plan.to_text()
    # A limit on steps must hold in another Python too, as under `uv run`.
    if plan or not has_pth_file():
        stand_in = os.path.join(os.path.dirname(boot.__file__), "path")
        paths = filter(None, (stand_in, os.environ.get("PYTHONPATH")))
        variables["PYTHONPATH"] = os.pathsep.join(paths)
        variables["TORCHGUARD_LENT"] = os.pathsep.join(map(_lent, _LENT))
    return variables


def _lent(name: str) -> str:
    """The module's path, less any suffix, for sitecustomize.py."""
    spec = find_spec(name)
    origin = spec.origin if spec and spec.origin else ""
    return os.path.splitext(origin)[0].removesuffix(f"{os.sep}__init__")


@contextmanager
def handling_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """For each signal that is sent to end a job, or to warn it."""
    with ExitStack() as handlers:
        for name in _FORWARDED:
            number = getattr(signal, name, None)
            # One that is ignored, as under nohup, stays so for the command.
            if number is not None and signal.getsignal(number) != signal.SIG_IGN:
                handlers.callback(signal.signal, number, signal.signal(number, handler))
        yield


def start(
    command: list[str], environment: dict[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    if sys.platform == "win32":
        # Windows looks beside this interpreter before PATH, and so past a virtual environment.
        options["executable"] = shutil.which(command[0])
        if options.pop("start_new_session", False):
            options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    try:
        return subprocess.Popen(command, env=environment, **options)
    except OSError as error:
        raise _cannot_run(command[0], error.errno or 0) from None


def check_startable(command: list[str]) -> None:
    if shutil.which(program := command[0]) is None:
        is_there = os.path.dirname(program) and os.path.exists(program)
        raise _cannot_run(program, errno.EACCES if is_there else errno.ENOENT)


def _cannot_run(program: str, code: int) -> ToolError:
    reason = "no such command" if code == errno.ENOENT else os.strerror(code)
    if program.endswith(".py") and os.path.isfile(program):
        reason += f"; write: python {program}"
    return ToolError(f"cannot run {program}: {reason}")
