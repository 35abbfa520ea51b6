"""Puts a clue into words."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from torchguard.diff.origin.branches import callers
from torchguard.diff.origin.leads import Clue, Reason
from torchguard.diff.result import Cause, Difference, Kind
from torchguard.model.findings import Place
from torchguard.model.watch import WatchedSite
from torchguard.records.watches import Happening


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
        "Use a fixed seed, or a count of steps, in its place.",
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
        "the state that this updates starts afresh after the resume",
        "Save it in the checkpoint and load it, as with optimizer.load_state_dict(...).",
    ),
}
_SETTING = _Words(
    "setting",
    "{operation} gave other outputs for equal inputs, and the runs differ in {settings}",
    "Give both runs the same settings.",
)
_GLOBAL = re.compile("global|module")
_SEEDERS = {"numpy": "np.random.seed(seed)", "random module": "random.seed(seed)"}
_DOES_NOT_COMPUTE = (
    "arguments",
    "command",
    "seed",
    "varied",
    "PYTHONHASHSEED",
    "python",
    "torchguard",
)


def describe(
    clue: Clue, differences: Sequence[Difference], *, is_certain: bool, is_resume: bool
) -> Cause:
    words, event, beside = _WORDS[clue.reason], clue.event, clue.beside
    settings = [each for each in differences if not any(w in each.what for w in _DOES_NOT_COMPUTE)]
    related: list[Place] = []
    if is_resume and clue.reason in _AFTER_RESUME:
        words = _AFTER_RESUME[clue.reason]
        event = beside if beside and clue.reason == "extra draw" else event
    elif settings and clue.reason in ("operation", "other operation"):
        words = _SETTING if clue.reason == "operation" else words._replace(kind="setting")
        related += [place for each in settings for place in each.places]
    elif "weights" in event.signs and clue.reason == "unseeded":
        words = words._replace(
            kind="weights", message=words.message.replace("this draws", _WEIGHTS)
        )
    site = users_site(event)
    blanks = {
        "subject": clue.subject,
        "side": clue.side,
        "state": "torchguard.rng_state()" if _GLOBAL.search(clue.subject) else "its state",
        "operation": _operation(event),
        "other": beside and _operation(beside),
        "settings": ", ".join(each.what for each in settings),
        "seeder": next((s for name, s in _SEEDERS.items() if name in clue.subject), _TORCH_SEEDER),
        "maker": "np.random.default_rng(seed)"
        if "numpy" in clue.subject
        else "random.Random(seed)",
    }
    place = Place(site.path, clue.line or site.line)
    related += [Place(path, line, f"inside {name}") for path, line, name in event.site.library[:1]]
    if beside and words.beside:
        related.append(_place(users_site(beside), words.beside))
    if clue.reason != "unexplained" and "backward" not in event.signs:
        related += [_place(each.site, "called from here") for each in list(callers(event))[:3]]
    others = {(p.path, p.line): p for p in reversed(related) if p.path}
    others.pop((place.path, place.line), None)
    return Cause(
        words.kind,
        place,
        words.message.format(**blanks),
        words.fix.format(**blanks),
        is_certain,
        site.text if place.line == site.line else "",
        tuple(p for p in related if others.get((p.path, p.line)) is p),
    )


_WEIGHTS = "these weights are drawn"
_TORCH_SEEDER = "torch.manual_seed(seed)"


def users_site(event: Happening) -> WatchedSite:
    """Where a library has no line of the user's above it, its own frame has to do."""
    found = next((e.site for e in (event, *callers(event)) if e.site.path), event.site)
    if not found.path and found.library:
        path, line, function = found.library[0]
        return found._replace(path=path, line=line, function=function)
    return found


def _operation(event: Happening) -> str:
    if event.kind not in ("operation", "lift", "empty"):
        return "this"
    name = "this tensor" if event.kind == "lift" else event.name
    return f"{name}, in the backward pass of this line," if "backward" in event.signs else name


def _place(site: WatchedSite, message: str) -> Place:
    return Place(site.path, site.line, message)
