"""What the program has chosen through the API, on its way from parent to child."""

from collections.abc import Iterator
from dataclasses import replace

from torchguard.guard.inheritance import Inheritance, published
from torchguard.guard.recording.recorder import Recorder
from torchguard.model.errors import ConfigError
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Right
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.flags import flags, pin, scoped_values

_PUBLISHED_CHANGES = 256
"""The C library never frees an old value of a variable, and a program may seed at every step."""


class ApiChoices:
    """Listens to the API ahead of the guard's own listener, which mode "off" lacks."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._inherited_scopes: list[object] = []
        self._publications = 0
        self._next, CHOICES.listener = CHOICES.listener, self

    def handed_down(self) -> Inheritance:
        return replace(
            published(),
            pinned=_by_name(list(CHOICES.pinned.items())),
            scoped=_by_name(list(scoped_values())),
            seed=CHOICES.seed,
        )

    def adopt(self, parent: Inheritance) -> None:
        """Take over the parent's choices. The global random streams stay as they are."""
        try:
            for switch, value in by_switch(parent.pinned):
                pin({switch: value}, "api")
            for switch, value in by_switch(parent.scoped):
                # For the child, its parent's scope never ends.
                scope = flags(**{switch.name: value})  # type: ignore[arg-type]
                scope.__enter__()
                self._inherited_scopes.append(scope)
        except ConfigError as error:
            self._recorder.notice(f"a child cannot take over its parent's settings: {error}")
        if parent.seed is not None:
            CHOICES.seed = parent.seed
        self._publish({})

    def about_to_set(self) -> None:
        if self._next:
            self._next.about_to_set()

    def switch_set(self, switch: Switch, old: Value, new: Value, right: Right) -> None:
        if self._next:
            self._next.switch_set(switch, old, new, right)
        if right not in ("scope", "undo"):
            self._publish({switch: new})

    def seed_set(self, seed: int, right: Right) -> None:
        if self._next:
            self._next.seed_set(seed, right)
        if right == "api":
            self._publish({})

    def streams_loaded(self, seed: int, gpu_seeds: list[int | None], right: Right) -> None:
        if self._next:
            self._next.streams_loaded(seed, gpu_seeds, right)
        if right == "api":
            self._publish({})

    def _publish(self, newest: dict[Switch, Value]) -> None:
        """For children that no hook sees start, as those of ``os.system``."""
        self._publications += 1
        if self._publications <= _PUBLISHED_CHANGES:
            with self._recorder.surviving_faults:
                pinned = _by_name([*CHOICES.pinned.items(), *newest.items()])
                replace(self.handed_down(), pinned=pinned, scoped={}).publish()


def by_switch(values: dict[str, Value]) -> Iterator[tuple[Switch, Value]]:
    for name, value in values.items():
        if name in SWITCHES:
            # JSON has no tuples.
            yield SWITCHES[name], (value[0], value[1]) if isinstance(value, list) else value


def _by_name(values: list[tuple[Switch, Value]]) -> dict[str, Value]:
    """The last value of each switch, in the order of those last writes."""
    named: dict[str, Value] = {}
    for switch, value in values:
        if value is not None:
            named.pop(switch.name, None)
            named[switch.name] = value
    return named
