"""R functions as generators."""

import numpy as np
import pytest
from r_support import requires_r
from scipy import stats

from recovery import ModelError
from recovery.estimators import RFunction
from recovery.generators import FromR

pytestmark = requires_r
CODE = r"""
create <- function() list(
  table = data.frame(
    x = c(pi, NA, -Inf), k = 1:3, text = c('a"\\', NA, "é\t\n"), flag = c(TRUE, FALSE, TRUE),
    arm = factor(c("b", "a", NA), c("b", "a")), grade = ordered(c(2, 1, 2))
  ),
  named = cbind(a = 1:2 / 3, b = 3:4), plain = matrix(1:6, 2), vector = c(u = 0.1, v = 2),
  nested = list(1, "a")
)
compare <- function(data) c(equal = identical(data, create()))
Generate <- function(condition, fixed_objects) rnorm(condition$N, condition$mu)
Analyse <- function(condition, dat, fixed_objects) c(mu = t.test(dat, mu = condition$mu)$p.value)
get_truth <- function(condition) c(mu = condition$mu)
draw_truth <- function() list(truth = c(mu = mu <- runif(1)), data = mu)
fail <- function() stop("no data")
"""


def draw_sample(function, seed=0, **settings):
    return FromR(function, code=CODE, **settings).draw(np.random.default_rng(seed))


def test_an_r_estimator_receives_what_the_generator_returned():
    data = draw_sample("create").data
    assert data["table"]["x"].iloc[0] == np.pi
    assert data["table"]["text"].iloc[[0, 2]].tolist() == ['a"\\', "é\t\n"]
    assert data["table"]["arm"].cat.categories.tolist() == ["b", "a"]
    assert data["plain"].tolist() == [[1, 3, 5], [2, 4, 6]]
    assert RFunction("compare", code=CODE).fit(data, np.random.default_rng(0)).values["equal"] == 1


def test_simdesigns_functions_run_unchanged():
    arguments = {"condition": {"N": 20, "mu": 3}}
    first, repeated, other = (
        draw_sample("Generate", seed, arguments=arguments, truth="get_truth") for seed in (0, 0, 1)
    )
    assert first.truth == {"mu": 3}
    assert first.data.tolist() == repeated.data.tolist() != other.data.tolist()
    estimator = RFunction("Analyse", code=CODE, arguments=arguments, returns="p_values")
    p_values = estimator.fit(first.data, np.random.default_rng(0)).p_values
    assert p_values["mu"] == pytest.approx(stats.ttest_1samp(first.data, 3).pvalue)


def test_the_truth_can_be_drawn_and_errors_are_reported():
    sample = draw_sample("draw_truth", truth={"sd": 0})
    assert sample.truth == {"mu": sample.data[0], "sd": 0}
    with pytest.raises(ModelError, match="Both truth and the R function give mu"):
        draw_sample("draw_truth", truth={"mu": 0})
    with pytest.raises(ModelError, match="In R: no data"):
        draw_sample("fail")
