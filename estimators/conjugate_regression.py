"""Exact posterior draws for a simple linear regression, for the study of calibration."""

import numpy as np
import pandas as pd

from recovery.contracts import Estimates
from recovery.contracts.settings import Count, NonNegativeFloat, PositiveFloat
from recovery.contracts.validation import convert_setting


def sample_posterior(
    data: pd.DataFrame,
    rng: np.random.Generator,
    prior_sd: float = 1.0,
    noise_sd: float = 1.0,
    likelihood_weight: float = 1.0,
    draw_count: int = 400,
) -> Estimates:
    """Return `draw_count` posterior draws of the intercept and slope of y on x in `data`.

    They have independent N(0, `prior_sd`^2) priors, and `noise_sd` is known. The likelihood is
    raised to the power `likelihood_weight`: 1 is correct, a larger value is over-confident, and 0
    returns the prior.
    """
    prior_sd = convert_setting(prior_sd, PositiveFloat, "prior_sd")
    noise_sd = convert_setting(noise_sd, PositiveFloat, "noise_sd")
    weight = convert_setting(likelihood_weight, NonNegativeFloat, "likelihood_weight") / noise_sd**2
    draw_count = convert_setting(draw_count, Count, "draw_count")
    design = np.column_stack([np.ones(len(data)), data["x"].to_numpy()])
    covariance = np.linalg.inv(weight * design.T @ design + np.eye(2) / prior_sd**2)
    mean = covariance @ (weight * design.T @ data["y"].to_numpy())
    deviations = np.linalg.cholesky(covariance) @ rng.normal(size=(2, draw_count))
    intercept, slope = mean[:, None] + deviations
    return Estimates(draws={"intercept": intercept, "slope": slope})
