"""Finds the line of the program that called a hooked function, past helpers and patching tools."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from inspect import CO_VARARGS
from itertools import islice
from types import FrameType

from torchguard.guard.attribution.call_sites import CodeSite, site_of
from torchguard.guard.attribution.frames import (
    first_acting_frame,
    is_program_frame,
    program_frames,
)
from torchguard.guard.attribution.scopes import on_stack
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model.findings import Place
from torchguard.model.idioms import is_conftest
from torchguard.model.record import Right
from torchguard.model.verdict import ScopeVerdict, Verdict

_STACK_LIMIT = 64

_PATCHERS = ("unittest.mock", "mock.mock", "_pytest.monkeypatch")
_CLEANUP_RUNNERS = ("unittest.case", "unittest.async_case", "contextlib", "_pytest.fixtures")
_PATCHER_EXITS = ("undo", "__exit__")
_OPENS, _CLOSES = ScopeVerdict(Verdict.RESTORED), ScopeVerdict(Verdict.RESTORED, closes=True)


@dataclass
class Author:
    """It holds no frame, so it can be kept for a finding that comes later."""

    callers: list[CodeSite]
    """The program's own part of the stack, innermost first."""
    sites: list[CodeSite]
    """The site that makes the call, then its callers' as long as a seeding helper acts for them."""
    tool_role: ScopeVerdict | None = None
    """Set if a patching or cleanup tool makes the call on the author's behalf."""
    is_callback: bool = False
    """A seeding helper of the user's, handed to other people's code to call."""

    @property
    def site(self) -> CodeSite:
        return self.sites[-1]

    @property
    def through_helper(self) -> bool:
        return len(self.sites) > 1 or self.is_callback

    @property
    def is_entry_point(self) -> bool:
        return self.site.is_entry_point or self.is_callback

    @property
    def is_installed(self) -> bool:
        return self.site.is_installed

    @property
    def is_framework(self) -> bool:
        return any(site.is_default_owner for site in self.sites)

    @property
    def is_under_test(self) -> bool:
        return any(site.is_test for site in self.callers)

    @property
    def right_when_reported(self) -> Right:
        return "installed" if self.is_installed else "violation"

    def at_own_line(self) -> "Author":
        """For a mistake that lies in a seeding helper itself, whoever calls it."""
        return replace(self, sites=self.sites[:1])

    def at_users_line(self) -> "Author":
        """For what a framework does on the user's behalf."""
        users = [site for site in self.callers if not site.is_installed]
        return replace(self, sites=users[:1] or self.sites)

    def importing(self) -> CodeSite | None:
        """The line of the module whose import led here, unless the entry point acts in between."""
        for site in self.callers:
            if site.is_being_imported:
                return site
            if site.is_entry_point and site not in self.sites[:-1]:
                break
        return None

    def configures_tests(self) -> bool:
        importer = self.importing()
        return importer is not None and is_conftest(importer.place.path)

    def scope(self, spellings: Spellings, *, afresh: bool = False) -> ScopeVerdict:
        """What is open on this thread says of the call. Ask while the call is being made."""
        return self.tool_role or on_stack(self.callers, spellings, afresh=afresh)

    def calling_user(self) -> Place | None:
        return next((site.place for site in self.callers if not site.is_installed), None)

    def related(self) -> Iterator[Place]:
        if len(self.sites) > 1:
            helper = self.sites[0]
            yield Place(helper.place.path, helper.place.line, f"{helper.function} does it here")
        if self.is_installed and (caller := self.calling_user()):
            yield Place(caller.path, caller.line, "your code calls it from here")

    def stack(self) -> list[Place]:
        return [Place(s.place.path, s.place.line, s.function) for s in reversed(self.callers)]


def find_author(caller: FrameType) -> Author | None:
    """None if torch or torchguard acts for itself, or if no line of the program is behind it."""
    frame = first_acting_frame(caller)
    tool_role = None
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module in _PATCHERS:
            exits = tool_role is _CLOSES or frame.f_code.co_name in _PATCHER_EXITS
            tool_role = _CLOSES if exits else _OPENS
        elif module in _CLEANUP_RUNNERS:
            tool_role = tool_role or _CLOSES
        elif is_program_frame(frame):
            return _with_helpers(frame, tool_role)
        elif tool_role is None:
            break
        frame = frame.f_back
    return None


def nearest_author(frame: FrameType) -> Author | None:
    """The nearest line of the program, however much of torch or Python lies in between."""
    callers = _sites_from(frame)
    return Author(callers, callers[:1]) if callers else None


def _sites_from(frame: FrameType) -> list[CodeSite]:
    return list(map(site_of, islice(program_frames(frame), _STACK_LIMIT)))


def _with_helpers(frame: FrameType, tool_role: ScopeVerdict | None) -> Author:
    author = Author(_sites_from(frame), [site_of(frame)], tool_role)
    caller = _caller(frame)
    if caller and is_program_frame(caller) and author.site.assists(site_of(caller)):
        author.sites.append(site_of(caller))
        caller = _caller(caller)
    while author.site.is_in_seeding_helper:
        if (
            caller is None
            or not is_program_frame(caller)
            or (site_of(caller).is_installed and not author.is_installed)
        ):
            author.is_callback = True
            break
        author.sites.append(site_of(caller))
        caller = _caller(caller)
    return author


def _caller(frame: FrameType) -> FrameType | None:
    """The calling frame, past the wrappers that decorators make."""
    caller = frame.f_back
    while caller and caller.f_code.co_freevars and caller.f_code.co_flags & CO_VARARGS:
        caller = caller.f_back
    return caller
