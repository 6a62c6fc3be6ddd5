"""Type I error, power and size-adjusted power."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recovery import RecoveryError, summarise
from recovery.measures.power import PValues, compute_size_adjusted_power
from support import get_measure_row


def adjust_power(alternative, null, alpha=0.05):
    samples = (PValues(values, np.arange(len(values))) for values in (alternative, null))
    return compute_size_adjusted_power(*samples, alpha)


@pytest.mark.parametrize("is_paired", [False, True])
def test_size_adjustment_recovers_the_exact_power_of_a_liberal_test(is_paired):
    z = np.random.default_rng(0).normal(size=(2, 400, 500))
    null, alternative = (2 * stats.norm.sf(1.4 * abs(x)) for x in (z[0], z[int(not is_paired)] + 2))
    values, mcses = np.array(list(map(adjust_power, alternative, null, strict=True))).T
    exact_power = stats.norm.sf(1.96 - 2) + stats.norm.cdf(-1.96 - 2)
    assert values.mean() == pytest.approx(exact_power, abs=4 * values.std() / 20)
    assert np.sqrt(np.mean(mcses**2)) == pytest.approx(values.std(), rel=0.12)


def test_a_test_that_always_rejects_has_the_adjusted_power_alpha():
    assert adjust_power(np.zeros(50), np.zeros(200))[0] == pytest.approx(0.05)
    assert np.isnan(adjust_power(np.zeros(50), np.zeros(10))[0])


def test_each_cell_is_adjusted_by_the_null_cell_with_its_other_settings():
    p_values = np.arange(1, 100) / 100
    scales = {(10, 0): 0.5, (10, 1): 0.25, (20, 0): 1, (20, 1): 0.25, (30, 1): 0.25}
    table = pd.concat(
        pd.DataFrame({"n": n, "effect": effect, "p_value": scale * p_values})
        for (n, effect), scale in scales.items()
    )
    summary = summarise(table, truth="effect", by="n,effect", alpha=0.1)
    rows = summary.query("measure == 'size_adjusted_power'")
    assert rows["n"].tolist() == [10, 20]
    assert rows["value"].tolist() == pytest.approx([0.2, 0.4], abs=0.01)
    assert get_measure_row(summary, "type_i_error", n=10)["value"] == 20 / 99
    assert get_measure_row(summary, "power", n=10)["value"] == 40 / 99
    assert (summary.query("measure == 'failure_rate'")["value"] == 0).all()


def test_another_alpha_applies_to_wald_limits_and_not_to_other_limits():
    t = np.random.default_rng(0).standard_t(4, 500)
    table = pd.DataFrame({"estimate": 1 + t, "se": 1.0, "nu": 4})
    summary = summarise(table, truth=1, null=1, df="nu", alpha=0.2)
    expected = np.mean(abs(t) > stats.t.ppf(0.9, 4))
    assert get_measure_row(summary, "type_i_error")["value"] == expected
    skewed = table.assign(
        lower=np.where(t > 0, t - 1, np.nan), upper=np.where(t > 0, t + 4, np.nan)
    )
    assert get_measure_row(summarise(skewed, alpha=0.2), "rejection")["n_used"] == 0
    assert get_measure_row(summarise(skewed, alpha=0.05), "rejection")["n_used"] == 500
    with pytest.raises(RecoveryError, match="alpha must be a number between 0 and 1"):
        summarise(table, alpha=5)


def test_the_p_value_of_a_failed_estimate_is_not_a_test():
    table = pd.DataFrame({"estimate": [1, np.nan], "p_value": [0.01, 1.0]})
    assert get_measure_row(summarise(table), "rejection")[["value", "n_used"]].tolist() == [1, 1]
