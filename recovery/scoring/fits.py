"""Conversion of an estimator's return value to the rows, scores and status that are recorded."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol
from warnings import WarningMessage

from recovery.contracts import USABLE_STATUSES, Estimates, RecoveryError, Sample, TrueCurve
from recovery.contracts.coding import omit_redefined
from recovery.measures import Array
from recovery.scoring.adapters.conversion import to_estimates, to_named_numbers, to_parameter_rows
from recovery.scoring.classification.names import find_class_tags
from recovery.scoring.curves import EstimatedCurves, read_true_curves, score_curves
from recovery.scoring.derived import CURVE_FEATURES, DerivedEstimand, DerivedEvaluator
from recovery.scoring.draws import align_draws, complete_row, score_ranks
from recovery.scoring.record import FitRecord, ParameterRow
from recovery.scoring.scores import Score
lazy from recovery.scoring.classification.assignments import TrueClasses, read_true_classes
lazy from recovery.scoring.classification.evaluation import align_and_score_classes
lazy from recovery.scoring.latent import TrueLatent, extract_random_effects

ParameterRows = dict[str, ParameterRow]
# A NamedTuple evaluates its annotations, which would import pandas in every worker. Aliases do not.
type _OptionalClasses = TrueClasses | None
type _OptionalLatent = TrueLatent | None


class Truth(NamedTuple):
    """The true parameter `values`, `classes`, `latent` values and `curves` of one data set."""

    values: dict[str, float]
    classes: _OptionalClasses
    latent: _OptionalLatent
    curves: dict[str, TrueCurve]


class ScoringSettings(Protocol):
    """The settings of the generator or estimator at `path` that affect scoring."""

    @property
    def path(self) -> str: ...
    @property
    def rename(self) -> dict[str, str]: ...
    @property
    def level(self) -> float: ...
    @property
    def derived(self) -> tuple[DerivedEstimand, ...]: ...


def read_truth(sample: Any, settings: ScoringSettings) -> Truth:
    """Validate what a generator returned as `sample`, and return its truth."""
    if not isinstance(sample, Sample):
        raise RecoveryError(
            f"It returned {type(sample).__name__}. Return recovery.Sample(data, truth={{...}})."
        )
    values = _rename_parameters(to_named_numbers(sample.truth, "truth"), settings)
    classes = latent = None
    # These import pandas, which a study of parameters alone does not need.
    has_classes = sample.classes is not None or sample.probabilities is not None
    if has_classes or any(map(find_class_tags, values)):
        classes = read_true_classes(sample, values)
    if sample.latent is not None:
        latent = TrueLatent(sample.latent, sample.data, settings.rename)
    curves = read_true_curves(sample.curves, settings.rename) if sample.curves else {}
    return Truth(values, classes, latent, curves)


def score_fit(
    result: Any,
    truth: Truth,
    settings: ScoringSettings,
    caught_warnings: Sequence[WarningMessage] = (),
) -> FitRecord:
    """Return the record of the `result` that an estimator returned, scored against `truth`."""
    is_aligned = False
    if truth.classes is not None and hasattr(result, "aligned"):
        result, is_aligned = result.aligned(truth.classes.select_rows(result.index)), True
    estimates = to_estimates(result, settings.level, caught_warnings)
    if hasattr(result, "find_redefined_parameters"):
        original_names = {new: old for old, new in settings.rename.items()}
        true_names = [original_names.get(name, name) for name in truth.values]
        estimates = omit_redefined(estimates, result.find_redefined_parameters(true_names))
    estimated_rows, draws, scores = _align_rows(estimates, truth, settings, is_aligned)
    for name, column in draws.items():
        estimated_rows[name] = complete_row(estimated_rows[name], column, settings.level)
    true_values, rows = truth.values, estimated_rows
    is_usable = estimates.status in USABLE_STATUSES
    if is_usable and (truth.curves or settings.derived):
        rename, level = settings.rename, settings.level
        curves = EstimatedCurves(result, estimates, rename=rename, level=level)
        scores += score_curves(curves, truth.curves)
        evaluator = DerivedEvaluator(result, estimates, rows=rows, rename=rename, level=level)
        true_values, rows = dict(true_values), dict(rows)
        for estimand in settings.derived:
            if estimand.name in estimated_rows:
                raise RecoveryError(
                    f"derived.{estimand.name} is also a parameter's name. Rename it."
                )
            if estimand.method in CURVE_FEATURES:
                true_value, row = evaluator.evaluate_curve_feature(estimand, truth.curves, curves)
            elif evaluator.has_draws(estimand, draws):
                true_value, row, derived_draws = evaluator.evaluate_draws(
                    estimand, truth.values, draws
                )
                if derived_draws is not None:
                    draws[estimand.name] = derived_draws
            else:
                true_value, row = evaluator.evaluate_expression(estimand, truth.values)
            true_values.setdefault(estimand.name, true_value)
            if row is not None:
                rows[estimand.name] = row
    if is_usable and truth.latent is not None:
        predicted = extract_random_effects(result) if estimates.latent is None else estimates.latent
        if predicted is not None:
            scores += truth.latent.score_predictions(predicted, settings.rename)
    statistics = to_named_numbers(estimates.figures, "figures")
    status, message = _resolve_status(estimates, estimated_rows, bool(scores))
    if draws and status in USABLE_STATUSES:
        scores += score_ranks(draws, true_values)
    return FitRecord(status, message, true_values, rows, scores, statistics)


def _align_rows(
    estimates: Estimates, truth: Truth, settings: ScoringSettings, is_aligned: bool
) -> tuple[ParameterRows, dict[str, Array], list[Score]]:
    """Return the rows and draws of `estimates` under the labels of `truth`, and the class scores.

    `is_aligned` means that the estimator has matched its class labels to the true ones.
    """
    rows = _rename_parameters(to_parameter_rows(estimates), settings)
    draws = dict(_rename_parameters(estimates.draws, settings)) if estimates.draws else {}
    has_classes = estimates.classes is not None or estimates.probabilities is not None
    if truth.classes is None and has_classes and not rows:
        raise RecoveryError("There are no true classes to score. Return Sample(classes=...).")
    if truth.classes is None or not (has_classes or any(map(find_class_tags, rows))):
        return rows, draws, []
    if estimates.status not in USABLE_STATUSES and not has_classes:
        return {name: row for name, row in rows.items() if not find_class_tags(name)}, {}, []
    if draws:
        draws = align_draws(
            draws, estimates, rows, truth.classes, true_names=truth.values, is_aligned=is_aligned
        )
    rows, scores = align_and_score_classes(
        estimates,
        rows,
        truth.classes,
        true_names=truth.values,
        rename=settings.rename,
        is_aligned=is_aligned,
    )
    return rows, draws, scores


def _resolve_status(estimates: Estimates, rows: ParameterRows, has_scores: bool) -> tuple[str, str]:
    """Return the status and message of `estimates`, unless `rows` contradicts that status."""
    status, message = estimates.status, str(estimates.message)
    if status not in USABLE_STATUSES or (has_scores and not rows):
        return status, message
    has_finite_estimate = False
    for row in rows.values():
        if math.isfinite(row.estimate):
            if status != "ok" or math.isfinite(row.se) or row.lower <= row.upper:
                return status, message
            has_finite_estimate = True
    if has_finite_estimate:
        return "no_se", message or "The estimator returned no standard errors or limits."
    if status == "boundary" and any(math.isinf(row.estimate) for row in rows.values()):
        return status, message
    # A p-value is a result alone only if the estimator gave no estimate of the same name.
    estimated_names = to_named_numbers(estimates.values, "Estimates")
    p_values = to_named_numbers(estimates.p_values, "p_values")
    if any(not (name in estimated_names or math.isnan(x)) for name, x in p_values.items()):
        return status, message
    missing_result = "p-value" if p_values and not estimated_names else "finite estimate"
    return "error", message or f"The estimator returned no {missing_result}."


def _rename_parameters[T](values: dict[str, T], settings: ScoringSettings) -> dict[str, T]:
    if not settings.rename:
        return values
    renamed = {settings.rename.get(name, name): value for name, value in values.items()}
    if len(renamed) < len(values):
        names = [settings.rename.get(name, name) for name in values]
        raise RecoveryError(
            f"{settings.path}._rename_ gives two parameters one name, "
            f"{max(names, key=names.count)!r}. Change it."
        )
    return renamed
