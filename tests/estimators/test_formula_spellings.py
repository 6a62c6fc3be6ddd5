"""R's and formulaic's spellings, against R's model matrices and formulaic's."""

import io
import subprocess
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from r_support import requires_r

from recovery import DataError, ModelError
from recovery.estimators import LatentClassModel, MixedModel
from recovery.estimators.formula.columns import build_columns
from recovery.estimators.formula.parse import parse_terms
from recovery.estimators.formula.variables import Variables
from recovery.io.data_files import read_table

RNG = np.random.default_rng(0)
SIZE = 60
DATA = pd.DataFrame(
    {
        "id": np.arange(SIZE) // 4,
        "y": RNG.normal(size=SIZE),
        "x": RNG.uniform(1, 2, SIZE),
        "t": RNG.uniform(0, 5, SIZE),
        "z": np.where(RNG.random(SIZE) < 0.3, np.nan, RNG.normal(size=SIZE)),
        "a": RNG.choice(["p", "q", "r"], SIZE),
        "b": RNG.choice(["u", "v"], SIZE),
        "k": RNG.choice([0, 2, 5, 9], SIZE, p=[0.4, 0.2, 0.2, 0.2]),
        "date": pd.date_range("2021-03-01", periods=SIZE).astype(str),
    }
)
DATA["m"] = DATA["a"].mask(RNG.random(SIZE) < 0.2)
#: Its t is beyond both ends of the fitted range, and it lacks the level r.
NEW_DATA = DATA[DATA["a"] != "r"][:6].assign(t=[-2, -0.1, 1, 3, 5.1, 9], z=0.5, m="q")
R_TERMS = [
    "sin(2 * pi * t) + I(x / pi)",
    "scale(x, center = T, scale = F) + poly(t, 2, raw = T) + I((x > 1.5) == T)",
    "I(a %in% c('p', 'r')) + I(x * k %in% 1:5) + I(3 * k %% 2L) + I((3 * k) %% 4)",
    "pmin(x, t, 1.5) + as.numeric(a == 'q') + ceiling(t) + as.Date(date)",
    "ifelse(x > 1.5, z, 0)",
    "ifelse(is.na(z), 0, z) + is.na(m)",
    "ifelse(z > 0, x, t)",
    "ifelse(m == 'p', x, 0)",
    "ifelse(t < 4 | t > 5, x, NA)",
    "I(x > 1.5 & z > 0)",
    "I(x > 1.5 | !(z > 0))",
    "I(m %in% c('p', 'q'))",
    "factor(ifelse(x > 1.5, m, 'o'))",
    "ns(t, df = 3) + splines::ns(x, 2)",
    "ns(t, 1)",
    "0 + ns(t, df = 4, intercept = TRUE)",
    "ns(t, knots = c(3, 1), Boundary.knots = c(0.5, 4))",
    "ns(t, df = 3, Boundary.knots = c(1, 4)) + ns(k, df = 3)",
    "bs(t, knots = c(1, 2.5))",
    "bs(t, df = 5) + bs(x, knots = 1.5, degree = 1)",
    "bs(t, df = 4, degree = 2, Boundary.knots = c(1, 4)):b",
    "relevel(factor(a), ref = 'r') * x",
    "relevel(factor(k), 2) + relevel(as.factor(a), 'q')",
    "relevel(factor(k), ref = '5')",
    "factor(a, levels = c('r', 'p', 'q')) + factor(k, c(9, 0, 2, 5), c('d', 'a', 'b', 'c'))",
    "C(factor(a), contr.sum) * C(factor(b), sum)",
    "C(factor(a), helmert) + C(factor(k), contr.poly)",
    "C(factor(a), contr.SAS) + C(factor(k), contr.treatment(4, base = 2))",
    "C(factor(k), base = 2) + C(factor(a), contr.sum(3))",
    "ordered(k) + factor(a, ordered = T)",
]
R_SCRIPT = """
library(splines)
data <- read.csv("data.csv", na.strings = ""); new <- read.csv("new.csv")
for (text in readLines("terms.txt")) {
  fit <- suppressWarnings(lm(as.formula(paste("y ~", text)), data))
  terms <- delete.response(terms(fit))
  # C() cannot be evaluated on data that lack a level, so the new rows follow the fitted ones.
  frame <- suppressWarnings(model.frame(terms, rbind(data, new), xlev = fit$xlevels))
  predicted <- tail(model.matrix(terms, frame, contrasts.arg = fit$contrasts), nrow(new))
  write.table(rbind(model.matrix(fit), predicted), row.names = FALSE, col.names = FALSE)
  cat("end\\n")
}
"""


