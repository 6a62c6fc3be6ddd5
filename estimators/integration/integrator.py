"""The interface of the stage that integrates over the random effects."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from recovery.estimators.core.likelihood import Array


class Integral(NamedTuple):
    """Each unit's log density, and the derivatives of their sum.

    `variance_gradient` is by unit. `shape_gradient` is in the coordinates of any shapes.
    """

    logliks: Array
    row_gradient: Array
    variance_gradient: Array
    shape_gradient: Array | None = None


class Integrand(NamedTuple):
    """The `rows` [r, A, ...] of independent errors with the `variance`.

    `shape_values` are the coordinates of any shapes. A quadrature has `refinement` times its
    default resolution.
    """

    rows: Array
    variance: float
    shape_values: Array = np.empty(0)
    refinement: int = 1


class Integrator(ABC):
    #: The error of the summed log densities at the default resolution.
    error = 0.0
    #: The error that no available rule removes.
    unresolved_error = 0.0

    @abstractmethod
    def integrate(self, integrand: Integrand, by_unit: bool = False) -> Integral:
        """Return the integral, whose `shape_gradient` has a row for each unit with `by_unit`."""

    def validate_step(self, integrand: Integrand, loglik: float) -> None:  # noqa: B027
        """Raise `UnboundedError` if the search has reached a region without a regular maximum."""
