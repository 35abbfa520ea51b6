"""Finds the assignments and calls in a module that change torch's settings, modes or RNG state."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mypy import nodes as n

from torchguard.analysis.project.summarize import set_attribute
from torchguard.analysis.state.resolved import SEEDERS, ResolvedModule
from torchguard.analysis.torch_facts.contexts import ACTING_WHEN_CALLED, AUTOCASTS, GRADIENTS_OFF
from torchguard.analysis.tree.outline import Call, Site
from torchguard.analysis.tree.python_ast import statement_on
from torchguard.analysis.tree.syntax import argument, as_code, last_name
from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, BY_ATTRIBUTE, BY_SETTER, SWITCHES
from torchguard.model.pytorch.switch import Switch
from torchguard.model.rules.as_written import switch_value

# These are no switches, but they are scoped and put back in the same ways.
GRAD_MODE = Switch("grad_mode", "grad mode", True, setters=("torch.set_grad_enabled",))
AUTOCAST = Switch("autocast", "autocast", False, setters=("torch.set_autocast_enabled",))
THREADS = Switch("threads", "the thread count", None, setters=(known.THREAD_SETTER,))
MODES = (GRAD_MODE, AUTOCAST, THREADS)
RNG_STATE = Switch("rng_state", "the global RNG state", None, setters=("torch.manual_seed",))

_CHANGED_BY = {
    **BY_ATTRIBUTE,
    **BY_SETTER,
    **dict.fromkeys(known.GRAD_MODE_SETTERS, GRAD_MODE),
    **dict.fromkeys(known.AUTOCAST_SETTERS, AUTOCAST),
    known.THREAD_SETTER: THREADS,
    **{
        f"{context}().{method}": mode
        for mode, contexts in ((GRAD_MODE, GRADIENTS_OFF), (AUTOCAST, AUTOCASTS))
        for context in contexts
        for method in ("__enter__", "__exit__")
    },
    **dict.fromkeys(SEEDERS | known.CUDA_SEEDERS | known.RNG_STATE_SETTERS, RNG_STATE),
}
_PATCHERS = ("mock.patch", "mock.patch.object")


@dataclass(eq=False)
class Change:
    site: Site
    switch: Switch
    value: n.Expression | None
    through: str
    """The attribute that is assigned, or the function that is called."""
    undoes_itself: bool = False
    """It is made by a context manager or by ``monkeypatch``."""

    @property
    def is_switch(self) -> bool:
        return self.switch.name in SWITCHES

    @property
    def code(self) -> str:
        """The new value, as it would be given to `torchguard.flags`."""
        usual = self.through == self.switch.spelling or self.switch.kind == "choice"
        return as_code(self.value if usual else None)

    def as_written(self, source: str) -> str:
        """The same for advice: any expression, and with the setter's other arguments."""
        statement = statement_on(source, self.site.span)
        return switch_value(self.switch, statement, self.code) if statement else self.code


def changed_by(actions: Iterable[str]) -> set[Switch]:
    """What these assignments and calls may change."""
    switches = set()
    for action in actions:
        backend, _, function = action.rpartition(".")
        if action in _CHANGED_BY:
            switches.add(_CHANGED_BY[action])
        elif function == "set_flags":
            switches.update(BACKEND_FLAGS.get(backend, {}).values())
    return switches


def is_device_restored(module: ResolvedModule, seeding: Call) -> bool:
    """Whether the function that seeds a device goes on to set that device's state."""
    kind = known.DEVICE_SEEDERS[module.callees[seeding]]
    return any(
        known.DEVICE_RESTORERS.get(module.callees[call]) == kind and call.line > seeding.line
        for call in module.calls_in[seeding.function]
    )


def find_changes(module: ResolvedModule) -> Iterator[Change]:
    for store in module.outline.stores:
        base = module.name_of(store.node.expr, store)
        if switch := BY_ATTRIBUTE.get(attribute := f"{base}.{store.node.name}"):
            yield Change(store, switch, store.value, attribute)
    for call, callee in module.callees.items():
        if last_name(call.node) == "setattr" or callee.endswith(_PATCHERS):
            yield from _set_by_name(module, call, undoes_itself=callee != "builtins.setattr")
        elif callee.endswith(".set_flags") and callee.rpartition(".")[0] in BACKEND_FLAGS:
            parameters = BACKEND_FLAGS[callee.rpartition(".")[0]]
            for position, (name, switch) in enumerate(parameters.items()):
                value = argument(call.node, position, f"_{name}")
                if value and as_code(value) != "None":
                    yield Change(call, switch, value, callee)
        elif callee in _CHANGED_BY and callee not in BY_ATTRIBUTE:
            switch, value = _CHANGED_BY[callee], next(iter(call.node.args), None)
            if callee == switch.getter and (value is None or as_code(value) == "None"):
                continue
            if switch is AUTOCAST and call.node.args:
                value = call.node.args[-1]  # A device may come first.
            is_context = callee in ACTING_WHEN_CALLED
            yield Change(call, switch, value, callee, is_context and not call.discarded)


def _set_by_name(module: ResolvedModule, call: Call, *, undoes_itself: bool) -> Iterator[Change]:
    written = set_attribute(call.node, 0, call.context.scope, module.names) or ""
    base, _, name = written.rpartition(".")
    attribute = f"{module.lookup.resolve(base)}.{name}"
    if switch := BY_ATTRIBUTE.get(attribute):
        position = 1 if isinstance(call.node.args[0], n.StrExpr) else 2
        value = argument(call.node, position, "value", "new")
        yield Change(call, switch, value, attribute, undoes_itself)


def switch_values(changes: Iterable[Change], source: str) -> dict[Site, dict[Switch, str]]:
    """The switches that each site sets, with their values as code."""
    values: dict[Site, dict[Switch, str]] = {}
    for change in changes:
        if change.is_switch:
            values.setdefault(change.site, {})[change.switch] = change.as_written(source)
    return values
