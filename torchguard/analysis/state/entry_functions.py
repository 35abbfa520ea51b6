"""Finds the functions that count as a program's entry point: main, CLI commands, spawn targets."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from mypy import nodes as n

from torchguard.analysis.project import launched_functions
from torchguard.analysis.project.launcher_names import MULTI_PROCESS_TESTS, may_launch
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.state.scripts import is_main_file
from torchguard.analysis.tree.names import find_binding
from torchguard.analysis.tree.outline import Namespace
from torchguard.analysis.tree.syntax import subexpressions
from torchguard.model.idioms import CLOSERS, RESTORING_METHODS, is_test_file

_RUN_IN_THE_PARENT = CLOSERS | RESTORING_METHODS.keys() | {"__init__"}


class EntryFunctions:
    def __init__(self, module: ResolvedModule, *, is_script: bool) -> None:
        self._module, self._top = module, module.outline.top
        self._is_script = is_script

    def __contains__(self, function: Namespace) -> bool:
        """The rest of the project is asked last, since few answers depend on it."""
        return function in self._known_here or function in self._launched_elsewhere

    @cached_property
    def _known_here(self) -> set[Namespace]:
        module, outline = self._module, self._module.outline
        if is_main_file(module):
            found = {f for f in outline.definitions if f.is_plain_function and not f.owner_class}
        else:
            names = outline.guard_mentions | (self._top.mentions if self._is_script else set())
            for target in module.config.scripts:
                home, _, qualname = target.partition(":")
                if home == outline.name:
                    names.add(qualname.partition(".")[0])
            found = self._with_helpers(f for n in names for f in self._referred_to(n, self._top))
        if is_test_file(module.path):
            found = {function for function in found if not function.name.startswith("test")}
        children = set(self._run_by_their_class())
        if may_launch(outline.source) or not outline.source:
            found |= self._commands(launched_functions.commands(outline, module.names))
            children |= self._named(launched_functions.child_targets(outline, module.names))
        return found | self._only_in_children(children, found)

    @cached_property
    def _launched_elsewhere(self) -> set[Namespace]:
        own = self._module.outline
        launched = self._module.project.launched(own.name)
        found = self._commands(f"{own.name}.{name}" for name in launched.commands)
        children = self._named(f"{own.name}.{name}" for name in launched.children)
        return found | self._only_in_children(children, found | self._known_here)

    def _named(self, names: Iterable[str]) -> set[Namespace]:
        functions = self._module.functions
        # The method of an instance is that of its class.
        return set(filter(None, (functions.get(name.replace("()", "")) for name in names)))

    def _commands(self, names: Iterable[str]) -> set[Namespace]:
        module, names = self._module, set(names)
        found = self._named(names)
        if f"{module.outline.name}.*" in names:
            found |= {
                f for f in module.functions.values() if f.parent is self._top and f.name[0] != "_"
            }
        return self._with_helpers(function for function in found if function.is_plain_function)

    def _run_by_their_class(self) -> Iterator[Namespace]:
        """The methods of multi-process tests, and ``run`` of a process."""
        module = self._module
        bases = {
            scope: {base.rpartition(".")[2] for base in module.lookup.class_and_bases(name)[1:]}
            for scope in module.outline.definitions
            if scope.kind == "class" and (name := module.names.of_definition(scope))
        }
        for function in module.functions.values():
            if function.parent and (inherited := bases.get(function.parent)):
                is_test = (
                    inherited & MULTI_PROCESS_TESTS and function.name not in _RUN_IN_THE_PARENT
                )
                if is_test or ("Process" in inherited and function.name == "run"):
                    yield function

    def _only_in_children(self, targets: set[Namespace], owners: set[Namespace]) -> set[Namespace]:
        """The spawn `targets` and their helpers, less those that the parent also calls."""
        allowed = owners | self._with_helpers(targets) | {self._top}
        calls_of = self._module.calls_of
        alone = (f for f in targets if all(call.function in allowed for call in calls_of[f]))
        return self._with_helpers(alone)

    def _with_helpers(self, functions: Iterable[Namespace]) -> set[Namespace]:
        """`functions`, and the plain functions that they refer to, directly or not."""
        found = set(functions)
        pending = list(found)
        for function in pending:
            new = {
                f for name in function.mentions for f in self._referred_to(name, function)
            } - found
            found |= new
            pending += new
        return found

    def _referred_to(self, name: str, scope: Namespace) -> Iterator[Namespace]:
        binding = find_binding(name, scope, sys.maxsize)
        if binding is None or isinstance(binding.value, str):
            return
        for other in binding.scope.bindings.get(name, ()):
            if isinstance(other.value, Namespace) and other.value.is_plain_function:
                yield other.value
        if binding.scope is self._top:
            yield from self._registered_with.get(name, ())

    @cached_property
    def _registered_with(self) -> dict[str, list[Namespace]]:
        """``app()`` runs the functions under ``@app.command()``."""
        found = defaultdict(list)
        for function in self._module.outline.definitions:
            for decorator in function.decorators if function.is_plain_function else ():
                for part in subexpressions(decorator):
                    if isinstance(part, n.MemberExpr) and isinstance(part.expr, n.NameExpr):
                        found[part.expr.name].append(function)
        return found
