"""A study's `derived` estimands: functions of parameters, and features of curves."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from recovery.contracts import Estimates, StudyError, TrueCurve
from recovery.contracts.validation import format_list, suggest_option
from recovery.measures import Array
from recovery.scoring.curves import EstimatedCurves, evaluate_true_curve
from recovery.scoring.derived_expressions import compile_derived, evaluate_derived
from recovery.scoring.draws import complete_row
from recovery.scoring.record import ParameterRow

DRAW_COUNT, GRID_POINT_COUNT = 4000, 501
CURVE_FEATURES = ("argmax", "argmin", "max", "min")
_METHODS = ("delta", "draws", *CURVE_FEATURES)


class DerivedEstimand(NamedTuple):
    """`text` is an expression if `method` is delta or draws, and otherwise a curve's name."""

    name: str
    text: str
    method: str


def parse_derived(config: Any) -> tuple[DerivedEstimand, ...]:
    """Validate `config`, a study's `derived` setting, and return its estimands."""
    if not isinstance(config, Mapping | None):
        raise StudyError(
            f"derived must give each estimand a name, as in {{ratio: a / b}}, not {config!r:.80}."
        )
    estimands = []
    for name, raw_entry in (config or {}).items():
        entry = raw_entry if isinstance(raw_entry, Mapping) else {"delta": raw_entry}
        if len(entry) != 1 or not all(
            key in _METHODS and isinstance(value, str) for key, value in entry.items()
        ):
            raise StudyError(
                f"derived.{name} must be an expression, or have one key of: "
                f"{format_list(_METHODS)}. It is {raw_entry!r:.80}."
            )
        [(method, text)] = entry.items()
        if method not in CURVE_FEATURES:
            compile_derived(text)
        estimands.append(DerivedEstimand(str(name), text, method))
    return tuple(estimands)


