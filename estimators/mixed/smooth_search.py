"""Further starts for smooths, whose likelihood can have a mode at each of several smoothnesses."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from recovery.estimators.core.likelihood import Array
from recovery.estimators.core.search import SAME_MODE, Solution, search_maximum
from recovery.estimators.mixed.likelihood import MixedLikelihood
from recovery.estimators.mixed.small_sample.linearisation import linearise_rows

_GRID_SIZE = 80
#: A scan keeps the other variances' ratios constant, so a mode this far below can be the highest.
_MAX_DEFICIT = 4.0


class _Scan(NamedTuple):
    """For each of a smooth's `variances`, the maximum over the fixed effects and a common scale."""

    variances: Array
    logliks: Array
    scales: Array
    fixed_changes: Array


def search_other_smoothness(solution: Solution) -> Solution:
    """Return the highest of `solution` and the maxima near other modes of the smoothness."""
    design = cast(MixedLikelihood, solution.likelihood).data.design
    for index in range(-len(design.splines), 0):
        optimum = solution.optimum
        likelihood = cast(MixedLikelihood, solution.likelihood).reparameterise(optimum.theta)
        # Random effects can absorb a curve, and then only an optimisation reveals its mode.
        with_plateaus = len(design.splines) < min(len(design.blocks), 4)
        if not (starts := list(_generate_starts(likelihood, index, with_plateaus))):
            continue
        other = search_maximum(starts, identified=True)
        count, gain = solution.starts + other.starts, other.optimum.loglik - optimum.loglik
        if gain > SAME_MODE or (gain > -SAME_MODE and not optimum.converged):
            solution = other
        elif gain > -SAME_MODE:
            starts_at_best = solution.starts_at_best + other.starts_at_best
            solution = replace(solution, starts_at_best=starts_at_best)
        solution = replace(solution, starts=count)
    return solution


def compute_marginal_products(
    likelihood: MixedLikelihood, theta: Array, columns: Array, excluded: Sequence[int]
) -> Array:
    """Return [C, r]' V^-1 [C, r] for sorted `columns` C, with the `excluded` effects not in V.

    Discrete rows have their working weights and residuals.
    """
    forward, data, width = likelihood.run_forward(theta), likelihood.data, columns.shape[1] + 1
    rows = np.hstack([columns, forward.rows[:, : 1 + data.columns.q]])
    if data.is_discrete:
        working = linearise_rows(likelihood, forward)
        rows *= working.weights
        rows[:, width - 1] = working.residuals
    rows[:, width:][:, excluded] = 0.0
    whitened = likelihood.blocks.residuals.apply(forward.parts.residuals, rows)
    augmented, effects = np.hsplit(whitened.rows, [width])
    return data.closed_form.compute_products(augmented, effects, whitened.variance)


def _generate_starts(
    fitted: MixedLikelihood, index: int, with_plateaus: bool
) -> Iterator[MixedLikelihood]:
    """Start at the scan's other modes or, `with_plateaus`, at the far end of its high values."""
    scan, blocks = _scan_variance(fitted, index), fitted.blocks
    reference = blocks.predictor.reference
    is_rising = np.diff(scan.logliks, prepend=-np.inf, append=-np.inf) > 0
    modes = np.flatnonzero(is_rising[:-1] & ~is_rising[1:])
    current = min(
        np.searchsorted(scan.variances, reference.covariance[index, index]), _GRID_SIZE - 1
    )
    nearest = modes[modes >= current][0] if is_rising[current + 1] else modes[modes <= current][-1]
    high = np.flatnonzero(scan.logliks > scan.logliks[nearest] - _MAX_DEFICIT)
    selected = [int(k) for k in modes if k != nearest and k in high]
    if with_plateaus and not selected and high[0] == 0:
        selected = [0] if nearest else [high[-1]]
    for k in selected:
        covariance, scale = reference.covariance.copy(), scan.scales[k]
        covariance[index, index] = scan.variances[k]
        predictor = blocks.predictor.replace_reference(
            fixed=reference.fixed + scan.fixed_changes[k],
            covariance=covariance * scale,
            noise_variance=reference.noise_variance * scale,
        )
        residuals = replace(blocks.residuals, unit=blocks.residuals.unit * math.sqrt(scale))
        yield fitted.replace_blocks(blocks._replace(predictor=predictor, residuals=residuals))


def _scan_variance(fitted: MixedLikelihood, index: int) -> _Scan:
    """Scan the smooth at `index`, counted from the end, from a straight line to no penalty."""
    data, standardised, p = fitted.data, fitted.data.columns, fitted.data.columns.p
    columns = standardised.combine_components(fitted.blocks.predictor.reference_weights)
    basis = columns[:, index - 1, None] * data.design.splines[index].basis[data.groups.order]
    products = compute_marginal_products(
        fitted, fitted.start, np.hstack([basis, columns[:, :p]]), [index]
    )
    size = basis.shape[1]
    eigenvalues, axes = np.linalg.eigh(products[:size, :size])
    eigenvalues, cross = eigenvalues.clip(1e-14 * eigenvalues[-1]), products[size:, :size] @ axes
    variances = np.geomspace(1e-2 / eigenvalues[-1], 1e4 / eigenvalues[0], _GRID_SIZE)
    factors = 1 + variances[:, None] * eigenvalues
    reduced = products[size:, size:] - cross * (variances[:, None] / factors)[:, None] @ cross.T
    reduced[:, :p, :p] += 1e-13 * np.diag(products.diagonal()[size:-1])
    changes = np.linalg.solve(reduced[:, :p, :p], reduced[:, :p, p:])[..., 0]
    df = standardised.row_count - (p if data.settings.reml else 0)
    scales = (reduced[:, p, p] - np.vecdot(changes, reduced[:, :p, p])).clip(1e-12) / df
    deviances = df * (scales if data.is_discrete else np.log(scales)) + np.log(factors).sum(axis=1)
    if data.is_discrete:  # The family fixes the scale.
        scales = np.ones_like(scales)
    if data.settings.reml:
        deviances += np.linalg.slogdet(reduced[:, :p, :p])[1]
    return _Scan(variances, -deviances / 2, scales, changes)
