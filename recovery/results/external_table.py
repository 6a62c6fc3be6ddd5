"""Reading and validating a user's table of estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recovery.contracts import STATUSES, DataError
from recovery.contracts.labels import find_duplicate_spelling, is_numeric_text, normalise_label
from recovery.contracts.validation import format_list, suggest_option
from recovery.results.codes import combine_codes

type TruthLike = float | str | Mapping[Any, float | None] | None


class EstimateColumns:
    """Reads the columns of `data`, with errors that name the column and the row.

    A column in `used_columns` is never chosen as a default.
    """

    def __init__(self, data: pd.DataFrame) -> None:
        if data.empty:
            raise DataError("The table has no rows. Give one row for each estimate.")
        self.data = data
        self.used_columns: set[Any] = set()

    def list_matches(self, name: str) -> list[Any]:
        """Return the columns called `name`, or else those that differ only in case or padding."""
        exact = [column for column in self.data.columns if column == name]
        normalised_name = str(name).strip().casefold()
        return exact or [
            column
            for column in self.data.columns
            if str(column).strip().casefold() == normalised_name
        ]

    def find_column(self, name: str) -> Any:
        matches = self.list_matches(name)
        if len(matches) > 1:
            raise DataError(f"The table has several columns named {name!r}. Rename all but one.")
        if not matches:
            raise DataError(
                f"The table has no column {name!r}. {suggest_option(name, self.data.columns)}"
            )
        return matches[0]

    def find_optional_column(self, name: str | None, *defaults: str) -> Any:
        """Return the column `name`, or else the first unused column among `defaults`, or None."""
        if name is not None:
            return self.find_column(name)
        candidates = (
            self.find_column(default) for default in defaults if self.list_matches(default)
        )
        return next((column for column in candidates if column not in self.used_columns), None)

    def read_numbers(self, name: Any) -> Any:
        if name is None:
            return np.full(len(self.data), np.nan)
        column = self.data[name]
        try:
            return column.to_numpy(float, na_value=np.nan)
        except TypeError, ValueError:
            is_invalid = column.notna() & pd.to_numeric(column, errors="coerce").isna()
            is_word = is_invalid & ~column.astype(str).map(
                is_numeric_text, na_action="ignore"
            ).astype(bool)
            row = int(np.argmax(is_word if is_word.any() else is_invalid))
            raise DataError(
                f"The column {name!r} must hold numbers, but row {row + 1} has "
                f"{column.iloc[row]!r}. Correct it, or leave it empty if it is missing."
            ) from None

    def read_truth(self, truth: TruthLike, parameters: pd.Categorical) -> Any:
        """Return the column `truth`, the number `truth`, or its entry for each of `parameters`."""
        if isinstance(truth, Mapping):
            values = [_get_named_truth(truth, name) for name in parameters.categories]
            return np.array(values)[parameters.codes]
        if truth is None or (isinstance(truth, str) and self.list_matches(truth)):
            return self.read_numbers(self.find_optional_column(truth, "truth"))
        try:
            return float(truth)
        except TypeError, ValueError:
            return self.find_column(str(truth))

    def encode_column(self, name: Any, keep_missing: bool = False) -> tuple[Any, Any]:
        """Return each row's integer code in the column `name`, and the sorted distinct values."""
        codes, levels = pd.factorize(self.data[name], sort=True, use_na_sentinel=not keep_missing)
        if (codes < 0).any():
            raise DataError(f"Row {codes.argmin() + 1} has no {name!r}. Fill it in, or remove it.")
        return codes, levels

    def require_one_spelling(self, name: Any) -> None:
        if pair := find_duplicate_spelling(
            x for x in self.data[name].unique().tolist() if isinstance(x, str)
        ):
            raise DataError(
                f"The column {name!r} has {pair[0]!r} and {pair[1]!r}, which differ only in case "
                "or spacing. Spell them alike, or give them clearly different names."
            )

    def read_names(self, name: Any, default: str) -> pd.Categorical:
        if name is None:
            return pd.Categorical.from_codes(np.zeros(len(self.data), int), [default])
        codes, levels = self.encode_column(name)
        return pd.Categorical.from_codes(codes, [str(level) for level in levels])

    def read_combined_names(self, names: list[Any], default: str) -> pd.Categorical:
        """Return each row's values of the columns `names`, joined by commas."""
        if len(names) < 2:
            return self.read_names(names[0] if names else None, default)
        for name in names:
            self.encode_column(name)  # It refuses a missing value.
        codes, labels = self.read_cells(names)
        combined = [", ".join(map(str, row)) for row in labels.itertuples(index=False)]
        if len(set(combined)) < len(combined):
            raise DataError(
                f"The columns {format_list(names)} give two methods the name "
                f"{max(combined, key=combined.count)!r}. Remove the commas from their values."
            )
        return pd.Categorical.from_codes(codes, combined)

    def read_cells(self, keys: list[Any]) -> tuple[Any, pd.DataFrame]:
        """Return each row's cell index, and each cell's values of the columns `keys`."""
        cell = np.zeros(len(self.data), np.int64)
        for key in keys:
            cell, _ = combine_codes(cell, self.encode_column(key, keep_missing=True)[0])
        first_rows = pd.Series(cell).drop_duplicates().sort_values().index
        return cell, self.data[keys].iloc[first_rows].reset_index(drop=True)

    def read_statuses(self, name: Any) -> pd.Categorical:
        raw_statuses = self.read_names(name, "ok")
        normalised_statuses = [status.strip().casefold() for status in raw_statuses.categories]
        if unknown_statuses := [status for status in normalised_statuses if status not in STATUSES]:
            raise DataError(
                f"The column {name!r} has the status {unknown_statuses[0]!r}. Recode it to one of "
                f"{format_list(STATUSES)}, or rename the column if it means something else."
            )
        codes = np.array([STATUSES.index(status) for status in normalised_statuses])[
            raw_statuses.codes
        ]
        return pd.Categorical.from_codes(codes, STATUSES)


