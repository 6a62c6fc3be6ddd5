"""A latent covariate, measured with error, that interacts with an observed one.

The design is that of galamm's vignette "Interactions Between Latent and Observed Covariates".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recovery.contracts import Sample
from recovery.contracts.settings import (
    Count,
    FiniteFloat,
    NonNegativeFloat,
    ProbabilityBelowOne,
    convert_arguments,
)
from recovery.generators.constraints import validate_data_size, validate_setting
from recovery.generators.item_outcomes import Family, draw_outcomes, list_families


@convert_arguments
@dataclass(frozen=True, kw_only=True)
class LatentCovariates:
    """Long data with the columns id, type, x, y and response (1 on response rows).

        measurement j = measurement_loadings[j] eta + noise
        response = effect x + (response_loading + interaction x + quadratic x^2) eta + u + noise

    Each of the `n` subjects has x uniform on `x_range`, eta ~ N(0, latent_sd^2), `repeats`
    responses, and u ~ N(0, response_sd^2). Each y is missing with probability `missing`.
    `quadratic` and `response_sd` have a truth only when they are set, even if to 0. `family` is one
    name, or one for each measurement and then the response. A binomial or poisson row has no
    noise, and the rest of its sum is its logit or its log mean.
    """

    n: Count = 200
    measurement_loadings: Sequence[FiniteFloat] = (1.0, 1.3)
    response_loading: FiniteFloat = -0.3
    interaction: FiniteFloat = 0.2
    quadratic: FiniteFloat | None = None
    effect: FiniteFloat = 0.5
    latent_sd: NonNegativeFloat = 1.0
    noise_sd: NonNegativeFloat = 0.1
    x_range: Sequence[FiniteFloat] = (0.0, 1.0)
    repeats: Count = 1
    response_sd: NonNegativeFloat | None = None
    missing: ProbabilityBelowOne = 0.0
    family: Family | Sequence[Family] = "normal"

    def __post_init__(self) -> None:
        loadings, x_range = self.measurement_loadings, self.x_range
        validate_setting(
            "measurement_loadings", loadings, any(loadings[:1]), "a list whose first value is not 0"
        )
        is_interval = len(x_range) == 2 and x_range[0] < x_range[1]
        validate_setting("x_range", x_range, is_interval, "two numbers in ascending order")
        validate_data_size("n", self.n, self.n * (len(loadings) + self.repeats))
        list_families(self.family, len(loadings) + 1)

    def compute_truth(self) -> dict[str, float]:
        """Return the true parameters, on the scale where the first measurement's loading is 1."""
        unit = self.measurement_loadings[0]
        _, *types = self._type_dtype.categories
        loadings = [*self.measurement_loadings[1:], self.response_loading]
        truth = {"Intercept": 0.0, **{f"type[T.{name}]": 0.0 for name in types}}
        truth["x:response"] = self.effect
        truth |= {f"loading[{k}]": value / unit for k, value in zip(types, loadings, strict=True)}
        truth["loading[response]:x"] = self.interaction / unit
        if self.quadratic is not None:
            truth["loading[response]:I(x^2)"] = self.quadratic / unit
        truth["var[loading|id]"] = (unit * self.latent_sd) ** 2
        if self.response_sd is not None:
            truth["var[response|id]"] = self.response_sd**2
        if "normal" in list_families(self.family, len(types) + 1):
            truth["var[residual]"] = self.noise_sd**2
        return truth

    def draw(self, rng: np.random.Generator) -> Sample:
        """Draw a data set from `rng`."""
        measurement_count = len(self.measurement_loadings)
        rows_per_subject = measurement_count + self.repeats
        x = rng.uniform(self.x_range[0], self.x_range[1], self.n)
        eta = rng.normal(0, self.latent_sd, self.n)
        response_intercept = rng.normal(0, self.response_sd or 0, self.n)
        loading = self.response_loading + self.interaction * x + (self.quadratic or 0) * x**2

        errors = rng.normal(0, self.noise_sd, (self.n, rows_per_subject))
        means = np.empty_like(errors)
        means[:, :measurement_count] = np.outer(eta, self.measurement_loadings)
        means[:, measurement_count:] = (self.effect * x + loading * eta + response_intercept)[
            :, None
        ]
        *families, response_family = list_families(self.family, measurement_count + 1)
        y = draw_outcomes(means, errors, families + [response_family] * self.repeats, rng)
        y[rng.random(y.shape) < self.missing] = np.nan

        type_codes = np.tile(np.minimum(np.arange(rows_per_subject), measurement_count), self.n)
        columns = {
            "id": np.repeat(np.arange(1, self.n + 1), rows_per_subject),
            "type": pd.Categorical.from_codes(type_codes, dtype=self._type_dtype),
            "x": np.repeat(x, rows_per_subject),
            "y": y.ravel(),
            "response": (type_codes == measurement_count).astype(int),
        }
        return Sample(pd.DataFrame(columns, copy=False), self.compute_truth())

    @cached_property
    def _type_dtype(self) -> pd.CategoricalDtype:
        numbers = range(1, len(self.measurement_loadings) + 1)
        return pd.CategoricalDtype([*(f"measurement{number}" for number in numbers), "response"])
