"""Invariances, irregular data, statuses and invalid input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from recovery_assertions import assert_within_standard_errors
from scipy.stats import chi2

from recovery import DataError, ModelError
from recovery.estimators import LatentClassModel, compare
from recovery.generators import LatentClasses
from recovery.generators.latent_classes import DEFAULT_ITEMS

MODEL = LatentClassModel(DEFAULT_ITEMS, "Group")
SMALL_ITEMS = {
    "a": "normal",
    "b": "normal",
    "c": "poisson",
    "d": "ordinal",
    "e": "beta",
    "f": "nominal",
}
TWO_CLASS_MODEL = LatentClassModel(SMALL_ITEMS, classes=2)


def draw_sample(seed=0, **settings):
    return LatentClasses(**settings).draw(np.random.default_rng(seed))


def draw_small_data(seed=0, **settings):
    return draw_sample(seed, **{"items": SMALL_ITEMS, "classes": 2, "n": 300} | settings).data


def assert_fits_equal(fit, other, shift=0.0):
    assert fit.llf == pytest.approx(other.llf + shift, abs=1e-6)
    assert_allclose((fit.params - other.params.to_numpy()) / fit.bse, 0, atol=1e-3)
    assert_allclose(fit.bse, other.bse, rtol=2e-3)


def test_the_default_design_is_recovered():
    sample = draw_sample(n=20_000, missing=0.1, separation=0.6)
    fit = MODEL.fit(sample.data)
    assert set(fit.params.index) == set(sample.truth)
    assert_within_standard_errors(fit, sample.truth)
    assert (fit.n_params, fit.nobs, fit.starts_at_best) == (62, 20_000, fit.starts)


def test_untruncated_counts_and_transitions_are_recovered():
    items = {name: name for name in ("binary", "poisson", "negbin", "zip", "zinb", "ordinal")}
    covariates = {"x": {"transition_effects": [0.5, -0.5]}, "arm": {"kind": "groups"}}
    sample = draw_sample(n=4000, items=items, classes=3, timepoints=3, covariates=covariates)
    model = LatentClassModel(items, "x + arm", classes=3, time="time", transitions="x")
    fit = model.fit(sample.data).aligned(sample.classes)
    assert set(fit.params.index) == set(sample.truth)
    assert_within_standard_errors(fit, sample.truth)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_rows_and_items_and_the_seed_do_not_matter(seed):
    data = draw_sample(seed, n=400, separation=0.5).data
    fit = MODEL.fit(data)
    shuffled = LatentClassModel(DEFAULT_ITEMS, "Group", seed=seed + 1).fit(
        data.sample(frac=1, random_state=0)
    )
    assert_fits_equal(fit, shuffled)
    assert_allclose(shuffled.posterior.sort_index(), fit.posterior, atol=1e-4)
    reversed_items = LatentClassModel(dict(reversed(DEFAULT_ITEMS.items())), "Group").fit(data)
    assert_allclose(reversed_items.params[fit.params.index], fit.params, atol=1e-3)


def test_units_do_not_matter():
    data, model = (
        draw_small_data(covariates={"x": {}}),
        LatentClassModel(SMALL_ITEMS, "x", classes=2),
    )
    fit, rescaled = (
        model.fit(data),
        model.fit(data.assign(a=1e6 * data["a"] + 1e9, x=data["x"] / 1e3 + 50)),
    )
    assert rescaled.llf == pytest.approx(fit.llf - 300 * np.log(1e6), abs=1e-6)
    for name, unit in (("a.sigma", 1e6), ("logit[class=2 vs 1]:x", 1e3)):
        assert_allclose(
            [rescaled.params[name], rescaled.bse[name]],
            [unit * fit.params[name], unit * fit.bse[name]],
            rtol=1e-3,
        )


def test_categories_can_be_coded_from_one_or_as_text():
    data, words = draw_small_data(), np.array(["never", "rarely", "often", "always"])
    fit = TWO_CLASS_MODEL.fit(data)
    assert_fits_equal(
        TWO_CLASS_MODEL.fit(data.assign(d=data["d"] + 1, f=np.array(list("wxyz"))[data["f"]])), fit
    )
    assert_fits_equal(
        TWO_CLASS_MODEL.fit(
            data.assign(d=pd.Categorical.from_codes(data["d"], words, ordered=True))
        ),
        fit,
    )
    with_labels = LatentClassModel(
        SMALL_ITEMS | {"d": {"family": "ordinal", "categories": words}}, classes=2
    )
    assert_fits_equal(with_labels.fit(data.assign(d=words[data["d"]])), fit)
    assert_fits_equal(TWO_CLASS_MODEL.fit(data.convert_dtypes()), fit)
    with pytest.raises(DataError, match="order of always, never, often, rarely in d is not known"):
        TWO_CLASS_MODEL.fit(data.assign(d=words[data["d"]]))


@pytest.mark.parametrize(
    ("item", "removed", "replacement"), [("d", 2, 1), ("d", 3, 2), ("f", 0, 1), ("f", 2, 3)]
)
def test_an_unobserved_category_has_probability_zero(item, removed, replacement):
    data = draw_small_data().replace({item: {removed: replacement}})
    declared = SMALL_ITEMS | {item: {"family": SMALL_ITEMS[item], "categories": 4}}
    fit, without = LatentClassModel(declared, classes=2).fit(data), TWO_CLASS_MODEL.fit(data)
    name = f"{item}.probability_{removed}[class=1]"
    assert (fit.status, fit.params[name]) == ("boundary", 0)
    assert 0 < fit.conf_int().loc[name, 1] < 0.03
    assert fit.llf == pytest.approx(without.llf, abs=1e-6)
    assert_allclose(fit.bse[without.bse.index], without.bse, rtol=2e-3)


def test_tied_beta_values_and_counts_without_a_zero_work():
    data = draw_small_data()
    data = data.assign(e=data["e"].round(1).clip(0.1, 0.9), c=data["c"] + 1)
    fit = LatentClassModel(SMALL_ITEMS | {"c": "zip"}, classes=2).fit(data)
    assert fit.llf == pytest.approx(TWO_CLASS_MODEL.fit(data).llf, abs=1e-6)
    assert (fit.status, fit.params["c.logit_zi"]) == ("boundary", -np.inf)
    # With no zeros, the log-likelihood falls by n log(1 + odds).
    assert fit.conf_int().loc["c.logit_zi", 1] == pytest.approx(
        np.log(np.expm1(chi2.ppf(0.95, 1) / 2 / 300)), abs=1e-3
    )


def test_one_class_gives_each_items_marginal_estimates():
    data = draw_small_data()
    fit = LatentClassModel(SMALL_ITEMS, classes=1).fit(data)
    assert_allclose(
        fit.params[["a.mean[class=1]", "c.rate[class=1]"]], data[["a", "c"]].mean(), rtol=1e-5
    )
    assert fit.params["a.sigma"] == pytest.approx(data["a"].std(ddof=0))


def test_missing_responses_keep_a_subject_and_missing_covariates_drop_one():
    data, model = draw_small_data(), LatentClassModel(SMALL_ITEMS, "Group", classes=2)
    with_missing = data.astype(dict.fromkeys(SMALL_ITEMS, float))
    with_missing.loc[0, list(SMALL_ITEMS)] = with_missing.loc[1, "Group"] = np.nan
    fit = model.fit(with_missing)
    assert (fit.nobs, fit.n_dropped) == (298, 1)
    assert fit.llf == pytest.approx(model.fit(data[2:]).llf)
    assert np.log(fit.posterior.loc[0, "2"] / fit.posterior.loc[0, "1"]) == pytest.approx(
        fit.params["logit[class=2 vs 1]"]
    )
    assert fit.modal_classes.isna().tolist()[:3] == [False, True, False]


def test_a_skipped_visit_is_a_visit_without_responses():
    data = draw_small_data(timepoints=3).astype(dict.fromkeys(SMALL_ITEMS, float))
    skipped = np.random.default_rng(0).random(len(data)) < 0.25
    skipped &= ~pd.Series(skipped).groupby(data["id"]).transform("all")
    model = LatentClassModel(
        SMALL_ITEMS, "Group", classes=2, time="time", transitions="Group + C(time)"
    )
    blank = data.copy()
    blank.loc[skipped, list(SMALL_ITEMS)] = np.nan
    unbalanced = data[~skipped].sample(frac=1, random_state=0)
    fit, full = model.fit(unbalanced), model.fit(blank)
    logits = fit.params.filter(like="logit").index
    assert fit.llf == pytest.approx(full.llf)
    assert_allclose(fit.bse[logits], full.bse[logits], rtol=1e-3)
    assert_allclose(fit.posterior, full.posterior.loc[unbalanced.index], atol=1e-5)
    first_visits = blank.query("time == 1")
    assert_allclose(
        fit.predict(first_visits),
        fit.predict(
            pd.concat(
                [
                    first_visits,
                    blank.query("time == 2").assign(**dict.fromkeys(SMALL_ITEMS, np.nan)),
                ]
            )
        )[:300],
    )


def test_timepoints_are_never_ordered_alphabetically():
    data, model = (
        draw_small_data(timepoints=3),
        LatentClassModel(SMALL_ITEMS, classes=2, time="time"),
    )
    fit = model.fit(data)
    assert_fits_equal(
        model.fit(data.assign(time=data["time"].map({1: "T2", 2: "T9", 3: "T10"}))), fit
    )
    words = ["pre", "mid", "post"]
    data["time"] = np.array(words)[data["time"] - 1]
    assert_fits_equal(
        LatentClassModel(SMALL_ITEMS, classes=2, time="time", timepoints=words).fit(data), fit
    )
    with pytest.raises(DataError, match="Set timepoints"):
        model.fit(data)
    with pytest.raises(DataError, match="Rows 1 and 901 have the same id and time"):
        fit.predict(pd.concat([draw_small_data(timepoints=3)] * 2))


def test_new_subjects_are_classified_as_fitted_ones_are():
    data = draw_sample(n=300, separation=0.5).data
    fit = pickle.loads(pickle.dumps(MODEL.fit(data)))
    assert_allclose(fit.predict(data[7:8]), fit.posterior[7:8])
    assert fit.classify(data).equals(fit.modal_classes)
    p = fit.posterior.to_numpy()
    assert fit.entropy == pytest.approx(1 + (p * np.log(p)).sum() / (300 * np.log(4)))


def test_a_reversed_attribute_is_aligned_with_the_truth():
    reversed_items = {name: {"slope": -2, "intercept": 2} for name in "ab"}
    items = {name: {"family": "normal", "q": [name in "ab", name in "cd"]} for name in "abcd"}
    sample = draw_sample(items=items, parameters=reversed_items, n=3000)
    fit = LatentClassModel(items, "Group").fit(sample.data)
    aligned = fit.aligned(sample.classes)
    assert aligned.params["a.slope"] == pytest.approx(-fit.params["a.slope"])
    assert_within_standard_errors(aligned, sample.truth)


def test_empty_and_merged_classes_show_in_the_status():
    empty = LatentClassModel(DEFAULT_ITEMS).fit(draw_sample(ruled_out=["01"], separation=1.2).data)
    assert (empty.status, empty.message) == ("boundary", "Empty classes: 01.")
    assert empty.params["share[class=01]"] == 0
    # A Poisson mixture is overdispersed, so a second class cannot improve this fit.
    underdispersed = pd.DataFrame({"y": np.tile([4, 5, 6], 50)})
    merged = LatentClassModel({"y": "poisson"}, classes=2).fit(underdispersed)
    assert merged.status == "no_se"
    assert "merged" in merged.message or "Empty" in merged.message


def test_the_default_starts_find_the_best_of_many():
    items = {f"i{k}": "binary" if k < 6 else "normal" for k in range(9)}
    for seed in range(8):
        data = draw_sample(seed, items=items, classes=3, n=300, separation=0.8).data
        default, many = (LatentClassModel(items, classes=3, starts=n).fit(data) for n in (None, 60))
        assert default.llf == pytest.approx(many.llf, abs=1e-4)
        assert 4 <= default.starts_at_best <= default.starts


def test_only_covariates_get_a_chi_square_test():
    data = draw_small_data()
    unadjusted, regressed = (
        TWO_CLASS_MODEL.fit(data),
        LatentClassModel(SMALL_ITEMS, "Group", classes=2).fit(data),
    )
    table = compare(unadjusted, regressed, LatentClassModel(SMALL_ITEMS, classes=3).fit(data))
    assert table["test"].tolist() == ["", "chi-square", "no chi-square reference"]
    assert table["chi2"].iloc[1] == pytest.approx(2 * (regressed.llf - unadjusted.llf))
    with pytest.raises(ModelError, match="different responses"):
        compare(unadjusted, TWO_CLASS_MODEL.fit(draw_small_data(1)))


@pytest.mark.parametrize(
    ("item", "value"),
    [
        ("Item_8", 0),
        ("Item_8", 1),
        ("Item_3", -1),
        ("Item_3", 1.5),
        ("Item_3", 30),
        ("Item_1", 9),
        ("Item_7", np.inf),
    ],
)
def test_an_invalid_response_is_reported_with_its_row(item, value):
    data = draw_sample(n=100).data.astype({item: float})
    data.loc[41, item] = value
    with pytest.raises(DataError, match=f"{item} is .*in row 42"):
        MODEL.fit(data)


@pytest.mark.parametrize(
    ("items", "settings", "message"),
    [
        ({"a": "poison"}, {"classes": 2}, "Did you mean 'poisson'"),
        ({"a": {"family": "ordinal", "categorys": 3}}, {"classes": 2}, "Did you mean 'categories'"),
        (SMALL_ITEMS, {}, "either classes"),
        (DEFAULT_ITEMS, {"classes": 4}, "either classes"),
        (DEFAULT_ITEMS, {"ruled_out": [1]}, "in quotes"),
        (DEFAULT_ITEMS, {"transitions": "Group"}, "Set time"),
        (
            {"a": {"family": "normal", "q": [1, 1]}},
            {},
            "No item distinguishes the classes 00 and 10",
        ),
        ({"a": {"family": "normal", "q": [1] * 40}}, {}, "limit is 8"),
        (SMALL_ITEMS, {"classes": 256}, "limit is 2000"),
        ({"d": "ordinal"}, {"classes": 2}, "not identified"),
        (SMALL_ITEMS, {"classes": 2, "membership": "id + I(2 * id)"}, "collinear"),
    ],
)
def test_invalid_models_are_rejected_with_a_remedy(items, settings, message):
    with pytest.raises(ModelError, match=message):
        LatentClassModel(items, **settings).fit(draw_small_data())


def test_alignment_reads_a_series_by_its_index_and_can_be_repeated():
    sample = draw_sample(n=400)
    truth = pd.Series(sample.classes)
    fit = MODEL.fit(sample.data.sort_values("Group")[20:])
    assert (fit.aligned(truth).modal_classes == truth[fit.index]).mean() > 0.98
    letters = truth.map(dict(zip(["00", "10", "01", "11"], "dcba", strict=True))).astype(str)
    once = fit.aligned(letters)
    pd.testing.assert_series_equal(
        once.aligned(letters.str.upper()).aligned(letters).params, once.params
    )
    assert_allclose(once.params.filter(like="slope"), fit.params.filter(like="slope"))


def test_the_reference_is_the_first_class_that_the_truth_has():
    sample = draw_sample(ruled_out=["00"])
    errors = MODEL.fit(sample.data).aligned(sample.classes).params - pd.Series(sample.truth)
    assert (
        errors[list(sample.truth)].filter(regex="logit.class|slope").abs().max(skipna=False) < 1.5
    )


@pytest.mark.parametrize("q", [{}, {"q": [1]}])
def test_unshared_shapes_have_the_names_of_their_truths(q):
    items = {name: {"family": "normal", "shared": False} | q for name in "abc"}
    settings = {} if q else {"classes": 2}
    sample = draw_sample(items=items, **settings)
    fit = LatentClassModel(items, "Group", **settings).fit(sample.data).aligned(sample.classes)
    assert set(fit.params.index) == set(sample.truth)


def test_prediction_handles_a_timepoint_missing_from_the_new_rows():
    data = draw_small_data(timepoints=3)
    fit = LatentClassModel(SMALL_ITEMS, classes=2, time="time", transitions="C(time)").fit(data)
    middle = data["time"] == 2
    blank = data.assign(**{name: data[name].mask(middle) for name in SMALL_ITEMS})
    assert_allclose(fit.predict(data[~middle]), fit.predict(blank)[~middle], equal_nan=False)
    with pytest.raises(ModelError, match="rows and subjects"):
        compare(fit, TWO_CLASS_MODEL.fit(data))


def test_a_model_with_too_few_classes_still_finds_its_best_mode():
    """Its classes are distinct, and four starts can converge to the same local optimum."""
    families = ["normal", "normal", "normal", "binary", "binary", "binary"] * 2
    q_matrix = np.eye(3, dtype=int).tolist()
    true_items = {f"i{k}": {"family": x, "q": q_matrix[k % 3]} for k, x in enumerate(families)}
    items = dict(zip(true_items, families, strict=True))
    models = [LatentClassModel(items, classes=2, starts=n) for n in (None, 4, 60)]
    one_attribute = LatentClassModel({name: item | {"q": [1]} for name, item in true_items.items()})
    miss_count = 0
    for seed in range(10):
        data = draw_sample(seed, items=true_items, n=200, separation=2, covariates=None).data
        default, four, many = (model.fit(data) for model in models)
        assert default.llf == pytest.approx(many.llf, abs=1e-4)
        miss_count += four.starts_at_best == 4 and four.llf < many.llf - 1
    assert miss_count
    assert one_attribute.fit(data).starts >= 20


def test_a_correct_model_with_distinct_classes_needs_few_starts():
    assert (
        np.median([MODEL.fit(draw_sample(seed, missing=0.1).data).starts for seed in range(5)]) == 4
    )
