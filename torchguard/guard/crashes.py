"""Records the uncaught exception that ends the program. No hook is needed: Python keeps it."""

import sys

from torchguard.guard.recording.recorder import Recorder
from torchguard.process.unpatched import time

_OUTERMOST = ("<module>", "_run_module_as_main")


def record_crash(recorder: Recorder) -> None:
    """Call it at exit."""
    if (error := uncaught_error()) is not None:
        recorder.write({"event": "crash", "time": time.time(), "error": type(error).__name__})


def uncaught_error() -> BaseException | None:
    error, traceback = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    if error is None or traceback is None or hasattr(sys, "ps1"):
        return None
    # pytest and shells keep there an exception that they have caught.
    frame = traceback.tb_frame
    return error if frame.f_back is None and frame.f_code.co_name in _OUTERMOST else None
