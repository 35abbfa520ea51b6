"""Announces this process's changes to files, where seccomp does not already hear them.

It sees Python's own calls, sqlite3, torch and safetensors, and no other native code.
"""

import os as patched_os  # noqa: TID251  # The program's own is the one to change.
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import reduce, wraps
from types import ModuleType
from typing import Any, NoReturn

from torchguard.process.launch import host_name
from torchguard.process.torch_import import after_import, after_torch
from torchguard.process.unpatched import json, open, os
from torchguard.repro.protocol import file_changes
from torchguard.repro.protocol.file_changes import WRITING, Action, FileChange, Protection

_EVENTS: dict[str, tuple[Action, bool, tuple[tuple[int, int | None], ...]]] = {
    "os.mkdir": ("make", False, ((0, 2),)),
    "os.symlink": ("make", False, ((1, 2),)),
    "os.link": ("link", False, ((0, 2), (1, 3))),
    "os.remove": ("remove", False, ((0, 1),)),
    "os.rmdir": ("remove", False, ((0, 1),)),
    "os.rename": ("rename", False, ((0, 2), (1, 3))),
    "os.chmod": ("status", True, ((0, 2),)),
    "os.chown": ("status", True, ((0, 3),)),
    "os.utime": ("status", True, ((0, 3),)),
    "os.setxattr": ("status", True, ((0, None),)),
    "os.removexattr": ("status", True, ((0, None),)),
    "os.truncate": ("open", True, ((0, None),)),
}
"""Whether a last link is followed, and the arguments that are each path and its `dir_fd`."""
_REPLACING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_SQLITE_FILES = ("", "-journal", "-wal", "-shm")


def install() -> None:
    if (text := os.environ.get(file_changes.PROTECTION_VARIABLE)) and not _is_under_seccomp():
        _FileHooks(Protection(*json.loads(text))).install()


def _is_under_seccomp() -> bool:
    try:
        os.rmdir(file_changes.PROBE)
    except OSError as error:
        return error.errno == file_changes.PROBE_ANSWER
    return False


class _Opening(threading.local):
    folder: int | None = None
    """The `dir_fd` of the `os.open` that is running, which its audit event leaves out."""


class _FileHooks:
    def __init__(self, protection: Protection) -> None:
        from socket import socket

        self._protection, self._socket, self._opening = protection, socket, _Opening()
        self._is_reachable = protection.host == host_name() and self._is_allowed(None)

    def install(self) -> None:
        sys.addaudithook(self._audit)
        self._wrap_open()
        after_torch(self._wrap_torch)
        after_import("safetensors", lambda: self._wrap_safetensors(sys.modules["safetensors"]))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if (flags := arguments[2]) & WRITING and not isinstance(arguments[0], int):
                follows = not flags & (os.O_EXCL | getattr(os, "O_NOFOLLOW", 0))
                self._announce("open", follows, [(arguments[0], self._opening.folder)], flags)
        elif event in _EVENTS:
            action, follows, indices = _EVENTS[event]
            names = [(arguments[name], folder and arguments[folder]) for name, folder in indices]
            self._announce(action, follows, names, os.O_WRONLY)
            if action == "status":  # The event does not say whether a link is followed.
                self._announce(action, False, names, 0)
        elif event == "sqlite3.connect":
            name = os.fsdecode(arguments[0])
            if name.startswith("file:"):
                from urllib.parse import unquote, urlsplit

                name = "" if "mode=ro" in name else unquote(urlsplit(name).path)
            for suffix in _SQLITE_FILES if name not in ("", ":memory:") else ():
                path = os.path.realpath(name) + suffix
                self._announce("open", True, [(path, None)], os.O_RDWR | os.O_CREAT)

    def _announce(
        self, action: Action, follows: bool, names: list[tuple[Any, int | None]], flags: int
    ) -> None:
        try:
            paths = [_resolved(name, folder, follows) for name, folder in names]
            found = os.fstat(names[0][0]) if isinstance(names[0][0], int) else None
        except (OSError, TypeError, ValueError):
            return  # The call itself will fail.
        if all(file_changes.is_kept(path, self._protection.kept) for path in paths):
            return
        inode = (found.st_dev, found.st_ino) if found else None
        change = FileChange(action, paths[0], "".join(paths[1:]), flags, inode)
        if self._is_reachable:
            if not self._is_allowed(change):
                self._end(f"{change.path} cannot be protected: torchguard does not answer")
        elif action not in ("make", "link") and (old := next(filter(self._is_old, paths), None)):
            self._end(
                f"{old} cannot be protected: it is changed on {host_name()}, out of torchguard's"
                " reach; run torchguard there, with one machine"
            )

    def _is_old(self, path: str) -> bool:
        if file_changes.is_bytecode(path) or file_changes.is_kept(path, self._protection.kept):
            return False
        with suppress(OSError):
            return os.lstat(path).st_mtime < self._protection.since
        return False

    def _is_allowed(self, change: FileChange | None) -> bool:
        # A connection each: threads and forks share none, and the program may close descriptors.
        with suppress(OSError), self._socket() as connection:
            connection.settimeout(None)
            connection.connect(("127.0.0.1", self._protection.port))
            connection.sendall(json.dumps([self._protection.token, change]).encode() + b"\n")
            return connection.recv(1) == b"y"
        return False

    def _end(self, reason: str) -> NoReturn:
        with suppress(OSError), open(self._protection.refusal, "ab") as file:
            file.write(os.fsencode(reason) + b"\n")
        os._exit(1)

    def _wrap_open(self) -> None:
        original, opening = os.open, self._opening

        @wraps(original)
        def open_(*args: Any, dir_fd: int | None = None, **kwargs: Any) -> int:
            opening.folder = dir_fd
            try:
                return original(*args, dir_fd=dir_fd, **kwargs)
            finally:
                opening.folder = None

        open_.__module__ = "os"  # Where pickle looks for it.
        if original in os.supports_dir_fd:
            os.supports_dir_fd.add(open_)
        patched_os.open = open_

    def _wrap_torch(self) -> None:
        from torchguard.torch_state.private.files import NATIVE_WRITERS

        for path in NATIVE_WRITERS:
            *owners, name = path.split(".")
            with suppress(AttributeError):
                owner = reduce(getattr, owners, sys.modules["torch"])
                setattr(owner, name, self._announcing(getattr(owner, name)))

    def _wrap_safetensors(self, module: ModuleType) -> None:
        if original := getattr(module, "serialize_file", None):
            vars(module)["serialize_file"] = self._announcing(original)

    def _announcing(self, writer: Callable[..., Any]) -> Callable[..., Any]:
        """For a function whose second argument may be a path."""

        def write(*args: Any, **kwargs: Any) -> Any:
            name = args[1] if args[1:] else kwargs.get("filename")
            if isinstance(name, str | os.PathLike):
                self._announce("open", True, [(name, None)], _REPLACING)
            return writer(*args, **kwargs)

        return write


def _resolved(name: Any, folder: int | None, follows: bool) -> str:
    if isinstance(name, int):
        return _descriptor_path(name)
    path = os.fsdecode(name)
    if folder is not None and folder >= 0:
        path = os.path.join(_descriptor_path(folder), path)
    above, last = os.path.split(path.rstrip(os.sep))
    if follows or last in ("", ".", ".."):
        return str(os.path.realpath(path))
    return str(os.path.join(os.path.realpath(above), last))


def _descriptor_path(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")
