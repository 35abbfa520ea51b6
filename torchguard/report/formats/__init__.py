"""The output formats: each is a name in FORMATS, and a module that defines `render`."""

from importlib import import_module

from torchguard.report.result import Report

FORMATS = ("text", "json", "sarif", "github", "junit", "html")


def render(report: Report, name: str, *, colour: bool = False) -> str:
    """`colour`: the output goes to a colour terminal."""
    return str(import_module(f"{__name__}.{name}").render(report, colour=colour))
