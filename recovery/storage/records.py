"""Finished fits, in the form in which workers send them to the store."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from recovery.scoring.record import FitRecord
from recovery.storage.inputs import Inputs, merge_inputs

#: The numbers that are recorded for each parameter of a fit.
NUMBER_COLUMNS = ("truth", "estimate", "se", "lower", "upper", "df", "p_value")
#: The fit statistic by which a baseline recognises a data set.
DATA_CHECKSUM = "data_sketch"
_MISSING_NUMBERS = (math.nan,) * (len(NUMBER_COLUMNS) - 1)
MAX_TEXT_LENGTH = 2000


class EnvironmentFailure(NamedTuple):
    """A fit that is not stored, because it lacked a package, a file, memory or disk space."""

    job: str
    replication: int
    message: str


@dataclass
class Records:
    """Finished fits, by column. `parameter_counts` splits `parameter` and `numbers` into fits.

    `tracebacks` has the first traceback of each job, and `inputs` the inputs of each job.
    """

    job: list[str] = field(default_factory=list)
    replication: list[int] = field(default_factory=list)
    status: list[str] = field(default_factory=list)
    message: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    figures: list[list[tuple[str, float]]] = field(default_factory=list)
    scores: list[list[tuple[str, str, float]]] = field(default_factory=list)
    parameter_counts: list[int] = field(default_factory=list)
    parameter: list[str] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    environment_failures: list[EnvironmentFailure] = field(default_factory=list)
    tracebacks: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, Inputs] = field(default_factory=dict)

    @property
    def attempt_count(self) -> int:
        return len(self.job) + len(self.environment_failures)

    def append(
        self, job: str, replication: int, fit: FitRecord, seconds: float, warnings: str = ""
    ) -> None:
        """Add `fit`, which took `seconds`, as `replication` of `job`."""
        status, message, truth, rows, scores, statistics = fit
        self.job.append(job)
        self.replication.append(replication)
        self.status.append(status)
        self.message.append(message and _truncate_text(message))
        self.warnings.append(warnings and _truncate_text(warnings))
        self.seconds.append(seconds)
        self.figures.append(list(statistics.items()) if statistics else [])
        self.scores.append(list(scores))
        names = {**truth, **rows}
        self.parameter_counts.append(len(names))
        self.parameter.extend(names)
        for name in names:
            self.numbers.append(truth.get(name, math.nan))
            self.numbers.extend(rows.get(name, _MISSING_NUMBERS))

    def extend(self, other: Records) -> None:
        """Add the fits of `other`, and their inputs."""
        for name, column in vars(self).items():
            if isinstance(column, list):
                column.extend(getattr(other, name))
        for job, inputs in other.inputs.items():
            merge_inputs(self.inputs.setdefault(job, {}), inputs)


def _truncate_text(text: str) -> str:
    return text[:MAX_TEXT_LENGTH].encode(errors="backslashreplace").decode()
