"""The integral over normal effects when some rows are discrete."""

import numpy as np

from recovery.estimators.core.likelihood import Array
from recovery.estimators.families.rows import select_kernel_codes
from recovery.estimators.integration.gauss_hermite import Quadrature
from recovery.estimators.integration.integrator import Integral, Integrand, Integrator

#: The default tolerance of the summed log densities, at the start of an optimisation.
DEFAULT_TOLERANCE = 2e-3


class DiscreteIntegrator(Integrator):
    """Adaptive Gauss-Hermite rules that reach the `tolerance` at the whitened `rows`."""

    error = DEFAULT_TOLERANCE

    def __init__(self, families: Array, bounds: Array, rows: Array, tolerance: float) -> None:
        families = select_kernel_codes(families, rows[:, -2:])
        self._quadrature = Quadrature(families, bounds, rows, tolerance)
        self.unresolved_error = self._quadrature.error_estimate

    def integrate(self, integrand: Integrand, by_unit: bool = False) -> Integral:
        logliks, gradient = self._quadrature(integrand.rows, integrand.refinement.bit_length() - 1)
        return Integral(logliks, gradient, np.empty(0))
