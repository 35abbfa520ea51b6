"""What happens once a judge has found a mistake: waive it, warn about it or block it."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torchguard.guard.recorder import Entry, Recorder, tell_user
from torchguard.model import record
from torchguard.model.config import Config, Mode
from torchguard.model.errors import Violation
from torchguard.model.findings import Advice, Place
from torchguard.model.rules import RULES
from torchguard.model.waivers import waived

if TYPE_CHECKING:
    from torchguard.guard.authors import Author

_OWNERS_RULES = ("unscoped-flag", "import-side-effect", "global-reseed", "leaked-flag")
"""The rules from which an entry in `owners` exempts."""


@dataclass
class Policy:
    config: Config
    mode: Mode
    enforced: bool
    recorder: Recorder
    _rules_by_path: dict[str, frozenset[str]] = field(default_factory=dict)

    def lists(self, author: "Author") -> bool:
        """Whether `owners` names the author, or a seeding helper that acts for it."""
        return bool(self.config.owners) and any(
            self.config.lists_owner(module, site.function)
            for site in author.sites
            for module in site.module_names
        )

    def owns_switches(self, author: "Author") -> bool:
        bare_writes_ended = self.enforced or self.config.strict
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
    ) -> Entry | None:
        """Record the finding, then raise Violation if it blocks. None means that it is waived.

        `blocks`: treat a rule that usually warns as one that blocks.
        """
        if self.waives(rule, author):
            return None
        lenient = author.is_installed and not (self.config.strict or pinned)
        blocked = (
            self.mode == "block" and (blocks or RULES[rule].runtime == "block") and not lenient
        )
        entry = self.record(rule, author, advice, blocked=blocked, droppable=undoable and lenient)
        if blocked:
            raise Violation(_as_text(rule, author, advice()), rule)
        if entry.count == 1:
            tell_user(f"warning: {_as_text(rule, author, advice())}")
        return entry

    def waives(self, rule: str, author: "Author") -> bool:
        place = author.site.place
        if rule in waived.get():
            self.recorder.count(
                ("allowed", rule, place),
                lambda id: {
                    "event": "allowed",
                    "id": id,
                    "time": time.time(),
                    "rule": rule,
                    "path": place.path,
                    "line": place.line,
                },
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
    ) -> Entry:
        place = author.site.place

        def describe(id: int) -> record.Found:
            words = _for_author(rule, advice(), author)
            found: record.Found = {
                "event": "finding",
                "id": id,
                "time": time.time(),
                "rule": rule,
                "message": words.message,
                "fix": words.fix,
                "path": place.path,
                "line": place.line,
                "source": author.site.text,
                "related": [_frame(other) for other in (*related, *author.related())],
                "stack": [_frame(frame) for frame in author.stack()],
                "blocked": blocked,
                "droppable": droppable,
            }
            if (worker := loader_worker()) is not None:
                found["worker"] = worker
            if test := os.environ.get("PYTEST_CURRENT_TEST"):
                found["test"] = test.rpartition(" (")[0]
            return found

        return self.recorder.count(("finding", rule, place, blocked), describe)


def loader_worker() -> int | None:
    """The id of the DataLoader worker that this process is, if it is one."""
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return int(info.id) if info else None


def _for_author(rule: str, advice: Advice, author: "Author") -> Advice:
    """Nobody can edit installed code, so the advice about it is another."""
    if not author.is_installed:
        return advice
    site, caller = author.site, author.calling_user()
    called = f", called from {caller}" if caller else ""
    if rule in _OWNERS_RULES:
        fix = f'To accept it, add "{site.owners_entry}" to owners in [tool.torchguard]'
    else:
        fix = f'{advice.fix}. To accept it, make the call inside torchguard.allow("{rule}")'
    return Advice(f"{advice.message} (installed package {site.package}{called})", fix)


def _as_text(rule: str, author: "Author", advice: Advice) -> str:
    words = _for_author(rule, advice, author)
    return f"{author.site.place}: {words.message}  [{rule}]\n  {words.fix}"


def _frame(place: Place) -> record.Frame:
    return {"path": place.path, "line": place.line, "message": place.message}