def build_matrix(text, data=DATA, encoder_state=None):
    terms = parse_terms(text)
    variables = Variables(data, {} if encoder_state is None else encoder_state)
    variables = variables.select_rows(~variables.find_incomplete(terms.expressions))
    return pd.DataFrame({column.name: column.values for column in build_columns(terms, variables)})


@pytest.fixture(scope="module")
def r_matrices(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formulas")
    DATA.to_csv(directory / "data.csv", index=False)
    NEW_DATA.to_csv(directory / "new.csv", index=False)
    (directory / "terms.txt").write_text("\n".join(R_TERMS) + "\n")
    (directory / "script.R").write_text(R_SCRIPT)
    result = subprocess.run(["Rscript", "script.R"], cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    blocks = result.stdout.split("end\n")[:-1]
    return {x: np.loadtxt(io.StringIO(block)) for x, block in zip(R_TERMS, blocks, strict=True)}


@requires_r
@pytest.mark.parametrize("text", R_TERMS)
def test_rows_and_columns_match_r_for_fitted_and_new_data(text, r_matrices):
    state = {}
    fitted, new = (build_matrix(text, data, state) for data in (DATA, NEW_DATA))
    assert_allclose(np.vstack([fitted, new]), r_matrices[text], atol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "C(a, Treatment('q'))",
        "C(a, Treatment(reference='r')) + C(k, Treatment(5))",
        "0 + C(a, contr.treatment('q')) + C(k, contr.treatment(base=2))",
        "C(a, levels=['r', 'p', 'q'])",
        "C(a, Sum) * x + C(k, contr.helmert)",
        "C(a, contr.poly) + C(k, Diff())",
        "bs(t, knots=[1, 2], lower_bound=-1, upper_bound=6)",
    ],
)
def test_columns_and_names_match_formulaic(text):
    actual, expected = build_matrix(text), formulaic.model_matrix(text, DATA)
    assert list(actual) == list(expected)
    assert_allclose(actual, expected.to_numpy(float), atol=1e-12)


def test_missing_values_drop_a_row_only_where_they_are_selected():
    data = DATA.assign(z=DATA["x"].where(DATA["b"] == "u"))
    data.loc[data["z"].first_valid_index(), "z"] = np.nan
    fit = MixedModel("y ~ ifelse(b == 'u', scale(z), 0)").fit(data)
    scaled = ((data["z"] - data["z"].mean()) / data["z"].std()).where(data["b"] == "u", 0)
    assert fit.n_dropped == 1
    assert_allclose(fit.params, MixedModel("y ~ z").fit(data.assign(z=scaled)).params)
    assert_allclose(fit.predict(data).dropna(), fit.fittedvalues)


def test_a_column_hides_a_constant_only_by_its_exact_name():
    assert_allclose(build_matrix("0 + I(x * pi)", DATA.assign(PI=2)).squeeze(), DATA["x"] * np.pi)
    data = DATA.assign(T=DATA["k"], pi=2)
    assert_allclose(build_matrix("0 + I(T * pi + x)", data).squeeze(), 2 * DATA["k"] + DATA["x"])
    assert_allclose(build_matrix("scale(x, center = T)", data), build_matrix("scale(x)"))


def test_a_natural_spline_is_linear_beyond_its_boundary_knots():
    state = {}
    build_matrix("ns(t, df = 4)", DATA, state)
    beyond = build_matrix("ns(t, df = 4)", pd.DataFrame({"t": [5, 6, 7, 8]}), state)
    assert_allclose(np.diff(beyond, 2, axis=0), 0, atol=1e-12)
    assert np.abs(np.diff(beyond, axis=0)).max() > 0.1


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        pd.to_datetime,
        lambda x: pd.to_datetime(x).dt.date,
        lambda x: pd.to_datetime(x).dt.strftime("%d/%m/%Y"),
        lambda x: pd.to_datetime(x).dt.strftime("%d%b%Y"),
        lambda x: pd.to_datetime(x).dt.to_period("M").astype(object),
    ],
)
@pytest.mark.parametrize("term", ["date", "I(date)"])
def test_dates_are_not_made_dummy_columns(convert, term):
    with pytest.raises(DataError, match=r"holds dates.*as\.Date"):
        build_matrix(term, DATA.assign(date=convert(DATA["date"])))


