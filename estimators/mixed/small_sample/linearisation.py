"""The columns and residuals of the linear mixed model that approximates a fit near its maximum."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recovery.estimators.core.compiled import compiled
from recovery.estimators.core.likelihood import Array
from recovery.estimators.families.linked import compute_row_terms
from recovery.estimators.families.rows import IS_LOG_CONCAVE, NORMAL_CODE
from recovery.estimators.mixed.likelihood import ForwardPass, MixedLikelihood
from recovery.estimators.mixed.posterior import predict_effects_by_row
from recovery.estimators.residuals.covariance import LevelVariances, ResidualCovariance

#: The minimum weight of a discrete row, which is 0 under separation.
_MIN_WEIGHT = 1e-10
#: The weight of a row with negative curvature, relative to its magnitude.
_MIN_RELATIVE_WEIGHT = 0.01


class LinearRows(NamedTuple):
    """Sorted rows before the residual covariance is applied.

    `fixed` has a column for each fixed effect and each free loading, the first coordinates of
    theta. `random` has one for each random effect. All are multiplied by `weights`.
    """

    fixed: Array
    random: Array
    residuals: Array
    weights: Array | float = 1.0


def linearise_rows(likelihood: MixedLikelihood, forward: ForwardPass) -> LinearRows:
    """Expand the predictor around the posterior means of the effects.

    Discrete rows get the weights and the working residuals of iteratively reweighted least squares.
    """
    data, predictor, p = likelihood.data, likelihood.blocks.predictor, likelihood.data.columns.p
    weights, matrix = forward.coefficients
    columns = data.columns.combine_components(weights[:, 0])
    fixed, random, residuals = columns[:, :p], columns[:, p:-1], forward.rows[:, 0]
    if predictor.covariance_start == p and not data.is_discrete:
        return LinearRows(fixed, random, residuals)

    integral, posterior = likelihood.integrate(forward)
    effects = predict_effects_by_row(data, forward.whitened.rows, integral.row_gradient[:, 0])
    if likelihood.scales is not None:
        fixed = fixed * likelihood.scales[:p]
    loading_columns = []
    for step in np.eye(len(forward.parts.predictor))[p : predictor.covariance_start]:
        change = predictor.compute_coefficients(forward.parts.predictor + step).weights - weights
        rows = data.columns.components.dot(change * matrix)
        loading_columns.append(np.vecdot(rows[:, 1:], effects) - rows[:, 0])
    fixed = np.column_stack([fixed, *loading_columns])
    if not data.is_discrete:
        return LinearRows(fixed, random, residuals)

    rows = forward.integrand.rows
    if posterior:  # Each subject is put in its modal class.
        classes = posterior.probabilities.argmax(axis=0)[data.groups.unit_codes]
        rows = rows[classes * len(classes) + np.arange(len(classes))]
    predicted = np.vecdot(rows[:, 1:-2], effects)
    scores, curvatures = _differentiate_rows(data.families, rows[:, 0] - predicted, rows)
    if not (is_concave := IS_LOG_CONCAVE[data.families]).all():
        # Clipping alone would overstate the information, so the family keeps its total curvature.
        for code in np.unique(data.families[~is_concave]):
            observed = curvatures[data.families == code]
            ratio = observed.sum() / max(observed.clip(0).sum(), _MIN_WEIGHT)
            curvatures[data.families == code] = np.maximum(
                observed * max(ratio, 0.1), _MIN_RELATIVE_WEIGHT * np.abs(observed)
            )
    roots = np.sqrt(curvatures.clip(_MIN_WEIGHT))
    residuals = (roots * predicted - scores / roots) / forward.whitened.state.by_row
    roots = roots[:, None]
    return LinearRows(fixed * roots, random * roots, residuals, roots)


def build_working_covariance(likelihood: MixedLikelihood) -> ResidualCovariance:
    """Return the residual covariance in which censored rows, like exact ones, have a density."""
    data, residuals = likelihood.data, likelihood.blocks.residuals
    if not (data.settings.censoring and isinstance(residuals, LevelVariances)):
        return residuals
    is_normal = data.rows.families[data.groups.order] == NORMAL_CODE
    return replace(residuals, levels=data.levels.replace_densities(is_normal))


@compiled
def _differentiate_rows(families: Array, residuals: Array, rows: Array) -> tuple[Array, Array]:
    """Return each log density's derivative in its residual, and minus its second derivative."""
    scores, curvatures = np.empty(len(rows)), np.empty(len(rows))
    for row in range(len(rows)):
        _, scores[row], curvatures[row], _, _ = compute_row_terms(
            families[row], (residuals[row], rows[row, -2], rows[row, -1])
        )
    return scores, curvatures
