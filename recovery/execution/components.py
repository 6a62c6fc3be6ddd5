"""Generators and estimators that are built and called on their random streams."""

import copy
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from recovery.contracts import RecoveryError, StudyError
from recovery.execution.object_registry import activate_objects
from recovery.execution.random_state import RandomStates
from recovery.execution.streams import create_rng
from recovery.execution.targets import Role, Target, format_traceback, resolve_target
from recovery.execution.tasks import ComponentSpec, WorkerSetup
from recovery.scoring.fits import Truth, read_truth


class ComponentLoader:
    """Imports the targets of `setup`, whose user code must be installed."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.random_states = setup.user_code.random_states
        self.objects = cloudpickle.loads(setup.main_targets)
        namespace = {k.removeprefix("__main__."): x for k, x in self.objects.items()}
        self.random_states.register_namespace(namespace, "__main__")
        self._registered_modules = {"__main__"}

    def resolve(self, name: str) -> Any:
        """Return the target `name`."""
        target = self.objects[name] if name in self.objects else resolve_target(name)
        module_name = getattr(target, "__module__", None) or ""
        # The user's code can also be an installed package, which is imported as a library is.
        if module_name not in self._registered_modules and not module_name.startswith("recovery."):
            self._registered_modules.add(module_name)
            if module := sys.modules.get(module_name):
                self.random_states.register_namespace(vars(module), module_name)
        return target


class BuiltComponent:
    """The component `spec`, built on a stream of its own in case its constructor draws numbers."""

    role: Role

    def __init__(self, spec: ComponentSpec, loader: ComponentLoader) -> None:
        self.spec = spec
        self.random_states: RandomStates = loader.random_states
        target = loader.resolve(spec.target)
        self._target = Target(spec.target, target, self.role)
        self._module_name: str | None = getattr(target, "__module__", None)
        self.random_states.seed_for_construction(spec.seed, spec.stream)
        with activate_objects(loader.objects):
            self._function: Callable[..., Any] = self._target.build(spec.settings, spec.path)
        self._rngs = (
            [] if spec.is_builtin else self.random_states.find_instance_rngs(self._function)
        )

    def create_rng(self, replication: int) -> np.random.Generator:
        """Return the RNG that the component receives in `replication`."""
        return create_rng(self.spec.seed, self.spec.stream, replication)

    def reject_retained_rngs(self, repeat_call: Callable[[], object]) -> None:
        """Raise `StudyError` if the last call stored a new RNG that `repeat_call` advances."""
        if not (rngs := self.random_states.find_retained_rngs(self._function, self._rngs)):
            return
        with suppress(Exception, SystemExit):  # The first call's error has been recorded.
            repeat_call()
        if any(repr(held.get_state()) != repr(held.initial_state) for held in rngs):
            kind = "generator" if self.role == "draw" else "estimator"
            raise StudyError(
                f"The {kind} {self.spec.target} is not reproducible: it creates an RNG in one call "
                "and draws from it in later calls, so its results depend on the order of the "
                "replications. Draw from an argument rng, or create the RNG on import or in "
                "__init__."
            )

    def _seed(self, replication: int) -> None:
        spec = self.spec
        self.random_states.seed(spec.seed, spec.stream, replication, self._rngs, self._module_name)


class BuiltGenerator(BuiltComponent):
    role = "draw"

    def draw(
        self, replication: int, cell_label: str, rng: np.random.Generator | None = None
    ) -> tuple[Any, Truth]:
        """Return the data and the truth of `replication`. `cell_label` locates an error."""
        rng = rng or self.create_rng(replication)
        self._seed(replication)
        try:
            sample = (
                self._function(rng=rng) if self._target.takes_rng_keyword else self._function(rng)
            )
            truth = read_truth(sample, self.spec)
            return sample.data, truth
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, RecoveryError) else format_traceback(error)
            location = f" of {cell_label}" if cell_label else ""
            raise StudyError(
                f"The generator {self.spec.target} failed in replication {replication}{location}. "
                f"Nothing is redrawn, so correct it and run again.\n{cause}"
            ) from None


class BuiltEstimator(BuiltComponent):
    role = "fit"

    def fit(self, data: Any, replication: int) -> Any:
        """Return what the estimator returns for `data`, on its stream for `replication`."""
        self._seed(replication)
        arguments = {
            name: self.create_rng(replication) if name == "rng" else self.spec.level
            for name in self._target.injected_arguments
        }
        return self._function(data, **arguments)


def copy_data(data: Any) -> Any:
    """Return a copy of `data` that shares no mutable object with the generator or other copies."""
    if type(data) is np.ndarray and not data.dtype.hasobject:
        return data.copy("K")
    try:
        memo: dict[int, Any] = {}
        data_copy = copy.deepcopy(data, memo)
        if pandas := sys.modules.get("pandas"):  # Its deep copies share the objects in their cells.
            for table in [
                x for x in memo.values() if isinstance(x, pandas.Series | pandas.DataFrame)
            ]:
                _copy_object_cells(table, memo)
    except Exception as error:
        raise StudyError(
            f"The data cannot be copied for each estimator ({error}). Have the generator return "
            "arrays, tables, or containers of them."
        ) from None
    return data_copy


def _copy_object_cells(table: Any, memo: dict[int, Any]) -> None:
    if table.ndim == 1:
        if table.dtype == object:
            table.iloc[:] = copy.deepcopy(table.to_numpy(), memo)
        return
    for index, dtype in enumerate(table.dtypes.to_numpy()):
        if type(dtype) is np.dtypes.ObjectDType:
            column = table.iloc[:, index]
            values = copy.deepcopy(column.to_numpy(), memo)
            table.isetitem(index, type(column)(values, column.index, dtype))
