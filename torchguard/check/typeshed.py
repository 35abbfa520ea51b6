"""Reads mypy's bundled typeshed to learn whether a standard library class is hashable.

The plugin has mypy's symbol tables for this. Building those takes longer than most whole checks.
"""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from torchguard.analysis.tree.python_ast import imported_from
from torchguard.check.cache import package_folder

_MAX_STEPS = 40


@cache
def stub_file(module: str) -> Path | None:
    parts = module.split(".")
    if parts[0] not in sys.stdlib_module_names | {"typing_extensions", "_typeshed"}:
        return None
    stem = package_folder("mypy").joinpath("typeshed", "stdlib", *parts)
    return next(filter(Path.is_file, (stem / "__init__.pyi", stem.with_suffix(".pyi"))), None)


def declared_hashing(module: str, path: str) -> str | None:
    """As `ClassFacts.hashing`; None for a protocol, and for what is no class."""
    found = _find_class(module, path)
    if found is None or "Protocol" in map(_dotted, found[1].bases):
        return None
    return _hashing(*found)


def _hashing(module: str, node: ast.ClassDef) -> str | None:
    for statement in _flattened(node.body):
        if isinstance(statement, ast.FunctionDef) and statement.name == "__hash__":
            return "hashable"
        if isinstance(statement, ast.AnnAssign) and _dotted(statement.target) == "__hash__":
            return "unhashable"
    for base in map(_dotted, node.bases):
        if base == "Any":
            return None
        found = _find_class(module, base) or _find_class("builtins", base)
        if found and base != "object" and (kind := _hashing(*found)) != "inherited":
            return kind
    return "inherited"


def _find_class(module: str, path: str, steps: int = 0) -> tuple[str, ast.ClassDef] | None:
    if steps > _MAX_STEPS:
        return None
    name, _, rest = path.partition(".")
    names, stars = _names(module)
    meaning = names.get(name)
    if isinstance(meaning, ast.ClassDef):
        return None if rest else (module, meaning)
    if meaning:
        home, _, last = f"{meaning}.{rest}".rstrip(".").rpartition(".")
        return _find_class(home, last, steps + 1)
    return next(filter(None, (_find_class(star, path, steps + 8) for star in stars)), None)


@cache
def _names(module: str) -> tuple[dict[str, ast.ClassDef | str], list[str]]:
    """A stub's classes and imported names, and the modules that it imports whole."""
    names: dict[str, ast.ClassDef | str] = {}
    stars: list[str] = []
    if (file := stub_file(module)) is None:
        return names, stars
    for statement in _flattened(ast.parse(file.read_bytes()).body):
        if isinstance(statement, ast.ClassDef):
            names.setdefault(statement.name, statement)
        elif isinstance(statement, ast.Import):
            names |= {alias.asname or alias.name: alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            is_package = file.stem == "__init__"
            origin = imported_from(statement.module, statement.level, module, is_package=is_package)
            for alias in statement.names:
                if alias.name == "*":
                    stars.append(origin)
                else:
                    names.setdefault(alias.asname or alias.name, f"{origin}.{alias.name}")
    return names, stars


def _flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Stubs branch on the version and the platform, the newer or special case first."""
    for statement in body:
        if isinstance(statement, ast.If):
            yield from _flattened(statement.body + statement.orelse)
        else:
            yield statement


def _dotted(node: ast.expr) -> str:
    return ast.unparse(node.value if isinstance(node, ast.Subscript) else node)
