"""Aliased columns are dropped, and a name whose meaning changed is never scored."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recovery import ModelError
from recovery.estimators import LatentClassModel, MixedModel
from recovery.estimators.comparators import mixed_lm
from recovery.estimators.formula.columns import build_columns, stack_columns
from recovery.estimators.formula.parse import parse_terms
from recovery.estimators.formula.variables import Variables
from recovery.scoring.fits import Truth, score_fit

LEVELS = {"a": ["p", "q", "r", "s"], "b": ["u", "v"]}
SETTINGS = SimpleNamespace(path="estimators.m", rename={}, level=0.95, derived=())


def draw_data(seed=0, size=240):
    rng = np.random.default_rng(seed)
    ids = np.arange(size) // 8
    data = pd.DataFrame({"id": ids, "x": rng.normal(size=size)})
    data["y"] = rng.normal(size=size)[ids] + rng.normal(size=size)
    return data.assign(**{k: pd.Categorical(rng.choice(x, size), x) for k, x in LEVELS.items()})


def list_omitted(fit):
    return [name for name in fit.params.index if name not in fit.to_estimates().values]


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize(
    "absent", ["a == 'p'", "a == 'q'", "a == 's'", "a == 'p' and b == 'v'", "a == 'r' and b == 'u'"]
)
@pytest.mark.parametrize(
    "terms",
    [
        "a + x",
        "a * b + x",
        "b + a * x",
        "0 + b + a",
        "b / a",
        "C(a, contr.sum) + b",
        "C(a, SAS) * x",
    ],
)
def test_exactly_the_coefficients_that_keep_their_meaning_are_scored(terms, absent, is_text):
    data, rng = draw_data(), np.random.default_rng(1)
    columns = build_columns(parse_terms(terms), Variables(data, {}))
    truth = {column.name: rng.uniform(1, 9) ** 2 for column in columns}
    data["y"] = stack_columns(columns) @ list(truth.values()) + rng.normal(0, 1e-5, len(data))
    data = data.query(f"not ({absent})").astype({"a": str} if is_text else {})
    fit = MixedModel(f"y ~ {terms}").fit(data)
    scored = score_fit(fit, Truth(truth, None, None, {}), SETTINGS).rows.keys() & truth.keys()
    correct = {name for name in truth if abs(fit.params.get(name, 0) - truth[name]) < 1e-3}
    assert scored == correct


def test_an_empty_cell_is_fitted_like_the_other_cells_and_is_not_predicted():
    data = draw_data().query("not (a == 'p' and b == 'v')")
    fit = MixedModel("y ~ a * b + (1 | id)", reml=True).fit(data)
    cells = data.assign(cell=data["a"].astype(str) + data["b"].astype(str))
    expected = MixedModel("y ~ cell + (1 | id)", reml=True).fit(cells)
    assert fit.dropped_columns == ["a[T.s]:b[T.v]"]
    assert (fit.status, fit.n_params) == ("ok", expected.n_params)
    assert fit.llf == pytest.approx(expected.llf)
    assert "a[T.s]:b[T.v]" in str(fit.summary())
    assert list_omitted(fit) == ["b[T.v]", "a[T.q]:b[T.v]", "a[T.r]:b[T.v]"]
    assert "b[T.v], a[T.q]:b[T.v]" in fit.to_estimates().message
    assert_allclose(fit.predict(data), expected.fittedvalues, atol=1e-5)
    new = pd.DataFrame({"a": ["p", "p", "s"], "b": ["u", "v", "v"]})
    assert fit.predict(new).isna().tolist() == [False, True, False]
    assert fit.trajectories(new, draws=0)["mean"].isna().tolist() == [False, True, False]
    assert len(fit.simulator(data).draw(np.random.default_rng(0)).data) == len(data)


def test_a_collinear_column_is_dropped_and_its_partners_are_not_scored():
    data = draw_data().assign(large=lambda d: 1e9 * d["x"], zero=0)
    fit = MixedModel("I(y > 0) ~ x + zero + large + b", family="binomial").fit(data)
    assert (fit.dropped_columns, list_omitted(fit)) == (["zero", "large"], ["x"])
    with pytest.raises(ModelError, match="outnumber"):
        MixedModel("y ~ poly(x, 9, raw = TRUE)").fit(data[:9])


@pytest.mark.parametrize(
    ("formula", "settings", "expected"),
    [
        ("y ~ x + (a || id)", {}, r"var\[(Intercept|a.*)\|id\]"),
        ("y ~ x + (0 + f | id)", {"loadings": {"f": {"by": "a"}}}, r"f\[.\]|var\[f\|id\]"),
        (
            "y ~ x + (0 + f | id)",
            {"loadings": {"f": {"by": "b", "interactions": {"v": "a"}}}},
            r"f\[v\].*",
        ),
        ("y ~ a + x + (1 | id)", {"link": "linear"}, r"a\[.*|y\.centre"),
        ("y ~ x + (1 | id)", {"link": "linear", "noise_by": "a"}, ".*"),
        ("y ~ x + (1 | id)", {"noise_by": "a"}, "none"),
    ],
)
def test_other_parameters_that_depend_on_the_first_level_are_not_scored(
    formula, settings, expected
):
    model, data = MixedModel(formula, **settings), draw_data()
    fit = model.fit(data.query("a != 'p'"))
    names = fit.params.index
    assert fit.find_redefined_parameters() == list(names[names.str.fullmatch(expected)])
    assert model.fit(data.query("a != 'q'")).find_redefined_parameters() == []


def test_logits_that_depend_on_an_absent_reference_are_not_scored():
    data, rng = draw_data().query("a != 'p'"), np.random.default_rng(0)
    items = {f"i{k}": "normal" for k in range(3)}
    is_second = rng.random(len(data)) < 0.5
    data = data.assign(**{name: 6 * is_second + rng.normal(size=len(data)) for name in items})
    fit = LatentClassModel(items, "a + x", classes=2, starts=2).fit(data)
    assert list_omitted(fit) == [f"logit[class=2 vs 1]{x}" for x in ("", ":a[T.r]", ":a[T.s]")]


def test_the_statsmodels_comparator_omits_the_same_names():
    estimates = mixed_lm(draw_data().query("a != 'p'"), "y ~ a + x + (1 | id)")
    assert list(estimates.values) == ["x", "var[Intercept|id]", "var[residual]"]


def test_a_simulator_declares_only_the_levels_of_its_truth():
    data, model = draw_data().query("a != 'p'"), MixedModel("y ~ a + (1 | id)")
    sample = model.fit(data).simulator(data).draw(np.random.default_rng(0))
    assert model.fit(sample.data).find_redefined_parameters(sample.truth) == []
