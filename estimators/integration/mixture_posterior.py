"""Each unit's posterior of x = (W, sqrt(V) z), which determines its effects and its V."""

from collections.abc import Iterator

import numpy as np

from recovery.estimators.core.likelihood import Array
from recovery.estimators.integration.integrator import Integrand
from recovery.estimators.integration.mixture import MixtureIntegrator

# A lattice with a random shift gives exact draws. More shifts only make ties rarer.
_SHIFT_COUNT = 32


def compute_posterior_moments(
    integrator: MixtureIntegrator, integrand: Integrand
) -> tuple[Array, Array]:
    """Return the means, with shape (units, x), and the covariances."""
    rows = integrand.rows @ integrator.compute_factor(integrand)
    if not integrator.noise_shape:
        refined = integrand._replace(refinement=2 * integrand.refinement)
        return integrator.integrate_mixing(refined, rows)[3:]
    means, covariances = [], []
    for weights, x in _generate_nodes(integrator, integrand, rows, None):
        means.append(weights @ x)
        covariances.append((x - means[-1]).T * weights @ (x - means[-1]))
    return np.array(means), np.array(covariances)


def draw_posterior(
    integrator: MixtureIntegrator, integrand: Integrand, size: int, rng: np.random.Generator
) -> Array:
    """Return `size` draws for each unit, with shape (units, draws, x)."""
    rows = integrand.rows @ integrator.compute_factor(integrand)
    if not integrator.noise_shape:
        return _draw_under_normal_noise(integrator, integrand, rows, size, rng)
    draws = np.empty((len(integrator.bounds) - 1, size, rows.shape[1] - 1))
    for indices in np.array_split(rng.permutation(size), min(size, _SHIFT_COUNT)):
        shifts = rng.random(draws.shape[2]) - 0.5
        for unit, (weights, x) in enumerate(_generate_nodes(integrator, integrand, rows, shifts)):
            draws[unit, indices] = x[rng.choice(len(x), len(indices), p=weights)]
    return draws


def _generate_nodes(
    integrator: MixtureIntegrator, integrand: Integrand, rows: Array, shifts: Array | None
) -> Iterator[tuple[Array, Array]]:
    """Yield each unit's normalised weights and its nodes."""
    table, nodes = integrator.tabulate_noise(integrand), np.empty((1000, rows.shape[1]))
    for unit in range(len(integrator.bounds) - 1):
        bounds = integrator.bounds[unit : unit + 2]
        while True:
            count = integrator.integrate_effects(integrand, rows, bounds, table, shifts, nodes)[3]
            if count <= len(nodes):
                break
            nodes = np.empty((2 * count, rows.shape[1]))
        weights = np.exp(nodes[:count, 0] - nodes[:count, 0].max())
        yield weights / weights.sum(), nodes[:count, 1:]


def _draw_under_normal_noise(
    integrator: MixtureIntegrator,
    integrand: Integrand,
    rows: Array,
    size: int,
    rng: np.random.Generator,
) -> Array:
    """Draw t = log(V) / s from a fine rule, and then z, which is normal given t."""
    bounds = integrator.bounds
    t, s = rng.random((len(bounds) - 1, size)), integrand.shape_values[0]
    integrator.integrate_mixing(integrand._replace(refinement=8 * integrand.refinement), rows, t)
    w, v = (np.expm1(s * t) / s if s else t)[..., None], np.exp(s * t)[..., None]
    products = np.add.reduceat(rows[:, 2:, None] * rows[:, None], bounds[:-1]) / integrand.variance
    eigenvalues, axes = np.linalg.eigh(products[..., 2:])
    r_products, b_products = (products[:, None, :, k] @ axes for k in (0, 1))
    variances = v / (1 + v * eigenvalues[:, None].clip(0))
    rotated = variances * (r_products - w * b_products)
    rotated += np.sqrt(variances) * rng.normal(size=variances.shape)
    return np.concatenate([w, rotated @ axes.transpose(0, 2, 1)], axis=2)
