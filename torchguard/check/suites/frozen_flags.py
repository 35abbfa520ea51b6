"""Follows a test suite's imports, in pytest's order, to a `disable_global_flags()`."""

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property

from torchguard.analysis.project.summarize import is_freeze
from torchguard.analysis.state.frozen_flags import frozen_by, in_words
from torchguard.check.decoding import BadSource
from torchguard.check.search_paths import SearchPathView
from torchguard.check.suites.collection import group
from torchguard.check.suites.references import ParsedFile, References
from torchguard.check.suites.run_by_tests import RunByTests
from torchguard.check.workspace import Workspace
from torchguard.model.findings import Place


class ProjectSuites:
    def __init__(
        self,
        workspace: Workspace,
        project: str,
        tests: list[str],
        locate: Callable[[str], tuple[SearchPathView, str]],
        import_line: Callable[[str, str], int],
    ) -> None:
        """`locate` gives a file's view and module; `import_line` where a file imports a module."""
        self._workspace = workspace
        self._parse = cache(lambda path: ParsedFile(path, self._read(path) or "", *locate(path)))
        self._mentions = cache(lambda suite: References(suite.members, self._read, self._parse))
        groups = group(project, tests, self._read)
        suites = (_SuiteImports(files, locate, import_line) for files in groups)
        self._frozen = [suite for suite in suites if suite.places]

    def freeze_at(self, path: str, line: int) -> tuple[Place, ...]:
        """Where a suite freezes the flags, if its tests then run the write on this line."""
        for suite in self._frozen:
            if path in suite.members:
                file, reach = (
                    self._parse(path),
                    RunByTests(self._mentions(suite), suite.loaded_frozen),
                )
                # The innermost comes last.
                statements = (node for node in reversed(file.nodes) if isinstance(node, ast.stmt))
                statement = next((s for s in statements if s.lineno <= line <= _end(s)), None)
                with suppress(RecursionError):  # Too long a chain of calls shows nothing.
                    if statement and reach.runs(file, statement):
                        return suite.places
        return ()

    def _read(self, path: str) -> str | None:
        """Through the workspace, so that the cache knows of the file, or of its absence."""
        with suppress(BadSource):
            return self._workspace.source(path).code
        return None


class _SuiteImports:
    def __init__(
        self,
        tests: list[str],
        locate: Callable[[str], tuple[SearchPathView, str]],
        import_line: Callable[[str, str], int],
    ) -> None:
        self._import_line = import_line
        self._tests = {test: locate(test) for test in tests}
        self.places: tuple[Place, ...] = ()
        self.loaded_frozen: dict[str, bool] = {}
        """For each file that collection imports: whether the freeze comes first."""
        for test, (view, module) in self._tests.items():
            self._load(view, module, test)

    @cached_property
    def members(self) -> set[str]:
        """With what is only imported inside a function."""
        names = {
            (view, n) for view, module in self._tests.values() for n in view.all_imports(module)
        }
        return {path for view, name in names if (path := view.path_of(name))} | {*self._tests}

    def _load(self, view: SearchPathView, module: str, test: str) -> None:
        stack: list[tuple[str, Iterator[str]]] = [("", iter([module]))]
        while stack:
            step = next(stack[-1][1], None)
            if step is None:
                stack.pop()
            elif is_freeze(step):
                chain = [name for name, _ in stack[2:]]
                self.places = self.places or self._describe(view, test, module, chain, step)
            elif (path := view.path_of(step)) and path not in self.loaded_frozen:
                self.loaded_frozen[path] = bool(self.places)
                summary = view.summary(step)
                stack.append((step, iter(summary.runs if summary else ())))

    def _describe(
        self, view: SearchPathView, test: str, module: str, chain: list[str], freeze: str
    ) -> tuple[Place, ...]:
        last = view.summary(chain[-1] if chain else module)
        assert last
        words = frozen_by([*map(in_words, (*chain, freeze))], " for the whole test suite")
        if not chain:
            return (Place(test, last.freeze_line, words),)
        final = Place(last.path, last.freeze_line, frozen_by([in_words(freeze)]))
        return Place(test, self._import_line(test, chain[0]), words), final


def _end(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno
