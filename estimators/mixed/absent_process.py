"""The fit without its serial process, for data that cannot tell the process from another term."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from recovery.estimators.core.search import SAME_MODE, Solution, continue_search
from recovery.estimators.mixed.likelihood import MixedLikelihood
from recovery.estimators.residuals.covariance import SerialCovariance

#: The gain at which a likelihood-ratio test on 2 degrees of freedom rejects at the 1% level.
_SIGNIFICANT_GAIN = -math.log(0.01)


@dataclass(frozen=True, kw_only=True)
class RemovedProcess(SerialCovariance):
    """A process whose variance was set to 0, at the cost of `loss` in the log-likelihood."""

    loss: float


@dataclass(frozen=True, kw_only=True)
class _AbsentProcess(SerialCovariance):
    @property
    def constant_indices(self) -> list[int]:
        return [*super().constant_indices, *range(self.level_count, len(self.initial_values))]


def resolve_confounded_process(solution: Solution) -> Solution:
    """Return the maximum at a process variance of 0, if `solution` is degenerate and no better.

    A fast process imitates the errors, and a slow one the random intercept. The likelihood is then
    flat between the two terms, or the process takes the whole variance that sets a link's scale.
    In that case no maximum exists on the reported scale, and an insignificant gain is given up.
    """
    likelihood, optimum = cast(MixedLikelihood, solution.likelihood), solution.optimum
    if not (likelihood.data.serial and likelihood.data.settings.has_noise):
        return solution
    with np.errstate(all="ignore"):
        has_scale = likelihood.compute_model_values(optimum.theta[None]).unit[0] > 0
    if has_scale and optimum.converged and not optimum.flat:
        return solution
    blocks = likelihood.blocks.reparameterise(likelihood.split(optimum.theta))
    residuals = cast(SerialCovariance, blocks.residuals)
    values, count = np.zeros(len(residuals.initial_values)), residuals.level_count
    values[:count] = np.hypot(residuals.initial_values[:count], residuals.initial_values[count])
    absent = _AbsentProcess(**vars(replace(residuals, initial_values=values)))
    reduced = continue_search(
        solution, likelihood.replace_blocks(blocks._replace(residuals=absent))
    )
    max_loss = SAME_MODE if has_scale else _SIGNIFICANT_GAIN
    if not (reduced.optimum.converged and reduced.loglik > solution.loglik - max_loss):
        return solution
    return _free_process(reduced, solution.loglik - reduced.loglik)


def _free_process(reduced: Solution, loss: float) -> Solution:
    """Return the same point with the process's coordinates in theta, which its profile needs."""
    likelihood, optimum = cast(MixedLikelihood, reduced.likelihood), reduced.optimum
    residuals = RemovedProcess(**vars(likelihood.blocks.residuals), loss=loss)
    full = likelihood.replace_blocks(likelihood.blocks._replace(residuals=residuals))
    is_process = np.zeros(full.layout.size, bool)
    full.layout.split(is_process)[1][residuals.level_count :] = True
    is_process = full.layout.select_free(is_process)
    embedding = np.eye(len(is_process))[:, ~is_process]
    optimum = replace(
        optimum,
        theta=embedding @ optimum.theta,
        covariance=embedding @ optimum.covariance @ embedding.T + np.diag(is_process * 1.0),
        flat_axes=embedding @ optimum.flat_axes,
        history=[
            point._replace(theta=embedding @ point.theta, gradient=embedding @ point.gradient)
            for point in optimum.history
        ],
        stencil=optimum.stencil @ embedding.T,
    )
    return replace(reduced, likelihood=full, optimum=optimum, on_boundary=True)
