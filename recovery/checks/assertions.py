"""Assertions about one cell, estimator and parameter, and their evaluation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from recovery.checks.statistics import RangeTestResult, Statistic

#: The values of the column `verdict`.
PASSED, FAILED, UNDERPOWERED, NO_DATA = "pass", "FAIL", "TOO WEAK", "NO DATA"


class Subject(NamedTuple):
    """What an assertion is about. A field that does not apply is empty."""

    cell: str = ""
    estimator: str = ""
    parameter: str = ""


@dataclass(frozen=True, kw_only=True)
class Assertion:
    """Asserts that the `measure` of `subject` is from `low` to `high`.

    The test must detect a value `min_detectable_effect` outside that range, if that is given.
    `no_data_reason` is reported if there is no `statistic`.
    """

    subject: Subject
    measure: str
    low: float
    high: float
    statistic: Statistic | None = None
    min_detectable_effect: float | None = None
    no_data_reason: str = ""


class _ResultRow(NamedTuple):
    """A row of `Outcome.table`, whose columns are these fields."""

    verdict: str
    cell: str
    estimator: str
    parameter: str
    measure: str
    low: float
    high: float
    estimate: float
    lower: float
    upper: float
    catches_below: float
    catches_above: float
    n_used: int
    reason: str


def evaluate_assertions(assertions: Sequence[Assertion], family_alpha: float) -> pd.DataFrame:
    """Return a row for each of `assertions`, with a Bonferroni correction of `family_alpha`."""
    test_count = sum(assertion.statistic is not None for assertion in assertions)
    alpha = family_alpha / max(test_count, 1)
    rows = [_evaluate_assertion(assertion, alpha) for assertion in assertions]
    return pd.DataFrame(rows, columns=list(_ResultRow._fields))


def _evaluate_assertion(assertion: Assertion, alpha: float) -> _ResultRow:
    n, result = 0, RangeTestResult()
    if assertion.statistic is not None and (n := assertion.statistic.n):
        with np.errstate(all="ignore"):
            result = assertion.statistic.test_range(assertion.low, assertion.high, alpha)
    verdict, reason = _classify_result(assertion, result, n)
    return _ResultRow(
        verdict=verdict,
        **assertion.subject._asdict(),
        measure=assertion.measure,
        low=assertion.low,
        high=assertion.high,
        estimate=result.estimate,
        lower=result.lower,
        upper=result.upper,
        catches_below=result.detectable_below,
        catches_above=result.detectable_above,
        n_used=n,
        reason=reason,
    )


def _classify_result(assertion: Assertion, result: RangeTestResult, n: int) -> tuple[str, str]:
    """Return the verdict and reason for `assertion`, given the `result` of `n` replications."""
    low, high = assertion.low, assertion.high
    if math.isnan(result.estimate):
        return NO_DATA, assertion.no_data_reason or "No replication gives this measure."
    if result.upper < low or result.lower > high:
        return FAILED, f"It is too {'low' if result.upper < low else 'high'}."
    if result.is_outlier_dominated and not low <= result.estimate <= high:
        return UNDERPOWERED, "It is out of range, and outliers dominate its interval. Inspect them."
    if not result.has_adequate_power:
        return UNDERPOWERED, f"{n} usable replications cannot detect a large deviation. Use more."
    if (effect := assertion.min_detectable_effect) is not None:
        distance = np.nanmax([low - result.detectable_below, result.detectable_above - high, 0])
        if not distance or distance > effect:
            required = f"about {n * (distance / effect) ** 2:.0f}" if distance else "more"
            return (
                UNDERPOWERED,
                f"Detecting a deviation of {effect:g} needs {required} replications.",
            )
    return PASSED, ""
