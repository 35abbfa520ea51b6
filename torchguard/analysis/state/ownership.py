"""Who may change global state for good, and which code runs on import."""

import os
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property

from mypy import nodes as n

from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.names import find_binding
from torchguard.analysis.tree.outline import Namespace, Site
from torchguard.analysis.tree.prefilter import ENFORCE
from torchguard.analysis.tree.syntax import subexpressions
from torchguard.model.idioms import is_conftest, is_test_file

_PARSING_METHODS = frozenset(
    {"parse_args", "parse_known_args", "parse_intermixed_args", "parse_args_into_dataclasses"}
)
_PARSERS = frozenset(
    """argparse.ArgumentParser optparse.OptionParser getopt.getopt docopt.docopt fire.Fire tyro.cli
    typer.run absl.app.run click.command click.group hydra.main""".split()  # noqa: SIM905
)


class Role(Enum):
    """What the code at a site is to the process."""

    OWNER = auto()
    """Listed in `owners`, or the top level of a conftest.py."""
    SEEDING_HELPER = auto()
    ENTRY_POINT = auto()
    IMPORT = auto()
    """It runs whenever the module is imported."""
    OTHER = auto()


def in_package(path: str) -> bool:
    return os.path.isfile(os.path.join(os.path.dirname(path), "__init__.py"))


class Ownership:
    def __init__(self, module: ResolvedModule) -> None:
        self._module = module
        self._outline = module.outline

    def role(self, site: Site) -> Role:
        module, function = self._module, site.function
        if module.config.lists_owner(self._outline.name, function.qualname):
            return Role.OWNER
        if function.is_plain_function and self._in_seeding_helper(function):
            return Role.SEEDING_HELPER
        at_top = function is self._outline.top
        if (at_top and not site.context.in_main_guard) or function in self._run_on_import:
            if is_conftest(module.path):
                return Role.OWNER
            return Role.ENTRY_POINT if self._is_program else Role.IMPORT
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
        module = self._module
        return module.seeds_from_argument(module.names.of_definition(function))

    @cached_property
    def _run_on_import(self) -> set[Namespace]:
        module = self._module
        calls = [c for c in module.calls_in[self._outline.top] if not c.context.in_main_guard]
        return {function for function in module.run_by(calls) if function.is_plain_function}

    @cached_property
    def _is_main_file(self) -> bool:
        return self._outline.name == "__main__" or self._module.path.endswith(
            (f"{os.sep}__main__.py", ".ipynb")
        )

    @cached_property
    def _is_program(self) -> bool:
        """Whether the top level is an entry point."""
        outline, path = self._outline, self._module.path
        if self._is_main_file:
            return True
        if in_package(path) or is_test_file(path):
            return False
        return (
            outline.has_main_guard
            or outline.has_top_level_loop
            or outline.source.startswith("#!")
            or any(ENFORCE in site.modules for site in outline.imports)
            or self._parses_arguments()
        )

    def _parses_arguments(self) -> bool:
        module, top = self._module, self._outline.top
        calls = [c for scope in (top, *self._run_on_import) for c in module.calls_in[scope]]
        return (
            self._outline.reads_argv
            or "argv" in top.mentions
            or any(module.callees[call] in _PARSERS for call in calls)
            or any(getattr(call.node.callee, "name", "") in _PARSING_METHODS for call in calls)
        )

    @cached_property
    def _entry_functions(self) -> set[Namespace]:
        outline, top = self._outline, self._outline.top
        plain = [scope for scope in outline.definitions if scope.is_plain_function]
        if self._is_main_file:
            return {scope for scope in plain if not scope.owner_class}
        names = outline.guard_mentions | (top.mentions if self._is_program else set())
        for target in self._module.config.scripts:
            module, _, qualname = target.partition(":")
            if module == outline.name:
                names.add(qualname.partition(".")[0])
        found: set[Namespace] = set()
        pending = [(name, top) for name in names]
        seen = set(pending)
        while pending:
            for function in self._referred_to(*pending.pop(), plain):
                found.add(function)
                new = {(name, function) for name in function.mentions} - seen
                seen |= new
                pending += new
        if is_test_file(self._module.path):
            return {function for function in found if not function.name.startswith("test")}
        return found

    def _referred_to(
        self, name: str, scope: Namespace, plain: list[Namespace]
    ) -> Iterable[Namespace]:
        binding = find_binding(name, scope, 1 << 30)
        if binding is None or isinstance(binding.value, str):
            return
        home = binding.scope
        for other in home.bindings.get(name, ()):
            if isinstance(other.value, Namespace) and other.value.is_plain_function:
                yield other.value
        # ``app()`` runs the functions under ``@app.command()``.
        for function in plain if home is self._outline.top else ():
            for decorator in function.decorators:
                if any(
                    isinstance(part, n.MemberExpr) and getattr(part.expr, "name", "") == name
                    for part in subexpressions(decorator)
                ):
                    yield function
