"""Asks all that is open in the process whether it may put a write back."""

import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

from torchguard.guard.attribution import live
from torchguard.guard.attribution.origins import program_frames
from torchguard.guard.attribution.sites import CodeSite, site_of
from torchguard.guard.attribution.source import saves
from torchguard.guard.attribution.source.effects import Search
from torchguard.guard.attribution.source.locations import Location, variables_of
from torchguard.guard.attribution.source.restores import Reading, read_line, read_waiting
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model.verdict import Verdict, strongest

_KEEPERS = 3
"""The writer, and as many of its callers as may have saved the old value on its behalf."""


def read_stack(callers: list[CodeSite], spellings: Spellings, *, afresh: bool = False) -> Reading:
    """What is open on this thread. `callers` may be cut short, or be as dynamo's source has it.

    To convict, ask `afresh`, which trusts no earlier answer of BARE and takes a millisecond.
    """
    reading = Reading(Verdict.BARE)
    for found in _readings(callers, spellings, afresh):
        if found.verdict is Verdict.RESTORED:
            return found
        if reading.verdict is Verdict.BARE:
            reading = found
    return reading


def ends_a_scope(callers: list[CodeSite], spellings: Spellings) -> bool:
    """Whether any line on this thread's stack is cleaning up."""
    return any(reading.closes for reading in _readings(callers, spellings, afresh=False))


def read_elsewhere(writer: CodeSite, spellings: Spellings) -> Verdict:
    """Other threads, tasks, paused generators and pending cleanups. It takes some milliseconds."""
    found = strongest(_elsewhere(writer.package, spellings))
    # Nothing says that their scope is meant for this write.
    return Verdict.BARE if found is Verdict.BARE else Verdict.UNKNOWN


def puts_back_a_kept_value(writer: CodeSite, spellings: Spellings) -> bool:
    where = writer.location
    return where is not None and saves.writes_a_kept_value(where, Search(spellings, writer.package))


def _readings(callers: list[CodeSite], spellings: Spellings, afresh: bool) -> Iterator[Reading]:
    for depth, (site, frame) in enumerate(_with_frames(callers)):
        key = (spellings, callers[0].package, min(depth, _KEEPERS))
        known = site.readings.get(key)
        if not known or (known.verdict is Verdict.BARE and (afresh or site.depends_on_data)):
            known = site.readings[key] = _read(site, frame, key, seeks_saves=afresh or not known)
        yield known


def _with_frames(callers: list[CodeSite]) -> Iterator[tuple[CodeSite, FrameType | None]]:
    frames = program_frames(sys._getframe(1))
    frame = next(frames, None)
    for site in callers:
        if frame is not None and frame.f_code is site.code:
            yield site, frame
            frame = next(frames, None)
        else:
            yield site, None
    if frame is not None:
        yield from ((site_of(other), other) for other in (frame, *frames))


def _read(
    site: CodeSite, frame: FrameType | None, key: tuple[Spellings, str, int], *, seeks_saves: bool
) -> Reading:
    spellings, package, depth = key
    search, variables = Search(spellings, package), variables_of(frame)

    def watched() -> dict[str, list[Any]]:
        site.depends_on_data = True
        return variables()

    is_foreign = search.is_foreign(site.module_globals)
    is_guarded = bool(site.code.co_exceptiontable)
    if is_foreign and not is_guarded:
        return Reading(Verdict.BARE)
    if (where := site.location) is None:
        # Without an exception table, a caller has neither a `with` nor a `finally`.
        may_restore = depth == 0 or (is_guarded and not is_foreign)
        return Reading(Verdict.UNKNOWN if may_restore else Verdict.BARE)
    reading = read_line(replace(where, variables=watched), search, is_writer=depth == 0)
    if reading.verdict is not Verdict.BARE or not seeks_saves or depth == _KEEPERS or is_foreign:
        return reading
    is_saved = _is_saved(replace(where, variables=variables), search, is_writer=depth == 0)
    return Reading(Verdict.UNKNOWN) if is_saved else reading


def _is_saved(where: Location, search: Search, *, is_writer: bool) -> bool:
    if is_writer:
        return saves.keeps_old_value(where, search) or saves.is_kept_nearby(where, search)
    return where.function is not None and saves.keeps_old_value(where, search, depth=1)


def _elsewhere(package: str, spellings: Spellings) -> Iterator[Verdict]:
    own = set(program_frames(sys._getframe(1)))
    tops = sys._current_frames()
    del tops[threading.get_ident()]  # A frame that refers to itself would keep its callers alive.
    for top in tops.values():
        yield from _waiting(program_frames(top), package, spellings)
    paused, cleanups = live.unfinished()
    yield from _waiting((frame for frame in paused if frame not in own), package, spellings)
    yield from (Search(spellings, package).handing_over([each]) for each in cleanups)


def _waiting(frames: Iterable[FrameType], package: str, spellings: Spellings) -> Iterator[Verdict]:
    for frame in frames:
        search = Search(spellings, package)
        if where := site_of(frame).location:
            where = replace(where, globals=frame.f_globals, variables=variables_of(frame))
            yield read_waiting(where, search)
        elif frame.f_code.co_exceptiontable and not search.is_foreign(frame.f_globals):
            yield Verdict.UNKNOWN
