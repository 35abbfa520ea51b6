"""Has Linux hold each system call that changes a file until we have seen it. Needs no privilege."""

import ctypes
import errno
import os
import platform
import select
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

from torchguard.repro.protocol.file_changes import PROBE, PROBE_ANSWER, WRITING, FileChange
from torchguard.repro.run.files.syscalls import BY_NUMBER, UnreachableFile, decode

if sys.platform == "linux":
    from fcntl import ioctl as _ioctl
else:
    _ioctl: Callable[..., object]  # Never called there.

_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""The kernel's name for each, and its number for seccomp()."""
_IO_URING_SETUP = 425
_NO_NEW_PRIVILEGES, _SET_MODE_FILTER = 38, 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_LOAD, _IF_EQUAL, _IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_THIS_CPU = 1
_NOTICE, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")


class ChangeJudge(Protocol):
    def allows(self, change: FileChange) -> bool: ...
    def refuse(self, path: str, cause: str) -> None: ...


@contextmanager
def filtering(listen: Callable[[int], None]) -> Iterator[Callable[[], None]]:
    """Yields what a child calls before `exec`. Its listener then goes to `listen`."""
    if sys.platform != "linux":
        raise NotImplementedError("only Linux has seccomp")
    ours, theirs = socket.socketpair()
    with ours, theirs:

        def install() -> None:
            socket.send_fds(theirs, [b"."], [_install()])

        yield install
        listen(socket.recv_fds(ours, 1, 1)[1][0])


def answer_calls(listener: int, judge: ChangeJudge) -> None:
    """Until no process is left."""
    with suppress(OSError):  # From Linux 6.6 on.
        _ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)
    while _is_calling(listener):
        _answer(listener, judge)


def why_unavailable() -> str:
    """Empty if it works here, which only trying shows: sandboxes take away parts of it."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return "this is not Linux on x86-64 or ARM64"
    trial, listeners = _Trial(), list[int]()
    code = "import posix\ntry: posix.mkdir('/')\nexcept FileExistsError: posix._exit(7)"
    with suppress(OSError, subprocess.SubprocessError), ExitStack() as stack:
        with filtering(listeners.append) as install:
            child = subprocess.Popen([sys.executable, "-ISBc", code], preexec_fn=install)
        stack.callback(child.wait)
        stack.callback(child.kill)
        stack.callback(os.close, listeners[0])
        while child.poll() is None and not trial.has_failed:
            if _is_calling(listeners[0], 5):
                _answer(listeners[0], trial)
        if child.returncode == 7 and FileChange("make", "/") in trial.heard:
            return ""
    return "this kernel or sandbox offers no seccomp notifications"


class _Trial:
    def __init__(self) -> None:
        self.heard: list[FileChange] = []
        self.has_failed = False

    def allows(self, change: FileChange) -> bool:
        self.heard.append(change)
        return True

    def refuse(self, path: str, cause: str) -> None:
        self.has_failed = True


def _is_calling(listener: int, milliseconds: int | None = None) -> bool:
    if sys.platform != "linux":
        raise NotImplementedError("only Linux has seccomp")
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    return any(events & select.POLLIN for _, events in waiting.poll(milliseconds))


def _answer(listener: int, judge: ChangeJudge) -> None:
    """A call that is not allowed is never answered."""
    with suppress(FileNotFoundError, InterruptedError):  # A signal has ended the call.
        _ioctl(listener, _RECEIVE, notice := bytearray(_NOTICE.size))
        key, thread, _, number, machine, _, *values = _NOTICE.unpack(notice)
        if (error := _judge(judge, thread, machine, number, values)) is not None:
            _ioctl(listener, _SEND, _ANSWER.pack(key, 0, -error, 0 if error else _CONTINUE))


def _judge(
    judge: ChangeJudge, thread: int, machine: int, number: int, values: list[int]
) -> int | None:
    """The error that the call is to fail with, 0 to let it go on, or None to hold it."""
    who = f"/proc/{thread}/exe"
    try:
        if machine != _MACHINES[platform.machine()][0]:
            raise OSError(errno.ENOEXEC, "it is a 32-bit program")
        change = decode(thread, BY_NUMBER[number], values)
    except (FileNotFoundError, NotADirectoryError, ProcessLookupError):
        return 0  # A descriptor or a folder that is not there, or a thread that is gone.
    except UnreachableFile as error:
        judge.refuse(str(error), "it lies in a container; run torchguard inside that")
        return None
    except OSError as error:
        with suppress(OSError):
            who = os.readlink(who)
        judge.refuse(who, f"what this program writes cannot be seen: {error.strerror}")
        return None
    if change and change.path == PROBE:
        return PROBE_ANSWER
    return 0 if change is None or judge.allows(change) else None


def _install() -> int:
    program, libc, word = _program(), ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(_NO_NEW_PRIVILEGES, *map(word, (1, 0, 0, 0)))
    # From Linux 5.19 on, a signal need not make a held call fail.
    for flags in (_NEW_LISTENER | _SPEC_ALLOW | _WAIT_KILLABLE, _NEW_LISTENER | _SPEC_ALLOW):
        given = _MACHINES[platform.machine()][1], _SET_MODE_FILTER, flags
        if (listener := int(libc.syscall(*map(word, given), header))) >= 0:
            return listener
    raise OSError(ctypes.get_errno(), "seccomp")


def _program() -> list[tuple[int, int, int, int]]:
    """In classic BPF. Opening for reading is decided in the kernel, and so costs little."""
    notify, allow = (_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _MACHINES[platform.machine()][0]), notify]
    # What goes through io_uring is not heard. Its users are used to doing without, as in Docker.
    program += [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, 1, _IO_URING_SETUP)]
    program += [(_RETURN, 0, 0, _ERRNO | errno.ENOSYS)]
    for number, call in BY_NUMBER.items():
        then = [notify]
        if "o" in call.arguments:
            flags = 16 + 8 * call.arguments.index("o")
            then = [(_LOAD, 0, 0, flags), (_IF_ANY, 0, 1, WRITING), notify, allow]
        program += [(_IF_EQUAL, 0, len(then), number), *then]
    return [*program, allow]