def test_dates_are_converted_to_days():
    dates = pd.to_datetime(DATA["date"])
    for column, option in ((dates, ""), (dates.dt.strftime("%d/%m/%Y"), ", '%d/%m/%Y'")):
        text = f"0 + I(as.Date(date{option}) - as.Date('2021-03-01'))"
        assert_allclose(build_matrix(text, DATA.assign(date=column)).squeeze(), range(SIZE))


@pytest.mark.parametrize(
    ("term", "expected"),
    [  # From lm, as make_contrasts.R prints them.
        ("plain", {"Intercept": 0.69, "plain[T.low]": -0.4025, "plain[T.high]": -0.8625}),
        ("sum", {"Intercept": 0.268333, "sum[1]": 0.421667, "sum[2]": 0.019167}),
        ("named", {"Intercept": 0.268333, "named[H.low]": -0.20125, "named[H.high]": -0.220417}),
        ("custom", {"Intercept": 0.60375, "custom[dose]": -0.20125}),
        ("ordinal", {"Intercept": 0.268333, "ordinal[.L]": -0.60988, "ordinal[.Q]": -0.023474}),
        ("C(sum)", {"Intercept": 0.69, "C(sum)[T.low]": -0.4025, "C(sum)[T.high]": -0.8625}),
        ("date", {"Intercept": -108.98430, "date": 0.00582955}),
    ],
)
def test_contrasts_in_an_rds_file_are_used(term, expected):
    data = read_table(Path(__file__).parents[1] / "io/data/contrasts.rds")
    fit = MixedModel(f"y ~ {term}").fit(data)
    assert dict(fit.params[:-1]) == pytest.approx(expected, abs=1e-5)
    assert_allclose(fit.predict(pd.DataFrame(data[:2].to_dict("list"))), fit.fittedvalues[:2])


def test_a_dot_stands_for_the_other_columns():
    data = DATA[["y", "x", "a", "id"]].rename(columns={"x": "the x"})
    model = MixedModel("Y ~ (. - ID)^2 + (1 | ID)")
    expected = MixedModel("y ~ `the x` * a + (1 | id)").fit(data)
    fit = model.fit(data)
    assert list(fit.params.index[:6]) == list(expected.params.index[:6])
    assert_allclose(fit.params, expected.params)
    assert_allclose(fit.predict(data.assign(other=1)), expected.fittedvalues)
    assert "t" in model.fit(DATA[["y", "t", "id"]]).params
    with pytest.raises(DataError, match="no column 'idd'"):
        MixedModel("y ~ . - idd").fit(data)


