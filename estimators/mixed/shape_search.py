"""The search from a Gaussian solution to one with NIG or GAL effects or noise."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from recovery.estimators.core.likelihood import Array, Role
from recovery.estimators.core.refinement import verify_quadrature
from recovery.estimators.core.search import (
    Solution,
    continue_search,
    copy_start_counts,
    search_maximum,
)
from recovery.estimators.effects.shape import Shape, ShapeSettings
from recovery.estimators.mixed.flat_axes import resolve_flat_axes
from recovery.estimators.mixed.likelihood import MixedLikelihood
from recovery.estimators.mixed.posterior import Posterior

#: A rule is accepted when one with half its nodes gives a log-likelihood within this.
_QUADRATURE_TOLERANCE = 1e-5
#: A smaller gain in log-likelihood counts as none.
MIN_GAIN = 1e-6
# With a smaller sample or gain than these, one start is not enough.
_SMALL_SAMPLE, _SMALL_GAIN = 40, 3.0
_DEFAULT_STARTS, _MAX_STARTS = 4, 12


class Gains(NamedTuple):
    """The log-likelihood that a shape adds, and the part of it that its test uses.

    With several GAL effects the cusp gains from random clusters of groups, so `tested` is limited
    to the gain of NIG, whose null distribution is the usual one.
    """

    total: float
    tested: float


def search_shapes(
    gaussian: Solution, start_count: int | None, competitor: Solution | None = None
) -> tuple[Solution, dict[Role, Gains]]:
    """Return the solution with all shapes, or the `competitor` if higher, and each shape's gain."""
    data = cast(MixedLikelihood, gaussian.likelihood).data
    all_settings = data.settings.effect_shape, data.settings.noise_shape
    roles = Role.EFFECT_SHAPE, Role.NOISE_SHAPE
    shapes = {role: each for role, each in zip(roles, all_settings, strict=True) if each}
    partial = [_add_shape(gaussian, *item, start_count) for item in shapes.items()]
    solution, nulls = partial[0], dict.fromkeys(shapes, gaussian)
    if len(shapes) > 1:
        nulls, start_count = dict(zip(roles, reversed(partial), strict=True)), start_count or 1
        for role in roles:
            solution = _add_shape(nulls[role], role, shapes[role], start_count)
            if solution.loglik >= nulls[Role.NOISE_SHAPE].loglik - MIN_GAIN:
                break
    if data.settings.classes:  # The starts that matter are those that found the classes.
        solution = copy_start_counts(gaussian, solution)
    if competitor and competitor.optimum.loglik > solution.optimum.loglik + 1e-3:
        competitor = resolve_flat_axes(verify_quadrature(competitor, _QUADRATURE_TOLERANCE))
        if competitor.loglik > solution.loglik:
            solution = competitor
    gains = {}
    for role, settings in shapes.items():
        total = tested = solution.loglik - nulls[role].loglik
        if settings.is_gamma and role is Role.EFFECT_SHAPE and data.columns.q > 1:
            nig = _add_shape(nulls[role], role, settings._replace(is_gamma=False), start_count)
            tested = min(total, nig.loglik - nulls[role].loglik)
        gains[role] = Gains(total, tested)
    return solution, gains


def _add_shape(
    null: Solution, role: Role, settings: ShapeSettings, start_count: int | None
) -> Solution:
    """Return `null` with one more shape. It is never lower, because `null` is one of its points."""
    is_effect_shape = role is Role.EFFECT_SHAPE

    def extend(likelihood: MixedLikelihood, shape: Shape) -> MixedLikelihood:
        if is_effect_shape:
            return likelihood.replace_blocks(likelihood.blocks._replace(effect_shape=shape))
        return likelihood.replace_blocks(likelihood.blocks._replace(noise_shape=shape))

    original, theta = cast(MixedLikelihood, null.likelihood), null.optimum.theta
    centred = original.reparameterise(theta)
    normal = centred.replace_blocks(centred.blocks._replace(effect_shape=None, noise_shape=None))
    posterior = Posterior(normal, normal.start)
    if is_effect_shape:
        [sample] = posterior.compute_standard_effects().values()
    else:
        sample = posterior.compute_whitened_scores()[:, None]

    # GAL's cusp can settle on any precise group, and a skew can take either sign across blocks.
    has_blocks = settings.is_skewed and len(original.data.columns.blocks) > 1
    is_multimodal = is_effect_shape and (settings.is_gamma or has_blocks)

    def is_sufficient(modes: list[list[float]]) -> bool:
        is_weak = settings.is_gamma and modes[0][0] < null.optimum.loglik + _SMALL_GAIN
        is_uncertain = is_weak or is_multimodal or len(sample) < _SMALL_SAMPLE
        return len(modes) == 1 and len(modes[0]) >= (_DEFAULT_STARTS if is_uncertain else 1)

    count = start_count or (_MAX_STARTS if is_multimodal else _DEFAULT_STARTS)
    starts = (extend(centred, shape) for shape in _generate_shapes(sample, settings, count))
    solution = search_maximum(starts, None if start_count else is_sufficient, identified=True)
    if solution.optimum.loglik < null.optimum.loglik + MIN_GAIN and null.optimum.converged:
        shape = Shape(settings, 0.0, 0.7, np.eye(sample.shape[1])[0])
        limit, noise_size = extend(original, shape), len(original.split(theta).noise_shape)
        limit.start = np.insert(theta, len(theta) - noise_size, shape.initial_values)
        solution = continue_search(solution, limit)
    return resolve_flat_axes(verify_quadrature(solution, _QUADRATURE_TOLERANCE))


def _generate_shapes(sample: Array, settings: ShapeSettings, count: int) -> Iterator[Shape]:
    """Yield a shape from the third and fourth moments of `sample`, and then seeded random ones."""
    q, squares = sample.shape[1], (sample**2).sum(axis=1)
    variance = max(squares.mean() / q, 1e-12)
    skew = squares @ sample / len(sample) / variance**1.5 / (q + 2) * settings.is_skewed
    skew_norm = float(np.linalg.norm(skew))
    kurtosis = (squares**2).mean() / variance**2 / (q * (q + 2)) - 1
    s = max(math.sqrt(max(kurtosis - skew_norm**2, 0)), skew_norm / 0.9, 0.15)
    s = min(s, 1.0 if settings.is_gamma else 2.0)
    angle = math.acos(min(max(skew_norm / s, 0.1), 0.9))
    yield Shape(settings, s, angle, skew / skew_norm if skew_norm else np.eye(q)[0])
    rng = np.random.default_rng(0)
    for _ in range(1, count):
        direction = rng.normal(size=q)
        s, angle = 10 ** rng.uniform(-1, 0 if settings.is_gamma else 0.4), rng.uniform(0.1, 1.4)
        yield Shape(settings, s, angle, direction / np.linalg.norm(direction))
