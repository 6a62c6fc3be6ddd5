"""The maps between the predictor's coordinates, its coefficients and its reported values."""

import cmath
import math

import numpy as np

from recovery.estimators.core.compiled import compiled
from recovery.estimators.core.likelihood import Array


@compiled
def compute_coefficients(
    values: Array, reference_weights: Array, weight_map: Array, root_map: Array, columns: Array
) -> tuple[Array, Array]:
    """Return each component's weight, and the coefficients of its column in the rows [r, A].

    `columns` are the components' column indices.
    """
    q, p = len(root_map), columns[-1] - len(root_map)
    weights, matrix = np.empty((len(columns), 1)), np.zeros((len(columns), 1 + q))
    for a in range(len(columns)):
        weights[a, 0] = reference_weights[a]
        for k in range(p, len(values)):
            weights[a, 0] += weight_map[a, k] * values[k]
        if columns[a] < p:
            matrix[a, 0] = -values[columns[a]]
        elif columns[a] < p + q:
            for j in range(q):
                for k in range(p, len(values)):
                    matrix[a, 1 + j] += root_map[columns[a] - p, j, k] * values[k]
    matrix[-1, 0] = 1.0
    return weights, matrix


@compiled
def backpropagate_coefficients(
    products: Array,
    weights: Array,
    matrix: Array,
    weight_map: Array,
    root_map: Array,
    columns: Array,
) -> Array:
    """Return each unit's gradient from its `products`, the gradient in `weights * matrix`."""
    q, p, size = len(root_map), columns[-1] - len(root_map), weight_map.shape[1]
    gradient = np.zeros((len(products), size))
    for unit in range(len(products)):
        for a in range(len(columns) - 1):
            weight_gradient = 0.0
            if columns[a] < p:
                weight_gradient = products[unit, a, 0] * matrix[a, 0]
                gradient[unit, columns[a]] -= products[unit, a, 0] * weights[a, 0]
            else:
                for j in range(q):
                    weight_gradient += products[unit, a, 1 + j] * matrix[a, 1 + j]
                    root_gradient = products[unit, a, 1 + j] * weights[a, 0]
                    for k in range(p, size):
                        gradient[unit, k] += root_gradient * root_map[columns[a] - p, j, k]
            for k in range(p, size):
                gradient[unit, k] += weight_gradient * weight_map[a, k]
    return gradient


@compiled
def compute_user_roots(points: Array, user_root_map: Array, units: Array) -> Array:
    """Return the covariance factor at each of the complex `points`, with rows times `units`."""
    q, _, size = user_root_map.shape
    roots = np.zeros((len(points), q, q), np.complex128)
    for i in range(q):
        for j in range(q):
            for k in range(size):
                if user_root_map[i, j, k]:
                    for point in range(len(points)):
                        term = user_root_map[i, j, k] * points[point, k]
                        roots[point, i, j] += term * units[point, i]
    return roots


@compiled
def compute_covariance_parameters(roots: Array, block_bounds: Array) -> Array:
    """Return each block's variances, and then the covariance and correlation of each pair."""
    size = 0
    for block in range(len(block_bounds) - 1):
        size += (block_bounds[block + 1] - block_bounds[block]) ** 2
    values = np.zeros((len(roots), size), np.complex128)
    for point in range(len(roots)):
        index = 0
        for block in range(len(block_bounds) - 1):
            first, last = block_bounds[block], block_bounds[block + 1]
            offset, index = index - first, index + last - first
            for i in range(first, last):
                for k in range(first, last):
                    values[point, offset + i] += roots[point, i, k] * roots[point, i, k]
            for i in range(first, last):
                for j in range(i + 1, last):
                    for k in range(first, last):
                        values[point, index] += roots[point, i, k] * roots[point, j, k]
                    scale = cmath.sqrt(values[point, offset + i] * values[point, offset + j])
                    ratio = values[point, index] / scale if abs(scale) > 0 else complex(math.nan, 0)
                    clipped = math.copysign(1.0, ratio.real) if abs(ratio.real) > 1 else ratio.real
                    values[point, index + 1] = complex(clipped, ratio.imag)
                    index += 2
    return values
