"""Expansion of a study's range checks into assertions about its results."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recovery.checks.assertions import Assertion, Subject
from recovery.checks.statistics import (
    AdjustedRateStatistic,
    MeanStatistic,
    MedianStatistic,
    RateStatistic,
    Statistic,
    UniformityStatistic,
)
from recovery.contracts import USABLE_STATUSES
from recovery.contracts.validation import suggest_option
from recovery.formatting.names import format_cell
from recovery.measures import MEASURES, Array
from recovery.measures.robust import count_quartile_spacings
from recovery.results.options import SummaryOptions
from recovery.results.results import Results
from recovery.study.checks import DEFAULT_MAX_FAILURE_RATE, Check
from recovery.study.scope import Scope

#: Besides the rates, the measures that do not omit a replication with an infinite estimate.
_RANK_BASED_MEASURES = ("median_bias", "robust_se", "rank_distance")
_TEST_MEASURES = ("rejection", "type_i_error", "power", "size_adjusted_power")
_VARYING_TRUTH_MEASURES = ("truth_correlation", "truth_slope", "posterior_contraction")


class _GroupKey(NamedTuple):
    cell: int
    estimator: str
    parameter: str


class _InfluenceInputs(NamedTuple):
    """One group's values, by the parameter names of `MeasureDefinition.influence`."""

    estimate: Array
    truth: Array
    deviation: Array
    se: Array
    width: Array
    reference_deviation: Array


