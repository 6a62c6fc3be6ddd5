"""Size-adjusted power, which pairs each cell with the cell in which the null hypothesis holds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recovery.measures import Array, ReplicationEstimates
from recovery.measures.power import PValues, compute_size_adjusted_power
from recovery.measures.replications import mark_null_truths
from recovery.results.fit_measures import SUMMARY_COLUMNS
from recovery.results.summary import select_p_values

type ReplicationBuilder = Callable[[pd.DataFrame], tuple[ReplicationEstimates, pd.DataFrame]]


def compute_adjusted_power_rows(
    table: pd.DataFrame,
    build_replications: ReplicationBuilder,
    cell_labels: Sequence[dict[str, Any]],
    *,
    levels: Array,
    alpha: float | None,
    null: float,
) -> pd.DataFrame:
    """Return the summary rows of `size_adjusted_power` for the estimates in `table`.

    `build_replications` selects the usable values among rows of `table`. `alpha` defaults to 1
    minus each cell's entry of `levels`.
    """
    truth, codes = table["truth"].to_numpy(), table["parameter"].cat.codes.to_numpy()
    is_null = mark_null_truths(truth, null)
    is_alternative = ~(is_null | np.isnan(truth))
    alphas = (1 - levels).round(12) if alpha is None else np.full(len(levels), alpha)
    rows = []
    for code in np.intersect1d(pd.unique(codes[is_null]), pd.unique(codes[is_alternative])):
        is_selected = codes == code
        estimates = table[is_selected]
        replications, groups = build_replications(estimates)
        p_values = select_p_values(estimates, replications, levels)
        null_samples, samples = (
            _split_p_values(
                np.where(mask[is_selected], p_values, np.nan), estimates, replications, groups
            )
            for mask in (is_null, is_alternative)
        )
        # Cells are matched by their truths, so that failed fits cannot change the match.
        cell = estimates["cell"].to_numpy()
        null_cells = np.unique(cell[is_null[is_selected]]).tolist()
        matches = {x: _find_null_cell(x, null_cells, cell_labels) for x in {x[0] for x in samples}}
        for (cell_index, *names), sample in samples.items():
            if null_sample := null_samples.get((matches[cell_index], *names)):
                value, mcse = compute_size_adjusted_power(sample, null_sample, alphas[cell_index])
                n = 0 if np.isnan(value) else len(sample.values)
                rows.append((cell_index, *names, "size_adjusted_power", value, mcse, n))
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)


def _split_p_values(
    p_values: Array,
    estimates: pd.DataFrame,
    replications: ReplicationEstimates,
    groups: pd.DataFrame,
) -> dict[tuple[Any, ...], PValues]:
    """Return the `p_values` other than NaN, by the keys of the `groups` that have any."""
    columns = map(replications.split_by_group, (p_values, estimates["replication"].to_numpy()))
    return {
        key: PValues(values[has_value], numbers[has_value])
        for key, values, numbers in zip(
            groups.itertuples(index=False, name=None), *columns, strict=True
        )
        if (has_value := ~np.isnan(values)).any()
    }


def _find_null_cell(
    cell: int, null_cells: list[int], cell_labels: Sequence[dict[str, Any]]
) -> int | None:
    """Return `cell` if it is in `null_cells`, or else the only one that differs in one key."""
    if cell in null_cells:
        return cell
    labels = cell_labels[cell]
    matches = [
        other
        for other in null_cells
        if sum(cell_labels[other][key] != value for key, value in labels.items()) == 1
    ]
    return matches[0] if len(matches) == 1 else None
