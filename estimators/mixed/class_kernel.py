"""The compiled loops of the sum over latent classes."""

import math

import numpy as np

from recovery.estimators.core.compiled import compiled, unsigned
from recovery.estimators.core.likelihood import Array


@compiled
def expand_class_rows(rows: Array, shifts: Array, scales: Array) -> Array:
    """Map `rows` [r, A, C, rest] to each class's [r - C shifts, A scales, rest]."""
    (class_count, m), q = shifts.shape, scales.shape[1]
    result = np.empty((class_count, len(rows), rows.shape[1] - m))
    for c in range(class_count):
        for j in range(result.shape[2]):
            source, factor = (j if j <= q else j + m), (scales[c, j - 1] if 0 < j <= q else 1.0)
            for row in range(len(rows)):
                result[c, row, j] = rows[row, unsigned(source)] * factor
        for j in range(1 + q, 1 + q + m):
            shift = shifts[c, j - 1 - q]
            for row in range(len(rows)):
                result[c, row, 0] -= rows[row, unsigned(j)] * shift
    return result


@compiled
def compute_posteriors(logliks: Array, prior: Array, pattern: Array) -> tuple[Array, Array, Array]:
    """Return each subject's log-likelihood and posterior, and the expected counts by `pattern`."""
    class_count, n = logliks.shape
    totals, posterior, counts = np.empty(n), np.empty((class_count, n)), np.zeros(prior.shape)
    for subject in range(n):
        maximum, total, column = -math.inf, 0.0, unsigned(pattern[subject])
        for c in range(class_count):
            maximum = max(maximum, logliks[c, subject])
        for c in range(class_count):
            difference = logliks[c, subject] - maximum
            ratio = math.exp(difference) if difference else 1.0
            posterior[c, subject] = (prior[c, column] + 1e-300) * ratio
            total += posterior[c, subject]
        for c in range(class_count):
            posterior[c, subject] /= total
            counts[c, column] += posterior[c, subject]
        totals[subject] = maximum + math.log(total)
    return totals, posterior, counts


@compiled
def sum_class_gradients(
    gradients: Array, posterior: Array, subjects: Array, shifts: Array, scales: Array
) -> Array:
    """Return the gradient in the input of `expand_class_rows`.

    It multiplies the classes' `gradients` by the `posterior` in place.
    """
    (class_count, n, width), m, q = gradients.shape, shifts.shape[1], scales.shape[1]
    result = np.zeros((n, width + m))
    for c in range(class_count):
        for j in range(width):
            target, factor = (j if j <= q else j + m), (scales[c, j - 1] if 0 < j <= q else 1.0)
            for row in range(n):
                gradients[c, row, j] *= posterior[c, unsigned(subjects[row])]
                result[row, unsigned(target)] += gradients[c, row, j] * factor
        for j in range(1 + q, 1 + q + m):
            shift = shifts[c, j - 1 - q]
            for row in range(n):
                result[row, unsigned(j)] -= gradients[c, row, 0] * shift
    return result
