"""Searches the project's other files for code that a ``--fix`` repair could break."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from torchguard.check.decoding import BadSource, read_bytes
from torchguard.check.fixes.document import Document, Unsafe
from torchguard.check.notebooks import read_source
from torchguard.model.findings import display_path


class Codebase:
    """Things are matched by their last name alone, which errs on the side of caution."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = sorted(paths)
        self._documents: dict[str, Document] = {}
        self._having: dict[str, list[str]] = {}

    @cached_property
    def _texts(self) -> dict[str, str]:
        texts = {}
        for path in self._paths:
            with suppress(BadSource):
                texts[path] = read_source(path, read_bytes(path)).code
        return texts

    def has(self, text: str) -> bool:
        return bool(self._paths_with(text))

    def having(self, text: str) -> Iterator[Document]:
        for path in self._paths_with(text):
            if path not in self._documents:
                try:
                    self._documents[path] = Document(self._texts[path], path)
                except (SyntaxError, ValueError, RecursionError):
                    raise Unsafe(f"{display_path(path)} has {text}, and cannot be parsed") from None
            yield self._documents[path]

    def mentions(self, name: str) -> Iterator[tuple[Document, ast.AST]]:
        """Each variable, attribute and import of that name."""
        return ((d, node) for d in self.having(name) for node in d.named.get(name, ()))

    def _paths_with(self, text: str) -> list[str]:
        if text not in self._having:
            word = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")
            self._having[text] = [p for p, t in self._texts.items() if text in t and word.search(t)]
        return self._having[text]
