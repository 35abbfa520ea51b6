"""Static check: library code turns gradients off or autocast on, and does not restore it."""

from collections.abc import Iterator

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.changes import AUTOCAST, GRAD_MODE, Change
from torchguard.analysis.state.modes import lasting_modes, leaves_default
from torchguard.analysis.state.module import Module
from torchguard.analysis.state.ownership import Role
from torchguard.analysis.torch_facts.contexts import AUTOCASTS, GRADIENTS_OFF
from torchguard.analysis.tree.outline import Namespace
from torchguard.analysis.tree.syntax import last_name
from torchguard.model.findings import Advice
from torchguard.model.pytorch.names import AUTOCAST_SETTERS

_WORDS = {
    GRAD_MODE: Advice(
        "This turns gradients off for whatever runs afterwards: a later backward() fails",
        'Use "with torch.no_grad():", which restores on any exit',
    ),
    AUTOCAST: Advice(
        "This turns autocast on for whatever runs afterwards, which then computes in low precision",
        'Use "with torch.autocast(...):", which restores on any exit',
    ),
}
_THREAD_STARTERS = ("Thread", "Timer", "start_new_thread", "submit", "ThreadPoolExecutor")
NEEDS = Needs(
    calls=AUTOCAST_SETTERS,
    names=AUTOCASTS | GRADIENTS_OFF,
    in_text=lambda text: "set_autocast_" in text or ".__enter__(" in text,
    outranked_by=("import-side-effect", "inert-context"),
)


def check(module: Module) -> Iterator[Hit]:
    for change in lasting_modes(module):
        site = change.site
        if (
            leaves_default(module, change)
            and module.ownership.role(site) is Role.OTHER
            and not _is_left_by_class(module, change)
            and not _ends_with_call(module, site.function)
        ):
            yield Hit(site, _WORDS[change.switch])


def _is_left_by_class(module: Module, change: Change) -> bool:
    """Whether another method starts by going back, as the second of a pair of hooks does."""
    function = change.site.function
    firsts: dict[Namespace, Change] = {}
    for other in module.changes if function.owner_class else ():
        method = other.site.function
        is_beside = method is not function and method.owner_class is function.owner_class
        if is_beside and other.switch is change.switch and not other.undoes_itself:
            firsts.setdefault(method, other)
    return any(m.name != "__init__" and not leaves_default(module, c) for m, c in firsts.items())


def _ends_with_call(module: Module, function: Namespace) -> bool:
    """Modes belong to a thread, and autograd restores grad mode after a Function's passes."""
    if function.owner_class:
        bases = module.lookup.class_and_bases(module.names.of_definition(function.owner_class))
        if function.name in ("forward", "backward"):
            return any(b.startswith("torch.autograd.") and b.endswith("Function") for b in bases)
        if function.name == "run" and any(b.endswith((".Thread", ".Process")) for b in bases):
            return True
    return not module.calls_of[function] and any(
        module.functions.get(module.name_of(value, call)) is function
        for call in module.callees
        if last_name(call.node) in _THREAD_STARTERS
        for value in call.node.args
    )
