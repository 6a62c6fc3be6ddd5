"""Computing a table of measures from a table of estimates, by filtering and pairing its rows.

The table has the columns `cell` (an integer), `estimator` and `parameter` (categorical, in the
order to report), `replication` (an integer), `status`, and the stored numbers. `levels` has
each cell's confidence level.
"""

import numpy as np
import pandas as pd

from recovery.measures import DEFINITIONS, MEASURES, Array, ReplicationEstimates
from recovery.results.codes import combine_codes, rank_keys
from recovery.results.options import SummaryOptions
from recovery.results.wald import compute_wald_p_values


def compute_measures(replications: ReplicationEstimates, groups: pd.DataFrame) -> pd.DataFrame:
    """Return every measure of `replications`, for each row of `groups`."""
    with np.errstate(all="ignore"):  # A measure with too few replications is NaN.
        values = np.array([measure(replications) for measure in MEASURES.values()])
    value, mcse, n_used = values.transpose(1, 2, 0).reshape(3, -1)
    keys = groups.take(np.repeat(np.arange(len(groups)), len(MEASURES))).reset_index(drop=True)
    measure = np.tile(list(MEASURES), len(groups))
    return keys.assign(measure=measure, value=value, mcse=mcse, n_used=n_used.astype(np.int64))


def omit_inapplicable_rows(summary: pd.DataFrame) -> pd.DataFrame:
    """Return `summary` without optional measures that nothing gives, and infinite rates of 0."""
    optional_names = [name for name, definition in DEFINITIONS.items() if definition.is_optional]
    is_omitted = summary["measure"].isin(optional_names) & (summary["n_used"] == 0)
    is_omitted |= (summary["measure"] == "infinite_rate") & (summary["value"] == 0)
    return summary[~is_omitted].reset_index(drop=True)


def build_replication_estimates(
    table: pd.DataFrame,
    options: SummaryOptions,
    levels: Array,
    *,
    null: float = 0.0,
    fits: pd.DataFrame,
) -> tuple[ReplicationEstimates, pd.DataFrame]:
    """Return the usable values of `table`, and the cell, estimator and parameter of each group.

    An interval rejects if it excludes `null`. `fits` has the `cell`, `replication`, `estimator` and
    `usable` of every fit, because a fit may have no rows; `table` gives each row's `fit`.
    """
    cell, replication = (table[name].to_numpy(np.int64) for name in ("cell", "replication"))
    estimators, parameters = table["estimator"].cat.categories, table["parameter"].cat.categories
    parameter = table["parameter"].cat.codes.to_numpy(np.int64)
    group, group_keys = rank_keys(_encode_cell_estimators(table) * len(parameters) + parameter)
    group_cell_estimator, group_parameter = np.divmod(group_keys, max(len(parameters), 1))

    estimate, se = table["estimate"].to_numpy(), table["se"].to_numpy()
    is_usable, is_infinite, is_boundary, is_test_only = _classify_rows(table, options)
    # An infinite boundary estimate is excluded from bias, but its interval counts for coverage.
    is_included = is_usable | is_boundary | is_test_only
    allows_interval = is_included & (table["status"] != "no_se").to_numpy()
    has_se = allows_interval & is_usable & np.isfinite(se)
    has_interval = allows_interval & (table["lower"] <= table["upper"]).to_numpy()
    has_p_value = is_included & table["p_value"].notna().to_numpy()
    # Rounding makes 1 - 0.9 equal 0.1, as a p-value of exactly 0.1 needs.
    interval_alpha = (1 - levels).round(12)[cell]
    alpha = interval_alpha if options.alpha is None else options.alpha
    p_value, has_interval_test = table["p_value"].to_numpy(), has_interval
    if options.alpha is not None:
        has_interval_test = has_interval & (interval_alpha == alpha)
        needs_p_value = has_interval & ~has_interval_test & ~has_p_value
        p_value = np.where(needs_p_value, compute_wald_p_values(table, levels, null), p_value)
        # A rate over only the rows that can be tested at alpha would be a selected one.
        is_testable = (np.bincount(group, needs_p_value & np.isnan(p_value)) == 0)[group]
        has_p_value = (has_p_value | needs_p_value) & is_testable
    has_test = has_p_value | has_interval_test

    fit = table["fit"].to_numpy()
    fit_cell_estimator = _encode_cell_estimators(fits)
    fit_counts = np.bincount(fit_cell_estimator)
    failure_counts = np.bincount(fit_cell_estimator, ~fits["usable"].to_numpy())

    estimand, _ = combine_codes(cell, parameter)
    pair_key, _ = combine_codes(estimand, replication)
    has_estimate = is_usable | is_infinite
    if is_infinite.any():
        has_estimate &= fits["usable"].to_numpy()[fit]
    if options.common:
        is_common_fit = mark_common_fits(fits)[fit]
        is_included, is_usable, has_estimate = (
            _mark_common_rows(has_value, group, estimand, pair_key) & is_common_fit
            for has_value in (is_included, is_usable, has_estimate)
        )
        has_se, has_interval, has_test = (
            _mark_common_rows(has_value, group, estimand, pair_key) & is_included
            for has_value in (has_se, has_interval, has_test)
        )

    lower, upper = (np.where(has_interval, table[name], np.nan) for name in ("lower", "upper"))
    excludes_null = (table["lower"] > null) | (table["upper"] < null)
    rejected = np.where(has_p_value, p_value <= alpha, excludes_null)
    rank_fraction = None
    if "rank_fraction" in table:
        rank_fraction = np.where(is_included, table["rank_fraction"], np.nan)
    reference_rows = np.full(pair_key.max(initial=0) + 1, -1)
    reference_indices = np.flatnonzero(table["estimator"] == options.reference)
    reference_rows[pair_key[reference_indices]] = reference_indices
    replications = ReplicationEstimates(
        group=group,
        estimate=np.where(is_usable, estimate, np.nan),
        extended_estimate=np.where(has_estimate, estimate, np.nan),
        truth=table["truth"].to_numpy(),
        se=np.where(has_se, se, np.nan),
        lower=lower,
        upper=upper,
        rejected=np.where(has_test, rejected, np.nan),
        reference_index=reference_rows[pair_key],
        fit_counts=fit_counts[group_cell_estimator],
        failure_counts=failure_counts[group_cell_estimator],
        rank_fraction=rank_fraction,
        null=null,
        uses_normal_theory=options.mcse == "normal",
    )
    keys = {
        "cell": group_cell_estimator // len(estimators),
        "estimator": estimators[group_cell_estimator % len(estimators)],
        "parameter": parameters[group_parameter],
    }
    return replications, pd.DataFrame(keys)


