"""The values that each kind of figure plots, against values computed here from the estimates."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import recovery
from recovery import figures
from support import Project

METHODS = ["A", "B"]
SIZES = [10, 20, 40]
REPLICATION_COUNT = 25
#: The number of fits of each method that raise an error, for each of `SIZES`.
ERROR_COUNTS = {"A": [0, 0, 0], "B": [5, 0, 2]}
TRUTH = 0.3
#: The y offsets of two methods within a row.
OFFSETS = {"A": -0.2, "B": 0.2}
Z = stats.norm.ppf(0.975)  # For the estimators' Wald intervals.
MONTE_CARLO_Z = 1.96


@pytest.fixture(scope="module")
def estimates():
    """External estimates of one parameter. Method B is biased, and some of its fits fail."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        product(METHODS, SIZES, range(REPLICATION_COUNT)), columns=["method", "n", "replication"]
    )
    errors = rng.normal(np.where(rows["method"] == "B", 1, 0))
    error_counts = [ERROR_COUNTS[row.method][SIZES.index(row.n)] for row in rows.itertuples()]
    return rows.assign(
        estimate=TRUTH + errors / rows["n"] ** 0.5,
        se=rng.uniform(0.7, 1.1, len(rows)) / rows["n"] ** 0.5,
        status=np.where(rows["replication"] < error_counts, "error", "ok"),
    )


@pytest.fixture(scope="module")
def results(estimates, tmp_path_factory):
    directory = tmp_path_factory.mktemp("plotted")
    recovery.summarise(estimates, truth=TRUTH, by="n", report=directory)
    return recovery.load(directory)


@pytest.fixture(scope="module")
def usable(estimates):
    return estimates.query("status == 'ok'")


@pytest.fixture(scope="module")
def expected(usable):
    """The measures by method and n, computed from their definitions."""
    measures = {}
    for key, rows in usable.groupby(["method", "n"]):
        estimate, se, count = rows["estimate"], rows["se"], len(rows)
        cover_count = int(((estimate - TRUTH).abs() <= Z * se).sum())
        wilson = stats.binomtest(cover_count, count).proportion_ci(
            2 * stats.norm.cdf(MONTE_CARLO_Z) - 1, method="wilson"
        )
        bias, half_width = estimate.mean() - TRUTH, MONTE_CARLO_Z * estimate.sem()
        measures[key] = {
            "bias": bias,
            "bias_lower": bias - half_width,
            "bias_upper": bias + half_width,
            "coverage": cover_count / count,
            "coverage_lower": wilson.low,
            "coverage_upper": wilson.high,
            "rejection": (estimate.abs() > Z * se).mean(),
            "empirical_se": estimate.std(),
            "model_se": np.sqrt((se**2).mean()),
        }
    return pd.DataFrame.from_dict(measures, orient="index")


def get_labels(texts):
    """Return the strings of matplotlib's `texts`, with ordinary spaces."""
    return [text.get_text().replace("\u00a0", " ") for text in texts]


def get_segments(collection):
    """Return the lines of `collection` as an array with shape (lines, 2 ends, x and y)."""
    return np.array(collection.get_segments())


def compute_band_limits(band):
    """Return the minimum and maximum y of the filled `band` at each x, in ascending order of x."""
    x, y = band.get_paths()[0].vertices.T
    return pd.Series(y).groupby(x).agg(["min", "max"])


def test_every_kind_has_a_test_here():
    untested = [
        kind for kind in figures.KINDS if not any(x.startswith(f"test_{kind}_") for x in globals())
    ]
    assert untested == []


