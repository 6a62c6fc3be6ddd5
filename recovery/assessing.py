"""`FromFit`, a generator whose truth is a model's fit. Studies and stores name this module."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from recovery.contracts import ModelError, Sample
from recovery.contracts.distributions import ParameterValues
from recovery.contracts.inputs import find_study_file
from recovery.contracts.validation import convert_setting
from recovery.io.data_files import read_table

type SubjectCount = Annotated[int, Meta(ge=2, le=10_000_000)]


class FromFit:
    """A generator of data like those in the file `data`, from the fit of `model` to them.

    `subjects` resamples them to that number. `model` is any whose fit has a `simulator`.
    `parameters` replace fitted values, each by a number or by a distribution to draw it from.
    """

    def __init__(
        self,
        data: str,
        model: Any,
        subjects: int | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(data, str | os.PathLike):
            raise ModelError(
                f"data must be the path of a data file, not a {type(data).__name__}. Save the "
                "table, for example with to_parquet."
            )
        subjects = convert_setting(subjects, SubjectCount | None, "subjects")
        self._files_, table = [data], read_table(find_study_file(data))
        fit: Any = model.fit(table) if hasattr(model, "fit") else None
        if not hasattr(fit, "simulator"):
            raise ModelError("Only a fit of one of recovery's own models can be simulated from.")
        if fit.status not in ("ok", "boundary"):
            raise ModelError(f"The fit to {data} cannot serve as a truth. {fit.message}")
        self._simulator, self._subjects = fit.simulator(table), subjects
        self._parameters = ParameterValues(parameters or {})
        if self._parameters.typical:
            self._simulator = self._simulator.replace_parameters(self._parameters.typical)

    def draw(self, rng: np.random.Generator) -> Sample:
        simulator = self._simulator
        if self._parameters.distributions:
            simulator = simulator.replace_parameters(self._parameters.draw(rng))
        return simulator.draw(rng, self._subjects)
