"""Assertions that a fit recovers the true parameters. A missing value always fails them."""

import numpy as np
import pandas as pd
from scipy.stats import norm

MAX_Z_SCORE = 4


def assert_within_standard_errors(fit, truth):
    """Assert that `fit` estimates every value in `truth` to within `MAX_Z_SCORE` finite SEs."""
    table = pd.DataFrame({"truth": truth}).assign(estimate=fit.params, se=fit.bse)
    errors = (table["estimate"] - table["truth"]).abs()
    passes = np.isfinite(table["se"]) & (errors < MAX_Z_SCORE * table["se"])
    assert len(table) > 0
    assert passes.all(), table[~passes]


def assert_within_intervals(fit, truth, atol=0):
    """Assert that every value in `truth` is within `atol` of the 4-SE interval of `fit`."""
    intervals = fit.conf_int(alpha=2 * norm.sf(MAX_Z_SCORE))
    table = pd.DataFrame({"truth": truth}).assign(lower=intervals[0], upper=intervals[1])
    passes = table["truth"].between(table["lower"] - atol, table["upper"] + atol)
    assert len(table) > 0
    assert passes.all(), table[~passes]
