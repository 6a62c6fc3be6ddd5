"""One run's fits, read from a store into flat tables that have a `cell` column.

Text is categorical, and each Arrow column is released once it is converted, so peak memory stays
near the size of the numeric data.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recovery.contracts import STATUSES
from recovery.measures import Array
from recovery.results.ranks import compute_rank_columns
from recovery.results.wald import fill_wald_limits
from recovery.scoring.scores import RANK_SCORES
from recovery.storage.fit_files import collect_inputs, order_by_precedence
from recovery.storage.records import NUMBER_COLUMNS
from recovery.storage.store import Store


class StoredTables:
    """The `fits`, `parameters`, `scores` and `statistics` that `store` has for `planned_jobs`.

    `planned_jobs` has the columns `cell`, `estimator`, `job` and `replication_count`. `levels` has
    each cell's confidence level.
    """

    def __init__(self, store: Store, planned_jobs: pd.DataFrame, levels: Array) -> None:
        jobs = planned_jobs["job"].unique().tolist()
        columns = store.read_fits(jobs)
        columns = dict(zip(columns.column_names, columns.columns, strict=True))
        self.inputs = collect_inputs(columns["job"], columns.pop("inputs"))
        keys = _select_fits(columns, planned_jobs, jobs)
        rows = keys.pop("row").to_numpy()

        def pop_column(name: str) -> Any:
            column = columns.pop(name).take(rows)
            pa.default_memory_pool().release_unused()
            return column

        keys["status"] = _to_categorical(pop_column("status")).set_categories(STATUSES)
        text = pa.table({name: pop_column(name) for name in ("message", "seconds", "warnings")})
        self.fits = pd.concat([keys, text.to_pandas()], axis=1)
        self._scores, self._statistics = pop_column("scores"), pop_column("figures")

        names = pop_column("parameter")
        table = self._build_fit_keys(names) | {"parameter": _to_categorical(pc.list_flatten(names))}
        del names
        for name in NUMBER_COLUMNS:
            table[name] = pc.list_flatten(pop_column(name)).to_numpy().copy()
        fill_wald_limits(table, levels)
        self.parameters = pd.DataFrame(table, copy=False)
        measures = pc.struct_field(pc.list_flatten(self._scores), "measure")
        if pc.any(pc.equal(measures, RANK_SCORES[0])).as_py():
            scores = self.scores
            is_rank = scores["measure"].isin(RANK_SCORES)
            self.scores = scores[~is_rank].reset_index(drop=True)
            ranks = compute_rank_columns(self.parameters, scores[is_rank])
            self.parameters = self.parameters.assign(**ranks)

    @cached_property
    def scores(self) -> pd.DataFrame:
        table, entries = self._build_fit_keys(self._scores), pc.list_flatten(self._scores)
        for name in ("parameter", "measure"):
            table[name] = _to_categorical(pc.struct_field(entries, name))
        return pd.DataFrame(table | {"value": pc.struct_field(entries, "value").to_numpy()})

    @cached_property
    def statistics(self) -> pd.DataFrame:
        entry_type = pa.list_(pa.struct({"key": pa.string(), "value": pa.float64()}))
        statistics = self._statistics.cast(entry_type)
        entries, rows = pc.list_flatten(statistics), _compute_parent_indices(statistics)
        names = _to_categorical(pc.struct_field(entries, "key"))
        values = np.full((len(statistics), len(names.categories)), np.nan)
        values[rows, names.codes] = pc.struct_field(entries, "value").to_numpy()
        return pd.DataFrame(values, columns=names.categories.tolist())

    def _build_fit_keys(self, lists: pa.ChunkedArray) -> dict[str, Any]:
        """Return the keys of the fit to which each entry of the list column `lists` belongs."""
        fit, names = _compute_parent_indices(lists), ("cell", "replication", "estimator", "status")
        return {name: self.fits[name].values.take(fit) for name in names} | {"fit": fit}


def _select_fits(
    columns: dict[str, Any], planned_jobs: pd.DataFrame, jobs: list[str]
) -> pd.DataFrame:
    """Return the keys of the planned fits, and their `row` in `columns`, without duplicates."""
    job = pc.index_in(columns["job"], pa.array(jobs, pa.string())).to_numpy()
    fits = pd.DataFrame({"job": job, "replication": columns["replication"].to_numpy()})
    fits = fits.take(order_by_precedence(columns["status"])).drop_duplicates()
    planned_jobs = planned_jobs.assign(job=pd.Index(jobs).get_indexer(planned_jobs["job"]))
    fits = fits.assign(row=fits.index).merge(planned_jobs, on="job")
    key_columns = ["cell", "replication", "estimator"]
    fits = fits.loc[fits["replication"] <= fits["replication_count"], [*key_columns, "row"]]
    # Several jobs can have rows of one estimator.
    if planned_jobs.duplicated(["cell", "estimator"]).any():
        fits = fits.drop_duplicates(key_columns)
    return fits.sort_values(key_columns, ignore_index=True).astype({"replication": np.int64})


def _compute_parent_indices(lists: pa.ChunkedArray) -> Any:
    lengths = pc.list_value_length(lists).to_numpy().astype(int)
    return np.repeat(np.arange(len(lists), dtype=np.int32), lengths)


def _to_categorical(text: pa.ChunkedArray) -> pd.Categorical:
    """Convert `text`, with its categories in order of first appearance."""
    encoded = text.dictionary_encode().combine_chunks()
    return pd.Categorical.from_codes(encoded.indices.to_numpy(), encoded.dictionary.to_pylist())
