"""The subset of a study's results that one figure or table shows, and its display names."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from recovery.contracts import USABLE_STATUSES, StudyError
from recovery.contracts.validation import suggest_option, validate_keys
from recovery.formatting.names import parse_display_names, shorten_keys
from recovery.measures import ReplicationEstimates, compute_monte_carlo_limits, validate_measure
from recovery.results.options import SummaryKeywords, SummaryOptions
from recovery.results.results import Results, load
from recovery.results.summary import select_p_values
from recovery.study.scope import NameSelection, Scope, to_list, validate_swept_key

ResultsLike = Results | str | os.PathLike[str]


class SelectionOptions(SummaryKeywords, total=False):
    estimator: NameSelection
    parameter: NameSelection
    where: Mapping[str, Any] | None
    names: Mapping[str, Any] | None
    common: bool


class ResultSelection:
    """The subset of the results `source` that `options` selects.

    `options` may have `extra_keys` besides the keys of `SelectionOptions`. The attribute
    `varying_keys` lists the swept keys that vary among the selected cells.
    """

    def __init__(
        self, source: ResultsLike, options: Mapping[str, Any], extra_keys: Sequence[str] = ()
    ) -> None:
        validate_keys(
            "options", options, [*SelectionOptions.__annotations__, *extra_keys], StudyError
        )
        self.results = results = source if isinstance(source, Results) else load(source)
        self.scope, self.common = Scope.from_entry(options), bool(options.get("common"))
        self.scope.validate_names(results)
        self.summary_keywords = cast(
            SummaryKeywords,
            {x: options[x] for x in SummaryKeywords.__annotations__ if x in options},
        )
        self._alpha = SummaryOptions(**self.summary_keywords).alpha
        self._display_names = parse_display_names(results.manifest["names"]) | parse_display_names(
            options.get("names")
        )
        self.cell_labels: list[dict[str, Any]] = [
            cell["labels"] for cell in results.manifest["cells"]
        ]
        self._short_keys = dict(
            zip(results.cells.columns, shorten_keys(results.cells), strict=True)
        )
        self.cells = self.scope.select_cells(results)
        self.varying_keys = [key for key in self._short_keys if len(self.list_values(key)) > 1]
        for key in self.varying_keys:
            self._require_distinct_names(self.list_values(key), f"values of {key}")
        self._require_distinct_names(results.estimators, "estimators")

    def get_display_name(self, raw_name: Any) -> str:
        return self._display_names.get(str(raw_name), str(raw_name))

    def get_key_name(self, key: str) -> str:
        return self._display_names.get(key, self._short_keys[key])

    def get_measure_name(self, measure: str) -> str:
        return self._display_names.get(measure, self.results.definitions[measure].label)

    def list_values(self, key: str) -> list[Any]:
        """Return the values of the swept `key`, sorted if numeric and else in the study's order."""
        validate_swept_key(key, self._short_keys)
        values = list(dict.fromkeys(self.cell_labels[cell][key] for cell in self.cells))
        return sorted(values) if all(type(x) in (int, float) for x in values) else values

    def list_ideal_values(self, measure: str) -> list[float]:
        ideal = self.results.definitions[measure].ideal
        levels = sorted(set(self.results.levels[self.cells].tolist()))
        if ideal == "alpha":
            return [self._alpha] if self._alpha else [round(1 - x, 12) for x in reversed(levels)]
        if isinstance(ideal, str):
            return levels
        return [] if ideal is None else [ideal]

    def select_measures(self, names: NameSelection) -> pd.DataFrame:
        """Return the summary rows of the measures `names`, with Monte Carlo `lower` and `upper`."""
        summary = self.results.compute_full_summary(common=self.common, **self.summary_keywords)
        definitions, parts = self.results.definitions, []
        for measure in (validate_measure(x, definitions) for x in to_list(names) or [None]):
            rows = summary[(summary["measure"] == measure) & summary["value"].notna()]
            rows = self._filter_rows(rows, f"value of {measure}").astype(
                {"value": float, "mcse": float, "n_used": int}
            )
            lower, upper = compute_monte_carlo_limits(rows, definitions[measure])
            parts.append(rows.assign(lower=lower, upper=upper))
        return pd.concat(parts, ignore_index=True)

    def select_estimates(self) -> pd.DataFrame:
        """Return the `Results.estimate_rows` of usable fits, with NaN for unusable values."""
        replications = self._build_replications()
        usable_values = {
            name: getattr(replications, name) for name in ("estimate", "se", "lower", "upper")
        }
        rows = self.results.estimate_rows.assign(**usable_values)
        rows = rows[
            rows["status"].isin(USABLE_STATUSES)
            & (rows["estimate"].notna() | replications.has_interval)
        ]
        return self._filter_rows(rows, "estimate")

    def select_p_values(self) -> pd.DataFrame:
        """Return the `Results.estimate_rows` that have a `p_value`, and whether each `is_null`."""
        replications, rows = self._build_replications(), self.results.estimate_rows
        p_value = select_p_values(rows, replications, self.results.levels)
        rows = rows.assign(p_value=p_value, is_null=replications.is_null)
        return self._filter_rows(rows[~np.isnan(p_value)], "p-value")

    def select_ranks(self) -> pd.DataFrame:
        """Return the `Results.estimate_rows` that have a usable `rank_fraction`."""
        ranks = self._build_replications().rank_fraction
        if ranks is None:
            raise StudyError("No fit has ranks. Return Estimates(draws=...) from an estimator.")
        return self._filter_rows(self.results.estimate_rows[~np.isnan(ranks)], "rank")

    def list_estimators(self, rows: pd.DataFrame) -> list[str]:
        present_names = set(rows["estimator"].unique())
        return [
            name
            for name in self.scope.estimators or self.results.estimators
            if name in present_names
        ]

    def list_parameters(self, rows: pd.DataFrame) -> list[str]:
        return self.scope.select_parameters(rows["parameter"].unique().tolist())

    def _build_replications(self) -> ReplicationEstimates:
        keywords = self.summary_keywords
        return self.results.build_replication_estimates(common=self.common, **keywords)[0]

    def _require_distinct_names(self, values: Sequence[Any], description: str) -> None:
        names = [self.get_display_name(value) for value in dict.fromkeys(map(str, values))]
        if len(set(names)) < len(names):
            raise StudyError(
                f"names gives two {description} one name, {max(names, key=names.count)!r}. Give "
                "them distinct names."
            )

    def _filter_rows(self, rows: pd.DataFrame, quantity: str) -> pd.DataFrame:
        """Return the `rows` in scope: by default the highlighted parameters, if there are any.

        `quantity` names the content of `rows` in error messages.
        """
        available_names = rows["parameter"].unique().tolist()
        rows = self.scope.filter_rows(rows, self.results)
        if patterns := self.scope.find_unmatched_patterns(rows["parameter"].unique().tolist()):
            hint = suggest_option(patterns[0], available_names)
            raise StudyError(f"{patterns[0]!r} has no {quantity} to show. {hint}")
        if rows.empty:
            raise StudyError(
                f"No parameter has any {quantity} to show. Choose another, or select more results."
            )
        is_highlighted = rows["parameter"].isin(self.results.manifest["highlight"])
        return rows[is_highlighted] if is_highlighted.any() and not self.scope.parameters else rows
