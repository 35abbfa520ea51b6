"""Classifies code as entry point, import-time or library, to decide who may set global state."""

from enum import Enum, auto
from functools import cached_property

from torchguard.analysis.state.entry_functions import EntryFunctions
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.state.scripts import is_script
from torchguard.analysis.tree.outline import Namespace, Site
from torchguard.analysis.tree.prefilter import ENFORCE
from torchguard.model.idioms import is_conftest, is_test_file


class Role(Enum):
    """The kind of code at a site, which decides whether it may change global state."""

    OWNER = auto()
    """Listed in `owners`, or the top level of a conftest.py."""
    SEEDING_HELPER = auto()
    ENTRY_POINT = auto()
    """A program, a command, or code that runs only in a child process."""
    IMPORT = auto()
    """It runs whenever the module is imported."""
    OTHER = auto()


class Ownership:
    def __init__(self, module: ResolvedModule) -> None:
        self._module = module
        self._outline = module.outline

    def role(self, site: Site, *, for_caller: bool = True) -> Role:
        """`for_caller` is false for a seed that is no service to the function's caller."""
        module, function = self._module, site.function
        if module.config.lists_owner(self._outline.name, function.qualname):
            return Role.OWNER
        if for_caller and function.is_plain_function and self._in_seeding_helper(function):
            return Role.SEEDING_HELPER
        at_top = function is self._outline.top
        if (at_top and not site.context.in_main_guard) or function in self._run_on_import:
            if is_conftest(module.path):
                return Role.OWNER
            return Role.ENTRY_POINT if self._is_script else Role.IMPORT
        return Role.ENTRY_POINT if at_top or function in self._entry_functions else Role.OTHER

    def entry_point_owns_switches(self, site: Site) -> bool:
        """False under `strict`, and from the line on that imports `torchguard.enforce`."""
        if self._module.config.strict:
            return False
        return all(
            start is not None and start.function is site.function and start.line > site.line
            for start in self._enforcing_imports
        )

    @cached_property
    def _enforcing_imports(self) -> list[Site | None]:
        """None stands for the import of a parent package."""
        return [site for site, _ in self._module.imports_reaching(ENFORCE.__eq__)]

    def _in_seeding_helper(self, function: Namespace) -> bool:
        """Like ``seed_everything(seed)``. One in a test file does not count: tests own nothing."""
        module = self._module
        return not is_test_file(module.path) and module.seeds_from_argument(
            module.names.of_definition(function)
        )

    @cached_property
    def _run_on_import(self) -> set[Namespace]:
        module = self._module
        calls = [c for c in module.calls_in[self._outline.top] if not c.context.in_main_guard]
        return {function for function in module.run_by(calls) if function.is_plain_function}

    @cached_property
    def _is_script(self) -> bool:
        return is_script(self._module, self._run_on_import)

    @cached_property
    def _entry_functions(self) -> EntryFunctions:
        return EntryFunctions(self._module, is_script=self._is_script)
