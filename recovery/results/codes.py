"""Dense integer codes for grouping rows."""

import numpy as np
import pandas as pd

from recovery.measures import Array


def rank_keys(keys: Array) -> tuple[Array, Array]:
    """Return the dense rank of each of the non-negative integers `keys`, and the distinct keys."""
    if keys.max(initial=0) > 4 * len(keys):
        return pd.factorize(keys, sort=True)
    # A full design's keys are dense, and a lookup table is several times faster than hashing.
    is_present = np.zeros(keys.max(initial=0) + 1, bool)
    is_present[keys] = True
    return (is_present.cumsum() - 1)[keys], np.flatnonzero(is_present)


def combine_codes(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the dense rank of each pair of `first` and `second`, and each rank's `first`."""
    base = int(second.max(initial=0)) + 1
    codes, pairs = rank_keys(first * base + second)
    return codes, pairs // base
