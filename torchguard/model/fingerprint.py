"""The type of a tensor fingerprint: the hash that a trace stores in place of the values."""

from typing import NotRequired, TypedDict


class Fingerprint(TypedDict):
    """Of some tensors."""

    digest: str
    form: NotRequired[str]
    """A digest of their shapes and types alone."""
    sketch: NotRequired[list[float]]
    """Sums with fixed signs. Two sketches are, in proportion, as far apart as their tensors."""
    finite: NotRequired[bool]
    """False where those sums are NaN or infinite."""
    parts: NotRequired[dict[str, str]]
    """A short digest for each name of a module or parameter."""
