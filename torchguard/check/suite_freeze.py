"""Follows the imports of a project's test files, in pytest's order, to find a freeze."""

import os
from collections.abc import Callable, Iterator

from torchguard.analysis.project.graph import SuiteFreeze
from torchguard.analysis.project.summarize import is_freeze
from torchguard.analysis.state.freezes import frozen_by, in_words
from torchguard.check.search_paths import View
from torchguard.model.findings import Place
from torchguard.model.idioms import is_conftest


class SuiteImports:
    def __init__(
        self,
        tests: list[str],
        locate: Callable[[str], tuple[View, str]],
        import_line: Callable[[str, str], int],
    ) -> None:
        """`locate` gives a file's view and module; `import_line` where a file imports a module."""
        self._import_line = import_line
        self._places: tuple[Place, ...] = ()
        self._loaded_frozen: dict[str, bool] = {}
        for test in sorted(tests, key=_collection_order):
            self._load(*locate(test), test)

    def freeze_for(self, path: str) -> SuiteFreeze | None:
        if not self._places or path not in self._loaded_frozen:
            return None
        return SuiteFreeze(self._places, self._loaded_frozen[path])

    def _load(self, view: View, module: str, test: str) -> None:
        stack: list[tuple[str, Iterator[str]]] = [("", iter([module]))]
        while stack:
            step = next(stack[-1][1], None)
            if step is None:
                stack.pop()
            elif is_freeze(step):
                chain = [name for name, _ in stack[2:]]
                self._places = self._places or self._describe(view, test, module, chain, step)
            elif (path := view.path_of(step)) and path not in self._loaded_frozen:
                self._loaded_frozen[path] = bool(self._places)
                summary = view.summary(step)
                stack.append((step, iter(summary.runs if summary else ())))

    def _describe(
        self, view: View, test: str, module: str, chain: list[str], freeze: str
    ) -> tuple[Place, ...]:
        last = view.summary(chain[-1] if chain else module)
        assert last
        words = frozen_by([*map(in_words, (*chain, freeze))], " for the whole test suite")
        if not chain:
            return (Place(test, last.freeze_line, words),)
        final = Place(last.path, last.freeze_line, frozen_by([in_words(freeze)]))
        return Place(test, self._import_line(test, chain[0]), words), final


def _collection_order(path: str) -> list[str]:
    """A folder's conftest.py comes before all else in it."""
    return (os.path.join(os.path.dirname(path), "") if is_conftest(path) else path).split(os.sep)
