"""Every built-in measure of a table of estimates, whether it is stored or imported."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from recovery.measures import Array
from recovery.results.adjusted_power import ReplicationBuilder, compute_adjusted_power_rows
from recovery.results.slicing import concatenate_slices, iter_slices
from recovery.results.summary import compute_measures


def compute_estimate_measures(
    table: pd.DataFrame,
    build_replications: ReplicationBuilder,
    cell_labels: Sequence[dict[str, Any]],
    *,
    levels: Array,
    alpha: float | None,
    null: float,
) -> pd.DataFrame:
    """Return the summary rows of `table`. The arguments are `compute_adjusted_power_rows`'s."""
    parts = [compute_measures(*build_replications(rows)) for rows in iter_slices(table)]
    power_rows = compute_adjusted_power_rows(
        table, build_replications, cell_labels, levels=levels, alpha=alpha, null=null
    )
    return concatenate_slices([*parts, power_rows] if len(power_rows) else parts, table)
