"""Boundary diagnostics of statsmodels' MixedLM, shared by its adapter and its comparator."""

from copy import deepcopy
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize


def is_at_mixed_maximum(result: Any) -> bool:
    """MixedLM's gradient test can fail at a maximum on the boundary, so search for a higher one."""
    model = result.model
    start = result.params_object.get_packed(use_sqrt=model.use_sqrt, has_fe=False)
    try:
        optimum = minimize(lambda packed: -model.loglike(packed), start, method="Nelder-Mead")
    except np.linalg.LinAlgError:
        return False
    return bool(abs(optimum.fun + result.llf) < 1e-2)


def has_singular_covariance(result: Any) -> bool:
    """MixedLM stops short of the boundary, so test whether the likelihood rises towards it."""
    model, estimate = result.model, result.params_object
    if not np.isfinite(result.params).all():
        return False
    candidates = []
    if model.k_re:
        scales = np.sqrt(np.mean(np.square(model.exog_re), axis=0))
        eigenvalues, eigenvectors = np.linalg.eigh(estimate.cov_re * np.outer(scales, scales))
        direction = eigenvectors[:, 0] / scales
        candidate = deepcopy(estimate)
        candidate.cov_re = estimate.cov_re - eigenvalues[0] / 2 * np.outer(direction, direction)
        candidates.append((eigenvalues[0], candidate))
    for index, matrices in enumerate(model.exog_vc.mats):
        mean_square = sum((matrix**2).sum() for matrix in matrices) / model.n_totobs
        candidate = deepcopy(estimate)
        candidate.vcomp[index] /= 2
        candidates.append((estimate.vcomp[index] * mean_square, candidate))
    return any(
        ratio < 1e-6 or (ratio < 1e-2 and model.loglike(candidate) >= model.loglike(estimate))
        for ratio, candidate in candidates
    )
