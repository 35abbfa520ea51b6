"""The formats of a comparison: each is a name in FORMATS, and a module that defines `render`."""

from importlib import import_module

from torchguard.repro.compare.result import Comparison

FORMATS = ("text", "json", "html")


def render(comparison: Comparison, name: str, *, colour: bool = False) -> str:
    return str(import_module(f"{__name__}.{name}").render(comparison, colour=colour))
