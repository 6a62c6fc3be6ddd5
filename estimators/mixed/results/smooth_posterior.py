"""The posterior of the smooths' and the fixed coefficients, given the other parameters."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
lazy from scipy import special

from recovery.estimators.core.likelihood import Array, compute_triangular_factor
from recovery.estimators.formula.columns import Column
from recovery.estimators.formula.thin_plate import Spline
from recovery.estimators.mixed.likelihood import MixedLikelihood
from recovery.estimators.mixed.small_sample.smoothness import (
    PenalisedEquations,
    compute_averaged_axes,
)
from recovery.estimators.mixed.smooth_search import compute_marginal_products


class SmoothTerm(NamedTuple):
    """One smooth. `indices` are those of its coefficients, the penalised ones first."""

    spline: Spline
    indices: Array

    def evaluate_basis(self, x: Array) -> Array:
        plate = self.spline.thin_plate
        return np.column_stack(
            [plate.compute_penalised_columns(x), *plate.compute_unpenalised_columns(x).values()]
        )


@dataclass(frozen=True)
class SmoothPosterior:
    """The covariance is `axes` times its transpose. `shrinkage` is the influence matrix.

    `equations` determine it, for any smoothing variances.
    """

    names: list[str]
    terms: dict[str, SmoothTerm]
    mean: Array
    axes: Array
    shrinkage: Array
    equations: PenalisedEquations

    @classmethod
    def from_likelihood(
        cls, likelihood: MixedLikelihood, theta: Array, with_loadings: bool = True
    ) -> Self:
        """Return the posterior at `theta`, on the working scale."""
        data, values = likelihood.data, likelihood.compute_model_values(theta[None])
        design, p = data.design, len(data.design.fixed)
        with np.errstate(all="ignore"):
            loadings = design.extract_loadings(values.predictor[0])

        def build_matrix(columns: list[Column]) -> Array:
            columns = [c if with_loadings else c._replace(latent=None) for c in columns]
            return design.build_matrix(columns, loadings)

        penalised = [spline.basis * build_matrix([spline.column]) for spline in design.splines]
        columns = np.hstack([build_matrix(design.fixed), *penalised])[data.groups.order]
        columns *= np.reshape(data.row_weights, (-1, 1)) / data.columns.scale
        smooth_indices = range(-len(design.splines), 0)
        products = compute_marginal_products(likelihood, theta, columns, smooth_indices)

        names, terms, sds = [column.name for column in design.fixed], {}, [1.0] * p
        first_fixed = design.parametric_count
        for spline, index in zip(design.splines, smooth_indices, strict=True):
            size, unpenalised = spline.basis.shape[1], first_fixed + np.arange(len(spline.fixed))
            terms[spline.name] = SmoothTerm(
                spline, np.append(len(names) + np.arange(size), unpenalised)
            )
            names += [f"{spline.name}.{number}" for number in range(1, size + 1)]
            sds += [abs(values.effect_roots[0, index, index])] * size
            first_fixed += len(spline.fixed)
        # In units of its SD a coefficient's prior is standard normal, also when that SD is 0.
        units = np.array(sds)
        precision = products[:-1, :-1] * units * units[:, None] + np.diag(
            np.arange(len(names)) >= p
        )
        axes = units[:, None] * np.linalg.inv(np.linalg.cholesky(precision)).T
        solved = axes @ (axes.T @ products[:-1])
        # The products are of residuals, so that a large mean costs no digits.
        solved[:p, -1] += values.predictor[0, :p]
        equations = PenalisedEquations(products, units, p, data.columns.row_count)
        return cls(names, terms, solved[:, -1], axes, solved[:, :-1], equations)

    def average_over_smoothness(self) -> Self:
        """Return the same mean, with the covariance that allows for the variances' uncertainty."""
        penalised = [x.indices[: x.spline.basis.shape[1]] for x in self.terms.values()]
        return replace(self, axes=compute_averaged_axes(self.equations, self.axes, penalised))

    def test_term(self, term: SmoothTerm) -> dict[str, float]:
        """Return its effective degrees of freedom, and a Wald test that it is zero (Wood 2013).

        The test keeps as many of the fitted curve's principal axes as the smoothing leaves free.
        """
        indices, spline = term.indices, term.spline
        edf = self.shrinkage.diagonal()[indices].sum()
        df = 2 * edf - np.einsum("ij,ji->", self.shrinkage[indices], self.shrinkage[:, indices])
        rank = min(max(round(df), len(spline.fixed)), len(indices))
        basis = term.evaluate_basis(spline.thin_plate.x) * spline.column.values[:, None]
        root = compute_triangular_factor(basis)
        directions, sds, _ = np.linalg.svd(root @ self.axes[indices], full_matrices=False)
        chi2 = ((root @ self.mean[indices] @ directions[:, :rank] / sds[:rank]) ** 2).sum()
        return {"edf": edf, "df": rank, "chi2": chi2, "p_value": special.chdtrc(rank, chi2)}
