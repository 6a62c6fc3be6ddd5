"""Class membership in `LatentClasses`: covariates, the initial class, and the transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from recovery.contracts.settings import FiniteFloat
from recovery.generators.constraints import Array, convert_to_array, validate_setting

# The default logits repeat when there are more than four classes.
DEFAULT_INTERCEPTS, DEFAULT_EFFECTS = (0.2, 0.8, 0.4), (0.2, -1.0, -1.6)
SELF_TRANSITION_PROBABILITY = 0.7


@dataclass(frozen=True, kw_only=True)
class CovariateSettings:
    """One covariate of the setting `covariates`.

    `effects` and `transition_effects` have a coefficient for each class after the first. The latter
    can have a row of them for each origin class.
    """

    kind: Literal["groups", "normal"] = "normal"
    effects: list[FiniteFloat] | None = None
    transition_effects: list[FiniteFloat] | list[list[FiniteFloat]] | None = None


class Covariates(NamedTuple):
    """The data `columns`, and their numeric `values` with shape (covariates, subjects)."""

    columns: dict[str, Any]
    values: Array


class MembershipModel:
    """Multinomial logit models of the initial class and the transitions among the classes `labels`.

    The first class is the reference. The other arguments are the settings of `LatentClasses`.
    """

    def __init__(
        self,
        labels: list[str],
        *,
        intercepts: Sequence[float] | None,
        covariates: Mapping[str, CovariateSettings],
        transitions: Sequence[Sequence[float]] | None,
    ) -> None:
        self.labels, self.covariates, class_count = labels, covariates, len(labels)
        #: The suffix of each term's parameter name. The first term is the intercept.
        self.term_suffixes = [""]
        self.transition_term_indices = [0]
        initial = [self._convert_logits("intercepts", intercepts, DEFAULT_INTERCEPTS)]
        transition = [_compute_log_transitions(transitions, class_count)]
        for index, (name, settings) in enumerate(covariates.items(), 1):
            path, is_factor = f"covariates.{name}", settings.kind == "groups"
            self.term_suffixes.append(f":{name}[T.{name}_2]" if is_factor else f":{name}")
            initial.append(
                self._convert_logits(f"{path}.effects", settings.effects, DEFAULT_EFFECTS)
            )
            transition.append(np.zeros((class_count, class_count)))
            if settings.transition_effects is not None:
                shapes = (class_count - 1,), (class_count, class_count - 1)
                transition[index][:, 1:] = convert_to_array(
                    f"{path}.transition_effects", settings.transition_effects, *shapes
                )
                self.transition_term_indices.append(index)
        #: The shapes are (terms, classes) and (terms, origins, destinations).
        self.initial_coefficients = np.array(initial)
        self.transition_coefficients = np.array(transition)

    def draw_covariates(self, rng: np.random.Generator, subject_count: int) -> Covariates:
        """Draw the covariates of `subject_count` subjects."""
        columns, values = {}, np.empty((len(self.covariates), subject_count))
        for index, (name, settings) in enumerate(self.covariates.items()):
            if settings.kind == "groups":
                # The first covariate alternates. Later ones are permuted, to avoid collinearity.
                order = rng.permutation(subject_count) if index else np.arange(subject_count)
                values[index] = codes = order % 2
                columns[name] = pd.Categorical.from_codes(codes, [f"{name}_1", f"{name}_2"])
            else:
                values[index] = columns[name] = rng.normal(size=subject_count)
        return Covariates(columns, values)

    def compute_initial_probabilities(self, covariates: Covariates) -> Array:
        """Return P(initial class | `covariates`) with shape (classes, subjects)."""
        coefficients = self.initial_coefficients
        return compute_softmax(coefficients[0, :, None] + coefficients[1:].T @ covariates.values)

    def compute_transition_probabilities(self, covariates: Covariates) -> Array:
        """Return P(transition | `covariates`) with shape (destinations, origins, subjects)."""
        coefficients = self.transition_coefficients
        return compute_softmax(
            coefficients[0].T[..., None] + coefficients[1:].T @ covariates.values
        )

    def compute_truth(self, initial: Array, transitions: Array | None) -> dict[str, float]:
        """Return the logits, and the probabilities `initial` and `transitions` as subject means."""
        if len(self.labels) == 1:
            return {}
        truth = self._compute_means("share[class=", initial)
        truth |= self._compute_contrasts(
            "logit[class=", self.initial_coefficients, range(len(self.term_suffixes))
        )
        if transitions is not None:
            for origin, label in enumerate(self.labels):
                truth |= self._compute_means(
                    f"transition[from={label}][to=", transitions[:, origin]
                )
                truth |= self._compute_contrasts(
                    f"logit[from={label}][to=",
                    self.transition_coefficients[:, origin],
                    self.transition_term_indices,
                )
        return truth

    def _compute_means(self, prefix: str, probabilities: Array) -> dict[str, float]:
        means = probabilities.mean(axis=1).tolist()
        return {f"{prefix}{label}]": mean for label, mean in zip(self.labels, means, strict=True)}

    def _compute_contrasts(
        self, prefix: str, coefficients: Array, term_indices: Sequence[int]
    ) -> dict[str, float]:
        return {
            f"{prefix}{label} vs {self.labels[0]}]{self.term_suffixes[term]}": float(
                coefficients[term, index] - coefficients[term, 0]
            )
            for index, label in enumerate(self.labels[1:], 1)
            # A transition with probability 0 has no finite logit.
            if np.isfinite(coefficients[0, [0, index]]).all()
            for term in term_indices
        }

    def _convert_logits(
        self, name: str, values: Sequence[float] | None, defaults: Sequence[float]
    ) -> Array:
        """Return 0 for the reference class, then the `values` of `name`, or else `defaults`."""
        shape = (len(self.labels) - 1,)
        return np.append(
            0,
            np.resize(defaults, shape) if values is None else convert_to_array(name, values, shape),
        )


def compute_softmax(logits: Array) -> Array:
    """Return the probabilities that are proportional to exp(`logits`) along the first axis."""
    weights = np.exp(logits - logits.max(axis=0))
    return weights / weights.sum(axis=0)


def _compute_log_transitions(
    transitions: Sequence[Sequence[float]] | None, class_count: int
) -> Array:
    """Return the logarithm of the matrix `transitions`, or of the default for `class_count`."""
    if transitions is not None:
        matrix = convert_to_array("transitions", transitions, (class_count, class_count))
        is_valid = matrix.min() >= 0 and np.allclose(matrix.sum(axis=1), 1, atol=1e-6, rtol=0)
        validate_setting("transitions", transitions, is_valid, "probabilities whose rows sum to 1")
    elif class_count == 1:
        matrix = np.ones((1, 1))
    else:
        off_diagonal = (1 - SELF_TRANSITION_PROBABILITY) / (class_count - 1)
        matrix = np.where(np.eye(class_count), SELF_TRANSITION_PROBABILITY, off_diagonal)
    return np.log(matrix, out=np.full(matrix.shape, -np.inf), where=matrix > 0)
