"""Generators draw the same data from the same stream in every release.

The expected values were drawn by the first release with each generator. A failure means that the
order or the number of random draws has changed, and with it every stored study's data.
"""

from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

from recovery import generators
from recovery.estimators import MixedModel
from recovery.generators import (
    Cohort,
    DrawnRegression,
    FromModel,
    LatentClasses,
    LatentCovariates,
    MissingData,
    RandomEffects,
    SmoothLoadings,
)


class ReferenceDraw(NamedTuple):
    """The `row_count` of a data set, and the first, last and mean value of some `columns`."""

    generator: Any
    row_count: int
    columns: dict[str, list[float]]


REFERENCE_DRAWS = {
    "latent covariates": ReferenceDraw(
        LatentCovariates(n=20, quadratic=0.1, repeats=2, response_sd=0.5, missing=0.1),
        row_count=80,
        columns={
            "x": [0.6369616873, 0.4226872212, 0.5123518678],
            "y": [-0.1721781877, -0.6511342465, 0.2698402638],
        },
    ),
    "normal effects": ReferenceDraw(
        RandomEffects(groups=10),
        row_count=200,
        columns={
            "x": [0.03700419879, 0.2079213519, 1.075718924],
            "z": [1.360446202, 2.108288411, -0.07886134798],
            "y": [2.345488874, 18.30284113, 3.548876151],
        },
    ),
    "NIG effects, GAL noise": ReferenceDraw(
        RandomEffects(groups=10, rows=[2, 6], effects="nig", mu=3, noise="gal", noise_mu=1),
        row_count=35,
        columns={"y": [4.059563874, 12.97031564, 6.5607536]},
    ),
    "smooth loadings": ReferenceDraw(
        SmoothLoadings(n=10),
        row_count=240,
        columns={
            "x": [0.01652763553, 0.9950965052, 0.5134594397],
            "y": [-0.05971483386, 0.2896375228, 1.203957442],
        },
    ),
    "cohort": ReferenceDraw(
        Cohort(n=20),
        row_count=95,
        columns={
            "age": [73.17520223, 94.37891903, 82.22901176],
            "y": [5.810190516, 0.5925753637, 6.510545752],
        },
    ),
    "cohort classes and markers": ReferenceDraw(
        Cohort(
            n=20,
            process={"var": 1, "rate": 2},
            dropout_slope=0.5,
            classes={"shares": [0.4, 0.6], "intercepts": [0, 2], "male": [0, 1]},
            markers={"a": {"effect_sd": 0.5}, "b": {"link": "thresholds"}},
        ),
        row_count=45,
        columns={"a": [24.3114361, 2.587470274, 18.70410511], "b": [3.0, 1.0, 1.955555556]},
    ),
    "attribute classes": ReferenceDraw(
        LatentClasses(n=40),
        row_count=40,
        columns={
            "Item_1": [1.0, 2.0, 1.625],
            "Item_5": [1.0, 0.0, 0.7],
            "Item_7": [0.72104895, 2.124211319, 0.9508941013],
            "Item_16": [0.7563948088, 0.8739497917, 0.6303006887],
        },
    ),
    "class transitions": ReferenceDraw(
        LatentClasses(
            n=40,
            items={"a": "binary", "b": "zinb", "c": "normal"},
            classes=3,
            timepoints=2,
            missing=0.1,
            covariates={"x": {}, "arm": {"kind": "groups"}},
        ),
        row_count=80,
        columns={
            "a": [0.0, 0.0, 0.3835616438],
            "b": [0.0, 3.0, 1.890410959],
            "c": [-1.13005585, 2.303826845, 0.7866279588],
        },
    ),
    "regression": ReferenceDraw(
        DrawnRegression(), 20, {"y": [-0.7561722624, 1.327032663, 0.02274136807]}
    ),
    "model": ReferenceDraw(
        FromModel(
            MixedModel("y ~ x + (1 | g)"),
            {
                "units": {"g": 5, "row": {"count": 3, "within": "g"}},
                "covariates": {"x": {"distribution": "norm"}},
            },
            {"Intercept": 0, "x": 1, "var[Intercept|g]": 1, "var[residual]": 1},
        ),
        15,
        {"y": [-0.6432067904, -2.317939705, -0.2634092397]},
    ),
    "missing": ReferenceDraw(
        MissingData(RandomEffects(groups=5), columns=["y"], rate=0.3),
        100,
        {"y": [6.551435081, -1.180147603, 3.833913321]},
    ),
}


@pytest.mark.parametrize("case", REFERENCE_DRAWS)
def test_draws_match_the_reference_values(case):
    reference = REFERENCE_DRAWS[case]
    data = reference.generator.draw(np.random.default_rng(0)).data
    assert len(data) == reference.row_count
    for name, expected in reference.columns.items():
        values = data[name].dropna()
        actual = [values.iloc[0], values.iloc[-1], values.mean()]
        assert_allclose(actual, expected, rtol=1e-8, err_msg=name)


def test_every_generator_has_reference_values():
    names = {type(reference.generator).__name__ for reference in REFERENCE_DRAWS.values()}
    assert names == set(generators.__all__) - {"FromR"}  # Its draws are those of R.
