"""Keeps a bug in the guard from failing the program."""

import sys
from collections.abc import Callable
from contextlib import suppress

from torchguard.model.rules.violation import Violation


def tell_user(text: str) -> None:
    # Not `warnings.warn`: a filter could turn that into an exception in a correct program.
    with suppress(Exception):
        sys.stderr.write(f"torchguard: {text}\n")
        sys.stderr.flush()


class FaultBarrier:
    """Only a Violation gets through."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or isinstance(error, Violation):
            return False
        with suppress(Exception):
            self._notice(
                f"internal error ({error!r}). The program goes on, but a change may go unjudged"
            )
        return True
