"""Models that parameter values define: the inversion of reported values, and the data drawn."""

import numpy as np
import pandas as pd
import pytest
from recovery_assertions import assert_within_intervals
from scipy import special, stats

from recovery import ModelError
from recovery.estimators import LatentClassModel, MixedModel
from recovery.estimators.formula.expression import Expression
from recovery.estimators.formula.functions import MaskedValues
from recovery.estimators.formula.inverse import OutcomeColumn
from recovery.generators import FromModel

VISITS = {"time": {"levels": [0, 1, 2, 3]}}
COVARIATES = {"x": {"distribution": "norm"}, "arm": {"levels": [0, 1], "per": "id"}}
SLOPES = {"Intercept": 1, "time": 0.5, "var[Intercept|id]": 2, "var[time|id]": 0.5}
SLOPES |= {"corr[Intercept,time|id]": -0.4, "var[residual]": 1.5}
SLOPE_MODEL = MixedModel("y ~ time + (time | id)")
ITEMS = {
    "a": {"family": "binary"},
    "b": {"family": "ordinal", "categories": ["low", "middle", "high"]},
    "c": {"family": "nominal", "categories": 3},
    "d": {"family": "zinb"},
    "e": {"family": "normal"},
    "f": {"family": "beta"},
}
CASES = {
    "loadings": (
        MixedModel("y ~ x + (0 + f | id)", {"f": {"by": "time"}}, noise_by="arm"),
        {"Intercept": 1000, "x": -3, "f[1]": -2, "f[2]": 0, "f[3]": -4, "var[f|id]": 0.7}
        | {"var[residual:0]": 0.01, "var[residual:1]": 2},
    ),
    "NIG": (
        MixedModel("y ~ x + (1 | id)", effects="nig"),
        {"Intercept": 0, "x": 1, "var[residual]": 0.3, "nu[id]": 1.5}
        | {"mu[Intercept|id]": -1.5, "Sigma[Intercept|id]": 1},
    ),
    "thresholds": (
        MixedModel("y ~ x + (1 | id)", link="thresholds"),
        {"x": 0.5, "var[Intercept|id]": 0.6, "y": {"cut[1|2]": -1, "cut[2|5]": 0, "cut[5|6]": 1.2}},
    ),
    "markers": (
        MixedModel("a + b ~ x + (1 | id)", family={"by": "marker", "levels": {"b": "poisson"}}),
        {"x": 0.5, "var[residual:a]": 0.5, "a.centre": 50, "a.scale": 10}
        | {"b.intercept": 1, "b.slope": 0.4},
    ),
    "classes": (
        MixedModel("y ~ time + (1 | id)", classes={"n": 2, "membership": "arm"}, starts=2),
        {"Intercept[class=1]": 0, "Intercept[class=2]": 6, "time": 1, "var[Intercept|id]": 1}
        | {"var[residual]": 1, "logit[class=2 vs 1]": 1, "logit[class=2 vs 1]:arm": -1.5},
    ),
    "transitions": (
        LatentClassModel(
            {name: item | {"q": [1]} for name, item in ITEMS.items()},
            time="time",
            transitions="x",
            starts=2,
        ),
        {
            "share[class=0]": 0.7,
            "logit[from=0][to=1 vs 0]": -1,
            "logit[from=0][to=1 vs 0]:x": 0.5,
            "logit[from=1][to=1 vs 0]": 1,
            "logit[from=1][to=1 vs 0]:x": 0,
            "a": {"intercept": -1, "slope": 2},
            "b": {"intercept_middle": 0, "intercept_high": -2, "slope": 2},
            "c": {"intercept_1": 0, "slope_1": 1, "intercept_2": -1, "slope_2": 2},
            "d": {"intercept": 1, "slope": 1, "log_size": 1, "logit_zi": -1},
            "e": {"intercept": 100, "slope": 30, "sigma": 15},
            "f": {"intercept": 2, "slope": 3, "shape2": 4},
        },
    ),
}


def create_generator(model, parameters, subjects=50, **design):
    design |= {"units": {"id": subjects, **VISITS}, "covariates": COVARIATES}
    return FromModel(model, design, parameters)


def draw_wide(model, parameters, subjects=20_000, **design):
    sample = create_generator(model, parameters, subjects, **design).draw(np.random.default_rng(1))
    return sample.data["y"].to_numpy().reshape(subjects, -1)


