"""Confidence intervals for checked values, and the minimum effects that their tests detect."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import special

from recovery.measures import Array
from recovery.measures.definition import IDENTITY_SCALE, Scale
from recovery.measures.shape import compute_skewness, is_dominated_by_outliers
from recovery.measures.uniformity import GRID, count_cumulative, find_pointwise_tail

POWER = 0.9
_Z_POWER = float(special.ndtri(POWER))
#: A check of a rate is underpowered unless it detects a rate this far outside its range.
MAX_UNDETECTED_RATE_DIFFERENCE = 0.25


class RangeTestResult(NamedTuple):
    """An `estimate` with its confidence limits, and the sensitivity of its test against a range.

    A true value at or beyond `detectable_below` or `detectable_above` is rejected with probability
    `POWER`. They are NaN where the range is open, or where no value would be detected.
    """

    estimate: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    detectable_below: float = math.nan
    detectable_above: float = math.nan
    has_adequate_power: bool = False
    is_outlier_dominated: bool = False


class Statistic(Protocol):
    """A value that is estimated from `n` replications."""

    @property
    def n(self) -> int: ...

    def test_range(self, low: float, high: float, alpha: float) -> RangeTestResult:
        """Test that the true value is from `low` to `high`, at the two-sided level `alpha`."""


@dataclass(frozen=True, kw_only=True)
class MeanStatistic:
    """A `value` whose sampling error on its `scale` is that of a mean of `n` values."""

    value: float
    n: int
    se: float
    skewness: float = 0.0
    scale: Scale = IDENTITY_SCALE
    is_outlier_dominated: bool = False
    #: The degrees of freedom of `se`, if they are below `n` - 1.
    df: float = math.inf

    @classmethod
    def from_influences(
        cls, value: float, influences: Array, scale: Scale = IDENTITY_SCALE
    ) -> Self:
        """Estimate the SE and skewness of `value`, on `scale`, from its `influences`."""
        n = len(influences)
        sd = float(influences.std(ddof=1)) if n > 1 else math.nan
        if not sd > 0:  # Constant or infinite values have no sampling error.
            return cls(value=value, n=n, se=0.0 if n > 1 else math.nan, scale=scale)
        return cls(
            value=value,
            n=n,
            se=sd / math.sqrt(n),
            skewness=compute_skewness(influences),
            scale=scale,
            is_outlier_dominated=is_dominated_by_outliers(influences),
        )

    @classmethod
    def from_mcse(
        cls, value: float, mcse: float, n: int, scale: Scale, df: float = math.inf
    ) -> Self:
        """Transform the `mcse` of `value` to `scale`, by the delta method."""
        step = 1e-3 * mcse
        se = (scale.transform(value + step) - scale.transform(value - step)) / 2e-3
        if math.isfinite(mcse) and not math.isfinite(se):
            se = 0.0  # At a limit of the scale, as for a correlation of 1, the MCSE is round-off.
        return cls(value=value, n=n, se=se, scale=scale, df=df)

    def test_range(self, low: float, high: float, alpha: float) -> RangeTestResult:
        """Use Student's interval at `alpha`, widened where Hall's skewness correction is wider.

        Power is adequate if it detects one replication's SD below `low` or above `high`.
        """
        t = -float(special.stdtrit(min(self.df, self.n - 1), alpha / 2))
        lower_margin, upper_margin = (
            self.se * max(t, sign * self._correct_quantile(sign * t)) for sign in (1, -1)
        )
        transform, inverse = self.scale
        centre, power_margin = transform(self.value), _Z_POWER * self.se
        below = transform(low) - upper_margin - power_margin
        above = transform(high) + lower_margin + power_margin
        return RangeTestResult(
            estimate=self.value,
            lower=inverse(centre - lower_margin) if self.se else self.value,
            upper=inverse(centre + upper_margin) if self.se else self.value,
            detectable_below=inverse(below) if math.isfinite(below) else math.nan,
            detectable_above=inverse(above) if math.isfinite(above) else math.nan,
            has_adequate_power=t + _Z_POWER <= math.sqrt(self.n),
            is_outlier_dominated=self.is_outlier_dominated,
        )

    def _correct_quantile(self, quantile: float) -> float:
        """Map `quantile` to that of the studentised mean, by inverting Hall's transformation."""
        coefficient = self.skewness / (3 * math.sqrt(self.n))
        if abs(coefficient) < 1e-8:
            return quantile
        return (math.cbrt(1 + 3 * coefficient * (quantile - coefficient / 2)) - 1) / coefficient


@dataclass(frozen=True)
class RateStatistic:
    """The rate `success_count` / `n`, with the exact binomial test and Clopper-Pearson interval."""

    success_count: int
    n: int

    def test_range(self, low: float, high: float, alpha: float) -> RangeTestResult:
        below = 1 - _compute_detectable_rate(1 - low, self.n, alpha / 2) if low > 0 else math.nan
        above = _compute_detectable_rate(high, self.n, alpha / 2) if high < 1 else math.nan
        has_adequate_power = all(
            max_distance < MAX_UNDETECTED_RATE_DIFFERENCE
            or distance <= MAX_UNDETECTED_RATE_DIFFERENCE
            for max_distance, distance in ((low, low - below), (1 - high, above - high))
        )
        lower, upper = _compute_exact_limits(self.success_count, self.n, alpha / 2)
        return RangeTestResult(
            estimate=self.success_count / self.n,
            lower=lower,
            upper=upper,
            detectable_below=below,
            detectable_above=above,
            has_adequate_power=has_adequate_power,
        )


