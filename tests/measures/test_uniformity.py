"""The simultaneous band and the test of uniformity, against enumeration and simulation."""

from itertools import product

import numpy as np
import pytest

from recovery.checks.statistics import UniformityStatistic
from recovery.measures.uniformity import (
    GRID,
    compute_ecdf,
    compute_ecdf_band,
    compute_uniformity_p_value,
)


@pytest.mark.parametrize("n", [30, 5000])
def test_the_band_has_its_simultaneous_level(n):
    counts = np.random.default_rng(0).multinomial(n, [0.01] * 100, 10_000)
    ecdf, band = counts.cumsum(axis=1)[:, :-1] / n, compute_ecdf_band(n, 0.9)
    coverage = ((band.lower <= ecdf) & (ecdf <= band.upper)).all(axis=1).mean()
    assert coverage == pytest.approx(0.9, abs=0.012)


def test_the_p_value_of_two_values_equals_its_enumeration():
    midpoints = (np.arange(100) + 0.5) / 100

    def compute_smallest_tail(first, second):
        count = (first <= GRID).astype(int) + (second <= GRID)
        below = np.choose(count, [(1 - GRID) ** 2, 1 - GRID**2, 1])
        return np.minimum(below, np.choose(count, [1, 1 - (1 - GRID) ** 2, GRID**2])).min()

    tails = np.array([compute_smallest_tail(*pair) for pair in product(midpoints, repeat=2)])
    for pair in ([0.025, 0.115], [0.005, 0.605], [0.405, 0.705]):
        expected = np.mean(tails <= compute_smallest_tail(*pair) * (1 + 1e-10))
        assert compute_uniformity_p_value(np.array(pair)) == pytest.approx(expected, abs=1e-10)


def test_the_band_the_p_value_and_the_check_agree():
    rng, band, outcomes = np.random.default_rng(0), compute_ecdf_band(200), set()
    for _ in range(30):
        values = rng.beta(0.8, 0.8, 200)
        ecdf = compute_ecdf(values)
        is_outside = ((ecdf < band.lower) | (ecdf > band.upper)).any()
        assert (compute_uniformity_p_value(values) <= 0.05) == is_outside
        assert (UniformityStatistic(values).test_range(0, 0, 0.05).lower > 0) == is_outside
        outcomes.add(is_outside)
    assert len(outcomes) == 2
