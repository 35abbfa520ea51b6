"""Reports a change that no hook saw at the line of the running test, fixture or module."""

from torchguard.guard.policy import Policy
from torchguard.guard.recording.events import found_at
from torchguard.guard.recording.recorder import Tallied
from torchguard.guard.testing.periods import Actor
from torchguard.model.findings import Advice
from torchguard.model.rules.ignores import inline_ignores
from torchguard.process.unpatched import source_lines


def is_silenced(policy: Policy, rule: str, actor: Actor) -> bool:
    place = actor.place()
    ignored = inline_ignores("".join(source_lines(place.path))).get(place.line, ())
    return rule in ignored or rule not in policy.config.rules_for(place.path)


def record_at(policy: Policy, rule: str, actor: Actor, words: Advice) -> Tallied:
    place = actor.place()
    source = "".join(source_lines(place.path)[place.line - 1 : place.line]).strip()
    found = policy.with_worker_and_test(found_at(rule, words, place, source), actor.test)
    return policy.recorder.count(("finding", rule, place, words), lambda id: {**found, "id": id})
