"""Follows the user's statements: what each read, and what it wrote."""

import ast
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from traceback import walk_stack
from types import FrameType
from typing import Any

import torch

from torchguard.guard.attribution.frames import CodeKind
from torchguard.guard.attribution.live_objects import MISSING, is_a
from torchguard.guard.attribution.source.parsing import source_of
from torchguard.guard.faults import FaultBarrier
from torchguard.repro.protocol.watch import FIELD, LOOP, RETURNED, Read, Sign, Tag, WatchedField
from torchguard.repro.record.watch.generators import GeneratorWatch
from torchguard.repro.record.watch.log import WatchLog
from torchguard.repro.record.watch.memory import TensorMemory
from torchguard.repro.record.watch.statements import LOOPS, WatchedStatement, statements_by_line
from torchguard.repro.record.watch.values import Digester, field_of, plain_digest, plain_parts
from torchguard.repro.record.watch.variables import LastWriters, is_data
from torchguard.torch_state import private

_INLINE = frozenset({"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>", "<lambda>"})
"""They belong to the statement that holds them."""
_IMMUTABLE = (type(None), int, float, str, bytes, tuple, frozenset, torch.Tensor)
_REVISITED = (ast.For, ast.AsyncFor, ast.With, ast.AsyncWith)
_WORK_A_VALUE = 50_000


@dataclass(slots=True)
class Allowance:
    """What one statement may still spend. After that its last record stands for it."""

    runs: int
    work: int
    last: int | None = None


class LineWatch:
    def __init__(
        self,
        log: WatchLog,
        memory: TensorMemory,
        variables: LastWriters,
        generators: GeneratorWatch,
        barrier: FaultBarrier,
    ) -> None:
        self.log, self.memory, self.variables, self.generators = log, memory, variables, generators
        self.barrier = barrier
        self.allowances: dict[WatchedStatement, Allowance] = {}
        self._allowed = (0, 0)
        self._traced: tuple[int | None, Any] = (None, None)
        self._is_asleep = False
        self._sites_with_fields: set[int] = set()
        self._files: dict[str, dict[int, WatchedStatement]] = {}
        self._optimizers: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def start(self) -> None:
        log, origins, seeders = self.log, self.log.origins, torch.random.__file__
        user = CodeKind.USER  # As Python shuts down, it empties this module before the last calls.

        def called(frame: FrameType, event: str, argument: object) -> Callable[..., Any] | None:
            filename = frame.f_code.co_filename
            if self._is_asleep or (origins.get(filename, user) is not user and filename != seeders):
                return None
            with self.barrier:
                if filename == seeders:
                    return self.generators.seeder_called(frame)
                if log.origin(frame) is CodeKind.USER:
                    return self._follow(frame)
            return None

        private.hide_from_dynamo(called.__code__)
        private.hide_from_dynamo(FrameWatch.__call__.__code__)
        for frame, _ in reversed(list(walk_stack(sys._getframe()))):
            frame.f_trace = called(frame, "call", None)
        threading.settrace(called)
        sys.settrace(called)
        self._traced = threading.get_ident(), called

    def sleep(self) -> None:
        """Any trace function slows all of Python down, so ours goes."""
        if not self._is_asleep and not self.was_displaced():
            self._is_asleep = True
            if sys.gettrace() is self._traced[1]:
                sys.settrace(None)

    def wake(self) -> None:
        if not self._is_asleep:
            return
        self._is_asleep = False
        self.log.slept()
        self.log.running.line = self.log.process_line
        self.generators.poll(None)
        if sys.gettrace() is None:
            for frame, _ in reversed(list(walk_stack(sys._getframe()))):
                if self.log.is_users_own(frame) and (watch := self._follow(frame)):
                    frame.f_trace = watch
                    watch.catch_up(frame)
            sys.settrace(self._traced[1])

    def describe_fields(
        self, site: int, statement: WatchedStatement, signs: dict[str, Sign]
    ) -> None:
        """`signs` are those of what it reads."""
        if statement.fields and site not in self._sites_with_fields:
            self._sites_with_fields.add(site)
            fields = []
            for _, reads, has_call, makes_set in statement.fields:
                own = [signs[label] for label in reads if label in signs] + ["set"] * makes_set
                fields.append(WatchedField(reads, own, has_call))
            self.log.fields(site, fields)

    def was_displaced(self) -> bool:
        """Whether a debugger or coverage.py has taken this thread's trace function since."""
        thread, function = self._traced
        return (
            not self._is_asleep
            and thread == threading.get_ident()
            and sys.gettrace() is not function
        )

    def allow(self, runs: int, work: int) -> None:
        """Give each statement a new allowance."""
        self._allowed, self.allowances = (runs, work), {}

    def allowance(self, statement: WatchedStatement) -> Allowance:
        return self.allowances.setdefault(statement, Allowance(*self._allowed))

    def digest(self, value: object, allowance: Allowance, *, ordered: bool = True) -> str | None:
        if is_a(value, torch.optim.Optimizer):
            return self._optimizers.setdefault(value, _settings_of(value))
        digester = Digester(self.memory, work := min(allowance.work, _WORK_A_VALUE))
        digest = digester.digest(value, ordered=ordered)
        allowance.work -= work - digester.work
        return digest

    def notice_schedulers(self, line: int, writes: dict[str, str | None]) -> None:
        """They change an optimizer that their line does not name."""
        for optimizer, before in list(self._optimizers.items()):
            if (now := _settings_of(optimizer)) != before:
                self._optimizers[optimizer] = writes["<optimizer>"] = now
                self.variables.changed(optimizer, line)

    def _follow(self, frame: FrameType) -> "FrameWatch | None":
        code = frame.f_code
        if code.co_name in _INLINE:
            return None
        if code.co_filename not in self._files:
            source = source_of(code, frame.f_globals)
            self._files[code.co_filename] = statements_by_line(source.tree) if source else {}
        watch: Any = frame.f_trace  # A generator that goes on has one.
        if type(watch) is not FrameWatch:
            watch = FrameWatch(self, self._files[code.co_filename])
        watch.enter(frame)
        return watch  # type: ignore[no-any-return]


