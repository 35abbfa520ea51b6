"""A cached graph search: the marks on all nodes reachable from one, in linear time, cycles too."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)
Mark = TypeVar("Mark", bound=Hashable)


class ReachableMarks(Generic[Node, Mark]):
    """The marks of a node and of all that it leads to. There must be few different marks."""

    def __init__(self, step: Callable[[Node], tuple[Iterable[Mark], Iterable[Node]]]) -> None:
        """`step` gives a node's own marks and the nodes that follow it, once for each."""
        self._step = step
        self._marks: dict[Node, frozenset[Mark]] = {}

    def __getitem__(self, start: Node) -> frozenset[Mark]:
        marks, pending = self._marks, [start]
        before: dict[Node, list[Node]] = defaultdict(list)
        while pending:
            if (node := pending.pop()) not in marks:
                own, following = self._step(node)
                marks[node] = frozenset(own)
                for other in following:
                    before[other].append(node)
                    pending.append(other)
        pending = list(before)
        while pending:
            node = pending.pop()
            for earlier in before.get(node, ()):
                if not marks[node] <= marks[earlier]:
                    marks[earlier] |= marks[node]
                    pending.append(earlier)
        return marks[start]
