"""A baseline: the findings that a project has accepted for now.

An entry names a file, a rule and the text of the line, so it holds when lines move. One that a run
found also names the program, since nothing but a run of that program can tell that it is fixed.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, NotRequired, TypedDict

from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding
from torchguard.records.identity import code_of, is_fileless, portable, resolved

VERSION = 1


class _Entry(TypedDict):
    path: str
    rule: str
    source: str
    program: NotRequired[str]
    count: int


class _Document(TypedDict):
    findings: list[_Entry]


class BaselineKey(NamedTuple):
    path: str
    """Relative to the baseline's folder."""
    rule: str
    source: str
    program: str = ""
    """Empty for what `check` found."""


def _key_of(path: str, rule: str, source: str, program: str) -> BaselineKey:
    return BaselineKey(path.replace("\\", "/"), rule, code_of(source), program)


class Coverage(NamedTuple):
    """Who looked for findings, and how thoroughly."""

    would_find: Callable[[str, str], bool]
    """Whether the rule would have been found in the file at this absolute path."""
    program: str = ""
    """What was run; empty for `check`."""


@dataclass(frozen=True)
class Baseline:
    path: str
    entries: Counter[BaselineKey]
    applies_to: Callable[[str], bool] = lambda path: True
    """In a repository of several projects, each file has the baseline of its own settings."""

    def of_file(self, path: str) -> "Baseline":
        """The part that bears on what `check` finds in one file."""
        return replace(self, entries=self._static_by_file.get(self._relative(path), Counter()))

    def unlisted(self, findings: Sequence[Finding], coverage: Coverage) -> set[int]:
        """The indexes of the findings that it does not accept. Earlier twins are accepted first."""
        left: Counter[BaselineKey] = Counter()
        for key, count in self.entries.items():
            # A run's entry may outlive its line, and must not hide the line's return from `check`.
            if coverage.program or not key.program:
                place = key._replace(program=coverage.program)
                left[place] = max(left[place], count)
        new = set()
        for index, finding in enumerate(findings):
            left[key := self._key(finding, coverage)] -= 1
            if left[key] < 0 or not self.applies_to(finding.path):
                new.add(index)
        return new

    def fixed(self, findings: Iterable[Finding], coverage: Coverage) -> int:
        absent = self.entries - self._keys(findings, coverage)
        return sum(count for key, count in absent.items() if self._is_settled(key, coverage))

    def updated(self, findings: Iterable[Finding], coverage: Coverage) -> "Baseline":
        """Holds `findings`, and keeps the entries about which the run could say nothing."""
        kept = {k: count for k, count in self.entries.items() if not self._is_settled(k, coverage)}
        return replace(self, entries=Counter(kept) | self._keys(findings, coverage))

    def lines(self) -> list[tuple[str, str, str]]:
        """The path, rule and code of each entry, as the guard looks them up."""
        return [
            (path if is_fileless(path) else self._absolute(path), rule, code)
            for path, rule, code, _ in self.entries
        ]

    def to_text(self) -> str:
        """An entry a line, sorted, so that it reads and merges well."""
        body = ",\n".join(f"    {_row(key, count)}" for key, count in sorted(self.entries.items()))
        findings = f"[\n{body}\n  ]" if body else "[]"
        return f'{{\n  "version": {VERSION},\n  "findings": {findings}\n}}\n'

    @cached_property
    def _static_by_file(self) -> dict[str, Counter[BaselineKey]]:
        files: dict[str, Counter[BaselineKey]] = defaultdict(Counter)
        for key, count in self.entries.items():
            if not key.program:
                files[key.path][key] = count
        return files

    @cached_property
    def _folder(self) -> str:
        return os.path.realpath(os.path.dirname(os.path.abspath(self.path)))

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._folder, path))

    def _keys(self, findings: Iterable[Finding], coverage: Coverage) -> Counter[BaselineKey]:
        return Counter(
            self._key(finding, coverage) for finding in findings if self.applies_to(finding.path)
        )

    def _key(self, finding: Finding, coverage: Coverage) -> BaselineKey:
        path = portable(finding.path) if coverage.program else finding.path
        return _key_of(self._relative(path), finding.rule, finding.source, coverage.program)

    def _relative(self, path: str) -> str:
        if not is_fileless(path):
            with suppress(ValueError):  # A NUL, or another drive.
                path = os.path.relpath(resolved(path), self._folder)
        return path.replace("\\", "/")

    def _is_settled(self, key: BaselineKey, coverage: Coverage) -> bool:
        if bool(key.program) != bool(coverage.program):
            return False
        path = self._absolute(key.path)
        if key.program == coverage.program and coverage.would_find(path, key.rule):
            return True
        # A record may be read on a machine that has only the project's own files.
        is_elsewhere = key.program and (is_fileless(key.path) or key.path.startswith("../"))
        return not is_elsewhere and not os.path.exists(path)


def load_baseline(path: str, *, may_be_missing: bool = False) -> Baseline:
    """Raises ToolError."""
    # Not at the top: pytest's guarded process uses `Baseline`, and must not import msgspec.
    from torchguard.records.json_lines import Damaged, refuse_newer, validate

    try:
        with open(path, "rb") as file:
            document = json.loads(file.read())
        refuse_newer(document, path, "baseline", VERSION)
        return Baseline(path, _entries(validate(document, _Document)["findings"]))
    except FileNotFoundError:
        if may_be_missing:
            return Baseline(path, Counter())
        raise ToolError(
            f"there is no baseline {path}; --update-baseline makes one,"
            " given to torchguard check or torchguard report"
        ) from None
    except OSError as error:
        raise ToolError(f"cannot read the baseline {path}: {error.strerror}") from None
    except (ValueError, RecursionError, Damaged) as error:
        raise ToolError(
            f"{path} is not a valid baseline: {error}. Mend it, or delete it and make a new one"
        ) from None


def _entries(rows: list[_Entry]) -> Counter[BaselineKey]:
    entries: Counter[BaselineKey] = Counter()
    for row in rows:
        key = _key_of(row["path"], row["rule"], row["source"], row.get("program", ""))
        entries[key] += row["count"]
    return +entries


def _row(key: BaselineKey, count: int) -> str:
    row = key._asdict() | {"count": count}
    if not key.program:
        del row["program"]
    return json.dumps(row)
