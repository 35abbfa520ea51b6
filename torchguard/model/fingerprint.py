"""The type of a tensor fingerprint: the hash that a trace stores in place of the values."""

from typing import NotRequired, TypedDict


class Fingerprint(TypedDict):
    """Of some tensors, in order."""

    digest: str
    sketch: NotRequired[list[float]]
    """Sums with fixed signs. Two sketches are, in proportion, as far apart as their tensors."""
