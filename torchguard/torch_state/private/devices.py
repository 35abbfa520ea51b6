"""The queue in which a device module holds back random-state calls until the device starts."""

from collections.abc import Callable
from typing import Any

from torchguard.model.undo import Undo


def mark_queue(module: Any, on_start: Callable[[], None]) -> Undo:
    """Have a start of the device call `on_start` with the streams as the queue now leaves them.

    The result takes the mark, and every later random-state call, out of the queue again.
    """
    tracker = module._lazy_seed_tracker
    seeds, calls = dict(vars(tracker)), list(module._queued_calls)
    queued_seeds = [call[0] for call in tracker.get_calls() if call]

    def mark() -> None:
        # torch runs the seeds last, and by then a later seed has taken the place of these.
        for seed in queued_seeds:
            seed()
        on_start()

    def is_random(callback: object) -> bool:
        return getattr(callback, "__module__", "") in (f"{module.__name__}.random", __name__)

    def put_back() -> None:
        vars(tracker).update(seeds)
        module._queued_calls[:] = [
            call for call in module._queued_calls if call in calls or not is_random(call[0])
        ]

    module._queued_calls.append((mark, []))
    return put_back


def restored_device(callback: Any) -> Any:
    """The device that a callback of `torch.cuda.set_rng_state` is for."""
    return callback.__closure__[callback.__code__.co_freevars.index("device")].cell_contents
