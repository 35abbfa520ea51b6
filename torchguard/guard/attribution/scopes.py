"""Decides whether anything that is open around a write may put the switch back.

It may if cleanup code that is still to run mentions a way to set the switch, or if the old value
was saved. docs/configuration.md states the rule.
"""

import ast
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

from torchguard.guard.attribution import pending_cleanups
from torchguard.guard.attribution.call_sites import CodeSite, site_of
from torchguard.guard.attribution.frames import is_other_package, program_frames
from torchguard.guard.attribution.source import cleanups
from torchguard.guard.attribution.source.locations import Location, variables_of
from torchguard.guard.attribution.source.mentions import Mentions, is_without_torch
from torchguard.guard.attribution.source.names import qualify
from torchguard.guard.attribution.source.saves import Saves, constant_write
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model.idioms import RESTORING_METHODS
from torchguard.model.verdict import ScopeVerdict, Verdict, strongest

_MAY_SAVE = 3
"""How many frames may have saved the old value: the writer's, and those of its nearest callers."""


def on_stack(
    callers: list[CodeSite], spellings: Spellings, *, afresh: bool = False
) -> ScopeVerdict:
    """What is open on this thread. `callers` may be cut short, or be as dynamo's source has it.

    Before blocking, ask `afresh`, which trusts no earlier answer of BARE.
    """
    scope = ScopeVerdict(Verdict.BARE)
    for found in _each_frame(callers, spellings, afresh):
        if found.verdict is Verdict.RESTORED:
            return found
        if scope.verdict is Verdict.BARE:
            scope = found
    return scope


def ends_a_scope(callers: list[CodeSite], spellings: Spellings) -> bool:
    """Whether any line on this thread's stack is cleaning up."""
    return any(scope.closes for scope in _each_frame(callers, spellings, afresh=False))


def elsewhere(writer: CodeSite, spellings: Spellings) -> Verdict:
    """Other threads, tasks, paused generators and pending cleanups. It takes some milliseconds."""
    # Nothing says that their scope is meant for this write.
    found = strongest(_elsewhere(writer, spellings))
    return Verdict.BARE if found is Verdict.BARE else Verdict.UNKNOWN


def restores_a_saved_value(writer: CodeSite, spellings: Spellings) -> bool:
    where = writer.location
    return where is not None and Saves(spellings, writer.package).is_restored_at(where)


def _each_frame(
    callers: list[CodeSite], spellings: Spellings, afresh: bool
) -> Iterator[ScopeVerdict]:
    for depth, (site, frame) in enumerate(_with_frames(callers)):
        key = (spellings, callers[0].package, min(depth, _MAY_SAVE))
        known = site.scopes.get(key)
        if not known or (known.verdict is Verdict.BARE and (afresh or site.depends_on_data)):
            seeks_saves = (afresh or not known) and depth < _MAY_SAVE
            known = site.scopes[key] = _read(site, frame, callers[0], spellings, seeks_saves)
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
    site: CodeSite,
    frame: FrameType | None,
    writer: CodeSite,
    spellings: Spellings,
    seeks_saves: bool,
) -> ScopeVerdict:
    is_writer, is_foreign = site is writer, is_other_package(site.module_globals, writer.package)
    # Without an exception table, a function has neither a `with` nor a `finally`.
    has_blocks = bool(site.code.co_exceptiontable)
    if is_foreign and not has_blocks:
        return ScopeVerdict(Verdict.BARE)
    if (where := site.location) is None:
        may_restore = is_writer or (has_blocks and not is_foreign)
        return ScopeVerdict(Verdict.UNKNOWN if may_restore else Verdict.BARE)
    where = replace(where, variables=variables_of(frame))
    if not is_foreign and cleanups.is_in_cleanup(where):
        return ScopeVerdict(Verdict.RESTORED, closes=True)
    if is_writer and _makes_a_context(where, spellings):
        return ScopeVerdict(Verdict.RESTORED)
    verdict = _around(site, where, writer, spellings, is_calling=True)
    if verdict is Verdict.BARE and seeks_saves and not is_foreign:
        saves = Saves(spellings, writer.package)
        if is_writer:
            is_saved = saves.before(where, 2) or saves.nearby(where)
        else:
            is_saved = where.function is not None and saves.before(where, 1)
        verdict = Verdict.UNKNOWN if is_saved else verdict
    return ScopeVerdict(verdict)


