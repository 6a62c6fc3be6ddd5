"""The search for a separating direction, which the estimators and the adapters share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import linprog, nnls

#: Products below this proportion of the largest are round-off.
_TOLERANCE = 1e-6


def find_separated_rows(basis: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the mask A b > 0 for one b with A b >= 0, where A = `basis` has orthonormal columns.

    The shortest b = A'w with w >= 1 has A b >= 0. By Stiemke's lemma it is 0 exactly if no row can
    be positive. Otherwise a separating c of length 1 gives |A'w| >= w'A c >= 1.
    """
    if not basis.size:
        return np.zeros(len(basis), bool)
    total = basis.sum(axis=0)
    weights, _ = nnls(basis.T, -total)
    products = basis @ (total + weights @ basis)
    # `nnls` can be wrong when rows repeat, and large weights amplify round-off, so verify it.
    if weights.max() < 1e8 and products @ products < 0.25:
        return np.zeros(len(basis), bool)
    if not (weights.max() < 1e8 and products.min() > -(_TOLERANCE**2) * products.max()):
        solution = linprog(-total, -basis, np.zeros(len(basis)), bounds=(-1, 1))
        products = basis @ (solution.x if solution.success else total)
    return np.asarray((products > _TOLERANCE * products.max()) & (products.sum() > 0.5))
