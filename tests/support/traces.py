"""Traces as a process writes them, made by hand."""

import json
from itertools import count

from torchguard.repro.protocol.trace import VERSION

_PIDS = count(100)


def imprint(name, scale=1.0):
    return {"digest": name, "sketch": [scale, -2 * scale, 0.5 * scale]}


def step(number, history="x", *, first=1, **changes):
    """Step `number` of a training, in a process that began at step `first`."""
    event = {
        "event": "step",
        "unit": "optimizer",
        "number": number - first + 1,
        "optimizer": 0,
        "at": {"path": "/job/train.py", "line": 9},
        "generators": {"torch": f"state {number}"},
        **{name: imprint(f"{history} {name} {number}") for name in ("loss", "gradients", "batch")},
        "parameters": imprint(f"{history} parameters {number}"),
    }
    if number == first:
        event["initial"] = imprint(f"{history} parameters {number - 1}")
        event["resumed"] = event["loaded"] = first > 1
    return {key: value for key, value in (event | changes).items() if value is not None}


def steps(last, history="x", *, first=1):
    return [step(number, history, first=first) for number in range(first, last + 1)]


def calls(last, history="x"):
    return [
        {"event": "step", "unit": "call", "number": n, "outputs": imprint(f"{history} {n}")}
        for n in range(1, last + 1)
    ]


def settings(**changes):
    state = {"versions": {"torch": "2.13.0"}, "devices": ["cpu"], "threads": {"intra_op": 8}}
    state |= {"environment": {}, "initial_seed": next(_PIDS), "seeds": [], "switches": {}}
    return {"event": "settings", "state": state | changes}


def write_trace(folder, events, end="exit", *, time=100.0, **changes):
    """Its steps take a second each."""
    pid = next(_PIDS)
    header = {"event": "trace", "version": VERSION, "time": time, "host": folder.name, "pid": pid}
    header |= {"argv": [f"/{folder.name}/train.py"], "cwd": "/job", "rank": None, "world": None}
    header |= {"steps": None, "detail": None, "vary": [], **changes}
    folder.mkdir(parents=True, exist_ok=True)
    with open(path := folder / f"{pid}.trace", "w") as file:
        print(json.dumps(header), file=file)
        for seconds, event in enumerate(events, 1):
            present = {key: value for key, value in event.items() if value is not None}
            print(json.dumps({"time": time + seconds} | present), file=file)
        if end:
            print(json.dumps({"event": "end", "reason": end}), file=file)
    return path
