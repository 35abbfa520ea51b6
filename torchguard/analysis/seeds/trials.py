"""Tells a loop over trials, each with a model of its own, from a loop over one model's epochs."""

import sys
from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.torch_facts import layers
from torchguard.analysis.tree.names import bindings_of
from torchguard.analysis.tree.outline import Binding, Call
from torchguard.analysis.tree.syntax import last_name

_MAKE_NO_MODEL = sys.stdlib_module_names | {"", "torch", "torchguard", "numpy"}
_MODEL_METHODS = {"parameters", "named_parameters", "train", "eval", "fit"}
_OPTIMIZER_METHODS = {"zero_grad"}
_RESETS = {"load_state_dict", "reset_parameters"}


class _Turn:
    """One turn of the innermost loop around a call, with the functions that it runs."""

    def __init__(self, module: ResolvedModule, inside: Call) -> None:
        self._loop = loop = inside.context.loops[-1]
        own = [call for call in module.calls_in[inside.function] if loop in call.context.loops]
        self._run = run = module.run_by(own) - {inside.function}
        self.calls = calls = [
            *own,
            *(call for function in run for call in module.calls_in[function]),
        ]
        self._reset = {b for c in calls if last_name(c.node) in _RESETS for b in _receiver(c)}
        # What a function is given is judged where it is called.
        used = {b for call in calls for b in _used_by(call) if b.line or b.scope not in run}
        self.models = _bound_to(module, used, _MODEL_METHODS)
        self.models |= {binding for binding in used if _has_weights(module, binding)}
        optimizers = _bound_to(module, used, _OPTIMIZER_METHODS)
        optimizers |= {b for b in used if _value(module, b).startswith("torch.optim.")}
        self.keeps_optimizer = not all(map(self.is_new, optimizers))

    def is_new(self, binding: Binding) -> bool:
        in_loop = self._loop.line <= binding.line <= (self._loop.end_line or self._loop.line)
        return in_loop or binding.scope in self._run or binding in self._reset


def may_begin_trial(module: ResolvedModule, seeding: Call) -> bool:
    """Whether each turn of the innermost loop around `seeding` has a new model, or may have."""
    turn = _Turn(module, seeding)
    if turn.keeps_optimizer:
        return False
    callees = (module.callees[call] for call in turn.calls)
    if any(map(turn.is_new, turn.models)) or any(_makes_model(module, each) for each in callees):
        return True
    return not turn.models and any(_is_unread(module, call) for call in turn.calls)


def training_turn(module: ResolvedModule, call: Call) -> list[Call]:
    """The calls of the innermost loop around it, if that uses an optimizer from before the loop."""
    turn = _Turn(module, call) if call.context.in_loop else None
    return turn.calls if turn and turn.keeps_optimizer else []


def _receiver(call: Call) -> list[Binding]:
    callee = call.node.callee
    return bindings_of(callee.expr, call.context.scope) if isinstance(callee, n.MemberExpr) else []


def _used_by(call: Call) -> Iterator[Binding]:
    yield from _receiver(call)
    for part in (call.node.callee, *call.node.args):
        yield from bindings_of(part, call.context.scope)


def _bound_to(module: ResolvedModule, used: set[Binding], methods: set[str]) -> set[Binding]:
    """The variables on which the module calls one of `methods`."""
    calls = (call for call in module.callees if last_name(call.node) in methods)
    return {b for call in calls for b in _receiver(call) if not isinstance(b.value, str)} & used


def _value(module: ResolvedModule, binding: Binding) -> str:
    """The class or function that made it, without a later ``.to(device)``."""
    is_made = isinstance(binding.value, n.CallExpr)
    name = module.names.of_binding(binding) if is_made else None
    return module.lookup.resolve(name.partition("()")[0]) if name else ""


def _has_weights(module: ResolvedModule, binding: Binding) -> bool:
    return _makes_model(module, _value(module, binding))


def _makes_model(module: ResolvedModule, callee: str) -> bool:
    if "()" in callee:
        return False
    if callee.startswith("torch."):
        is_container = layers.layer_name(callee) in layers.CONTAINERS
        return is_container or layers.made_by(callee) in (layers.MODULE, layers.PARAMETER)
    return module.lookup.is_module(callee)


def _is_unread(module: ResolvedModule, call: Call) -> bool:
    """Whether it runs a function or a class whose body is not followed, which may make a model."""
    callee = module.callees[call]
    if callee in module.functions or module.seeds_from_argument(callee):
        return False
    return callee.partition(".")[0] not in _MAKE_NO_MODEL
