"""Keeps a bug in the guard from failing the program."""

import sys
from collections.abc import Callable
from contextlib import suppress

from torchguard.model.rules.violation import Violation
from torchguard.process.line_files import write_all
from torchguard.process.signals import held


def tell_user(text: str) -> None:
    # Not `warnings.warn`: a filter could turn that into an exception in a correct program.
    line, stream = f"torchguard: {text}\n", sys.stderr
    with held, suppress(Exception):
        if stream is sys.__stderr__ and stream is not None:
            # Past its buffer, whose lock a fork would hand to the child as it is.
            write_all(stream.fileno(), line.encode(stream.encoding, "backslashreplace"))
        else:
            stream.write(line)
            stream.flush()


class FaultBarrier:
    """Only a Violation gets through. Signal handlers wait until the end, so they are outside."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice

    def __enter__(self) -> None:
        held.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        try:
            return error is not None and self._absorbs(error)
        finally:
            held.__exit__()

    def _absorbs(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or isinstance(error, Violation):
            return False
        with suppress(Exception):
            self._notice(
                f"internal error ({error!r}). The program goes on, but a change may go unjudged"
            )
        return True
