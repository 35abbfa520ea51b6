"""Runs the static checks on each file, and reuses cached results that are still valid."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from torchguard.analysis.cache_inputs import conftest_places
from torchguard.analysis.diagnostics import Diagnostic
from torchguard.analysis.run import check_module
from torchguard.analysis.tree.parsing import TOO_DEEP
from torchguard.check.cache import Cache, digest_of
from torchguard.check.decoding import BadSource, own_fault
from torchguard.check.findings import findings_in, problem_in
from torchguard.check.module_names import ModuleLayout
from torchguard.check.outlines import ModuleFile, Outlines, manual_gc
from torchguard.check.project_usage import ProjectUsage
from torchguard.check.search_paths import ProjectQuestions, RecordingProject, SearchPathView
from torchguard.check.suites.frozen_flags import ProjectSuites
from torchguard.check.workspace import CheckOutcome, Workspace
from torchguard.model.errors import ToolError
from torchguard.model.findings import Place
from torchguard.model.idioms import is_test_file


def check_files(
    workspace: Workspace,
    layout: ModuleLayout,
    paths: list[str],
    store: Cache,
    advance: Callable[[], None],
) -> CheckOutcome:
    with manual_gc():
        stored = store.load("files")
        summaries, launches, outcomes = (
            {path: entry for path, entry in stored.get(part, {}).items() if path in layout.files}
            for part in ("summaries", "launches", "outcomes")
        )
        engine = _Engine(workspace, layout, Outlines(workspace, summaries), launches, outcomes)
        total = engine.run(paths, advance)
        store.save("files", {"summaries": summaries, "launches": launches, "outcomes": outcomes})
    return total


class _Engine:
    def __init__(
        self,
        workspace: Workspace,
        layout: ModuleLayout,
        outlines: Outlines,
        launches: dict[str, Any],
        outcomes: dict[str, Any],
    ) -> None:
        self._workspace = workspace
        self._layout = layout
        self._outlines = outlines
        self._outcomes = outcomes
        self._view = cache(self._make_view)
        self._locate = cache(self._find_view)
        self._usage = ProjectUsage(workspace, outlines, self._locate, launches)
        self._suite = cache(self._load_suite)

    def run(self, paths: list[str], advance: Callable[[], None]) -> CheckOutcome:
        units = [ModuleFile(path, self._locate(path)[1]) for path in paths]
        counted: set[ModuleFile] = set()

        # Most of a file's time goes into reading it, which an importer may bring forward.
        def count(unit: ModuleFile) -> None:
            if unit not in counted:
                counted.add(unit)
                advance()

        self._outlines.expect(units, count)
        total = CheckOutcome()
        for unit in units:
            try:
                total.add(self._outcome(unit))
            except ToolError:
                raise
            except Exception as error:
                total.problems.append(problem_in(unit.path, None, own_fault(error)))
            self._outlines.release(unit)
            count(unit)
        return total

    def _outcome(self, unit: ModuleFile) -> CheckOutcome:
        entry = self._outcomes.get(unit.path)
        if entry and entry["key"] == self._key(unit, entry["questions"]):
            return CheckOutcome.from_json(entry["outcome"])
        view = self._locate(unit.path)[0]
        project = RecordingProject(view, unit.module, self._around(unit.path))
        outcome, questions = self._check(unit, project), project.questions()
        key = self._key(unit, questions)
        self._outcomes[unit.path] = {"key": key, "questions": questions, "outcome": outcome}
        return outcome

    def _key(self, unit: ModuleFile, questions: list[str]) -> str:
        """The cache key: all that a file's outcome depends on."""
        (path, module), workspace = unit, self._workspace
        view, around = self._locate(path)[0], self._around(path)
        return digest_of(
            module,
            workspace.digest(path),
            workspace.config(path).cache_key(),
            os.path.isfile(os.path.join(os.path.dirname(path), "__init__.py")),
            self._alias_words_used(path, view.words_in_reach(module)),
            [view.answer(question, around) for question in questions],
        )

    def _alias_words_used(self, path: str, words: set[str]) -> bool:
        code = self._workspace.code(path) if words else ""
        return any(word in code for word in words)

    def _check(self, unit: ModuleFile, project: RecordingProject) -> CheckOutcome:
        path, source = unit.path, None
        rules = self._workspace.config(path).static_rules_for(path)
        try:
            source = self._workspace.source(path)
            found = self._diagnose(unit, project)
            lines = source.code.split("\n") if found else []
            # The native parser miscounts the columns of other text.
            if not all((lines[d.line - 1] + lines[d.end_line - 1]).isascii() for d in found):
                with suppress(BadSource):
                    found = self._diagnose(unit, project, native=False)
        except BadSource as error:
            return CheckOutcome(problems=[problem_in(path, source, error)])
        problems = [problem_in(path, source, error) for error in source.bad_cells]
        return CheckOutcome(findings_in(path, source, found, rules), problems)

    def _diagnose(
        self, unit: ModuleFile, project: RecordingProject, *, native: bool = True
    ) -> list[Diagnostic]:
        outline = self._outlines.outline(unit, project.alias_words, native=native)
        try:
            return check_module(outline, project, self._workspace.config(unit.path))
        except RecursionError:
            raise BadSource(f"cannot be checked: {TOO_DEEP}") from None

    def _make_view(self, search_path: tuple[str, ...]) -> SearchPathView:
        outer = self._view(search_path[1:]) if len(search_path) > 1 else None
        return SearchPathView(search_path, outer, self._layout, self._outlines)

    def _find_view(self, path: str) -> tuple[SearchPathView, str]:
        workspace = self._workspace
        module, search_path = self._layout.identify(path, workspace.config(path), workspace.code)
        return self._view(search_path), module

    def _around(self, path: str) -> ProjectQuestions:
        return ProjectQuestions(
            partial(self._suite_freeze, path),
            partial(self._conftests, path),
            partial(self._usage.is_imported, path),
            partial(self._usage.launched, path),
        )

    def _conftests(self, path: str) -> list[tuple[SearchPathView, str]]:
        return [self._locate(p) for p in conftest_places(path) if p in self._layout.files]

    def _suite_freeze(self, path: str, line: int) -> tuple[Place, ...]:
        return self._suite(self._layout.project_of(os.path.dirname(path))).freeze_at(path, line)

    def _load_suite(self, project: str) -> ProjectSuites:
        tests = [
            path
            for path in filter(is_test_file, self._layout.files)
            if self._layout.project_of(os.path.dirname(path)) == project
            and not self._workspace.config(path).excludes(path)
        ]
        return ProjectSuites(self._workspace, project, tests, self._locate, self._import_line)

    def _import_line(self, path: str, module: str) -> int:
        """The first line, where it is the file's own package that is imported."""
        outline = self._outlines.outline(ModuleFile(path, self._locate(path)[1]))
        return next((site.line for site in outline.imports if module in site.modules), 1)
