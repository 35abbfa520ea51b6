"""The parts that events share, and a finding as it is recorded and as the user is told of it."""

from collections.abc import Iterable
from typing import TypedDict

from torchguard.model import record
from torchguard.model.findings import Advice, Place
from torchguard.process.unpatched import time


class Stamp(TypedDict):
    id: int
    time: float
    path: str
    line: int


def stamp(id: int, place: Place) -> Stamp:
    return {"id": id, "time": time.time(), "path": place.path, "line": place.line}


def found_at(rule: str, words: Advice, place: Place, source: str, id: int = 0) -> record.Found:
    return {
        "event": "finding",
        "id": id,
        "time": time.time(),
        "rule": rule,
        "message": words.message,
        "fix": words.fix,
        "path": place.path,
        "line": place.line,
        "source": source,
        "related": [],
        "stack": [],
        "blocked": False,
        "droppable": False,
    }


def frames(places: Iterable[Place]) -> list[record.Frame]:
    return [{"path": place.path, "line": place.line, "message": place.message} for place in places]


def as_text(rule: str, words: Advice, place: Place) -> str:
    return f"{place}: {words.message}  [{rule}]\n  {words.fix}"
