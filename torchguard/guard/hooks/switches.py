"""Hooks on every way to write a switch."""

import sys
from collections.abc import Mapping
from functools import partial
from types import FrameType, ModuleType
from typing import Any, cast

from torchguard.guard.hooks import arguments
from torchguard.guard.hooks.patcher import After, Hook, Patcher
from torchguard.guard.judges.backends import BackendJudge, flags_are_frozen
from torchguard.guard.judges.writes import WriteJudge
from torchguard.guard.origins import Origin, first_acting_frame, origin_of, qualified_name
from torchguard.model.catalogue import BACKEND_FLAGS, BY_ATTRIBUTE
from torchguard.model.switch import Switch, Value
from torchguard.model.torch_names import FREEZE
from torchguard.model.values import as_plain
from torchguard.torch_state import access, private
from torchguard.torch_state.choices import CHOICES


def install(patcher: Patcher, writes: WriteJudge, backends: BackendJudge) -> None:
    for names, decoder in arguments.setters():
        patcher.patch(_write_hook(writes, decoder), *names)
    for backend, parameters in BACKEND_FLAGS.items():
        if present := {name: s for name, s in parameters.items() if access.exists(s)}:
            patcher.patch(_set_flags_hook(writes, backend, present), f"{backend}.set_flags")
            _hook_flags(patcher, backends, backend, present)
    _hook_assignments(patcher, writes, backends)
    patcher.patch(lambda caller, args, kwargs: backends.freezing(caller), FREEZE)


def _write_hook(writes: WriteJudge, decoder: arguments.Decoder) -> Hook:
    def hook(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        actor = first_acting_frame(caller)
        # torch's own writes are by far the most frequent, so they are not even decoded.
        if actor is None or origin_of(actor.f_code.co_filename) is Origin.TORCH:
            return None
        return writes.judge(actor, arguments.decode(decoder, args, kwargs))

    return hook


def _set_flags_hook(writes: WriteJudge, backend: str, parameters: Mapping[str, Switch]) -> Hook:
    """Judges the call as a whole, since a block halfway through could leave a back end off."""
    write = _write_hook(writes, partial(arguments.backend_setter, parameters))
    open_scopes: set[int] = set()

    def hook(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        actor = first_acting_frame(caller)
        if actor is None or qualified_name(actor) != f"{backend}.flags":
            return write(caller, args, kwargs)
        # The generator behind `flags` calls this twice: on the way in, and on the way out.
        scope = id(actor)
        if scope in open_scopes:
            open_scopes.remove(scope)
            CHOICES.scoped.subtract(parameters.values())
            return None

        def opened() -> None:
            open_scopes.add(scope)
            CHOICES.scoped.update(parameters.values())

        return opened

    return hook


def _hook_flags(
    patcher: Patcher, backends: BackendJudge, backend: str, parameters: Mapping[str, Switch]
) -> None:
    def hook(caller: FrameType, args: Any, kwargs: Any) -> None:
        # Two frames of contextlib lie between. It also calls again for each run of a decorated
        # function, which is no new call by the author.
        made_by = first_acting_frame(caller)
        helper = made_by and made_by.f_back
        if helper and helper.f_back and helper.f_code.co_name != "_recreate_cm":
            given = arguments.backend_arguments(parameters, args, kwargs)
            backends.making_flags(helper.f_back, backend, given)

    # Wrapping the generator function inside also catches `flags` imported before the guard.
    try:
        cell = private.generator_cell(private.lookup(f"{backend}.flags"))
    except (AttributeError, ValueError, TypeError):
        patcher.missing.append(f"{backend}.flags")
    else:
        cell.cell_contents = patcher.wrap(cell.cell_contents, hook)


def _hook_assignments(patcher: Patcher, writes: WriteJudge, backends: BackendJudge) -> None:
    """Back ends such as cudnn hold the native setters themselves, out of reach of a patch."""

    def hook(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        module, name, value = args
        switch = BY_ATTRIBUTE.get(f"{module.__name__}.{name}")
        if switch is None or (switch.freezable and flags_are_frozen()):
            return None
        return writes.judge(caller, arguments.decode(lambda: {switch: value}, (), {}))

    def assign(module: ModuleType, name: str, value: object) -> None:
        try:
            patcher.call(hook, ModuleType.__setattr__, (module, name, value), {})
        except RuntimeError as error:
            with patcher.surviving_faults:
                switch = BY_ATTRIBUTE.get(f"{module.__name__}.{name}")
                if switch and switch.freezable and flags_are_frozen():
                    plain = cast(Value, as_plain(switch, value))
                    backends.refused(sys._getframe(), switch, plain, error)
            raise

    private.hide_from_dynamo(assign.__code__)
    private.backend_module_class().__setattr__ = assign  # type: ignore[assignment, method-assign]
