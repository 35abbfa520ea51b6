"""What the tracer has gathered of the present step, and which of it is still to be written."""

from typing import Any

from torchguard.torch_state.tensor_sums import TensorSum, fingerprints

_SKETCHES: dict[str, Any] = {"loss": "mean", "batch": None, "samples": None, "metrics": None}
_ALWAYS_SIZED = ("loss", "initial", "parameters", "evaluation")
"""In training, the others have a sketch only where they have names: it takes time."""


class OpenStep:
    def __init__(self) -> None:
        self.sums: dict[str, TensorSum] = {}
        self.facts: dict[str, Any] = {}
        """The step's other keys."""
        self._unwritten: set[str] = set()

    @property
    def has_news(self) -> bool:
        return bool(self._unwritten)

    def sum_of(self, name: str, *, is_sized: bool) -> TensorSum:
        """To be added to."""
        self._unwritten.add(name)
        if name not in self.sums:
            self.sums[name] = sized_sum(name) if is_sized or name in _ALWAYS_SIZED else TensorSum()
        return self.sums[name]

    def add_draws(self, states: int) -> None:
        self.facts["draws"] = (states + self.facts.get("draws", 0)) % 2**32
        self._unwritten.add("draws")

    def take_news(self, *, with_names: bool) -> dict[str, Any]:
        """Its facts, and the fingerprints that have changed since they were last taken."""
        sums = {
            name: group
            for name, group in self.sums.items()
            if name in self._unwritten
            and name != "inputs"
            and group.has_values
            and group.can_be_read
        }
        self._unwritten = set()
        news = {key: value for key, value in self.facts.items() if value is not None}
        for (name, group), found in zip(sums.items(), fingerprints([*sums.values()]), strict=True):
            if with_names and name != "batch" and "" not in (parts := group.parts()):
                found["parts"] = {key: f"{value >> 40:06x}" for key, value in parts.items()}
            news[name] = found
        return news


def sized_sum(name: str) -> TensorSum:
    return TensorSum(_SKETCHES.get(name, "sums"))