def list_fits(table: pd.DataFrame, options: SummaryOptions) -> tuple[Array, pd.DataFrame]:
    """Return the fit of each row of an imported `table`, and each fit's keys and `usable`."""
    fit, _ = combine_codes(_encode_cell_estimators(table), table["replication"].to_numpy(np.int64))
    representative_rows = np.empty(fit.max(initial=-1) + 1, np.intp)
    representative_rows[fit] = np.arange(len(fit))
    has_result = np.bincount(fit, mark_result_rows(table, options)) > 0
    fits = table[["cell", "replication", "estimator"]].take(representative_rows)
    return fit, fits.assign(usable=has_result)


def mark_result_rows(table: pd.DataFrame, options: SummaryOptions) -> Array:
    """Mark the rows of an imported `table` that make their fit usable."""
    is_finite, is_infinite, is_boundary, is_test_only = _classify_rows(table, options)
    return is_finite | is_test_only | is_infinite & is_boundary


def select_p_values(
    table: pd.DataFrame, replications: ReplicationEstimates, levels: Array
) -> Array:
    """Return the p-value of each row of `table` that has a test in `replications`, or else NaN.

    A row without the estimator's p-value has that of its Wald limits at `levels`. If it has other
    limits, its whole group is NaN, because the remaining p-values would be a selected sample.
    """
    p_value = table["p_value"].to_numpy()
    has_test = ~np.isnan(replications.rejected)
    if (is_missing := has_test & np.isnan(p_value)).any():
        wald_p_value = compute_wald_p_values(table, levels, replications.null)
        p_value = np.where(is_missing, wald_p_value, p_value)
        has_test &= (replications.sum_by_group(has_test & np.isnan(p_value)) == 0)[
            replications.group
        ]
    return np.where(has_test, p_value, np.nan)


def mark_common_fits(fits: pd.DataFrame) -> Array:
    """Mark the `fits` whose replication is usable for all of the cell's estimators."""
    cell = fits["cell"].to_numpy(np.int64)
    data_set, _ = combine_codes(cell, fits["replication"].to_numpy(np.int64))
    _, estimator_cells = combine_codes(cell, fits["estimator"].cat.codes.to_numpy(np.int64))
    return np.bincount(data_set, fits["usable"])[data_set] == np.bincount(estimator_cells)[cell]


def add_cell_labels(table: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with each cell's `labels` as its first columns, instead of `cell`."""
    label_columns = labels.take(table["cell"].to_numpy()).reset_index(drop=True)
    body = table.drop(columns="cell").reset_index(drop=True)
    categorical_names = [
        name for name, dtype in body.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)
    ]
    decoded_columns = {
        name: body[name].cat.categories.take(body[name].cat.codes) for name in categorical_names
    }
    return pd.concat([label_columns, body.assign(**decoded_columns)], axis=1)


def _encode_cell_estimators(table: pd.DataFrame) -> Array:
    estimators = table["estimator"].cat
    return (
        table["cell"].to_numpy(np.int64) * len(estimators.categories) + estimators.codes.to_numpy()
    )


def _classify_rows(
    table: pd.DataFrame, options: SummaryOptions
) -> tuple[Array, Array, Array, Array]:
    """Mark the usable rows that are finite, infinite, on a boundary, and only a test."""
    estimate = table["estimate"].to_numpy()
    is_usable = table["status"].isin(options.usable_statuses).to_numpy()
    is_test_only = is_usable & np.isnan(estimate) & table["p_value"].notna().to_numpy()
    if is_test_only.any():  # A p-value stands alone only for a test that never has an estimate.
        parameter = table["parameter"].cat.codes.to_numpy(np.int64)
        group, _ = combine_codes(_encode_cell_estimators(table), parameter)
        is_test_only &= (np.bincount(group, ~np.isnan(estimate)) == 0)[group]
    if options.require_se:
        is_usable = is_usable & np.isfinite(table["se"].to_numpy())
    is_boundary = is_usable & (table["status"] == "boundary").to_numpy()
    return (
        is_usable & np.isfinite(estimate),
        is_usable & np.isinf(estimate),
        is_boundary,
        is_test_only,
    )


def _mark_common_rows(has_value: Array, group: Array, estimand: Array, pair_key: Array) -> Array:
    """Mark the rows whose replication `has_value` for every estimator that ever has one."""
    _, first_rows = np.unique(group[has_value], return_index=True)
    estimator_counts = np.bincount(
        estimand[has_value][first_rows], minlength=estimand.max(initial=0) + 1
    )
    return has_value & (np.bincount(pair_key, has_value)[pair_key] == estimator_counts[estimand])
