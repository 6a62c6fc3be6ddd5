"""Exact tests of whether a regression's maximum likelihood estimate is unique and finite.

A constraint matrix A has a row a for each term of the log-likelihood that does not decrease along
a direction b when a'b >= 0. The data are separated, completely or quasi-completely, if some b has
A b >= 0 and A b != 0: the likelihood then has no maximum at finite coefficients.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recovery.contracts.separation import find_separated_rows

Array = NDArray[Any]

#: Relative singular values below this are zero, after scaling each column to unit length.
RANK_TOLERANCE = 1e-10


def compute_column_basis(matrix: Array) -> Array:
    """Return an orthonormal basis of the column space, whatever the columns' units."""
    norms = np.linalg.norm(matrix, axis=0)
    basis, singular_values, _ = np.linalg.svd(
        matrix / np.where(norms > 0, norms, 1), full_matrices=False
    )
    return basis[:, singular_values > RANK_TOLERANCE * singular_values.max(initial=0)]


def is_rank_deficient(matrix: Array) -> bool:
    return compute_column_basis(matrix).shape[1] < matrix.shape[1]


def is_separated(constraints: Array) -> bool:
    """Test whether some b has A b >= 0 and A b != 0, for A = `constraints`."""
    return bool(find_separated_rows(compute_column_basis(constraints)).any())


def build_binomial_constraints(design: Array, proportions: Array) -> Array:
    return np.vstack([design[proportions > 0], -design[proportions < 1]])


def build_count_constraints(design: Array, counts: Array, min_count: float = 0) -> Array:
    """The log mean can diverge only downwards, and only in rows with the count `min_count`."""
    return np.vstack([design[counts > min_count], -design])


def build_multinomial_constraints(design: Array, codes: Array, category_count: int) -> Array:
    """Each row's category is compared with every other. Category 0 is the reference."""
    indicators = np.eye(category_count)[:, 1:]
    blocks = []
    for category in range(category_count):
        rows = codes != category
        contrasts = indicators[codes[rows]] - indicators[category]
        products = contrasts[:, :, None] * design[rows, None, :]
        blocks.append(products.reshape(-1, (category_count - 1) * design.shape[1]))
    return np.vstack(blocks)


def build_ordinal_constraints(design: Array, codes: Array, category_count: int) -> Array:
    """Each row's linear predictor lies between its category's two thresholds."""
    thresholds = np.eye(category_count)[:, :-1]
    upper = np.hstack([-design, thresholds[codes]])[codes < category_count - 1]
    lower = np.hstack([design, -thresholds[codes - 1]])[codes > 0]
    return np.vstack([upper, lower])


def build_pair_constraints(higher: Array, lower: Array) -> Array:
    """Each row of `higher` is compared with each row of `lower`."""
    return (higher[:, None] - lower).reshape(-1, higher.shape[1])


def build_cox_constraints(design: Array, times: Array, is_event: Array, entries: Array) -> Array:
    """Each event is compared with its risk set, in one stratum.

    A row that was at risk at the next event time is compared through that event, by transitivity.
    """
    blocks = [design[:0]]
    compared = np.zeros(len(times), bool)
    for time in np.unique(times[is_event])[::-1]:
        at_risk = (times >= time) & (entries <= time)
        first, *tied = np.flatnonzero(is_event & (times == time))
        blocks += [design[first] - design[at_risk & ~compared], design[tied] - design[first]]
        # Transitivity needs this event to be at risk at the preceding event times too.
        compared = at_risk & (entries >= entries[first])
        compared[first] = False
    return np.vstack(blocks)
