"""The correlations between the errors of an estimator's parameters, over replications."""

import numpy as np
import pandas as pd

from recovery.measures import Array
from recovery.measures.varying_truth import compute_correlation_influence

_KEYS = ["cell", "estimator", "parameter", "other_parameter"]
#: An error whose SD is below this multiple of the estimates' magnitude is round-off.
_ROUND_OFF = 1e-11


def compute_error_correlations(estimates: pd.DataFrame, errors: Array) -> pd.DataFrame:
    """Return a row for each ordered pair of parameters, in each cell and for each estimator.

    `errors` has the error of each row of `estimates`, or NaN. A pair uses the replications that
    have both errors. A parameter whose error is constant is omitted.
    """
    rows = estimates[[*_KEYS[:3], "replication", "estimate"]].assign(error=errors).dropna()
    parts = []
    for (cell, estimator), group in rows.groupby(["cell", "estimator"], observed=True):
        wide = group.pivot(index="replication", columns="parameter", values="error")
        magnitude = group["estimate"].abs().groupby(group["parameter"], observed=True).mean()
        wide = wide.loc[:, wide.std() > _ROUND_OFF * magnitude.reindex(wide.columns)].sort_index(
            axis=1
        )
        with np.errstate(all="ignore"):
            value, mcse, n = _correlate_columns(((wide - wide.mean()) / wide.std()).to_numpy())
        names = np.array(wide.columns, object)
        columns = [cell, estimator, names.repeat(len(names)), np.tile(names, len(names))]
        numbers = {"value": value.ravel(), "mcse": mcse.ravel(), "n_used": n.ravel().astype(int)}
        parts.append(pd.DataFrame(dict(zip(_KEYS, columns, strict=True)) | numbers))
    if not parts:
        return pd.DataFrame(columns=[*_KEYS, "value", "mcse", "n_used"]).astype({"cell": int})
    return pd.concat(parts, ignore_index=True)


def _correlate_columns(table: Array) -> tuple[Array, Array, Array]:
    """Return the pairwise correlations of the columns of `table`, their MCSEs and their counts."""
    value, mcse, n = np.empty((3, table.shape[1], table.shape[1]))
    for index, column in enumerate(table.T):
        is_paired = ~np.isnan(table + column[:, None])
        n[index] = count = is_paired.sum(axis=0)
        x, y = (_standardise_columns(values, is_paired) for values in (column[:, None], table))
        value[index] = ((x * y).sum(axis=0) / count).clip(-1, 1)
        influence = compute_correlation_influence(x, y, value[index])
        variance = (influence**2).sum(axis=0) / (count * (count - 2))
        mcse[index] = np.where(count > 2, np.sqrt(variance), np.nan)
    return value, mcse, n


def _standardise_columns(values: Array, is_included: Array) -> Array:
    """Return the z-scores of `values` where `is_included`, and 0 elsewhere."""
    count = is_included.sum(axis=0)
    mean = np.where(is_included, values, 0).sum(axis=0) / count
    centred = np.where(is_included, values - mean, 0)
    return centred / np.sqrt((centred**2).sum(axis=0) / count)