def test_binomial_outcomes_have_one_fit_in_every_spelling():
    data = DATA.assign(s=DATA["k"], n=10, f=10 - DATA["k"])
    expected = MixedModel("s ~ x", family="binomial", trials="n").fit(data)
    for outcome in ("cbind(s, n - s)", "cbind(yes = s, no = f)"):
        fit = MixedModel(f"{outcome} ~ x", family="binomial").fit(data)
        assert (fit.llf, *fit.params) == pytest.approx((expected.llf, *expected.params))
        drawn = fit.simulator(data).draw(np.random.default_rng(0)).data
        assert (drawn["s"] != data["s"]).any()
        assert (drawn["s"] + drawn["f"] == 10).all() == ("f" in outcome)

    is_yes = DATA["y"] > 0
    expected = MixedModel("I(y > 0) ~ x", family="binomial").fit(DATA).params
    for outcome, values in (
        ("y", np.where(is_yes, "Yes", "no")),
        ("y", pd.Categorical(np.where(is_yes, "cured", "ill"), ["ill", "cured"])),
        ("factor(y)", is_yes + 1),
        ("relevel(y, 'ill')", np.where(is_yes, "cured", "ill")),
    ):
        fit = MixedModel(f"{outcome} ~ x", family="binomial").fit(DATA.assign(y=values))
        assert_allclose(fit.params, expected)


def test_white_space_does_not_distinguish_terms():
    assert len(parse_terms("I(x^2) + I( x ^ 2 ) + log (x) - log(x)").terms) == 2
    model = MixedModel("y ~ I(x^2) + (1 | id)", classes={"n": 2, "mixture": "I(x ^ 2)"}, starts=1)
    assert "I(x^2)[class=2]" in model.fit(DATA).params


def test_class_models_take_the_same_spellings():
    rng = np.random.default_rng(1)
    is_second = rng.random(SIZE) < 0.5
    items = {f"i{k}": "normal" for k in range(3)}
    data = DATA.assign(**{name: 6 * is_second + rng.normal(size=SIZE) for name in items})
    actual = LatentClassModel(
        items, "ifelse(is.na(z), 0, z * pi) + relevel(b, 'v')", classes=2, starts=2
    ).fit(data)
    columns = data[list(items)].assign(z=data["z"].fillna(0) * np.pi, u=data["b"] == "u")
    expected = LatentClassModel(items, ".", classes=2, starts=2).fit(columns)
    assert_allclose(actual.params, expected.params, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(x - mean(x))", r"center\(x\)"),
        ("y ~ interaction(a, b)", "a:b"),
        ("y ~ log(x, 2)", r"log2\(x\)"),
        ("y ~ I(a == c('p', 'q'))", "%in%"),
        ("y ~ I(x * T)", "Write TRUE or t"),
        ("y ~ relevel(a, 'Q')", "Did you mean 'q'"),
        ("y ~ relevel(a, q)", "text in quotes"),
        ("y ~ relevel(factor(k), 9)", "quote the level"),
        ("y ~ factor(a, levels = c('p', 'q'))", "'r', which is not among the levels"),
        ("y ~ C(a, contr.treatment(3), 1, 2, 3)", r"C\(a, contr.sum\)"),
        ("y ~ C(a, contr.simple)", "contr.helmert"),
        ("y ~ C(a, contr.sum(4))", "without that number"),
        ("y ~ as.numeric(factor(k))", "outermost"),
        ("y ~ as.numeric(a)", "a == 'b'"),
        ("y ~ I(rank > 'p')", "%in%"),
        ("y ~ ns(t, knots = 7)", "Boundary.knots"),
        ("y ~ ns(t, nk = 3)", "no option 'nk'"),
        ("y ~ bs(t, df = 2)", "at least 3"),
        ("y ~ as.Date(a)", "format ="),
        ("y ~ . - ID + (1 | id)", "one spelling"),
        ("b ~ x", "set family to binomial"),
        ("cbind(k, id) ~ x", "family=binomial"),
        ("y ~ x + empty + (1 | id)", "^empty is missing in all 60 rows"),
        ("y ~ x + (1 + arm | id)", r"\(0 \+ arm \|\| id\)"),
    ],
)
def test_a_refusal_suggests_a_spelling(formula, message):
    data = DATA.assign(rank=pd.Categorical(DATA["a"]), empty=np.nan, arm=DATA["id"] % 2 == 0)
    with pytest.raises((ModelError, DataError), match=message):
        MixedModel(formula).fit(data)


def test_a_binary_outcome_needs_two_levels():
    with pytest.raises(DataError, match=r"I\(a == 'r'\)"):
        MixedModel("a ~ x", family="binomial").fit(DATA)
