"""The NIG or GAL density with mean 0 and variance 1, of e = c W + sqrt(d V) z with c^2 + d = 1.

The Bessel forms overflow or cancel near the Gaussian limit, and have no derivative in the order.
So the density is integrated over t at a few hundred points, and interpolated between them.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recovery.estimators.core.compiled import compiled, inlined
from recovery.estimators.core.likelihood import Array
from recovery.estimators.integration.variance_mixture.mixing import (
    compute_gamma_constant,
    compute_log_prior,
    compute_w,
)

# The minimum of d. At 0 the density's support would be bounded on one side.
MIN_NORMAL_VARIANCE = 1e-7
# Below this s, the cusp of GAL is of too high an order to affect the quadrature.
MIN_CUSP_S = 0.3
_LAGRANGE = np.linalg.inv(np.vander(np.arange(-2, 4), increasing=True))


class DensityTable(NamedTuple):
    """A piecewise quintic in asinh((e - `cusp`) / `width`), for |e| up to `half_width`.

    `cells` has shape (cells, powers, 4): the log density, and its derivatives in e, in s, and in
    the angle whose cosine is c. `information_scale` is 1 for a normal density. It is a proxy for
    the Fisher information, which is infinite at a cusp.
    """

    cells: Array
    cusp: float
    width: float
    grid_start: float
    inverse_step: float
    half_width: float
    has_cusp: bool
    information_scale: float


def tabulate_density(
    is_gamma: bool, s: float, cosine: float, sine: float, spacing: float
) -> DensityTable:
    variance_floor = MIN_NORMAL_VARIANCE * math.exp(-(sine**2) / (2 * MIN_NORMAL_VARIANCE))
    c, d = cosine * math.sqrt(1 - variance_floor), sine**2 + variance_floor * cosine**2
    dc_dangle = (
        sine
        * (cosine**2 * variance_floor / (2 * MIN_NORMAL_VARIANCE) + variance_floor - 1)
        / math.sqrt(1 - variance_floor)
    )
    abs_s = max(abs(s), 1e-3)
    cusp = -c / math.copysign(abs_s, s)
    half_width = 30 + 300 * abs_s
    has_cusp = is_gamma and abs_s > MIN_CUSP_S
    width = 1e-10 if has_cusp else (d / 2 if is_gamma else math.sqrt(d)) / abs_s
    first, last = (math.asinh((end - cusp) / width) for end in (-half_width, half_width))
    cell_count = math.ceil((last - first) / (0.04 * spacing * min(abs_s, 1) ** (1 / 3)))
    step = (last - first) / cell_count
    grid = first + step * np.arange(-2, cell_count + 4)
    node_values = compute_log_density(cusp + width * np.sinh(grid), is_gamma, s, c, d)
    node_values[:, 3] = dc_dangle * (node_values[:, 3] - 2 * c * node_values[:, 4])
    cells = _LAGRANGE @ sliding_window_view(node_values[:, :4], 6, axis=0).transpose(0, 2, 1)
    squared_density_integral = np.exp(2 * node_values[:, 0]) @ np.cosh(grid) * width * step
    information_scale = min(max(4 * math.pi * squared_density_integral**2, 1.0), 1e3)
    return DensityTable(
        cells, cusp, width, first, 1 / step, half_width, has_cusp, information_scale
    )


@inlined
def interpolate_log_density(table: DensityTable, e: float) -> tuple[float, float, float, float]:
    """Return the four tabulated values at `e`. The tails are extrapolated log-linearly."""
    clipped = min(max(e, -table.half_width), table.half_width)
    y = (clipped - table.cusp) / table.width
    asinh = math.copysign(math.log(abs(y) + math.sqrt(y * y + 1)), y)
    grid_coordinate = (asinh - table.grid_start) * table.inverse_step
    cell = np.uintp(grid_coordinate if grid_coordinate > 0 else 0.0)
    u, cells = grid_coordinate - cell, table.cells
    log_density = e_gradient = s_gradient = angle_gradient = 0.0
    for power in range(5, -1, -1):
        log_density = log_density * u + cells[cell, power, 0]
        e_gradient = e_gradient * u + cells[cell, power, 1]
        s_gradient = s_gradient * u + cells[cell, power, 2]
        angle_gradient = angle_gradient * u + cells[cell, power, 3]
    return log_density + e_gradient * (e - clipped), e_gradient, s_gradient, angle_gradient


@compiled
def compute_log_density(points: Array, is_gamma: bool, s: float, c: float, d: float) -> Array:
    """Return, for each point, the log density and its derivatives in e, s, c and d."""
    results = np.empty((len(points), 5))
    constant, constant_derivative = compute_gamma_constant(s) if is_gamma else (0.0, 0.0)
    for k, e in enumerate(points):
        # Given e, V is generalised inverse Gaussian, and its log density is concave in t.
        x = c + s * e
        chi, psi = (x * x + (0 if is_gamma else d) + 1e-200) / d, (c * c + d + is_gamma * d) / d
        order = 1 - s * s / 2 if is_gamma else -s * s
        root = math.sqrt(order**2 + chi * psi)
        v_mode = (root + order) / psi if order > 0 else chi / (root - order)
        mode = math.log(v_mode) / s if abs(s) > 1e-8 else c * e
        step = 0.55 / math.sqrt(root + 2 * s * s)
        mass = mode_log_weight = e_gradient = s_gradient = c_gradient = d_gradient = 0.0
        for direction in range(2):
            signed_step = step if direction == 0 else -step
            v_factor = math.exp(s * signed_step)
            w_increment = compute_w(s, signed_step)
            t = mode + direction * signed_step
            v, w = math.exp(s * t), compute_w(s, t)
            while True:
                residual = e - c * w if v > 0.5 else (x - c * v) / s
                score = residual / (v * d)
                log_prior, prior_derivative, dw_ds = compute_log_prior(is_gamma, s, t, w, v)
                log_weight = log_prior - 0.5 * (residual * score + s * t)
                mode_log_weight = mode_log_weight if mass else log_weight
                weight = math.exp(log_weight - mode_log_weight)
                if not 1e-15 < weight < 1e100:
                    break
                log_variance_score = 0.5 * (residual * score - 1)
                mass += weight
                e_gradient -= weight * score
                s_gradient += weight * (
                    prior_derivative + c * score * dw_ds + log_variance_score * t
                )
                c_gradient += weight * score * w
                d_gradient += weight * log_variance_score / d
                t, w, v = t + signed_step, w + v * w_increment, v * v_factor
        results[k, 0] = (
            mode_log_weight + constant + math.log(mass * step / (2 * math.pi * math.sqrt(d)))
        )
        results[k, 1], results[k, 2] = e_gradient / mass, s_gradient / mass + constant_derivative
        results[k, 3], results[k, 4] = c_gradient / mass, d_gradient / mass
    return results