class FrameWatch:
    """The trace function of one frame."""

    def __init__(self, lines: LineWatch, statements: dict[int, WatchedStatement]) -> None:
        self._lines, self._statements = lines, statements
        self._caller: int | None = None
        self._is_called_back = False
        self._writers: dict[str, int] = {}
        self._heads: dict[WatchedStatement | None, int | None] = {}
        self._statement: WatchedStatement | None = None
        self._open: tuple[int, Allowance, dict[str, Read]] | None = None
        self._offset = -1

    def enter(self, frame: FrameType) -> None:
        log, code = self._lines.log, frame.f_code
        self._caller = log.running.line
        self._is_called_back = bool(frame.f_back and not log.is_users_own(frame.f_back))
        if self._statement is None and self._caller:
            self._writers = dict.fromkeys(code.co_varnames, self._caller)

    def catch_up(self, frame: FrameType) -> None:
        """After steps that were not watched, the frame may be new, or at another statement."""
        statement = self._statements.get(frame.f_lineno)
        if self._statement is None:
            self._writers = {}
        if self._open and statement is self._statement:
            self._lines.log.running.line = self._open[0]
        else:
            self._open = self._statement = None
            self._begin(frame, statement)

    def __call__(self, frame: FrameType, event: str, argument: object) -> "FrameWatch":
        lines = self._lines
        if event == "line":
            statement = self._statements.get(frame.f_lineno)
            if statement is self._statement and not self._loops_in_place(frame):
                return self
            allowance = statement and lines.allowances.get(statement)
            if allowance and not allowance.runs and not self._open:
                self._statement, lines.log.running.line = statement, allowance.last
                return self
            with lines.barrier:
                self._finish(frame, {})
                self._begin(frame, statement)
        elif event == "return":
            if self._open:
                with lines.barrier:
                    self._finish(frame, {} if argument is None else {RETURNED: argument})
            lines.log.running.line = self._caller
        return self

    def _loops_in_place(self, frame: FrameType) -> bool:
        """Whether a loop that is one statement has come round, and not just to its next line."""
        statement, before, self._offset = self._statement, self._offset, frame.f_lasti
        # From Python 3.12 on a comprehension comes round in this frame too, within one statement.
        if statement is None or not issubclass(statement.node_type, LOOPS):
            return False
        return statement.line == statement.end and frame.f_lasti <= before

    def _begin(self, frame: FrameType, statement: WatchedStatement | None) -> None:
        lines, running = self._lines, self._lines.log.running
        previous, self._statement = self._statement, statement
        if statement is None:
            return
        allowance = lines.allowance(statement)
        is_revisit = (
            statement.node_type in _REVISITED
            and previous is not None
            and statement.line <= previous.line <= statement.end
        )
        if not allowance.runs or (is_revisit and "branch" not in statement.signs):
            running.line = allowance.last
            return
        allowance.runs -= 1
        signs = dict(statement.signs)
        reads: dict[str, Read] = {}
        if is_revisit:
            reads[LOOP] = None, None, self._heads.get(statement)
            signs = {"branch": statement.line}
        if self._is_called_back:
            signs["indirect"] = statement.line
        names, read_signs = frame.f_locals, {}
        for label, mention in () if is_revisit else statement.reads.items():
            reached = lines.variables.look_up(mention.chain, frame, names, self._writers)
            if sign := lines.variables.sign_of(reached):
                signs.setdefault(sign, mention.line)
                read_signs[label] = sign
            if is_data(value := reached.value):
                if statement.has_call and is_a(value, torch.Tensor):
                    lines.memory.written_unseen(value)  # So that it is not put down to this line.
                digest = lines.digest(value, allowance, ordered=mention.needs_order)
                memory = is_a(value, torch.Tensor) and lines.memory.read(value, digest=False)
                reads[label] = digest, memory[1] if memory else None, reached.writer
        lines.generators.poll(None)
        running.line = self._caller
        site, under = lines.log.site(frame, statement.line), self._heads.get(statement.governor)
        lines.describe_fields(site, statement, read_signs)
        number = lines.log.add("line", "", site, reads, {}, signs, under)
        running.line = allowance.last = self._heads[statement] = number
        self._open = number, allowance, reads

    def _finish(self, frame: FrameType, results: dict[str, object]) -> None:
        if self._open is None or (statement := self._statement) is None:
            return
        (number, allowance, reads), self._open = self._open, None
        lines, variables, names = self._lines, self._lines.variables, frame.f_locals
        writes = {label: lines.digest(value, allowance) for label, value in results.items()}
        for label, (before, *_) in reads.items() if statement.has_call or statement.touches else ():
            mention = statement.reads.get(label)
            is_touched = label in statement.touches
            if mention is None or not (is_touched or before):
                continue
            value = variables.look_up(mention.chain, frame, names, self._writers).value
            if is_a(value, torch.Tensor):
                if statement.has_call and (after := lines.memory.written_unseen(value)):
                    writes[label] = after
            elif not is_a(value, _IMMUTABLE):
                after = lines.digest(value, allowance, ordered=mention.needs_order)
                is_known = bool(after and before) and str(after)[0] != Tag.PARTIAL
                if after != before if is_known else is_touched:
                    writes[label] = after
                    variables.changed(value, number)
        for label, chain in statement.assigns.items():
            variables.assigned(chain, frame, names, self._writers, number)
            value = variables.look_up(chain, frame, names, self._writers).value
            writes[label] = lines.digest(value, allowance)
            writes |= {label + part: digest for part, digest in plain_parts(value).items()}
            results = {**results, label: value}
        if statement.fields and statement.is_record:
            for place, value in self._field_values(frame, statement, list(results.values())):
                writes[f"{FIELD}{place}"] = lines.digest(value, allowance)
        lines.log.running.line = number
        lines.generators.poll(lines.log.site(frame, statement.line), reseeds=statement.reseeds)
        lines.notice_schedulers(number, writes)
        if writes:
            lines.log.wrote(number, writes)

    def _field_values(
        self, frame: FrameType, statement: WatchedStatement, made: list[Any]
    ) -> list[tuple[int, object]]:
        """`made` is what the statement has assigned or returned."""
        if len(made) != 1 and not statement.unpacks:
            return []
        record = made if statement.unpacks else made[0]
        if chain := statement.maker:
            maker = self._lines.variables.look_up(chain, frame, frame.f_locals, self._writers)
            if statement.unpacks or maker.value is not type(record):
                return []
        values = enumerate(field_of(record, field.key) for field in statement.fields)
        return [(place, value) for place, value in values if value is not MISSING]


def _settings_of(optimizer: Any) -> str:
    groups = vars(optimizer).get("param_groups", ())
    numbers = [each for group in groups for each in group.values() if type(each) in (float, tuple)]
    return plain_digest(ascii(numbers).encode())  # As text it would pass for a run's name.