@dataclass(frozen=True)
class AdjustedRateStatistic:
    """A rate of `n` replications whose `mcse` is not binomial, as its threshold is estimated.

    It is tested as a binomial rate of the effective number of replications.
    """

    value: float
    mcse: float
    n: int

    def test_range(self, low: float, high: float, alpha: float) -> RangeTestResult:
        variance = max(self.value * (1 - self.value), 1 / self.n)
        count = max(int(min(self.n, variance / max(self.mcse, 1e-9) ** 2)), 1)
        result = RateStatistic(round(self.value * count), count).test_range(low, high, alpha)
        return result._replace(estimate=self.value)


@dataclass(frozen=True)
class MedianStatistic:
    """The median of `values`, with the sign test and its interval of order statistics."""

    values: Array

    @property
    def n(self) -> int:
        return len(self.values)

    def test_range(self, low: float, high: float, alpha: float) -> RangeTestResult:
        """Power is adequate if the test detects a range that ends at a quartile of `values`."""
        n, median = self.n, float(np.median(self.values))
        ordered = np.concatenate([[-np.inf], np.sort(self.values), [np.inf]])
        index = bisect_left(range(n + 1), True, key=lambda k: special.bdtr(k, n, 0.5) > alpha / 2)
        # A median is detected when this proportion of the values is beyond the limit.
        rate = _compute_detectable_rate(0.5, n, alpha / 2)
        first = 0 if math.isnan(rate) else int((1 - rate) * (n + 1))
        return RangeTestResult(
            estimate=median,
            lower=ordered[index],
            upper=ordered[-1 - index],
            detectable_below=_replace_infinite_with_nan(low - (ordered[-1 - first] - median)),
            detectable_above=_replace_infinite_with_nan(high + (median - ordered[first])),
            has_adequate_power=rate <= 0.5 + MAX_UNDETECTED_RATE_DIFFERENCE,
        )


@dataclass(frozen=True)
class UniformityStatistic:
    """The largest distance between the CDF of `values` and the uniform CDF.

    Its limits come from simultaneous Clopper-Pearson limits for the CDF, so the lower limit exceeds
    0 exactly when the ECDF leaves its simultaneous band.
    """

    values: Array

    @property
    def n(self) -> int:
        return len(self.values)

    def test_range(self, low: float, high: float, alpha: float) -> RangeTestResult:
        n, counts = self.n, count_cumulative(self.values)
        tail = find_pointwise_tail(n, alpha)
        lower, upper = np.array([_compute_exact_limits(count, n, tail) for count in counts]).T
        # The variance of an ECDF is largest at 0.5, so this distance is detected at any point.
        margin = _compute_detectable_rate(0.5, n, tail) - 0.5
        return RangeTestResult(
            estimate=float(np.abs(counts / n - GRID).max()),
            lower=float(np.maximum(lower - GRID, GRID - upper).max(initial=0)),
            upper=float(np.maximum(upper - GRID, GRID - lower).max()),
            detectable_above=high + margin if high < 1 else math.nan,
            has_adequate_power=margin <= MAX_UNDETECTED_RATE_DIFFERENCE,
        )


@dataclass(frozen=True, kw_only=True)
class RateChangeStatistic:
    """The change in a rate between `n_old` and `n` replications.

    `new_count` and `old_count` are the events that occur in only that run. Given their total,
    `new_count` is binomial if the rate is unchanged. For paired runs this is McNemar's exact test.
    """

    new_count: int
    old_count: int
    n: int
    n_old: int

    def test_range(self, low: float, high: float, alpha: float) -> RangeTestResult:
        """Test for no change at the level `alpha`, whatever `low` and `high` are."""
        total, null_probability = self.new_count + self.old_count, self.n / (self.n + self.n_old)
        limits = _compute_exact_limits(self.new_count, total, alpha / 2)
        lower, upper = (total * (x / self.n - (1 - x) / self.n_old) for x in limits)
        counts, old_rate = np.arange(1, self.n + 1), self.old_count / self.n_old
        p_values = special.bdtrc(counts - 1, counts + self.old_count, null_probability)
        significant_counts = counts[p_values <= alpha / 2]
        above = math.nan
        if len(significant_counts):
            critical_count = significant_counts[0]
            above = (
                special.betaincinv(critical_count, self.n - critical_count + 1, POWER) - old_rate
            )
        return RangeTestResult(
            estimate=self.new_count / self.n - old_rate,
            lower=lower,
            upper=upper,
            detectable_above=above,
            has_adequate_power=above <= 2 * MAX_UNDETECTED_RATE_DIFFERENCE,
        )


def _replace_infinite_with_nan(value: float) -> float:
    return value if math.isfinite(value) else math.nan


def _compute_exact_limits(count: int, n: int, tail_probability: float) -> tuple[float, float]:
    """Return the Clopper-Pearson limits for `count` successes in `n` trials."""
    lower = special.betaincinv(count, n - count + 1, tail_probability) if count else 0.0
    upper = 1 - special.betaincinv(n - count, count + 1, tail_probability) if count < n else 1.0
    return float(lower), float(upper)


def _compute_detectable_rate(limit: float, n: int, tail_probability: float) -> float:
    """Return the lowest rate above `limit` that a one-sided test of `n` rejects with `POWER`."""
    critical_count = bisect_left(
        range(n + 1),
        True,
        key=lambda count: count > 0 and special.bdtrc(count - 1, n, limit) <= tail_probability,
    )
    if critical_count > n:
        return math.nan
    return float(special.betaincinv(critical_count, n - critical_count + 1, POWER))
