"""The working coordinates at which a likelihood reports given parameter values.

`transform_parameters` is inverted numerically, so every parameter that a model reports can be set
by name, and a new part of a model needs no inverse of its own.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np

from recovery.contracts import ModelError
from recovery.contracts.validation import format_list
from recovery.estimators.core.likelihood import Array, Likelihood, linearise

_MAX_ITERATIONS, _MAX_HALVINGS = 100, 50
#: A run ends after this many steps that are shortened below a tenth.
_MAX_SHORT_STEPS = 6
_MAX_REPARAMETERISATIONS = 6
#: The SDs of the perturbations that give further initial values.
_RESTART_SDS = (0.1, 0.5, *(1.0, 3.0) * 3)
#: Relative to a parameter's scale: convergence, and the round-off that is treated as zero.
_TOLERANCE, _ROUND_OFF = 1e-12, 1e-10
_RANK_TOLERANCE = 1e-9


class ParameterInverter:
    """Solves for the coordinates of `likelihood`. Parameters are given by their indices.

    Dependence among the parameters, such as that of a covariance and its correlation, is read from
    the Jacobian at a generic point near `theta`. `units` are the parameters' typical scales, and
    by default the lengths of their gradients there.
    """

    def __init__(self, likelihood: Likelihood, theta: Array, units: Array | None = None) -> None:
        self.likelihood = likelihood
        offsets = np.random.default_rng(0).uniform(0.05, 0.2, len(theta))
        values, jacobian = linearise(likelihood, theta + np.copysign(offsets, theta))
        jacobian = np.nan_to_num(jacobian, posinf=0, neginf=0)
        self._norms = np.linalg.norm(jacobian, axis=1)
        self._units = self._norms if units is None else units
        is_variable = self._norms > 1e-14 * np.abs(values)
        self._directions = jacobian / np.where(is_variable, self._norms, np.inf)[:, None]
        self._selections: dict[tuple[int, ...], list[int]] = {}

    def select_independent(self, indices: Iterable[int]) -> list[int]:
        """Return those of `indices` whose parameters are not determined by earlier ones."""
        if (key := tuple(indices)) not in self._selections:
            basis, selected = np.empty((0, self._directions.shape[1])), []
            for index in key:
                residual = self._directions[index]
                for _ in range(2):  # The second projection removes the first one's round-off.
                    residual = residual - basis @ residual @ basis
                if (norm := np.linalg.norm(residual)) > _RANK_TOLERANCE:
                    basis = np.vstack([basis, residual / norm])
                    selected.append(index)
            self._selections[key] = selected
        return self._selections[key]

    def solve(self, start: Array, targets: Mapping[int, float]) -> tuple[Self, Array]:
        """Return coordinates near `start` that give the independent parameters their `targets`.

        Distant values need other coordinates, so it also returns the inverter that they belong to.
        """
        indices, values = np.array(list(targets), int), np.array(list(targets.values()), float)
        first_theta = None
        with np.errstate(all="ignore"):
            for initial in self._generate_starts(start, indices, values):
                theta, is_converged = self._run_newton(initial, indices, values)
                first_theta, inverter = theta if first_theta is None else first_theta, self
                for _ in range(_MAX_REPARAMETERISATIONS):
                    if is_converged or np.array_equal(theta, initial):
                        break
                    try:
                        likelihood = inverter.likelihood.reparameterise(theta)
                    except ModelError, np.linalg.LinAlgError:  # A variance has collapsed.
                        break
                    initial = likelihood.start
                    inverter = type(self)(likelihood, initial, self._units)
                    theta, is_converged = inverter._run_newton(initial, indices, values)
                if is_converged:
                    return inverter, theta
        assert first_theta is not None
        conflicts = format_list(
            f"{self.likelihood.parameters[index].name} = {targets[index]:g}"
            for index in self._find_conflicts(first_theta, indices)
        )
        raise ModelError(
            f"The model cannot have these parameter values together: {conflicts}. Covariance "
            "matrices must be positive semidefinite, probabilities must sum to 1, and thresholds "
            "must increase."
        )

    def find_undetermined(self, theta: Array, indices: list[int]) -> Array:
        """Return a mask of the parameters that can change at `theta` while `indices` do not.

        Special values leave more: a zero covariance and correlation do not determine a variance.
        """
        jacobian = np.nan_to_num(linearise(self.likelihood, theta)[1], posinf=0, neginf=0)
        norms = np.linalg.norm(jacobian, axis=1)
        directions = jacobian / np.maximum(norms, 1e-300)[:, None]
        basis = directions[indices]
        residuals = directions - directions @ np.linalg.pinv(basis, _RANK_TOLERANCE) @ basis
        return (np.linalg.norm(residuals, axis=1) > 1e-3) & (norms > 1e-8 * self._norms)

    def project_to_boundaries(self, theta: Array) -> Array:
        """Return `theta` with exact zeros in the boundary coordinates that are round-off."""
        theta = theta.copy()
        for indices in self.likelihood.boundaries:
            if np.abs(theta[indices]).max() < _ROUND_OFF:
                theta[indices] = 0.0
        return theta

    def compute_values(self, theta: Array) -> Array:
        """Return the reported values, rounded so that they do not depend on the solver's path."""
        values, jacobian = linearise(self.likelihood, theta)
        scales = np.minimum(_compute_scales(jacobian, theta), self._units)
        is_zero = np.abs(values) < _ROUND_OFF * scales
        return np.array([float(f"{value:.11g}") for value in np.where(is_zero, 0.0, values)])

    def _generate_starts(self, start: Array, indices: Array, targets: Array) -> Iterator[Array]:
        """A restart moves only the coordinates of the parameters that differ from `targets`."""
        yield start
        values = linearise(self.likelihood, start)[0][indices]
        is_moved = self._directions[indices[~np.isclose(values, targets, 1e-9, 0)]].any(axis=0)
        rng = np.random.default_rng(0)
        for sd in _RESTART_SDS:
            yield start + is_moved * rng.normal(0, sd, len(start))

    def _run_newton(self, theta: Array, indices: Array, targets: Array) -> tuple[Array, bool]:
        """Take minimum-norm Newton steps, damped by Deuflhard's natural monotonicity test."""
        short_step_count = 0
        for _ in range(_MAX_ITERATIONS):
            values, jacobian = linearise(self.likelihood, theta)
            residuals, jacobian = targets - values[indices], jacobian[indices]
            if not (np.isfinite(residuals).all() and np.isfinite(jacobian).all()):
                return theta, False
            scales = np.abs(targets) + _compute_scales(jacobian, theta)
            is_met = np.abs(residuals) <= _TOLERANCE * scales
            if is_met.all():
                return theta, self._has_targets(theta, indices, targets)
            # On a boundary a gradient is round-off, which must not constrain the step.
            norms = np.linalg.norm(jacobian, axis=1)
            is_flat = norms <= _ROUND_OFF * self._norms[indices] * is_met
            weights = np.where(is_flat, 0.0, 1 / norms)
            inverse = np.linalg.pinv(jacobian * weights[:, None], 1e-13) * weights
            step = inverse @ residuals
            length, fraction = np.linalg.norm(step), 1.0
            for _ in range(_MAX_HALVINGS if length else 0):
                candidate = theta + fraction * step
                values = self.likelihood.transform_parameters(candidate[None])[0, indices]
                if np.linalg.norm(inverse @ (targets - values)) < (1 - fraction / 4) * length:
                    break
                fraction /= 2
            else:
                is_close = bool((np.abs(residuals) <= _ROUND_OFF * scales).all())
                return theta, is_close and self._has_targets(theta, indices, targets)
            theta, short_step_count = candidate, short_step_count + (fraction < 0.1)
            if short_step_count > _MAX_SHORT_STEPS:
                break
        return theta, False

    def _has_targets(self, theta: Array, indices: Array, targets: Array) -> bool:
        """Verify a solution on a scale that does not grow when the coordinates diverge."""
        points = np.array([theta, self.project_to_boundaries(theta)])
        errors = np.abs(self.likelihood.transform_parameters(points)[:, indices] - targets)
        limits = 1e-8 * (np.abs(targets) + self._units[indices]) + 1e-13 * np.abs(targets).max()
        return not (np.isfinite(errors) & (errors > limits)).any()

    def _find_conflicts(self, theta: Array, indices: Array) -> list[int]:
        """Newton's steps stop where the gradients of the conflicting parameters are dependent."""
        jacobian = np.nan_to_num(linearise(self.likelihood, theta)[1][indices], posinf=0, neginf=0)
        weights = np.abs(np.linalg.svd(jacobian / self._norms[indices, None])[0][:, -1])
        return sorted(indices[weights > 0.01 * weights.max()].tolist())


def _compute_scales(jacobian: Array, theta: Array) -> Array:
    """Return the change in each value that a relative change of 1 in `theta` can cause."""
    return np.abs(jacobian) @ np.maximum(np.abs(theta), 1)
