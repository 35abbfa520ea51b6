"""Remembers which source line set each torch setting, and each seed."""

import sys
from typing import NamedTuple

from torchguard.model.findings import Place
from torchguard.model.pytorch.catalogue import overlapping
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Right
from torchguard.process.undo import decorated_by
from torchguard.process.unpatched import os
from torchguard.torch_state import access, variables
from torchguard.torch_state.variable_names import variable_behind

NOWHERE = Place("", 0)

_SEEDINGS_KEPT = 16
PACKAGE_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


class Setter(NamedTuple):
    right: Right
    place: Place


UNKNOWN = Setter("unknown", NOWHERE)
_ENVIRONMENT = Setter("environment", NOWHERE)


class Provenance:
    def __init__(self) -> None:
        self.seedings: dict[tuple[str, Setter], int | None] = {}
        """The latest seed of each line, by devices. The last entry is the latest of all."""
        self._setters: dict[Switch, dict[Value, Setter]] = {}
        self._seen: dict[Switch, Value] = {}

    def setter(self, switch: Switch, value: Value) -> Setter | None:
        return self._setters.get(switch, {}).get(value)

    def origin(self, switch: Switch, value: Value) -> Setter:
        """The setter, or else the best that can be said of a value that nobody was seen to set."""
        is_inherited = variable_behind(switch, value, variables.in_effect()) is not None
        return self.setter(switch, value) or (_ENVIRONMENT if is_inherited else UNKNOWN)

    def switch_set(self, switch: Switch, right: Right, place: Place) -> None:
        for view in overlapping(switch):
            value = access.read(view)
            moved = value != self._seen.get(view, view.default)
            self._seen[view] = value
            if right == "undo" or not (moved or view is switch):
                continue
            # A scope's change is temporary, so the earlier setter is kept for when it ends.
            if right != "scope":
                self._setters[view] = {}
            known = self._setters.setdefault(view, {})
            if value not in known or known[value].right == "scope":
                known[value] = Setter(right, place)

    def seed_set(self, seed: int | None, devices: str, right: Right, place: Place) -> None:
        if right == "scope":
            return
        key = (devices, Setter(right, place))
        # A line that was within its rights at first has a finding once it repeats a seed.
        for earlier in list(self.seedings):
            if earlier[0] == devices and earlier[1].place == place:
                self.seedings.pop(earlier, None)
        if len(self.seedings) >= _SEEDINGS_KEPT:
            self.seedings.popitem()  # The first ones say most about a run.
        self.seedings[key] = seed

    def own_seeds(self, kind: str) -> list[int | None]:
        """Those given to devices of this type alone, the latest last. None is a random one."""
        seedings = list(self.seedings.items())
        return [seed for (devices, _), seed in seedings if devices.partition(":")[0] == kind]


def calling_line() -> Place:
    """The line that called the API."""
    if place := decorating_line():
        return place
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(PACKAGE_FOLDER) and frame.f_back:
        frame = frame.f_back
    return _place(frame.f_code.co_filename, frame.f_lineno)


def decorating_line() -> Place | None:
    """Where the API is a decorator. The function's caller may be asyncio or a pool."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(PACKAGE_FOLDER) and frame.f_back:
        if code := decorated_by(frame):
            return _place(code.co_filename, code.co_firstlineno)
        frame = frame.f_back
    return None


def _place(filename: str, line: int) -> Place:
    return Place(filename if filename.startswith("<") else os.path.abspath(filename), line)


PROVENANCE = Provenance()