def assert_normal_moments(y, mean, covariance):
    variances, n = covariance.diagonal(), len(y)
    assert np.abs((y.mean(axis=0) - mean) / np.sqrt(variances / n)).max() < 4
    se = np.sqrt((np.outer(variances, variances) + covariance**2) / n)
    assert np.abs((np.cov(y.T) - covariance) / se).max() < 4


def test_random_slopes_and_a_process_have_the_exact_moments():
    time, model = np.arange(4.0), MixedModel("y ~ time + (time | id)", process="ar(time)")
    y = draw_wide(model, SLOPES | {"var[process]": 3, "rate[process]": 0.7})
    z = np.column_stack([np.ones(4), time])
    covariance = z @ [[2, -0.4], [-0.4, 0.5]] @ z.T + 1.5 * np.eye(4)
    assert_normal_moments(y, 1 + 0.5 * time, covariance + 3 * np.exp(-0.7 * abs(time - z[:, 1:])))


def test_nig_effects_have_scipys_distribution():
    parameters = {"Intercept": 0, "var[residual]": 0, "nu[id]": 2}
    parameters |= {"mu[Intercept|id]": -1.5, "Sigma[Intercept|id]": 4}
    y = draw_wide(MixedModel("y ~ 1 + (1 | id)", effects="nig"), parameters, 5000)
    delta, beta = np.sqrt(2 * 4), -1.5 / 4
    alpha = np.sqrt(2 / 4 + beta**2)
    edges = np.linspace(-4, 4, 9)
    expected = stats.norminvgauss.cdf(edges, alpha * delta, beta * delta, 1.5, delta)
    assert (y[:, :1] <= edges).mean(axis=0) == pytest.approx(expected, abs=1.95 / 5000**0.5)


def test_discrete_outcomes_have_the_exact_probabilities():
    parameters = {"var[Intercept|id]": 3, "y.cut[0|1]": -1, "y.cut[1|2]": 2}
    y = draw_wide(MixedModel("y ~ 1 + (1 | id)", link="thresholds"), parameters)[:, 0]
    assert [np.mean(y <= 0), np.mean(y <= 1)] == pytest.approx(special.ndtr([-0.5, 1]), abs=0.013)
    model = MixedModel("y ~ 1 + (1 | id)", family="poisson")
    y = draw_wide(model, {"Intercept": 1, "var[Intercept|id]": 0.5})[:, 0]
    assert abs(y.mean() - np.exp(1.25)) < 4 * stats.sem(y)


def test_trials_and_weights_are_covariates():
    design = {"units": {"id": 5000}, "covariates": {"n": {"levels": [4, 16]}}}
    cases = [
        (MixedModel("cbind(y, n - y) ~ 1", family="binomial"), {}, [1, 4]),
        (MixedModel("y ~ 1", weights="n"), {"var[residual]": 8}, [2, 0.5]),
    ]
    for model, parameters, expected in cases:
        generator = FromModel(model, design, {"Intercept": 0} | parameters)
        variances = generator.draw(np.random.default_rng(0)).data.groupby("n")["y"].var()
        assert variances.tolist() == pytest.approx(expected, rel=4 * (2 / 2500) ** 0.5)


def test_a_beta_link_has_the_exact_quantiles():
    parameters = {"y": {"lowest": -5, "rise": 11, "shape1": 0.7, "shape2": 2}}
    model, outcomes = MixedModel("y ~ 1", link="beta"), {"y": {"range": [0, 30]}}
    y = draw_wide(model, parameters, 5000, outcomes=outcomes).ravel()
    cdf = stats.beta(0.7, 2, -0.5, 31).cdf
    latent = -5 + 11 * (cdf(y) - cdf(0)) / (cdf(30) - cdf(0))
    assert stats.kstest(latent, "norm").pvalue > 0.001


def test_a_smooth_is_its_centred_expression():
    parameters = {"Intercept": 2, "s(x)": "exp(x / 2) + pi - pi", "var[residual]": 0}
    sample = create_generator(MixedModel("y ~ s(x)"), parameters).draw(np.random.default_rng(0))
    curve = np.exp(sample.data["x"] / 2)
    np.testing.assert_allclose(sample.data["y"], 2 + curve - curve.mean(), atol=1e-9)
    assert sample.curves["s(x)"].function(np.array([2.0])) == pytest.approx(np.e)


