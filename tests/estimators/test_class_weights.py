"""A fit with frequency weights equals the fit to the replicated rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recovery.contracts import DataError, ModelError
from recovery.estimators import LatentClassModel, compare
from recovery.generators import LatentClasses

ITEMS = {"a": "binary", "b": "ordinal", "c": "poisson", "d": "normal", "e": "beta"}


def draw_weighted_data(timepoints=1):
    """Return data with the weights w, their replicated rows, and each one's original index."""
    rng = np.random.default_rng(1)
    covariates = {"x": {"kind": "normal"}}
    generator = LatentClasses(
        items=ITEMS, classes=2, n=120, timepoints=timepoints, covariates=covariates, missing=0.1
    )
    data = generator.draw(rng).data
    data["w"] = rng.integers(5, size=120)[pd.factorize(data["id"])[0]]
    data = data[(rng.random(len(data)) < 0.9) | (data.index % timepoints == 0)]
    replicated = data.loc[data.index.repeat(data["w"])].drop(columns="w")
    replicated["id"] = 10 * replicated["id"] + replicated.groupby(level=0).cumcount()
    return data, replicated.reset_index(drop=True), replicated.index


@pytest.mark.parametrize(
    "settings",
    [{}, {"membership": "scale(x)", "robust": True}, {"time": "time", "transitions": "x"}],
)
def test_weights_equal_replicated_rows(settings):
    data, replicated, origins = draw_weighted_data(3 if "time" in settings else 1)
    actual = LatentClassModel(ITEMS, classes=2, weights="w", **settings).fit(data)
    expected = LatentClassModel(ITEMS, classes=2, **settings).fit(replicated)
    for name in ("llf", "bic", "nobs", "entropy", "params", "bse"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-4, err_msg=name)
    assert_allclose(actual.conf_int(), expected.conf_int(), rtol=1e-3, atol=1e-4)
    assert_allclose(actual.posterior.loc[origins], expected.posterior, atol=1e-5)
    assert actual.n_dropped >= (data["w"] == 0).sum() > 0
    assert_allclose(actual.predict(replicated), expected.posterior, atol=1e-5)

    sample = actual.simulator(data).draw(np.random.default_rng(0))
    assert len(sample.data) == len(replicated) - expected.n_dropped
    assert_allclose(sample.data["x"].mean(), replicated["x"].mean())
    assert actual.model.fit(sample.data).nobs == expected.nobs


def test_a_table_of_large_counts_gives_its_exact_parameters():
    patterns = np.array(list(np.ndindex(2, 2, 2)))
    probabilities = sum(
        share * np.where(patterns, p, 1 - p).prod(axis=1) for share, p in ((0.7, 0.2), (0.3, 0.9))
    )
    data = pd.DataFrame(patterns, columns=[*"abc"]).assign(n=(1e8 * probabilities).round())
    fit = LatentClassModel(dict.fromkeys("abc", "binary"), classes=2, weights="n").fit(data)
    assert (fit.status, fit.nobs) == ("ok", 10**8)
    assert_allclose(fit.llf, data["n"] @ np.log(probabilities), rtol=1e-12)
    assert_allclose(fit.params[["share[class=1]", "b.probability[class=2]"]], [0.7, 0.9], 1e-6)


@pytest.mark.parametrize(
    ("weights", "message"),
    [(-1, "non-negative"), (1.5, "integers"), (0, "sum to 0"), ("a", "numbers"), (np.inf, "w")],
)
def test_invalid_weights_are_refused(weights, message):
    with pytest.raises(DataError, match=message):
        LatentClassModel(ITEMS, classes=2, weights="w").fit(
            draw_weighted_data()[0].assign(w=weights)
        )


def test_a_weight_must_be_constant_within_a_subject():
    data = draw_weighted_data(2)[0]
    with pytest.raises(DataError, match="varies within id"):
        LatentClassModel(ITEMS, classes=2, time="time", weights="w").fit(data.assign(w=data.index))


def test_fits_with_different_weights_cannot_be_compared():
    data, model = draw_weighted_data()[0].dropna(), LatentClassModel(ITEMS, classes=1, weights="w")
    weights = data["w"].to_numpy() + 1
    with pytest.raises(ModelError, match="weights"):
        compare(model.fit(data.assign(w=weights)), model.fit(data.assign(w=weights[::-1])))
