"""Runs a command so that whoever started us can treat this process as if it were the command."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from torchguard.model.errors import ToolError

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_ENDING_QUIETLY = ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGALRM")


def supervise(command: list[str], environment: dict[str, str]) -> int:
    """The command's status; negative for a signal. Raises ToolError if it cannot be started."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _shares_keyboard()):
            child.send_signal(number)

    with handling_signals(forward):
        child = start(command, environment, close_fds=False)
        for number in early:
            # Windows can send no other.
            child.send_signal(signal.SIGTERM if sys.platform == "win32" else number)
        return _wait(child)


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


def _wait(child: subprocess.Popen[bytes]) -> int:
    """Where the system names a signal's sender, `kill -INT` can be told from Ctrl-C."""
    if sys.platform != "linux":
        return child.wait()
    awaited = {signal.SIGCHLD, *(getattr(signal, name) for name in _FROM_KEYBOARD)}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        while (status := child.poll()) is None:
            # With a time limit, since no SIGCHLD comes if our own parent had it ignored.
            sent = signal.sigtimedwait(awaited, 1)
            if sent and sent.si_signo != signal.SIGCHLD and sent.si_code <= 0:
                child.send_signal(sent.si_signo)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return status


def end_like(status: int) -> int:
    """Die of the signal that ended the command, so that a shell's loop stops at Ctrl-C."""
    if status >= 0:
        # Windows gives a crash's status without a sign, and `sys.exit` needs one.
        return status if status < 2**31 else status - 2**32
    is_quiet = any(getattr(signal, name, None) == -status for name in _ENDING_QUIETLY)
    if is_quiet and sys.platform != "win32":
        sys.stderr.flush()
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return 128 - status


def _shares_keyboard() -> bool:
    """Whether the terminal has sent the key's signal to the command too."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _cannot_run(program: str, code: int) -> ToolError:
    reason = "no such command" if code == errno.ENOENT else os.strerror(code)
    if program.endswith(".py") and os.path.isfile(program):
        reason += f"; write: python {program}"
    return ToolError(f"cannot run {program}: {reason}")