@pytest.mark.parametrize("case", CASES)
def test_a_fit_recovers_the_specified_parameters(case):
    model, parameters = CASES[case]
    sample = create_generator(model, parameters, 600).draw(np.random.default_rng(0))
    fit = model.fit(sample.data)
    fit = fit if sample.classes is None else fit.aligned(sample.classes)
    assert set(sample.truth) == set(fit.params.index)
    assert {k: x for k, x in parameters.items() if np.isscalar(x)}.items() <= sample.truth.items()
    assert_within_intervals(fit, sample.truth, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_any_covariance_and_skew_are_reached_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    sds = 10 ** rng.uniform(-3, 3) * 10 ** rng.uniform(-1, 1, 2)
    mu, nu, correlation = rng.normal(0, sds), 10 ** rng.uniform(-0.5, 1), rng.uniform(-0.95, 0.95)
    sigma = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
    parameters = {"Intercept": rng.normal(0, 1000), "var[residual]": sds[0] ** 2, "nu[id]": nu}
    parameters |= {"mu[Intercept|id]": mu[0], "mu[x|id]": mu[1], "Sigma[x|id]": sigma[1, 1]}
    parameters |= {"Sigma[Intercept|id]": sigma[0, 0], "Sigma[Intercept,x|id]": sigma[0, 1]}
    truth = create_generator(MixedModel("y ~ (x | id)", effects="nig"), parameters).draw(rng).truth
    covariance = sigma + np.outer(mu, mu) / nu
    names = "var[Intercept|id]", "cov[Intercept,x|id]", "var[x|id]"
    assert [truth[x] for x in names] == pytest.approx(covariance[np.triu_indices(2)], rel=1e-7)


def test_boundary_values_are_exact_and_undefined_ones_have_no_truth():
    generator = create_generator(SLOPE_MODEL, SLOPES | {"var[time|id]": 0})
    sample = generator.draw(np.random.default_rng(0))
    assert sample.truth["var[time|id]"] == sample.truth["cov[Intercept,time|id]"] == 0
    assert "corr[Intercept,time|id]" not in sample.truth
    assert sample.latent["time"].abs().max() < 1e-7
    generator = create_generator(SLOPE_MODEL, SLOPES | {"corr[Intercept,time|id]": 1})
    effects = generator.draw(np.random.default_rng(0)).latent
    np.testing.assert_allclose(effects["Intercept"], 2 * effects["time"], atol=1e-4)


def test_a_shape_reaches_and_leaves_its_gaussian_limit():
    model, parameters = CASES["NIG"]
    parameters = parameters | {"nu[id]": None, "var[V|id]": 0}
    sample = create_generator(model, parameters, 2000).draw(np.random.default_rng(0))
    assert stats.kstest(sample.latent["Intercept"], "norm").pvalue > 0.001
    assert sample.truth == {"Intercept": 0, "x": 1, "var[residual]": 0.3, "var[V|id]": 0} | {
        "var[Intercept|id]": 1
    }
    data = create_generator(*CASES["NIG"]).draw(np.random.default_rng(0)).data
    fit = model.fit(data)
    gaussian = fit.simulator(data).replace_parameters({"var[V|id]": 0})
    effects = gaussian.replace_parameters({"x": 0}).draw(np.random.default_rng(0), 2000).latent
    assert (
        stats.kstest(effects["Intercept"] / fit.params["var[Intercept|id]"] ** 0.5, "norm").pvalue
        > 0.001
    )
    truth = gaussian.replace_parameters({"nu[id]": 2}).draw(np.random.default_rng(0)).truth
    assert (truth["var[V|id]"], truth["mu[Intercept|id]"]) == (0.5, 0)


def test_a_drawn_truth_is_that_of_its_data():
    parameters = SLOPES | {"time": {"distribution": "uniform", "loc": -5, "scale": 10}}
    parameters |= {"var[residual]": 0, "var[time|id]": {"distribution": "expon"}}
    generator, slopes = create_generator(SLOPE_MODEL, parameters, 3), []
    for seed in range(30):
        sample = generator.draw(np.random.default_rng(seed))
        truth, y = sample.truth, sample.data["y"].to_numpy().reshape(3, 4)
        np.testing.assert_allclose(y[:, 1] - y[:, 0], truth["time"] + sample.latent["time"], 1e-6)
        expected = -0.4 * np.sqrt(2 * truth["var[time|id]"])
        assert truth["cov[Intercept,time|id]"] == pytest.approx(expected)
        slopes.append(truth["time"])
    assert stats.kstest(slopes, "uniform", (-5, 10)).pvalue > 0.001


def test_a_share_is_the_mean_over_the_covariates_of_its_data():
    items = dict.fromkeys("ab", "normal")
    parameters = {"logit[class=2 vs 1]": 1, "logit[class=2 vs 1]:x": 2}
    parameters |= {name: {"mean[class=1]": 0, "mean[class=2]": 3, "sigma": 1} for name in items}
    model = LatentClassModel(items, "x", classes=2)
    sample = create_generator(model, parameters).draw(np.random.default_rng(5))
    expected = special.expit(1 + 2 * sample.data["x"]).mean()
    assert sample.truth["share[class=2]"] == pytest.approx(expected)
    with pytest.raises(ModelError, match="Set the logits"):
        create_generator(model, parameters | {"share[class=2]": 0.5})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": None}, r"lacks time\. The model's parameters are: Intercept, time, var\["),
        ({"corr[Intercept,time|id]": None}, r"lacks corr\[Intercept,time\|id\]\."),
        (
            {"var[time|id]": None, "corr[Intercept,time|id]": 0, "cov[Intercept,time|id]": 0},
            r"lacks var\[time\|id\]\.",
        ),
        ({"tme": 1}, r"Unknown parameter 'tme'\. Did you mean 'time'\?.*var\[residual\]"),
        ({"var[time|id]": -1}, "must be at least 0"),
        ({"time": "fast"}, "parameters.time must be a finite number"),
        ({"cov[Intercept,time|id]": 0.3}, "is -0.4, but .* imply 0.3"),
        (
            {"corr[Intercept,time|id]": None, "cov[Intercept,time|id]": 3},
            r"together: var\[Intercept\|id\] = 2, var\[time\|id\] = 0.5, cov\[[^ ]* = 3\.",
        ),
        ({"time": {"distribution": "nrom"}}, "Did you mean 'norm'"),
        ({"time": {"distribution": "norm", "scale": -1}}, "outside the domain"),
    ],
)
def test_invalid_parameters_are_refused(changes, message):
    with pytest.raises(ModelError, match=message):
        create_generator(SLOPE_MODEL, SLOPES | changes)


