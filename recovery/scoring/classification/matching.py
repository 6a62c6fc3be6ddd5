"""Matching the labels of predicted classes to those of the true classes."""

import numpy as np

from recovery.contracts.matching import compute_class_overlap, match_classes
from recovery.scoring.classification.assignments import ClassAssignments, TrueClasses
from recovery.scoring.classification.names import CLASS_TAG_PATTERN, find_class_tags
from recovery.scoring.record import ParameterRow


def match_labels(
    predicted: ClassAssignments,
    true_classes: TrueClasses,
    rows: dict[str, ParameterRow],
    *,
    is_aligned: bool,
) -> tuple[ClassAssignments, dict[str, str]]:
    """Return `predicted` under the true labels that maximise agreement, and a map of old to new.

    The estimates in `rows` break ties. With `is_aligned` the labels are kept.
    """
    class_count = len(predicted.labels)
    if not class_count:
        return predicted, {}
    probabilities = predicted.probabilities
    unit_count = len(true_classes.codes)
    weights = np.zeros((unit_count, class_count)) if probabilities is None else probabilities
    if predicted.codes is not None:
        weights = (weights + 2 * (predicted.codes[:, None] == np.arange(class_count))) / 3
        weights[predicted.codes < 0] = 0.0
    is_classified = weights @ np.ones(class_count) > 0
    order, labels = list(range(class_count)), predicted.labels
    if not is_aligned:
        # The classes are sorted independently of their labels, so that labels cannot break a tie.
        checksums = np.sqrt(np.arange(1, len(weights) + 1)) @ weights
        has_ties = len(set(checksums.tolist())) < class_count
        estimates = [_list_class_estimates(rows, label) if has_ties else [] for label in labels]
        canonical_order = np.array(sorted(order, key=lambda k: (checksums[k], estimates[k])))
        overlap = compute_class_overlap(
            np.where(is_classified, true_classes.codes, -1),
            len(true_classes.labels),
            weights[:, canonical_order],
        )
        indices, labels = match_classes(overlap, true_classes.labels)
        order = canonical_order[indices].tolist()
    codes = np.where(is_classified, weights[:, order].argmax(axis=1), -1)
    probabilities = None if probabilities is None else probabilities[:, order]
    label_map = {predicted.labels[old]: new for old, new in zip(order, labels, strict=True)}
    return ClassAssignments(labels, codes, probabilities), label_map


def _list_class_estimates(rows: dict[str, ParameterRow], label: str) -> list[float]:
    """Return the estimates of class `label` by untagged name, with 0 where it is the reference."""
    values = {}
    for name, row in rows.items():
        if len(tags := find_class_tags(name)) == 1 and label in (tags[0].label, tags[0].reference):
            untagged_name = CLASS_TAG_PATTERN.sub("", name)
            values[untagged_name] = row.estimate if tags[0].label == label else 0.0
    return [value for _, value in sorted(values.items())]
