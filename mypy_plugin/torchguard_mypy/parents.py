"""Which parent packages mypy must analyse before a module.

Importing ``a.b`` runs ``a`` first, but mypy does not count ``a`` as a dependency. Adding every
parent would merge whole packages into import cycles and change mypy's own inference. So a parent
is added only where a rough reading of the text says that it may freeze the flags or enforce.
"""

import os
import re
from collections.abc import Iterator

_SIGN = re.compile(
    rb"(?<!def )disable_global_flags\(|testing\._internal|torchguard(?:\.| import .*)enforce"
)
_IMPORT = re.compile(
    rb"^[ \t]{0,4}(?:from +(\.*)([\w.]*) +)?import +(\([^)]*\)|[^\n#]*)", re.MULTILINE
)


class Parents:
    def __init__(self) -> None:
        self._files: dict[str, tuple[bool, list[str]]] = {}
        self._verdicts: dict[str, bool] = {}

    def that_matter(self, module: str, path: str) -> list[str]:
        parts = module.split(".")[:-1]
        root = os.path.dirname(os.path.abspath(path))
        for _ in range(len(parts) + (os.path.basename(path) == "__init__.py")):
            root = os.path.dirname(root)
        return [
            ".".join(parts[:end])
            for end in range(1, len(parts) + 1)
            if self._leads_to_sign(os.path.join(root, *parts[:end], "__init__.py"), root)
        ]

    def _leads_to_sign(self, start: str, root: str) -> bool:
        if start not in self._verdicts:
            pending, seen, found = [start], {start}, False
            while pending and not found:
                path = pending.pop()
                if path not in self._files:
                    self._files[path] = _read(path, root)
                found, imported = self._files[path]
                new = {name for name in imported if self._verdicts.get(name, True)} - seen
                seen |= new
                pending += new
            self._verdicts.update({start: True} if found else dict.fromkeys(seen, False))
        return self._verdicts[start]


def _read(path: str, root: str) -> tuple[bool, list[str]]:
    try:
        with open(path, "rb") as file:
            text = file.read().removeprefix(b"\xef\xbb\xbf")
    except OSError:
        return False, []
    stems = set(_imported_stems(text, os.path.dirname(path), root))
    files = (stem + ending for stem in stems for ending in (".py", f"{os.sep}__init__.py"))
    return _SIGN.search(text) is not None, list(filter(os.path.isfile, files))


def _imported_stems(text: bytes, folder: str, root: str) -> Iterator[str]:
    for dots, origin, names in _IMPORT.findall(text):
        start = os.path.normpath(os.path.join(folder, *[".."] * (len(dots) - 1))) if dots else root
        for name in re.findall(rb"[\w.]+", names) or [b""]:
            stem = start
            for part in filter(None, (origin + b"." + name).decode().split(".")):
                stem = os.path.join(stem, part)
                yield stem
                if not os.path.isdir(stem):
                    break
