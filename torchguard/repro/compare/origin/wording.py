"""Turns a candidate for the origin into a message, a cure and source lines."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from torchguard.model.findings import Place
from torchguard.repro.compare.origin.candidates import Candidate, users_site
from torchguard.repro.compare.origin.circumstances import framework_fix, part_of_model, refined
from torchguard.repro.compare.result import Cause, Difference
from torchguard.repro.compare.watches import GraphEvent
from torchguard.repro.protocol.origins import ORIGINS, OriginRow
from torchguard.repro.protocol.watch import WatchedSite

_SEEDERS = {"numpy": "np.random.seed", "random module": "random.seed", "": "torch.manual_seed"}
NOT_CHOSEN = ("seed", "varied", "PYTHONHASHSEED")
"""These differ between runs that were started alike."""
_NO_SETTINGS = (*NOT_CHOSEN, "arguments", "command", "python version", "torchguard version")


def describe(
    candidate: Candidate, differences: Sequence[Difference], *, is_certain: bool, is_resume: bool
) -> Cause:
    candidate = refined(candidate)
    words, event, beside = ORIGINS[candidate.reason], candidate.event, candidate.beside
    settings = [each for each in differences if each.what not in _NO_SETTINGS]
    if is_resume and words.after_resume:
        words = words.after_resume
        event = beside if beside and candidate.reason == "extra draw" else event
    elif settings and words.with_settings:
        message = f"{words.with_settings}, and the runs differ in {{settings}}"
        words = OriginRow("setting", message, "Give both runs the same settings.")
    elif fix := framework_fix(candidate):
        words = replace(words, fix=fix)
    blanks = _blanks(candidate._replace(event=event), settings)
    message, fix = words.message.format(**blanks), words.fix.format(**blanks)
    if part := part_of_model(event):
        message = f"in {part}, {message}"
    site = users_site(event)
    place = Place(site.path, candidate.line or site.line)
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
    if candidate.reason != "unexplained" and "backward" not in event.signs:
        related += [_place(each.site, "called from here") for each in islice(event.callers(), 3)]
    distinct = {(place.path, place.line): place}
    for each in related:
        distinct.setdefault((each.path, each.line), each)
    source = site.text if (place.path, place.line) == (site.path, site.line) else ""
    others = tuple(each for each in distinct.values() if each.path and each is not place)
    return Cause(words.kind, place, message, fix, is_certain, source, others, candidate.reason)


def _blanks(candidate: Candidate, settings: list[Difference]) -> dict[str, object]:
    subject = candidate.subject
    is_global = "global" in subject or "module" in subject
    in_optimizer = any("optim" in path for path, *_ in candidate.event.site.library)
    return {
        "subject": subject,
        "side": candidate.side,
        "state": "torchguard.rng_state()" if is_global else "its state",
        "holder": "the optimizer's state" if in_optimizer else "the state that this updates",
        "operation": _operation(candidate.event),
        "other": candidate.beside and _operation(candidate.beside),
        "settings": ", ".join(each.what for each in settings),
        "seeder": next(f"{call}(seed)" for name, call in _SEEDERS.items() if name in subject),
        "maker": "np.random.default_rng(seed)" if "numpy" in subject else "random.Random(seed)",
    }


def _operation(event: GraphEvent) -> str:
    if event.kind not in ("operation", "lift", "empty"):
        return "this"
    name = "this tensor" if event.kind == "lift" else event.name
    return f"{name}, in the backward pass of this line," if "backward" in event.signs else name


def _place(site: WatchedSite, message: str) -> Place:
    return Place(site.path, site.line, message)