def _makes_a_context(where: Location, spellings: Spellings) -> bool:
    """Some of torch's write when they are made. Unless it is dropped at once, one will be left."""
    *_, parent, call = where.chain
    if not isinstance(call, ast.Call) or isinstance(parent, ast.Expr):
        return False
    return qualify(call.func, where) in spellings.contexts


def _around(
    site: CodeSite, where: Location, writer: CodeSite, spellings: Spellings, *, is_calling: bool
) -> Verdict:
    """`is_calling`: this line has led to the write, so what follows it may be meant for it."""

    def watched() -> dict[str, Any]:
        site.depends_on_data = True
        return where.variables()

    def search(code: list[ast.AST], *objects: Any) -> Verdict:
        if not code and not objects:
            return Verdict.BARE
        mentions = _mentions(writer, spellings).add(objects)
        code = [*code, *cleanups.given_later(code, where)] if code else []
        return mentions.add_code(code, replace(where, variables=watched)).verdict()

    if is_without_torch(where.globals, writer.package):
        # It may still have been given one of the program's contexts to enter.
        given = (item.context_expr for item in cleanups.open_contexts(where))
        return search([context for context in given if not isinstance(context, ast.Call)])
    code = list(cleanups.open_blocks(where))
    code += cleanups.later_cleanups(where) if is_calling else ()
    # A framework's `teardown` reaches all of the trainer, and is not meant for a step's write.
    is_setting_up = site.code.co_name in (*RESTORING_METHODS, "__init__")
    has_teardown = is_setting_up or not is_other_package(where.globals, writer.package)
    verdicts = [search(code, *(cleanups.teardowns(where) if is_calling and has_teardown else ()))]
    resumed = search(cleanups.after_yield(where))
    if cleanups.is_context_or_fixture(where):
        verdicts.append(resumed)
    elif resumed is Verdict.RESTORED:
        verdicts.append(Verdict.UNKNOWN)  # Whoever drives this generator may run it to its end.
    if site is writer and search(list(cleanups.functions_handed_on(where))) is Verdict.RESTORED:
        verdicts.append(Verdict.UNKNOWN)
    return strongest(verdicts)


def _mentions(writer: CodeSite, spellings: Spellings) -> Mentions:
    """The write is no undo of itself if its value is fixed, or if it is how a context begins."""
    if (where := writer.location) is None:
        return Mentions(spellings, writer.package)
    begins = writer.code.co_name == "__enter__" or cleanups.is_context_or_fixture(where)
    is_simple = not hasattr(where.statement, "body")
    skipped = where.statement if begins and is_simple else constant_write(where)
    return Mentions(spellings, writer.package, skipped)


def _elsewhere(writer: CodeSite, spellings: Spellings) -> Iterator[Verdict]:
    tops = sys._current_frames()
    del tops[threading.get_ident()]  # A frame that refers to itself would keep its callers alive.
    frames, pending = pending_cleanups.find([sys._getframe(1), *tops.values()], writer.package)
    for frame in (*(f for top in tops.values() for f in program_frames(top)), *frames):
        site = site_of(frame)
        if where := site.location:
            where = replace(where, globals=frame.f_globals, variables=variables_of(frame))
            yield _around(site, where, writer, spellings, is_calling=False)
        elif site.code.co_exceptiontable and not is_other_package(frame.f_globals, writer.package):
            yield Verdict.UNKNOWN
    yield from (_mentions(writer, spellings).add(each).verdict() for each in pending)
