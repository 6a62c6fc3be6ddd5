"""`fit`: one estimator on one data set."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recovery.contracts import RecoveryError, StudyError
from recovery.contracts.labels import is_numeric_text
from recovery.execution.components import copy_data
from recovery.execution.object_configs import ObjectConverter, is_config_value
from recovery.execution.object_registry import activate_objects
from recovery.execution.provenance.user_code import UserCode
from recovery.execution.targets import Target, format_traceback, resolve_target
from recovery.io.data_files import read_table
from recovery.scoring.ambiguous_labels import require_unambiguous_result
from recovery.study.composition import Composer, resolve_interpolations
from recovery.study.schema import Component
from recovery.study.source import ConfigLike, locate_config


def fit(data: Any, model: ConfigLike | Callable[..., Any] | object) -> Any:
    """Fit `model` to `data`, a data file, a DataFrame or any other data, and return its result.

    `model` is a model instance, a function of the data, or an estimator config: a YAML file, a
    packaged estimator's name, or a mapping.
    """
    if not is_config_value(model):
        name = getattr(model, "__name__", type(model).__name__)
        return _fit_target(data, Target(name, model, "fit"), {}, "model")
    converter = ObjectConverter()
    source = locate_config(converter.convert_config(model, "estimator"), "estimator")
    component = Component.from_config(
        resolve_interpolations(Composer(source).compose({})), source.name
    )
    with UserCode(source.directories) as user_code, activate_objects(converter.objects):
        resolved_target = resolve_target(component.target, user_code.directories)
        target = Target(component.target, resolved_target, "fit")
        return _fit_target(data, target, component.settings, component.path)


def _fit_target(data: Any, target: Target, settings: dict[str, Any], path: str) -> Any:
    """Return the result of `target` for `data`. `path` locates `settings` in messages."""
    target.validate_settings(settings, path, ())

    def fit_data(values: Any) -> Any:
        estimator = target.build(settings, path)
        arguments = {"rng": np.random.default_rng(1), "confidence_level": 0.95}
        values_copy = copy_data(values)
        try:
            return estimator(
                values_copy, **{name: arguments[name] for name in target.injected_arguments}
            )
        except RecoveryError:
            raise
        except Exception as error:
            hint = _describe_text_in_numbers(values) if isinstance(values, pd.DataFrame) else ""
            raise StudyError(
                f"{target.name} failed on these data.{hint}\n{format_traceback(error)}"
            ) from error

    if not isinstance(data, str | os.PathLike):
        return fit_data(data)
    table = read_table(Path(data))
    result = fit_data(table)
    if not hasattr(result, "simulator"):  # The built-in models check their own labels.
        require_unambiguous_result(result, fit_data, table, Path(data))
    return result


def _describe_text_in_numbers(table: pd.DataFrame) -> str:
    """Describe the first text column of `table` that is mostly numeric, if there is one."""
    for name, column in table.items():
        if pd.api.types.infer_dtype(column) != "string":
            continue
        labels = column.dropna().unique().tolist()
        words = [label for label in labels if not is_numeric_text(label)]
        if 2 * len(words) < len(labels):
            return f" The column {name!r} is text, not numbers: it has {(words or labels)[0]!r}."
    return ""
