"""Converts a finding's location to a path from the git root and a line, for the CI formats."""

import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchguard.model.findings import Finding, Place, Span
from torchguard.records.identity import is_fileless, portable
from torchguard.report.formats.line_hashes import LineHashes
from torchguard.report.formats.notebook_lines import lines_in_file


class RepositoryPlace(NamedTuple):
    path: str
    """From the root. Absolute for a file outside it, and a name like ``<string>`` for no file."""
    line: int
    """0 if there is none."""
    span: Span | None = None

    @property
    def is_own(self) -> bool:
        """Whether it is in the project's own files, where a host can show it."""
        return not os.path.isabs(self.path) and not is_fileless(portable(self.path))


class Repository:
    """The checkout around the working directory. Make one a report: it remembers what it reads."""

    def __init__(self) -> None:
        self.root = _root()
        self._cells = cache(lambda path: lines_in_file(_read(path)))
        self._lines = cache(lambda path: _read(path).split("\n"))
        self._hashes = cache(_line_hashes)

    def name(self, path: str) -> str:
        if is_fileless(path):
            return path or "<unknown>"
        root, absolute = os.path.join(self.root, ""), os.path.abspath(path)
        if not absolute.startswith(root):
            with suppress(ValueError):  # A NUL.
                absolute = real if (real := os.path.realpath(path)).startswith(root) else absolute
        return absolute.removeprefix(root).replace(os.sep, "/")

    def spot(self, place: Place) -> RepositoryPlace:
        if place.cell is not None:
            found = self._cells(place.path).get((place.cell, place.line), (0, None))
            return RepositoryPlace(self.name(place.path), *found)
        return RepositoryPlace(self.name(place.path), max(place.line, 0))

    def anchor(self, finding: Finding) -> tuple[RepositoryPlace, str]:
        """Where to show a finding, and its true place in words if that is another.

        One in installed code is shown at the project's nearest calling line.
        """
        own = self.spot(Place(finding.path, finding.line, cell=finding.cell))
        if finding.cell is not None:
            return own, f"cell {finding.cell}, line {finding.line}"
        if not own.is_own and finding.occurrence:
            callers = map(self.spot, reversed(finding.occurrence.stack))
            if caller := next((spot for spot in callers if spot.is_own), None):
                return caller, str(Place(portable(own.path), own.line))
        return own._replace(span=finding.span or self._recorded_span(finding)), ""

    def line_hash(self, spot: RepositoryPlace) -> str | None:
        """As GitHub has it. None for a line that the checkout lacks."""
        hashes = self._hashes(os.path.join(self.root, spot.path)) if spot.is_own else None
        return hashes.of(spot.line or 1) if hashes else None

    def _recorded_span(self, finding: Finding) -> Span | None:
        """A run records no columns. The file has them, if it still has the recorded line."""
        lines, code = self._lines(finding.path), finding.source.strip()
        if not code or not 0 < finding.line <= len(lines):
            return None
        start = lines[finding.line - 1].find(code) + 1
        return Span(start, finding.line, start + len(code)) if start else None


def _root() -> str:
    try:
        here = Path.cwd()
    except OSError:
        return os.sep
    folders = [here, *here.parents]
    roots = [folder for folder in folders if os.path.exists(folder / ".git")]
    # Where git is missing, GitHub's checkout is a plain folder.
    if workspace := os.environ.get("GITHUB_WORKSPACE"):
        roots += [folder for folder in folders if folder == Path(workspace).resolve()]
    return str(roots[0] if roots else here)


def _line_hashes(path: str) -> LineHashes | None:
    if os.path.isfile(path):
        with suppress(OSError):
            return LineHashes(Path(path).read_bytes())
    return None


def _read(path: str) -> str:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            data = file.read()
            return data.decode(json.detect_encoding(data), "replace")
    return ""
