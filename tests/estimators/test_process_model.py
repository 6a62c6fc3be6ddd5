"""Extended mixed models: recovery, invariances, classes, predictions, and refusals."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from recovery_assertions import assert_within_intervals
from scipy.optimize import minimize
from scipy.stats import chi2

from feature_cases import create_case
from recovery import RecoveryError
from recovery.estimators import MixedModel, compare, compare_discrete
from recovery.estimators.mixed.combinations import Feature
from recovery.generators import Cohort

SLOPES, INTERCEPTS = "y ~ age65 * male + (age65 | id)", "y ~ age65 * male + (1 | id)"
CLASSES = {"shares": [0.3, 0.7], "intercepts": [0, -5], "slopes": [0, 0.6], "male": [0, 1]}
TWO_CLASSES = {"n": 2, "mixture": "age65", "membership": "male"}
ONE_EFFECT = [[1, 0], [0, 0]]
LINEAR_DESIGN = {"link": "linear", "link_at": [6], "covariance": ONE_EFFECT}
SLOPE_TERMS = ("var[age65|id]", "cov[Intercept,age65|id]")
AGES = pd.DataFrame({"age65": [0.2, 1.5, 3.0], "male": 1})


def draw_sample(seed=0, **settings):
    return Cohort(**settings).draw(np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("formula", "settings", "design", "omitted_terms"),
    [
        (
            SLOPES,
            {"link": "7-quant-splines", "link_at": [6, 12, 20]},
            {"dropout_slope": 0.5, "link_at": [6, 12, 20]},
            (),
        ),
        (SLOPES, {"link": "thresholds"}, {"link": "thresholds"}, ()),
        (
            INTERCEPTS,
            {"link": "linear", "link_at": 6, "process": "ar(age65)"},
            LINEAR_DESIGN | {"process": {"var": 2, "rate": 1}},
            SLOPE_TERMS,
        ),
        (
            INTERCEPTS,
            {
                "link": "linear",
                "link_at": 6,
                "classes": TWO_CLASSES | {"scaled": True},
                "starts": 2,
            },
            LINEAR_DESIGN | {"classes": CLASSES | {"scales": [1.5, 1]}},
            SLOPE_TERMS,
        ),
        (
            SLOPES.replace("y", "a + b"),
            {"link": {"a": "thresholds"}, "link_at": {"b": [6]}},
            {
                "link_at": [6],
                "markers": {"a": {"link": "thresholds"}, "b": {"link": "linear", "noise_sd": 0.5}},
            },
            ("var[a|id]", "var[b|id]"),
        ),
    ],
)
def test_the_cohorts_truths_are_recovered(formula, settings, design, omitted_terms):
    """`omitted_terms` are the prefixes of the true zeros that the model does not estimate."""
    sample = draw_sample(n=1500, **design)
    fit = MixedModel(formula, **settings).fit(sample.data)
    fit = fit if sample.classes is None else fit.aligned(sample.classes)
    truth = {name: x for name, x in sample.truth.items() if not name.startswith(omitted_terms)}
    assert len(truth) >= 7
    assert_within_intervals(fit, truth)


@pytest.mark.parametrize(
    "settings",
    [
        {"link": "linear"},
        {"link": "5-quant-splines", "process": "ar(age65)"},
        {"link": "splines", "classes": TWO_CLASSES, "starts": 3},
        {"link": "thresholds"},
    ],
)
def test_the_fit_is_invariant_to_row_order_units_and_labels(settings):
    discrete = settings["link"] == "thresholds"
    design = {"classes": CLASSES, "process": {"var": 1, "rate": 1}}
    data = draw_sample(n=150, link="thresholds" if discrete else "curvilinear", **design).data
    changed = data.assign(y=1e4 + data["y"] * 1e3, id="s" + data["id"].astype(str))
    changed["age65"] = 1e4 + 1e3 * data["age65"]
    model = MixedModel("y ~ age65 + male + (1 | id)", **settings)
    fit, other = model.fit(data), model.fit(changed.sample(frac=1, random_state=0))
    assert other.llf == pytest.approx(fit.llf - len(data) * np.log(1e3) * (not discrete), abs=1e-3)
    assert other.tvalues["male"] == pytest.approx(fit.tvalues["male"], rel=0.005)
    assert_allclose(other.resid.sort_index(), fit.resid, atol=2e-3)


def test_a_linear_link_rescales_the_model_without_a_link():
    data = draw_sample(n=200).data
    unlinked, linked = (MixedModel(SLOPES, link=link).fit(data) for link in (None, "linear"))
    centre, scale = linked.params[["y.centre", "y.scale"]]
    assert linked.llf == pytest.approx(unlinked.llf)
    assert_allclose(linked.random_effects * scale, unlinked.random_effects, atol=1e-3)
    assert_allclose(linked.resid * scale, unlinked.resid, atol=1e-3)
    assert_allclose(centre + scale * linked.predict(data), unlinked.predict(), atol=1e-3)
    means = linked.trajectories(AGES, draws=4000)
    assert_allclose(means["mean"], unlinked.predict(AGES), atol=1e-3)
    x = np.c_[np.ones(3), AGES, AGES["age65"]]
    se = np.einsum("ij,jk,ik->i", x, unlinked.cov_params().iloc[:4, :4], x) ** 0.5
    assert_allclose(means["upper"] - means["lower"], 3.92 * se, rtol=0.06)
    assert (
        compare(unlinked, MixedModel(SLOPES, link="beta").fit(data))["test"].iloc[1] == "chi-square"
    )


@pytest.mark.parametrize("link", ["5-quant-splines", "thresholds"])
def test_a_trajectory_is_the_mean_of_simulated_outcomes(link):
    design = {"rounded": True, "floor": 0} if "splines" in link else {"link": link}
    fit = MixedModel(INTERCEPTS, link=link).fit(draw_sample(n=200, **design).data)
    normal_draws = np.random.default_rng(0).normal(size=(400_000, 1))
    latent = (
        fit.predict(AGES).to_numpy() + normal_draws * (1 + fit.params["var[Intercept|id]"]) ** 0.5
    )
    if link == "thresholds":
        outcomes = np.searchsorted(fit.link_function(draws=0)["latent"], latent)
    else:
        table = fit.link_function(np.linspace(0, fit.knots["y"][-1], 2000), draws=0)
        outcomes = np.interp(latent, table["latent"], table["y"])
    assert_allclose(fit.trajectories(AGES, draws=0)["mean"], outcomes.mean(axis=0), rtol=0.01)


def test_relabelling_classes_re_expresses_the_same_fit():
    sample = draw_sample(n=200, classes=CLASSES, covariance=ONE_EFFECT, link="linear")
    fit = MixedModel(INTERCEPTS, link="linear", link_at=6, classes=TWO_CLASSES).fit(sample.data)
    aligned = fit.aligned(sample.classes.sample(frac=1, random_state=0))
    intercept_difference = fit.params["Intercept[class=2 vs 1]"]
    assert fit.params["share[class=1]"] == pytest.approx(aligned.params["share[class=2]"])
    assert aligned.params["Intercept[class=2 vs 1]"] == pytest.approx(-intercept_difference)
    assert aligned.params["y.link[6]"] == pytest.approx(
        fit.params["y.link[6]"] - intercept_difference
    )
    assert_allclose(aligned.predict(), fit.predict() - intercept_difference, atol=1e-9)
    assert_allclose(fit.transformed - fit.predict(sample.data), fit.resid, atol=1e-6)
    assert (
        np.abs(aligned.posterior - sample.probabilities.to_numpy()).to_numpy().mean(0).max() < 0.02
    )


def test_a_variance_has_profile_limits_when_another_is_on_a_boundary():
    subject_count, times = 1000, np.arange(1.0, 7)
    z, brownian = np.c_[np.ones(6), times], np.minimum.outer(times, times)
    # The data have mean 0 and exactly this covariance. Its effects have a correlation below -1,
    # so the maximum is on the boundary for any noise.
    sample_covariance = z @ [[2, -0.8], [-0.8, 0.2]] @ z.T + 1.0 * brownian + np.eye(6)
    noise = np.random.default_rng(0).normal(size=(subject_count, 6))
    orthonormal = np.linalg.qr(noise - noise.mean(axis=0)).Q * subject_count**0.5
    y = orthonormal @ np.linalg.cholesky(sample_covariance).T
    subject, visit = np.indices(y.shape).reshape(2, -1)
    model = MixedModel("y ~ t + (t | id)", link="linear", process="bm(t)", df_method="asymptotic")
    fit = model.fit({"id": subject, "t": times[visit], "y": y.ravel()})
    assert fit.status == "boundary"
    assert fit.params["corr[Intercept,t|id]"] == pytest.approx(-1)
    # A larger relative error would be a second reason for profile limits.
    assert fit.bse["var[process]"] < 0.25 * fit.params["var[process]"]

    def compute_deviance(parameters, process_variance):
        effect_columns = z @ [[parameters[0], 0], parameters[1:3]]
        relative = effect_columns @ effect_columns.T + process_variance * brownian + np.eye(6)
        covariance = np.exp(parameters[3]) * relative
        log_determinant = np.linalg.slogdet(2 * np.pi * covariance).logabsdet
        trace = np.linalg.solve(covariance, sample_covariance).trace()
        return subject_count * (log_determinant + trace)

    for limit in fit.conf_int().loc["var[process]"]:
        deviance = minimize(compute_deviance, [1, -0.5, 0.1, 0], args=(limit,)).fun
        assert deviance + 2 * fit.llf == pytest.approx(chi2.ppf(0.95, 1), abs=0.01)


def test_continuous_and_discrete_links_are_compared_only_by_compare_discrete():
    data = draw_sample(n=100, link="thresholds").data
    linear, thresholds = (
        MixedModel(INTERCEPTS, link=x).fit(data) for x in ("linear", "thresholds")
    )
    with pytest.raises(RecoveryError, match="compare_discrete"):
        compare(linear, thresholds)
    table = compare_discrete(linear, thresholds)
    assert table["llf"].iloc[0] < table["llf"].iloc[1] == thresholds.llf


def test_figures_escape_mathtext_and_a_fit_pickles():
    markers = {"$a": {}, "b": {"link": "thresholds"}}
    data = draw_sample(n=60, markers=markers, classes=CLASSES).data.rename(columns={"age65": "$t"})
    model = MixedModel(
        "`$a` + b ~ `$t` + (1 | id)", link=["beta", "thresholds"], classes=2, starts=1
    )
    fit = pickle.loads(pickle.dumps(model.fit(data)))
    figures = [
        fit.plot_link(draws=20),
        fit.plot_trajectories(pd.DataFrame({"$t": [0, 1]}), "$t", draws=20),
        fit.plot_fit("$t"),
        fit.plot_residuals(),
    ]
    for figure in figures:
        figure.savefig(io.BytesIO(), format="svg")
    assert [axes.get_title() for axes in figures[1].axes] == ["$a", "b"]


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        (INTERCEPTS, {"link": "spline"}, "Did you mean 'splines'"),
        (INTERCEPTS, {"link": "beta", "knots": [3]}, "manual splines"),
        (INTERCEPTS, {"link": "5-manual-splines", "knots": [3]}, "3 inner knots"),
        (
            INTERCEPTS,
            {"link": "thresholds", "process": "bm(age)"},
            "cannot be combined with link=thresholds",
        ),
        (INTERCEPTS, {"link": "beta", "reml": True}, "reml cannot be combined with link"),
        (INTERCEPTS, {"classes": 2, "reml": True}, "reml cannot be combined with classes"),
        (INTERCEPTS, {"marker_effects": True}, "several markers"),
        ("y ~ age", {"classes": 2}, "set subject"),
        ("y + age ~ male", {}, "random intercept"),
    ],
)
def test_settings_are_refused_when_the_model_is_built(formula, settings, message):
    with pytest.raises(RecoveryError, match=message):
        MixedModel(formula, **settings)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        (INTERCEPTS, {"link": "30-quant-splines"}, "must increase strictly"),
        (INTERCEPTS, {"process": "bm(I(age - 80))"}, "earlier origin"),
        (INTERCEPTS, {"classes": {"n": 2, "membership": "age"}}, "changes within id"),
        (INTERCEPTS, {"classes": {"n": 2, "mixture": "age"}}, "also be a fixed effect"),
        (INTERCEPTS, {"family": "binomial"}, "from 0 to its 1 trials"),
        ("y ~ male + (1 | age)", {"link": "beta"}, "not identified"),
        ("y + age ~ marker + (1 | id)", {}, "not identified"),
    ],
)
def test_unsuitable_data_are_refused(formula, settings, message):
    with pytest.raises(RecoveryError, match=message):
        MixedModel(formula, **settings).fit(draw_sample(n=60, rounded=True, floor=0).data)


def test_data_without_a_regular_maximum_are_refused():
    data = draw_sample(n=100, visits=2, dropout=0).data
    copied = pd.concat([data, data.head(2)])
    with pytest.raises(RecoveryError, match="duplicate rows"):
        MixedModel(INTERCEPTS, process="ar(age65)").fit(copied)
    data = data.assign(y=(data["y"] > 6).astype(int), visit=data.groupby("id").cumcount())
    with pytest.raises(RecoveryError, match="never varies within id"):
        MixedModel(INTERCEPTS, link="thresholds").fit(data.query("visit == 0"))
    with pytest.raises(RecoveryError, match="not identified"):
        MixedModel("y ~ visit + (visit | id)", link="thresholds").fit(data)


def test_the_message_names_a_negatively_correlated_marker():
    data = draw_sample(n=100, markers={"a": {}, "b": {}, "c": {}}).data
    assert "I(-c) does not rise" in MixedModel("a + b + I(-c) ~ age65 + (1 | id)").fit(data).message


def test_scaled_classes_without_effects_are_on_a_boundary():
    models = [
        MixedModel(INTERCEPTS, classes=TWO_CLASSES | {"scaled": x}, starts=2) for x in (False, True)
    ]
    design, boundary_count = (
        {"classes": CLASSES, "link": "linear", "covariance": np.zeros((2, 2))},
        0,
    )
    for seed in range(6):
        unscaled, scaled = (model.fit(draw_sample(seed, n=100, **design).data) for model in models)
        assert scaled.status in ("ok", "boundary")
        if not scaled.params.filter(like="var[Intercept").any():
            boundary_count += 1
            assert scaled.llf == pytest.approx(unscaled.llf, abs=1e-4)
            assert scaled.bse["male"] == pytest.approx(unscaled.bse["male"], rel=1e-3)
    assert boundary_count


def test_only_binomial_rows_need_trials_and_other_families_are_not_nested():
    data = draw_sample(n=80, link="thresholds").data.assign(n=3.0)
    data.loc[:30, "n"] = np.nan

    def fit_families(formula, levels):
        return MixedModel(formula, family={"by": "male", "levels": levels}, trials="n").fit(data)

    first = fit_families("y ~ 1 + (1 | id)", {0: "binomial", 1: "poisson"})
    assert first.n_dropped == (data.loc[:30, "male"] == 0).sum() < 31
    data["n"] = 3
    fits = (
        fit_families("y ~ 1 + (1 | id)", {0: "binomial", 1: "poisson"}),
        fit_families(INTERCEPTS, {1: "binomial", 0: "poisson"}),
    )
    assert compare(*fits)["test"].iloc[1] == "not nested"


@pytest.mark.parametrize("seed", range(4))
def test_one_start_separates_distant_classes_of_poisson_counts(seed):
    case = create_case(Feature.CLASSES, Feature.FAMILY)
    data = case.generate_data(np.random.default_rng(seed))
    fit = case.build_model(starts=1).fit(data)
    assert fit.status == "ok"
    difference = fit.params["Intercept[class=1]"] - fit.params["Intercept[class=2]"]
    assert abs(difference) == pytest.approx(3, abs=0.6)


def test_classes_with_a_shape_report_the_starts_of_the_class_search():
    case = create_case(Feature.CLASSES, Feature.EFFECTS)
    fit = case.build_model(starts=5).fit(case.generate_data(np.random.default_rng(0)))
    assert fit.starts == 5


def test_infinite_thresholds_add_no_round_off_to_the_gradient_of_an_error_variance():
    case = create_case(Feature.THRESHOLDS, Feature.NOISE_BY, subject_count=500)
    data = case.generate_data(np.random.default_rng(0))
    solution = case.build_model().fit(data.assign(y=data["y"].clip(2, 4))).solution
    thetas = solution.optimum.theta + 1e-12 * np.arange(20)[:, None]
    gradients = [solution.likelihood.evaluate(theta)[1] for theta in thetas]
    assert np.ptp(gradients, axis=0).max() < 1e-6
