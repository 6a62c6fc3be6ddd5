"""Integrals over normal effects with normal errors, and their restricted form."""

import math
from abc import abstractmethod

import numpy as np

from recovery.estimators.core.likelihood import Array
from recovery.estimators.core.row_kernel import concatenate_columns
from recovery.estimators.integration.grouped_kernel import compute_grouped_density
from recovery.estimators.integration.integrator import Integral, Integrand, Integrator


class ClosedFormIntegrator(Integrator):
    """The density of r ~ N(0, V), where V = A A' + variance I."""

    @abstractmethod
    def compute_density(self, rows: Array, residual_count: int, variance: float) -> Integral:
        """Each of the first `residual_count` columns of `rows` adds its own quadratic form."""

    def integrate(self, integrand: Integrand, by_unit: bool = False) -> Integral:
        return self.compute_density(integrand.rows, 1, integrand.variance)

    def compute_products(self, columns: Array, effects: Array, variance: float) -> Array:
        """Return C' V^-1 C for the `columns` C and the `effects` A."""
        width, rows = columns.shape[1], np.ascontiguousarray(np.hstack([columns, effects]))
        return -columns.T @ self.compute_density(rows, width, variance).row_gradient[:, :width]


class GroupedIntegrator(ClosedFormIntegrator):
    """For one grouping. A unit has `counts` observations, which may exceed its compressed rows."""

    def __init__(self, bounds: Array, counts: Array) -> None:
        self._bounds, self._counts = bounds, counts

    def compute_density(self, rows: Array, residual_count: int, variance: float) -> Integral:
        return Integral(
            *compute_grouped_density(rows, residual_count, self._bounds, self._counts, variance)
        )


class RestrictedIntegrator(Integrator):
    """It takes rows [r, A, X] with p columns in X, and adds -log|X' V^-1 X / (2 pi)| / 2.

    That term has the derivative of the quadratic forms of X (X' V^-1 X)^(-1/2) with the second
    factor held constant, and they sum to p. So those columns are integrated as further residuals.
    """

    def __init__(self, integrator: ClosedFormIntegrator, p: int) -> None:
        self._integrator, self._p = integrator, p

    def integrate(self, integrand: Integrand, by_unit: bool = False) -> Integral:
        p, variance = self._p, integrand.variance
        rows, fixed = np.ascontiguousarray(integrand.rows[:, :-p]), integrand.rows[:, -p:]
        try:
            root = np.linalg.cholesky(
                self._integrator.compute_products(fixed, rows[:, 1:], variance)
            )
        except np.linalg.LinAlgError:
            return Integral(np.array([-math.inf]), np.zeros_like(integrand.rows), np.zeros(1))
        inverse = np.linalg.inv(root)
        logliks, gradient, variance_gradient, _ = self._integrator.compute_density(
            concatenate_columns(fixed @ inverse.T, rows), p + 1, variance
        )
        # The factor e cancels the quadratic forms of the further residuals.
        term = 0.5 * p * math.log(2 * math.pi * math.e) - np.log(root.diagonal()).sum()
        logliks += term / len(logliks)
        gradient = concatenate_columns(gradient[:, p:].copy(), gradient[:, :p] @ inverse)
        return Integral(logliks, gradient, variance_gradient)
