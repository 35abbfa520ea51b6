"""`spawn-resets-flags`. The parent knows the line and the values; the child knows the outcome."""

import sys
from functools import partial
from multiprocessing.process import BaseProcess
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from torchguard.guard.attribution.authors import Author, nearest_author
from torchguard.guard.attribution.frames import CodeKind, kind_of_code
from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.guard.attribution.reachable import reachable
from torchguard.guard.children import hooks
from torchguard.guard.faults import tell_user
from torchguard.guard.inheritance import Reset
from torchguard.guard.policy import Policy
from torchguard.guard.recording.events import as_text, found_at, frames
from torchguard.guard.recording.recorder import Recorder, Tallied
from torchguard.model import record
from torchguard.model.findings import Advice, Place
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.process.unpatched import time
from torchguard.torch_state import access

RULE = "spawn-resets-flags"
_MESSAGES_SEARCHED = 64


class ParentSwitches:
    """The switches that this process's own code has set outside the API."""

    def __init__(self, policy: Policy) -> None:
        self.set_for_good: set[Switch] = set()
        self._policy = policy
        self._writers: dict[Switch, dict[Value, Place]] = {}
        self._announced: set[Place] = set()
        policy.recorder.watch(self._see)
        policy.recorder.after_fork(self.set_for_good.clear)

    def left_behind(self) -> list[Reset]:
        """What a child that is spawned now will not get."""
        values = {switch: access.read(switch) for switch in list(self._writers)}
        lost = {s: value for s, value in values.items() if value in self._writers[s]}
        author = _starter() if lost else None
        if author is None or self._policy.waives(RULE, author):
            return []
        is_first = author.site.place not in self._announced
        self._announced.add(author.site.place)
        return [
            Reset(switch=s.name, value=v, announce=is_first, finding=self._draft(s, v, author))
            for s, v in lost.items()
        ]

    def _see(self, event: record.Counted) -> None:
        if event["event"] != "change" or event["right"] == "undo":
            return
        switch, right = SWITCHES[event["switch"]], event["right"]
        if right != "scope":
            self.set_for_good.add(switch)
        is_own = right == "owner" or kind_of_code(event["path"]) is CodeKind.USER
        if is_own and right not in ("api", "config", "unknown") and event["new"] is not None:
            place = Place(event["path"], event["line"], "it is set here")
            self._writers.setdefault(switch, {})[event["new"]] = place

    def _draft(self, switch: Switch, value: Value, author: Author) -> record.Found:
        writer, code = self._writers[switch][value], switch.as_code(value)
        words = Advice(
            f"A child spawned here loses {switch.spelling}: its parent has {code}",
            f"Set it with torchguard.set_flags({switch.name}={code}), which follows into"
            " children, or set it again in the child",
        )
        found = found_at(RULE, words, author.site.place, author.site.text)
        found["related"], found["stack"] = frames([writer]), frames(author.stack())
        found["droppable"] = True
        return found


class ChildResets:
    """Records at once and withdraws later, because a pool ends its workers without notice."""

    def __init__(self, recorder: Recorder, own: ParentSwitches, resets: list[Reset]) -> None:
        self._recorder = recorder
        self._resets = {reset["switch"]: reset for reset in resets}
        self._open = {
            switch: value
            for switch, value in map(_parents_value, resets)
            if access.read(switch) != value and not any(map(switch.overlaps, own.set_for_good))
        }
        self._entries: dict[Switch, Tallied] = {}
        self._messages = 0

    def watch(self, process: BaseProcess, uses_torch: bool) -> None:
        work = hooks.target_module(process)
        if work.startswith("torch.utils.data"):
            # A loader's worker makes tensors, and runs no model.
            self._open = {s: v for s, v in self._open.items() if s.kind == "dtype"}
        if not self._open or work == "multiprocessing.managers":
            return
        self._recorder.watch(self._see)
        self._recorder.after_fork(self._open.clear)
        self._recorder.at_exit(partial(self._conclude, process))
        if uses_torch or leads_to_torch(process):
            self._record()
        else:
            hooks.on_messages(self._recorder.surviving_faults, self._search)

    def _search(self, message: object) -> bool:
        self._messages += 1
        if leads_to_torch(message):
            self._record()
        return bool(self._open) and not self._entries and self._messages < _MESSAGES_SEARCHED

    def _record(self) -> None:
        for switch in [switch for switch in self._open if switch not in self._entries]:
            self._entries[switch] = self._recorder.count(
                (RULE, switch), partial(self._found, switch)
            )

    def _found(self, switch: Switch, id: int) -> record.Found:
        found = self._resets[switch.name]["finding"]
        found["id"], found["time"] = id, time.time()
        found["message"] += f", and it runs with {switch.as_code(access.read(switch))}"
        return found

    def _see(self, event: record.Counted) -> None:
        if event["event"] == "change" and event["right"] != "undo":
            written = SWITCHES[event["switch"]]
            for switch, value in list(self._open.items()):
                if switch.overlaps(written) and (
                    event["right"] != "scope" or access.read(switch) == value
                ):
                    self._withdraw(switch)

    def _withdraw(self, switch: Switch) -> None:
        del self._open[switch]
        if entry := self._entries.get(switch):
            self._recorder.mark_undone(entry)

    def _conclude(self, process: BaseProcess) -> None:
        for switch, value in list(self._open.items()):
            if access.read(switch) == value:
                self._withdraw(switch)
        # What the work imported for itself can be followed only now.
        if self._open and not self._entries and leads_to_torch(process):
            self._record()
        for switch in self._open.keys() & self._entries.keys():
            reset = self._resets[switch.name]
            if reset["announce"]:
                found = reset["finding"]
                place = Place(found["path"], found["line"])
                tell_user(
                    f"warning: {as_text(RULE, Advice(found['message'], found['fix']), place)}"
                )


def leads_to_torch(work: object) -> bool:
    """Whether a child's work uses torch, which it may have imported only with the main module."""
    return any(
        module.partition(".")[0] == "torch" and not module.startswith("torch.multiprocessing")
        for _, value in reachable({"": work}, code_of=[CodeKind.USER, CodeKind.INSTALLED])
        for module in _defining_modules(value)
    )


def _defining_modules(value: Any) -> list[str]:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return [str(own_attributes(value).get("__name__"))]
    if kind in (FunctionType, BuiltinFunctionType):
        return [str(value.__module__)]
    return [str(base.__module__) for base in (value if issubclass(kind, type) else kind).__mro__]


def _parents_value(reset: Reset) -> tuple[Switch, Value]:
    value = reset["value"]
    # JSON has no tuples.
    return SWITCHES[reset["switch"]], (value[0], value[1]) if isinstance(value, list) else value


def _starter() -> Author | None:
    """The user's line that starts the child, through whatever library."""
    author = nearest_author(sys._getframe())
    callers = author.callers if author else []
    for depth, site in enumerate(callers):
        if not site.is_installed:
            return Author(callers[depth:], [site])
    return None
