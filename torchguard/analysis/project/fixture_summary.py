"""Finds a module's pytest fixtures, and the torch settings that each function resets."""

from collections import defaultdict
from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.tree.names import Names, source_expressions
from torchguard.analysis.tree.outline import Namespace, Outline, Site
from torchguard.analysis.tree.prefilter import ATTRIBUTE_WORDS, FUNCTION_WORDS
from torchguard.analysis.tree.syntax import argument, as_code, last_name
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE, BY_SETTER
from torchguard.model.pytorch.switch import Switch

AUTOUSE = "*"
_OTHER_DEFAULTS = {
    "default_dtype": ("torch.float", "torch.FloatTensor"),
    "default_device": ("None", '"cpu"'),
}


def fixture_name(function: Namespace) -> str:
    """The name by which a test asks for it, or AUTOUSE. Empty, if it is no fixture."""
    for decorator in function.decorators:
        if last_name(decorator) in ("fixture", "yield_fixture"):
            if not isinstance(decorator, n.CallExpr):
                return function.name
            if as_code(argument(decorator, None, "autouse")) == "True":
                return AUTOUSE
            name = argument(decorator, None, "name")
            return name.value if isinstance(name, n.StrExpr) else function.name
    return ""


def resets(outline: Outline, names: Names) -> dict[Namespace, list[str]]:
    """The attributes and setters to which each function gives torch's default or a saved value."""
    found: dict[Namespace, list[str]] = defaultdict(list)
    for site, action, value in _writes(outline, names) if outline.complete else ():
        switch = BY_ATTRIBUTE.get(action) or BY_SETTER.get(action)
        if switch and action not in found[site.function] and _is_reset(switch, value, site, names):
            found[site.function].append(action)
    return found


def _writes(outline: Outline, names: Names) -> Iterator[tuple[Site, str, n.Expression | None]]:
    for store in outline.stores:
        if store.node.name in ATTRIBUTE_WORDS:
            yield store, names.of(store.node, store.context.scope) or "", store.value
    for call in outline.calls:
        if last_name(call.node) in FUNCTION_WORDS and call.node.args:
            yield call, names.of(call.node.callee, call.context.scope) or "", call.node.args[0]


def _is_reset(switch: Switch, value: n.Expression | None, site: Site, names: Names) -> bool:
    scope = site.context.scope
    defaults = {switch.as_code(switch.default), *_OTHER_DEFAULTS.get(switch.name, ())}
    if isinstance(value, n.CallExpr) and last_name(value) == "device":
        value = argument(value, 0)
    if as_code(value) in defaults or names.of(value, scope) in defaults:
        return True
    if not fixture_name(site.function) or isinstance(value, n.UnaryExpr):
        return False
    readers = {switch.attribute, switch.getter} - {None}
    return any(
        names.of(*part) in readers or (part[0] is not value and as_code(part[0]) in defaults)
        for part in source_expressions(value, scope)
    )
