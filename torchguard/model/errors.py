"""The exceptions for bad input or settings, and their "did you mean" hints."""

from collections.abc import Iterable


class ToolError(Exception):
    """torchguard cannot do its job. The text names the cause and needs no traceback."""


class ConfigError(ToolError, ValueError):
    """A setting is unknown, malformed or out of range."""


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` most resembles, if any is close."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, list(known), n=1, cutoff=cutoff)), None)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is no `kind`, and what was probably meant."""
    choices = sorted(known)
    if match := nearest(str(name).lower(), choices):
        return f'unknown {kind} "{name}"; did you mean "{match}"?'
    return f'unknown {kind} "{name}"; choose from {", ".join(choices)}'
