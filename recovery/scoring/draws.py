"""What a fit's draws give: standard errors, limits, and the rank of the truth."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from recovery.contracts import Estimates
from recovery.measures import Array
from recovery.measures.replications import interpolate
from recovery.scoring.record import ParameterRow
from recovery.scoring.scores import RANK_SCORES, Score
lazy from recovery.scoring.classification.assignments import TrueClasses, read_predicted_classes
lazy from recovery.scoring.classification.matching import match_labels
lazy from recovery.scoring.classification.relabelling import relabel_rows


def complete_row(row: ParameterRow, draws: Array, level: float) -> ParameterRow:
    """Return `row` with the SD of `draws` if it has no SE, and their limits if it has none."""
    if math.isnan(row.se):
        with np.errstate(invalid="ignore"):
            row = row._replace(se=float(draws.std(ddof=1)))
    if math.isnan(row.lower) and math.isnan(row.upper):
        lower, upper = compute_percentile_limits(draws, level)
        row = row._replace(lower=lower, upper=upper)
    return row


def compute_percentile_limits(draws: Array, level: float) -> tuple[float, float]:
    """Return equal-tailed limits that contain a further draw with probability `level`.

    The order statistic k of L has the probability k / (L + 1) below it. The limits are infinite if
    there are too few `draws` for `level`.
    """
    index = round((1 - level) / 2 * (len(draws) + 1), 9) - 1
    if index < 0:
        return -math.inf, math.inf
    ordered, outer = np.sort(draws), int(index)
    limits = interpolate(
        ordered[[outer, -1 - outer]], ordered[[outer + 1, -2 - outer]], np.array(index % 1)
    )
    return float(limits[0]), float(limits[1])


def score_ranks(draws: Mapping[str, Array], truth: Mapping[str, float]) -> list[Score]:
    """Return the `RANK_SCORES` of each parameter in `draws` that has a `truth`."""
    scores = []
    for name, column in draws.items():
        if not math.isnan(value := truth.get(name, math.nan)):
            counts = [float(np.count_nonzero(x)) for x in (column < value, column == value)]
            counts.append(float(len(column)))
            scores += [(name, key, x) for key, x in zip(RANK_SCORES, counts, strict=True)]
    return scores


def align_draws(
    draws: Mapping[str, Array],
    estimates: Estimates,
    rows: dict[str, ParameterRow],
    true_classes: TrueClasses,
    *,
    true_names: Iterable[str],
    is_aligned: bool,
) -> dict[str, Array]:
    """Return `draws` under the labels and the reference class that alignment gives `rows`.

    Relabelling is linear, so it is applied to rows whose estimate is the vector of draws. A
    parameter without draws has NaN, which also removes the contrasts that involve it.
    """
    predicted = read_predicted_classes(estimates, rows, true_classes.units)
    _, label_map = match_labels(predicted, true_classes, rows, is_aligned=is_aligned)
    vectors = {name: ParameterRow(draws.get(name, math.nan)) for name in rows}  # type: ignore[arg-type]
    relabelled = relabel_rows(
        vectors, label_map, true_names=true_names, get_covariance=None, is_aligned=is_aligned
    )
    columns = {name: np.asarray(row.estimate) for name, row in relabelled.items()}
    return {name: column for name, column in columns.items() if not np.isnan(column).any()}
