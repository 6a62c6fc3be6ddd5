"""The packaged cluster trial against the exact distribution of its test statistic."""

import numpy as np
from scipy import stats

from recovery.execution.targets import Target
from recovery.generators import FromModel
from recovery.study.loading import load_study


def test_the_t_statistic_of_school_means_is_noncentral_t():
    overrides = ["~sweep", "generator.design.units.school=6", "generator.parameters.x=0"]
    [cell] = load_study("cluster_trial_power", overrides).cells
    draw = Target("FromModel", FromModel, "draw").build(cell.generator.settings, "generator")
    rng = np.random.default_rng(0)
    means = np.array([draw(rng).data["y"].to_numpy().reshape(6, 25).mean(1) for _ in range(300)])
    statistics = stats.ttest_ind(means[:, 1::2], means[:, ::2], axis=1).statistic
    assert stats.kstest(statistics, "nct", (4, 0.6 / np.sqrt(4 * 0.24 / 6))).pvalue > 0.001
