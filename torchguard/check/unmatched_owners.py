"""Warns of entries in the `owners` setting that match no module or function, as typos do."""

import ast
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from glob import escape, glob
from importlib.machinery import PathFinder

from torchguard.analysis.tree.python_ast import parse_quietly
from torchguard.check.decoding import BadSource, read_bytes
from torchguard.check.discovery import lies_in, upwards
from torchguard.check.workspace import Workspace
from torchguard.model.config import Config, owner_covers
from torchguard.model.errors import nearest
from torchguard.model.findings import display_path

_VERY_LIKE = 0.88


def unmatched_owners(workspace: Workspace, paths: list[str]) -> Iterator[str]:
    """A warning for each such entry in the settings of `paths`."""
    configs = {config.path: config for config in map(workspace.config, paths) if config.owners}
    for path, config in configs.items():
        # Otherwise the listing lacks part of the project.
        if path and lies_in(config.root, workspace.root):
            modules = _Modules(workspace, config)
            for entry in config.owners:
                if (guess := modules.correction(entry)) is not None:
                    hint = f'; did you mean "{guess}"?' if guess else ""
                    yield f'{display_path(path)}: owners: "{entry}" matches nothing{hint}'


class _Modules:
    def __init__(self, workspace: Workspace, config: Config) -> None:
        self._workspace = workspace
        self._tops = (config.root, os.path.join(config.root, "src"))
        self._files: dict[str, list[str]] = defaultdict(list)
        """By every name under which some search path would import them."""
        for path in sorted(path for path in workspace.files if path.endswith(".py")):
            stem = path.removesuffix(".py").removesuffix(f"{os.sep}__init__")
            for base in upwards(os.path.dirname(stem)):
                if base in self._tops or os.path.join(base, "__init__.py") not in workspace.files:
                    name = stem[len(os.path.join(base, "")) :].replace(os.sep, ".")
                    self._files[name].append(path)
                    if base == workspace.root or not lies_in(base, workspace.root):
                        break

    def correction(self, entry: str) -> str | None:
        """What was probably meant, or "". None if `entry` matches, or may match unseen code."""
        pattern, colon, function = entry.partition(":")
        if pattern in ("__main__", "__mp_main__") or "<" in function:
            return None
        if matching := [name for name in self._files if owner_covers(pattern, name, "")]:
            return self._function_correction(entry, matching) if function else None
        if self._is_unlisted_file(pattern):
            return None
        parts = pattern.split(".")
        is_ours = any(
            os.path.join(top, parts[0]) + ending in self._workspace.files
            for top in self._tops
            for ending in (".py", f"{os.sep}__init__.py")
        )
        for length in range(len(parts) - 1, 0, -1):
            module, name = ".".join(parts[:length]), ".".join(parts[length:])
            if nearest(name, self._defined_in(module) or (), _VERY_LIKE) and not function:
                return self._function_correction(f"{module}:{name}", [module]) or f"{module}:{name}"
        stem = pattern.removesuffix(".*")
        guess = nearest(stem, self._files, 0.6 if is_ours else _VERY_LIKE)
        if not is_ours and (not guess or self._may_be_installed(parts[0])):
            return None
        return f"{guess}{pattern[len(stem) :]}{colon}{function}" if guess else ""

    def _function_correction(self, entry: str, modules: list[str]) -> str | None:
        pattern, _, function = entry.partition(":")
        known: set[str] = set()
        for module in modules:
            names = self._defined_in(module)
            if names is None or any(owner_covers(entry, module, name) for name in ("", *names)):
                return None
            known |= names
        methods = (name for name in sorted(known) if name.endswith(f".{function}"))
        guess = next(methods, None) or nearest(function, known)
        return f"{pattern}:{guess}" if guess else ""

    def _defined_in(self, module: str) -> set[str] | None:
        """None if it cannot be parsed."""
        try:
            trees = [parse_quietly(read_bytes(path)) for path in self._files.get(module, ())]
            return {name for tree in trees for name in _qualnames(tree, "")}
        except (BadSource, SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def _is_unlisted_file(self, module: str) -> bool:
        """Generated and compiled modules are not in the listing."""
        stems = (
            escape(os.path.join(top, *module.removesuffix(".*").split("."))) for top in self._tops
        )
        return any(glob(stem + end) for stem in stems for end in (".py", ".*so", "/__init__.py"))

    def _may_be_installed(self, package: str) -> bool:
        if package in sys.stdlib_module_names or PathFinder.find_spec(package):
            return True
        statement = re.compile(rb"\b(?:import|from)\s+%b\b" % re.escape(package.encode()))
        try:
            return any(statement.search(read_bytes(path)) for path in self._workspace.files)
        except BadSource:
            return True


def _qualnames(node: ast.AST, prefix: str) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield prefix + child.name
            yield from _qualnames(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _qualnames(child, prefix)
