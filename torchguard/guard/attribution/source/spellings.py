"""The state that a scope may put back, and how code that writes it is spelt."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from torchguard.guard.attribution.source.locations import Location, own_nodes, statements
from torchguard.guard.attribution.source.names import definitions, last_name, qualify
from torchguard.model.caching import computed_once
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, overlapping
from torchguard.model.pytorch.names import STREAM_RESTORERS, STREAM_SCOPES, SWITCH_SCOPES
from torchguard.model.pytorch.switch import Switch
from torchguard.torch_state import private

_CALL_DEPTH = 2
"""How many calls deep a restoring write is looked for."""


@dataclass(frozen=True, eq=False)
class Spellings:
    attributes: frozenset[str]
    functions: frozenset[str]
    contexts: frozenset[str]
    """Those of torch's and torchguard's contexts that put it back."""
    keywords: frozenset[str] = frozenset()

    @computed_once
    def last_names(self) -> frozenset[str]:
        return frozenset(name.rpartition(".")[2] for name in self.attributes | self.functions)

    def is_written_in(
        self, nodes: Iterable[ast.AST], where: Location, depth: int = _CALL_DEPTH
    ) -> bool:
        return any(self._is_write(node, where, depth) for node in own_nodes(nodes))

    def is_written_by(self, function: Location, depth: int = _CALL_DEPTH) -> bool:
        return self.is_written_in(statements(function.body), function, depth)

    def _is_write(self, node: ast.AST, where: Location, depth: int) -> bool:
        if isinstance(node, ast.Call):
            return self._sets_by_name(node, where)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            return self._is_attribute(node.value, node.attr, where)
        if not isinstance(node, ast.Name | ast.Attribute):
            return False
        name = qualify(node, where)
        if name in self.functions:
            return True
        if name is None and last_name(node) in self.last_names:
            return any(function.endswith(f".{last_name(node)}") for function in self.functions)
        return depth > 0 and any(self.is_written_by(f, depth - 1) for f in definitions(node, where))

    def _sets_by_name(self, call: ast.Call, where: Location) -> bool:
        """``set_flags(name=...)``, ``setattr(holder, name, ...)``, or that call handed over."""
        if qualify(call.func, where) == "torchguard.set_flags":
            return any(word.arg is None or word.arg in self.keywords for word in call.keywords)
        parts = [call.func, *call.args]
        for function, holder, name in zip(parts, parts[1:], parts[2:], strict=False):
            if last_name(function) == "setattr":
                known = str(name.value) if isinstance(name, ast.Constant) else None
                return self._is_attribute(holder, known, where)
        return False

    def _is_attribute(self, holder: ast.AST, name: str | None, where: Location) -> bool:
        """One of holder and name may be unknown, and gets the benefit of the doubt."""
        owner = qualify(holder, where)
        if owner is None and (name is None or last_name(holder) in ("self", "cls")):
            return False
        candidates = (attribute.rpartition(".") for attribute in self.attributes)
        return any(owner in (None, a) and name in (None, b) for a, _, b in candidates)


STREAMS = Spellings(
    attributes=frozenset(),
    functions=STREAM_RESTORERS
    | {"torch.default_generator.set_state", "torch.random.default_generator.set_state"},
    contexts=STREAM_SCOPES,
)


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
    return Spellings(
        attributes=frozenset(view.attribute for view in views if view.attribute),
        functions=frozenset(functions),
        contexts=frozenset(name for name, names in SWITCH_SCOPES.items() if switch.name in names),
        keywords=frozenset(view.name for view in views),
    )
