"""Matching estimated classes to true classes."""

from typing import Any

lazy import numpy as np
lazy from scipy.optimize import linear_sum_assignment


def compute_class_overlap(true_codes: Any, true_class_count: int, probabilities: Any) -> Any:
    """Return the unit counts by true class (rows) and most probable estimated class (columns).

    A fraction of `probabilities` is added to break ties. A unit is omitted if it has -1 in
    `true_codes` or NaN in `probabilities`.
    """
    is_included = (true_codes >= 0) & ~np.isnan(probabilities[:, 0])
    codes, probabilities = true_codes[is_included], probabilities[is_included]
    is_modal = probabilities == probabilities.max(axis=1, keepdims=True)
    weights = is_modal + probabilities / (2 * len(codes) + 1)
    return np.array([np.bincount(codes, column, true_class_count) for column in weights.T]).T


def match_classes(overlap: Any, true_labels: list[str]) -> tuple[list[int], list[str]]:
    """Return the indices and labels of the estimated classes, matched to maximise `overlap`.

    They are in the order of `true_labels`. Unmatched classes follow, as extra1, extra2 and so on.
    """
    rows, columns = (indices.tolist() for indices in linear_sum_assignment(overlap, maximize=True))
    unmatched = sorted(
        set(range(overlap.shape[1])) - set(columns), key=lambda column: -overlap[:, column].sum()
    )
    extra_labels = [f"extra{number}" for number in range(1, len(unmatched) + 1)]
    return columns + unmatched, [true_labels[row] for row in rows] + extra_labels
