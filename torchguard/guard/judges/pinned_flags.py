"""Warns when other code's `torchguard.set_flags` overrides a value that an owner has set."""

from functools import partial

from torchguard.guard.attribution.authors import Author
from torchguard.guard.attribution.source.spellings import spellings_of
from torchguard.guard.policy import Policy
from torchguard.guard.recording.recorder import Tallied
from torchguard.model.findings import Advice, Place
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.tf32 import overridden
from torchguard.model.verdict import Verdict
from torchguard.torch_state import access
from torchguard.torch_state.choices import CHOICES


class Pins:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._owned: dict[Switch, tuple[Value, Place]] = {}
        self._findings: dict[Switch, Tallied] = {}

    def own(self, switch: Switch, value: Value, place: Place) -> None:
        self._release(switch, value)
        self._owned[switch] = value, place

    def judge(self, author: Author | None, switch: Switch, old: Value, new: Value) -> None:
        if CHOICES.is_scoped(switch):
            return  # It lasts only until the scope ends.
        if author is None:
            self._release(switch, new)
        elif author.is_entry_point or self._policy.lists(author) or author.configures_tests():
            self.own(switch, new, author.site.place)
        elif not (overruled := self._overruled(switch, new)):
            if finding := self._findings.pop(switch, None):
                self._policy.recorder.mark_undone(finding)
        elif old != new and not self._is_excused(author, switch):
            rule = "import-side-effect" if author.importing() else "unscoped-flag"
            words = partial(_advice, switch, new, overruled[0], *self._owned[overruled[0]])
            if finding := self._policy.report(rule, author, words, undoable=True, only_warns=True):
                self._findings[switch] = finding

    def _is_excused(self, author: Author, switch: Switch) -> bool:
        """What a test leaves behind is judged when it ends."""
        if self._policy.in_test_run or author.is_under_test:
            return True
        return author.scope(spellings_of(switch)).verdict is Verdict.RESTORED

    def _overruled(self, switch: Switch, value: Value) -> list[Switch]:
        """The pins that no longer hold, now that `switch` has been given `value`."""
        return [
            pin
            for pin, (pinned, _) in self._owned.copy().items()
            if overridden({pin: pinned}, switch, value) and access.read(pin) != pinned
        ]

    def _release(self, switch: Switch, value: Value) -> None:
        for overruled in self._overruled(switch, value):
            self._owned.pop(overruled, None)
        self._findings.pop(switch, None)


def _advice(switch: Switch, value: Value, pin: Switch, pinned: Value, place: Place) -> Advice:
    given = f"{switch.name}={switch.as_code(value)}"
    owner = place if place.line else "the configuration"
    return Advice(
        f"set_flags({given}) overrules {pin.name}={pin.as_code(pinned)}, which {owner} has set,"
        " for the whole process",
        f'Put "with torchguard.flags({given}):" around the code that needs it',
    )
