"""Linux's system calls that change files, and what each is about to change."""

import errno
import os
import platform
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from torchguard.repro.protocol.file_changes import Action, FileChange, is_kept

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
_O_NOFOLLOW: int = getattr(os, "O_NOFOLLOW", 0)  # Windows imports this module too.
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_PAGE, _MOST_LINKS, _AF_UNIX = 4096, 40, 1


class Syscall(NamedTuple):
    x86_64: int
    aarch64: int | None
    action: Action | Literal["truncate"]
    arguments: str
    """d: a folder's descriptor, for the next path. p: a path whose last link is followed.
    l: one whose is not. f: a file's descriptor. o: flags of `open`. h: a pointer to those.
    a: AT_ flags. r: RENAME_ flags. n: a length. s: a socket's address. -: of no interest."""


SYSCALLS = {
    "open": Syscall(2, None, "open", "po"),
    "creat": Syscall(85, None, "open", "p"),
    "openat": Syscall(257, 56, "open", "dpo"),
    "openat2": Syscall(437, 437, "open", "dph"),
    "truncate": Syscall(76, 45, "truncate", "pn"),
    "ftruncate": Syscall(77, 46, "truncate", "f"),
    "fallocate": Syscall(285, 47, "truncate", "f"),
    "mkdir": Syscall(83, None, "make", "l"),
    "mkdirat": Syscall(258, 34, "make", "dl"),
    "mknod": Syscall(133, None, "make", "l"),
    "mknodat": Syscall(259, 33, "make", "dl"),
    "symlink": Syscall(88, None, "make", "-l"),
    "symlinkat": Syscall(266, 36, "make", "-dl"),
    "bind": Syscall(49, 200, "make", "-s"),
    "link": Syscall(86, None, "link", "ll"),
    "linkat": Syscall(265, 37, "link", "dldla"),
    "unlink": Syscall(87, None, "remove", "l"),
    "unlinkat": Syscall(263, 35, "remove", "dl"),
    "rmdir": Syscall(84, None, "remove", "l"),
    "rename": Syscall(82, None, "rename", "ll"),
    "renameat": Syscall(264, 38, "rename", "dldl"),
    "renameat2": Syscall(316, 276, "rename", "dldlr"),
    "chmod": Syscall(90, None, "status", "p"),
    "fchmod": Syscall(91, 52, "status", "f"),
    "fchmodat": Syscall(268, 53, "status", "dp"),
    "fchmodat2": Syscall(452, 452, "status", "dp-a"),
    "chown": Syscall(92, None, "status", "p"),
    "fchown": Syscall(93, 55, "status", "f"),
    "lchown": Syscall(94, None, "status", "l"),
    "fchownat": Syscall(260, 54, "status", "dp--a"),
    "utime": Syscall(132, None, "status", "p"),
    "utimes": Syscall(235, None, "status", "p"),
    "futimesat": Syscall(261, None, "status", "dp"),
    "utimensat": Syscall(280, 88, "status", "dp-a"),
    "setxattr": Syscall(188, 5, "status", "p"),
    "lsetxattr": Syscall(189, 6, "status", "l"),
    "fsetxattr": Syscall(190, 7, "status", "f"),
    "setxattrat": Syscall(463, 463, "status", "dpa"),
    "removexattr": Syscall(197, 14, "status", "p"),
    "lremovexattr": Syscall(198, 15, "status", "l"),
    "fremovexattr": Syscall(199, 16, "status", "f"),
    "removexattrat": Syscall(466, 466, "status", "dpa"),
}
BY_NUMBER: dict[int, Syscall] = {
    number: call
    for call in SYSCALLS.values()
    if (number := getattr(call, platform.machine(), None)) is not None
}


class UnreachableFile(Exception):
    """The path, which does not name the same file for us."""


