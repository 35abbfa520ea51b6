"""Follows a Jupyter kernel's cells, which are run again, edited, and change the guard's mode."""

import ast
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torchguard.guard.attribution import notebook_cells
from torchguard.guard.faults import tell_user
from torchguard.guard.inheritance import published
from torchguard.guard.policy import Policy
from torchguard.model.config_file import mode_from_environment
from torchguard.model.errors import ConfigError
from torchguard.model.record import Found
from torchguard.process.unpatched import source_lines

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def install(policy: Policy, forget_seeds: Callable[[], None]) -> None:
    if shell := notebook_cells.running_shell():
        notebook = _Notebook(shell, policy, forget_seeds)
        shell.events.register("pre_run_cell", notebook.before_cell)
        shell.events.register("post_run_cell", notebook.after_cell)


class _Notebook:
    def __init__(self, shell: Any, policy: Policy, forget_seeds: Callable[[], None]) -> None:
        self._shell = shell
        self._policy = policy
        self._forget_seeds = forget_seeds
        self._first_mode = policy.mode
        self._ids: dict[int, str | None] = {}
        """By number: what the front end calls the cell, whatever its text."""

    def before_cell(self, info: Any) -> None:
        with self._policy.recorder.surviving_faults:
            self._forget_seeds()
            self._follow_mode()
            recorder = self._policy.recorder
            if recorder.findings() and (new := _parse(self._shell.transform_cell(info.raw_cell))):
                id = getattr(info, "cell_id", None)
                for found in recorder.findings():
                    if self._is_mended(found, id, new):
                        recorder.withdraw(found)

    def after_cell(self, result: Any) -> None:
        """Not before it, since the cell that starts the guard is by then under way."""
        if result is not None:
            self._ids[result.execution_count] = getattr(result.info, "cell_id", None)

    def _follow_mode(self) -> None:
        try:
            mode = mode_from_environment() or self._first_mode
        except ConfigError as error:
            tell_user(f"{error}. The mode stays {self._policy.mode}")
            return
        if mode != self._policy.mode:
            self._policy.mode = mode
            replace(published(), mode=mode).publish()

    def _is_mended(self, found: Found, id: str | None, new: ast.Module) -> bool:
        places = [(found["path"], found["line"]), *((f["path"], f["line"]) for f in found["stack"])]
        for path, line in places:
            cell = notebook_cells.BY_PATH.get(path)
            old = cell and _parse("".join(source_lines(cell.filename)))
            if not (cell and old) or ast.dump(old) == ast.dump(new):
                continue
            statement = next((s for s in old.body if line <= (s.end_lineno or 0)), None)
            old_id = self._ids.get(cell.number)
            is_same = id == old_id if id and old_id else _redefines(new, statement)
            # A blocked line will be found again as the cell runs. One that was let through may
            # change nothing the second time, so its finding stays as long as it does.
            is_tried_again = found["blocked"] and not isinstance(statement, _DEFINITIONS)
            if is_same and (is_tried_again or not _holds(new, statement)):
                return True
        return False


def _redefines(cell: ast.Module, statement: ast.stmt | None) -> bool:
    """The one sure sign of an edit, where the front end does not name its cells."""
    names = [s.name for s in cell.body if isinstance(s, _DEFINITIONS)]
    return isinstance(statement, _DEFINITIONS) and statement.name in names


def _holds(cell: ast.Module, statement: ast.stmt | None) -> bool:
    return statement is not None and ast.dump(statement) in map(ast.dump, cell.body)


def _parse(source: str) -> ast.Module | None:
    try:
        # The shell gives the cell's warnings itself.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
