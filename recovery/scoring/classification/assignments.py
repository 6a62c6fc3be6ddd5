"""Reading and validating the true and the predicted class of each unit."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recovery.contracts import Estimates, RecoveryError, Sample
from recovery.contracts.validation import format_list, suggest_option
from recovery.measures import Array
from recovery.scoring.classification.names import collect_class_labels, find_class_tags, to_label
from recovery.scoring.units import UnitIndex

MAX_CLASSES = 1000


@dataclass(frozen=True)
class ClassAssignments:
    """`codes` index `labels`, and are -1 for a unit with no class, whose `probabilities` are 0.

    `codes` is None if an estimator returned only probabilities.
    """

    labels: list[str]
    codes: Array | None
    probabilities: Array | None


@dataclass(frozen=True, kw_only=True)
class TrueClasses:
    """`codes` index `labels`, and `attribute_masks` mark the classes that have each attribute.

    `reference` is the class against which most of the true contrasts are defined.
    """

    labels: list[str]
    codes: Array
    agreement_ceiling: float | None
    attribute_masks: dict[str, Array]
    units: UnitIndex
    reference: str

    def select_rows(self, index: pd.Index) -> pd.Categorical:
        """Return the true classes of the rows with `index`, to which a model was fitted.

        `reference` is the first category, so that an aligned fit has limits for the true contrasts.
        """
        indices = self.units.find_units(index, len(index), "the fitted table")
        codes = self.codes if indices is None else self.codes[indices]
        classes = pd.Categorical.from_codes(codes, self.labels)
        if self.reference == self.labels[0]:
            return classes
        return classes.reorder_categories(sorted(self.labels, key=self.reference.__ne__))


def read_true_classes(sample: Sample, parameter_names: Collection[str]) -> TrueClasses:
    """Return the classes of `sample`, whose labels must agree with those in `parameter_names`."""
    if sample.classes is None:
        raise RecoveryError("Class-specific truths need Sample(classes=...), to match labels by.")
    units = UnitIndex(sample.classes, sample.data)
    assignments = _read_assignments(sample, units, parameter_names)
    labels, codes, probabilities = assignments.labels, assignments.codes, assignments.probabilities
    assert codes is not None
    if not len(codes) or codes.min() < 0:
        raise RecoveryError(
            f"classes must give every unit its true class, but has {(codes >= 0).sum()} labels for "
            f"{len(codes)} units."
        )
    attribute_masks = {}
    for name, raw_labels in (sample.attributes or {}).items():
        attribute_labels = [to_label(label) for label in raw_labels]
        if unknown_labels := [label for label in attribute_labels if label not in labels]:
            raise RecoveryError(
                f"The attribute {name} lists {unknown_labels[0]!r}, which is not a class. "
                + suggest_option(unknown_labels[0], labels)
            )
        attribute_masks[str(name)] = np.isin(labels, attribute_labels)
    ceiling = None
    if probabilities is not None:
        ceiling = float(np.mean(probabilities.argmax(axis=1) == codes))
    references = [tag.reference for name in parameter_names for tag in find_class_tags(name)]
    return TrueClasses(
        labels=labels,
        codes=codes,
        agreement_ceiling=ceiling,
        attribute_masks=attribute_masks,
        units=units,
        reference=max(labels, key=references.count),
    )


def read_predicted_classes(
    estimates: Estimates, parameter_names: Iterable[str], units: UnitIndex
) -> ClassAssignments:
    """Return the classes of `estimates`, in the order of `units`."""
    if estimates.classes is None and estimates.probabilities is None:
        raise RecoveryError(
            "Class-specific estimates need Estimates(classes=...) or probabilities=..., so that "
            "their labels can be matched to the truth."
        )
    return _read_assignments(estimates, units, parameter_names)


def _read_assignments(
    source: Sample | Estimates, units: UnitIndex, parameter_names: Iterable[str]
) -> ClassAssignments:
    classes = units.align_rows(source.classes, "classes")
    raw_probabilities = units.align_rows(source.probabilities, "probabilities")
    parameter_labels, codes = collect_class_labels(parameter_names), None
    labels: list[str] = []
    if classes is not None:
        if np.ndim(classes) != 1:
            raise RecoveryError(
                f"classes must have one label per unit, not the shape {np.shape(classes)}. Give a "
                "table as probabilities."
            )
        categorical = pd.Categorical(classes)
        labels = [to_label(category) for category in categorical.categories.tolist()]
        codes = categorical.codes.astype(np.intp)
        if len(set(labels)) < len(labels) or len(labels) > MAX_CLASSES:
            raise RecoveryError(
                f"classes must have at most {MAX_CLASSES} labels, all different as text, but has "
                f"{len(labels)}: {format_list(labels, 5)}."
            )
    if raw_probabilities is None:
        # A class can have parameters and no members, unless another has members and no parameters.
        empty_labels = sorted(parameter_labels - set(labels))
        if empty_labels and not parameter_labels.issuperset(labels):
            raise _build_unknown_label_error(empty_labels[0], labels)
        return ClassAssignments(labels + empty_labels, codes, None)

    probabilities = _read_probabilities(raw_probabilities, None if codes is None else len(codes))
    columns = [str(index) for index in range(probabilities.shape[1])]
    if hasattr(raw_probabilities, "columns"):
        columns = [to_label(column) for column in raw_probabilities.columns]
    elif len(labels) == len(columns):
        columns = labels
    elif codes is not None:
        columns = _infer_column_labels(labels, parameter_labels, codes, probabilities)
    if len(set(columns)) < len(columns):
        raise RecoveryError(
            f"probabilities has two columns named {max(columns, key=columns.count)!r}. Give each "
            "class a distinct label."
        )
    if unknown_labels := sorted((parameter_labels | set(labels)) - set(columns)):
        raise _build_unknown_label_error(unknown_labels[0], columns)
    if codes is not None:
        codes = np.array([*map(columns.index, labels), -1])[codes]
    return ClassAssignments(columns, codes, probabilities)


def _infer_column_labels(
    labels: list[str], parameter_labels: set[str], codes: Array, probabilities: Array
) -> list[str]:
    """Label the columns of the array `probabilities` when a class has no members.

    They are numbered from 0 or from 1, whichever gives `codes` the higher total probability.
    """
    column_count, rows = probabilities.shape[1], np.flatnonzero(codes >= 0)
    candidates = [[str(start + index) for index in range(column_count)] for start in (0, 1)]

    def sum_probabilities(columns: list[str]) -> float:
        if not parameter_labels.union(labels) <= set(columns):
            return -1.0
        return probabilities[rows, np.array([*map(columns.index, labels), 0])[codes[rows]]].sum()

    return max(candidates, key=sum_probabilities)


def _read_probabilities(raw_probabilities: Any, unit_count: int | None) -> Array:
    probabilities = np.array(raw_probabilities, float)
    if (
        probabilities.ndim != 2
        or len(probabilities) != (unit_count or len(probabilities))
        or probabilities.shape[1] > MAX_CLASSES
    ):
        raise RecoveryError(
            "probabilities must have a row for each unit and a column for each class, not the "
            f"shape {probabilities.shape}."
        )
    row_sums = probabilities @ np.ones(probabilities.shape[1])
    probabilities[np.isnan(row_sums)] = 0.0
    has_wrong_sum, is_negative = np.abs(row_sums - 1) > 1e-3, probabilities < -1e-9
    if has_wrong_sum.any() or is_negative.any():
        row = probabilities[(has_wrong_sum | is_negative.any(axis=1)).argmax()]
        raise RecoveryError(
            "Each row of probabilities must be non-negative and sum to 1, or be NaN, but one is "
            f"{row.round(4).tolist()!r:.80}."
        )
    return probabilities


def _build_unknown_label_error(label: str, labels: list[str]) -> RecoveryError:
    return RecoveryError(
        f"The class {label!r} is not one of {format_list(labels)}. Use the same labels in "
        "parameter names, classes and the columns of probabilities, which an array numbers from 0."
    )