def _get_named_truth(truth: Mapping[Any, Any], parameter: str) -> float:
    values = {str(name): value for name, value in truth.items()}
    if parameter not in values:
        raise DataError(
            f"truth has no value for the parameter {parameter!r}. Add one, or None if it has no "
            f"truth. It has: {format_list(values)}."
        )
    try:
        return np.nan if values[parameter] is None else float(values[parameter])
    except TypeError, ValueError:
        raise DataError(
            f"The truth of {parameter!r} must be a number, not {values[parameter]!r}."
        ) from None


def validate_estimates(table: pd.DataFrame, *, is_paired: bool) -> None:
    """Raise `DataError` for the first invalid row. With `is_paired`, replications are unique."""
    _require_distinct_parameters(table, is_paired)
    if table["lower"].isna().all() != table["upper"].isna().all():
        raise DataError("Only one limit is given. Name both the lower and the upper column.")
    violations = {
        "a negative standard error, {se:g}": table["se"] < 0,
        "a lower limit above its upper, {lower:g} > {upper:g}": table["lower"] > table["upper"],
        "degrees of freedom of 0 or less, {df:g}": table["df"] <= 0,
        "a p-value outside 0 to 1, {p_value:g}": (table["p_value"] - 0.5).abs() > 0.5,
    }
    for template, is_violated in violations.items():
        if is_violated.any():
            index = is_violated.to_numpy().argmax()
            description = template.format_map(table.iloc[index])
            raise DataError(f"Row {index + 1} has {description}. Correct it.")
    if is_paired:
        keys, _ = combine_codes(table["cell"].to_numpy(), table["replication"].to_numpy())
        for name in ("estimator", "parameter"):
            keys, distinct_keys = combine_codes(keys, table[name].cat.codes.to_numpy())
        if len(distinct_keys) < len(keys):
            index = pd.Series(keys).duplicated().to_numpy().argmax()
            raise DataError(
                f"Row {index + 1} repeats a replication, that of row "
                f"{(keys == keys[index]).argmax() + 1}. Name the by, method or parameter column "
                "that differs."
            )


def _require_distinct_parameters(table: pd.DataFrame, is_paired: bool) -> None:
    """Raise `DataError` if one parameter's estimates are split between two spellings.

    sigma and Sigma are different parameters if a replication has both or, unless the table
    `is_paired` by replication, if they have equally many rows.
    """
    spellings: dict[str, list[str]] = {}
    for name in table["parameter"].cat.categories:
        spellings.setdefault(normalise_label(name), []).append(name)
    for names in (names for names in spellings.values() if len(names) > 1):
        rows = table[table["parameter"].isin(names)]
        for _, group in rows.groupby(["cell", "estimator"], observed=True):
            row_counts = group["parameter"].astype(str).value_counts()
            is_split = group["replication"].is_unique if is_paired else row_counts.nunique() > 1
            if len(row_counts) > 1 and is_split:
                raise DataError(
                    f"The parameters {row_counts.index[0]!r} and {row_counts.index[1]!r} differ "
                    "only in case or spacing. Spell them alike, or give them clearly different "
                    "names."
                )
