"""A progress bar that appears only on a terminal, and only once the work has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

PATIENCE = 1.0
_REDRAW = 0.1


@contextmanager
def progress_bar(label: str, unit: str = "") -> Iterator[Callable[[int, int], None] | None]:
    """Yields a function to call with the work done and the total, or None if nobody is watching."""
    if sys.stderr is None or not sys.stderr.isatty() or not find_spec("rich"):
        yield None
        return
    next_drawing = time.monotonic() + PATIENCE
    draw: Callable[[int, int], None] | None = None

    def advance(done: int, total: int) -> None:
        nonlocal draw, next_drawing
        if time.monotonic() >= next_drawing:
            draw = draw or _open_bar(stack, label, unit)
            draw(done, total)
            next_drawing = time.monotonic() + _REDRAW

    with ExitStack() as stack:
        yield advance


def _open_bar(stack: ExitStack, label: str, unit: str) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    count = unit + " {task.completed} of {task.total}"
    columns = (label, BarColumn(), count, TimeElapsedColumn()) if unit else ()
    # No refresh thread: the work may fork.
    bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    task = stack.enter_context(bar).add_task(label)
    return lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
