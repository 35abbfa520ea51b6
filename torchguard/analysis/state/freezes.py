"""Whether torch's flags are frozen when a site runs, and by what."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from torchguard.analysis.project.summarize import is_freeze
from torchguard.analysis.state.ownership import Role
from torchguard.analysis.tree.imports import with_parents
from torchguard.analysis.tree.outline import Site
from torchguard.model.findings import Place
from torchguard.model.pytorch.names import FREEZE, FREEZING_MODULE

if TYPE_CHECKING:
    from torchguard.analysis.state.module import Module


class Freeze(NamedTuple):
    site: Site | None
    """None where a parent package freezes."""
    chain: list[str]
    """The modules that lead to the freeze. It ends in a part of torch, or in `FREEZE`."""


class Freezes:
    def __init__(self, module: "Module") -> None:
        self._module = module

    def before(self, site: Site) -> Freeze | None:
        at_top = site.function is self._module.outline.top
        freezes = self._freezes_on_import if at_top else self._freezes
        return next((f for f in freezes if f.site is None or self._precedes(f.site, site)), None)

    def by_suite(self, site: Site) -> tuple[Place, ...]:
        """Where another test file freezes the flags. pytest imports them all before any test."""
        module, function = self._module, site.function
        freeze = module.project.suite_freeze()
        if freeze is None or site.context.in_main_guard or function.name.startswith("pytest_"):
            return ()
        top = module.outline.top
        on_import = [call for call in module.calls_in[top] if not call.context.in_main_guard]
        if function is top or function in module.run_by(on_import):
            return freeze.places if freeze.precedes_import else ()
        # Tests import a script for its parts, and seldom run it.
        return () if module.ownership.role(site) is Role.ENTRY_POINT else freeze.places

    def places(self, freeze: Freeze) -> tuple[Place, ...]:
        """Where this module brings the freeze in, and where it happens if that is elsewhere."""
        module, chain = self._module, freeze.chain
        steps = [f"calls {step}()" if step == FREEZE else f"imports {step}" for step in chain]
        if chain[-1] not in (FREEZE, FREEZING_MODULE):
            steps.append(f"imports {FREEZING_MODULE}")
        if freeze.site is None:
            steps[0] = f"lies in the package {chain[0]}"
        line = freeze.site.line if freeze.site else 1
        places = [Place(module.path, line, _frozen_by(steps))]
        last = module.project.summary(chain[-2]) if len(chain) > 1 else None
        if last and last.freeze_line:
            places.append(
                Place(
                    os.path.abspath(last.path),
                    last.freeze_line,
                    _frozen_by(steps[len(chain) - 1 :]),
                )
            )
        return tuple(places)

    def imports_reaching(
        self, is_goal: Callable[[str], bool], *, on_import: bool = False
    ) -> Iterator[Freeze]:
        """Each import of this module that leads to a goal, with the chain that it takes."""
        outline, project = self._module.outline, self._module.project
        summaries = filter(None, map(project.summary, project.reach(outline.name)))
        indirect = any(is_goal(name) for summary in summaries for name in summary.runs)
        parents = with_parents(outline.name)[:-1]
        for site in (None, *outline.imports):
            for first in site.modules if site else parents:
                if is_goal(first):
                    yield Freeze(site, [first])
                    break
                if indirect and not (site and first in parents):
                    chain = project.import_chain(outline.name, first, is_goal, on_import=on_import)
                    if chain:
                        yield Freeze(site, chain)
                        break

    @cached_property
    def _freezes(self) -> list[Freeze]:
        return [*self.imports_reaching(is_freeze), *self._calls]

    @cached_property
    def _freezes_on_import(self) -> list[Freeze]:
        return [*self.imports_reaching(is_freeze, on_import=True), *self._calls]

    @cached_property
    def _calls(self) -> list[Freeze]:
        module = self._module
        freezing = {
            name for name in {*module.callees.values()} if FREEZE in module.lookup.acts(name)
        }
        return [Freeze(call, [FREEZE]) for call, name in module.callees.items() if name in freezing]

    def _precedes(self, freeze: Site, site: Site) -> bool:
        module, function = self._module, freeze.function
        if site.function is function:
            return freeze.line < site.line and not freeze.context.excludes(site.context)
        calls = [c for c in module.calls_in[function] if not c.context.excludes(freeze.context)]
        if site.function in module.run_by(c for c in calls if c.line > freeze.line):
            return True
        # A freeze on import precedes every function but those that the import has already run.
        on_import = function is module.outline.top and not freeze.context.in_main_guard
        return on_import and site.function not in module.run_by(calls)


def _frozen_by(steps: list[str]) -> str:
    return "flags are frozen by this line, which " + ", which ".join(steps)
