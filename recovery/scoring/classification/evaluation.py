"""Alignment and scoring of one fit to data that have true classes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from recovery.contracts import Estimates, RecoveryError
from recovery.scoring.classification.agreement import score_agreement
from recovery.scoring.classification.assignments import TrueClasses, read_predicted_classes
from recovery.scoring.classification.matching import match_labels
from recovery.scoring.classification.relabelling import CovarianceLookup, relabel_rows
from recovery.scoring.record import ParameterRow
from recovery.scoring.scores import Score


def align_and_score_classes(
    estimates: Estimates,
    rows: dict[str, ParameterRow],
    true_classes: TrueClasses,
    *,
    true_names: Iterable[str],
    rename: Mapping[str, str],
    is_aligned: bool,
) -> tuple[dict[str, ParameterRow], list[Score]]:
    """Return `rows` under the labels of `true_classes`, and the agreement scores of `estimates`.

    `rows` already has the names that `rename` gives. `true_names` are the parameters that have a
    truth. `is_aligned` means that the estimator has matched its labels to the true ones.
    """
    predicted = read_predicted_classes(estimates, rows, true_classes.units)
    predicted, label_map = match_labels(predicted, true_classes, rows, is_aligned=is_aligned)
    original_names = {new: old for old, new in rename.items()}
    get_covariance = _build_covariance_lookup(estimates.covariance, original_names)
    relabelled_rows = relabel_rows(
        rows, label_map, true_names=true_names, get_covariance=get_covariance, is_aligned=is_aligned
    )
    return relabelled_rows, score_agreement(predicted, true_classes)


def _build_covariance_lookup(
    covariance: Any, original_names: dict[str, str]
) -> CovarianceLookup | None:
    if covariance is None:
        return None
    if not isinstance(covariance, pd.DataFrame | Mapping):
        raise RecoveryError(
            "covariance must be a DataFrame with parameter names as its index and columns, not "
            f"{type(covariance).__name__}."
        )
    table = pd.DataFrame(covariance)

    def get_covariance(first: str, second: str) -> float:
        try:
            value = table.at[original_names.get(first, first), original_names.get(second, second)]
        except KeyError as error:
            raise RecoveryError(
                f"covariance has no entry for {error}. Name its rows and columns."
            ) from None
        return math.nan if value is None else float(value)

    return get_covariance
