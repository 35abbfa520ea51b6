"""Starts the close watch, and sets how much it records at each step."""

from collections.abc import Sequence

from torch import Tensor

from torchguard.guard.recording.recorder import Recorder
from torchguard.repro.protocol.trace import Quantity
from torchguard.repro.record.modules import LiveModules
from torchguard.repro.record.watch.generators import GeneratorWatch
from torchguard.repro.record.watch.lines import LineWatch
from torchguard.repro.record.watch.listings import watch_listings
from torchguard.repro.record.watch.log import WatchLog
from torchguard.repro.record.watch.memory import TensorMemory
from torchguard.repro.record.watch.operations import OperationWatch
from torchguard.repro.record.watch.variables import LastWriters
from torchguard.torch_state.private.dispatch import set_intercepting

_STEPS = 3
"""How many are watched closely, up to the chosen one: a batch is often fetched ahead."""
_CHEAP_EVENTS = 20_000
_EARLY = 200
_MARGIN = 20
"""If the chosen step is not early, the watch sleeps but for so many at the start and around it."""
_OPERATIONS = 300_000
_CLOSE = {"runs": 2000, "work": 300_000}
_DISTANT = {"runs": 4, "work": 2000}
"""What one statement may spend in a step. A loader's worker has no steps, and stays close."""


class CloseWatch:
    def __init__(self, recorder: Recorder, step: int, modules: LiveModules) -> None:
        barrier, variables = recorder.surviving_faults, LastWriters()
        self._chosen = step
        self._step = 0
        self._is_displaced = self.is_asleep = False
        self._log = log = WatchLog(recorder.run_folder, recorder.start["host"], modules)
        self._memory = memory = TensorMemory()
        self._generators = generators = GeneratorWatch(log, variables, barrier)
        self._lines = LineWatch(log, memory, variables, generators, barrier)
        self._operations = OperationWatch(log, memory, generators, barrier)
        self._look(closely=True)
        recorder.after_fork(self._forked)
        generators.start()
        watch_listings(log, barrier)
        self._operations.start()
        self._lines.start()

    def step_begins(self, number: int) -> None:
        self._step = number
        is_near = number == 1 or 0 <= self._chosen - number < _STEPS
        is_early = self._chosen <= _EARLY
        if number > (4 * _EARLY if is_early else _MARGIN) and abs(self._chosen - number) > _MARGIN:
            self._sleep()
        else:
            # What happens by chance may part these runs at another step than it did the first two.
            self._look(closely=is_near or (is_early and self._log.count < _CHEAP_EVENTS))

    def result(self, quantity: Quantity, tensors: Sequence[tuple[str, Tensor]]) -> None:
        if self.is_asleep:
            return
        if not self._is_displaced and self._lines.was_displaced():
            self._is_displaced = True
            self._log.displaced()
        if self._is_close or quantity in ("loss", "outputs"):
            self._generators.poll(None)  # The line that draws may be one that never ends.
            reads = {name: self._memory.read_afresh(tensor) for name, tensor in tensors}
            self._log.add("result", quantity, None, reads, {}, {"step": self._step})

    def finish(self) -> None:
        self._sleep()

    def _sleep(self) -> None:
        if not self.is_asleep:
            self._look(closely=False)
            self.is_asleep = True
            self._lines.sleep()
            self._generators.tell_draws_apart(False)
            set_intercepting(False)

    def _look(self, *, closely: bool) -> None:
        self._is_close = closely
        self._lines.allow(**(_CLOSE if closely else _DISTANT))
        self._operations.allow(_OPERATIONS if closely else 0)
        set_intercepting(True)
        if self.is_asleep:
            self.is_asleep = False
            self._generators.tell_draws_apart(True)
            self._lines.wake()

    def _forked(self) -> None:
        self._log.forked()
        self._generators.forked()
        self._look(closely=True)
