"""`torchguard.Violation`: the exception raised when the run-time guard blocks a change."""

from torchguard.model.rules.registry import RULES


class Violation(RuntimeError):
    """Raised by the guard in place of a change that a rule forbids."""

    __module__ = "torchguard"

    rule: str
    """The id of the rule, such as ``"unscoped-flag"``."""

    def __init__(self, message: str, rule: str = "") -> None:
        super().__init__(message)
        # A DataLoader rebuilds a worker's exception from its text alone.
        self.rule = rule or _last_tag(message)


def _last_tag(message: str) -> str:
    position, rule = max((message.rfind(f"[{rule}]"), rule) for rule in RULES)
    return rule if position >= 0 else ""
