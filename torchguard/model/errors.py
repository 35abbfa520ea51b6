"""The exceptions that torchguard raises."""

from collections.abc import Iterable


class Violation(RuntimeError):
    """Raised by the guard in place of a change that a rule forbids."""

    __module__ = "torchguard"

    rule: str
    """The id of the rule, such as ``"unscoped-flag"``."""

    def __init__(self, message: str, rule: str = "") -> None:
        super().__init__(message)
        # A DataLoader rebuilds a worker's exception from its text alone.
        self.rule = rule or _last_tag(message)


class ToolError(Exception):
    """torchguard cannot do its job. The text names the cause and needs no traceback."""


class ConfigError(ToolError, ValueError):
    """A setting is unknown, malformed or out of range."""


def _last_tag(message: str) -> str:
    from torchguard.model.rules.registry import RULES

    position, rule = max((message.rfind(f"[{rule}]"), rule) for rule in RULES)
    return rule if position >= 0 else ""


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
