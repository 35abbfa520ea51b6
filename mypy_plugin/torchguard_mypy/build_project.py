"""The import graph for the plugin: mypy's modules, plus conftest.py files and entry points."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from mypy.nodes import MypyFile
from mypy.util import DecodeError, decode_python_encoding

from torchguard.analysis.checks import WATCHED, needs_function_bodies
from torchguard.analysis.project.import_graph import Conftest, LaunchedFunctions, Project
from torchguard.analysis.project.summarize import summarize
from torchguard.analysis.project.summary import ModuleSummary
from torchguard.analysis.tree.parsing import parse_module
from torchguard.analysis.tree.walk import outline_module
from torchguard_mypy.cache_keys import CacheKeys


class BuildProject(Project):
    def __init__(
        self,
        read_summary: Callable[[str], ModuleSummary | None],
        modules: Mapping[str, MypyFile],
        keys: CacheKeys,
    ) -> None:
        super().__init__(read_summary, modules, WATCHED)
        self._keys = keys

    def launched(self, module: str) -> LaunchedFunctions:
        return LaunchedFunctions(*self._keys.launched(module, self.modules[module].path))

    def conftests(self, module: str) -> list[Conftest]:
        files = self._keys.outside
        alone = ((p, files.text(p)) for p in files.conftests(self.modules[module].path))
        return [Conftest(_project_of(*file), "conftest") for file in alone]


@lru_cache(maxsize=64)
def _project_of(path: str, data: bytes) -> Project:
    """One that holds this conftest.py and nothing else."""
    try:
        code = decode_python_encoding(data)
        tree = parse_module(code, path, "conftest", native=False)
        found = {
            "conftest": summarize(outline_module(tree, code, complete=needs_function_bodies(code)))
        }
    except (SyntaxError, ValueError, DecodeError, RecursionError):
        found = {}
    return Project(found.get, {}, WATCHED)
