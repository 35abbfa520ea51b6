"""Runs a child command, forwards signals to it, and exits the way that it did."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from torchguard.repro.run.starting import handling_signals, start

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
