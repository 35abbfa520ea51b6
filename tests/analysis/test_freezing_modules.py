"""The list of torch's modules that freeze the flags, against the installed torch's source."""

import ast
import importlib.metadata
import importlib.util
from pathlib import Path

from torchguard.model.pytorch.names import FREEZING_MODULE, freezes_on_import


def certain_imports(body, package):
    for statement in body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            written = "." * statement.level + (statement.module or "")
            origin = importlib.util.resolve_name(written, package)
            yield from (f"{origin}.{alias.name}" for alias in statement.names)
        elif isinstance(statement, ast.Try):
            yield from certain_imports(statement.body, package)


def import_graph():
    torch = Path(importlib.util.find_spec("torch").origin).parent
    graph = {}
    for path in (torch / "testing" / "_internal").rglob("*.py"):
        *folders, stem = path.relative_to(torch.parent).with_suffix("").parts
        package = ".".join(folders)
        module = package if stem == "__init__" else f"{package}.{stem}"
        try:
            body = ast.parse(path.read_bytes()).body
        except SyntaxError:  # written for a newer Python
            continue
        graph[module] = {module, *certain_imports(body, package)}
    return graph


def freezing_modules(graph):
    found, count = {FREEZING_MODULE}, 0
    while count != len(found):
        count, prefixes = len(found), tuple(f"{name}." for name in found)
        found |= {
            m for m, names in graph.items() if any(f"{n}.".startswith(prefixes) for n in names)
        }
    return found


def test_the_list_matches_the_installed_torch():
    graph = import_graph()
    listed = {module for module in graph if freezes_on_import(module)}
    # This one does not freeze the flags in torch 2.11.
    is_old = importlib.metadata.version("torch").startswith("2.11.")
    later = {"torch.testing._internal.common_ops_unbacked"} if is_old else set()
    assert listed - later == freezing_modules(graph)
