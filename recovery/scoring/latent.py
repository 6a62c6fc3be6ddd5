"""Scoring predictions of latent values, such as random effects, against the true values."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recovery.contracts import RecoveryError
from recovery.contracts.validation import format_list, suggest_option
from recovery.measures import Array
from recovery.scoring.scores import Score
from recovery.scoring.units import UnitIndex


class TrueLatent:
    """The true values `latent` of a sample's `data`, under the names that `rename` gives them."""

    def __init__(self, latent: Any, data: Any, rename: Mapping[str, str]) -> None:
        columns = _read_columns(latent, rename)
        self._units = UnitIndex(next(iter(columns.values())), data)
        self._values = {name: self._read_values(column, name) for name, column in columns.items()}
        for name, values in self._values.items():
            if not (len(values) and np.isfinite(values).all()):
                raise RecoveryError(
                    f"latent must give every unit a finite true value, but {name} has "
                    f"{np.isfinite(values).sum()} for {len(values)} units."
                )

    def score_predictions(self, predictions: Any, rename: Mapping[str, str]) -> list[Score]:
        """Score `predictions` over the units that have one, and give the proportion of those."""
        columns, scores = _read_columns(predictions, rename), []
        if unknown_names := [name for name in columns if name not in self._values]:
            hint = suggest_option(unknown_names[0], self._values)
            warnings.warn(
                f"No true latent values for {format_list(unknown_names)}. {hint}", stacklevel=1
            )
        for name, truth in self._values.items():
            predicted = (
                self._read_values(columns[name], name) if name in columns else truth + np.nan
            )
            has_prediction = ~np.isnan(predicted)
            values: dict[str, Any] = {"predicted_share": has_prediction.mean()}
            if has_prediction.any():
                predicted, truth = predicted[has_prediction], truth[has_prediction]
                errors = predicted - truth
                values["prediction_bias"] = errors.mean()
                values["prediction_mse"] = errors @ errors / len(errors)
                values["prediction_correlation"] = _compute_correlation(predicted, truth)
            scores += [(f"latent={name}", key, float(value)) for key, value in values.items()]
        return scores

    def _read_values(self, column: Any, name: str) -> Array:
        aligned_column = self._units.align_rows(column, f"latent {name}")
        try:
            values = np.array(aligned_column, float)
        except TypeError, ValueError:
            values = np.empty(())
        if values.ndim != 1 or np.isinf(values).any():
            raise RecoveryError(
                f"latent {name} must be one finite number, or NaN, for each unit, not "
                f"{list(column)!r:.80}."
            )
        return values


def extract_random_effects(result: Any) -> Any:
    """Return the random effects of `result`, a built-in or statsmodels fit, or else None."""
    try:
        effects = getattr(result, "random_effects", None)
    except ValueError:  # MixedLM raises it for a singular covariance matrix.
        return None
    if isinstance(effects, pd.DataFrame) and effects.empty:
        return None
    return pd.DataFrame.from_dict(effects, "index") if isinstance(effects, dict) else effects


def _read_columns(latent: Any, rename: Mapping[str, str]) -> dict[str, Any]:
    items = list(latent.items()) if isinstance(latent, Mapping | pd.DataFrame) else []
    columns = {rename.get(str(name), str(name)): column for name, column in items}
    if not items or len(columns) < len(items) or any(np.ndim(x) != 1 for x in columns.values()):
        raise RecoveryError(
            "latent must be a DataFrame or a mapping with one column for each variable, as in "
            f"{{'ability': values}}, not {latent!r:.80}."
        )
    return columns


def _compute_correlation(first: Array, second: Array) -> float:
    first, second = first - first.mean(), second - second.mean()
    norm_product = math.sqrt((first @ first) * (second @ second))
    return first @ second / norm_product if norm_product else math.nan
