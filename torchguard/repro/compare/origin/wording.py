"""Puts a clue into words."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from torchguard.model.findings import Place
from torchguard.repro.compare.origin.leads import Clue, Reason, users_site
from torchguard.repro.compare.result import Cause, Difference, Kind
from torchguard.repro.compare.watches import Happening
from torchguard.repro.protocol.watch import WatchedSite


class _Words(NamedTuple):
    kind: Kind
    message: str
    fix: str
    beside: str = ""


_DRAWN = "the draw that the result depends on"
_SEED_FIRST = "Pass in a fixed seed, or a value that is derived from one."
_WORDS: dict[Reason, _Words] = {
    "unseeded": _Words(
        "generator",
        "this draws from {subject}, which has not been seeded in this process by then",
        "Seed it before this line: {seeder}.",
    ),
    "made from entropy": _Words(
        "generator",
        "{subject} is made here without a seed, and the result depends on its draws",
        "Give it a seed, as in {maker}.",
        _DRAWN,
    ),
    "seeded from entropy": _Words(
        "generator", "this seeds {subject} from the system's entropy", _SEED_FIRST, _DRAWN
    ),
    "set": _Words(
        "order",
        "the order of this set differs between the runs, and the result depends on it",
        "Wrap it in sorted(...), or keep the first-seen order with dict.fromkeys(...).",
        "it is used here",
    ),
    "listing": _Words(
        "order",
        "the folder is listed in another order in each run, and the result depends on it",
        "Wrap the listing in sorted(...).",
    ),
    "clock": _Words(
        "data",
        "this reads the clock, and the result depends on it",
        "Use a fixed value, or a count of steps, in its place.",
    ),
    "entropy": _Words(
        "generator", "this takes the system's entropy, and the result depends on it", _SEED_FIRST
    ),
    "identity": _Words(
        "data",
        "this uses the id of a process, host or object, and the result depends on it",
        _SEED_FIRST,
    ),
    "hash": _Words(
        "data",
        "hash() of a string differs in each process, and the result depends on it",
        "Use zlib.crc32(text.encode()), or hashlib.",
    ),
    "race": _Words(
        "order",
        "this gives results in the order in which they happen to finish",
        "Take them in the order of submission, as map() does.",
    ),
    "operation": _Words(
        "operation",
        "{operation} gave other outputs for equal inputs",
        "Call torch.use_deterministic_algorithms(True): torch then picks a deterministic kernel,"
        " or says that there is none.",
    ),
    "memory": _Words(
        "data",
        "this memory is read before all of it has been written",
        "Use zeros, or fill it before it is read.",
        "it is read here",
    ),
    "restart": _Words(
        "data",
        "after the resume this loop starts from its beginning, where the other run is further on",
        "Save checkpoints between epochs, or save the loader's position and skip to it.",
    ),
    "extra draw": _Words(
        "generator",
        "run {side} has an extra draw from {subject} here, which shifts every later draw",
        "Give this code a generator of its own, or put the state back after it, as"
        " torch.random.fork_rng() does.",
        "the shifted draw",
    ),
    "draw size": _Words(
        "generator",
        "this takes another amount of numbers from {subject} in each run, which shifts later draws",
        "Give this code a generator of its own.",
        "the shifted draw",
    ),
    "seed": _Words(
        "generator", "this gives {subject} another seed or state in each run", _SEED_FIRST, _DRAWN
    ),
    "lone seed": _Words(
        "generator",
        "only run {side} seeds or restores {subject} here",
        "Seed both runs at the same point.",
        _DRAWN,
    ),
    "lone line": _Words(
        "operation",
        "only run {side} computes the value with this line",
        "",
        "the runs take different ways here",
    ),
    "other operation": _Words("operation", "this runs {operation} in run A, and {other} in B", ""),
    "other files": _Words("data", "the folder holds other files in each run", ""),
    "file": _Words("data", "this loads other values in each run", ""),
    "input": _Words(
        "setting", "this reads arguments or variables that differ between the runs", ""
    ),
    "unexplained": _Words("data", "{operation} has another value in each run", ""),
}
_AFTER_RESUME: dict[Reason, _Words] = {
    "extra draw": _Words(
        "generator",
        "this draws other numbers after the resume, since {subject} was not restored",
        "Save {state} in the checkpoint, and put it back last of all.",
    ),
    "unexplained": _Words(
        "data",
        "{operation} has another value after the resume",
        "If it depends on state, such as a scheduler's or a loader's, save and load that too.",
    ),
    "other operation": _Words(
        "weights",
        "{holder} starts afresh after the resume",
        "Save it in the checkpoint and load it, as with optimizer.load_state_dict(...).",
    ),
}
_WITH_SETTINGS: dict[Reason, str] = {
    "operation": "{operation} gave other outputs for equal inputs",
    "other operation": "run A uses {operation}, and run B {other}",
}
_SEEDERS = {"numpy": "np.random.seed", "random module": "random.seed", "": "torch.manual_seed"}
NOT_CHOSEN = ("seed", "varied", "PYTHONHASHSEED")
"""These differ between runs that were started alike."""
_NO_SETTINGS = (*NOT_CHOSEN, "arguments", "command", "python version", "torchguard version")


def describe(
    clue: Clue, differences: Sequence[Difference], *, is_certain: bool, is_resume: bool
) -> Cause:
    words, event, beside = _WORDS[clue.reason], clue.event, clue.beside
    settings = [each for each in differences if each.what not in _NO_SETTINGS]
    if is_resume and clue.reason in _AFTER_RESUME:
        words = _AFTER_RESUME[clue.reason]
        event = beside if beside and clue.reason == "extra draw" else event
    elif settings and clue.reason in _WITH_SETTINGS:
        message = f"{_WITH_SETTINGS[clue.reason]}, and the runs differ in {{settings}}"
        words = _Words("setting", message, "Give both runs the same settings.")
    elif "weights" in event.signs and clue.reason == "unseeded":
        message = words.message.replace("this draws", "these weights are drawn")
        words = words._replace(kind="weights", message=message)
    blanks = _blanks(clue._replace(event=event), settings)
    message, fix = words.message.format(**blanks), words.fix.format(**blanks)
    site = users_site(event)
    place = Place(site.path, clue.line or site.line)
    related = [Place(path, line, f"inside {name}") for path, line, name in event.site.library[:1]]
    if beside and words.beside:
        related.append(_place(users_site(beside), words.beside))
    if words.kind == "setting" and settings:
        setters = [place for each in settings for place in each.places]
        if all(each.places for each in settings) and len({(p.path, p.line) for p in setters}) == 1:
            related.insert(0, replace(place, message=message.rpartition(", and")[0]))
            message = f"this makes the runs differ in {blanks['settings']}, which changes a result"
            place = replace(setters[0], message="")
        related += setters
    if clue.reason != "unexplained" and "backward" not in event.signs:
        related += [_place(each.site, "called from here") for each in islice(event.callers(), 3)]
    distinct = {(place.path, place.line): place}
    for each in related:
        distinct.setdefault((each.path, each.line), each)
    source = site.text if (place.path, place.line) == (site.path, site.line) else ""
    others = tuple(each for each in distinct.values() if each.path and each is not place)
    return Cause(words.kind, place, message, fix, is_certain, source, others)


def _blanks(clue: Clue, settings: list[Difference]) -> dict[str, object]:
    subject = clue.subject
    is_global = "global" in subject or "module" in subject
    in_optimizer = any("optim" in path for path, *_ in clue.event.site.library)
    return {
        "subject": subject,
        "side": clue.side,
        "state": "torchguard.rng_state()" if is_global else "its state",
        "holder": "the optimizer's state" if in_optimizer else "the state that this updates",
        "operation": _operation(clue.event),
        "other": clue.beside and _operation(clue.beside),
        "settings": ", ".join(each.what for each in settings),
        "seeder": next(f"{call}(seed)" for name, call in _SEEDERS.items() if name in subject),
        "maker": "np.random.default_rng(seed)" if "numpy" in subject else "random.Random(seed)",
    }


def _operation(event: Happening) -> str:
    if event.kind not in ("operation", "lift", "empty"):
        return "this"
    name = "this tensor" if event.kind == "lift" else event.name
    return f"{name}, in the backward pass of this line," if "backward" in event.signs else name


def _place(site: WatchedSite, message: str) -> Place:
    return Place(site.path, site.line, message)