class RangeAssertionBuilder:
    """Builds the assertions that range checks make about `results`."""

    def __init__(self, results: Results) -> None:
        self._results, self._summary = results, results.compute_full_summary()
        self._definitions = results.definitions
        self._cell_names = [format_cell(labels) for labels in results.cell_labels]
        # A value can be undefined on a boundary, so boundary fits are not required to have it.
        status_counts = results.status_counts.set_index(["cell", "estimator"])
        self._expected_counts = status_counts.eval("ok + no_se")
        self._replications, groups = results.build_replication_estimates()
        self._group_indices = {key: index for index, key in enumerate(_list_group_keys(groups))}
        row_indices = np.arange(len(self._replications.group))
        self._rows_by_group = self._replications.split_by_group(row_indices)

    def build_assertions(self, checks: Sequence[Check]) -> list[Assertion]:
        """Expand `checks`, and add the default check of each failure rate that they omit."""
        assertions = [assertion for check in checks for assertion in self._expand_check(check)]
        checked_subjects = {x.subject for x in assertions if x.measure == "failure_rate"}
        defaults = self._expand_check(
            Check(measure="failure_rate", between=[0.0, DEFAULT_MAX_FAILURE_RATE])
        )
        return assertions + [x for x in defaults if x.subject not in checked_subjects]

    def _expand_check(self, check: Check) -> Iterator[Assertion]:
        scope, measure, results = check.scope, check.measure, self._results

        def build_assertion(
            subject: Subject, statistic: Statistic | None = None, no_data_reason: str = ""
        ) -> Assertion:
            return Assertion(
                subject=subject,
                measure=measure,
                low=check.low,
                high=check.high,
                statistic=statistic,
                min_detectable_effect=check.catch,
                no_data_reason=no_data_reason,
            )

        if measure == "failure_rate":
            rows = scope.filter_rows(results.failure_rates, results, by_parameter=False)
            rows = rows.assign(parameter="")
        else:
            rows = self._select_rows(scope, measure)
            names = self._summary.loc[self._summary["n_used"] > 0, "parameter"].unique()
            for pattern in scope.find_unmatched_patterns(rows["parameter"].unique()):
                hint = (
                    "It has no truth or no estimate."
                    if pattern in names
                    else suggest_option(pattern, names)
                )
                reason = f"It matches nothing. {hint}"
                yield build_assertion(Subject(parameter=pattern), no_data_reason=reason)
        unmatched_subjects = [
            Subject(estimator=name)
            for name in scope.estimators
            if not (rows["estimator"] == name).any()
        ]
        if rows.empty and not (scope.estimators or scope.parameters):
            unmatched_subjects = [Subject()]
        for subject in unmatched_subjects:
            reason = "It matches nothing that has this measure."
            yield build_assertion(subject, no_data_reason=reason)

        numbers = rows["value"], rows["mcse"], map(int, rows["n_used"])
        for key, value, mcse, n in zip(_list_group_keys(rows), *numbers, strict=True):
            subject = Subject(self._cell_names[key.cell], key.estimator, key.parameter)
            statistic = self._build_statistic(key, measure, value, mcse, n) if n else None
            yield build_assertion(subject, statistic)
            if n and check.missing < 1:
                for label, rate in self._find_omitted_fits(key, measure, n).items():
                    yield Assertion(
                        subject=subject, measure=label, low=0, high=check.missing, statistic=rate
                    )

    def _find_omitted_fits(self, key: _GroupKey, measure: str, n: int) -> dict[str, Statistic]:
        """Return the rates of the usable fits that `measure`, with `n` values, omits, by label."""
        definition, rates = self._definitions[measure], dict[str, Statistic]()
        expected_count = self._expected_counts.get((key.cell, key.estimator), 0)
        if measure in ("type_i_error", "power"):  # These two divide the tests between them.
            n = int(np.sum(~np.isnan(self._replications.rejected[self._get_rows(key)])))
        if n < expected_count and not definition.may_be_missing:
            rates[f"fits without {measure}"] = RateStatistic(expected_count - n, expected_count)
        if measure in MEASURES:
            omits_infinite = not (definition.is_proportion or measure in _RANK_BASED_MEASURES)
        else:
            omits_infinite = (*key, measure) in self._user_measure_shapes
        if omits_infinite:
            estimate = self._replications.extended_estimate[self._get_rows(key)]
            if infinite_count := int(np.isinf(estimate).sum()):
                label = f"infinite estimates omitted from {measure}"
                rates[label] = RateStatistic(infinite_count, int((~np.isnan(estimate)).sum()))
        return rates

    def _select_rows(self, scope: Scope, measure: str) -> pd.DataFrame:
        """Return the summary rows in `scope` that must have a value of `measure`."""
        rows = scope.filter_rows(self._summary[self._summary["measure"] == measure], self._results)
        rows = rows.assign(
            applies=[self._is_applicable(x, measure) for x in _list_group_keys(rows)]
        )
        # A parameter that the check names is required of each estimator that the check names, and
        # of each that estimates it in another cell.
        applies_in_any_cell = rows.groupby(["estimator", "parameter"])["applies"].transform("any")
        is_named = rows["parameter"].isin(scope.parameters)
        is_required = is_named & (applies_in_any_cell | bool(scope.estimators))
        return rows[rows["applies"].astype(bool) | is_required]

    def _is_applicable(self, key: _GroupKey, measure: str) -> bool:
        """Return whether the group `key` has the estimates and the truth that `measure` needs."""
        if measure not in MEASURES:
            return True
        replications, rows = self._replications, self._get_rows(key)
        inputs = self._get_influence_inputs(key)
        has_estimate = ~np.isnan(replications.extended_estimate[rows]) | ~np.isnan(inputs.width)
        if not (replications.has_result[rows] if measure in _TEST_MEASURES else has_estimate).any():
            return False
        if measure in ("type_i_error", "power"):
            is_tested = replications.is_null[rows] == (measure == "type_i_error")
            return bool((is_tested & ~np.isnan(inputs.truth)).any())
        if measure in _VARYING_TRUTH_MEASURES:
            return bool(replications.truth_varies[self._group_indices[key]])
        if measure == "rank_distance":
            return len(self._get_ranks(key)) > 0
        if measure == "relative_precision":
            is_reference = key.estimator == self._results.manifest["reference"]
            return not (is_reference or np.isnan(inputs.reference_deviation).all())
        if measure == "relative_bias" and (inputs.truth == 0).any():
            return False
        return not (self._definitions[measure].needs_truth and np.isnan(inputs.truth).all())

    def _build_statistic(
        self, key: _GroupKey, measure: str, value: float, mcse: float, n: int
    ) -> Statistic:
        definition = self._definitions[measure]
        if definition.is_proportion:
            return RateStatistic(round(value * n), n)
        if measure == "rank_distance":
            return UniformityStatistic(self._get_ranks(key))
        if measure == "size_adjusted_power":
            return AdjustedRateStatistic(value, mcse, n)
        if measure == "median_bias":
            rows = self._get_rows(key)
            errors = self._replications.extended_estimate[rows] - self._replications.truth[rows]
            return MedianStatistic(errors[~np.isnan(errors)])
        if shape := self._user_measure_shapes.get((*key, measure)):
            return MeanStatistic(value=value, n=n, se=mcse, **shape)
        if definition.influence is None:
            if (scores := self._scores.get((*key, measure))) is not None:
                return MeanStatistic.from_influences(value, scores)
            df = count_quartile_spacings(n) if measure == "robust_se" else n - 1
            with np.errstate(all="ignore"):
                return MeanStatistic.from_mcse(value, mcse, n, definition.scale, df)
        inputs = self._get_influence_inputs(key)
        names = signature(definition.influence).parameters
        arguments = np.array([getattr(inputs, name) for name in names])
        with np.errstate(all="ignore"):
            influences = definition.influence(*arguments[:, ~np.isnan(arguments).any(axis=0)])
            return MeanStatistic.from_influences(value, influences, definition.scale)

    def _get_rows(self, key: _GroupKey) -> Array:
        return self._rows_by_group[self._group_indices[key]]

    def _get_ranks(self, key: _GroupKey) -> Array:
        if self._replications.rank_fraction is None:
            return np.empty(0)
        ranks = self._replications.rank_fraction[self._get_rows(key)]
        return ranks[~np.isnan(ranks)]

    def _get_influence_inputs(self, key: _GroupKey) -> _InfluenceInputs:
        replications, rows = self._replications, self._get_rows(key)
        reference_rows = replications.reference_index[rows]
        with np.errstate(invalid="ignore"):
            width = replications.upper[rows] - replications.lower[rows]
        return _InfluenceInputs(
            estimate=replications.estimate[rows],
            truth=replications.truth[rows],
            deviation=replications.deviation[rows],
            se=replications.se[rows],
            width=width,
            reference_deviation=np.where(
                reference_rows >= 0, replications.deviation[reference_rows], np.nan
            ),
        )

    @cached_property
    def _scores(self) -> dict[Any, Array]:
        scores = self._results.score_rows
        scores = scores[scores["status"].isin(USABLE_STATUSES)].dropna(subset="value")
        statistics = self._results.custom_measures.list_statistic_values(SummaryOptions())
        return {
            key: values.to_numpy()
            for table in (scores, statistics)
            for key, values in table.groupby([*_GroupKey._fields, "measure"], observed=True)[
                "value"
            ]
        }

    @cached_property
    def _user_measure_shapes(self) -> dict[Any, dict[str, Any]]:
        """The fields of `MeanStatistic` that are stored with the values of the user's functions."""
        rows = self._results.custom_measures.select_stored_rows(SummaryOptions())
        rows = rows.set_index([*_GroupKey._fields, "measure"])
        return rows[["skewness", "is_outlier_dominated"]].to_dict("index")


def _list_group_keys(rows: pd.DataFrame) -> list[_GroupKey]:
    keys = rows[list(_GroupKey._fields)].itertuples(index=False, name=None)
    return list(map(_GroupKey._make, keys))
