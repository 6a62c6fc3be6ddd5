"""Mean confusion matrices."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recovery.measures import Array
from recovery.scoring.scores import UNMATCHED_CLASS, format_confusion_name


class ConfusionMatrix(NamedTuple):
    """Mean `counts`, with a row for each true class and a column for each predicted class."""

    cell: int
    estimator: str
    true_labels: list[str]
    predicted_labels: list[str]
    counts: Array


def list_confusion_matrices(score_means: pd.DataFrame) -> list[ConfusionMatrix]:
    """Return a matrix for each cell and estimator that has class scores in `score_means`."""
    matrices = []
    for (cell, estimator), rows in score_means.groupby(["cell", "estimator"], sort=False):
        subjects = rows.loc[rows["measure"] == "sensitivity", "parameter"]
        labels = [name.removeprefix("class=") for name in subjects]
        if not labels:
            continue
        confusion_rows = rows[rows["measure"] == "confusion"]
        means = dict(zip(confusion_rows["parameter"], confusion_rows["value"], strict=True))
        has_unmatched = format_confusion_name(labels[0], UNMATCHED_CLASS) in means
        column_labels = [*labels, UNMATCHED_CLASS] if has_unmatched else labels
        counts = np.array(
            [[means.get(format_confusion_name(a, b), 0) for b in column_labels] for a in labels]
        )
        matrices.append(ConfusionMatrix(cell, estimator, labels, column_labels, counts))
    return matrices
