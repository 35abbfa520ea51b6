"""What else was seen around an origin: its module, the framework in use, weights being loaded."""

from collections.abc import Iterable

from torchguard.repro.compare.origin.candidates import Candidate
from torchguard.repro.compare.watches import GraphEvent
from torchguard.repro.protocol.cures import FRAMEWORK_CURES
from torchguard.repro.protocol.watch import WatchedSite

_DROPPING = ("dropout", "bernoulli", "rrelu", "scaled_dot_product")
"""In the names of the operators with which layers draw in training mode."""
_LOADING = ("Module._load_from_state_dict", "PreTrainedModel._initialize_missing_keys")


def refined(candidate: Candidate) -> Candidate:
    """An unseeded draw is often only the sign of another mistake, which a seed would hide."""
    event = candidate.event
    if candidate.reason != "unseeded":
        return candidate
    if "weights" in event.signs:
        later = (each for each in event.process.events if each.number >= event.number)
        load = next((e for e in later if any(f in _LOADING for *_, f in e.site.library)), None)
        if load:
            return candidate._replace(reason="weights not loaded", beside=load)
        return candidate._replace(reason="unseeded weights")
    module = event.module
    if module and module.is_training and any(name in event.name for name in _DROPPING):
        trains = any("backward" in e.signs or e.name == "loss" for e in event.process.events)
        if not (module.has_gradients and trains):
            return candidate._replace(reason="training mode")
    return candidate


def part_of_model(event: GraphEvent) -> str:
    """The parameter that `event` fills, or the module that it runs in. Empty if there is none."""
    for result in event.process.events if "weights" in event.signs else ():
        for name, (_, writer, _) in result.reads.items() if result.kind == "result" else ():
            if result.written_by(writer) is event:
                return name
    if module := event.module:
        return f"module {module.name} ({module.kind})" if module.name else f"module {module.kind}"
    return ""


def framework_fix(candidate: Candidate) -> str | None:
    own = _files([candidate.event.site])
    anywhere = _files(candidate.event.process.sites)
    for cure in FRAMEWORK_CURES:
        files = own if cure.is_at_origin else anywhere
        if candidate.reason in cure.origins and any(file.endswith(cure.files) for file in files):
            return cure.fix
    return None


def _files(sites: Iterable[WatchedSite]) -> set[str]:
    return {path.replace("\\", "/") for site in sites for path, *_ in site.library}
