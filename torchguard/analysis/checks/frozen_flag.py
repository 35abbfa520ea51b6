"""Static check: a ``torch.backends`` flag is assigned after ``disable_global_flags()``."""

from collections.abc import Iterator

from torchguard.analysis.diagnostics import Hit
from torchguard.analysis.state.module import Module
from torchguard.model.rules import advice


def check(module: Module) -> Iterator[Hit]:
    for change in module.changes:
        site, switch = change.site, change.switch
        if not switch.freezable or change.through != switch.attribute:
            continue
        managers = (module.name_of(manager, site) for manager in site.context.managers)
        if any("allow_nonbracketed_mutation" in name for name in managers):
            continue
        words = advice.frozen_flag(switch, change.as_written(module.outline.source))
        if freeze := module.freezes.before(site):
            yield Hit(site, words, module.freezes.places(freeze))
        elif places := module.project.suite_freeze(site.line):
            yield Hit(site, words, places)
