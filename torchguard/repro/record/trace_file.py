"""One process's trace, on a disk that may fill up."""

import sys

from torchguard.guard.faults import tell_user
from torchguard.guard.recording.recorder import Recorder
from torchguard.process.unpatched import json, open, os, time
from torchguard.repro.protocol import trace
from torchguard.torch_state import ranks


class TraceFile:
    def __init__(self, recorder: Recorder, plan: trace.Plan) -> None:
        self.is_whole = True
        """After a write has failed nothing is added, so that a trace never has a gap."""
        self._recorder, self._plan = recorder, plan
        self._header: trace.Header | None = None
        self._path = ""

    def append(self, *events: trace.Settings | trace.Step | trace.NoStep | trace.TraceEnd) -> None:
        if not self.is_whole:
            return
        try:
            if self._header is None:
                self._begin()
            # No descriptor is kept: a program that closes them all could reuse its number.
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            try:
                data = b"".join(map(_line, events))
                while data:
                    data = data[os.write(descriptor, data) :]
            finally:
                os.close(descriptor)
        except OSError as error:
            self._give_up(error)

    def learn_rank(self) -> None:
        """A module may have been called before the process joined its group."""
        header, rank, world = self._header, ranks.rank(), ranks.world()
        if header is None or rank is None or (rank, world) == (header["rank"], header["world"]):
            return
        header["rank"], header["world"] = rank, world
        try:
            with open(self._path, "rb") as old, open(f"{self._path}.draft", "wb") as new:
                old.readline()
                new.write(_line(header))
                new.writelines(old)
            os.replace(f"{self._path}.draft", self._path)
        except OSError as error:
            self._give_up(error)

    def _begin(self) -> None:
        start, rank = self._recorder.start, ranks.rank()
        self._header = {
            "event": "trace",
            "version": trace.VERSION,
            "time": time.time(),
            "host": start["host"],
            "pid": os.getpid(),
            "argv": [str(argument) for argument in sys.argv],
            "cwd": start["cwd"],
            "rank": self._recorder.rank if rank is None else rank,
            "world": ranks.world(),
            "steps": self._plan.steps,
            "detail": self._plan.detail,
            "vary": list(self._plan.vary),
        }
        name = f"{start['host']}-{os.getpid()}-{os.urandom(3).hex()}{trace.SUFFIX}"
        self._path = os.path.join(self._recorder.run_folder, name)
        os.makedirs(self._recorder.run_folder, exist_ok=True)
        with open(self._path, "wb") as file:
            file.write(_line(self._header))

    def _give_up(self, error: OSError) -> None:
        self.is_whole = False
        tell_user(f"cannot write the trace {self._path}: {error.strerror}. It ends here")


def _line(event: object) -> bytes:
    return json.dumps(event).encode() + b"\n"
