"""Decides which writes may outlast a test. Under pytest none is blocked."""

from collections.abc import Callable, Collection
from types import FrameType

from torchguard.guard.attribution.authors import Author
from torchguard.guard.attribution.frames import CodeKind, first_acting_frame, kind_of_code
from torchguard.guard.policy import Policy
from torchguard.guard.testing.leaks import RULE, Write
from torchguard.guard.testing.suite import Suite
from torchguard.model.idioms import is_conftest
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Right
from torchguard.model.rules.waivers import waived_rules
from torchguard.torch_state import access

_SAME_MISTAKE = frozenset({RULE, "unscoped-flag", "import-side-effect"})
"""An exception made for a line under one of these names need not be made again."""


class SuiteJudge:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def right(self, author: Author) -> Right | None:
        """For a bare write. None for an import's that stays, so that it must be warned about."""
        if (suite := Suite.running) is None:
            return "allowed"  # In a child process, from which nothing reaches another test.
        if _configures_tests(author) and not author.importing():
            return "owner"
        if suite.turn is None:
            return None if author.importing() else "owner"
        return None if self._is_packages_import(author) else "scope"

    def written(self, author: Author, switch: Switch, old: Value, right: Right) -> None:
        suite = Suite.running
        if not (suite and suite.finder and (turn := suite.turn)):
            return
        is_for_good = right not in ("scope", "undo") and (
            self._policy.owns_switches(author)
            or _configures_tests(author)
            or self._is_packages_import(author)
            or (right == "api" and turn.period.is_collection)
        )
        stays = is_for_good or self._is_waived(author)
        write = Write(switch, old, access.read(switch), author, turn.actor, stays)
        suite.finder.written(turn.period, write)

    def torch_writing(
        self, caller: FrameType, switches: Collection[Switch]
    ) -> Callable[[], None] | None:
        """What torch's own modules set on import, as its test harness does, is nobody's leak."""
        suite = Suite.running
        if not (suite and (finder := suite.finder) and (turn := suite.turn)):
            return None
        if not _is_torchs_import(first_acting_frame(caller)):
            return None
        before = {switch: access.read(switch) for switch in switches}

        def after_write() -> None:
            for switch, old in before.items():
                if (new := access.read(switch)) != old:
                    finder.written(turn.period, Write(switch, old, new, None, turn.actor, True))

        return after_write

    def _is_packages_import(self, author: Author) -> bool:
        """An import runs once, so undoing it would break the package for every later test."""
        importer = author.importing()
        return bool(importer and importer.is_installed and not self._policy.config.strict)

    def _is_waived(self, author: Author) -> bool:
        # Nobody can put a comment on a package's line, so one on the calling line counts too.
        own = next((site for site in author.callers if not site.is_installed), author.site)
        if any(site.ignored_rules & _SAME_MISTAKE for site in (*author.sites, own)):
            return True
        rule = min(waived_rules() & _SAME_MISTAKE, default=RULE)
        return self._policy.waives(rule, author)


def _configures_tests(author: Author) -> bool:
    return author.configures_tests() or any(
        site.function.startswith("pytest_") and is_conftest(site.place.path)
        for site in author.callers
    )


def _is_torchs_import(frame: FrameType | None) -> bool:
    while frame is not None:
        kind = kind_of_code(frame.f_code.co_filename)
        if kind is CodeKind.TORCH and frame.f_code.co_name == "<module>":
            return True
        if kind not in (CodeKind.TORCH, CodeKind.STANDARD_LIBRARY):
            break
        frame = frame.f_back
    return False
