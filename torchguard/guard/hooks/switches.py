"""Hooks on every way to write a switch."""

from collections.abc import Collection, Mapping
from functools import partial
from types import FrameType
from typing import Any

from torchguard.guard.attribution.frames import (
    CodeKind,
    first_acting_frame,
    kind_of_code,
    qualified_name,
)
from torchguard.guard.hooks import arguments, assignments
from torchguard.guard.hooks.patcher import After, Hook, Patcher
from torchguard.guard.judges.backends import BackendJudge
from torchguard.guard.judges.tf32 import Tf32Judge
from torchguard.guard.judges.writes import WriteJudge
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS
from torchguard.model.pytorch.names import FREEZE
from torchguard.model.pytorch.switch import Switch
from torchguard.model.pytorch.tf32 import LEGACY
from torchguard.torch_state import access, private
from torchguard.torch_state.choices import CHOICES


def install(patcher: Patcher, writes: WriteJudge, backends: BackendJudge) -> None:
    for names, decoder, switches in arguments.setters():
        patcher.patch(_write_hook(writes, decoder, switches), *names)
    for backend, parameters in BACKEND_FLAGS.items():
        if present := {name: s for name, s in parameters.items() if access.exists(s)}:
            patcher.patch(_set_flags_hook(writes, backend, present), f"{backend}.set_flags")
            _hook_flags(patcher, backends, backend, present)
    assignments.install(patcher, writes, backends)
    patcher.patch(lambda caller, args, kwargs: backends.freezing(caller), FREEZE)


def watch_legacy_getters(patcher: Patcher, judge: Tf32Judge) -> None:
    for legacy in LEGACY:

        def hook(caller: FrameType, args: Any, kwargs: Any, legacy: Switch = legacy) -> None:
            judge.reading(caller, legacy)

        patcher.patch(hook, private.native_getter(legacy))
        if descriptor := private.frozen_property(*access.holder(legacy)):
            descriptor.getter = patcher.wrap(descriptor.getter, hook)


def _write_hook(
    writes: WriteJudge, decoder: arguments.Decoder, switches: Collection[Switch]
) -> Hook:
    lent_to_torch = writes.log.lent_to_torch

    def hook(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        actor = first_acting_frame(caller)
        # torch's own writes are by far the most frequent, so they are not even decoded.
        if actor is None or kind_of_code(actor.f_code.co_filename) is CodeKind.TORCH:
            lent_to_torch.update(switches)
            return writes.in_tests.torch_writing(caller, switches)
        return writes.judge(actor, arguments.decode(decoder, args, kwargs))

    return hook


def _set_flags_hook(writes: WriteJudge, backend: str, parameters: Mapping[str, Switch]) -> Hook:
    """Judges the call as a whole, since a block halfway through could leave a back end off."""
    write = _write_hook(writes, partial(arguments.backend_setter, parameters), parameters.values())
    open_scopes: set[int] = set()

    def hook(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        actor = first_acting_frame(caller)
        if actor is None or qualified_name(actor) != f"{backend}.flags":
            return write(caller, args, kwargs)
        # The generator behind `flags` calls this twice: on the way in, and on the way out.
        scope = id(actor)
        writes.log.lent_to_torch.update(parameters.values())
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
        # Two frames of contextlib lie between. It calls again for each run of a decorated function.
        made_by = first_acting_frame(caller)
        helper = made_by and made_by.f_back
        given = arguments.backend_arguments(parameters, args, kwargs)
        if helper and helper.f_code.co_name == "_recreate_cm":
            backends.running_decorated(backend, given)
        elif helper and helper.f_back:
            backends.making_flags(helper.f_back, backend, given)

    # Wrapping the generator function inside also catches `flags` imported before the guard.
    try:
        cell = private.generator_cell(private.lookup(f"{backend}.flags"))
    except (AttributeError, ValueError, TypeError):
        patcher.missing.append(f"{backend}.flags")
    else:
        cell.cell_contents = patcher.wrap(cell.cell_contents, hook)
