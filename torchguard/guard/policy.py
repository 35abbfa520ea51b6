"""Decides whether a finding is ignored, warned about or blocked, and records it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from torchguard.guard.faults import tell_user
from torchguard.guard.recording.events import as_text, found_at, frames, stamp
from torchguard.guard.recording.recorder import Recorder, Tallied
from torchguard.model.config import Config, Mode
from torchguard.model.findings import Advice, Place
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Found
from torchguard.model.rules.registry import RULES
from torchguard.model.rules.violation import Violation
from torchguard.model.rules.waivers import waived_rules
from torchguard.process.unpatched import os
from torchguard.records.identity import code_of, portable, resolved

if TYPE_CHECKING:
    from torchguard.guard.attribution.authors import Author

_OWNERS_RULES = ("unscoped-flag", "import-side-effect", "global-reseed", "leaked-flag")
"""The rules from which an entry in `owners` exempts."""


@dataclass
class Policy:
    config: Config
    mode: Mode
    enforced_at: Place | None
    """The line that imported `enforce`."""
    recorder: Recorder
    in_test_run: bool = False
    """Under the pytest plugin, or in a child of it: bare writes and reseeds go through."""
    worker: Callable[[], int | None] = lambda: None
    on_restored: Callable[[Switch, Value, Value], None] = lambda switch, old, new: None
    """These two need torch, so they are set when the hooks are put in place."""
    known: frozenset[tuple[str, ...]] = frozenset()
    """The lines of the baselines of `torchguard run`, which are recorded without a warning."""
    _rules_by_path: dict[str, frozenset[str]] = field(default_factory=dict)

    def lists(self, author: "Author") -> bool:
        """Whether `owners` names the author, or a seeding helper that acts for it."""
        return bool(self.config.owners) and any(
            self.config.lists_owner(module, site.function)
            for site in author.sites
            for module in site.module_names
        )

    def owns_switches(self, author: "Author") -> bool:
        bare_writes_ended = self.enforced_at is not None or self.config.strict
        entry_point_may = author.through_helper or not bare_writes_ended
        return (author.is_entry_point and entry_point_may) or self.lists(author)

    def report(
        self,
        rule: str,
        author: "Author",
        advice: Callable[[], Advice],
        *,
        pinned: bool = False,
        undoable: bool = False,
        blocks: bool = False,
        only_warns: bool = False,
    ) -> Tallied | None:
        """Record the finding, then raise Violation if it blocks. None means that it is waived.

        `blocks`: treat a rule that usually warns as one that blocks. `only_warns`: the reverse.
        """
        if self.waives(rule, author):
            return None
        lenient = only_warns or (author.is_installed and not (self.config.strict or pinned))
        # An exception in an import would end the collection of tests.
        lenient |= self.in_test_run and rule == "import-side-effect"
        blocked = (
            self.mode == "block" and (blocks or RULES[rule].runtime == "block") and not lenient
        )
        if rule == "unscoped-flag" and author.is_entry_point and self.enforced_at:
            advice = partial(_naming_enforcer, advice, self.enforced_at)
        entry = self.record(rule, author, advice, blocked=blocked, droppable=undoable and lenient)
        if blocked or (entry.count == 1 and not self._is_known(rule, author)):
            text = as_text(rule, _for_author(rule, advice(), author), author.site.place)
            if blocked:
                raise Violation(text, rule)
            tell_user(f"warning: {text}")
        return entry

    def _is_known(self, rule: str, author: "Author") -> bool:
        path, code = author.site.place.path, code_of(author.site.text)
        return bool(self.known) and (resolved(portable(path)), rule, code) in self.known

    def waives(self, rule: str, author: "Author") -> bool:
        if rule not in RULES:
            # No setting can select it, so it is waived below. That must not pass in silence.
            with self.recorder.surviving_faults:
                raise LookupError(f"no rule has the id {rule}")
        place = author.site.place
        if self.mode == "off" or (self.in_test_run and _is_seeding_for_tests(rule, author)):
            return True
        if rule in waived_rules():
            self.recorder.count(
                ("allowed", rule, place),
                lambda id: {"event": "allowed", **stamp(id, place), "rule": rule},
            )
            return True
        if place.path not in self._rules_by_path:
            self._rules_by_path[place.path] = self.config.rules_for(place.path)
        return rule not in self._rules_by_path[place.path] or any(
            rule in site.ignored_rules for site in author.sites
        )

    def record(
        self,
        rule: str,
        author: "Author",
        advice: Callable[[], Advice],
        *,
        blocked: bool,
        droppable: bool = False,
        related: tuple[Place, ...] = (),
        test: str | None = None,
        topic: Hashable = None,
    ) -> Tallied:
        """`topic` keeps apart findings of one rule at one line."""
        place = author.site.place

        def describe(id: int) -> Found:
            found = found_at(rule, _for_author(rule, advice(), author), place, author.site.text, id)
            found["related"] = frames([*related, *author.related()])
            found["stack"] = frames(author.stack())
            found["blocked"], found["droppable"] = blocked, droppable
            return self.with_worker_and_test(found, test)

        return self.recorder.count(("finding", rule, place, blocked, topic), describe)

    def with_worker_and_test(self, found: Found, test: str | None) -> Found:
        if (worker := self.worker()) is not None:
            found["worker"] = worker
        if test := test or os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]:
            found["test"] = test
        return found


def _is_seeding_for_tests(rule: str, author: "Author") -> bool:
    """Each test may reseed, whether it seeds itself or a plugin does."""
    return rule == "global-reseed" or (rule == "partial-seed" and author.site.is_test)


def _naming_enforcer(advice: Callable[[], Advice], place: Place) -> Advice:
    words = advice()
    return Advice(f"{words.message}, since {place} imports torchguard.enforce", words.fix)


def _for_author(rule: str, advice: Advice, author: "Author") -> Advice:
    """Nobody can edit installed code, so the advice about it is another."""
    if not author.is_installed:
        return advice
    site, caller = author.site, author.calling_user()
    called = f", called from {caller}" if caller else ""
    if rule in _OWNERS_RULES:
        fix = f'To accept it, add "{site.owners_entry}" to owners in [tool.torchguard]'
        if rule == "leaked-flag" and caller:
            fix = f"{advice.fix}. {fix}"
    else:
        fix = f'{advice.fix}. To accept it, make the call inside torchguard.allow("{rule}")'
    return Advice(f"{advice.message} (installed package {site.package}{called})", fix)
