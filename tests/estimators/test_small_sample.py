"""Small-sample inference against exact tests and dense matrix formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

from recovery import ModelError
from recovery.estimators import MixedModel


def draw_clusters(sizes, seed, sd=1.5, arm_count=2):
    rng, g = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    x, k = rng.normal(size=len(g)), rng.integers(4, size=len(g))
    effects = sd * rng.normal(size=len(sizes))[g]
    columns = {"g": g, "k": k, "x": x, "arm": np.array(list("abc"))[g % arm_count]}
    slopes = x * rng.normal(size=len(sizes))[g]
    return pd.DataFrame(columns).assign(
        y=rng.normal(effects), w=rng.normal(effects + slopes + k, 1 + g % 2)
    )


def compute_dense_kenward_roger(columns, bases, psi):
    """Return the covariance, its adjusted value and each coefficient's degrees of freedom."""
    inverse = np.linalg.inv(np.tensordot(psi, bases, 1))
    covariance = np.linalg.inv(columns.T @ inverse @ columns)
    weights = inverse @ columns @ covariance
    projection = inverse - weights @ columns.T @ inverse
    information = np.einsum("kij,lji->kl", projection @ bases, projection @ bases) / 2
    psi_covariance, moved = np.linalg.inv(information), bases @ weights
    increment = np.einsum("kl,kip,liq->pq", psi_covariance, moved, projection @ moved)
    slopes = np.einsum("ip,kip->kp", weights, moved)
    df = 2 * covariance.diagonal() ** 2 / np.einsum("kp,kl,lp->p", slopes, psi_covariance, slopes)
    return covariance, covariance + 2 * increment, df


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_balanced_cluster_trial_has_the_t_test_of_its_means(reml, seed):
    data = draw_clusters([7] * 6, seed)
    fit = MixedModel("y ~ arm + (1 | g)", reml=reml).fit(data)
    means = data.groupby("g")["y"].mean().to_numpy()
    expected = stats.ttest_ind(means[1::2], means[::2])
    assert fit.df["arm[T.b]"] == pytest.approx(4, rel=1e-4)
    assert fit.pvalues["arm[T.b]"] == pytest.approx(expected.pvalue, rel=1e-4)
    assert list(fit.conf_int(0.1).iloc[1]) == pytest.approx(expected.confidence_interval(0.9), 1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_ml_and_reml_agree_where_ml_is_on_the_boundary(seed):
    data = draw_clusters([7] * 6, seed, sd=0.2)
    fits = [MixedModel("y ~ arm + (1 | g)", reml=reml).fit(data) for reml in (False, True)]
    np.testing.assert_allclose(*(fit.conf_int()[:2] for fit in fits), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("reml", [False, True])
def test_linear_model_has_exact_limits_and_f_test(reml):
    data = draw_clusters([1] * 9, 3, arm_count=3)
    fit = MixedModel("y ~ arm", reml=reml).fit(data)
    expected = stats.f_oneway(*(rows["y"] for _, rows in data.groupby("arm")))
    test = fit.test_contrast("arm")
    assert test == pytest.approx((expected.statistic, 2, 6, expected.pvalue), rel=1e-4)
    squares = ((data["y"] - data.groupby("arm")["y"].transform("mean")) ** 2).sum()
    limits = squares / stats.chi2.ppf([0.975, 0.025], 6)
    np.testing.assert_allclose(fit.conf_int().loc["var[residual]"], limits, rtol=2e-3)


@pytest.mark.parametrize("reml", [False, True])
def test_unequal_variances_give_the_welch_test(reml):
    data = draw_clusters([4, 11], 4)
    fit = MixedModel("w ~ arm", noise_by="arm", reml=reml).fit(data)
    expected = stats.ttest_ind(data["w"][4:], data["w"][:4], equal_var=False)
    assert fit.tvalues["arm[T.b]"] == pytest.approx(expected.statistic, rel=1e-4)
    # Under ML the degrees of freedom are evaluated at its own variances.
    assert fit.df["arm[T.b]"] == pytest.approx(expected.df, rel=1e-4 if reml else 0.2)


@pytest.mark.parametrize("terms", ["(x | g)", "(1 | g) + (1 | k)", "(1 | g/k)", "noise_by"])
def test_kenward_roger_matches_dense_matrices(terms):
    data = draw_clusters([5, 12, 8, 3, 15, 9, 6, 11], 5)
    same_g, same_k = (np.equal.outer(*[data[name].to_numpy()] * 2) * 1.0 for name in "gk")
    x, identity, is_b = data["x"].to_numpy(), np.eye(len(data)), (data["arm"] == "b").to_numpy()
    bases = {
        "var[Intercept|g]": same_g,
        "var[x|g]": same_g * np.outer(x, x),
        "cov[Intercept,x|g]": same_g * np.add.outer(x, x),
        "var[Intercept|k]": same_k,
        "var[Intercept|g:k]": same_g * same_k,
        "var[residual]": identity,
        "var[residual:a]": identity * ~is_b,
        "var[residual:b]": identity * is_b,
    }
    settings = {"noise_by": "arm"} if terms == "noise_by" else {}
    formula = f"w ~ arm + x + {'(1 | g)' if settings else terms}"
    fit = MixedModel(formula, reml=True, df_method="kenward_roger", **settings).fit(data)
    psi, columns = fit.params.filter(bases), np.c_[np.ones(len(x)), is_b, x]
    matrices = np.array([bases[name] for name in psi.index])
    plain, adjusted, df = compute_dense_kenward_roger(columns, matrices, psi.to_numpy())
    np.testing.assert_allclose(fit.cov_params().iloc[:3, :3], adjusted, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(fit.df[:3], df, rtol=1e-3)
    other = MixedModel(formula, reml=True, df_method="satterthwaite", **settings).fit(data)
    np.testing.assert_allclose(other.bse[:3] ** 2, plain.diagonal(), rtol=1e-4)


@pytest.mark.parametrize("method", ["auto", "satterthwaite", "kenward_roger"])
@pytest.mark.parametrize("group_count", [6, 7, 12])
def test_joint_test_is_the_analysis_of_variance_of_group_means(method, group_count):
    data = draw_clusters([5] * group_count, 6, sd=3, arm_count=3)
    fit = MixedModel("y ~ arm + (1 | g)", reml=True, df_method=method).fit(data)
    means = data.groupby("g")["y"].mean().to_numpy()
    expected = stats.f_oneway(*(means[k::3] for k in range(3)))
    test = tuple(fit.test_terms().loc["arm"])
    assert test == pytest.approx((expected.statistic, 2, group_count - 3, expected.pvalue), 1e-3)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("satterthwaite", (4.2654, 2, 5.1333, 0.08104)),
        ("kenward_roger", (3.3162, 2, 6.3979, 0.1028)),
    ],
)
def test_unbalanced_joint_test_matches_lmertest(method, expected):
    data = draw_clusters([5, 12, 8, 3, 15, 9, 6, 11, 7, 4], 5, arm_count=3)
    fit = MixedModel("w ~ arm + x + (x | g)", reml=True, df_method=method).fit(data)
    assert fit.test_contrast("arm") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("method", ["auto", "kenward_roger"])
def test_joint_test_of_random_slopes_is_hotellings(method):
    rng, (g, t) = np.random.default_rng(7), np.divmod(np.arange(50), 5)
    y = rng.normal(2 * rng.normal(size=10)[g] + t * rng.normal(size=10)[g], 0.3)
    fit = MixedModel("y ~ t + (t | g)", reml=True, df_method=method).fit({"g": g, "t": t, "y": y})
    lines = np.polyfit(np.arange(5), y.reshape(10, 5).T, 1)
    squared = 10 * lines.mean(axis=1) @ np.linalg.solve(np.cov(lines), lines.mean(axis=1))
    test = fit.test_contrast(["Intercept", "t"])
    assert test[:3] == pytest.approx((squared * 8 / 18, 2, 8), rel=1e-3)


@pytest.mark.parametrize("sizes", [[5, 12, 8, 3, 15, 9, 6], [1] * 12])
def test_robust_fit_matches_the_dense_bias_reduced_sandwich(sizes):
    data, has_groups = draw_clusters(sizes, 8), max(sizes) > 1
    fit = MixedModel("y ~ arm + x" + " + (1 | g)" * has_groups, robust=True).fit(data)
    same = np.equal.outer(*[data["g"].to_numpy()] * 2)
    covariance = fit.params.get("var[Intercept|g]", 0) * same
    covariance = covariance + fit.params["var[residual]"] * np.eye(len(data))
    whiten = linalg.inv(linalg.sqrtm(covariance).real)
    columns = whiten @ np.c_[np.ones(len(data)), data["arm"] == "b", data["x"]]
    residual_maker = np.eye(len(data)) - columns @ np.linalg.pinv(columns)
    weights = linalg.inv(linalg.sqrtm(residual_maker * same).real) @ np.linalg.pinv(columns).T
    for index, column in enumerate(weights.T):
        by_group = residual_maker @ (column[:, None] * pd.get_dummies(data["g"]).to_numpy())
        se, products = np.linalg.norm(whiten @ data["y"] @ by_group), by_group.T @ by_group
        df = products.trace() ** 2 / np.square(products).sum()
        assert fit.adjusted_bse.iloc[index] == pytest.approx(se, rel=1e-3)
        assert fit.df.iloc[index] == pytest.approx(df, rel=1e-3)


def test_large_binomial_clusters_approach_the_t_test_of_their_logits():
    rng, g = np.random.default_rng(9), np.arange(8)
    y = rng.binomial(5000, special.expit(rng.normal(size=8)))
    model = MixedModel("y ~ arm + (1 | g)", family="binomial", trials="n")
    fit = model.fit({"g": g, "arm": g % 2, "y": y, "n": np.full(8, 5000)})
    logits = special.logit(y / 5000)
    expected = stats.ttest_ind(logits[1::2], logits[::2])
    assert (fit.tvalues["arm"], fit.df["arm"]) == pytest.approx((expected.statistic, 6), rel=5e-3)


def test_counts_without_random_effects_have_normal_quantiles():
    data = draw_clusters([10] * 4, 10).assign(y=lambda rows: rows["k"])
    fit = MixedModel("y ~ x", family="poisson").fit(data)
    assert np.isinf(fit.df).all()
    np.testing.assert_allclose(fit.adjusted_bse, fit.bse)


def test_df_method_changes_only_the_inference():
    data = draw_clusters([5, 12, 8, 3, 15, 9], 11)
    default, asymptotic = (
        MixedModel("y ~ arm + (1 | g)", df_method=x).fit(data) for x in ("auto", "asymptotic")
    )
    assert default.llf == asymptotic.llf
    assert default.params.equals(asymptotic.params) and default.bse.equals(asymptotic.bse)
    half_widths = np.diff(asymptotic.conf_int())[:2, 0] / 2
    np.testing.assert_allclose(half_widths, stats.norm.ppf(0.975) * asymptotic.bse[:2])
    assert "adj. SE" in default.summary() and "adj. SE" not in asymptotic.summary()


def test_trajectory_band_agrees_with_the_t_interval():
    fit = MixedModel("y ~ arm + (1 | g)").fit(draw_clusters([7] * 6, 12))
    band = fit.trajectories({"arm": ["a"]}, draws=20_000)[["lower", "upper"]].to_numpy()
    assert np.ptp(band) == pytest.approx(np.ptp(fit.conf_int().loc["Intercept"]), rel=0.1)


def test_spellings_of_a_hypothesis_agree():
    fit = MixedModel("y ~ arm + x + (1 | g)").fit(draw_clusters([4, 6, 9] * 3, 13, arm_count=3))
    difference = {"arm[T.b]": 1, "arm[T.c]": -1}
    spellings = [
        ["arm[T.b]", "arm[T.c]"],
        np.eye(4)[1:3],
        ["arm", difference],
        pd.DataFrame([difference, {"arm[T.b]": 0, "arm[T.c]": 2}]),
    ]
    for hypothesis in spellings:
        assert fit.test_contrast(hypothesis) == pytest.approx(fit.test_contrast("arm"))
    expected = fit.tvalues["x"] ** 2, 1, fit.df["x"], fit.pvalues["x"]
    assert fit.test_contrast([0, 0, 0, 1]) == pytest.approx(expected)
    assert fit.test_contrast("x", fit.conf_int().loc["x", 1]).p_value == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["amr"], "neither a parameter nor a term"),
        ([{"z": 1}], "not a parameter"),
        (["var[residual]"], "range is bounded"),
        ([[1, 0, 0]], "needs 2 or 4 weights"),
        ([[0, 0]], "not 0"),
        ([[]], "must be a term"),
        (["arm", [1, 2]], "value must be a number"),
        ([["arm", "arm"], [1, 2]], "contradict"),
    ],
)
def test_invalid_hypothesis_is_refused(arguments, message):
    fit = MixedModel("y ~ arm + (1 | g)").fit(draw_clusters([4] * 6, 14))
    with pytest.raises(ModelError, match=message):
        fit.test_contrast(*arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"df_method": "kenward_roger"}, "needs REML"),
        ({"df_method": "satterthwaite", "family": "poisson"}, "Use auto"),
        ({"df_method": "satterthwaite", "robust": True}, "Use auto"),
        ({"df_method": "Satterthwaite"}, "satterthwaite"),
    ],
)
def test_undefined_df_method_is_refused(settings, message):
    with pytest.raises(ModelError, match=message):
        MixedModel("y ~ x + (1 | g)", **settings)


