"""Calling the functions that a study's `measures` names, on the stored fits."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list, suggest_option
from recovery.execution.provenance.user_code import UserCode
from recovery.execution.targets import format_traceback, resolve_target
from recovery.measures import Array
from recovery.measures.user_functions import INPUT_NAMES, UserMeasureValue, evaluate_user_measure
from recovery.results.results import Results
from recovery.study.measures import select_function_measures
from recovery.study.source import Config


class _MeasureFunction(NamedTuple):
    """A `function` with its settings bound. It takes the arrays `input_names`."""

    function: Callable[..., Any]
    input_names: list[str]
    takes_parameter: bool


class UserMeasures:
    """The functions among the `entries` of a study's `measures`, imported through `user_code`.

    They are validated on construction, so that a mistake is reported before any fit runs.
    """

    def __init__(self, entries: dict[str, Config], user_code: UserCode) -> None:
        self._entries, self._user_code = select_function_measures(entries), user_code
        if self._entries:
            with user_code:
                self._resolve_functions()

    def store_values(self, results: Results) -> None:
        """Evaluate the functions on `results`, and add their values to its store."""
        if not self._entries:
            return
        with self._user_code, np.errstate(all="ignore"):
            functions = self._resolve_functions()
            input_names = {name: function.input_names for name, function in functions.items()}
            results.custom_measures.store_values(input_names, partial(_evaluate, functions))

    def _resolve_functions(self) -> dict[str, _MeasureFunction]:
        functions = {}
        for name, entry in self._entries.items():
            settings = dict(entry)
            function = resolve_target(settings.pop("_target_"), self._user_code.directories)
            functions[name] = _bind_settings(function, settings, f"measures.{name}")
        return functions


def _bind_settings(function: Any, settings: Config, path: str) -> _MeasureFunction:
    """Return `function` with the `settings` at `path`, or raise `StudyError` if they mismatch."""
    try:
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    except TypeError, ValueError:
        raise StudyError(f"{path}._target_ must name a Python function.") from None
    supplied_names = (*INPUT_NAMES, "parameter")
    setting_names = [name for name in parameters if name not in supplied_names]
    if unknown := [key for key in settings if key not in setting_names]:
        raise StudyError(
            f"Unknown key {path}.{unknown[0]}. {suggest_option(unknown[0], setting_names)}"
        )
    input_names = [name for name in parameters if name in INPUT_NAMES]
    missing = [
        name
        for name in setting_names
        if name not in settings and parameters[name].default is inspect.Parameter.empty
    ]
    if missing or not input_names:
        problem = f"has the unknown argument {missing[0]!r}" if missing else "takes no array"
        raise StudyError(
            f"The function of {path} {problem}. Name its arguments from: "
            f"{format_list(supplied_names)}. Give any other argument as a key of {path}."
        )
    return _MeasureFunction(partial(function, **settings), input_names, "parameter" in parameters)


def _evaluate(
    functions: dict[str, _MeasureFunction], name: str, parameter: str, inputs: dict[str, Array]
) -> UserMeasureValue | None:
    function, _, takes_parameter = functions[name]
    if takes_parameter:
        function = partial(function, parameter=parameter)
    try:
        return evaluate_user_measure(function, inputs)
    except Exception as error:
        details = str(error) if isinstance(error, StudyError) else format_traceback(error)
        raise StudyError(
            f"measures.{name} failed for {parameter}. The fits are saved, so correct it and run "
            f"again.\n{details}"
        ) from error
