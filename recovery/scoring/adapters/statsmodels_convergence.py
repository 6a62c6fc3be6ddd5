"""Whether a statsmodels fit converged, from its flags or else from its iterates or gradient."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recovery.scoring.adapters.separation import Array
from recovery.scoring.adapters.statsmodels_classes import is_instance

#: The largest distance to the optimum, in standard errors, of a fit that has no convergence flag.
DISTANCE_TOLERANCE = 1e-2
#: The same for the last step of reweighted least squares, which converges only linearly.
STEP_TOLERANCE = 1e-3


def has_converged(result: Any, has_warning: bool) -> bool:
    """`has_warning` says that some model in this fit, maybe another one, warned of convergence."""
    unwrapped = getattr(result, "_results", result)
    model = getattr(unwrapped, "model", None)
    if not _read_flags(result, model):
        return False
    if is_instance(unwrapped, "MIResults"):  # It discards the fits that it pools.
        return not has_warning
    if is_instance(unwrapped, "RLMResults"):
        return _has_robust_fit_converged(unwrapped)
    if is_instance(unwrapped, "QuantRegResults"):
        step = _get_last_step([1, *unwrapped.history["params"]])
        at_limit = has_warning or unwrapped.iterations == 1000
        return bool(step.max() <= 1e-6) or (not at_limit and _is_small(step, unwrapped))
    if is_instance(unwrapped, "QIFResults"):
        history = unwrapped.fit_history
        # The loop records no step when the gradient satisfies its tolerance.
        if len(history["stepnorm"]) < len(history["gradnorm"]):
            return True
        return bool(history["stepnorm"]) and _is_small(history["stepnorm"][-1], unwrapped)
    if is_instance(unwrapped, "PHRegResults", "ConditionalResults"):
        return _is_at_maximum(unwrapped, 1e-6 if has_warning else DISTANCE_TOLERANCE)
    if is_instance(unwrapped, "GMMResults"):
        return _is_small(_compute_gmm_step(unwrapped), unwrapped, DISTANCE_TOLERANCE)
    if is_instance(unwrapped, "MixedLMResults"):
        # At an exactly singular covariance the likelihood can overflow and end the optimisation.
        return bool(unwrapped.llf != np.inf)
    return True


def _read_flags(result: Any, model: Any) -> bool:
    """Some flags are set on the wrapper only, and HurdleCountModel's is a list."""
    flag = getattr(result, "converged", None)
    if is_instance(model, "GLSAR") and flag is False:
        # The default of three iterations seldom satisfies its own relative tolerance.
        iterates = result.history["params"]
        return len(iterates) > 1 and _is_small(_get_last_step(iterates), result, DISTANCE_TOLERANCE)
    flags = [flag]
    details = getattr(result, "fit_details", None)
    reports = [getattr(result, name, None) for name in ("mle_retvals", "optim_retvals")]
    if isinstance(details, Mapping):  # ARIMA's other estimators.
        reports += [details, details.get("minimize_results")]
    for report in reports:
        if isinstance(report, Mapping):
            flags += [report.get("converged"), report.get("success")]
            if "iter" in report and "llf" in report:
                flags.append(_has_em_converged(report, result.mle_settings))
    return all(flag is None or np.all(flag) for flag in flags)


def _has_em_converged(report: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    if report["iter"] < settings["maxiter"]:
        return True
    iterates = report["llf"][: report["iter"]]
    return len(iterates) > 1 and bool(
        _get_last_step(iterates) <= settings["tolerance"] * np.abs(iterates[-2:]).mean()
    )


def _has_robust_fit_converged(result: Any) -> bool:
    """RLM stores neither `tol` nor `maxiter`, whose defaults are 1e-8 and 50."""
    history, criterion = result.fit_history, result.fit_options["conv"]
    key = {"dev": "deviance", "coefs": "params"}.get(criterion, criterion)
    if _get_last_step(history[key]).max() <= 1e-8:
        return True
    return history["iteration"] != 50 and _is_small(_get_last_step(history["params"]), result)


def _is_at_maximum(result: Any, tolerance: float) -> bool:
    """Compare the Newton decrement, the distance to the maximum in SEs, with `tolerance`."""
    params = result.params
    # A refit after penalised selection maximises over the selected coefficients only.
    free = (params != 0) | (not getattr(result, "regularized", False))
    score = result.model.score(params)[free]
    information = -np.atleast_2d(result.model.hessian(params))[np.ix_(free, free)]
    try:
        return bool(abs(score @ np.linalg.solve(information, score)) <= tolerance**2)
    except np.linalg.LinAlgError:
        return False


def _compute_gmm_step(result: Any) -> Array:
    """Return the Gauss-Newton step of the GMM objective at the final weights."""
    model, params, weights = result.model, result.params, result.weights
    jacobian = model.gradient_momcond(params)
    is_continuously_updated = weights is getattr(model, "_weights_cu", None)
    gradient = (
        np.ravel(model.score_cu(params)) / 2
        if is_continuously_updated
        else jacobian.T @ weights @ model.momcond_mean(params)
    )
    try:
        return np.linalg.solve(jacobian.T @ weights @ jacobian, gradient)
    except np.linalg.LinAlgError:
        return np.full(len(params), np.inf)


def _get_last_step(iterates: Any) -> Array:
    return np.abs(np.asarray(iterates[-1]) - np.asarray(iterates[-2]))


def _is_small(step: Array, result: Any, tolerance: float = STEP_TOLERANCE) -> bool:
    return bool(np.all(np.abs(step) <= tolerance * np.asarray(result.bse)))
