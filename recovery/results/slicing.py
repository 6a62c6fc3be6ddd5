"""Processing a long table of estimates in slices, to limit peak memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from recovery.contracts import USABLE_STATUSES

SLICE_ROW_COUNT = 1_000_000
_KEYS = ["cell", "estimator", "parameter"]


def iter_slices(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield slices of `table` that never split a parameter within a cell, as measures require."""
    if len(table) <= SLICE_ROW_COUNT:
        yield table
        return
    parameters = table["parameter"].cat
    estimand = table["cell"].to_numpy() * len(parameters.categories)
    estimand += parameters.codes.to_numpy()
    row_counts = np.bincount(estimand)
    slice_indices = ((row_counts.cumsum() - row_counts) // SLICE_ROW_COUNT).astype(np.int32)[
        estimand
    ]
    del estimand
    for index in np.flatnonzero(np.bincount(slice_indices)):
        yield table[slice_indices == index]


def concatenate_slices(parts: Iterable[pd.DataFrame], table: pd.DataFrame) -> pd.DataFrame:
    """Concatenate `parts`, the results for the slices of `table`, in the order of its keys."""
    combined = pd.concat(parts, ignore_index=True)
    codes = [table[key].cat.categories.get_indexer(combined[key]) for key in _KEYS[:0:-1]]
    return combined.take(np.lexsort([*codes, combined["cell"]])).reset_index(drop=True)


def count_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """Count the rows of `table` for each cell, estimator and parameter.

    Columns:
        estimate_count: The rows with an estimate.
        usable: The rows of usable fits, of which `truths` have a truth, `estimates` an estimate
            and `tests` a p-value.
        interior: The usable rows that are not on a boundary.
        missing_count: The interior rows with no estimate.
        min_truth, max_truth: The minimum and maximum of the truth.
    """
    is_usable, has_estimate = table["status"].isin(USABLE_STATUSES), table["estimate"].notna()
    is_interior = is_usable & (table["status"] != "boundary")
    indicators = {
        "estimate_count": has_estimate,
        "usable": is_usable,
        "truths": is_usable & table["truth"].notna(),
        "estimates": is_usable & has_estimate,
        "tests": is_usable & table["p_value"].notna(),
        "interior": is_interior,
        "missing_count": is_interior & ~has_estimate,
    }
    groups = table[[*_KEYS, "truth"]].assign(**indicators).groupby(_KEYS, observed=True)
    truths = groups["truth"].agg(min_truth="min", max_truth="max")
    return groups[list(indicators)].sum().join(truths).reset_index()
