"""Whether a process still runs."""

import sys
from contextlib import suppress

from torchguard.model.unpatched import os

if sys.platform == "win32":
    import _winapi


def is_alive(pid: int) -> bool:
    with suppress(OSError, OverflowError):
        if sys.platform == "win32":
            # There, signal 0 is Ctrl-C.
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
            try:
                return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
            finally:
                _winapi.CloseHandle(handle)
        os.kill(pid, 0)
        return True
    return False
