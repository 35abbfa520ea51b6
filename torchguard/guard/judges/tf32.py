"""The two ways to set TF32, used together: `tf32-api-mix`."""

from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType

from torchguard.guard.attribution.authors import Author, find_author
from torchguard.guard.policy import Policy
from torchguard.model.pytorch.catalogue import overlapping
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.tf32 import LEGACY, SUCCESSORS
from torchguard.model.rules import advice
from torchguard.torch_state import access


class Tf32Judge:
    def __init__(self, policy: Policy) -> None:
        self.watch_reads: Callable[[], None] | None = None
        """Hooks the legacy getters. Most programs never make one raise, and keep torch's own."""
        self._policy = policy
        self._written: dict[Switch, None] = {}
        """The precision switches that the program has written, latest last."""

    def written(
        self, author: Author | None, switch: Switch, before: Mapping[Switch, Value]
    ) -> None:
        """`author` is None for a write that will not last."""
        if not (switch.cell or switch in LEGACY):
            return
        self.look()
        self._written.pop(switch, None)
        self._written[switch] = None
        for legacy in filter(_is_refused, LEGACY):
            precision = self._precision_beside(legacy)
            uses_both = precision and any(view in self._written for view in LEGACY[legacy])
            is_cause = before.get(legacy) is not None or switch in LEGACY[legacy]
            if author and precision and uses_both and is_cause:
                words = partial(advice.tf32_api_mix, legacy, precision, reading=False)
                self._policy.report("tf32-api-mix", author.at_own_line(), words)
                return

    def look(self) -> None:
        if self.watch_reads and any(map(_is_refused, LEGACY)):
            watch, self.watch_reads = self.watch_reads, None
            watch()

    def reading(self, caller: FrameType, legacy: Switch) -> None:
        if author := find_author(caller):
            self.reading_by(author, legacy)

    def reading_by(self, author: Author, legacy: Switch) -> None:
        # The two legacy switches of matrix products can also disagree with each other.
        only_legacy = sum(view in self._written for view in LEGACY[legacy]) > 1
        if _is_refused(legacy) and (self._precision_beside(legacy) or not only_legacy):
            precision = self._precision_beside(legacy) or SUCCESSORS[legacy]
            words = partial(advice.tf32_api_mix, legacy, precision, reading=True)
            self._policy.report("tf32-api-mix", author.at_own_line(), words)

    def _precision_beside(self, legacy: Switch) -> Switch | None:
        written = (s for s in reversed(list(self._written)) if s.cell and s in overlapping(legacy))
        return next(written, None)


def _is_refused(legacy: Switch) -> bool:
    return access.read(legacy) is None