def decode(thread: int, call: Syscall, values: Sequence[int]) -> FileChange | None:
    """None if it can change no file. Raises OSError if the thread's memory cannot be read."""
    given = dict(zip(call.arguments, values, strict=False))
    action: Action = "open" if call.action == "truncate" else call.action
    flags = 0
    if call.action == "truncate":
        flags = os.O_WRONLY | (os.O_TRUNC if given.get("n") == 0 else 0)
    elif "h" in given:
        (flags,) = struct.unpack("Q", _read(thread, given["h"], 8))
    elif action == "open":
        flags = given.get("o", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) & 0xFFFFFFFF
    is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    stops = is_exclusive or flags & _O_NOFOLLOW or given.get("a", 0) & _AT_SYMLINK_NOFOLLOW
    paths: list[str] = []
    folder, inode = _AT_FDCWD, None
    for letter, value in zip(call.arguments, values, strict=False):
        if letter in "df":
            folder = (value + 2**31) % 2**32 - 2**31
        if letter not in "plfs":
            continue
        if letter == "s":
            name = _socket_path(thread, value, values[2])
        else:
            name = _text(thread, value) if value and letter != "f" else ""
        if name:
            asked = not paths and given.get("a", 0) & _AT_SYMLINK_FOLLOW
            paths.append(
                _resolve(thread, folder, name, bool(asked or (letter == "p" and not stops)))
            )
        elif folder == _AT_FDCWD:
            return None
        else:
            found = os.stat(link := f"/proc/{thread}/fd/{folder}")
            paths.append(os.readlink(link))
            inode = None if action == "link" else (found.st_dev, found.st_ino)
    if given.get("r", 0) & _RENAME_EXCHANGE:
        action = "exchange"
    elif given.get("r", 0) & _RENAME_NOREPLACE and os.path.lexists(paths[1]):
        return None
    return FileChange(action, paths[0], "".join(paths[1:]), flags, inode)


def _read(thread: int, address: int, size: int) -> bytes:
    if sys.platform != "linux":
        raise NotImplementedError("only Linux has seccomp")
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address % 2**56)  # The top byte may be a tag.
    except OSError as error:
        if error.errno == errno.EIO:
            return bytes(size)  # A bad address, for which the call itself will fail.
        raise
    finally:
        os.close(memory)


def _text(thread: int, address: int) -> str:
    return os.fsdecode(_read(thread, address, _PAGE).partition(b"\0")[0])


def _socket_path(thread: int, address: int, size: int) -> str:
    data = _read(thread, address, min(size, _PAGE))
    is_local = data[:2] == struct.pack("H", _AF_UNIX)
    return os.fsdecode(data[2:].partition(b"\0")[0]) if is_local else ""


def _resolve(thread: int, folder: int, name: str, follows: bool) -> str:
    """As `realpath` in that thread, whose /proc/self, and so /dev/stdout, is not ours."""
    proc = f"/proc/{thread}"
    start = "root" if name[0] == "/" else "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
    path, parts, links = os.readlink(f"{proc}/{start}"), name.rstrip("/").split("/")[::-1], 0
    while parts:
        if (part := parts.pop()) in ("", ".", ".."):
            path = os.path.dirname(path) if part == ".." else path
            continue
        path = f"{path.rstrip('/')}/{part}"
        if path in ("/proc/self", "/proc/thread-self"):
            path = proc
        elif (parts or follows) and links < _MOST_LINKS:
            with suppress(OSError):
                link = os.readlink(path)
                path, links = "/" if link[0] == "/" else os.path.dirname(path), links + 1
                parts += link.rstrip("/").split("/")[::-1]
    if os.readlink(f"{proc}/ns/mnt") != os.readlink("/proc/self/ns/mnt") and not is_kept(path, []):
        theirs = os.stat(os.path.dirname(f"{proc}/{start}/{name.strip('/')}"))
        with suppress(OSError):
            if os.path.samestat(theirs, os.stat(os.path.dirname(path))):
                return path
        if not _is_mounted(theirs.st_dev):
            raise FileNotFoundError  # A container's own file system ends with it.
        raise UnreachableFile(path)
    return path


def _is_mounted(device: int) -> bool:
    if sys.platform != "linux":
        raise NotImplementedError("only Linux has seccomp")
    with open("/proc/self/mountinfo", "rb") as mounts:
        wanted = f"{os.major(device)}:{os.minor(device)}".encode()
        return any(line.split()[2] == wanted for line in mounts)
