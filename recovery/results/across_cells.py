"""Summaries of one measure across cells: marginal means, and a decomposition of its variance.

`rows` are the measure's summary rows that have a value, with a `cell` column. `labels` has a row
for each cell, and a column for each design factor.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from recovery.measures import Array

_KEYS = ["estimator", "parameter", "measure"]
_RANK_TOLERANCE = 1e-8


def compute_marginal_means(
    rows: pd.DataFrame, labels: pd.DataFrame, streams: Array
) -> pd.DataFrame:
    """Return the unweighted mean of `rows` at each level of each factor in `labels`.

    Cells with equal `streams` share random numbers. Their MCSEs are added, which is exact for
    perfectly correlated cells and an upper bound otherwise.
    """
    parts = []
    cell = rows["cell"].to_numpy(int)
    for factor, column in labels.items():
        codes = _encode_levels(column)
        table = rows.assign(code=codes[cell], stream=streams[cell])
        by_stream = table.groupby([*_KEYS, "code", "stream"], sort=False)
        sums = by_stream[["value", "mcse"]].sum(skipna=False).assign(cell_count=by_stream.size())
        sums["mcse"] **= 2
        totals = sums.groupby([*_KEYS, "code"], sort=False).sum(skipna=False).reset_index()
        levels = column.to_numpy(object)[np.unique(codes, return_index=True)[1]]
        parts.append(
            totals[_KEYS].assign(
                factor=factor,
                level=levels[totals["code"]],
                value=totals["value"] / totals["cell_count"],
                mcse=np.sqrt(totals["mcse"]) / totals["cell_count"],
                cell_count=totals["cell_count"],
            )
        )
    table = pd.concat(parts, ignore_index=True)
    order = np.argsort(table.groupby(_KEYS, sort=False).ngroup().to_numpy(), kind="stable")
    return table.take(order).reset_index(drop=True)


def decompose_variance(rows: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Return each term's proportion of the variance of `rows` between cells.

    The sums of squares are sequential: main effects in the order of `labels`, and then interactions
    by their order. `noise_proportion` is what independent Monte Carlo errors alone would give.
    """
    codes = pd.DataFrame({name: _encode_levels(column) for name, column in labels.items()})
    bases: dict[bytes, list[tuple[str, Array]]] = {}
    records = []
    for key, group in rows.groupby(_KEYS, sort=False):
        cell, value = group["cell"].to_numpy(int), group["value"].to_numpy(float)
        if cell.tobytes() not in bases:
            bases[cell.tobytes()] = list(_iterate_term_bases(codes.iloc[cell]))
        centred = value - value.mean()
        total = centred @ centred if np.ptp(value) > 0 else np.nan
        for term, basis in bases[cell.tobytes()]:
            sum_of_squares = np.sum((centred @ basis) ** 2)
            noise = group["mcse"].to_numpy(float) ** 2 @ (basis**2).sum(axis=1)
            records.append((*key, term, basis.shape[1], sum_of_squares / total, noise / total))
    return pd.DataFrame(records, columns=[*_KEYS, "term", "df", "proportion", "noise_proportion"])


def _iterate_term_bases(codes: pd.DataFrame) -> Iterator[tuple[str, Array]]:
    """Yield each term, and an orthonormal basis of what it adds to the earlier terms."""
    basis = np.full((len(codes), 1), len(codes) ** -0.5)
    for factors in _iterate_terms([name for name in codes if codes[name].nunique() > 1]):
        if basis.shape[1] == len(codes):
            return
        level = codes.groupby(list(factors)).ngroup().to_numpy()
        indicators = (level[:, None] == np.arange(level.max() + 1)).astype(float)
        residuals = indicators - basis @ (basis.T @ indicators)
        vectors, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
        if (is_new := singular_values > _RANK_TOLERANCE).any():
            yield " x ".join(factors), vectors[:, is_new]
            basis = np.hstack([basis, vectors[:, is_new]])


def _iterate_terms(factors: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for order in range(1, len(factors) + 1):
        yield from combinations(factors, order)


def _encode_levels(column: pd.Series) -> Array:
    """Return a code for each value of `column`. Unlike ==, it distinguishes True from 1."""
    return pd.factorize(column.astype(object).map(repr))[0]
