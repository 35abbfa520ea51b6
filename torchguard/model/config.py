"""The ``[tool.torchguard]`` settings: which rules apply to a file, and who may set global state."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.rules.registry import RULES
from torchguard.process.unpatched import os

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Mode: TypeAlias = Literal["block", "warn", "off"]


@dataclass(frozen=True)
class Config:
    root: str
    """The folder that patterns are relative to."""
    path: str | None = None
    """The file that the settings came from."""
    mode: Mode = "block"
    strict: bool = False
    select: frozenset[str] | None = None
    ignore: frozenset[str] = frozenset()
    owners: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    per_file_ignores: dict[str, frozenset[str]] = field(default_factory=dict)
    flags: dict[Switch, Value] = field(default_factory=dict)
    baseline: str | None = None
    """The absolute path of the file of accepted findings."""
    scripts: tuple[str, ...] = ()
    """The ``module:function`` targets of ``[project.scripts]``."""

    def rules_for(self, path: str) -> frozenset[str]:
        """The rules that apply to the file at `path`."""
        if self.excludes(path):
            return frozenset()
        rules = frozenset(RULES if self.select is None else self.select) - self.ignore
        for pattern, ignored in self.per_file_ignores.items():
            if self._matches((pattern,), path):
                rules -= ignored
        return rules

    def static_rules_for(self, path: str) -> frozenset[str]:
        """A strict rule is among them under `strict`, or when `select` names it."""
        strict_too = self.strict or self.select is not None
        levels = ("default", "strict") if strict_too else ("default",)
        return frozenset(rule for rule in self.rules_for(path) if RULES[rule].static in levels)

    def excludes(self, path: str) -> bool:
        """Give a folder with a trailing separator."""
        return self._matches(self.exclude, path)

    def lists_owner(self, module: str, qualname: str = "") -> bool:
        """Whether `owners` covers the function `qualname` of `module`, or else its top level."""
        return any(owner_covers(entry, module, qualname) for entry in self.owners)

    def cache_key(self) -> dict[str, Any]:
        """All that can change a static result, as JSON-ready data for cache keys."""
        return {
            "root": self.root,
            "strict": self.strict,
            "select": None if self.select is None else sorted(self.select),
            "ignore": sorted(self.ignore),
            "owners": list(self.owners),
            "exclude": list(self.exclude),
            "per-file-ignores": {key: sorted(ids) for key, ids in self.per_file_ignores.items()},
            "scripts": list(self.scripts),
        }

    def _matches(self, patterns: tuple[str, ...], path: str) -> bool:
        root, absolute = os.path.join(self.root, ""), os.path.abspath(path)
        if not patterns or not absolute.startswith(root):
            return False
        folder_mark = "/" if path.endswith(("/", os.sep)) else ""
        return compile_patterns(patterns).match_file(absolute[len(root) :] + folder_mark)


def owner_covers(entry: str, module: str, qualname: str) -> bool:
    """``pkg.*`` includes ``pkg``; ``module:name`` includes what is defined inside `name`."""
    modules, _, function = entry.partition(":")
    if not (fnmatchcase(module, modules) or f"{module}.*" == modules):
        return False
    name = qualname.replace(".<locals>", "")
    return not function or fnmatchcase(name, function) or fnmatchcase(name, f"{function}.*")


@cache
def compile_patterns(patterns: tuple[str, ...]) -> "GitIgnoreSpec":
    """Raises ValueError for a pattern that .gitignore syntax does not allow."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns)
    except re.error as error:
        raise ValueError(f"invalid pattern in {list(patterns)}: {error.msg}") from None
