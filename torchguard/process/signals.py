"""Holds the program's signal handlers back while our code runs.

Python runs a handler between any two instructions. What it raises could meet an `except` of ours
or of a library, or cut an update short. So inside ``with held`` it waits, as for a call into C.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import sys
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

_set_handler, _get_handler = _signal.signal, _signal.getsignal
_LARGER_THAN_SIGACTION = 512


class _Relay:
    """Stands in for a handler. The `signal` module goes on showing the handler itself."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A second Ctrl-C gets through, in case it is our code that hangs.
        insists = number == _signal.SIGINT and held.waiting.pop(number, None)
        if held.depth and not insists:
            held.waiting[number] = self
            return
        try:
            self.handler(number, frame)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise


class _Hold(threading.local):
    """Handlers run in the main thread only. A fork keeps the count of the thread that made it."""

    def __init__(self) -> None:
        self.depth = 0
        self.waiting: dict[int, _Relay] = {}
        if _signal.signal is _signal_through_relay:
            _relay_present_handlers()  # Another thread began, and could not.

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *error: object) -> None:
        self.depth -= 1
        if self.waiting and not self.depth:
            self._deliver(sys._getframe(1))

    def _deliver(self, frame: FrameType) -> None:
        number = next(iter(self.waiting), 0)
        if relay := self.waiting.pop(number, None):
            try:
                relay(number, frame)
            finally:
                self._deliver(frame)


def relay_handlers() -> None:
    """Without this call, `held` holds nothing back."""
    if _signal.signal is _set_handler:
        _signal.signal, _signal.getsignal = _signal_through_relay, _getsignal_through_relay
        _relay_present_handlers()


@wraps(_set_handler)
def _signal_through_relay(number: int, handler: Any, /) -> Any:
    return _unwrapped(_set_handler(number, _Relay(handler) if callable(handler) else handler))


@wraps(_get_handler)
def _getsignal_through_relay(number: int, /) -> Any:
    return _unwrapped(_get_handler(number))


def _unwrapped(handler: Any) -> Any:
    return handler.handler if type(handler) is _Relay else handler


def _relay_present_handlers() -> None:
    if sys.platform == "win32" or threading.get_ident() != threading.main_thread().ident:
        return
    sigaction = ctypes.CDLL(None).sigaction
    action = ctypes.create_string_buffer(_LARGER_THAN_SIGACTION)
    for number in _signal.valid_signals():
        handler = _get_handler(number)
        if (
            callable(handler)
            and type(handler) is not _Relay
            and not sigaction(number, None, action)
        ):
            _set_handler(number, _Relay(handler))
            # That undid `siginterrupt`, and any handler that C code had set.
            sigaction(number, action, None)


held = _Hold()
