"""The state that a scope may put back, and how code that writes it is spelt."""

from dataclasses import dataclass
from functools import cache

from torchguard.guard.attribution.source.names import name_of
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, overlapping
from torchguard.model.pytorch.names import (
    OTHER_GETTERS,
    SWITCH_SCOPES,
)
from torchguard.model.pytorch.switch import Switch
from torchguard.torch_state import private


@dataclass(frozen=True, eq=False)
class Spellings:
    attributes: frozenset[str]
    functions: frozenset[str]
    contexts: frozenset[str]
    """Those of torch's and torchguard's contexts that put it back."""
    keywords: frozenset[str] = frozenset()
    getters: frozenset[str] = frozenset()

    def is_setter(self, value: object) -> bool:
        return _is_among(value, self.functions)

    def is_getter(self, value: object) -> bool:
        return _is_among(value, self.getters)


def _is_among(value: object, functions: frozenset[str]) -> bool:
    """By its own name, which is that of the module of torch's that defines it."""
    name = name_of(value) or ""
    last = f".{name.rpartition('.')[2]}"
    return name.startswith("torch.") and any(f.endswith(last) for f in functions)


@cache
def spellings_of(switch: Switch) -> Spellings:
    views = overlapping(switch)
    functions = {setter for view in views for setter in view.setters}
    functions |= {private.native_setter(view.native) for view in views if view.native}
    functions |= {
        f"{backend}.set_flags"
        for backend, parameters in BACKEND_FLAGS.items()
        if switch in parameters.values()
    }
    if switch.kind == "device":
        functions.add("torch.set_default_tensor_type")
    getters = [getter for view in views for getter in (view.getter, OTHER_GETTERS.get(view.name))]
    return Spellings(
        attributes=frozenset(view.attribute for view in views if view.attribute),
        functions=frozenset(functions),
        contexts=frozenset(name for name, names in SWITCH_SCOPES.items() if switch.name in names),
        keywords=frozenset(view.name for view in views),
        getters=frozenset(filter(None, getters)),
    )
