"""The compiled BFGS update."""

import numpy as np

from recovery.estimators.core.compiled import compiled
from recovery.estimators.core.likelihood import Array


@compiled
def update_covariance(covariance: Array, step: Array, gradient_decrease: Array) -> Array:
    """Return the BFGS update of an inverse curvature, given the `gradient_decrease` over `step`."""
    size, curvature, quadratic = len(step), 0.0, 0.0
    product, result = np.zeros(size), np.empty((size, size))
    for j in range(size):
        for k in range(size):
            product[j] += covariance[j, k] * gradient_decrease[k]
        curvature += step[j] * gradient_decrease[j]
        quadratic += product[j] * gradient_decrease[j]
    for j in range(size):
        for k in range(size):
            result[j, k] = covariance[j, k]
            if curvature > 0:
                outer = (1 + quadratic / curvature) * step[j] * step[k]
                result[j, k] += (outer - step[j] * product[k] - product[j] * step[k]) / curvature
    return result
