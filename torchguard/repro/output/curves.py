"""Lays out the plots of two runs' losses and distance by step, in hundredths of a plot."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torchguard.report.formats.html.log_scale import LogScale, thinned
from torchguard.repro.compare.result import CurvePoint, ProcessSteps

POINTS, ROWS, TICKS = 1200, 30, 4
_WIDE = 1000
"""Losses that span this factor get a logarithmic axis."""


class LinearScale:
    """A vertical axis from the least to the greatest of some finite values."""

    def __init__(self, values: Sequence[float]) -> None:
        # Halved, so that no difference overflows.
        self._low, self._span = min(values) / 2, max(values) / 2 - min(values) / 2

    def at(self, value: float) -> float:
        """From the top."""
        return round(100 - (value / 2 - self._low) / self._span * 100, 1) if self._span else 50.0

    def ticks(self) -> list[tuple[float, str]]:
        """With so many digits that each label is true to a hundredth of the axis."""
        values = [2 * (self._low + self._span * (n / TICKS)) for n in range(TICKS + 1)]
        for digits in range(3, 18):
            labels = {f"{value:.{digits}g}": self.at(value) for value in values}
            if all(abs(self.at(float(label)) - y) <= 1 for label, y in labels.items()):
                break
        return [(y, label) for label, y in labels.items()]


class CurvePlot(NamedTuple):
    scale: LinearScale | LogScale
    paths: dict[str, str]
    """SVG path data, by the class that styles it."""


class Curves(NamedTuple):
    name: str
    losses: CurvePlot | None
    distance: CurvePlot | None
    steps: tuple[int, int]
    parting: tuple[int, float] | None
    """The step at which the runs part, and its position."""
    not_finite: list[tuple[str, int]]
    """Each run with such a loss, and the first plotted step that has one."""
    rows: list[CurvePoint]


def curves(track: ProcessSteps) -> Curves:
    """For a track that has a curve."""
    points, first = track.curve, track.first_difference
    low, high = points[0].step, max(points[-1].step, first.step if first else 0)

    def x_of(step: int) -> float:
        return round(100 * (step - low) / (high - low), 2) if high > low else 50.0

    def series(value: Callable[[CurvePoint], float | None]) -> list[tuple[float, float]]:
        known = [(x_of(p.step), y) for p in points if (y := value(p)) is not None]
        return thinned(known, POINTS, lambda pair: math.inf if math.isnan(pair[1]) else pair[1])

    losses = {"run-a": series(lambda p: p.loss_a), "run-b": series(lambda p: p.loss_b)}
    finite = [y for line in losses.values() for _, y in line if math.isfinite(y)]
    loss_plot = distance_plot = None
    if finite:
        is_wide = 0 < min(finite) * _WIDE < max(finite)
        scale = LogScale(finite) if is_wide else LinearScale(finite)
        loss_plot = CurvePlot(
            scale, {k: _path(line, scale, math.isfinite) for k, line in losses.items()}
        )
    if distances := series(lambda p: p.distance):
        log = LogScale(y for _, y in distances)
        distance_plot = CurvePlot(log, {"apart": _path(distances, log, lambda _: True)})
    not_finite = [
        (run, step)
        for run, held in (("A", [p.loss_a for p in points]), ("B", [p.loss_b for p in points]))
        for step in [
            p.step for p, y in zip(points, held, strict=True) if not math.isfinite(y or 0)
        ][:1]
    ]
    listed = {low, points[-1].step, *(p.step for p in points[:: math.ceil(len(points) / ROWS)])}
    if first:
        listed.update(range(first.step - 1, first.step + 2))
    return Curves(
        track.name,
        loss_plot,
        distance_plot,
        (low, high),
        (first.step, x_of(first.step)) if first else None,
        not_finite,
        [point for point in points if point.step in listed],
    )


def _path(
    line: list[tuple[float, float]], scale: LinearScale | LogScale, drawn: Callable[[float], bool]
) -> str:
    """With a gap at each value that is not drawn. A lone point shows as a dot."""
    parts, is_joined = [], False
    for x, y in line:
        if drawn(y):
            parts.append(f"L{x} {scale.at(y)}" if is_joined else f"M{x} {scale.at(y)}h0")
        is_joined = drawn(y)
    return "".join(parts)
