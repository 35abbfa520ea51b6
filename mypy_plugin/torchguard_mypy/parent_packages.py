"""Which parent packages mypy must analyse before a module.

Importing ``a.b`` runs ``a`` first, but mypy does not count ``a`` as a dependency. Adding every
parent would merge whole packages into import cycles and change mypy's own inference. So a parent
is added only where a rough reading of the text says that it may freeze the flags or enforce.
"""

import os
import re
from collections.abc import Iterator

_HINTS = (b"disable_global_flags", b"testing._internal", b"torchguard")
_SIGN = re.compile(
    rb"(?<!def )disable_global_flags\(|testing\._internal|torchguard(?:\.| import .*)enforce"
)
_IMPORT = re.compile(rb"\n[ \t]{0,4}(?:from +(\.*)([\w.]*) +)?import +(\([^)]*\)|[^\n#]*)")
_NAME = re.compile(rb"[\w.]+")


class Parents:
    def __init__(self) -> None:
        self._files: dict[str, tuple[bool, list[str]]] = {}
        self._answers: dict[tuple[str, str, bool], list[str]] = {}
        self._outcomes: dict[str, bool] = {}
        self._listings: dict[str, set[str]] = {}
        self._descents: dict[tuple[str, bytes], tuple[list[str], str]] = {}

    def has_init(self, folder: str) -> bool:
        return "__init__.py" in self._listing(folder or os.curdir)

    def that_matter(self, module: str, path: str) -> list[str]:
        folder, name = os.path.split(path)
        key = (module.rpartition(".")[0], folder, name == "__init__.py")
        if key not in self._answers:
            self._answers[key] = self._among(module.split(".")[:-1], folder, is_init=key[2])
        return self._answers[key]

    def _among(self, parts: list[str], folder: str, *, is_init: bool) -> list[str]:
        root = os.path.abspath(folder)
        for _ in range(len(parts) + is_init):
            root = os.path.dirname(root)
        return [
            ".".join(parts[:end])
            for end in range(1, len(parts) + 1)
            if self._leads_to_sign(os.path.join(root, *parts[:end], "__init__.py"), root)
        ]

    def _leads_to_sign(self, start: str, root: str) -> bool:
        if start not in self._outcomes:
            pending, seen, found = [start], {start}, False
            while pending and not found:
                path = pending.pop()
                if path not in self._files:
                    self._files[path] = self._read(path, root)
                found, imported = self._files[path]
                new = {name for name in imported if self._outcomes.get(name, True)} - seen
                seen |= new
                pending += new
            self._outcomes.update({start: True} if found else dict.fromkeys(seen, False))
        return self._outcomes[start]

    def _read(self, path: str, root: str) -> tuple[bool, list[str]]:
        try:
            with open(path, "rb") as file:
                text = b"\n" + file.read().removeprefix(b"\xef\xbb\xbf")
        except OSError:
            return False, []
        has_sign = any(hint in text for hint in _HINTS) and _SIGN.search(text) is not None
        return has_sign, list({*self._imported_files(text, os.path.dirname(path), root)})

    def _imported_files(self, text: bytes, home: str, root: str) -> Iterator[str]:
        for dots, origin, names in _IMPORT.findall(text):
            start = os.path.normpath(home + f"{os.sep}.." * (len(dots) - 1)) if dots else root
            files, package = self._descend(start, origin)
            yield from files
            for name in _NAME.findall(names) if package else ():
                yield from self._descend(package, name)[0]

    def _descend(self, start: str, dotted: bytes) -> tuple[list[str], str]:
        """The files that importing `dotted` from `start` runs, and its folder if it has one."""
        if (start, dotted) not in self._descents:
            files, folder = [], start
            for part in filter(None, dotted.decode().split(".")):
                listing = self._listing(folder)
                folder += os.sep + part
                if f"{part}.py" in listing:
                    files.append(f"{folder}.py")
                if part not in listing:
                    folder = ""
                    break
                files.append(f"{folder}{os.sep}__init__.py")
            self._descents[start, dotted] = files, folder
        return self._descents[start, dotted]

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = set(os.listdir(folder))
            except OSError:
                self._listings[folder] = set()
        return self._listings[folder]
