import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recovery.estimators import MixedModel
from recovery.estimators.formula.columns import build_columns
from recovery.estimators.formula.parse import parse_terms
from recovery.estimators.formula.variables import Variables

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(1, 2, 60),
        "z": RNG.normal(size=60),
        "a": RNG.choice(["p", "q", "r"], 60),
        "b": RNG.choice(["u", "v"], 60),
        "k": RNG.integers(1, 4, 60),
    }
)


def build_matrix(text, data=DATA, encoder_state=None):
    columns = build_columns(
        parse_terms(text), Variables(data, {} if encoder_state is None else encoder_state)
    )
    return pd.DataFrame({column.name: column.values for column in columns})


@pytest.mark.parametrize(
    "text",
    ["x + a", "0 + a + b", "a*b", "a:x", "a/x", "x*z - x", "(a + b + x)^2", "C(k)*x", "log(x):b"],
)
def test_columns_and_names_match_formulaic(text):
    actual, expected = build_matrix(text), formulaic.model_matrix(text, DATA)
    assert set(actual) == set(expected)
    assert_allclose(actual, expected[actual.columns].to_numpy(float))


@pytest.mark.parametrize("text", ["a:b", "a:b + x:a:b", "a + a:b:C(k)"])
def test_interactions_without_margins_span_the_same_space_as_in_formulaic(text):
    actual, expected = build_matrix(text), formulaic.model_matrix(text, DATA)
    rank = np.linalg.matrix_rank
    assert actual.shape == expected.shape
    assert rank(actual) == rank(expected) == rank(np.hstack([actual, expected]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(x^2)", DATA["x"] ** 2),
        ("I(-x^2 + 1)", 1 - DATA["x"] ** 2),
        ("I(2 * x^2 / z)", 2 * DATA["x"] ** 2 / DATA["z"]),
        ("ifelse(z > 0 & a == 'p', x, 0)", DATA["x"] * ((DATA["z"] > 0) & (DATA["a"] == "p"))),
        ("pmax(z, 0)", DATA["z"].clip(0)),
        ("scale(x)", (DATA["x"] - DATA["x"].mean()) / DATA["x"].std()),
    ],
)
def test_expressions_follow_r(text, expected):
    assert_allclose(build_matrix(f"0 + {text}").iloc[:, 0], expected)


def test_new_data_are_coded_as_the_fitted_data_were():
    text, encoder_state = "a + poly(x, 2) + scale(z) + bs(x, df=4)", {}
    fitted_matrix = build_matrix(text, encoder_state=encoder_state)
    assert_allclose(build_matrix(text, DATA[:2], encoder_state), fitted_matrix[:2])


def test_a_smooth_of_an_expression_does_not_use_the_bare_column():
    data = DATA.assign(y=np.sin(DATA["x"] ** 4) + DATA["z"] / 9, power=DATA["x"] ** 4)
    actual, expected = (MixedModel(f"y ~ s({x}, k=5)").fit(data) for x in ("x^4", "power"))
    assert actual.llf == pytest.approx(expected.llf)
