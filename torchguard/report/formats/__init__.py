"""The output formats. A format is a name in FORMATS and a module of this package."""

from importlib import import_module
from typing import Protocol, cast

from torchguard.report.result import Report

FORMATS = ("text", "json", "sarif", "github", "junit", "html")


class Renderer(Protocol):
    """What the module of a format defines. `colour`: the output goes to a colour terminal."""

    def render(self, report: Report, *, colour: bool) -> str: ...


def render(report: Report, name: str, *, colour: bool = False) -> str:
    return cast(Renderer, import_module(f"{__name__}.{name}")).render(report, colour=colour)
