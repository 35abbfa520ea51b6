"""Private torch APIs for devices' RNG state, and for the calls queued until CUDA starts."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeAlias

import torch

from torchguard.process.undo import Undo
from torchguard.process.unpatched import os
from torchguard.torch_state import private

REGISTER_DEVICE = "torch._register_device_module"

DeviceRngState: TypeAlias = str | int | None
"""A state in hexadecimal. Before the device starts it may be a seed, or None for a random one."""


def as_text(state: torch.Tensor) -> str:
    return bytes(state.tolist()).hex()


def as_state(text: str) -> torch.Tensor:
    return torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8)


def cuda_seed(state: DeviceRngState) -> int | None:
    return int.from_bytes(bytes.fromhex(state)[:8], "little") if isinstance(state, str) else state


def custom_kind() -> str:
    """The name of the device that another package adds, such as "npu"."""
    return str(private.native._get_privateuse1_backend_name())


def kinds() -> tuple[str, ...]:
    return "cuda", "xpu", "mtia", "mps", custom_kind()


def present(but: Collection[Any] = ()) -> dict[str, Any]:
    """By type, the modules of the devices that this machine has and `torch.manual_seed` reaches."""
    modules = {kind: getattr(torch, kind, None) for kind in kinds()}
    return {
        kind: module
        for kind, module in modules.items()
        if module not in but and _has_generators(module) and _has_devices(module)
    }


def has_started(module: Any) -> bool:
    """Whether its RNG states can be read without starting anything."""
    if not _has_generators(module):
        return False
    if hasattr(module, "is_initialized"):
        return bool(module.is_initialized())
    return _has_devices(module)


def default_generators(module: Any) -> list[Any]:
    """Of a device that has started. Empty if its module does not hand them out."""
    if hasattr(module, "_get_default_mps_generator"):
        return [module._get_default_mps_generator()]
    return list(getattr(module, "default_generators", ()))


def count(module: Any) -> int:
    """Under MIG torch counts by waking CUDA's driver, after which no forked child can use it."""
    if module is torch.cuda and not module.is_initialized():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        if visible.startswith("MIG-") and "," not in visible:
            return 1
    return int(module.device_count())


def _has_generators(module: Any) -> bool:
    return all(hasattr(module, n) for n in ("device_count", "get_rng_state", "set_rng_state"))


def _has_devices(module: Any) -> bool:
    # After a fork, to ask MPS anything can crash the child. A queue can still be read.
    if not hasattr(module, "_lazy_seed_tracker") and getattr(module, "_is_in_bad_fork", bool)():
        return False
    return bool(getattr(module, "_is_compiled", lambda: True)() and count(module))


def rng_states(module: Any) -> list[DeviceRngState]:
    """Of each device, as they are or as a start would leave them."""
    if not _is_queueing(module):
        return [as_text(module.get_rng_state(index)) for index in range(module.device_count())]
    found: list[DeviceRngState] = [None] * count(module)
    # Choosing a device starts it, so until then "the current device" is the first.
    for callback, _ in module._queued_calls:
        if isinstance(callback, _QueuedLoad):
            found = list(callback.states)
        elif isinstance(callback, FunctionType) and private.restores_a_state(callback):
            state = _enclosed(callback, "new_state", "new_state_copy")
            found[restored_device(callback).index or 0] = as_text(state)
    tracker = module._lazy_seed_tracker
    for call in filter(None, tracker.get_calls()):
        reach = len(found) if call is tracker.manual_seed_all_cb else 1
        found[:reach] = [private.queued_seed(call[0])] * reach
    return found


def set_rng_states(module: Any, wanted: list[DeviceRngState]) -> None:
    if _is_queueing(module):
        kept = [
            old if new is None else new for old, new in zip(rng_states(module), wanted, strict=True)
        ]
        # torch runs the queued seeds last, where they would overwrite the states.
        tracker = module._lazy_seed_tracker
        vars(tracker).update(vars(type(tracker)()))
        module._queued_calls.append((_QueuedLoad(module, kept), []))
        return
    for index, state in enumerate(wanted):
        if isinstance(state, str):
            module.set_rng_state(as_state(state), index)
        elif state is not None:
            module.default_generators[index].manual_seed(state)


@dataclass(eq=False)
class _QueuedLoad:
    module: Any
    states: list[DeviceRngState]

    def __call__(self) -> None:
        # Not through `set_rng_state`, which waits for the lock that the start holds.
        for generator, state in zip(self.module.default_generators, self.states, strict=False):
            if isinstance(state, str):
                generator.set_state(as_state(state))
            elif state is not None:
                generator.manual_seed(state)


def _is_queueing(module: Any) -> bool:
    return hasattr(module, "_lazy_seed_tracker") and not module.is_initialized()


def when_cuda_starts(callback: Callable[[], None]) -> None:
    """At once, if it has."""
    cuda: Any = torch.cuda
    if cuda.is_initialized():
        callback()
    else:
        cuda._queued_calls.append((callback, []))


def mark_queue(module: Any, on_start: Callable[[], None]) -> Undo:
    """Have a start of the device call `on_start` with the RNG state that the queue now gives.

    The result takes the mark, and every later random-state call, out of the queue again.
    """
    tracker = module._lazy_seed_tracker
    seeds, calls = dict(vars(tracker)), list(module._queued_calls)
    queued_seeds = [call[0] for call in tracker.get_calls() if call]

    def mark() -> None:
        # torch runs the seeds last, and by then a later seed has taken the place of these.
        for seed in queued_seeds:
            seed()
        on_start()

    def is_random(callback: object) -> bool:
        return getattr(callback, "__module__", "") in (f"{module.__name__}.random", __name__)

    def put_back() -> None:
        vars(tracker).update(seeds)
        module._queued_calls[:] = [
            call for call in module._queued_calls if call in calls or not is_random(call[0])
        ]

    module._queued_calls.append((mark, []))
    return put_back


def restored_device(callback: Any) -> Any:
    """The device that a callback of `torch.cuda.set_rng_state` is for."""
    return _enclosed(callback, "device")


def _enclosed(callback: Any, *names: str) -> Any:
    """The variable of a closure, by its names in different releases."""
    [place] = (at for at, name in enumerate(callback.__code__.co_freevars) if name in names)
    return callback.__closure__[place].cell_contents
