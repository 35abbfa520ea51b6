"""Builds records as the guard writes them, and says how their text must be shown."""

import json
import unicodedata

from torchguard.model import record


def start(time=100.0, **changes):
    return record.Start(
        event="start", version=record.VERSION, time=time, run="run", host="node", pid=2, parent=1,
        argv=["train.py"], cwd="/app", mode="block", python="3.11", torchguard="0.1.0", rank=None,
    ) | changes  # fmt: skip


def guarding(**changes):
    return record.Guarding(
        event="guarding", time=101.0, torch="2.13.0", switches=["cudnn_benchmark"], unguarded=[]
    ) | changes  # fmt: skip


def found(**changes):
    return record.Found(
        event="finding", id=1, time=102.0, rule="unscoped-flag", message="It leaks",
        fix="Use a scope", path="/app/lib.py", line=4, source="cudnn.benchmark = True",
        related=[], stack=[], blocked=True, droppable=False,
    ) | changes  # fmt: skip


def tally(count, undone=0, id=1):
    return record.Tally(event="tally", id=id, count=count, undone=undone)


END = record.End(event="end", time=103.0)


def escaped(text):
    """An oracle for `printable`, from Unicode's own tables."""
    directions = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    return "".join(
        c.encode("unicode_escape").decode()
        if unicodedata.category(c) in {"Cc", "Cs", "Zl", "Zp"}
        or unicodedata.bidirectional(c) in directions
        else c
        for c in text
    )


def lines(*events):
    return b"".join(e if isinstance(e, bytes) else json.dumps(e).encode() + b"\n" for e in events)


def process(*events, **start_changes):
    """The file of a guarded process that ended in good order."""
    return lines(start(**start_changes), guarding(), *events, END)
