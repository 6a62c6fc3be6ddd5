"""Thin-plate regression splines of one covariate, in the form of a mixed model (Wood 2003)."""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from recovery.contracts import DataError
from recovery.estimators.core.likelihood import Array
from recovery.estimators.formula.categories import Categories
from recovery.estimators.formula.columns import Column
from recovery.estimators.formula.smooths import Smooth
from recovery.estimators.formula.variables import Variables

# Up to this many distinct values, a dense eigendecomposition is faster.
MAX_DENSE_KNOTS = 120
MAX_BY_LEVELS = 100


class ThinPlateBasis:
    """A basis for `x`: k - 2 penalised columns, a linear one, and unless `centred` a constant.

    Independent coefficients of equal variance give the penalty on the integral of f''^2. The
    columns are scaled so that this is also the mean variance of the curve's penalised part.
    """

    def __init__(self, x: Array, k: int, centred: bool, label: str) -> None:
        self.x, self.centred, distinct = x, centred, np.unique(x)
        if len(distinct) < k:
            raise DataError(
                f"{label} needs {k} distinct values, and the rows used have {len(distinct)}. "
                + ("Lower k." if len(distinct) >= 3 else "Use a linear term.")
            )
        self._mean, self._sd = x.mean(), x.std()
        self._knots = knots = self._standardise(distinct)
        eigenvalues, eigenvectors = _compute_leading_eigenpairs(knots, k)
        null_space = np.linalg.svd(np.array([np.ones(len(knots)), knots]) @ eigenvectors)[2][2:].T
        penalties, rotation = np.linalg.eigh(null_space.T * eigenvalues @ null_space)
        if not penalties[0] > 1e-14 * np.abs(eigenvalues).max():
            raise DataError(
                f"The values in {label} are too unevenly spread for k={k}. Transform them, as with "
                "log(), or lower k."
            )
        weights = eigenvectors @ null_space @ rotation / np.sqrt(penalties)
        # Normalise the signs, so that the coefficients do not depend on the eigensolver.
        weights *= np.sign(weights[np.abs(weights).argmax(axis=0), np.arange(k - 2)])
        self._sums = _compute_moment_sums(knots, weights)
        columns = _evaluate_radial_basis(knots, self._sums, self._standardise(x))
        self._centre = columns.mean(axis=0) * centred
        self._scale = np.sqrt(((columns - self._centre) ** 2).sum() / len(x))

    def compute_penalised_columns(self, x: Array) -> Array:
        return (
            _evaluate_radial_basis(self._knots, self._sums, self._standardise(x)) - self._centre
        ) / self._scale

    def compute_unpenalised_columns(self, x: Array) -> dict[str, Array]:
        columns = {"linear": self._standardise(x)}
        return columns if self.centred else columns | {"constant": np.ones(len(x))}

    def _standardise(self, x: Array) -> Array:
        return (x - self._mean) / self._sd


class Spline(NamedTuple):
    """One curve on some rows. Its penalised part is `basis` times the one random `column`."""

    name: str
    covariate: str
    x: Array
    thin_plate: ThinPlateBasis
    basis: Array
    column: Column
    fixed: list[Column]


def build_splines(smooth: Smooth, variables: Variables) -> list[Spline]:
    """A factor in `by` gives a centred curve for each level, and a number an uncentred one."""
    x, name = variables.get_numbers(smooth.x), f"s({smooth.x.label})"
    multipliers, centred = {name: np.ones(len(x))}, True
    if smooth.by:
        by = variables.encode_covariate(smooth.by)
        if isinstance(by, Categories) and {type(level) for level in by.levels} == {bool}:
            by = np.array(by.levels, float)[by.codes]
        name += f":{smooth.by.label}"
        if not isinstance(by, Categories):
            multipliers, centred = {name: by}, False
        elif len(by.levels) > MAX_BY_LEVELS:
            raise DataError(f"{smooth.label} allows {MAX_BY_LEVELS} levels in by. Group them.")
        else:
            multipliers = {f"{name}[{x}]": 1.0 * (by.codes == k) for k, x in enumerate(by.labels)}
    if smooth.identity not in variables.encoder_state:
        variables.encoder_state[smooth.identity] = ThinPlateBasis(
            x, smooth.k, centred, smooth.label
        )
    thin_plate = variables.encoder_state[smooth.identity]
    basis, splines = thin_plate.compute_penalised_columns(x), []
    for name, values in multipliers.items():
        column_name = f"{name}:{smooth.factor}" if smooth.factor else name
        column = Column(column_name, smooth.label, smooth.factor, values)
        fixed = [
            column._replace(name=f"{column.name}.{part}", values=values * basis_column)
            for part, basis_column in thin_plate.compute_unpenalised_columns(x).items()
        ]
        splines.append(Spline(column.name, smooth.x.label, x, thin_plate, basis, column, fixed))
    return splines


def _compute_leading_eigenpairs(knots: Array, k: int) -> tuple[Array, Array]:
    """Return the `k` eigenpairs of the matrix |knot - knot|^3 that are largest in magnitude."""
    if len(knots) <= max(MAX_DENSE_KNOTS, 3 * k):
        eigenvalues, eigenvectors = np.linalg.eigh(np.abs(knots[:, None] - knots) ** 3)
        indices = np.argsort(-np.abs(eigenvalues))[:k]
        return eigenvalues[indices], eigenvectors[:, indices]

    def multiply_kernel(weights: Array) -> Array:
        return _evaluate_radial_basis(
            knots, _compute_moment_sums(knots, weights.reshape(-1, 1)), knots
        )

    start = np.random.default_rng(0).normal(size=len(knots))
    return eigsh(LinearOperator((len(knots),) * 2, multiply_kernel, dtype=float), k, v0=start)


def _compute_moment_sums(knots: Array, weights: Array) -> Array:
    """Return, by power and interval between knots, the weighted sum below minus that above."""
    sums = np.zeros((4, len(knots) + 1, weights.shape[1]))
    powers = np.vander(knots, 4, increasing=True).T
    np.cumsum(powers[:, :, None] * weights, axis=1, out=sums[:, 1:])
    return 2 * sums - sums[:, -1:]


def _evaluate_radial_basis(knots: Array, sums: Array, x: Array) -> Array:
    """Return the sum of weight * |x - knot|^3, from the `sums` of the interval that contains x."""
    indices, x = np.searchsorted(knots, x), x[:, None]
    quadratic = (sums[0, indices] * x - 3 * sums[1, indices]) * x + 3 * sums[2, indices]
    return quadratic * x - sums[3, indices]
