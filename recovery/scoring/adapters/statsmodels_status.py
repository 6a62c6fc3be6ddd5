"""The status of a statsmodels fit: rank deficiency, separation, convergence and boundaries."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any
from warnings import WarningMessage

import numpy as np

from recovery.contracts.mixed_lm_diagnostics import has_singular_covariance, is_at_mixed_maximum
from recovery.scoring.adapters import separation
from recovery.scoring.adapters.separation import Array
from recovery.scoring.adapters.statsmodels_classes import is_instance
from recovery.scoring.adapters.statsmodels_convergence import has_converged

#: A dispersion or a zero-inflation probability below this is on the boundary.
BOUNDARY_TOLERANCE = 1e-4

_CONVERGENCE_WARNINGS = ("ConvergenceWarning", "IterationLimitWarning", "PerfectSeparationWarning")
_PENALISED_RESULTS = (
    "RegularizedResults",
    "TheilRegressionResults",
    "BayesMixedGLMResults",
    "L1BinaryResults",
    "L1CountResults",
    "L1MultinomialResults",
    "L1HurdleCountResults",
)
_NEGATIVE_BINOMIAL_RESULTS = (
    "NegativeBinomialResults",
    "ZeroInflatedNegativeBinomialResults",
    "TruncatedNegativeBinomialResults",
)


def get_status(result: Any, caught_warnings: Sequence[WarningMessage]) -> tuple[str, str]:
    """Return the status and its message."""
    # A constrained result is a template: the fit is that of the reparameterised model.
    result = getattr(result, "results_constrained", result)
    unwrapped = getattr(result, "_results", result)
    if is_instance(unwrapped, "MICEResults"):
        for analysis in unwrapped.model.results_list:
            status, message = get_status(analysis, caught_warnings)
            if status != "ok":
                return status, f"In an imputed data set: {message}"
        return "ok", ""
    if cause := _find_unidentified(unwrapped):
        return "not_converged", cause
    has_warning = any(is_instance(each.message, *_CONVERGENCE_WARNINGS) for each in caught_warnings)
    boundary_message = _find_boundary(unwrapped)
    is_singular = boundary_message and is_instance(unwrapped, "MixedLMResults")
    if not (has_converged(result, has_warning) or (is_singular and is_at_mixed_maximum(unwrapped))):
        return "not_converged", "The statsmodels fit did not converge."
    return ("boundary", boundary_message) if boundary_message else ("ok", "")


def _find_unidentified(result: Any) -> str | None:
    """Return the reason why the estimate is not unique and finite, if there is one."""
    model: Any = getattr(result, "model", None)
    if (
        not is_instance(model, "Model")
        or is_instance(result, *_PENALISED_RESULTS)
        or (is_instance(model, "PenalizedMixin") and not is_instance(model, "GLMGam"))
    ):
        return None
    if _is_rank_deficient(result, model):
        return (
            "The design matrix is rank-deficient, so the coefficients are not identified. Remove "
            "collinear terms and empty levels."
        )
    if any(map(separation.is_separated, _build_constraints(result, model))):
        return "The data show separation, so some coefficient has no finite estimate."
    if is_instance(model, "MNLogit") and _has_category_gap(model):
        return "A response category is absent, which changes the numbering of the equations."
    return None


def _get_design(result: Any, model: Any) -> Array | None:
    """Return the columns whose coefficients are estimated without a penalty."""
    if is_instance(model, "AutoReg"):
        return model._x
    if is_instance(result, "VARResults"):
        return result.endog_lagged
    # A GMM model's `exog` is arbitrary data for its moment conditions.
    if getattr(model, "exog", None) is None or is_instance(model, "GMM"):
        return None
    design = np.asarray(model.exog, float).reshape(len(model.exog), -1)
    if is_instance(model, "GLMGam"):
        return design[:, : model.k_exog_linear] if np.any(model.alpha) else design
    return design[:, result.params != 0] if getattr(result, "regularized", False) else design


def _get_weighted_rows(model: Any) -> Any:
    if is_instance(model, "GEE") and model.weights is not None:
        return model.weights > 0
    if is_instance(model, "GLM"):
        return model.freq_weights * model.var_weights > 0
    return slice(None)


def _is_rank_deficient(result: Any, model: Any) -> bool:
    singular_values = getattr(model, "wexog_singular_values", None)
    if singular_values is not None and not getattr(result, "regularized", False):
        if model.rank < model.wexog.shape[1]:
            return True
        is_well_conditioned = singular_values[-1] > 1e-7 * singular_values[0]
        return not is_well_conditioned and separation.is_rank_deficient(model.wexog)
    design = _get_design(result, model)
    if design is None or not np.isfinite(design).all():
        return False
    if is_instance(model, "PHReg", "_ConditionalModel"):  # Each stratum has an implicit intercept.
        design = np.vstack([design[rows] - design[rows[0]] for rows in _get_strata(model)])
    elif is_instance(model, "IV2SLS"):
        design = separation.compute_column_basis(model.instrument).T @ design
    designs = [design[_get_weighted_rows(model)]]
    if is_instance(model, "GenericZeroInflated"):
        designs.append(model.exog_infl)
    elif is_instance(model, "BetaModel"):
        designs.append(np.asarray(model.exog_precision))
    elif is_instance(model, "HurdleCountModel"):
        designs.append(design[model.endog > 0])
    return any(map(separation.is_rank_deficient, designs))


def _get_strata(model: Any) -> list[Array]:
    """Return the row indices of each stratum that contributes to the likelihood."""
    is_cox = is_instance(model, "PHReg")
    labels = model.strata if is_cox else model.groups
    if labels is None:
        return [np.arange(len(model.endog))]
    codes = np.unique(np.asarray(labels), return_inverse=True)[1]
    strata = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    informative = [
        rows
        for rows in strata
        if (model.status[rows].any() if is_cox else np.ptp(model.endog[rows]))
    ]
    return informative or strata


def _build_constraints(result: Any, model: Any) -> Iterator[Array]:
    """Yield a constraint matrix for each part of the model that separation can affect."""
    if is_instance(model, "RegressionModel"):
        return
    design, response = _get_design(result, model), model.endog
    if design is None or not design.size or not np.isfinite(design).all():
        return
    if is_instance(model, "NominalGEE"):
        labels, codes = np.unique(np.ravel(model.endog_orig), return_inverse=True)
        design = np.asarray(model.exog_orig, float)
        yield separation.build_multinomial_constraints(design, codes, len(labels))
    elif is_instance(model, "GLM", "QIF"):
        rows, family = _get_weighted_rows(model), model.family
        if is_instance(family, "Binomial") and is_instance(family.link, "Logit"):
            # Probit, CLogLog and the other distribution functions are subclasses of Logit.
            yield separation.build_binomial_constraints(design[rows], response[rows])
        elif is_instance(family.link, "Log") and not is_instance(family, "Gaussian"):
            yield separation.build_count_constraints(design[rows], response[rows])
    elif is_instance(model, "MNLogit"):
        yield separation.build_multinomial_constraints(design, response, model.J)
    elif is_instance(model, "BinaryModel"):
        yield separation.build_binomial_constraints(design, response)
    elif is_instance(model, "OrderedModel"):
        yield separation.build_ordinal_constraints(design, response, model.k_levels)
    elif is_instance(model, "HurdleCountModel"):
        yield separation.build_binomial_constraints(design, response > 0)
        yield separation.build_count_constraints(design[response > 0], response[response > 0], 1)
    elif is_instance(model, "TruncatedLFGeneric"):
        yield separation.build_count_constraints(design, response, model.truncation + 1)
    elif is_instance(model, "CountModel", "PoissonGMLE"):
        yield separation.build_count_constraints(design, response)
        if is_instance(model, "GenericZeroInflated"):
            yield separation.build_binomial_constraints(model.exog_infl, response == 0)
    elif is_instance(model, "PHReg", "ConditionalLogit", "ConditionalPoisson"):
        yield np.vstack([_build_stratum(model, design, rows) for rows in _get_strata(model)])
    elif is_instance(model, "ConditionalMNLogit"):
        yield np.vstack([_build_exchanges(model, design, rows) for rows in _get_strata(model)])


def _build_stratum(model: Any, design: Array, rows: Array) -> Array:
    design, response = design[rows], model.endog[rows]
    if is_instance(model, "PHReg"):
        entries = np.zeros(len(rows)) if model.entry is None else model.entry[rows]
        return separation.build_cox_constraints(design, response, model.status[rows] == 1, entries)
    others = design[response == 0] if is_instance(model, "ConditionalLogit") else design
    return separation.build_pair_constraints(design[response > 0], others)


def _build_exchanges(model: Any, design: Array, rows: Array) -> Array:
    """Compare a group's categories with each of their permutations, as its likelihood does."""
    indicators = np.eye(model.k_cat)[model.endog[rows], 1:]
    orders = np.array(list(permutations(range(len(rows)))))
    differences = design[rows].T @ (indicators - indicators[orders])
    return differences.reshape(len(orders), -1)


def _has_category_gap(model: Any) -> bool:
    """Test whether the response is coded by consecutive integers with one of them absent."""
    response = np.asarray(model.data.orig_endog)
    if response.dtype.kind not in "iuf" or response.size != len(response):
        return False
    differences = np.diff(np.unique(response))
    return bool(differences.min(initial=np.inf) == 1 and differences.max(initial=0) == 2)


def _find_boundary(result: Any) -> str | None:
    if is_instance(result, "MixedLMResults") and has_singular_covariance(result):
        return "The covariance of the random effects is singular."
    if (
        is_instance(result, *_NEGATIVE_BINOMIAL_RESULTS)
        and result.model.exog_names[-1] == "alpha"
        and not is_instance(result, "GeneralizedPoissonResults")
        and result.params[-1] < BOUNDARY_TOLERANCE
    ):
        return "The dispersion alpha is 0."
    if is_instance(result, "ZeroInflatedResults"):
        probabilities = 1 - result.model.predict(result.params, which="prob-main")
        if probabilities.max() < BOUNDARY_TOLERANCE:
            return "The zero-inflation probability is 0."
    return None
