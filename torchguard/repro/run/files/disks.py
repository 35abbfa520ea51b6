"""Moving a file aside without a copy, and copying one without filling its holes."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_CHUNK = 1 << 22


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def is_one_mount(folder: str, other: str) -> bool:
    """Whether a file can be renamed from one folder into the other."""
    if os.stat(folder).st_dev != os.stat(other).st_dev:
        return False
    # Two mounts of one disk have the same number. Linux compares them before it looks for a file.
    nothing = f".torchguard-{os.getpid()}-nothing"
    try:
        os.rename(os.path.join(folder, nothing), os.path.join(other, nothing))
    except OSError as error:
        return error.errno != errno.EXDEV
    return True


def highest_writable(folder: str) -> str:
    """On the same mount. A program is least likely to list, move or remove that one."""
    for above in map(str, reversed(Path(folder).parents)):
        if os.access(above, os.W_OK) and is_one_mount(above, folder):
            return above
    return folder


def copy_file(path: str, copy: str, check: Callable[[], None] = lambda: None) -> None:
    """`copy` appears whole or not at all. `check` may raise to give up."""
    draft = f"{copy}.part"
    try:
        with open(path, "rb", buffering=0) as source, open(draft, "wb") as output:
            for start in data_chunks(source):
                check()
                output.seek(start)
                output.write(chunk_at(source, start))
            output.truncate(source.seek(0, os.SEEK_END))
        os.rename(draft, copy)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def data_chunks(file: BinaryIO) -> Iterator[int]:
    """Where each chunk begins that is not all holes. A database may be a terabyte of them."""
    start, size = 0, file.seek(0, os.SEEK_END)
    while start < size:
        if hasattr(os, "SEEK_DATA"):
            try:
                start = file.seek(start, os.SEEK_DATA) // _CHUNK * _CHUNK
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
        yield start
        start += _CHUNK


def chunk_at(file: BinaryIO, start: int) -> bytes:
    file.seek(start)
    return file.read(_CHUNK)
