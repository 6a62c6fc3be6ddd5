"""R's model classes, compared with their own summaries."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from r_support import fit_code, require_r_packages, requires_r
from scipy import stats
from statsmodels_cases import ROWS

from recovery.estimators.r.function import RError
from recovery.scoring.adapters.separation import is_separated

pytestmark = [requires_r, pytest.mark.filterwarnings("ignore::UserWarning")]

# One code text, so that the tests share one R process.
CODE = """
coef.mine <- function(object, ...) c(a = 1, b = 2)
vcov.mine <- function(object, ...) diag(c(4, 9))
fit <- function(data, call, table = NULL) {
  model <- suppressMessages(suppressWarnings(eval(str2lang(call))))
  if (is.null(table)) return(model)
  table <- as.matrix(eval(str2lang(table)))
  get_column <- function(index) setNames(table[, index], seq_len(nrow(table)))
  p_column <- grep("^Pr|^p", colnames(table))
  p_values <- if (length(p_column)) get_column(p_column)
  list(values = get_column(1), se = get_column(2), p_values = p_values)
}
"""
SUMMARY = "coef(summary(model))"
LINE = ["(Intercept)", "x"]
THRESHOLDS = ["0|1", "1|2", "2|3"]
LAVAAN = "lavaan::parameterEstimates(model)[{}, c('est', 'se', 'pvalue')]"
COX = "survival::coxph(survival::Surv(time, binary) ~ {}, data{})"


def fit_model(call, table=None):
    require_r_packages(*re.findall(r"(\w+)::", call))
    return fit_code(CODE, ROWS, call=call, table=table)


@pytest.mark.parametrize(
    ("call", "table", "names"),
    [
        ("lm(series ~ x, data[1:8, ])", SUMMARY, LINE),
        ("aov(series ~ x, data[1:8, ])", "coef(summary.lm(model))", LINE),
        (
            "lm(cbind(y, series) ~ x, data[1:8, ])",
            "do.call(rbind, lapply(summary(model), coef))",
            [f"{response}:{term}" for response in ("y", "series") for term in LINE],
        ),
        ("glm(binary ~ x, binomial, data)", SUMMARY, LINE),
        ("glm(binary ~ x, binomial, data, y = FALSE)", SUMMARY, LINE),
        ("glm(cbind(level, 3 - level) ~ x, binomial, data)", SUMMARY, LINE),
        ("glm(count ~ x, poisson, data)", SUMMARY, LINE),
        ("glm(count ~ x, quasipoisson, data[1:12, ])", SUMMARY, LINE),
        ("glm(time ~ x, Gamma('log'), data[1:12, ])", SUMMARY, LINE),
        ("MASS::glm.nb(count ~ x, data)", SUMMARY, LINE),
        ("MASS::rlm(y ~ x, data)", SUMMARY, LINE),
        ("mgcv::gam(series ~ x, data = data[1:12, ])", "summary(model)$p.table", LINE),
        ("nls(y ~ a + b * x, data[1:8, ], c(a = 0, b = 1))", SUMMARY, ["a", "b"]),
        ("nlme::lme(y ~ x, data, ~ 1 | id)", SUMMARY, LINE),
        ("nlme::gls(y ~ x, data[1:8, ])", SUMMARY, LINE),
        ("lme4::lmer(y ~ x + (1 | id), data)", SUMMARY, LINE),
        ("lmerTest::lmer(y ~ x + (1 | id), data)", SUMMARY, LINE),
        ("lme4::glmer(binary ~ x + (1 | id), data, binomial)", SUMMARY, LINE),
        ("glmmTMB::glmmTMB(y ~ x + (1 | id), data)", f"{SUMMARY}$cond", LINE),
        ("glmmTMB::glmmTMB(binary ~ x + (1 | id), data, binomial)", f"{SUMMARY}$cond", LINE),
        (
            "glmmTMB::glmmTMB(inflated ~ x, data, glmmTMB::nbinom2, ~1, ~z)",
            f"do.call(rbind, {SUMMARY})",
            [*LINE, "zi~(Intercept)", "disp~(Intercept)", "disp~z"],
        ),
        (
            "nnet::multinom(level ~ x, data)",
            "with(summary(model), cbind(c(t(coefficients)), c(t(standard.errors))))",
            [f"{level}:{term}" for level in (1, 2, 3) for term in LINE],
        ),
        (
            "nnet::multinom(binary ~ x, data)",
            "with(summary(model), cbind(coefficients, standard.errors))",
            LINE,
        ),
        ("MASS::polr(factor(level) ~ x, data, Hess = TRUE)", SUMMARY, ["x", *THRESHOLDS]),
        (
            "MASS::polr(factor(level) ~ x, data)",
            "coef(summary(update(model, Hess = TRUE)))",
            ["x", *THRESHOLDS],
        ),
        ("ordinal::clm(factor(level) ~ x, data = data)", SUMMARY, [*THRESHOLDS, "x"]),
        (COX.format("x + z", ""), f"{SUMMARY}[, -2]", ["x", "z"]),
        (COX.format("x + z", ", weights = 1 + proportion"), f"{SUMMARY}[, -(2:3)]", ["x", "z"]),
        (
            "survival::coxph(survival::Surv(time / 2, ceiling(time), binary) ~ x + z, data)",
            f"{SUMMARY}[, -2]",
            ["x", "z"],
        ),
        (
            "survival::survreg(survival::Surv(time, binary) ~ x, data)",
            "summary(model)$table[1:2, ]",
            LINE,
        ),
        ("lavaan::sem('y ~ x + z', data)", LAVAAN.format("1:3"), ["y~x", "y~z", "y~~y"]),
        ("lavaan::sem('y ~ b*x + b*z', data)", LAVAAN.format("2:3"), ["b", "y~~y"]),
        (
            "lavaan::sem('y ~ b*x + b*z', data, ceq.simple = TRUE)",
            LAVAAN.format("2:3"),
            ["b", "y~~y"],
        ),
        (
            "stats4::mle(function(mu = 0) sum((data$y - mu)^2) / 2)",
            "stats4::summary(model)@coef",
            ["mu"],
        ),
        ("structure(list(), class = 'mine')", "cbind(1:2, 2:3)", ["a", "b"]),
    ],
)
def test_model_matches_its_summary(call, table, names):
    estimates, expected = fit_model(call), fit_model(call, table)
    assert (estimates.status, list(estimates.values)) == ("ok", names)
    values, se = (np.array([each[x] for x in names]) for each in (estimates.values, estimates.se))
    assert_allclose(values, list(expected.values.values()), rtol=1e-10)
    assert_allclose(se, list(expected.se.values()), rtol=1e-4)  # polr's Hessian is numerical.
    if len(names) > 1:
        assert_allclose(np.diag(estimates.covariance.loc[names, names]), se**2)
    if expected.p_values:
        df = pd.Series(estimates.df or np.inf, names)
        p_values = 2 * stats.t.sf(np.abs(values / se), df)
        assert_allclose(p_values, list(expected.p_values.values()), rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("glm(separated ~ x, binomial, data)", "separation"),
        ("glm(binary ~ x + rare, binomial, data)", "separation"),
        ("glm(count ~ x + zero, poisson, data)", "separation"),
        ("mgcv::gam(binary ~ s(x) + rare, binomial, data)", "separation"),
        ("lme4::glmer(binary ~ rare + (1 | id), data, binomial)", "separation"),
        ("glmmTMB::glmmTMB(binary ~ rare + (1 | id), data, binomial)", "separation"),
        ("nnet::multinom(level ~ rare, data)", "separation"),
        ("MASS::polr(factor(level) ~ x + rare, data)", "separation"),
        (COX.format("x + censored", ""), "separation"),
        (COX.format("x + censored", ", ties = 'exact'"), "separation"),
        ("lm(y ~ x + duplicate, data)", "rank-deficient"),
        ("aov(y ~ x + duplicate, data)", "rank-deficient"),
        ("glm(binary ~ x + duplicate, binomial, data)", "rank-deficient"),
        ("lme4::lmer(y ~ x + duplicate + (1 | id), data)", "rank-deficient"),
        ("glmmTMB::glmmTMB(y ~ x + duplicate, data)", "rank-deficient"),
        ("nnet::multinom(level ~ x + duplicate, data)", "rank-deficient"),
        ("MASS::polr(factor(level) ~ x + duplicate, data)", "rank-deficient"),
        (COX.format("x + duplicate", ""), "rank-deficient"),
        ("glm(binary ~ x, binomial, data, maxit = 1)", "converge"),
        ("MASS::rlm(y ~ x, data, maxit = 1)", "converge"),
        ("nls(y ~ exp(b * x), data, c(b = 2), list(maxiter = 1, warnOnly = TRUE))", "converge"),
        (
            "lme4::lmer(y ~ x + (1 | id), data, "
            "control = lme4::lmerControl(optCtrl = list(maxeval = 2)))",
            "converge",
        ),
        (
            "glmmTMB::glmmTMB(y ~ x + (1 | id), data, "
            "control = glmmTMB::glmmTMBControl(list(iter.max = 1)))",
            "converge",
        ),
        ("nnet::multinom(level ~ x, data, maxit = 1)", "converge"),
        ("MASS::polr(factor(level) ~ x, data, control = list(maxit = 1))", "converge"),
        (COX.format("x", ", init = 2, iter.max = 1"), "converge"),
        ("lavaan::cfa('f =~ x + w + level', data, control = list(iter.max = 1))", "converge"),
        ("lavaan::cfa('f =~ x + w', data)", "not identified"),
    ],
)
def test_failed_fit_is_not_converged(call, message):
    estimates = fit_model(call)
    assert estimates.status == "not_converged"
    assert message in estimates.message


@pytest.mark.parametrize(
    "call",
    [
        "lme4::lmer(centred ~ x + (1 | id), data)",
        "lme4::glmer(I(seq_along(x) %% 2) ~ x + (1 | id), data, binomial)",
        "glmmTMB::glmmTMB(centred ~ x + (1 | id), data)",
        "ordinal::clmm(factor(seq_along(x) %% 5) ~ x + (1 | id), data = data)",
        "nlme::lme(centred ~ x, data, ~ 1 | id)",
        "lavaan::cfa('f =~ a + x + z', transform(data, a = x + z + series / 2, z = z + x / 5))",
    ],
)
def test_singular_fit_is_boundary(call):
    assert fit_model(call).status == "boundary"


@pytest.mark.parametrize(
    "call",
    ["t.test(data$y)", "data", "NULL", "list(1)", "mean", "prcomp(data)", "c(a = 'x')", "1:2"],
)
def test_unreadable_result_is_an_error(call):
    with pytest.raises(RError, match=r"cannot be read|must be numbers|non-empty names"):
        fit_model(call)


def test_separation_agrees_with_python():
    rng = np.random.default_rng(1)
    code = "fit <- function(data) glm(y ~ ., binomial, data, maxit = 100)"
    expected, actual = [], []
    for _ in range(100):
        data = pd.DataFrame({"x": rng.normal(size=14), "g": np.arange(14) % 3 // 2})
        design = np.c_[np.ones(14), data]
        data["y"] = (1.5 * data["x"] + rng.logistic(size=14) > 0) * 1
        data["x"] = 1e3 * data["x"] + 1e6  # Units and origin do not affect separation.
        expected.append(is_separated(design * (2 * data[["y"]].to_numpy() - 1)))
        actual.append("separation" in fit_code(code, data).message)
    assert actual == expected
    assert 10 < sum(expected) < 90
