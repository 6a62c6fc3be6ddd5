"""Formulas past a limit are refused, and those below it expand as formulaic expands them."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest

from recovery import ModelError
from recovery.estimators.formula.columns import build_columns
from recovery.estimators.formula.expression import Expression
from recovery.estimators.formula.functions import MaskedValues
from recovery.estimators.formula.parse import parse_formula, parse_terms
from recovery.estimators.formula.term_algebra import TermExpander
from recovery.estimators.formula.variables import Variables


def join_names(separator, count, prefix="x"):
    return separator.join(f"{prefix}{index}" for index in range(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (join_names("*", 40), "2,047 terms, and the limit is 2,000"),
        (f"({join_names('+', 40)})^40", "terms, and the limit is 2,000"),
        (":".join(f"(a{k} + b{k})" for k in range(30)), "terms, and the limit is 2,000"),
        ("(a + b)^1000000000", "exponent 1000000000, and the limit is 100"),
        (join_names("/", 200), "51 variables, and the limit is 50"),
        (join_names(":", 200), "51 variables, and the limit is 50"),
        (f"({join_names('*', 10)})^2", "multiplies at least .* limit is 500,000"),
        ("(" * 5000 + "x" + ")" * 5000, "5,000 deep, and the limit is 100"),
        ("x" + " + x" * 20_000, "characters, and the limit is 50,000"),
        ("I(x * 9**9**9)", "overflows"),
        ("I(" + "-" * 20_000 + "x)", "limit is 1,000 operators"),
        ("poly(x, 1000000000)", "degree .* is 1,000,000,000, and the limit is 100"),
        ("bs(x, df=1000000)", "df .* is 1,000,000, and the limit is 1,000"),
        ("bs(x, degree=500)", "degree .* is 500"),
        (f"s(x, k={'9' * 5000})", "from 3 to 100"),
    ],
    ids=lambda text: text[:20],
)
def test_oversized_terms_are_refused(text, message):
    with pytest.raises(ModelError, match=message):
        parse_terms(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"({join_names('*', 40)} | id)", "terms, and the limit is 2,000"),
        (f"(1 | {join_names('/', 200)})", "200 variables in one grouping"),
        (" + ".join(f"(1 | g{k})" for k in range(200)), "101 random terms"),
        (" + ".join(f"s(x{k}, k=100)" for k in range(21)), "2,058 penalised columns"),
    ],
    ids=["effects", "grouping", "terms", "smooths"],
)
def test_oversized_random_terms_and_smooths_are_refused(text, message):
    with pytest.raises(ModelError, match=message):
        parse_formula(f"y ~ {text}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (":".join(f"C(x{k})" for k in range(30)), "columns, and the limit is 1,000"),
        ("poly(x0, 20):poly(x1, 20):poly(x2, 20)", "8,001 columns"),
        ("poly(x0, ifelse(TRUE, 1000000000, 1))", "limit is 100"),
        ("poly(poly(x0, 50, raw=TRUE), 50, raw=TRUE)", "takes one column"),
    ],
    ids=["factors", "bases", "computed degree", "nested bases"],
)
def test_oversized_model_matrix_is_refused(text, message):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 30))).add_prefix("x")
    with pytest.raises(ModelError, match=message):
        build_columns(parse_terms(text), Variables(data, {}))


@pytest.mark.parametrize(
    "text",
    ["(c + a + b:d)^3 - a:c", "(a + b)/(c*d) + 0", "(b + a) %in% c:d", "(b + a)**5 * (c + a) - 1"],
)
def test_terms_and_order_match_formulaic(text):
    expected = [[factor.expr for factor in term.factors] for term in formulaic.Formula(text)]
    assert TermExpander(text).expand(text) == expected


def test_large_power_with_few_terms_is_expanded():
    assert len(parse_terms(f"({join_names('+', 6)})^100").terms) == 2**6


def test_long_sum_is_evaluated_and_pickled():
    expression = pickle.loads(pickle.dumps(Expression(f"I({join_names('+', 1000)})")))
    assert expression.evaluate(lambda name: MaskedValues(float(name[1:])), {}).values == sum(
        range(1000)
    )
