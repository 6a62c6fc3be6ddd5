"""Agreement between one fit's classes and the true classes, after label matching."""

import math

import numpy as np

from recovery.measures import Array
from recovery.scoring.classification.assignments import ClassAssignments, TrueClasses
from recovery.scoring.scores import ALL_CLASSES, UNMATCHED_CLASS, Score, format_confusion_name


def score_agreement(predicted: ClassAssignments, true_classes: TrueClasses) -> list[Score]:
    """Score `predicted` against `true_classes`.

    A unit with no class, or in a class that matches no true class, counts as misclassified.
    """
    assert predicted.codes is not None
    labels, n = true_classes.labels, len(true_classes.codes)
    # The last column of `table` counts the units with no class.
    class_count, column_count = len(labels), len(predicted.labels) + 1
    pair_codes = true_classes.codes * column_count + predicted.codes % column_count
    pair_counts = np.bincount(pair_codes, minlength=class_count * column_count)
    table = pair_counts.reshape(class_count, column_count)
    label_matches = np.array(
        [[a == b for b in labels] for a in predicted.labels] + [[False] * class_count]
    )
    confusion = table @ label_matches
    correct_counts = confusion.diagonal()
    true_counts, predicted_counts = table.sum(axis=1), confusion.sum(axis=0)
    agreement, expected_agreement = correct_counts.sum() / n, true_counts @ predicted_counts / n**2

    overall = {
        "agreement": agreement,
        "agreement_ceiling": true_classes.agreement_ceiling,
        "kappa": _compute_ratio(agreement - expected_agreement, 1 - expected_agreement),
        "adjusted_rand": _compute_adjusted_rand(table[:, :-1], true_counts),
        "brier": None,
    }
    if (probabilities := predicted.probabilities) is not None:
        true_probability = (probabilities @ label_matches[:-1])[np.arange(n), true_classes.codes]
        overall["brier"] = 1 + ((probabilities**2).sum() - 2 * true_probability.sum()) / n
    scores = [
        (ALL_CLASSES, name, float(value)) for name, value in overall.items() if value is not None
    ]
    for name, mask in true_classes.attribute_masks.items():
        attribute_agreement = confusion[mask[:, None] == mask].sum() / n
        scores.append((f"attribute={name}", "agreement", attribute_agreement))
    for index, label in enumerate(labels):
        subject, correct = f"class={label}", correct_counts[index]
        scores.append((subject, "sensitivity", _compute_ratio(correct, true_counts[index])))
        scores.append((subject, "precision", _compute_ratio(correct, predicted_counts[index])))
    for label, counts, total in zip(labels, confusion.tolist(), true_counts.tolist(), strict=True):
        entries = zip([*labels, UNMATCHED_CLASS], [*counts, total - sum(counts)], strict=True)
        scores += [
            (format_confusion_name(label, predicted_label), "confusion", count)
            for predicted_label, count in entries
        ]
    return scores


def _compute_adjusted_rand(table: Array, true_counts: Array) -> float:
    """Return the adjusted Rand index of the contingency `table`.

    Units with no class are in `true_counts` but not in `table`, so each is a singleton cluster.
    """

    def count_pairs(counts: Array) -> float:
        return float((counts * (counts - 1.0)).sum() / 2)

    shared_pairs, true_pairs = count_pairs(table), count_pairs(true_counts)
    predicted_pairs = count_pairs(table.sum(axis=0))
    if shared_pairs == true_pairs == predicted_pairs:
        return 1.0
    expected = true_pairs * predicted_pairs / count_pairs(true_counts.sum(keepdims=True))
    return (shared_pairs - expected) / ((true_pairs + predicted_pairs) / 2 - expected)


def _compute_ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan
