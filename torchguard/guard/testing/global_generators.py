"""Reads and sets the state of each global generator, cheaply enough to do so around every test.

It imports neither torch nor numpy, and starts no device.
"""

import ctypes
import pickle
import random
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from torchguard.process.unpatched import json

_TWISTER_BYTES = 625 * 4


class StateAccess(NamedTuple):
    read: Callable[[], Hashable]
    """Gives None until the device has started."""
    as_json: Callable[[Any], Any]
    load: Callable[[Any], None]
    """Takes what `as_json` gave."""
    seed_in: Callable[[Any], int | None] = lambda state: None


def _fields(instance: object) -> bytes:
    """The memory of an object that is written in C, without its reference count."""
    header = object.__basicsize__
    return ctypes.string_at(id(instance) + header, type(instance).__basicsize__ - header)


def _cached(read: Callable[[], Hashable], memory: Callable[[], object]) -> Callable[[], Hashable]:
    """Calls the slow `read` only if the memory that it reads has changed, or is None."""
    seen: object = None
    state: Hashable = None

    def cached() -> Hashable:
        nonlocal seen, state
        if (now := memory()) is None or now != seen:
            seen, state = now, read()
        return state

    return cached


def of_random() -> StateAccess:
    generator = random.random.__self__  # type: ignore[attr-defined]
    return StateAccess(
        _cached(generator.getstate, lambda: (_fields(generator), generator.gauss_next)),
        lambda state: [state[0], list(state[1]), state[2]],
        lambda state: generator.setstate((state[0], tuple(state[1]), state[2])),
    )


def of_numpy(numpy: Any) -> StateAccess:
    generator = numpy.random.__self__
    bits_of: Callable[[], Any] = getattr(numpy, "get_bit_generator", lambda: None)
    twister = numpy.MT19937

    def memory() -> object:
        if type(bits := bits_of()) is not twister:
            return None
        # The object itself holds the spare normal number, whose use leaves the twister as it is.
        return ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES), _fields(generator)

    read = _cached(lambda: pickle.dumps(generator.get_state(legacy=False)), memory)

    def as_json(state: bytes) -> Any:
        return json.loads(json.dumps(pickle.loads(state), default=lambda array: array.tolist()))

    return StateAccess(read, as_json, generator.set_state)


def device_kinds() -> tuple[str, ...]:
    from torchguard.torch_state.private import devices

    return devices.kinds()


def of_torch() -> dict[str, StateAccess]:
    """The CPU's as "torch", and one for all the devices of each type."""
    import torch

    from torchguard.torch_state import device_generators, generators, private
    from torchguard.torch_state.private import devices

    def read_devices(kind: str) -> Hashable:
        if not (started := device_generators.of_kind(kind)) or generators.is_capturing():
            return None
        return tuple(map(private.state_bytes, started))

    def load_devices(kind: str, states: list[Any]) -> None:
        module = devices.present().get(kind)
        if (here := devices.count(module) if module else 0) != len(states):
            raise ValueError(f"it is for {len(states)} {kind} devices, and there are {here} here")
        devices.set_rng_states(module, states)

    def load_cpu(state: str) -> None:
        cpu.set_state(devices.as_state(state))

    def as_json(states: tuple[bytes, ...]) -> list[str]:
        return [state.hex() for state in states]

    def seed_in(state: bytes) -> int:
        return int.from_bytes(state[:8], "little")

    cpu = torch.default_generator
    found = {"torch": StateAccess(partial(private.state_bytes, cpu), bytes.hex, load_cpu, seed_in)}
    for kind in devices.kinds():
        found[kind] = StateAccess(partial(read_devices, kind), as_json, partial(load_devices, kind))
    return found
