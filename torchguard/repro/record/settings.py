"""Reads torch's settings and RNG states for the trace. They explain a difference, but make none."""

import torch

from torchguard.guard.recording.recorder import Recorder
from torchguard.model import record
from torchguard.repro.protocol.trace import Settings
from torchguard.torch_state import generators
from torchguard.torch_state.state import state


class SettingsWatch:
    """To read every switch takes long, so it is done for a reason, and else ever more seldom."""

    def __init__(self, recorder: Recorder) -> None:
        self.forget()
        recorder.watch(self._notice)

    def forget(self) -> None:
        self._known: object = None
        self._threads = 0
        self._has_changed = True

    def news(self, step: int) -> list[Settings]:
        threads = torch.get_num_threads()
        if not (self._has_changed or threads != self._threads or step.bit_count() == 1):
            return []
        self._has_changed, self._threads = False, threads
        now, known = state(), self._known
        # A program may seed at every step, which the generators' states show.
        self._known = {**now, "initial_seed": None, "seeds": None}
        return [] if self._known == known else [{"event": "settings", "state": now}]

    def _notice(self, event: record.Counted) -> None:
        self._has_changed |= event["event"] == "change"


def generator_digests() -> dict[str, str]:
    return {name: f"{number:08x}" for name, number in generators.checksums().items()}
