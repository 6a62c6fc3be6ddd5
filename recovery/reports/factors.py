"""The summaries of a design with too many cells to read one by one: by the level of each factor."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recovery.formatting.names import format_cell_labels, shorten_keys
from recovery.formatting.numbers import format_with_mcse
from recovery.formatting.table import TextTable
from recovery.results.across_cells import decompose_variance
from recovery.results.results import Results

#: A factor with more levels is plotted in this many groups of adjacent levels.
MAX_PLOTTED_LEVELS = 10
#: A term is tabulated if it explains this proportion of the variance of some column.
MIN_VARIANCE_PROPORTION = 0.01


class LevelGroup(NamedTuple):
    """The `cells` in which the factor at `factor_index` has the levels that `label` names."""

    factor_index: int
    label: str
    cells: list[int]


def group_cells_by_level(cells: pd.DataFrame) -> list[LevelGroup]:
    """Return a group for each level, or each run of levels, of each factor that varies."""
    groups, labels = [], np.array(format_cell_labels(cells), object)
    for index, key in enumerate(shorten_keys(cells)):
        column = cells.iloc[:, index]
        is_numeric = pd.api.types.is_numeric_dtype(column)
        order = np.argsort(column.to_numpy(), kind="stable") if is_numeric else slice(None)
        levels = pd.unique(labels[order, index])
        if len(levels) == 1:
            continue
        for run in np.array_split(levels, min(len(levels), MAX_PLOTTED_LEVELS)):
            values = " to ".join(dict.fromkeys([run[0], run[-1]]))
            members = np.flatnonzero(pd.Series(labels[:, index]).isin(run)).tolist()
            groups.append(LevelGroup(index, f"{key}={values}", members))
    return groups


def build_factor_tables(
    results: Results, parameter: str, measures: list[str], common: bool
) -> list[tuple[str, TextTable]]:
    """Return the titled tables of marginal means and of variance, for `measures` of `parameter`."""
    summary = results.compute_summary(common=common)
    rows = summary[(summary["parameter"] == parameter) & summary["measure"].isin(measures)]
    rows = rows[np.isfinite(rows["value"].astype(float))]
    short_keys = dict(zip(results.cells.columns, shorten_keys(results.cells), strict=True))
    labels = results.cells.rename(columns=short_keys)
    labels = labels.loc[:, labels.astype(str).nunique() > 1]
    headings = {name: results.definitions[name].label for name in measures}

    keys = [key for key, name in short_keys.items() if name in labels]
    means = pd.concat(results.compute_marginal_means(x, keys, common=common) for x in measures)
    means = means[means["parameter"] == parameter]
    means = means.assign(
        setting=means["factor"].map(short_keys) + "=" + means["level"].map(str),
        text=list(map(format_with_mcse, means["value"], means["mcse"], strict=True)),
    )
    terms = decompose_variance(rows, labels).dropna(subset="proportion")
    terms = terms.assign(
        text=[f"{x.proportion:.0%} ({x.noise_proportion:.0%})" for x in terms.itertuples()]
    )
    terms = terms.sort_values("term", key=lambda term: term.str.count(" x "), kind="stable")
    largest = terms.groupby(["term", "estimator"])["proportion"].transform("max")
    return [
        ("Mean over the cells with each setting (MCSE)", _pivot_texts(means, "setting", headings)),
        (
            "Share of the variance between cells (share expected from Monte Carlo error alone)",
            _pivot_texts(terms[largest >= MIN_VARIANCE_PROPORTION], "term", headings),
        ),
    ]


def _pivot_texts(rows: pd.DataFrame, key: str, headings: dict[str, str]) -> TextTable:
    """Tabulate the `text` of `rows` by estimator and `key`, with the measures in `headings`."""
    table_rows = []
    for estimator, estimator_rows in rows.groupby("estimator", sort=False):
        for index, (label, group) in enumerate(estimator_rows.groupby(key, sort=False)):
            texts = dict(zip(group["measure"], group["text"], strict=True))
            numbers = [texts.get(name, ".") for name in headings]
            table_rows.append(["" if index else str(estimator), str(label), *numbers])
    return TextTable(["estimator", key, *headings.values()], table_rows, label_count=2)