class DerivedEvaluator:
    """Computes the derived estimands of one fit, with limits at `level`.

    `rows` has the names that `rename` gives. `result` and `estimates` have the original names.
    """

    def __init__(
        self,
        result: Any,
        estimates: Estimates,
        *,
        rows: Mapping[str, ParameterRow],
        rename: Mapping[str, str],
        level: float,
    ) -> None:
        self._result, self._estimates, self._rows, self._level = result, estimates, rows, level
        self._original_names = {new: old for old, new in rename.items()}

    def evaluate_expression(
        self, estimand: DerivedEstimand, truth: Mapping[str, float]
    ) -> tuple[float, ParameterRow | None]:
        """Return the true value and the row of `estimand`.

        They are NaN if a parameter is missing from `truth`, and None if one has no estimate.
        """
        text = estimand.text
        names, _ = compile_derived(text)
        if unknown_names := [x for x in names if x not in truth and x not in self._rows]:
            hint = suggest_option(unknown_names[0], {**truth, **self._rows})
            _warn_about(estimand, f"names {unknown_names[0]!r}, which is not a parameter. {hint}")
        true_value = _evaluate_truth(text, truth)
        if not all(name in self._rows for name in names):
            return true_value, None
        rows = [self._rows[name] for name in names]
        values, se = np.array([(row.estimate, row.se) for row in rows]).T
        estimate = float(evaluate_derived(text, values))
        is_finite = np.isfinite(values + se).all()
        if not is_finite and len(rows) == 1:
            lower, upper = _transform_interval(text, rows[0].lower, rows[0].upper)
            return true_value, ParameterRow(estimate, lower=lower, upper=upper)
        correlations = self._compute_correlations(estimand, se) if is_finite else None
        if correlations is None:
            return true_value, ParameterRow(estimate)
        se, correlations = self._adjust_for_small_samples(estimand, se, correlations)
        steps = np.diag(1e-4 * se)
        forward, backward = (evaluate_derived(text, (values + sign * steps).T) for sign in (1, -1))
        with np.errstate(all="ignore"):
            gradient = (forward - backward) / 2e-4  # Per standard error of each parameter.
            delta_se = float(np.sqrt(np.abs(gradient @ correlations @ gradient)))
        if estimand.method == "delta" and math.isfinite(delta_se):
            df = float(np.fmin.reduce([row.df for row in rows]))
            return true_value, ParameterRow(estimate, se=delta_se, df=df)
        parameter_draws = self._draw_parameters(estimand, values, se, correlations)
        draws = evaluate_derived(text, parameter_draws.T)
        if np.isnan(draws).any():
            _warn_about(estimand, "has no interval, because some draws are outside its domain.")
        # Draws of a variance are never 0, although its lower limit can be.
        has_zero_limit = np.diag([row.lower == 0 for row in rows])
        boundary_values = evaluate_derived(text, (values * ~has_zero_limit).T)
        row = self._summarise_draws(estimate, draws)
        included = [estimate, *boundary_values[~np.isnan(boundary_values)], row.lower, row.upper]
        return true_value, row._replace(lower=np.min(included), upper=np.max(included))

    @staticmethod
    def has_draws(estimand: DerivedEstimand, draws: Mapping[str, Array]) -> bool:
        """Return whether `draws` has every parameter of the expression `estimand`."""
        return bool(draws) and all(name in draws for name in compile_derived(estimand.text)[0])

    def evaluate_draws(
        self, estimand: DerivedEstimand, truth: Mapping[str, float], draws: Mapping[str, Array]
    ) -> tuple[float, ParameterRow, Array | None]:
        """Return the true value, the row and the draws of `estimand`, from the fit's own `draws`.

        The estimate is the mean of its draws, or else the expression of the estimator's own point
        estimates. It has no draws if some are outside its domain.
        """
        text = estimand.text
        names, _ = compile_derived(text)
        true_value = _evaluate_truth(text, truth)
        values = evaluate_derived(text, np.array([draws[name] for name in names]))
        if self._estimates.draws.has_point_estimates:
            point_estimates = np.array([self._rows[name].estimate for name in names])
            row = ParameterRow(float(evaluate_derived(text, point_estimates)))
        else:
            with np.errstate(invalid="ignore"):
                row = ParameterRow(float(values.mean()))
        if np.isnan(values).any():
            _warn_about(estimand, "has no interval, because some draws are outside its domain.")
            return true_value, row, None
        return true_value, complete_row(row, values, self._level), values

    def evaluate_curve_feature(
        self,
        estimand: DerivedEstimand,
        true_curves: Mapping[str, TrueCurve],
        curves: EstimatedCurves,
    ) -> tuple[float, ParameterRow | None]:
        """Return the true value of `estimand` from `true_curves`, and its row from `curves`."""
        name, method = estimand.text, estimand.method
        if name not in true_curves:
            hint = suggest_option(name, true_curves)
            _warn_about(estimand, f"names {name!r}, which is not a true curve. {hint}")
            return math.nan, None
        true_curve = true_curves[name]
        x = np.linspace(true_curve.x[0], true_curve.x[-1], GRID_POINT_COUNT)
        curve = curves.evaluate_curve(name, x) if name in curves.names else None
        is_location = method.startswith("arg")

        def compute_feature(values: Array) -> Array:
            feature = getattr(values, method)(axis=-1)
            return x[feature] if is_location else feature

        values = evaluate_true_curve(true_curve, x, curve.centred_on if curve else None)
        # An extremum on a plateau, or one that is attained twice, has no unique location.
        extremum = getattr(values, method.removeprefix("arg"))()
        is_undefined = is_location and np.ptp(np.flatnonzero(values == extremum)) > 1
        true_value = math.nan if is_undefined else float(compute_feature(values))
        if curve is None:
            return true_value, None
        draws = np.array([math.nan]) if curve.draws is None else compute_feature(curve.draws)
        return true_value, self._summarise_draws(float(compute_feature(curve.values)), draws)

    def _summarise_draws(self, estimate: float, draws: Array) -> ParameterRow:
        """Return the row of `estimate`, with the SD and the percentile interval of `draws`."""
        with np.errstate(invalid="ignore"):
            probabilities = [(1 - self._level) / 2, (1 + self._level) / 2]
            lower, upper = np.quantile(draws, probabilities).tolist()
            return ParameterRow(estimate, se=float(draws.std()), lower=lower, upper=upper)

    def _draw_parameters(
        self, estimand: DerivedEstimand, values: Array, se: Array, correlations: Array
    ) -> Array:
        """Return draws of the parameters of `estimand`: the fit's, or else multivariate normal."""
        if hasattr(self._result, "draw_params"):
            draws = self._result.draw_params(DRAW_COUNT)
            return draws[self._list_original_names(estimand)].to_numpy()
        rng = np.random.default_rng(0)
        return values + se * rng.multivariate_normal(0 * values, correlations, DRAW_COUNT)

    def _adjust_for_small_samples(
        self, estimand: DerivedEstimand, se: Array, correlations: Array
    ) -> tuple[Array, Array]:
        """Return the standard errors and correlations that a fit's own tests use."""
        names = self._list_original_names(estimand)
        if not (hasattr(self._result, "adjusted_bse") and set(names) <= {*self._result.bse.index}):
            return se, correlations
        matrix = self._result.cov_params(adjusted=True).loc[names, names].to_numpy()
        se = np.sqrt(matrix.diagonal())
        return se, matrix / np.maximum(np.outer(se, se), 1e-300)

    def _compute_correlations(self, estimand: DerivedEstimand, se: Array) -> Array | None:
        """Return the correlations of the parameters, or None if no covariance agrees with `se`."""
        if len(se) == 1:
            return np.ones((1, 1))
        covariance, names = self._estimates.covariance, self._list_original_names(estimand)
        if covariance is None and hasattr(self._result, "cov_params"):
            covariance = self._result.cov_params()
        if isinstance(covariance, np.ndarray):  # From a statsmodels model of unlabelled arrays.
            labels = list(self._estimates.values)[: len(covariance)]
            covariance = pd.DataFrame(covariance, index=labels, columns=labels)
        try:
            matrix = covariance.loc[names, names].to_numpy(float)
        except AttributeError, KeyError:
            matrix = np.zeros(1)
        # Label matching can rename parameters, so that `matrix` belongs to different ones.
        variances = matrix.diagonal() if matrix.ndim == 2 else -1
        if not np.allclose(variances, se**2, rtol=1e-3, atol=0):
            _warn_about(
                estimand, "has no interval. Give Estimates a covariance that agrees with its se."
            )
            return None
        return matrix / np.maximum(np.outer(se, se), 1e-300)

    def _list_original_names(self, estimand: DerivedEstimand) -> list[str]:
        names, _ = compile_derived(estimand.text)
        return [self._original_names.get(name, name) for name in names]


def _evaluate_truth(text: str, truth: Mapping[str, float]) -> float:
    """Return the expression `text` of the parameters in `truth`, or NaN if one is missing."""
    names, _ = compile_derived(text)
    return float(evaluate_derived(text, np.array([truth.get(name, math.nan) for name in names])))


def _transform_interval(text: str, lower: float, upper: float) -> tuple[float, float]:
    """Return the range of the expression `text` as its one parameter goes from `lower` to `upper`.

    It is NaN if a limit is missing, or if the interval leaves the domain of the expression.
    """
    if math.isnan(lower) or math.isnan(upper):
        return math.nan, math.nan
    # The grid is uniform in arctan, so that it spans an infinite interval too.
    grid = np.tan(np.linspace(math.atan(lower), math.atan(upper), GRID_POINT_COUNT))
    points = np.append(grid[1:-1], [lower, 0.0, upper]).clip(lower, upper)
    values = evaluate_derived(text, points[None])
    return float(values.min()), float(values.max())


def _warn_about(estimand: DerivedEstimand, problem: str) -> None:
    """Record `problem` as a warning, because an error in the study must not fail the fit."""
    warnings.warn(f"derived.{estimand.name} {problem}", stacklevel=1)
