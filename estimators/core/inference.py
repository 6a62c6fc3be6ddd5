"""The covariance and the reference distributions that tests and confidence intervals use."""

from typing import NamedTuple

import numpy as np
lazy from scipy import special

from recovery.estimators.core.draws import draw_normal
from recovery.estimators.core.likelihood import Array
from recovery.estimators.core.optimiser import compute_standard_axes

#: Larger degrees of freedom are reported as infinite.
MAX_DF = 1e9


class FReference(NamedTuple):
    """A Wald statistic, divided by its rank and multiplied by `scale`, has an F distribution."""

    scale: float
    denominator_df: float


class Cutoffs(NamedTuple):
    """The critical values of two statistics, each for the lower and then the upper limit."""

    wald: tuple[float, float]
    likelihood_root: tuple[float, float]


class Inference:
    """Large-sample inference from the `covariance` of theta. Subclasses correct it.

    A `jacobian` has a row for each function of theta that is tested.
    """

    #: The name of a small-sample method in a summary.
    description = ""

    def __init__(self, covariance: Array) -> None:
        self.covariance = covariance

    def compute_df(self, jacobian: Array) -> Array:
        """Return the degrees of freedom of each row's t test."""
        return np.full(len(jacobian), np.inf)

    def compute_f_reference(self, jacobian: Array) -> FReference:
        """Return the null distribution of the joint test of linearly independent rows."""
        return FReference(1.0, np.inf)

    def compute_variance_cutoffs(self, alpha: float) -> dict[int, Cutoffs]:
        """Return the corrected critical values of variance components, by parameter index."""
        return {}

    def draw_errors(self, count: int, seed: int, values_per_draw: int) -> Array:
        """Return `count` draws of the error of theta."""
        axes = compute_standard_axes(self.covariance)
        return draw_normal(np.zeros(len(axes)), axes, count, seed, values_per_draw)


def convert_to_df(inverse_df: Array) -> Array:
    """Return the reciprocal of `inverse_df`, which is infinite beyond `MAX_DF`."""
    df = np.full(np.shape(inverse_df), np.inf)
    return np.divide(1, inverse_df, out=df, where=inverse_df > 1 / MAX_DF)


def compute_t_quantiles(df: Array, alpha: float) -> Array:
    """Return the critical values of two-sided tests at the level `alpha`."""
    return -special.stdtrit(df, alpha / 2)


def compute_t_p_values(statistics: Array, df: Array) -> Array:
    return 2 * special.stdtr(df, -np.abs(statistics))


def convert_to_likelihood_root(wald_statistic: Array, count: Array) -> Array:
    """Return the likelihood root of a mean of `count` normal values with this ML Wald statistic."""
    count = np.minimum(count, MAX_DF)
    return np.sqrt(count * np.log1p(wald_statistic**2 / count))


def match_f_moments(rank: int, squared_traces: float, traced_squares: float) -> FReference:
    """Return the F distribution of a Wald statistic whose covariance has the relative error D.

    `squared_traces` is E[tr(D)^2] and `traced_squares` is E[tr(D^2)]. D is treated as the sum of a
    common scale error and a Wishart error. The result is exact for either alone, as in analysis of
    variance and Hotelling's test, and agrees with Kenward and Roger's (1997) to first order.
    """
    wishart = 0.0
    if rank > 1:
        wishart = (rank * traced_squares - squared_traces) / (rank * (rank - 1) * (rank + 2))
    common = (squared_traces - 2 * rank * wishart) / (2 * rank**2)
    # With fewer degrees of freedom than `rank`, a Wishart matrix is singular.
    scale = max(1 - (rank - 1) * wishart, 0.5 * wishart)
    return FReference(scale, scale * float(convert_to_df(np.array(common + wishart))))
