"""Which names an import statement binds, and which modules it loads."""

from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.tree.python_ast import imported_from


def with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def bound_names(statement: n.ImportBase, tree: n.MypyFile) -> Iterator[tuple[str, str]]:
    """Each name with the dotted name that it stands for; ``*`` with the module."""
    if isinstance(statement, n.Import):
        for module, alias in statement.ids:
            root = module.partition(".")[0]
            yield (alias, module) if alias else (root, root)
    elif isinstance(statement, n.ImportFrom):
        origin = _origin(statement, tree)
        for name, alias in statement.names:
            yield alias or name, f"{origin}.{name}".lstrip(".")
    elif isinstance(statement, n.ImportAll):
        yield "*", _origin(statement, tree)


def loaded_modules(statement: n.ImportBase, tree: n.MypyFile) -> list[str]:
    """Parents first. ``from a import b`` gives ``a.b`` too, which may be no module."""
    if isinstance(statement, n.Import):
        named = [module for module, _ in statement.ids]
    else:
        named = [target for _, target in bound_names(statement, tree)]
    return list(dict.fromkeys(parent for name in named for parent in with_parents(name)))


def dependencies(tree: n.MypyFile) -> set[str]:
    """What mypy analyses before the module, or in one cycle with it."""
    found = set()
    for statement in tree.imports:
        if statement.is_unreachable:
            continue
        if isinstance(statement, n.ImportFrom | n.ImportAll):
            found.add(_origin(statement, tree))
            found.update(target for _, target in bound_names(statement, tree))
        else:
            found.update(loaded_modules(statement, tree))
    return found


def _origin(statement: n.ImportFrom | n.ImportAll, tree: n.MypyFile) -> str:
    is_package = tree.is_package_init_file()
    return imported_from(statement.id, statement.relative, tree.fullname, is_package=is_package)