def test_lollipop_plots_values_limits_and_stems(results, expected):
    figure = figures.lollipop(results)
    assert get_labels(figure.axes[0].get_yticklabels()) == [f"n = {n}" for n in SIZES]
    assert get_labels(figure.legends[0].get_texts()) == METHODS
    for axes, measure, ideal in zip(figure.axes, ["bias", "coverage"], [0, 0.95], strict=True):
        for index, method in enumerate(METHODS):
            rows, y = expected.loc[method], np.arange(3) + OFFSETS[method]
            limits, points = axes.lines[2 * index : 2 * index + 2]
            assert_allclose(points.get_data(), [rows[measure], y])
            assert points.get_color() == figure.legends[0].legend_handles[index].get_color()
            expected_limits = [*rows[f"{measure}_lower"], *rows[f"{measure}_upper"]]
            assert_allclose(limits.get_data(), [expected_limits, [*y, *y]])
            stems = get_segments(axes.collections[index])
            assert_allclose(stems[:, :, 0].T, [[ideal] * 3, rows[measure]])
        assert_allclose(axes.lines[-1].get_xdata(), ideal)


def test_heat_map_shades_and_annotates_each_value(results, expected):
    axes = figures.heat_map(results).axes[0]
    coverage = expected["coverage"].unstack().T.to_numpy()
    assert get_labels(axes.get_xticklabels()) == METHODS
    assert_allclose(axes.collections[0].get_array(), coverage)
    assert axes.collections[0].norm(0.95) == pytest.approx(0.5)
    assert {text.get_position(): text.get_text() for text in axes.texts} == {
        (column, row): f"{value:.3f}" for (row, column), value in np.ndenumerate(coverage)
    }


def test_heat_map_across_a_key_has_a_panel_for_each_estimator(results, expected):
    *panels, _ = figures.heat_map(results, "bias", x="n").axes
    for axes, method in zip(panels, METHODS, strict=True):
        assert axes.get_title() == method
        assert get_labels(axes.get_xticklabels()) == list(map(str, SIZES))
        assert_allclose(axes.collections[0].get_array(), [expected.loc[method, "bias"]])


def test_nested_loop_plots_a_step_for_each_cell(results, expected):
    (axes,) = figures.nested_loop(results).axes
    for steps, method in zip(axes.patches, METHODS, strict=True):
        assert_allclose(steps.get_data().values, expected.loc[method, "bias"])
        assert_allclose(steps.get_data().edges, [0, 1, 2, 3])
    assert get_labels(axes.child_axes[0].texts) == ["n: 10, 20, 40"]


def test_nested_loop_orders_cells_by_the_requested_keys(store_estimates):
    results = store_estimates(cells=list(product([10, 20], "uv")), replications=3)
    (axes,) = figures.nested_loop(results, order="shape", estimator="A").axes
    means = results.estimates.query("estimator == 'A'").groupby(["shape", "n"])["estimate"].mean()
    assert_allclose(axes.patches[0].get_data().values, means)
    (strip,) = axes.child_axes
    assert get_labels(strip.texts) == ["shape: u, v", "n: 10, 20"]
    # The strip's y axis points down.
    heights = [-steps.get_data().values for steps in strip.patches]
    assert [(y > y.min()).tolist() for y in heights] == [[0, 0, 1, 1], [0, 1, 0, 1]]


def test_statuses_stacks_the_proportion_of_each_status(results):
    figure = figures.statuses(results)
    assert get_labels(figure.legends[0].get_texts()) == ["ok", "error"]
    for axes, method in zip(figure.axes, METHODS, strict=True):
        rates = np.array(ERROR_COUNTS[method]) / REPLICATION_COUNT
        expected_bars = [(row, 0, 1 - rate) for row, rate in enumerate(rates)]
        expected_bars += [(row, 1 - rate, rate) for row, rate in enumerate(rates) if rate]
        bars = [(bar.get_center()[1], bar.get_x(), bar.get_width()) for bar in axes.patches]
        assert axes.get_title() == method
        assert_allclose(bars, expected_bars)


@pytest.mark.parametrize(("measure", "ideal"), [("bias", 0), ("coverage", 0.95)])
def test_curve_plots_values_and_monte_carlo_bands(results, expected, measure, ideal):
    (axes,) = figures.curve(results, measure).axes
    *lines, reference = axes.lines
    for line, band, method in zip(lines, axes.collections, METHODS, strict=True):
        rows = expected.loc[method]
        assert_allclose(line.get_data(), [SIZES, rows[measure]])
        assert_allclose(compute_band_limits(band), rows[[f"{measure}_lower", f"{measure}_upper"]])
    assert_allclose(reference.get_ydata(), ideal)


