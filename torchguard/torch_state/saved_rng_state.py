"""`rng_state` and `load_rng_state`: all RNG states as plain data, for a checkpoint.

The value holds no tensor, so that no `map_location` can move a part of it. Torch's states are in
hexadecimal. Its layout is released: see tests/released.
"""

import copy
import hashlib
import random
from collections.abc import Mapping
from functools import partial
from typing import Any, NotRequired, TypedDict, cast

import torch

from torchguard.model.record import Right
from torchguard.process.unpatched import json
from torchguard.torch_state import generators
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.named_generators import NAMED, NamedState
from torchguard.torch_state.open_scopes import exclusively
from torchguard.torch_state.private import devices
from torchguard.torch_state.private.devices import DeviceRngState, as_state
from torchguard.torch_state.private.dynamo import untraced
from torchguard.torch_state.provenance import PROVENANCE, calling_line
from torchguard.torch_state.ranks import peer_rank
from torchguard.torch_state.seeds import outside_other_scopes

VERSION = 1


class _States(TypedDict):
    rank: NotRequired[int | None]
    seed: int | None
    random: list[Any]
    numpy: dict[str, Any] | None
    torch: str
    devices: dict[str, list[DeviceRngState]]
    generators: dict[str, NamedState]


@untraced
def rng_state() -> dict[str, Any]:
    """The state of every global, device and live named generator, as plain data for a checkpoint.

    It changes nothing and does not start CUDA. Each rank saves its own.
    """
    generators.refuse_during_capture("rng_state")
    numpy = generators.numpy_random()
    with exclusively():
        states: _States = {
            "rank": peer_rank(),
            "seed": CHOICES.seed,
            "random": _plain(random.getstate()),
            "numpy": _plain(numpy.get_state(legacy=False)) if numpy else None,
            "torch": devices.as_text(torch.get_rng_state()),
            "devices": {
                kind: devices.rng_states(module) for kind, module in devices.present().items()
            },
            "generators": NAMED.states(),
        }
    return {"version": VERSION, "checksum": _checksum(states), "streams": states}


@untraced
def load_rng_state(saved: Mapping[str, Any], *, any_rank: bool = False) -> None:
    """Put back what `rng_state` saved, whether or not CUDA has started.

    Raises ValueError, and changes nothing, if it is damaged, does not fit this machine, or was
    saved by another rank. `any_rank` is for ranks that are meant to draw the same numbers.
    """
    generators.refuse_during_capture("load_rng_state")
    states = _unpacked(saved)
    _check_devices(states)
    if not any_rank:
        _check_rank(states.get("rank"))
    cpu_seed = _try_loading(states)
    if CHOICES.listener:
        CHOICES.listener.about_to_set()
    with exclusively():
        is_scoped = outside_other_scopes(partial(_load, states))
        NAMED.load(states["generators"])
        CHOICES.has_loaded_rng_state |= not is_scoped
    right: Right = "scope" if is_scoped else "api"
    PROVENANCE.seed_set(cpu_seed, "all", right, calling_line())
    if CHOICES.listener:
        gpu_seeds = [devices.cuda_seed(gpu) for gpu in states["devices"].get("cuda", ())]
        CHOICES.listener.rng_state_loaded(cpu_seed, gpu_seeds, right)


def _load(states: _States) -> None:
    _set_host_states(states, random, generators.numpy_random())
    torch.set_rng_state(as_state(states["torch"]))
    for kind, module in devices.present().items():
        devices.set_rng_states(module, states["devices"][kind])
    CHOICES.seed = states["seed"]


def _set_host_states(states: _States, python: Any, numpy: Any) -> None:
    version, words, gaussian = states["random"]
    python.setstate((version, tuple(words), gaussian))
    if numpy and states["numpy"]:
        numpy.set_state(states["numpy"])


def _unpacked(saved: object) -> _States:
    if not isinstance(saved, Mapping):
        raise _refusal(f"it must be the dict that rng_state() returned, not {type(saved).__name__}")
    if missing := [key for key in ("version", "checksum", "streams") if key not in saved]:
        cause = f"it is damaged, or is not from rng_state(): it lacks {', '.join(missing)}"
    else:
        cause = "it is damaged: its contents do not match its checksum"
    version = saved.get("version", VERSION)
    if type(version) is not int or version < 1:
        raise _refusal(f"it is damaged: its version is {version!r}")
    if version > VERSION:
        raise _refusal(
            f"it has version {version}, and this release reads up to {VERSION}: upgrade torchguard"
        )
    try:
        is_whole = not missing and _checksum(saved["streams"]) == str(saved["checksum"])
    except (TypeError, ValueError):  # It holds what JSON cannot.
        is_whole = False
    if not is_whole:
        raise _refusal(cause)
    return cast(_States, copy.deepcopy(saved["streams"]))


def _check_rank(then: int | None) -> None:
    now = peer_rank()
    if None not in (then, now) and then != now:
        raise _refusal(
            f"rank {then} saved it, and this is rank {now}, so both would draw the same numbers."
            " Save and load one state for each rank, or pass any_rank=True if they are meant to"
        )


def _check_devices(states: _States) -> None:
    here = {kind: devices.count(module) for kind, module in devices.present().items()}
    for kind in sorted({*here, *states["devices"]}):
        then, now = len(states["devices"].get(kind, ())), here.get(kind, 0)
        if then != now:
            raise _refusal(
                f"the number of {kind} devices was {then} when it was saved, and is {now} here."
                " Resume with as many visible devices, or call torchguard.seed() instead"
            )


def _try_loading(states: _States) -> int:
    """Load into spare generators, as another release may refuse a state. Returns torch's seed."""
    numpy, spare = generators.numpy_random(), torch.Generator("cpu")
    try:
        _set_host_states(states, random.Random(0), numpy and copy.deepcopy(numpy.random.__self__))
        for named in states["generators"].values():
            if named["device"] == "cpu":
                spare.set_state(as_state(named["state"]))
        spare.set_state(as_state(states["torch"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise _refusal(f"this Python, numpy or torch does not accept it: {error}") from error
    return spare.initial_seed()


def _refusal(cause: str) -> ValueError:
    return ValueError(f"cannot load the random state: {cause}. Nothing was changed.")


def _plain(state: object) -> Any:
    return json.loads(json.dumps(state, default=lambda array: array.tolist()))


def _checksum(states: object) -> str:
    return hashlib.sha256(json.dumps(states, sort_keys=True).encode()).hexdigest()
