"""A default that Python accepts, and that every instance or call then shares."""

from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.checks.dataclass_default import factory, field_defaults
from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.project.held_state import HeldState, parts_of
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Default, Site
from torchguard.analysis.tree.syntax import argument, as_code
from torchguard.model.findings import Advice
from torchguard.model.pytorch import layers

_IN_WORDS = {
    layers.TENSOR: "a tensor",
    layers.PARAMETER: "a parameter",
    layers.GENERATOR: "a generator",
    layers.MODULE: "a module with parameters or buffers",
    layers.RECORD: "a mutable dataclass",
}
_LAYERS = (f"torch.nn.{name}" for name in (*layers.NORMS, *layers.CONTAINERS, "Module"))
NEEDS = Needs(names=(*layers.MAKERS, *_LAYERS))


def check(module: Module) -> Iterator[Hit]:
    for field, default in field_defaults(module):
        kind = _state_in(module, default, field)
        # Python refuses an unhashable default, so nothing gets to share it.
        if kind and not module.lookup.unhashable_class(module.name_of(default, field)):
            message = _message(as_code(field.node.lvalues[0]), kind, "instance")
            yield Hit(field, Advice(message, f"Use field(default_factory={factory(default)})"))
    for site in module.outline.defaults:
        kind = _state_in(module, site.node, site)
        if kind and kind != layers.RECORD and not _is_harmless(module, site):
            sharer = "instance" if site.function_name == "__init__" else "call"
            fix = f'Default to None, and make a new one inside "{site.function_name}"'
            yield Hit(site, Advice(_message(site.parameter, kind, sharer), fix))


def _is_harmless(module: Module, site: Default) -> bool:
    """A tensor that is written out and only computed with is like a number, unless it learns."""
    return (
        site.is_constant
        and not module.config.strict
        and isinstance(site.node, n.CallExpr)
        and argument(site.node, None, "requires_grad") is None
    )


def _state_in(module: Module, default: n.Expression, site: Site) -> str | None:
    parts = parts_of(default, site.context.scope, module.names)
    return next(filter(None, map(HeldState(module.lookup).state_in, parts)), None)


def _message(name: str, kind: str, sharer: str) -> str:
    what = _IN_WORDS[kind]
    return f'The default of "{name}" is {what}, made once: every {sharer} shares it and its changes'
