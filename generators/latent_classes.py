"""Latent classes measured by items of mixed types, with covariates and transitions.

The default design is that of CLCM's vignette "Multinomial Latent Regression".
"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from msgspec import Meta

from recovery.contracts import ModelError, Sample
from recovery.contracts.settings import Count, FiniteFloat, ProbabilityBelowOne, convert_arguments
from recovery.contracts.validation import convert_setting, format_list, validate_keys
from recovery.generators.class_items import ItemDistribution, ItemSettings
from recovery.generators.class_membership import CovariateSettings, MembershipModel, compute_softmax
from recovery.generators.constraints import (
    Array,
    convert_to_array,
    validate_data_size,
    validate_setting,
)

MAX_ATTRIBUTES, MAX_CLASSES = 8, 256
_CATEGORY_COUNTS = {"ordinal": 4, "nominal": 4, "poisson": 30, "negbin": 30, "zinb": 30, "zip": 30}
DEFAULT_ITEMS = {
    f"Item_{number}": {"family": family, "q": q}
    | ({"categories": _CATEGORY_COUNTS[family]} if family in _CATEGORY_COUNTS else {})
    for number, (q, family) in enumerate(
        product([[1, 0], [0, 1]], [*_CATEGORY_COUNTS, "normal", "beta"]), 1
    )
}
DEFAULT_COVARIATES = {"Group": {"kind": "groups"}}


class ClassProfiles(NamedTuple):
    """The class `labels`, and their slope multipliers `scores` with shape (classes, items)."""

    labels: list[str]
    scores: Array


@convert_arguments
class LatentClasses:
    """Data with the columns id, time (with several timepoints), each covariate and each item.

    Args:
        n: The number of subjects.
        items: For each item its family, or its `family` and optionally `categories` and `q`.
        separation: The multiplier of every slope.
        parameters: Parameter values by item and name, such as {Item_1: {slope: 1.5}}.
        classes: The number of unrestricted classes, for items without a `q`.
        profiles: For each of those classes, the multiplier of each item's slope.
        ruled_out: The attribute profiles that have probability 0.
        intercepts: The logit of each further class against the first.
        covariates: For each covariate its `kind`, `effects` and `transition_effects`.
        timepoints: The number of rows for each subject.
        transitions: The transition matrix at covariates of 0, with a row for each origin class.
        missing: The probability that each response is missing, completely at random.
    """

    def __init__(
        self,
        *,
        n: Count = 1000,
        items: Annotated[Mapping[Any, str | Mapping[str, Any]], Meta(min_length=1)] = DEFAULT_ITEMS,
        separation: FiniteFloat = 1.0,
        parameters: Mapping[Any, Mapping[str, float]] | None = None,
        classes: Count | None = None,
        profiles: Sequence[Sequence[FiniteFloat | bool]] | None = None,
        ruled_out: Sequence[Any] | None = (),
        intercepts: Sequence[FiniteFloat] | None = None,
        covariates: Mapping[str, Mapping[str, Any]] | None = DEFAULT_COVARIATES,
        timepoints: Count = 1,
        transitions: Sequence[Sequence[FiniteFloat]] | None = None,
        missing: ProbabilityBelowOne = 0.0,
    ) -> None:
        parameters, covariates = parameters or {}, covariates or {}
        validate_data_size("n", n, n * timepoints * len(items))
        item_settings: dict[str, ItemSettings] = convert_setting(
            {name: {"family": x} if isinstance(x, str) else x for name, x in items.items()},
            dict[Any, ItemSettings],
            "items",
        )
        validate_keys("parameters", parameters, items)
        columns = ["id", "time", *covariates, *items]
        validate_setting(
            "The names of the covariates and items",
            columns[2:],
            len(set(columns)) == len(columns),
            "unique, and other than id and time",
        )
        self.n, self.timepoints, self.missing = n, timepoints, missing

        q_matrix = [settings.q for settings in item_settings.values() if settings.q is not None]
        self.has_attributes = classes is None
        if classes is None and profiles is None and len(q_matrix) == len(items):
            self.labels, scores = _build_attribute_profiles(q_matrix, ruled_out or ())
        elif classes is not None and not (any(q_matrix) or ruled_out):
            self.labels, scores = _build_unrestricted_profiles(classes, len(items), profiles)
        else:
            raise ModelError(
                f"{len(q_matrix)} of {len(items)} items have a q, and classes is {classes}. Give "
                "either a q for every item, optionally with ruled_out, or classes and items "
                "without a q, optionally with profiles."
            )
        self.items = [
            ItemDistribution(
                name,
                settings,
                overrides=parameters.get(name, {}),
                class_scores=scores[:, index],
                separation=separation,
            )
            for index, (name, settings) in enumerate(item_settings.items())
        ]
        self.membership = MembershipModel(
            self.labels,
            intercepts=intercepts,
            covariates=convert_setting(covariates, dict[str, CovariateSettings], "covariates"),
            transitions=transitions,
        )

    def draw(self, rng: np.random.Generator) -> Sample:
        """Draw a data set from `rng`, with its true classes and their Bayes posterior."""
        n, timepoints, membership = self.n, self.timepoints, self.membership
        covariates = membership.draw_covariates(rng, n)
        initial = membership.compute_initial_probabilities(covariates)
        states, transitions = [_sample_categorical(rng, initial)], None
        if timepoints > 1:
            transitions = membership.compute_transition_probabilities(covariates)
            for _ in range(1, timepoints):
                states.append(_sample_categorical(rng, transitions[:, states[-1], np.arange(n)]))
        classes, subject = np.array(states).T.ravel(), np.repeat(np.arange(n), timepoints)

        columns: dict[str, Any] = {"id": subject + 1}
        if timepoints > 1:
            columns["time"] = np.tile(np.arange(1, timepoints + 1), n)
        columns |= {name: column[subject] for name, column in covariates.columns.items()}
        log_density = np.zeros((len(self.labels), len(classes)))
        truth = membership.compute_truth(initial, transitions)
        for item in self.items:
            responses = item.draw_responses(rng, classes)
            observed = rng.random(len(classes)) >= self.missing
            columns[item.name] = (
                np.where(observed, responses, np.nan) if self.missing else responses
            )
            log_density += observed * item.compute_log_density(responses)
            if self.has_attributes:
                truth |= item.compute_attribute_truth()
            else:
                truth |= item.compute_class_truth(self.labels)

        attribute_count = len(self.labels[0]) if self.has_attributes else 0
        return Sample(
            pd.DataFrame(columns, copy=False),
            truth,
            pd.Categorical.from_codes(classes, self.labels),
            probabilities=_compute_posterior(
                log_density.reshape(-1, n, timepoints), initial, transitions
            ),
            attributes={
                str(index + 1): [label for label in self.labels if label[index] == "1"]
                for index in range(attribute_count)
            },
        )


def _build_attribute_profiles(q_matrix: list[Any], ruled_out: Sequence[Any]) -> ClassProfiles:
    """Return the attribute profiles not in `ruled_out`. `q_matrix` has a row for each item."""
    attribute_count = len(q_matrix[0])
    required = convert_to_array("The items' q", q_matrix, (len(q_matrix), attribute_count))
    validate_setting(
        "The length of q",
        attribute_count,
        1 <= attribute_count <= MAX_ATTRIBUTES,
        f"from 1 to {MAX_ATTRIBUTES}",
    )
    patterns = (format(code, f"0{attribute_count}b")[::-1] for code in range(2**attribute_count))
    labels = sorted(patterns, key=lambda label: label.count("1"))
    validate_setting(
        "ruled_out",
        ruled_out,
        all(label in labels for label in ruled_out) and len(set(ruled_out)) < len(labels),
        f"a proper subset of {format_list(labels)}, each in quotes",
    )
    labels = [label for label in labels if label not in ruled_out]
    attributes = np.array([list(map(int, label)) for label in labels])
    return ClassProfiles(labels, (attributes[:, None] >= required).all(axis=2).astype(float))


def _build_unrestricted_profiles(
    class_count: int, item_count: int, profiles: Sequence[Sequence[float]] | None
) -> ClassProfiles:
    """Return `profiles`. By default, item j scores 1 in class j mod `class_count`, and else 0."""
    validate_setting(
        "classes",
        class_count,
        class_count <= (item_count if profiles is None else MAX_CLASSES),
        f"at most the number of items ({item_count}), or {MAX_CLASSES} with profiles",
    )
    if profiles is None:
        scores = np.eye(class_count)[:, np.arange(item_count) % class_count]
    else:
        scores = convert_to_array("profiles", profiles, (class_count, item_count))
    return ClassProfiles([str(index + 1) for index in range(class_count)], scores)


def _sample_categorical(rng: np.random.Generator, probabilities: Array) -> Array:
    """Draw a row index for each column of `probabilities`."""
    return (probabilities[:-1].cumsum(axis=0) <= rng.random(probabilities.shape[1])).sum(axis=0)


def _compute_posterior(log_density: Array, initial: Array, transitions: Array | None) -> Array:
    """Return P(class | data) with shape (rows, classes), by the forward-backward algorithm.

    `log_density` has shape (classes, subjects, timepoints). `initial` and `transitions` are the
    probabilities that `MembershipModel` computes.
    """
    class_count, _, timepoints = log_density.shape
    log_forward, log_backward = np.empty_like(log_density), np.zeros_like(log_density)
    with np.errstate(divide="ignore"):  # An unreachable class has probability 0.
        log_forward[..., 0] = np.log(initial)
        for t in range(1, timepoints):
            filtered = compute_softmax(log_forward[..., t - 1] + log_density[..., t - 1])
            log_forward[..., t] = np.log((filtered * transitions).sum(axis=1))
        for t in range(timepoints - 1, 0, -1):
            backward = compute_softmax(log_backward[..., t] + log_density[..., t])
            log_backward[..., t - 1] = np.log((backward[:, None] * transitions).sum(axis=0))
    return compute_softmax(log_forward + log_density + log_backward).reshape(class_count, -1).T