def test_curve_bands_stay_within_the_range_of_a_rate(store_estimates):
    results = store_estimates(cells=[(10, "u"), (20, "u")], replications=8)
    (axes,) = figures.curve(results, "coverage", estimator="A").axes
    limits = compute_band_limits(axes.collections[0])
    assert 0 <= limits["min"].min() < min(axes.lines[0].get_ydata()) <= limits["max"].max() <= 1


def test_curve_does_not_interpolate_over_a_cell_that_failed(project):
    project.edit("mine.py", "def first(data):", "def first(data):\n    assert len(data) != 20")
    results = project.compute("generator.n=10,20,30", quiet=True)
    (axes,) = figures.curve(results, estimator="first").axes
    points, reference = (line for line in axes.lines if len(line.get_xdata()) == 2)
    assert list(points.get_xdata()) == [10, 30]
    assert (points.get_linestyle(), reference.get_linestyle()) == ("None", "--")


def test_two_values_cannot_share_a_display_name(results):
    with pytest.raises(recovery.StudyError, match="one name"):
        figures.heat_map(results, names={10: "few", 20: "few"})


def test_power_plots_the_rejection_rate_with_alpha_and_the_goal(results, expected):
    (axes,) = figures.power(results, goal=0.9).axes
    *lines, alpha, goal = axes.lines
    for line, method in zip(lines, METHODS, strict=True):
        assert_allclose(line.get_data(), [SIZES, expected.loc[method, "rejection"]])
    assert_allclose([alpha.get_ydata()[0], goal.get_ydata()[0]], [0.05, 0.9])


def test_standard_errors_plots_model_against_empirical_se(results, expected):
    (axes,) = figures.standard_errors(results).axes
    for (points, _, (x_bars, _)), method in zip(axes.containers, METHODS, strict=True):
        rows = expected.loc[method]
        assert_allclose(points.get_xydata(), rows[["empirical_se", "model_se"]])
        mcse = (
            results.summary().query(f"measure == 'empirical_se' and estimator == {method!r}").mcse
        )
        half_widths = np.outer(MONTE_CARLO_Z * mcse, [-1, 1])
        assert_allclose(get_segments(x_bars)[:, :, 0], rows[["empirical_se"]].values + half_widths)
    assert_allclose(*axes.lines[-1].get_data())


def test_zipper_ranks_the_intervals_by_z_and_colours_the_misses(results, usable, expected):
    figure = figures.zipper(results)
    cover_colour, miss_colour = (x.get_facecolor() for x in figure.legends[0].legend_handles[:2])
    for axes, (n, method) in zip(figure.axes, product(SIZES, METHODS), strict=True):
        rows = usable[(usable["method"] == method) & (usable["n"] == n)]
        rows = rows.assign(error=rows["estimate"] - TRUTH).eval("z = abs(error) / se")
        rows = rows.sort_values("z")
        segments = get_segments(axes.collections[0])
        assert_allclose(segments[:, :, 0], rows[["error"]].values + np.outer(rows["se"], [-Z, Z]))
        assert_allclose(segments[:, 0, 1], np.linspace(0, 100, 2 * len(rows) + 1)[1::2])
        colours = [miss_colour if z > Z else cover_colour for z in rows["z"]]
        assert_allclose(axes.collections[0].get_colors(), colours)
        limits = expected.loc[(method, n), ["coverage_lower", "coverage_upper"]]
        assert_allclose([line.get_ydata()[0] for line in axes.lines[:3]], [*100 * limits, 95])


