"""Finds the references to a function, class or variable among a test suite's files."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.tree.python_ast import Function, bound_name, imported_from, parse_quietly
from torchguard.check.search_paths import SearchPathView
from torchguard.model.idioms import is_test_file

_MAX_ALIASES = 40


class ParsedFile:
    def __init__(self, path: str, text: str, view: SearchPathView, module: str) -> None:
        self.path, self.is_test = path, is_test_file(path)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.words: dict[str, list[ast.AST]] = defaultdict(list)
        """Where each name is read, as a variable or an attribute, or imported from a module."""
        self._module, self._lookup = module, Lookup(view, module)
        self._imported: dict[str, str] = {}
        self.nodes: list[ast.AST] = []
        with suppress(SyntaxError, ValueError):
            self.nodes.append(parse_quietly(text))
        for node in self.nodes:
            self._note(node)
            hint = getattr(node, "annotation", None) or getattr(node, "returns", None)
            children = [child for child in ast.iter_child_nodes(node) if child is not hint]
            self.parents.update(dict.fromkeys(children, node))
            self.nodes += children

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def mentions_of(self, path: str, name: str) -> Iterator[ast.AST]:
        """Of the top-level `name` of the file `path`."""
        renamed = (own for own, full in self._imported.items() if full.endswith(f".{name}"))
        for word in dict.fromkeys([name, *renamed]):
            yield from (node for node in self.words[word] if self._means(node, path, name))

    def _means(self, node: ast.AST, path: str, name: str) -> bool:
        written = (node.asname or node.name) if isinstance(node, ast.alias) else ast.unparse(node)
        root, dot, rest = written.partition(".")
        full = self._imported.get(root, f"{self._module}.{root}") + dot + rest
        for _ in range(_MAX_ALIASES):
            summary, inner = self._lookup.split(full)
            if summary and (summary.path, inner) == (path, name):
                return True
            if full == (full := self._lookup.follow(full)):
                break
        return False

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Name(word, ast.Load()) | ast.Attribute(_, word, ast.Load()):
                self.words[word].append(node)
            case ast.Import(names):
                for alias in names:
                    name = bound_name(alias)
                    self._imported[name] = alias.name if alias.asname else name
            case ast.ImportFrom(module, names, level):
                is_package = self.path.endswith("__init__.py")
                origin = imported_from(module, level, self._module, is_package=is_package)
                for alias in names:
                    self._imported[alias.asname or alias.name] = f"{origin}.{alias.name}".strip(".")
                    self.words[alias.name].append(alias)


Reference = tuple[ParsedFile, ast.AST]


class References:
    """Among the files of one suite."""

    def __init__(
        self,
        paths: Iterable[str],
        read: Callable[[str], str | None],
        parse: Callable[[str], ParsedFile],
    ) -> None:
        tests_first = sorted(paths, key=lambda path: (not is_test_file(path), path))
        self._texts = {path: read(path) or "" for path in tests_first}
        self._parse = parse

    def files_with(self, word: str) -> Iterator[ParsedFile]:
        return (self._parse(path) for path, text in self._texts.items() if word in text)

    def of_name(self, home: ParsedFile, name: str) -> Iterator[Reference]:
        for file in self.files_with(name):
            yield from ((file, node) for node in file.mentions_of(home.path, name))

    def of(self, home: ParsedFile, definition: Function | ast.ClassDef) -> Iterator[Reference]:
        """Without types, any attribute of a method's name may be that method."""
        name = definition.name
        scopes = (n for n in home.ancestors(definition) if isinstance(n, Function | ast.ClassDef))
        scope = next(scopes, None)
        if scope is None:
            yield from self.of_name(home, name)
        elif not isinstance(scope, ast.ClassDef):
            yield from ((home, node) for node in home.words[name] if scope in home.ancestors(node))
        elif name == "__init__":
            yield from self.of(home, scope)
        else:
            for file in self.files_with(name):
                yield from ((file, n) for n in file.words[name] if isinstance(n, ast.Attribute))
