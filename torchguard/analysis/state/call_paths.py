"""Whether a condition holds on every call path into a function, within its module."""

from collections.abc import Callable, Iterable

from torchguard.analysis.project.reachability import ReachableMarks
from torchguard.analysis.tree.outline import Call, Namespace


class OnEveryCallPath:
    def __init__(
        self, calls_of: Callable[[Namespace], Iterable[Call]], holds: Callable[[Call], bool]
    ) -> None:
        def step(function: Namespace) -> tuple[list[bool], list[Namespace]]:
            calls = [call for call in calls_of(function) if call.function is not function]
            further = [call.function for call in calls if not holds(call)]
            if not calls:
                return [False], []
            return [True] if len(further) < len(calls) else [], further

        self._ends: ReachableMarks[Namespace, bool] = ReachableMarks(step)

    def __contains__(self, function: Namespace) -> bool:
        """Whether each chain of calls that leads to it has a call for which the thing holds."""
        return self._ends[function] == {True}
