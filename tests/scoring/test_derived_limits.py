"""Derived estimands of a parameter that has limits but no standard error."""

from math import exp, inf, nan

import pytest

from recovery import Estimates
from recovery.scoring.derived import DerivedEstimand, DerivedEvaluator
from recovery.scoring.record import ParameterRow


@pytest.mark.parametrize("method", ["delta", "draws"])
@pytest.mark.parametrize(
    ("text", "estimate", "limits", "expected"),
    [
        ("exp(b)", inf, (1.5, inf), (exp(1.5), inf)),
        ("exp(b)", -inf, (-inf, -2), (0, exp(-2))),
        ("1 / (1 + exp(b))", inf, (0, inf), (0, 0.5)),
        ("b^2", inf, (-1, inf), (0, inf)),
        ("log(b)", inf, (-1, inf), (nan, nan)),
        ("exp(b)", inf, (nan, nan), (nan, nan)),
    ],
)
def test_the_interval_is_the_image_of_the_limits(method, text, estimate, limits, expected):
    rows = {"b": ParameterRow(estimate, nan, *limits)}
    evaluator = DerivedEvaluator(None, Estimates({"b": estimate}), rows=rows, rename={}, level=0.95)
    _, row = evaluator.evaluate_expression(DerivedEstimand("d", text, method), {"b": 1.0})
    assert (row.lower, row.upper) == pytest.approx(expected, nan_ok=True)
