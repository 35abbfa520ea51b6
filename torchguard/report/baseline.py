"""A baseline: the findings that a project has accepted for now.

An entry names a file, a rule and the text of the line, so it holds when lines move.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from torchguard.model.encoding import saved_encoding
from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding
from torchguard.report.events import Damaged, field
from torchguard.report.result import Comparison

VERSION = 1

Coverage: TypeAlias = Callable[[str, str], bool]
"""Whether a run would have found this rule in the file at this absolute path."""


class Key(NamedTuple):
    path: str
    """Relative to the baseline's folder."""
    rule: str
    source: str


@dataclass(frozen=True)
class Baseline:
    path: str
    entries: Counter[Key]

    def compare(
        self, findings: Iterable[Finding], covers: Coverage
    ) -> tuple[tuple[Finding, ...], Comparison]:
        """The findings that are new, and the count of the others."""
        left = self.entries.copy()
        new = []
        for finding in sorted(findings, key=lambda f: (f.path, f.cell or 0, f.line)):
            if left[key := self._key(finding)] > 0:
                left[key] -= 1
            else:
                new.append(finding)
        fixed = sum(count for key, count in left.items() if self._is_settled(key, covers))
        return tuple(new), Comparison(known=self.entries.total() - left.total(), fixed=fixed)

    def updated(self, findings: Iterable[Finding], covers: Coverage) -> "Baseline":
        """Holds `findings`, and keeps the entries about which the run could say nothing."""
        kept = {k: count for k, count in self.entries.items() if not self._is_settled(k, covers)}
        return Baseline(self.path, Counter(kept) | Counter(map(self._key, findings)))

    def to_text(self) -> str:
        """An entry a line, sorted, so that it reads and merges well."""
        rows = (json.dumps(k._asdict() | {"count": n}) for k, n in sorted(self.entries.items()))
        body = ",\n".join(f"    {row}" for row in rows)
        findings = f"[\n{body}\n  ]" if body else "[]"
        return f'{{\n  "version": {VERSION},\n  "findings": {findings}\n}}\n'

    @property
    def _folder(self) -> str:
        return os.path.realpath(os.path.dirname(os.path.abspath(self.path)))

    def _key(self, finding: Finding) -> Key:
        folder, name = os.path.split(finding.path)
        path = os.path.relpath(os.path.join(os.path.realpath(folder), name), self._folder)
        return Key(path.replace(os.sep, "/"), finding.rule, _code_of(finding.source))

    def _is_settled(self, key: Key, covers: Coverage) -> bool:
        path = os.path.normpath(os.path.join(self._folder, key.path))
        return covers(path, key.rule) or not os.path.exists(path)


def load_baseline(path: str, *, may_be_missing: bool = False) -> Baseline:
    """Raises ToolError."""
    try:
        with open(path, "rb") as file:
            data = file.read()
        return Baseline(path, _entries(json.loads(data.decode(saved_encoding(data))), path))
    except FileNotFoundError:
        if may_be_missing:
            return Baseline(path, Counter())
        raise ToolError(f"there is no baseline {path}; --update-baseline makes one") from None
    except OSError as error:
        raise ToolError(f"cannot read the baseline {path}: {error.strerror}") from None
    except (ValueError, RecursionError, Damaged) as error:
        raise ToolError(
            f"{path} is not a valid baseline: {error}. Mend it, or delete it and make a new one"
        ) from None


def _entries(document: object, path: str) -> Counter[Key]:
    version = field(document, "version", int)
    if version > VERSION:
        raise ToolError(
            f"{path} is in baseline format {version}; this torchguard reads format {VERSION},"
            " so upgrade it"
        )
    entries: Counter[Key] = Counter()
    for entry in field(document, "findings", list):
        file, rule, source = (field(entry, name, str) for name in Key._fields)
        entries[Key(file.replace("\\", "/"), rule, _code_of(source))] += field(entry, "count", int)
    return +entries


def _code_of(source: str) -> str:
    """A line without what formatters and reviewers change: indent, spacing, quotes and comment."""
    code = re.sub(r"\s+#.*", "", source.strip().partition("\n")[0])
    return " ".join(code.replace('"', "'").split())
