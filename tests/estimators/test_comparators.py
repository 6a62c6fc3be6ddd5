"""The packaged studies' comparators against statsmodels."""

import numpy as np
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from recovery.estimators.comparators import first_measurement_ols
from recovery.generators import LatentCovariates


def test_the_naive_estimator_is_least_squares_on_wide_data():
    data = LatentCovariates(missing=0.1).draw(np.random.default_rng(0)).data
    wide = data.pivot(index=["id", "x"], columns="type", values="y").reset_index()
    expected = smf.ols("response ~ x * measurement1", wide).fit()
    assert_allclose(first_measurement_ols(data).params, expected.params)
