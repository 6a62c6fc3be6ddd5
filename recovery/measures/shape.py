"""The shape of a measure's per-replication values, which a check's interval allows for."""

import numpy as np

from recovery.measures.replications import Array

#: Outliers dominate if their SD exceeds the winsorised scale by `OUTLIER_SD_RATIO`.
MAX_OUTLIER_COUNT, OUTLIER_SD_RATIO = 25, 20


def compute_skewness(values: Array) -> float:
    """Return the skewness of `values`, which must vary."""
    return float((((values - values.mean()) / values.std(ddof=1)) ** 3).mean())


def is_dominated_by_outliers(values: Array) -> bool:
    """Return whether a few of `values` account for nearly all of their variance.

    Such outliers widen a t interval as fast as they move its centre, so the test never rejects.
    """
    distances = np.sort(np.abs(values - np.median(values)))
    winsorised = distances.clip(max=distances[-1 - min(MAX_OUTLIER_COUNT, len(values) // 4)])
    return bool(values.std() > OUTLIER_SD_RATIO * np.sqrt(np.mean(winsorised**2)))