def test_band_of_a_smooth_that_is_estimated_as_a_line_allows_a_curve():
    """The expected covariance integrates dense matrices over the smooth's SD."""
    rng = np.random.default_rng(15)
    x = np.linspace(0, 1, 60)
    fit = MixedModel("y ~ s(x)").fit({"x": x, "y": (y := rng.normal(x))})
    basis, line = fit.solution.likelihood.data.design.splines[0].basis, stats.zscore(x)
    columns, band = np.c_[np.ones(60), line, basis], fit.smooth(x=x)
    log_weights, errors = [], []
    for sd in np.geomspace(1e-4, 30, 300):
        precision = columns.T @ columns + np.diag([0, 0] + [sd**-2] * 8)
        mean = np.linalg.solve(precision, columns.T @ y)
        squares, curve = y @ (y - columns @ mean), columns[:, 1:]
        variances = np.vecdot(curve @ np.linalg.inv(precision)[1:, 1:], curve) * squares / 56
        errors.append(variances + (curve @ mean[1:] - band["fit"]) ** 2)
        log_weights.append(-7 * np.log(sd) - np.linalg.slogdet(precision)[1] / 2)
        log_weights[-1] -= 29 * np.log(squares)
    np.testing.assert_allclose(band["se"] ** 2, special.softmax(log_weights) @ errors, rtol=5e-3)


def test_a_variance_of_zero_with_a_zero_score_is_on_the_boundary():
    data = draw_clusters([5] * 6, 16)
    means = data.groupby("g")["y"].transform("mean")
    within, between = data["y"] - means, means - means.mean()
    # The ML variance is 0 if the squares between groups, over 6, equal those within, over 24.
    y = within + between * np.sqrt(within @ within / 24 / (between @ between / 6))
    fit = MixedModel("y ~ 1 + (1 | g)").fit(data.assign(y=y))
    assert fit.has_standard_errors
    assert fit.bse["Intercept"] == pytest.approx(y.std(ddof=0) / 30**0.5, rel=1e-3)
