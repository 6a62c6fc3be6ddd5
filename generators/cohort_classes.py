"""The trajectory classes of `Cohort`: their parameters, prior probabilities and truths."""

from dataclasses import dataclass

import numpy as np

from recovery.contracts.settings import FiniteFloat, NonNegativeFloat, PositiveFloat
from recovery.generators.constraints import Array, convert_to_array, validate_setting


@dataclass(frozen=True, kw_only=True)
class TrajectorySettings:
    """The setting `classes`, whose lists have one value for each class.

    `shares` are the class proportions among women, and `male` is added to the log odds for men.
    `scales` multiply the random effects.
    """

    shares: list[PositiveFloat]
    intercepts: list[FiniteFloat] | None = None
    slopes: list[FiniteFloat] | None = None
    scales: list[NonNegativeFloat] | None = None
    male: list[FiniteFloat] | None = None


class TrajectoryClasses:
    """The classes in `settings`. Without `slopes`, each has the age slope `default_slope`."""

    def __init__(self, settings: TrajectorySettings, default_slope: float) -> None:
        self.count, self.proportions = len(settings.shares), np.array(settings.shares)
        sums_to_one = abs(self.proportions.sum() - 1) < 1e-6
        validate_setting("classes.shares", settings.shares, sums_to_one, "numbers that sum to 1")

        def resolve_values(key: str, values: list[float] | None, default: float) -> Array:
            if values is None:
                return np.full(self.count, default)
            return convert_to_array(f"classes.{key}", values, (self.count,))

        self.intercepts = resolve_values("intercepts", settings.intercepts, 0.0)
        self.slopes = resolve_values("slopes", settings.slopes, default_slope)
        self.scales = resolve_values("scales", settings.scales, 1.0)
        self.male_logits = resolve_values("male", settings.male, 0.0)

    def compute_prior(self, male: Array) -> Array:
        """Return P(class | `male`) with shape (subjects, classes)."""
        weights = self.proportions * np.exp(male[:, None] * self.male_logits)
        return weights / weights.sum(axis=1, keepdims=True)

    def compute_truth(self, male_probability: float, unit: float) -> dict[str, float]:
        """Return the class parameters on the latent scale with `unit`.

        The proportions are marginal over sex, where `male_probability` is that of a man.
        """
        sex_probabilities = np.array([1 - male_probability, male_probability])
        truth, proportions = {}, sex_probabilities @ self.compute_prior(np.arange(2))
        for k in range(self.count):
            truth[f"age65[class={k + 1}]"] = self.slopes[k] / unit
            truth[f"share[class={k + 1}]"] = proportions[k]
            if k:
                contrast = f"[class={k + 1} vs 1]"
                truth[f"Intercept{contrast}"] = (self.intercepts[k] - self.intercepts[0]) / unit
                truth[f"logit{contrast}"] = np.log(self.proportions[k] / self.proportions[0])
                truth[f"logit{contrast}:male"] = self.male_logits[k] - self.male_logits[0]
        return truth
