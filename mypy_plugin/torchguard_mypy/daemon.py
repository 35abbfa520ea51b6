"""Makes dmypy start afresh when something that it does not watch has changed.

The daemon calls no hook unless a source file changed, and cannot be told to watch another file.
But it looks up the method for each request by name, so those methods can be wrapped.
"""

import gc
from collections.abc import Callable
from typing import Any

_OUT_OF_DATE = (
    "torchguard: error: the settings, the baseline, a conftest.py or a package's freeze or"
    " commands have changed, which this command cannot take in:"
    ' use "dmypy check" or "dmypy run"'
)

_is_current: list[Callable[[], bool]] = []


def before_each_check(is_current: Callable[[], bool]) -> None:
    """Have the daemon ask `is_current` first, and drop its build if the answer is no."""
    from mypy.dmypy_server import Server

    if not _is_current:
        servers = [item for item in gc.get_objects() if type(item) is Server]
        for request in ("check", "run", "recheck"):
            name = f"cmd_{request}"
            setattr(Server, name, _asking_first(getattr(Server, name), request != "recheck"))
            # A daemon that went round the wrapper would reject this argument.
            for server in servers:
                server.run_command(request, {"probe": True})
    _is_current[:] = [is_current]


def _asking_first(command: Callable[..., Any], names_files: bool) -> Callable[..., Any]:
    def wrapper(server: Any, *args: Any, probe: bool = False, **kwargs: Any) -> Any:
        if probe:
            return {}
        if server.fine_grained_manager and not _is_current[0]():
            if not names_files:
                return {"error": _OUT_OF_DATE}
            server.fine_grained_manager = None
        return command(server, *args, **kwargs)

    return wrapper
