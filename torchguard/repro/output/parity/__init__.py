"""The formats of `parity`'s result: each is a module that defines `render`."""

from importlib import import_module

from torchguard.repro.parity.result import ParityResult


def render(result: ParityResult, name: str, *, colour: bool = False) -> str:
    return str(import_module(f"{__name__}.{name}").render(result, colour=colour))
