"""Reads from the arguments of torch's setters which switches they write, and with what."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias, cast

from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.values import as_plain
from torchguard.torch_state import access, determinism, private

Decoder: TypeAlias = Callable[..., Mapping[Switch, object]]
"""Takes the arguments that the setter takes."""

_DTYPE, _DEVICE = SWITCHES["default_dtype"], SWITCHES["default_device"]
_BY_CELL = {switch.cell: switch for switch in SWITCHES.values() if switch.cell}


def decode(decoder: Decoder, args: Any, kwargs: Any) -> dict[Switch, Value]:
    """Nothing for a call that torch is going to refuse or ignore: its own error is the better."""
    try:
        written = decoder(*args, **kwargs)
    except (TypeError, KeyError, AttributeError, StopIteration):
        return {}
    values = {s: as_plain(s, raw) for s, raw in written.items() if not access.is_inert(s)}
    # A switch kept in Python has no check of its own: it takes whatever it is given.
    accepted = all(
        switch.accepts(value) or (switch.native is None and type(value) in (int, str))
        for switch, value in values.items()
    )
    return cast(dict[Switch, Value], values) if accepted else {}


def setters() -> Iterator[tuple[list[str], Decoder, list[Switch]]]:
    """Each function to hook: its names, its decoder, and the switches that it may write."""
    cell_setters = set()
    for switch in filter(access.exists, SWITCHES.values()):
        decoder = partial(_DECODERS.get(switch.name, _first_argument), switch)
        if switch.native is None:
            if switch.setters:
                yield list(switch.setters), decoder, [switch]
        elif switch.cell:
            cell_setters.add(private.native_setter(switch.native))
        elif not access.is_inert(switch):
            yield [private.native_setter(switch.native), *switch.setters], decoder, [switch]
        if switch.name == "deterministic_algorithms":
            # It changes the compiler's settings before it reaches the native setter.
            yield [switch.spelling], decoder, [switch]
    for name in cell_setters:
        yield [name], _precision_cell, list(_BY_CELL.values())
    yield [private.NATIVE_TENSOR_TYPE], _tensor_type, [_DTYPE, _DEVICE]


def backend_arguments(parameters: Mapping[str, Switch], args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments of a back end's `flags` or `set_flags`, by the names that `flags` uses."""
    named = {name.lstrip("_"): value for name, value in kwargs.items()}
    return dict(zip(parameters, args, strict=False)) | named


def backend_setter(parameters: Mapping[str, Switch], *args: Any, **kwargs: Any) -> Any:
    given = backend_arguments(parameters, args, kwargs)
    if "fp32_precision" in parameters:
        given.setdefault("fp32_precision", "none")
    return {parameters[name]: value for name, value in given.items() if value is not None}


def _first_argument(switch: Switch, *args: Any, **kwargs: Any) -> Mapping[Switch, object]:
    return {switch: args[0] if args else next(iter(kwargs.values()))}


def _reduction(switch: Switch, *pair: bool) -> Mapping[Switch, object]:
    return {switch: pair}


def _determinism(switch: Switch, mode: bool, warn_only: bool = False) -> Mapping[Switch, object]:
    return {switch: determinism.value_of(mode, warn_only)}


def _engine(switch: Switch, number: int) -> Mapping[Switch, object]:
    return {switch: private.engine_name(number)}


def _precision_cell(backend: str, op: str, precision: str) -> Mapping[Switch, object]:
    return {_BY_CELL[backend, op]: precision}


def _tensor_type(tensor_type: Any) -> Mapping[Switch, object]:
    written = {_DTYPE: tensor_type.dtype}
    if private.chosen_default_device() is None:
        written[_DEVICE] = "cuda" if tensor_type.is_cuda else "cpu"
    return written


_DECODERS: dict[str, Decoder] = {
    "cuda_matmul_allow_fp16_reduced_precision_reduction": _reduction,
    "cuda_matmul_allow_bf16_reduced_precision_reduction": _reduction,
    "deterministic_algorithms": _determinism,
    "quantized_engine": _engine,
}
