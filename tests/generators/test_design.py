"""The tables that the setting `design` describes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recovery import ModelError
from recovery.generators.design import TableDesign


def draw_table(units, seed=0, **covariates):
    return TableDesign({"units": units, "covariates": covariates}).draw(np.random.default_rng(seed))


def test_units_are_nested_and_crossed():
    units = {"pupil": {"count": [2, 5], "within": "school"}, "school": 4}
    table = draw_table(
        units | {"item": {"levels": ["z", "a"]}}, arm={"levels": [0, 1], "per": "school"}
    )
    assert (pd.crosstab(table["pupil"], table["item"]) == 1).all(axis=None)
    assert (table.groupby("pupil")["school"].nunique() == 1).all()
    assert table.groupby("school")["pupil"].nunique().tolist() == [2, 2, 5, 5]
    assert table.groupby("arm")["pupil"].nunique().tolist() == [7, 7]
    assert table["item"].cat.categories.tolist() == ["z", "a"]


def test_drawn_counts_have_their_distribution():
    count = {"distribution": "binom", "n": 4, "p": 0.3}
    table = draw_table({"a": 4000, "b": {"count": count, "within": "a"}})
    sizes = np.bincount(np.bincount(table["a"], minlength=4001)[1:])
    assert stats.chisquare(sizes, 4000 * stats.binom.pmf(range(5), 4, 0.3)).pvalue > 0.001


@pytest.mark.parametrize(("first", "second"), [(2, 2), (2, 3), (4, 6), (3, 3)])
def test_balanced_covariates_form_a_factorial(first, second):
    covariates = {"a": {"levels": list(range(first))}, "b": {"levels": list(range(second))}}
    table = draw_table({"id": 2 * first * second}, **covariates)
    assert (pd.crosstab(table["a"], table["b"]) == 2).all(axis=None)
    incomplete = draw_table({"id": first * second + second}, **covariates)
    assert incomplete["b"].value_counts().nunique() == 1


def test_crossed_units_are_counterbalanced():
    table = draw_table({"subject": 6, "item": 4}, condition={"levels": ["a", "b"]})
    assert (pd.crosstab(table["subject"], table["condition"]) == 2).all(axis=None)
    assert (pd.crosstab(table["item"], table["condition"]) == 3).all(axis=None)


def test_random_covariates_have_their_distribution_and_unit():
    covariates = {
        "z": {"distribution": "gamma", "a": 2, "per": "id"},
        "x": {"distribution": "norm", "loc": {"Intercept": 1, "z": 0.5}, "scale": 2},
        "g": {"levels": ["a", "b"], "probabilities": [0.8, 0.2], "per": ["id"]},
    }
    table = draw_table({"id": 3000, "visit": 2}, **covariates)
    assert (table.groupby("id")[["z", "g"]].nunique() == 1).all(axis=None)
    subjects = table.drop_duplicates("id")
    assert stats.kstest(subjects["z"], "gamma", (2,)).pvalue > 0.001
    assert stats.kstest(table["x"] - 0.5 * table["z"], stats.norm(1, 2).cdf).pvalue > 0.001
    assert stats.binomtest(int((subjects["g"] == "b").sum()), 3000, 0.2).pvalue > 0.001
    reordered = draw_table({"visit": 2, "id": 3000}, **dict(reversed(covariates.items())))
    pd.testing.assert_frame_equal(reordered, table, check_like=True)
    assert all(
        draw_table({"id": 3}, seed, g=covariates["g"])["g"].nunique() == 2 for seed in range(9)
    )


@pytest.mark.parametrize(
    ("units", "covariate", "message"),
    [
        ({"id": 0}, {"levels": [0]}, "design.units.id must be"),
        ({"id": {"count": 2, "within": "id"}}, {"levels": [0]}, "cycle"),
        ({"id": {"count": 2, "within": "shcool"}, "school": 2}, {"levels": [0]}, "'school'"),
        ({"a": 10**5, "b": 10**5}, {"levels": [0]}, "the limit is"),
        ({"id": 2}, {"levels": [0, 1, 2]}, "need more units"),
        ({"id": 2}, {"levels": [False, "maybe"]}, "all numbers or all text"),
        ({"id": 2}, {"levels": [0, 1], "probabilities": [0.5, 0.6]}, "sum to 1"),
        ({"id": 2}, {"distribution": "norm", "sd": 2}, "Unknown key design.covariates.x.sd"),
        ({"id": 2}, {"distribution": "gamma"}, "x.a is missing"),
        ({"id": 2}, {"distribution": "norm", "loc": {"x": 1}}, "cycle"),
        ({"id": 2, "t": 2}, {"distribution": "norm", "loc": {"t": 1}, "per": "id"}, "varies"),
    ],
)
def test_invalid_designs_are_refused(units, covariate, message):
    with pytest.raises(ModelError, match=message):
        draw_table(units, x=covariate)
