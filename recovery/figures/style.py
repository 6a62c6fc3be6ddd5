"""The colours, markers and line styles that all figures share."""

from typing import Any

# Okabe and Ito's colour-blind-safe palette. Markers and dashes distinguish series in greyscale.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (4, 1, 1, 1)), (0, (7, 1.5)))
REFERENCE_STYLE: dict[str, Any] = {
    "color": "0.35",
    "linewidth": 0.7,
    "linestyle": "--",
    "zorder": 1,
}
DOTTED_REFERENCE_STYLE: dict[str, Any] = REFERENCE_STYLE | {"linestyle": ":"}


def get_series_style(index: int, **overrides: Any) -> dict[str, Any]:
    """Return the line properties of the study's estimator at `index`, updated by `overrides`."""
    cycles = {"color": COLOURS, "marker": MARKERS, "linestyle": DASHES}
    style = {key: cycle[index % len(cycle)] for key, cycle in cycles.items()}
    return style | {"markersize": 3.5, "linewidth": 1.1} | overrides
