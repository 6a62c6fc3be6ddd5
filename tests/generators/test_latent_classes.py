"""`LatentClasses` against a dense likelihood."""

import numpy as np
from numpy.testing import assert_allclose

import dense_classes as dense
from recovery.generators import LatentClasses

COUNT_FAMILIES = ["poisson", "negbin", "zip", "zinb"]


def test_the_posterior_is_bayes_rule_at_the_true_parameters():
    families = ["binary", *COUNT_FAMILIES, "normal", "beta"]
    items = {name: {"family": name, "q": [k % 2, 1 - k % 2]} for k, name in enumerate(families)}
    for family in ["ordinal", "nominal", *COUNT_FAMILIES]:
        items[f"{family}_finite"] = {"family": family, "categories": 12, "q": [1, 1]}
    covariates = {"x": {"transition_effects": np.arange(12).reshape(4, 3) / 9}}
    generator = LatentClasses(
        n=50, items=items, timepoints=3, covariates=covariates, separation=0.3, missing=0.1
    )
    sample = generator.draw(np.random.default_rng(0))
    waves = [wave for _, wave in sample.data.groupby("time")]
    wave_covariates = [{"x": wave["x"].to_numpy()} for wave in waves]
    paths = dense.compute_joint_densities(
        sample.truth, items, ["00", "10", "01", "11"], waves, wave_covariates
    )
    assert_allclose(sample.probabilities, dense.compute_posterior(paths), atol=1e-9)
