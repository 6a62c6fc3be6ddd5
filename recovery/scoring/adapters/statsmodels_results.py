"""The names, estimates and inference of a statsmodels result."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from warnings import WarningMessage

import numpy as np
lazy import pandas as pd
lazy from scipy.special import ndtr, ndtri

from recovery.contracts import Estimates, RecoveryError
from recovery.scoring.adapters.separation import Array
from recovery.scoring.adapters.statsmodels_classes import is_from_statsmodels, is_instance
from recovery.scoring.adapters.statsmodels_status import get_status

#: Arrays in the order of the names, keyed by the argument of `Estimates`.
Columns = dict[str, Array]

_SUPPORTED_RESULTS = (
    "LikelihoodModelResults",
    "RegularizedResults",
    "BayesMixedGLMResults",
    "VARResults",
    "ThetaModelResults",
)
# Subclasses of supported results whose `params` are not the coefficients that they report.
_UNSUPPORTED_RESULTS = ("SVARResults", "OriginResults", "_MultivariateOLSResults")
# What statsmodels raises for a statistic that a result does not have.
_UNAVAILABLE = (AttributeError, KeyError, NotImplementedError, TypeError, ValueError)
_REMEDY = "Return recovery.Estimates(values, se) with the parameters to score, by name."


def read_result(result: Any, level: float, caught_warnings: Sequence[WarningMessage]) -> Estimates:
    """Read a statsmodels result, or another object with the same attributes and named `params`."""
    # The unwrapped result gives the same numbers without building pandas objects.
    unwrapped = getattr(result, "_results", result)
    if is_from_statsmodels(unwrapped) and (
        not is_instance(unwrapped, *_SUPPORTED_RESULTS)
        or is_instance(unwrapped, *_UNSUPPORTED_RESULTS)
    ):
        raise RecoveryError(
            f"statsmodels' {type(unwrapped).__name__} is not a supported result. {_REMEDY}"
        )
    names = _get_names(result, unwrapped)
    with np.errstate(all="ignore"):
        columns, covariance = _read_columns(unwrapped, len(names), level)
        status, message = get_status(result, caught_warnings)
        statistics = _read_statistics(unwrapped)
    fields: dict[str, Any] = {
        field: dict(zip(names, column.tolist(), strict=True)) for field, column in columns.items()
    }
    if is_instance(unwrapped, "MixedLMResults"):
        _rescale_variances(fields, names[len(unwrapped.fe_params) :], unwrapped.scale)
    if covariance is not None:
        fields["covariance"] = pd.DataFrame(covariance, names, names)
    return Estimates(**fields, figures=statistics, status=status, message=message)


def _get_names(result: Any, unwrapped: Any) -> list[str]:
    """With several equations, as in MNLogit, names are `equation:term`, equation by equation."""
    model = getattr(unwrapped, "model", None)
    shape = np.shape(unwrapped.params)
    terms: Any
    if is_instance(unwrapped, "BayesMixedGLMResults"):
        terms = [*unwrapped.model.fep_names, *unwrapped.model.vcp_names]
        shape = (len(terms),)  # The remaining `params` are predicted random effects.
    elif is_instance(unwrapped, "MICEResults"):
        terms = _get_imputation_names(unwrapped)
    elif is_instance(unwrapped, "ETSResults"):
        terms = unwrapped.param_names
    elif is_instance(model, "Model") and is_instance(unwrapped, "Results", "VARResults"):
        terms = unwrapped.model.data.param_names
    else:
        terms = getattr(result.params, "index", None)
        if callable(terms) or (terms is not None and terms.dtype.kind in "iuf"):
            terms = None
    if terms is None or len(shape) not in (1, 2) or len(terms) != shape[0]:
        raise RecoveryError(
            f"The estimator returned {type(unwrapped).__name__}, whose params do not have a name "
            f"each. {_REMEDY}"
        )
    names = [str(term) for term in terms]
    if is_instance(model, "HurdleCountModel"):
        _validate_hurdle_names(names, model)
    if len(shape) == 2:
        equations = getattr(result.params, "columns", range(shape[1]))
        names = [f"{equation}:{term}" for equation in equations for term in names]
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise RecoveryError(
            f"{type(unwrapped).__name__} uses the name {duplicate!r} twice. {_REMEDY}"
        )
    return names


def _get_imputation_names(result: Any) -> list[str]:
    analysis = result.model.results_list[-1]
    if is_instance(analysis.model, "MixedLM", "OrderedModel"):
        raise RecoveryError(
            f"MICE pools the internal parameters of {type(analysis.model).__name__}, which are "
            f"not on their natural scale. {_REMEDY}"
        )
    return _get_names(analysis, analysis._results)


def _validate_hurdle_names(names: list[str], model: Any) -> None:
    """HurdleCountModel renames the columns to x1, x2, ..., which can be other columns' names."""
    columns = [str(column) for column in getattr(model.data.orig_exog, "columns", ())]
    count_names = [name for name in names if not name.startswith("zm_")]
    for column, name in zip(columns, count_names, strict=False):
        if name != column and name in columns:
            raise RecoveryError(
                f"HurdleCountModel reports the column {column!r} as {name!r}, which is another "
                "column's name. Reorder or rename the columns."
            )


