"""Tick locations and labels for a numeric axis."""

from collections.abc import Sequence
from typing import Any

from matplotlib.ticker import Locator, MaxNLocator

from recovery.figures.text import measure_width, replace_minus_sign

MIN_LABEL_GAP = 0.14  # Inches.


def format_tick(value: float, _: object = None) -> str:
    """Return the label of the tick at `value`."""
    return replace_minus_sign(f"{value:z.6g}")


class NonOverlappingLocator(Locator):
    """Locate as many round values on the x axis as can be labelled without overlap."""

    def __call__(self) -> Sequence[float]:
        axes: Any = self.axis.axes  # type: ignore[union-attr]
        low, high = sorted(axes.get_xlim())
        inches_per_unit = axes.bbox.width / axes.figure.dpi / (high - low)
        denser_ticks: list[float] = []
        for bin_count in range(5, 0, -1):
            locator = MaxNLocator(bin_count, steps=[1, 2, 5, 10], min_n_ticks=1)
            ticks = locator.tick_values(low, high)
            visible_ticks = [tick for tick in ticks if low <= tick <= high]
            if _compute_min_spacing(visible_ticks) <= (ticks[1] - ticks[0]) * inches_per_unit:
                break
            if len(visible_ticks) > 1:
                denser_ticks = visible_ticks
        # A single tick does not show the scale, so try the outermost two of a denser set.
        if len(visible_ticks) < 2 <= len(denser_ticks):
            first, last = denser_ticks[0], denser_ticks[-1]
            if _compute_min_spacing(denser_ticks) <= (last - first) * inches_per_unit:
                return [first, last]
        return visible_ticks


def _compute_min_spacing(ticks: Sequence[float]) -> float:
    """Return the distance in inches that the labels of `ticks` need between their centres."""
    return max((measure_width(format_tick(tick)) for tick in ticks), default=0) + MIN_LABEL_GAP