def test_distributions_plots_quantiles_outliers_and_the_truth(results, usable):
    (axes,) = figures.distributions(results).axes
    for index, method in enumerate(METHODS):
        samples = [x.to_numpy() for _, x in usable.query("method == @method").groupby("n").estimate]
        quantiles = np.array([np.quantile(x, [0.025, 0.25, 0.5, 0.75, 0.975]) for x in samples])
        y = np.arange(3) + OFFSETS[method]
        outliers, medians = axes.lines[2 * index : 2 * index + 2]
        outer, inner = map(get_segments, axes.collections[2 * index : 2 * index + 2])
        assert_allclose(medians.get_data(), [quantiles[:, 2], y])
        assert_allclose(outer[:, :, 0], quantiles[:, [0, 4]])
        assert_allclose(inner[:, :, 0], quantiles[:, [1, 3]])
        # With at most 40 values, only the minimum and the maximum are outside the central 95%.
        extremes = [(f(x), row) for x, row in zip(samples, y, strict=True) for f in (min, max)]
        assert_allclose(sorted(outliers.get_xydata().tolist()), sorted(extremes))
    assert_allclose(get_segments(axes.collections[-1])[:, :, 0], np.full((3, 2), TRUTH))


@pytest.mark.parametrize("quantity", ["estimate", "se"])
def test_method_against_method_pairs_the_replications(results, usable, quantity):
    figure = figures.method_against_method(results, of=quantity)
    pairs = usable.pivot(index=["n", "replication"], columns="method", values=quantity).dropna()
    for axes, n in zip(figure.axes, SIZES, strict=True):
        assert [axes.get_xlabel(), axes.get_ylabel()] == METHODS
        assert_allclose(axes.lines[0].get_xydata(), pairs.loc[n])


def test_zipper_counts_the_omitted_fits_and_shares_its_x_axis(results):
    panels = figures.zipper(results).axes
    notes = [get_labels(axes.texts) for axes in panels]
    assert notes == [[], ["5 of 25 omitted"], [], [], [], ["2 of 25 omitted"]]
    assert len({axes.get_xlim() for axes in panels}) == 1
    assert [axes.get_subplotspec().colspan.start for axes in panels] == [0, 1] * 3


def test_a_rejection_plot_marks_the_requested_alpha(results):
    figure = figures.curve(results, "power", alpha=0.01)
    assert_allclose(figure.axes[0].lines[-1].get_ydata(), 0.01)
    assert get_labels(figure.legends[0].get_texts())[-1] == "Alpha = 0.01"


def test_p_values_plots_the_rejection_rate_at_each_alpha(results, usable):
    for axes, n in zip(figures.p_values(results, up_to=0.2).axes, SIZES, strict=True):
        assert axes.get_ylabel() == "Power"
        for line, method in zip(axes.lines, METHODS, strict=False):
            rows = usable[(usable["method"] == method) & (usable["n"] == n)]
            p_values = 2 * stats.norm.sf(rows["estimate"].abs() / rows["se"])
            assert_allclose(line.get_ydata(), stats.ecdf(p_values).cdf.evaluate(line.get_xdata()))


def select_posterior(results, column):
    """Return `column` of the exact posterior, with a row for each replication."""
    rows = results.estimates.query("estimator == 'posterior'").eval("error = estimate - truth")
    return rows.pivot(index="replication", columns="parameter", values=column)


def test_estimate_against_truth_plots_each_replication(posterior_results):
    (axes,) = figures.estimate_against_truth(
        posterior_results, estimator="posterior", parameter="slope"
    ).axes
    truth, estimate = (select_posterior(posterior_results, x).slope for x in ("truth", "estimate"))
    assert_allclose(axes.lines[0].get_data(), [truth, estimate])
    line = stats.linregress(truth, estimate)
    assert get_labels(axes.texts) == [f"r {line.rvalue:.2f}\nslope {line.slope:.2f}"]


def test_error_correlations_shades_the_correlation_matrix(posterior_results):
    axes, _ = figures.error_correlations(posterior_results, estimator="posterior").axes
    assert_allclose(
        axes.collections[0].get_array(), select_posterior(posterior_results, "error").corr()
    )


