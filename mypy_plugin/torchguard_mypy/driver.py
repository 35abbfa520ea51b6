"""Runs the analysis on the modules of one mypy build, as mypy comes to each."""

import os

from mypy.nodes import MypyFile
from mypy.options import Options
from mypy.plugin import CheckerPluginInterface
from mypy.util import decode_python_encoding

from torchguard.analysis.checks import needs_function_bodies
from torchguard.analysis.diagnostics import Diagnostic
from torchguard.analysis.project.summarize import summarize
from torchguard.analysis.project.summary import ModuleSummary
from torchguard.analysis.run import check_module
from torchguard.analysis.silencing import silencing_line
from torchguard.analysis.tree.imports import dependencies
from torchguard.analysis.tree.outline import Outline
from torchguard.analysis.tree.syntax import MARKER
from torchguard.analysis.tree.unknown_syntax import require_known
from torchguard.analysis.tree.walk import outline_module
from torchguard.model.rules.ignores import inline_ignores
from torchguard_mypy import error_codes, error_messages, internals
from torchguard_mypy.baseline_filter import not_accepted
from torchguard_mypy.build_project import BuildProject
from torchguard_mypy.cache_keys import CacheKeys, is_installed
from torchguard_mypy.import_digests import ImportDigests


class Driver:
    """Makes a fault in the analysis of one file an error in that file.

    What its methods do raise comes from mypy's internals.
    """

    def __init__(
        self,
        analyzer: internals.Analyzer,
        trees: dict[str, MypyFile],
        options: Options,
        keys: CacheKeys,
    ) -> None:
        self._analyzer = analyzer
        self._trees = trees
        self._options = options
        self._keys = keys
        self._outlines: dict[str, Outline] = {}
        self._unread: dict[str, ModuleSummary] = {}
        """The summaries made in this run, by their text, which then need not be parsed."""
        self._faults: dict[str, str] = {}
        self._is_silent: dict[str, bool] = {}
        self._skipped: MypyFile | None = None
        self.forget()

    def forget(self) -> None:
        self._project = BuildProject(self._read_summary, self._trees, self._keys)
        self._digests = ImportDigests(self._project)

    def begin_module(self) -> None:
        """Outline the module that mypy is analysing, unless that is done."""
        tree = self._analyzer.current_module()
        if not (tree is None or tree is self._skipped or MARKER in tree.names):
            self._begin(tree)

    def _begin(self, tree: MypyFile) -> None:
        analyzer, name, installed = self._analyzer, tree.fullname, is_installed(tree.path)
        # What torch and torchguard do is known as data.
        package = name.partition(".")[0]
        if tree.is_stub or package == "torchguard" or (installed and package == "torch"):
            self._skipped = tree
            return
        if not analyzer.add_marker(tree):
            return
        if self._project.has_read(name):
            self.forget()
        self._faults.pop(name, None)
        silent = installed or internals.is_wholly_ignored(tree) or analyzer.drops_bodies(tree)
        self._is_silent[name] = silent
        try:
            summary = self._outline(tree, installed=installed, silent=silent)
        except Exception as error:
            self._outlines.pop(name, None)
            self._faults[name] = error_messages.unchecked(tree.path, error)
        else:
            analyzer.store(tree, internals.SUMMARY, summary)

    def finish_module(self, checker: CheckerPluginInterface) -> None:
        """Report on the module that mypy is starting to type-check."""
        tree = internals.checked_module(checker)
        name, outline = tree.fullname, self._outlines.pop(tree.fullname, None)
        fault = self._faults.pop(name, None)
        summary = self._project.summary(name)
        uses = set(summary.uses) if summary else dependencies(tree)
        digest, diagnostics = "", []
        try:
            digest = self._digests.of(name)
            if outline:
                found = check_module(outline, self._project, self._keys.config(tree.path))
                diagnostics = _not_ignored(found, outline) if found else []
                diagnostics = not_accepted(diagnostics, outline, self._keys.baseline(tree.path))
                _release(outline)
        except Exception as error:
            fault = fault or error_messages.unchecked(tree.path, error)
            self.forget()
        self._analyzer.store(tree, internals.DIGEST, digest)
        if self._options.fine_grained_incremental or self._options.cache_fine_grained:
            internals.recheck_on_change(tree, uses)
            for other in filter(None, map(self._trees.get, uses)):
                if other.is_stub and not is_installed(other.path):
                    internals.recheck_on_hash_change(tree, other)
        for diagnostic in diagnostics:
            _report(checker, diagnostic)
        self._tell(checker, tree, fault, uses)

    def _tell(
        self, checker: CheckerPluginInterface, tree: MypyFile, fault: str | None, uses: set[str]
    ) -> None:
        """Reports a fault. mypy hides a silenced module's errors, so its importers report those."""
        imported = filter(None, map(self._trees.get, sorted(uses)))
        handed_on = (internals.stored(other, internals.FAULT) for other in imported)
        if not (fault := fault or next(filter(None, handed_on), None)):
            return
        if self._is_silent[tree.fullname]:
            self._analyzer.store(tree, internals.FAULT, fault)
        elif self._keys.config(tree.path).static_rules_for(tree.path):
            advice = 'To go on without checking this file, add it to "exclude" in [tool.torchguard]'
            internals.report(checker, (1, 0, 1, 1), [1], error_codes.UNCHECKED, fault, [advice])

    def _outline(self, tree: MypyFile, *, installed: bool, silent: bool) -> str:
        """Keeps the outline for the checks, and returns the summary as text."""
        source = "" if installed else self._source(tree.path)
        complete = source is None or needs_function_bodies(source)
        statements = None
        if source and silent and (complete or internals.is_wholly_ignored(tree)):
            statements = internals.parse_in_full(tree, source, self._options)
        require_known(statements or tree.defs)
        outline = outline_module(tree, source or "", complete=complete, statements=statements)
        parents = self._keys.loaded_parents(tree.fullname, tree.path)
        summary = summarize(outline, installed=installed, loaded_parents=parents)
        if silent:
            _release(outline)
        else:
            self._outlines[tree.fullname] = outline
        self._unread[text := summary.to_json()] = summary
        return text

    def _read_summary(self, module: str) -> ModuleSummary | None:
        tree = self._trees.get(module)
        text = tree and internals.stored(tree, internals.SUMMARY)
        return (self._unread.pop(text, None) or ModuleSummary.from_json(text)) if text else None

    def _source(self, path: str) -> str | None:
        """None where there is no file, as with ``mypy -c``."""
        for original, shadow in self._options.shadow_file or ():
            if os.path.abspath(original) == os.path.abspath(path):
                path = shadow
        try:
            with open(path, "rb") as file:
                return decode_python_encoding(file.read())
        except OSError:
            return None


def _release(outline: Outline) -> None:
    """Break its cycles. Left to the collector, they would make it run more often."""
    for scope in (outline.top, *outline.definitions):
        scope.bindings.clear()
        scope.attributes.clear()
    vars(outline).clear()


def _not_ignored(diagnostics: list[Diagnostic], outline: Outline) -> list[Diagnostic]:
    """mypy applies ``# type: ignore`` itself, but may forget those in unreachable code."""
    forgotten = {
        line: rules
        for line, rules in inline_ignores(outline.source, "type").items()
        if line not in outline.tree.ignored_lines
    }
    tables = (inline_ignores(outline.source), forgotten)
    return [d for d in diagnostics if not any(silencing_line(d, table) for table in tables)]


def _report(checker: CheckerPluginInterface, found: Diagnostic) -> None:
    related = [f"{place}: {place.message}" for place in found.related]
    internals.report(
        checker,
        (found.line, found.column, found.end_line, found.end_column),
        [found.line, *range(found.statement[0], found.statement[1] + 1)],
        error_codes.BY_RULE[found.rule],
        found.advice.message,
        [*related, found.advice.fix],
    )
