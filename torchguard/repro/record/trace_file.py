"""One process's trace, on a disk that may fill up."""

import sys
from traceback import walk_tb

from torchguard.guard.crashes import uncaught_error
from torchguard.guard.faults import tell_user
from torchguard.guard.recording.recorder import Recorder
from torchguard.process import line_files
from torchguard.process.unpatched import open, os, time
from torchguard.records import marks
from torchguard.repro.protocol import trace
from torchguard.torch_state import ranks


class TraceFile:
    def __init__(self, recorder: Recorder, plan: trace.Plan) -> None:
        self.is_whole = True
        """After a write has failed nothing is added, so that a trace never has a gap."""
        self._recorder, self._plan = recorder, plan
        self._header: trace.Header | None = None
        self._path, self._noted_at = "", 0.0

    @property
    def was_begun(self) -> bool:
        return self._header is not None

    def append(self, *events: trace.TraceEvent) -> None:
        if not self.is_whole:
            return
        try:
            if self._header is None:
                self._begin()
            line_files.append(self._path, line_files.as_lines(events))
        except OSError as error:
            self._give_up(error)

    def note_beyond(self, passes: int) -> None:
        """A sign of life for the supervisor, at most once a second."""
        if time.monotonic() - self._noted_at > 1:
            self._noted_at = time.monotonic()
            self.append({"event": "beyond", "passes": passes})

    def learn_rank(self) -> None:
        """A module may have been called before the process joined its group."""
        header, rank, world = self._header, ranks.rank(), ranks.world()
        if header is None or rank is None or (rank, world) == (header["rank"], header["world"]):
            return
        header["rank"], header["world"] = rank, world
        try:
            with open(self._path, "rb") as old:
                old.readline()
                rest = old.read()
            line_files.replace(self._path, line_files.as_lines([header]) + rest)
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
        self._path = os.path.join(self._recorder.run_folder, line_files.new_name(trace.SUFFIX))
        line_files.replace(self._path, line_files.as_lines([self._header]))

    def _give_up(self, error: OSError) -> None:
        self.is_whole = False
        marks.leave(self._recorder.run_folder, "untraced", error.errno or 0)
        tell_user(f"cannot write the trace {self._path}: {error.strerror}. It ends here")


def ending(status: int | None) -> trace.TraceEnd:
    """None at the limit. An error's own words are left out, since they may quote the data."""
    if status is not None and ((raised := uncaught_error()) is not None or status):
        message = f"exit status {status}" if raised is None else type(raised).__name__
        return {"event": "end", "reason": "crash", "message": message}
    return {"event": "end", "reason": "limit" if status is None else "exit"}


def fault(error: Exception) -> trace.TracerFault:
    innermost = [frame.f_code.co_qualname for frame, _ in walk_tb(error.__traceback__)][-1:]
    return {"event": "fault", "message": " in ".join([type(error).__name__, *innermost])}
