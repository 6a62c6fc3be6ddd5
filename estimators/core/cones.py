"""The cone of directions b with A b >= 0, for a matrix A of `constraints` with entries near 1.

Each row of A is a term of a log-likelihood that does not decrease along b if its product with b is
at least 0. The maximum is at infinity exactly if some b in the cone makes a product positive.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linprog

from recovery.contracts.separation import find_separated_rows
from recovery.estimators.core.likelihood import Array

#: Singular values below this proportion of the largest are round-off.
_RANK_TOLERANCE = 1e-9
#: Products below this, between vectors of length 1, are round-off.
_TOLERANCE = 1e-6
#: The size of the subsample that is tested first, in rows for each column.
_SUBSAMPLE_FACTOR = 50


class Cone(NamedTuple):
    """`is_strict` marks the constraints that are positive somewhere in the cone.

    `basis` has orthonormal columns that span the cone, and `facets` has the strict constraints in
    that basis. Each of those is at least 1 at `direction`.
    """

    is_strict: Array
    basis: Array
    facets: Array
    direction: Array

    def find_limit(self, gradient: Array) -> float:
        """Return the limit along the cone's interior of a linear function with `gradient`.

        It is 0 for a function that is constant there, and NaN if it depends on the direction.
        """
        projection = gradient @ self.basis
        if not (length := np.linalg.norm(projection)) > _TOLERANCE * np.linalg.norm(gradient):
            return 0.0
        zeros = np.zeros(len(self.facets))
        for sign in (1.0, -1.0):
            minimum = linprog(sign * projection / length, -self.facets, zeros, bounds=(-1, 1))
            if minimum.success and minimum.fun > -_TOLERANCE:
                return sign * np.inf
        return np.nan


def find_cone(constraints: Array) -> Cone | None:
    """Return the cone, or None if no direction in it makes any constraint positive."""
    row_count, size = constraints.shape
    if not constraints.size:
        return None
    if (stride := row_count // (_SUBSAMPLE_FACTOR * size)) > 2:
        # If some of the rows admit no direction, neither do all of them.
        basis = _decompose(constraints[::stride])[0]
        if basis.shape[1] == size and not find_separated_rows(basis).any():
            return None
    is_strict = np.zeros(row_count, bool)
    for _ in range(size + 1):  # Each pass lowers the rank of the remaining rows.
        basis, row_space = _decompose(constraints[~is_strict])
        if not (is_positive := find_separated_rows(basis)).any():
            break
        is_strict[~is_strict] = is_positive
    if not is_strict.any():
        return None
    basis = np.linalg.qr(row_space.T, mode="complete")[0][:, len(row_space) :]
    facets = np.unique((constraints[is_strict] @ basis).round(12), axis=0)
    if not facets.size:
        return None
    result = linprog(facets.mean(axis=0), -facets, -np.ones(len(facets)), bounds=(None, None))
    return Cone(is_strict, basis, facets, basis @ result.x) if result.success else None


def _decompose(matrix: Array) -> tuple[Array, Array]:
    """Return orthonormal bases of the column space and of the row space."""
    left, singular_values, right = np.linalg.svd(matrix, full_matrices=False)
    rank = (singular_values > _RANK_TOLERANCE * singular_values.max(initial=1.0)).sum()
    return left[:, :rank], right[:rank]
