"""Groups a project's test files into the suites that pytest collects together."""

import configparser
import os
import shlex
import tomllib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache

from torchguard.check.discovery import lies_in, upwards
from torchguard.model.idioms import is_conftest

# In pytest's order, with the sections that it reads. Its own files count even when empty.
_SETTINGS = {
    "pytest.toml": ("pytest",),
    ".pytest.toml": ("pytest",),
    "pytest.ini": ("pytest",),
    ".pytest.ini": ("pytest",),
    "pyproject.toml": ("tool.pytest.ini_options", "tool.pytest"),
    "tox.ini": ("pytest",),
    "setup.cfg": ("tool:pytest",),
}


def group(project: str, tests: list[str], read: Callable[[str], str | None]) -> list[list[str]]:
    """Each suite's files in pytest's order. `read` gives a file's text, if there is one."""

    @cache
    def settings(folder: str) -> tuple[str, list[str]]:
        """The folder whose settings hold in `folder`, and its ``testpaths``."""
        patterns = _testpaths(folder, read)
        if patterns is None and folder != project and lies_in(folder, project):
            return settings(os.path.dirname(folder))
        # pytest collects everything if they name nothing.
        names_some = any(_is_named(test, folder, patterns or []) for test in tests)
        return folder, patterns if patterns and names_some else []

    conftests = set(filter(is_conftest, tests))
    suites: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for test in set(tests) - conftests or conftests:
        folder = os.path.dirname(test)
        root, patterns = settings(folder)
        inside = not patterns or _is_named(test, root, patterns)
        above = {os.path.join(parent, "conftest.py") for parent in upwards(folder)}
        suites[root if inside else folder, inside] |= {test, *(above & conftests)}
    return [sorted(files, key=_collection_order) for _, files in sorted(suites.items())]


def _testpaths(folder: str, read: Callable[[str], str | None]) -> list[str] | None:
    """None if `folder` has no settings of pytest's that can be read."""
    for name, sections in _SETTINGS.items():
        if (text := read(os.path.join(folder, name))) is None:
            continue
        with suppress(ValueError, TypeError, configparser.Error):
            for section in sections:
                if (table := _section(name, text, section)) is not None:
                    value = table.get("testpaths", [])
                    return list(map(str, value if type(value) is list else shlex.split(str(value))))
            if "pytest" in name:
                return []
    return None


def _section(name: str, text: str, section: str) -> dict[str, object] | None:
    if name.endswith(".toml"):
        table = tomllib.loads(text)
        for key in section.split("."):
            if not isinstance(inner := table.get(key), dict):
                return None
            table = inner
        return table
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return dict(parser[section]) if parser.has_section(section) else None


def _is_named(path: str, root: str, patterns: list[str]) -> bool:
    parts = os.path.relpath(path, root).split(os.sep)
    relative = (os.path.relpath(os.path.join(root, pattern), root) for pattern in patterns)
    return any(p == os.curdir or _starts_like(parts, p.split(os.sep)) for p in relative)


def _starts_like(parts: list[str], pattern: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return any(_starts_like(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _starts_like(parts[1:], pattern[1:])


def _collection_order(path: str) -> list[str]:
    """A folder's conftest.py comes before all else in it."""
    return (os.path.join(os.path.dirname(path), "") if is_conftest(path) else path).split(os.sep)
