"""Whether ``disable_global_flags()`` has run before a statement, and through which imports."""

import os
from functools import cached_property

from torchguard.analysis.project.summarize import is_freeze
from torchguard.analysis.state.resolved import ImportChain, ResolvedModule
from torchguard.analysis.tree.outline import Site
from torchguard.model.findings import Place
from torchguard.model.pytorch.names import FREEZE, FREEZING_MODULE


class FrozenFlags:
    def __init__(self, module: ResolvedModule) -> None:
        self._module = module

    def before(self, site: Site) -> ImportChain | None:
        at_top = site.function is self._module.outline.top
        freezes = self._freezes_on_import if at_top else self._freezes
        return next((f for f in freezes if f.site is None or self._precedes(f.site, site)), None)

    def places(self, freeze: ImportChain) -> tuple[Place, ...]:
        """This module's line that leads to the freeze, and the freeze's own if it is elsewhere."""
        module, chain = self._module, freeze.chain
        steps = list(map(in_words, chain))
        if chain[-1] not in (FREEZE, FREEZING_MODULE):
            steps.append(f"imports {FREEZING_MODULE}")
        if freeze.site is None:
            steps[0] = f"lies in the package {chain[0]}"
        line = freeze.site.line if freeze.site else 1
        places = [Place(module.path, line, frozen_by(steps))]
        last = module.project.summary(chain[-2]) if len(chain) > 1 else None
        if last and last.freeze_line:
            words = frozen_by(steps[len(chain) - 1 :])
            places.append(Place(os.path.abspath(last.path), last.freeze_line, words))
        return tuple(places)

    @cached_property
    def _freezes(self) -> list[ImportChain]:
        return [*self._module.imports_reaching(is_freeze), *self._calls]

    @cached_property
    def _freezes_on_import(self) -> list[ImportChain]:
        return [*self._module.imports_reaching(is_freeze, on_import=True), *self._calls]

    @cached_property
    def _calls(self) -> list[ImportChain]:
        module = self._module
        freezing = {
            name for name in {*module.callees.values()} if FREEZE in module.lookup.actions(name)
        }
        return [
            ImportChain(call, [FREEZE]) for call, name in module.callees.items() if name in freezing
        ]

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


def in_words(step: str) -> str:
    return f"calls {step}()" if step == FREEZE else f"imports {step}"


def frozen_by(steps: list[str], extent: str = "") -> str:
    return f"flags are frozen{extent} by this line, which " + ", which ".join(steps)