def test_changing_a_fit_retains_its_other_parameters_and_leaves_a_boundary():
    data = create_generator(SLOPE_MODEL, SLOPES).draw(np.random.default_rng(0)).data
    fit = SLOPE_MODEL.fit(data)
    simulator = fit.simulator(data).replace_parameters({"time": 0, "var[time|id]": 4})
    expected = fit.params.to_dict() | {"time": 0, "var[time|id]": 4}
    expected["cov[Intercept,time|id]"] *= 2 / fit.params["var[time|id]"] ** 0.5
    assert simulator.draw(np.random.default_rng(0)).truth == pytest.approx(expected)

    data["y"] -= data.groupby("id")["y"].transform("mean")
    fit = MixedModel("y ~ 1 + (1 | id)").fit(data)
    assert fit.status == "boundary"
    simulator = fit.simulator(data).replace_parameters({"var[Intercept|id]": 3})
    y = simulator.draw(np.random.default_rng(0), 5000).data["y"].to_numpy().reshape(-1, 4)
    assert_normal_moments(y, 0, 3 + fit.params["var[residual]"] * np.eye(4))


@pytest.mark.parametrize(
    "text",
    ["log(y)", "log10(2 * y + 1)", "sqrt(y)", "I(-1 / y)", "I(y^3 - x)", "log(y / (1 - y))"],
)
def test_a_transformed_outcome_is_solved_for_its_column(text):
    table, outcome = pd.DataFrame({"y": [0.2, np.nan, 0.9], "x": [1, 2, 3]}), Expression(text)
    values = outcome.evaluate(lambda name: MaskedValues(table[name].to_numpy(float)), {}).values
    column = OutcomeColumn(outcome, table).compute_column(np.nan_to_num(values), table)
    np.testing.assert_allclose(column, table["y"])


def test_an_outcome_without_an_inverse_is_refused():
    table = pd.DataFrame({"y": [1.0]})
    for text in ("scale(y)", "abs(y)", "I(y > 0)", "I(y + log(y))"):
        with pytest.raises(ModelError, match="cannot be solved for y"):
            OutcomeColumn(Expression(text), table)
    with pytest.raises(ModelError, match="drew -1 for sqrt"):
        OutcomeColumn(Expression("sqrt(y)"), table).compute_column(np.array([-1.0]), table)
