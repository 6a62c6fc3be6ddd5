"""The base of every simulator: a model at one point, whose parameters can be set by name."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from recovery.contracts import ModelError, Sample
from recovery.contracts.settings import FiniteFloat
from recovery.contracts.validation import convert_setting, format_list, suggest_option
from recovery.estimators.core.inversion import ParameterInverter
from recovery.estimators.core.likelihood import Array, Likelihood, Parameter, Role, linearise

if TYPE_CHECKING:
    from recovery.estimators.formula.subjects import SubjectSampler

_SMOOTH_ROLES = Role.SMOOTH_COEFFICIENT, Role.SMOOTH_VARIANCE
#: Parameters that mean something else in each data set. The truth of a smooth is its curve.
_DATA_DEPENDENT_ROLES = Role.LINK_COEFFICIENT, *_SMOOTH_ROLES
_SHAPE_ROLES = Role.EFFECT_SHAPE, Role.NOISE_SHAPE
_MAX_LISTED_NAMES = 300


class ModelSimulator(ABC):
    """Draws from `likelihood` at `theta`, where it reports `values`.

    The parameters `averaged_names` are means over a data set's covariates, so they cannot be set.
    """

    #: The names of true curves, which are set by an expression.
    curve_names: Collection[str] = ()

    def __init__(
        self,
        likelihood: Likelihood,
        theta: Array,
        values: Array,
        subjects: SubjectSampler,
        averaged_names: Collection[str],
    ) -> None:
        self._likelihood, self._subjects = likelihood, subjects
        self._parameters, self._averaged_names = likelihood.parameters, averaged_names
        self._theta, self._values, self._truth = theta, values, self._select_truth(values)
        self._indices = {
            parameter.name: index
            for index, parameter in enumerate(self._parameters)
            if parameter.role not in _SMOOTH_ROLES and parameter.name not in averaged_names
        }
        self._inverter: ParameterInverter | None = None
        #: The values that define the model, or None if a fit does.
        self._specified: dict[int, float] | None = None

    def draw(self, rng: np.random.Generator, n: int | None = None) -> Sample:
        """Draw data for `n` subjects sampled from the table's, or by default for just those."""
        return self.draw_outcomes(self._subjects.sample(n, rng), rng)

    @abstractmethod
    def draw_outcomes(self, table: pd.DataFrame, rng: np.random.Generator) -> Sample:
        """Write outcomes into `table`, which has the covariates. Missing outcomes stay missing."""

    def specify_parameters(self, parameters: Mapping[str, Any]) -> Self:
        """Return the simulator that `parameters` define. They must determine every parameter."""
        specified = self._convert_values(parameters)
        candidates, inverter = [*specified, *self._list_by_priority()], self._get_inverter()
        # The variances of a shape determine only the square of its skew.
        skews = inverter.select_independent(k for k in candidates if _is_skew(self._parameters[k]))
        required = sorted({*skews, *inverter.select_independent([*specified, *skews, *candidates])})
        names = [*(self._parameters[index].name for index in required), *self.curve_names]
        self._require_names(names, parameters)
        simulator = copy.copy(self)
        simulator._specified = {}
        simulator = simulator.replace_parameters(parameters)
        if np.isfinite(simulator._values).all():  # An undefined value needs no definition.
            is_free = simulator._get_inverter().find_undetermined(simulator._theta, list(specified))
            self._require_names([x for x, k in self._indices.items() if is_free[k]], parameters)
        return simulator

    def replace_parameters(self, parameters: Mapping[str, Any]) -> Self:
        """Return a simulator with new values of `parameters`, and the others unchanged.

        Those that the new values determine follow, as a covariance follows its variances.
        """
        inverter, required = self._get_inverter(), self._convert_values(parameters)
        simulator, previous, retained = copy.copy(self), None, {}
        if self._specified is not None:
            simulator._specified = required = dict(sorted((self._specified | required).items()))
        else:
            previous = linearise(self._likelihood, self._theta)[0]
            # A shape at its Gaussian limit is reported with var[V] = 0, and no skew.
            previous = np.where(
                [x.role in _SHAPE_ROLES for x in self._parameters], self._values, previous
            )
            is_retained = np.isfinite(previous) | list(map(_is_skew, self._parameters))
            indices = filter(is_retained.__getitem__, self._list_by_priority())
            retained = {index: float(np.nan_to_num(previous[index])) for index in indices}
        targets = required | {k: value for k, value in retained.items() if k not in required}
        targets, limits = self._resolve_boundaries(targets, required)
        independent = inverter.select_independent(targets)
        inverter, theta = inverter.solve(self._theta, {k: targets[k] for k in independent})
        simulator._inverter, simulator._likelihood = inverter, inverter.likelihood
        simulator._validate_redundant_values(
            theta, (required.keys() & targets.keys()).difference(independent), targets
        )
        theta = inverter.project_to_boundaries(theta)
        values = inverter.compute_values(theta)
        if previous is not None:  # A fit reports a diverging value as its limit.
            is_unchanged = np.isclose(values, previous, 1e-9, 0, equal_nan=True)
            values = np.where(is_unchanged, self._values, values)
        for index, value in required.items():
            values[index] = value if math.isfinite(values[index]) else math.nan
        values[list(limits)] = list(limits.values())
        simulator._theta, simulator._values = theta, values
        simulator._truth = self._select_truth(values)
        simulator._update_model({x: parameters[x] for x in self.curve_names if x in parameters})
        return simulator

    @abstractmethod
    def _update_model(self, curves: Mapping[str, Any]) -> None:
        """Rebuild what depends on `_likelihood` and `_theta`, and replace the true `curves`."""

    def _resolve_boundaries(
        self, targets: dict[int, float], required: Collection[int]
    ) -> tuple[dict[int, float], dict[int, float]]:
        """Return `targets` without what a zero variance leaves undefined, and the limits to report.

        A shape with var[V] = 0 is Gaussian. It is solved with var[V] = 1 and no skew, which gives
        the same covariance, and the simulator ignores it because nu is reported as infinite.
        """
        targets, limits = dict(targets), {}
        for index, parameter in enumerate(self._parameters):
            if parameter.kind in ("correlation", "covariance") and any(
                targets.get(variance) == 0 for variance in parameter.variances
            ):
                limits[index] = math.nan if parameter.kind == "correlation" else 0.0
                if parameter.kind == "correlation" or index not in required or not targets[index]:
                    targets.pop(index, None)
        for role in _SHAPE_ROLES:
            indices = [k for k, parameter in enumerate(self._parameters) if parameter.role is role]
            if not indices:
                continue
            variance, nu, *others = indices
            if targets.get(variance) == 0 and nu not in required:
                targets.pop(nu, None)
                skews = [k for k in others if k in targets and _is_skew(self._parameters[k])]
                targets |= {variance: 1.0} | dict.fromkeys(skews, 0.0)
                limits |= {variance: 0.0, nu: math.inf} | dict.fromkeys(others, math.nan)
        return targets, limits

    def _select_truth(self, values: Array) -> dict[str, float]:
        return {
            parameter.name: value
            for parameter, value in zip(self._parameters, values.tolist(), strict=True)
            if math.isfinite(value) and parameter.role not in _DATA_DEPENDENT_ROLES
        }

    def _get_inverter(self) -> ParameterInverter:
        self._inverter = self._inverter or ParameterInverter(self._likelihood, self._theta)
        return self._inverter

    def _list_by_priority(self) -> list[int]:
        """Covariances are last, so that a correlation is retained when a variance changes."""
        indices = self._indices.values()
        return sorted(indices, key=lambda index: self._parameters[index].kind == "covariance")

    def _require_names(self, names: list[str], parameters: Mapping[str, Any]) -> None:
        if missing := [name for name in names if name not in parameters]:
            raise ModelError(
                f"parameters lacks {format_list(missing, _MAX_LISTED_NAMES)}. "
                + self._describe_names()
            )

    def _describe_names(self) -> str:
        names = format_list([*self._indices, *self.curve_names], _MAX_LISTED_NAMES)
        return f"The model's parameters are: {names}."

    def _convert_values(self, parameters: Mapping[str, Any]) -> dict[int, float]:
        """Return the validated numbers among `parameters`, by ascending index."""
        values = {}
        for name, raw_value in parameters.items():
            if name in self.curve_names:
                continue
            if name in self._averaged_names:
                raise ModelError(
                    f"parameters.{name} cannot be set, because it is a mean over each data set's "
                    f"covariates. Set the logits instead. {self._describe_names()}"
                )
            if name not in self._indices:
                hint = suggest_option(name, [*self._indices, *self.curve_names])
                hint = f"{hint} " if hint.startswith("Did") else ""
                raise ModelError(f"Unknown parameter {name!r}. {hint}{self._describe_names()}")
            value = convert_setting(raw_value, FiniteFloat, f"parameters.{name}")
            minimum, maximum = self._parameters[self._indices[name]].range
            if not minimum <= value <= maximum:
                expected = f"from {minimum:g} to {maximum:g}" if maximum == 1 else "at least 0"
                raise ModelError(f"parameters.{name} must be {expected}, not {value:g}.")
            values[self._indices[name]] = value
        return dict(sorted(values.items()))

    def _validate_redundant_values(
        self, theta: Array, indices: Collection[int], expected: Mapping[int, float]
    ) -> None:
        implied = self._get_inverter().compute_values(theta) if indices else np.empty(0)
        for index in sorted(indices):
            if math.isfinite(implied[index]) and not math.isclose(
                implied[index], expected[index], rel_tol=1e-6
            ):
                raise ModelError(
                    f"parameters.{self._parameters[index].name} is {expected[index]:.9g}, but the "
                    f"model and the other parameters imply {implied[index]:.9g}. Leave it out, or "
                    "correct the others."
                )


def _is_skew(parameter: Parameter) -> bool:
    return parameter.role in _SHAPE_ROLES and parameter.kind == "real"