def _read_columns(result: Any, parameter_count: int, level: float) -> tuple[Columns, Array | None]:
    """Return the columns, and the covariance unless `result.cov_params()` serves as it is."""
    values = _flatten(result.params)[:parameter_count]
    if is_instance(result, "RegressionResults") or not is_from_statsmodels(result):
        return {"values": values} | _read_inference(result, level), None
    covariance = _read_covariance(result, parameter_count)
    if is_instance(result, "OrderedResults"):
        values, jacobian = _transform_thresholds(values, result.model.k_levels - 1)
        covariance = None if covariance is None else jacobian @ covariance @ jacobian.T
    elif not (
        is_instance(result, "BayesMixedGLMResults", "VARResults", "ProcessMLEResults")
        or is_instance(result.model, "ConditionalMNLogit")
    ):
        return {"values": values} | _read_inference(result, level), covariance
    if covariance is None:
        return {"values": values}, None
    se = np.sqrt(covariance.diagonal())
    half_width = ndtri((1 + level) / 2) * se
    columns = {"values": values, "se": se, "lower": values - half_width}
    columns |= {"upper": values + half_width, "p_values": 2 * ndtr(-np.abs(values / se))}
    return columns, covariance


def _flatten(values: Any) -> Array:
    return np.ravel(values, order="F")


def _read_inference(result: Any, level: float) -> Columns:
    """Penalised fits and some others have no standard errors."""
    columns = {}
    with suppress(*_UNAVAILABLE):
        columns["se"] = se = _flatten(result.bse)
        limits = np.asarray(result.conf_int(alpha=1 - level)).reshape(len(se), 2)
        columns["lower"], columns["upper"] = limits.T
        columns["p_values"] = _flatten(result.pvalues)
    return columns


def _read_covariance(result: Any, parameter_count: int) -> Array | None:
    try:
        covariance = np.asarray(result.cov_params(), float)
    except _UNAVAILABLE:
        return None
    if covariance.ndim < 2:  # A variational posterior has only variances.
        covariance = np.diag(np.atleast_1d(covariance)[:parameter_count])
    if is_instance(result, "VARResults") or is_instance(result.model, "ConditionalMNLogit"):
        # These are ordered term by term. ConditionalMNLogit's own `bse` overlooks that.
        order = _flatten(np.arange(parameter_count).reshape(np.shape(result.params)))
        return covariance[np.ix_(order, order)]
    return covariance[:parameter_count, :parameter_count]


def _transform_thresholds(params: Array, threshold_count: int) -> tuple[Array, Array]:
    """Convert OrderedModel's log increments to thresholds, and return the Jacobian too."""
    start = len(params) - threshold_count
    increments = np.exp(params[start + 1 :])
    jacobian = np.eye(len(params))
    jacobian[start:, start:] = np.tri(threshold_count) * np.r_[1, increments]
    return np.r_[params[:start], np.cumsum(np.r_[params[start], increments])], jacobian


def _rescale_variances(fields: dict[str, Any], variance_names: list[str], scale: float) -> None:
    """MixedLM's `params` and their inference are for ratios to the residual variance `scale`."""
    for name in variance_names:
        fields["values"][name] *= scale
        for field in fields.keys() - {"values"}:
            del fields[field][name]
    fields["values"]["Scale"] = scale


def _read_statistics(result: Any) -> dict[str, float]:
    statistics = {}
    for name in ("llf", "aic", "bic", "nobs"):
        with suppress(*_UNAVAILABLE):
            attribute = "bic_llf" if name == "bic" and hasattr(result, "bic_llf") else name
            statistics[name] = float(getattr(result, attribute))
    return statistics