def test_distributions_plots_errors_if_the_truth_varies(posterior_results):
    (axes,) = figures.distributions(
        posterior_results, estimator="posterior", parameter="slope"
    ).axes
    errors = select_posterior(posterior_results, "error")["slope"]
    assert_allclose(get_segments(axes.collections[1])[0, :, 0], errors.quantile([0.25, 0.75]))
    assert axes.get_xlabel() == "Estimate less truth"


def test_calibration_separates_a_narrow_posterior_from_the_band(posterior_results):
    panels = figures.calibration(posterior_results, parameter="slope").axes
    is_inside = []
    for axes in panels:
        band, y = compute_band_limits(axes.collections[0]), axes.lines[0].get_ydata()
        is_inside.append(((band["min"] <= y) & (y <= band["max"])).all())
    assert is_inside == [True, False, True]
    ranks, draw_count = (
        select_posterior(posterior_results, x)["slope"] for x in ("rank", "draw_count")
    )
    x, y = panels[0].lines[0].get_data()
    # A rank is spread at random over one of draw_count + 1 equal intervals.
    lower, upper = (stats.ecdf((ranks + k) / (draw_count + 1)).cdf.evaluate(x) for k in (1, 0))
    assert ((lower - 1e-12 <= x + y) & (x + y <= upper + 1e-12)).all()


SCORED_CODE = """
import numpy as np
import recovery

X = np.linspace(0, 1, 5)


def draw(rng):
    curves = {"f": recovery.TrueCurve(np.square, X)}
    return recovery.Sample(rng.normal(), {"slope": 0}, np.repeat([0, 1], [6, 4]), curves=curves)


def fit(data):
    values = X**2 + data * X
    return recovery.Estimates(
        {"slope": data},
        classes=np.repeat([0, 1], [4, 6] if data > 0 else [7, 3]),
        curves={"f": recovery.Curve(X, values, lower=values - 0.5, upper=values + 0.5)},
    )
"""
SCORED_STUDY = """
generator: {_target_: mine.draw}
estimators: {only: {_target_: mine.fit}}
replications: 20
"""


@pytest.fixture(scope="module")
def scored_results(tmp_path_factory):
    """A run in which the estimate of `slope` determines each fit's classes and curve."""
    project = Project(tmp_path_factory.mktemp("scored"))
    project.write("mine.py", SCORED_CODE)
    project.write("study.yaml", SCORED_STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.directory)
        return project.compute(quiet=True).read()


def test_confusion_plots_mean_counts_with_true_classes_in_rows(scored_results):
    slopes = scored_results.estimates["estimate"]
    counts = np.mean([[[4, 2], [0, 4]] if x > 0 else [[6, 0], [1, 3]] for x in slopes], axis=0)
    (axes,) = figures.confusion(scored_results).axes
    assert_allclose(axes.collections[0].get_array(), counts / [[6], [4]])
    assert {text.get_position(): text.get_text() for text in axes.texts} == {
        (column, row): f"{count:.1f}" for (row, column), count in np.ndenumerate(counts)
    }
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Assigned class", "True class")


def test_fitted_curves_plots_the_mean_curve_the_truth_and_the_coverage(scored_results):
    x = np.linspace(0, 1, 5)
    errors = np.outer(scored_results.estimates["estimate"], x)
    curve_axes, coverage_axes = figures.fitted_curves(scored_results).axes
    estimate, truth = curve_axes.lines
    mean, half_width = x**2 + errors.mean(axis=0), MONTE_CARLO_Z * stats.sem(errors)
    assert_allclose(estimate.get_data(), [x, mean])
    assert_allclose(truth.get_data(), [x, x**2])
    limits = compute_band_limits(curve_axes.collections[0])
    assert_allclose(limits.T, [mean - half_width, mean + half_width])
    assert_allclose(coverage_axes.lines[0].get_data(), [x, (np.abs(errors) <= 0.5).mean(axis=0)])
