"""The profiled likelihood of cross-products against the full likelihood of rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recovery.contracts import ModelError
from recovery.estimators import MixedModel
from recovery.estimators.formula.categories import Categories
from recovery.estimators.formula.columns import Column, orthonormalise_columns
from recovery.estimators.mixed import search
from recovery.estimators.mixed.profiled_search import ProfiledLikelihood
from support import compute_jacobian

FORMULAS = [
    "y ~ 0 + (1 | g)",
    "y ~ x + z + (1 + z | g)",
    "y ~ x + (1 + z || g)",
    "y ~ x + (1 | g) + (1 | dense)",
    "y ~ x + (1 | g) + (1 | sparse) + (1 | dense)",
    "y ~ x + (1 + z | g) + (1 + x | sparse)",
    "y ~ x + (1 + z | g) + (1 | site)",
    "y ~ x + s(w) + (1 | g) + (1 | dense)",
    "y ~ item + x:F + (0 + F | g)",
    "y ~ item + s(w, factor=F) + (0 + F | g) + (0 + F | dense)",
]


def draw_data(noise_sd=1.0):
    rng, n = np.random.default_rng(0), 1200
    g, dense, sparse, item = (rng.integers(count, size=n) for count in (300, 12, 90, 3))
    x, z, w = rng.normal(size=(3, n))
    y = x + np.sin(2 * w) + rng.normal(size=300)[g] + rng.normal(size=12)[dense]
    y += rng.normal(size=300)[g] * z + rng.normal(size=90)[sparse] * (1 + x / 2)
    y += rng.normal(size=90)[sparse] / 2 + rng.normal(size=30)[g // 10]
    y = y * np.array([1, 1.3, 0.7])[item] + noise_sd * rng.normal(size=n)
    columns = {"g": g, "dense": dense, "sparse": sparse, "site": g // 10}
    return pd.DataFrame(
        {"y": y, "x": x, "z": z, "w": w, "item": np.array([*"abc"])[item], **columns}
    )


def find_profiled_likelihood(fit):
    segments = [likelihood for likelihood, _ in fit.solution.previous_segments]
    return next((x for x in segments if isinstance(x, ProfiledLikelihood)), None)


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_profiled_search_gives_the_fit_of_the_full_likelihood(formula, reml, monkeypatch):
    loadings, data = {"F": {"by": "item"}} if "F" in formula else None, draw_data()
    if reml and loadings:
        formula = formula.replace("x:F", "x").replace("s(w, factor=F)", "s(w)")
    model = MixedModel(formula, loadings, reml=reml, starts=1)
    fit = model.fit(data)
    likelihood = find_profiled_likelihood(fit)
    theta = likelihood.start + np.random.default_rng(1).normal(0, 0.1, len(likelihood.start))
    [expected] = compute_jacobian(lambda x: np.array([likelihood.evaluate(x)[0]]), theta, 1e-5)
    assert_allclose(likelihood.evaluate(theta)[1], expected, rtol=1e-5, atol=1e-5)
    assert fit.path["llf"].diff().min() > -1e-8

    monkeypatch.setattr(search, "search_profiled", lambda *_: None)
    full = model.fit(data)
    assert (fit.status, full.status) == ("ok", "ok")
    assert fit.llf == pytest.approx(full.llf, abs=1e-7)
    se = full.bse.to_numpy()
    assert_allclose(fit.params / se, full.params / se, atol=1e-4)
    assert_allclose(
        fit.cov_params() / se / se[:, None], full.cov_params() / se / se[:, None], atol=1e-3
    )


def test_a_tiny_error_variance_is_estimated_from_the_rows():
    data = draw_data()
    errors = np.random.default_rng(1).normal(0, 1e-6, len(data))
    fit = MixedModel("y ~ 1 + (1 | g)").fit(data.assign(y=np.sin(data["g"]) + errors))
    within = errors - pd.Series(errors).groupby(data["g"]).transform("mean")
    expected = (within**2).sum() / (len(data) - data["g"].nunique())
    assert find_profiled_likelihood(fit) is None
    assert fit.params["var[residual]"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | g) + (1 | copy)", "y ~ x + (1 + binary | g)"])
def test_the_profiled_search_does_not_hide_an_unidentified_model(formula):
    data = draw_data()
    with pytest.raises(ModelError, match="not identified"):
        MixedModel(formula).fit(data.assign(copy=-data["g"], binary=data["g"] % 2))


@pytest.mark.parametrize("mean", [0, 50, 1e4, 1e7])
def test_columns_are_orthonormalised_however_ill_conditioned(mean):
    x = np.random.default_rng(0).normal(mean, 1, (2, 200))
    columns = [Column(str(k), "", None, values) for k, values in enumerate([np.ones(200), *x])]
    basis, transform = orthonormalise_columns(columns)
    assert_allclose(basis @ basis.T / 200, np.eye(3), atol=1e-8)
    assert_allclose(transform.T @ [column.values for column in columns], basis, atol=1e-8)


@pytest.mark.parametrize(
    "ids",
    [
        [3, 1, 2, 1],
        [-5, 4, 4, -1],
        [10**15, 7, 7],
        np.array([127, -128] * 70, np.int8),
        [2**63 - 1] * 2,
    ],
)
def test_integer_ids_get_the_codes_of_sorting(ids):
    levels, codes = np.unique(ids, return_inverse=True)
    categories = Categories.from_values(np.array(ids))
    assert (categories.codes.tolist(), categories.levels) == (codes.tolist(), levels.tolist())
