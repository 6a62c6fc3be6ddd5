"""The per-replication values from which measures are computed.

A group is one estimator's estimates of one parameter in one cell, and every operation is vectorised
over the groups. NaN marks a value that is not usable. Errors are estimate - truth, so every measure
also holds when the truth differs between replications.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_ROUND_OFF = 1e-11


class Measure(NamedTuple):
    """Each group's `value`, its Monte Carlo standard error `mcse` and its denominator `n_used`."""

    value: Array
    mcse: Array
    n_used: Array


class Moments(NamedTuple):
    """Each group's number of usable values `n`, with their `mean` and `variance`."""

    n: Array
    mean: Array
    variance: Array


class SortedGroups(NamedTuple):
    """Group g has `counts[g]` ascending `values` from `offsets[g]`. The last value is NaN."""

    values: Array
    offsets: Array
    counts: Array

    def compute_quantile(self, probability: Array | float) -> Array:
        """Return each group's quantile at `probability`, as `numpy.quantile` defines it."""
        index = np.nan_to_num(np.clip(probability, 0, 1)) * (self.counts - 1)
        below, above = (
            self.values[np.where(self.counts > 0, self.offsets + x.astype(np.intp), -1)]
            for x in (np.floor(index), np.ceil(index))
        )
        return interpolate(below, above, index % 1)


@dataclass(frozen=True, kw_only=True)
class ReplicationEstimates:
    """Arrays with one entry per estimate; `fit_counts` and `failure_counts` have one per group.

    `reference_index` is the index of the reference estimator's estimate in the same replication,
    or -1. `rejected` is 1, 0 or NaN, for a test of the value `null`. `estimate` is finite or NaN,
    and `extended_estimate` also has the infinite estimates. `rank_fraction` is the truth's rank
    among the draws, from 0 to 1, or None if no fit has draws. `uses_normal_theory` selects the
    MCSEs that assume normal estimates.
    """

    group: Array
    estimate: Array
    extended_estimate: Array
    truth: Array
    se: Array
    lower: Array
    upper: Array
    rejected: Array
    reference_index: Array
    fit_counts: Array
    failure_counts: Array
    rank_fraction: Array | None = None
    null: float = 0.0
    uses_normal_theory: bool = False

    def sum_by_group(self, values: Array) -> Array:
        return np.bincount(self.group, values, len(self.fit_counts))

    def compute_moments(self, values: Array) -> Moments:
        """Return each group's count, mean and variance (divisor n - 1) of the usable `values`."""
        group, n = self.group, self._group_sizes
        if (is_missing := np.isnan(values)).any():
            n = n - np.bincount(group[is_missing], minlength=len(n))
            values = np.where(is_missing, 0.0, values)
        mean = self.sum_by_group(values) / n
        residuals = mean.take(group)  # Updated in place, as a million rows exceed the CPU cache.
        residuals -= values
        residuals[is_missing] = 0.0
        sum_of_squares = self.sum_by_group(np.square(residuals, out=residuals))
        return Moments(n, mean, np.where(n > 1, sum_of_squares / (n - 1), np.nan))

    def compute_mean(self, values: Array) -> Measure:
        """Return each group's mean of the usable `values`; MCSE = sqrt(variance / n)."""
        n, mean, variance = self.compute_moments(values)
        return Measure(mean, np.sqrt(variance / n), n)

    def compute_rate(self, is_success: Array, is_usable: Array) -> Measure:
        """Return each group's proportion of `is_success` among the rows that `is_usable` marks."""
        success_count = self.sum_by_group(is_success & is_usable)
        return compute_proportion(success_count, self.sum_by_group(is_usable))

    def compute_coverage(self, target: Array) -> Measure:
        """Return each group's proportion of intervals that contain `target`."""
        is_covered = (self.lower <= target) & (target <= self.upper)
        return self.compute_rate(is_covered, self.has_interval & ~np.isnan(target))

    def standardise(self, values: Array) -> tuple[Array, Moments]:
        """Return the z-scores of `values` within their groups, with divisor n, and their moments.

        The z-scores of a constant group are 0.
        """
        moments = n, mean, variance = self.compute_moments(values)
        factor = np.where(variance == 0, 0.0, (variance * (n - 1) / n) ** -0.5)
        return (values - mean.take(self.group)) * factor.take(self.group), moments

    def split_by_group(self, values: Array) -> list[Array]:
        """Return each group's entries of `values`, in the order of the rows."""
        return np.split(values.take(self._rows_by_group), self._group_sizes.cumsum())[:-1]

    def create_empty_measure(self) -> Measure:
        """Return a measure that no replication gives."""
        missing = np.full(len(self.fit_counts), np.nan)
        return Measure(missing, missing, np.zeros(len(missing)))

    @cached_property
    def sorted_deviations(self) -> SortedGroups:
        """Each group's deviations in ascending order, infinite ones included."""
        deviations = self.extended_estimate - self.centre
        groups = self.split_by_group(deviations)
        counts = self.sum_by_group(~np.isnan(deviations)).astype(np.intp)
        offsets = self._group_sizes.cumsum() - self._group_sizes
        return SortedGroups(np.concatenate([*map(np.sort, groups), [np.nan]]), offsets, counts)

    @cached_property
    def truth_varies(self) -> Array:
        """Whether each group's truth differs between replications by more than round-off."""
        _, mean, variance = self.compute_moments(self.truth)
        return np.sqrt(variance) > _ROUND_OFF * np.abs(mean)

    @cached_property
    def is_null(self) -> Array:
        """Whether each row's truth is the value under test."""
        return mark_null_truths(self.truth, self.null)

    @cached_property
    def _rows_by_group(self) -> Array:
        # NumPy uses a radix sort for integers of up to 16 bits.
        group = self.group.astype(np.min_scalar_type(len(self.fit_counts)))
        return np.argsort(group, kind="stable")

    @cached_property
    def _group_sizes(self) -> Array:
        return np.bincount(self.group, minlength=len(self.fit_counts))

    @cached_property
    def error(self) -> Array:
        return self.estimate - self.truth

    @cached_property
    def centre(self) -> Array:
        """The truth, or 0 for a parameter that has none, whose variance is still measurable."""
        has_truth = self.sum_by_group(~np.isnan(self.truth)) > 0
        return np.where(has_truth[self.group], self.truth, 0.0)

    @cached_property
    def deviation(self) -> Array:
        return self.estimate - self.centre

    @cached_property
    def has_result(self) -> Array:
        """Whether each row has an estimate, an interval or a test."""
        return ~(np.isnan(self.extended_estimate) & np.isnan(self.rejected)) | self.has_interval

    @cached_property
    def has_interval(self) -> Array:
        return self.lower <= self.upper  # An interval may have an infinite limit.


def mark_null_truths(truth: Array, null: float) -> Array:
    """Mark the entries of `truth` that equal `null`, up to the round-off of a computed truth."""
    return np.abs(truth - null) <= 1e-15 * max(1.0, abs(null))


def interpolate(below: Array, above: Array, fraction: Array) -> Array:
    """Return the points at `fraction` from `below` to `above`, which may be infinite."""
    with np.errstate(invalid="ignore"):
        is_exact = (below == above) | (fraction == 0)
        return np.where(is_exact, below, (1 - fraction) * below + fraction * above)


def compute_proportion(success_count: Array, n: Array) -> Measure:
    """Return p = `success_count` / `n`; MCSE = sqrt(p (1 - p) / n)."""
    proportion = success_count / n
    return Measure(proportion, np.sqrt(proportion * (1 - proportion) / n), n)
