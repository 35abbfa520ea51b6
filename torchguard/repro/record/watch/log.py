"""Writes the close watch's file, and knows where in the program each event happens."""

import threading
from itertools import count
from types import CodeType, FrameType

import torch

from torchguard.guard.attribution.call_sites import site_of
from torchguard.guard.attribution.frames import CodeKind, kind_of_code
from torchguard.guard.attribution.notebook_cells import path_of
from torchguard.guard.attribution.source.parsing import source_of
from torchguard.guard.inheritance import inherited, is_fork_server
from torchguard.process import line_files
from torchguard.process.unpatched import os
from torchguard.repro.protocol import watch
from torchguard.repro.protocol.watch import EntryKind, Read, Sign
from torchguard.repro.record.modules import LiveModules
from torchguard.torch_state.private.modules import CALL_CODE

_LIBRARIES = (CodeKind.INSTALLED, CodeKind.TORCH)
_FRAMES_KEPT = 12
_TEXT_LIMIT = 300


class _Running(threading.local):
    def __init__(self, line: int | None) -> None:
        self.line = line


class WatchLog:
    """Each row goes to the disk at once, since the process will be killed."""

    def __init__(self, folder: str, host: str, modules: LiveModules) -> None:
        self.count = 0
        self.running = _Running(None)
        self.origins: dict[str, CodeKind] = {}
        self._folder, self._host = folder, host
        self._numbers = count(1)
        self._sites: dict[tuple[object, ...], int] = {}
        self._codes: list[CodeType] = []
        self._modules = modules
        self._path = ""
        self._descriptor = -1
        self._inode: tuple[float, ...] = ()
        self._inherits = 0
        spawned = inherited().spawned
        self._starter = spawned.parent if spawned else 0
        self._begin_process()

    def forked(self) -> None:
        self._path, self._inherits = "", next(self._numbers)
        if not is_fork_server():
            self._starter = 0
        self._begin_process()

    def _begin_process(self) -> None:
        """What runs outside any line of the user's belongs to one that stands for the process."""
        self.running.line = None
        self.process_line = self.add("line", watch.PROCESS, None, {}, {})
        self.running = _Running(self.process_line)

    def add(
        self,
        kind: EntryKind,
        name: str,
        site: int | None,
        reads: dict[str, Read],
        writes: dict[str, str | None],
        signs: dict[Sign, int] | None = None,
        under: int | None = None,
    ) -> int:
        number = self.count = next(self._numbers)
        parent = self.running.line
        self._write(("event", number, kind, name, site, parent, under, reads, writes, signs or {}))
        return number

    def wrote(self, line: int, writes: dict[str, str | None]) -> None:
        self._write(("wrote", line, writes))

    def fields(self, site: int, fields: list[watch.WatchedField]) -> None:
        self._write(("fields", site, fields))

    def slept(self) -> None:
        self._write((watch.SLEPT,))

    def displaced(self) -> None:
        self._write((watch.DISPLACED,))

    def origin(self, frame: FrameType) -> CodeKind:
        """The entry point's own package is the user's, even if it is installed."""
        filename = frame.f_code.co_filename
        if (origin := self.origins.get(filename)) is None:
            origin = kind_of_code(filename)
            if origin is CodeKind.INSTALLED and not site_of(frame).is_installed:
                origin = CodeKind.USER
            elif origin is CodeKind.USER and not source_of(frame.f_code, frame.f_globals):
                origin = CodeKind.STANDARD_LIBRARY  # Generated, as a dataclass's methods are.
            elif str(frame.f_globals.get("__name__")).startswith("torch."):
                origin = CodeKind.TORCH  # What inductor has written.
            self.origins[filename] = origin
        return origin

    def is_users_own(self, frame: FrameType) -> bool:
        return self.origin(frame) is CodeKind.USER

    def site(self, frame: FrameType | None, line: int | None = None) -> int:
        """The user's innermost line at or above `frame`, with the libraries' frames below it."""
        below: list[FrameType] = []
        module = self._running_module(frame)
        while frame is not None:
            origin = self.origins.get(frame.f_code.co_filename) or self.origin(frame)
            if origin is CodeKind.USER:
                break
            if origin in _LIBRARIES:
                below.append(frame)
            frame = frame.f_back
        place = frame and (frame.f_code.co_filename, line or frame.f_lineno)
        key = place, module, *[(id(each.f_code), each.f_lasti) for each in below]
        if key not in self._sites:
            self._codes += [each.f_code for each in below]  # So that no id is used again.
            self._sites[key] = self._describe(frame, line, below)
            if module:
                self._write(("module", self._sites[key], module))
        return self._sites[key]

    def _running_module(self, frame: FrameType | None) -> watch.RunningModule | None:
        """The innermost one at or above `frame`."""
        while frame is not None and frame.f_code is not CALL_CODE:
            frame = frame.f_back
        if frame is None:
            return None
        module = frame.f_locals["self"]
        name, kind = self._modules.name_of(module), type(module).__name__
        is_training = vars(module).get("training") is True
        name = "" if name.partition("#")[0] == kind else name
        return watch.RunningModule(name, kind, is_training, torch.is_grad_enabled())

    def _describe(self, frame: FrameType | None, line: int | None, below: list[FrameType]) -> int:
        below = sorted(below, key=lambda each: self.origin(each) is CodeKind.TORCH)[:_FRAMES_KEPT]
        library = [(f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_qualname) for f in below]
        site = watch.WatchedSite(next(self._numbers), "", 0, "", "", library)
        if frame is not None:
            code, line = frame.f_code, line or frame.f_lineno or 0
            source = source_of(code, frame.f_globals)
            text = source.line(line).strip()[:_TEXT_LIMIT] if source else ""
            path = path_of(code.co_filename)
            site = site._replace(path=path, line=line, function=code.co_qualname, text=text)
        self._write(("site", *site))
        return site.number

    def _write(self, row: object) -> None:
        if not self._path:
            self._begin_file()
        elif not self._holds_file():
            self._open()
        # It stays open: a row comes for each operation, and on a network disk a close is slow.
        line_files.write_all(self._descriptor, line_files.as_lines([row], compact=True))

    def _holds_file(self) -> bool:
        """The program may have closed the descriptor, and opened a file of its own in its place."""
        try:
            return os.fstat(self._descriptor)[1:3] == self._inode
        except OSError:
            return False

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._inode = os.fstat(self._descriptor)[1:3]

    def _begin_file(self) -> None:
        header: watch.WatchHeader = {
            "event": "watch",
            "version": watch.VERSION,
            "host": self._host,
            "pid": os.getpid(),
            "parent": os.getppid(),
            "starter": self._starter or os.getppid(),
            "inherits": self._inherits,
        }
        self._path = os.path.join(self._folder, line_files.new_name(watch.SUFFIX))
        line_files.replace(self._path, line_files.as_lines([header]))
        self._open()
