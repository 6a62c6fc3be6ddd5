"""Data and sizes that are refused before the search."""

from dataclasses import replace

import numpy as np

from recovery.contracts import DataError, ModelError
from recovery.estimators.core.likelihood import Array
from recovery.estimators.effects.design import Design
from recovery.estimators.families.rows import HAS_LIMITS, find_rows_with_trials
from recovery.estimators.formula.columns import stack_columns
from recovery.estimators.mixed.rows import ModelRows

MAX_VARIANCES = 200
MAX_EFFECTS_WITH_NIG_NOISE, MAX_EFFECTS_WITH_GAL_NOISE = 3, 2


def validate_level_count(level_count: int) -> None:
    if level_count > MAX_VARIANCES:
        raise ModelError(
            f"noise_by gives {level_count} error variances, and the limit is {MAX_VARIANCES}. "
            "Group its levels."
        )


def validate_shapes(rows: ModelRows) -> None:
    """Refuse NIG or GAL parts with too many effects, or with effects named like their results."""
    names = [column.name for column in rows.design.random]
    if shape := rows.settings.noise_shape:
        limit = MAX_EFFECTS_WITH_GAL_NOISE if shape.is_gamma else MAX_EFFECTS_WITH_NIG_NOISE
        if len(names) > limit:
            raise ModelError(
                f"noise={'gal' if shape.is_gamma else 'nig'} is integrated numerically over at "
                f"most {limit} random effects, and the formula has {len(names)}. Use fewer, or "
                "normal noise."
            )
    if reserved := {"V", "residual"}.intersection(names):
        raise ModelError(f"{min(reserved)} is a name that the results use. Rename that column.")


def validate_repeated_times(rows: ModelRows, times: Array) -> None:
    """If all values at one time are equal, a process fits them without error."""
    is_tied, has_same_outcome = _compare_adjacent_rows(rows.design, rows.markers, times)
    if is_tied.any() and not rows.settings.has_noise:
        raise DataError(
            f"With noise=none, a subject can have only one row at a time, and {is_tied.sum()} rows "
            "repeat a time. Leave noise out, or keep one row for each time."
        )
    if is_tied.any() and has_same_outcome[is_tied].all():
        raise DataError(
            f"Wherever a subject repeats a time ({is_tied.sum()} rows), it repeats the outcome "
            "too, so with a process the likelihood has no maximum. Drop the duplicate rows."
        )


def validate_within_variation(rows: ModelRows, trials: Array) -> None:
    """Categories that never change within a subject do not determine the scale of its effects."""
    is_binary = find_rows_with_trials(rows.families) & (trials == 1)
    is_categorical, design = HAS_LIMITS[rows.families] | is_binary, rows.design
    if rows.settings.has_markers or not is_categorical.all():
        return
    for grouping in design.groupings.values():
        is_tied, has_same_outcome = _compare_adjacent_rows(replace(design, subjects=grouping))
        if has_same_outcome[is_tied].all():
            raise DataError(
                f"The outcome never varies within {grouping.name}, so the variance of its effects "
                "cannot be estimated. Fit one row for each of its levels, without that random term."
            )


def validate_between_group_effects(design: Design) -> None:
    """Refuse correlated effects of a factor that is constant in each group, such as its arm."""
    for columns, grouping, _ in design.blocks:
        if len(columns) < 2 or not grouping or any(column.latent for column in columns):
            continue
        matrix, codes = stack_columns(columns), grouping.groups.codes
        by_group = matrix[np.unique(codes, return_index=True)[1]]
        is_constant = np.array_equal(by_group[codes], matrix)
        if is_constant and len(np.unique(by_group, axis=0)) <= len(columns):
            variable, is_factor, _ = columns[-1].name.partition("[")
            factor = variable if is_factor else f"factor({variable})"
            raise ModelError(
                f"The covariances of {columns[0].term} are not identified, because each group of "
                f"{grouping.name} has only one level of {variable}. For a variance by level, write "
                f"(0 + {factor} || {grouping.name})."
            ) from None


def _compare_adjacent_rows(design: Design, *keys: Array) -> tuple[Array, Array]:
    """Return which sorted rows share their subject and `keys` with the next, and its outcome."""
    assert design.outcome is not None
    columns = np.array([*keys, design.subjects.groups.codes])
    order = np.lexsort(columns)
    return ~np.diff(columns[:, order]).any(axis=0), np.diff(design.outcome[order]) == 0
