"""Measure the type I error of the default and the asymptotic test in designs with few groups."""

from timing import print_header, print_row  # noqa: I001 (first, to set the thread counts)

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from recovery.estimators import MixedModel

type Table = dict[str, Any]
type Draw = Callable[[np.random.Generator], Table]

BALANCED, UNBALANCED = [15] * 6, [3, 40, 8, 5, 20, 12]
INTERCEPTS, SLOPES = "y ~ arm + x + (1 | g)", "y ~ arm + x + (x | g)"
OUTCOMES: dict[str, Callable[[np.random.Generator, Any], Any]] = {
    "normal": lambda rng, mean: rng.normal(mean),
    "binary": lambda rng, mean: rng.binomial(1, special.expit(mean)),
    "count": lambda rng, mean: rng.poisson(np.exp(1 + mean)),
    "ordinal": lambda rng, mean: np.digitize(rng.normal(mean), [-0.8, 0, 0.8]),
    "skewed": lambda rng, mean: np.exp(0.3 * rng.normal(mean)),
}


class Design(NamedTuple):
    """The two `tested` parameters are 0. The first varies between groups."""

    draw: Draw
    formula: str = INTERCEPTS
    settings: dict[str, Any] | None = None
    tested: tuple[str, str] = ("arm", "x")


def create_clusters(
    sizes: Sequence[int], sd: float, outcome: str = "normal", slope_sd: float = 0.0
) -> Draw:
    g = np.repeat(range(len(sizes)), sizes)

    def draw(rng: np.random.Generator) -> Table:
        x, (intercepts, slopes) = rng.normal(size=len(g)), rng.normal(size=(2, len(sizes)))
        y = OUTCOMES[outcome](rng, sd * intercepts[g] + slope_sd * slopes[g] * x)
        return {"g": g, "arm": g % 2, "x": x, "y": y}

    return draw


def draw_crossed(rng: np.random.Generator) -> Table:
    subject, g = np.divmod(np.arange(72), 6)
    y = rng.normal(0.5 * rng.normal(size=12)[subject] + 0.5 * rng.normal(size=6)[g])
    return {"subject": subject, "g": g, "arm": g % 2, "x": subject % 2, "y": y}


def draw_nested(rng: np.random.Generator) -> Table:
    inner = np.repeat(range(19), 4)
    g = np.repeat(range(6), [2, 3, 4, 3, 5, 2])[inner]
    y = rng.normal(0.5 * rng.normal(size=6)[g] + 0.5 * rng.normal(size=19)[inner])
    return {"g": g, "inner": inner, "arm": g % 2, "x": inner % 2, "y": y}


def draw_items(rng: np.random.Generator) -> Table:
    g, item = np.repeat(range(6), 20), np.tile(range(4), 30)
    y = rng.normal(np.array([1, 0.8, 1.2, 0])[item] * rng.normal(size=6)[g], 0.5)
    return {"g": g, "item": np.array(list("abcd"))[item], "arm": g % 2, "y": y}


def draw_series(rng: np.random.Generator) -> Table:
    g, x = np.divmod(np.arange(60), 10)
    covariance = 0.7 ** np.abs(np.subtract.outer(x, x)) * np.equal.outer(g, g)
    y = rng.normal(np.linalg.cholesky(covariance) @ rng.normal(size=60), 0.5)
    return {"g": g, "arm": g % 2, "x": x, "y": y}


BINOMIAL, ROBUST = {"family": "binomial"}, {"robust": True}
DESIGNS = {
    "6 groups of 15": Design(create_clusters(BALANCED, 0.7)),
    "the same, SD 0": Design(create_clusters(BALANCED, 0.0)),
    "6 groups of 3 to 40": Design(create_clusters(UNBALANCED, 0.7)),
    "the same, SD 0.3": Design(create_clusters(UNBALANCED, 0.3)),
    "the same, SD 0.3, REML": Design(create_clusters(UNBALANCED, 0.3), settings={"reml": True}),
    "random slopes": Design(create_clusters(BALANCED, 0.7, slope_sd=0.5), SLOPES),
    "random slopes, 3 to 40": Design(create_clusters(UNBALANCED, 0.7, slope_sd=0.5), SLOPES),
    "random slopes with SD 0": Design(create_clusters(BALANCED, 0.7), SLOPES),
    "19 groups nested in 6": Design(draw_nested, "y ~ arm + x + (1 | g/inner)"),
    "6 groups crossed with 12": Design(draw_crossed, f"{INTERCEPTS} + (1 | subject)"),
    "loadings": Design(
        draw_items,
        "y ~ item + f:arm + (0 + f | g)",
        {"loadings": {"f": {"by": "item"}}},
        ("f:arm", "f[d]"),
    ),
    "spline link": Design(
        create_clusters(BALANCED, 0.7, "skewed"), settings={"link": "3-quant-splines"}
    ),
    "thresholds": Design(
        create_clusters(BALANCED, 0.7, "ordinal"), settings={"link": "thresholds"}
    ),
    "binary, 6 groups of 30": Design(create_clusters([30] * 6, 0.7, "binary"), settings=BINOMIAL),
    "binary, 20 groups of 5": Design(create_clusters([5] * 20, 1.0, "binary"), settings=BINOMIAL),
    "Poisson": Design(create_clusters(BALANCED, 0.5, "count"), settings={"family": "poisson"}),
    "`robust`, 3 to 40": Design(create_clusters(UNBALANCED, 0.7, slope_sd=0.3), settings=ROBUST),
    "6 rows, no groups": Design(create_clusters([1] * 6, 0.0), "y ~ arm + x"),
    "`ar` process, 6 x 10": Design(draw_series, settings={"process": "ar(x)"}),
}


def print_rejection_rates(name: str, replications: int) -> None:
    """The asymptotic test is computed from the same fits, whose `bse` it uses."""
    design, rng, p_values = DESIGNS[name], np.random.default_rng(1), []
    model, tested = MixedModel(design.formula, **design.settings or {}), list(design.tested)
    for _ in range(replications):
        if (fit := model.fit(design.draw(rng))).has_standard_errors:
            variances = np.diag(fit.cov_params().loc[tested, tested])
            asymptotic = special.chdtrc(1, fit.params[tested] ** 2 / variances)
            p_values.append([*fit.pvalues[tested], *asymptotic])
    rates = (f"{100 * rate:.1f}" for rate in np.mean(np.array(p_values) < 0.05, axis=0))
    print_row(name, *rates, replications - len(p_values))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=DESIGNS, default=[*DESIGNS], metavar="NAME")
    parser.add_argument("--replications", type=int, default=2000)
    options = parser.parse_args()
    columns = ["between", "other", "asymptotic, between", "asymptotic, other", "failed"]
    print_header(["design"], columns)
    for design_name in options.only:
        print_rejection_rates(design_name, options.replications)
