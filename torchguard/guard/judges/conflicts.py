"""Deterministic cuDNN with autotuning left on: `conflicting-flags`."""

from torchguard.guard.attribution.authors import Author
from torchguard.guard.policy import Policy
from torchguard.model.pytorch.names import CONFLICTING
from torchguard.model.pytorch.switch import Switch
from torchguard.model.rules import advice
from torchguard.torch_state import access

_RULE = "conflicting-flags"


class ConflictJudge:
    """The next line often resolves a conflict, so one counts only if it still stands later."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._on: dict[Switch, Author | None] = {s: None for s in CONFLICTING if access.read(s)}
        """Who has turned each of the two on for good."""
        self._suspect: Author | None = None

    def written(self, author: Author | None, switch: Switch, *, lasts: bool) -> None:
        if switch not in CONFLICTING:
            return
        if not access.read(switch):
            self._on.pop(switch, None)
            self._suspect = None
        elif lasts and switch not in self._on:
            earlier = list(self._on.values())
            self._on[switch] = author
            if author and earlier:
                if earlier[0] and earlier[0].sites[0].code is author.sites[0].code:
                    author = author.at_own_line()
                self._suspect = None if self._policy.waives(_RULE, author) else author

    def settle(self) -> None:
        """The program trains, or ends, with the switches as they are."""
        if (author := self._suspect) and all(map(access.read, CONFLICTING)):
            self._suspect = None
            self._policy.report(_RULE, author, lambda: advice.CONFLICTING_FLAGS)

    def forget(self) -> None:
        """A forked child leaves its parent's conflict to the parent, which may yet resolve it."""
        self._suspect = None
