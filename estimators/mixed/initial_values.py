"""Initial values of the predictor, from a Gaussian model of the pilot outcome."""

from collections.abc import Iterator

import numpy as np

from recovery.estimators.core.likelihood import Array
from recovery.estimators.core.optimiser import decompose_symmetric
from recovery.estimators.effects.predictor import PredictorValues
from recovery.estimators.integration.cross_products import sum_products
from recovery.estimators.mixed.data import ModelData

_FIXED_POINT_STEPS = 2
_FEW_GROUPS = 10
_MIN_ERROR_SHARE = 0.05


def generate_predictor_values(data: ModelData, count: int | None) -> Iterator[PredictorValues]:
    """Yield values from moments, and then seeded random ones, `count` in total."""
    for loadings, variances, noise_variance in generate_guesses(data, count):
        yield _refine_guess(data, loadings, variances, noise_variance)


def generate_guesses(
    data: ModelData, count: int | None
) -> Iterator[tuple[list[Array], Array, float]]:
    """Yield loadings, the variance of each random effect, and the error variance.

    By default there are several only where second modes occur: when a factor competes with other
    random effects, when its loadings are not distinct in the residuals, or with very few groups.
    """
    axes, q = _compute_principal_axes(data), data.pilot.q
    yield [directions[:, -1] for _, directions in axes], np.ones(q) / max(q, 1), 0.2
    if (count := count or _select_start_count(data, axes)) == 1:
        return
    rng = np.random.default_rng(0)
    for index in range(1, count):
        loadings = []
        for eigenvalues, directions in axes:
            weights = rng.normal(size=len(eigenvalues))
            if index == 1 and len(weights) > 1:  # A second mode most often follows the second axis.
                weights[-2] = 10.0
            loadings.append(directions @ weights / np.linalg.norm(weights))
        yield loadings, 10 ** rng.uniform(-3, 1, q) / max(q, 1), 10 ** rng.uniform(-2, 0)


def estimate_relative_covariance(data: ModelData, weights: Array) -> Array:
    """Return a moment estimate of the effects' covariance, divided by the error variance.

    It treats each grouping's columns as orthogonal within groups, as they are on average. The
    components have the `weights`, and the outcome has variance 1.
    """
    pilot = data.pilot
    values = pilot.unsorted_components
    if pilot.factor_components:
        selection = pilot.column_indices == np.arange(pilot.p, pilot.p + pilot.q + 1)[:, None]
        values = (selection * weights).dot(values)
    columns, covariance = values[-1 - pilot.q : -1], np.zeros((pilot.q, pilot.q))
    for block, (_, grouping, _) in zip(pilot.blocks, data.design.blocks, strict=True):
        assert grouping
        codes, count = grouping.groups.codes, len(grouping.groups.levels)
        products = sum_products(columns[block], values[block.start - 1 - pilot.q :], codes, count)
        squares = products.diagonal().T + 1e-300
        scores = products[:, -1] / np.sqrt(squares)
        excess = scores.dot(scores.T) - count * np.eye(len(scores))
        sizes = np.sqrt(np.maximum(squares.sum(axis=1) - count, 0.1 * count))
        covariance[block, block] = excess / sizes / sizes[:, None]
    return covariance / max(1 - covariance.trace(), _MIN_ERROR_SHARE)


def _select_start_count(data: ModelData, axes: list[tuple[Array, Array]]) -> int:
    if any(len(values) > 1 and values[-2] > 0.5 * values[-1] for values, _ in axes):
        return 6
    design = data.design
    factors = [column.latent for column in design.random]
    has_competitors = len(set(factors) if data.groups.is_multilevel else factors) > 1
    groupings = design.groupings.values() or [design.subjects]
    has_few_groups = min(len(each.groups.levels) for each in groupings) < _FEW_GROUPS
    return 3 if (axes and has_competitors) or has_few_groups else 1


def _compute_principal_axes(data: ModelData) -> list[tuple[Array, Array]]:
    """Return for each factor the variances of the groups' residuals along sets of loadings.

    The variances start_optimisation, and the loadings are the columns of the second array.
    """
    pilot, axes = data.pilot, []
    for columns, indices in zip(pilot.factor_columns, pilot.factor_components, strict=True):
        is_random = columns >= pilot.p
        selected = indices[is_random] if is_random.any() else indices
        components = pilot.unsorted_components
        codes = np.zeros(pilot.row_count, np.intp)
        if is_random.any() and data.groups.chain:
            codes = data.groups.chain[0].groups.codes
        sums = sum_products(
            components[selected.ravel()], components[-1:], codes, int(codes.max()) + 1
        )
        sums = sums.reshape(*selected.shape, -1)
        eigenvalues, directions = decompose_symmetric((sums @ sums.mT).sum(axis=0))
        axes.append((eigenvalues, directions * np.copysign(1.0, directions[0])))
    return axes


def _refine_guess(
    data: ModelData, loadings: list[Array], variances: Array, noise_variance: float
) -> PredictorValues:
    """Improve the variances by fixed-point steps, and the fixed effects by GLS."""
    pilot, integrator, p, q = data.pilot, data.closed_form, data.pilot.p, data.pilot.q
    columns = pilot.combine_components(pilot.compute_weights(loadings))
    fixed, random, residual = columns[:, :p], columns[:, p:-1], columns[:, -1]
    root, coefficients = np.diag(np.sqrt(variances)), np.zeros(p)
    rows = np.empty((len(columns), 1 + q))
    for step in range(_FIXED_POINT_STEPS):
        rows[:, 1:] = effects = random @ root
        if p and step == _FIXED_POINT_STEPS - 1:
            augmented = np.column_stack([fixed, residual])
            products = integrator.compute_products(augmented, effects, noise_variance)
            ridge = 1e-12 * products[:p, :p].trace() * np.eye(p)
            coefficients = np.linalg.solve(products[:p, :p] + ridge, products[:p, p])
        rows[:, 0] = residual - fixed @ coefficients
        _, gradient, variance_gradient, _ = integrator.compute_density(rows, 1, noise_variance)
        # A' dA sums E[uu'] - I over groups, and the variance's derivative gives the residual df.
        moments = np.eye(q) + effects.T @ gradient[:, 1:] / data.groups.effect_counts
        for block in pilot.blocks:
            jitter = 1e-9 * np.eye(block.stop - block.start)
            root[block, block] @= np.linalg.cholesky(moments[block, block] + jitter)
        squares = noise_variance * (gradient[:, 0] @ gradient[:, 0])
        residual_df = squares - 2 * noise_variance * variance_gradient.sum()
        noise_variance *= max(squares / residual_df, 1e-4)
    return PredictorValues(coefficients, loadings, root @ root.T, float(noise_variance))
