"""Generators of data with known truth.

The packaged designs sample from a model's definition and never call the likelihood code, so that an
error there cannot affect both the data and the fit. `FromModel` calls its model's simulator.
"""

from recovery.generators.cohort import Cohort
from recovery.generators.drawn_regression import DrawnRegression
from recovery.generators.from_model import FromModel
from recovery.generators.from_r import FromR
from recovery.generators.latent_classes import LatentClasses
from recovery.generators.latent_covariates import LatentCovariates
from recovery.generators.missing_data import MissingData
from recovery.generators.random_effects import RandomEffects
from recovery.generators.smooth_loadings import SmoothLoadings

__all__ = [
    "Cohort",
    "DrawnRegression",
    "FromModel",
    "FromR",
    "LatentClasses",
    "LatentCovariates",
    "MissingData",
    "RandomEffects",
    "SmoothLoadings",
]
