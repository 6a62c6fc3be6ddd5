"""The R adapter, with real R where it is installed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from r_support import fit_code, require_r_packages, requires_r

import recovery
from recovery.contracts import ModelError
from recovery.estimators import Lmer, RFunction

pytestmark = requires_r
CODE = """
fit <- function(data, fault = "none") {
  cat("chatter\\n")
  if (data[1] > 1.2) switch(fault, error = stop("too high"), quit = quit(), hang = Sys.sleep(600))
  if (data[1] < 0) warning("rather low")
  list(values = c(mu = mean(data), noise = rnorm(1)), se = c(mu = 1),
       figures = c(pid = Sys.getpid()))
}
"""


def test_values_reach_r_and_return_exactly():
    table = pd.DataFrame(
        {
            'a "b"\\': [0.1, np.nan, 1 / 3],
            "g": pd.Categorical(["é", None, "b"], ["é", "b"]),
            "s": ["x", "'); stop(1) #", None],
            "flag": [True, False, True],
        }
    )
    code = """fit <- function(data, m, words) {
      stopifnot(levels(data$g)[2] == "b", is.na(data$g[2]), is.logical(data$flag), is.na(data$s[3]))
      setNames(c(data[[1]], m[1, 2], length(words)),
               c(names(data)[1], data$s[2], levels(data$g), "n"))
    }"""
    arguments = {"m": np.array([[1, 2], [3, 4]]), "words": ["p", "q"]}
    estimates = RFunction("fit", code=code, arguments=arguments).fit(
        table, np.random.default_rng(0)
    )
    assert list(estimates.values) == ['a "b"\\', "'); stop(1) #", "é", "b", "n"]
    np.testing.assert_array_equal(list(estimates.values.values()), [0.1, np.nan, 1 / 3, 2, 2])


@pytest.mark.parametrize(
    ("fault", "status"), [("error", "error"), ("quit", "crashed"), ("hang", "timeout")]
)
def test_seeds_errors_and_time_limits_work_as_for_python(project, fault, status):
    project.write("fit.R", CODE)
    target = "recovery.estimators.RFunction, file: fit.R, function: fit"
    project.edit("study.yaml", "mine.mean", target)
    baseline = project.run(workers=2, out="baseline")
    results = project.run(f"estimators.mean.arguments={{fault:{fault}}}", "timeout=1")
    firsts = baseline.estimates.query("estimator == 'first'")["estimate"].to_numpy()
    high = firsts > 1.2
    fits = results.fits.query("estimator == 'mean'")
    assert (fits["status"] == np.where(high, status, "ok")).all()
    assert fits["pid"].nunique() <= 1 + high.sum() * (fault != "error")
    assert (fits["warnings"] == np.where(firsts < 0, "UserWarning: rather low", "")).all()
    pd.testing.assert_frame_equal(project.run(out="again").estimates, baseline.estimates)
    project.edit("fit.R", "mean(data)", "7")
    assert project.run(out="again").estimates["estimate"].iloc[0] == 7


def test_lme4_agrees_on_the_same_data_sets(tmp_path):
    require_r_packages("lme4")
    results = recovery.run("lme4_comparison", ["replications=5"], out=tmp_path, workers=1)
    actual, expected = (rows for _, rows in results.estimates.groupby("estimator", sort=False))
    scored = actual["estimate"].notna().to_numpy()
    assert_allclose(actual["estimate"][scored], expected["estimate"][scored], rtol=0.005, atol=1e-3)


def test_names_of_classes_models_and_draws_on_loading():
    code = """
    offset <- rnorm(1)
    named <- function(data) list(
      classes = tapply(data$y, data$id, max),
      probabilities = prop.table(cbind(lo = 1, hi = data$y), 1)
    )
    model <- function(data) { RNGkind("Wichmann-Hill"); lm(I(y + offset) ~ 1, data) }
    """
    data = pd.DataFrame({"id": ["s10", "s2", "s1"], "y": [3, 1, 2]}, index=[7, 5, 6])
    estimates = RFunction("named", code=code).fit(data, np.random.default_rng(0))
    assert estimates.classes.to_dict() == {"s1": "2", "s10": "3", "s2": "1"}
    assert estimates.probabilities["hi"].tolist() == pytest.approx([3 / 4, 1 / 2, 2 / 3])
    first, second = (
        RFunction("model", code=code + gap).fit(data, np.random.default_rng(0)) for gap in ("", " ")
    )
    assert first == second
    assert first.se == {"(Intercept)": pytest.approx(3**-0.5)}


def test_integers_are_integers_when_they_fit():
    data = pd.DataFrame(
        {
            "id": [100000, 200000],
            "nullable": pd.array([1, None], "Int64"),
            "large": [3_000_000_000, 2**31],
            "real": [1.0, 2.0],
        },
        index=[5_000_000_000, 1],
    )
    code = """fit <- function(data, count, id) list(
      values = c(sapply(data, is.integer), count = is.integer(count),
                 coef(lm(real ~ factor(id), data))),
      classes = if (nzchar(id)) tapply(data$real, data[[id]], max)
                else setNames(1:2, rownames(data))
    )"""
    estimates = fit_code(code, data, count=3, id="id")
    assert list(estimates.values.values())[:5] == [1, 1, 0, 0, 1]
    assert "factor(id)200000" in estimates.values
    assert list(estimates.classes.index) == [100000, 200000]
    assert list(fit_code(code, data, count=3, id="large").classes.index) == [2**31, 3_000_000_000]
    assert list(fit_code(code, data, count=3, id="").classes.index) == list(data.index)
    with pytest.raises(ModelError, match=r"id exactly"):
        fit_code(code, data.assign(id=[2**53 + 1, 1]), count=3, id="id")


@pytest.mark.parametrize("locale", ["C", "C.UTF-8", "en_US.UTF-8", "de_DE.ISO-8859-1"])
def test_locale_is_fixed(locale, monkeypatch):
    monkeypatch.setenv("LC_ALL", locale)
    monkeypatch.setenv("LANGUAGE", "de")
    code = f"""# {locale}
    fit <- function(data) {{
      warning(tryCatch(log(-1), warning = conditionMessage))
      sapply(toupper(levels(factor(data))), nchar)
    }}"""
    with pytest.warns(UserWarning, match="NaNs produced"):
        estimates = fit_code(code, ["é", "a", "B", "z"])
    assert list(estimates.values.items()) == [("B", 1), ("A", 1), ("Z", 1), ("É", 1)]


def test_session_survives_user_code_that_resets_it():
    code = """fit <- function(data) {
      closeAllConnections()
      assign("paste", function(...) stop("masked"), globalenv())
      cat("recovery: done\\n")
      sink(tempfile())
      c(pid = Sys.getpid())
    }"""
    first, second = fit_code(code), fit_code(code)
    assert first.status == "ok"
    assert first == second


def test_estimators_do_not_share_globals():
    first, second = (
        f"assign('shift', {shift}, globalenv()); fit <- function(data) c(mu = shift)"
        for shift in (1, 2)
    )
    assert [fit_code(code).values["mu"] for code in (first, second, first)] == [1, 2, 1]


def test_lmer_reports_a_singular_fit_with_transformed_terms():
    require_r_packages("lme4")
    data = pd.DataFrame({"my id": np.arange(40) // 4, "x": np.tile([1.0, 2, 3, 5], 10)})
    data["y"] = np.random.default_rng(0).normal(size=40)
    data["y"] -= data.groupby("my id")["y"].transform("mean")
    estimator = Lmer("y ~ ns(x, df = 1) + I(x^2) + (1 | `my id`)")
    estimates = estimator.fit(data, np.random.default_rng(0))
    assert estimates.status == "boundary"
    assert list(estimates.covariance) == ["Intercept", "ns(x, df = 1)", "I(x^2)"]
