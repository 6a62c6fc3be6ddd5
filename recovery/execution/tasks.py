"""The units of work that the main process sends to its workers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recovery.execution.provenance.user_code import UserCode
from recovery.execution.streams import Stream
from recovery.scoring.derived import DerivedEstimand


class WorkerSetup(NamedTuple):
    """What a worker needs to run a study. `main_targets` is from `pickle_main_targets`."""

    user_code: UserCode
    main_targets: bytes


@dataclass(frozen=True, kw_only=True)
class ComponentSpec:
    """A generator or estimator that a worker can build. `key` identifies its results."""

    key: str
    path: str
    target: str
    settings: dict[str, Any]
    rename: dict[str, str]
    stream: Stream
    seed: int
    level: float
    derived: tuple[DerivedEstimand, ...]
    timeout: float
    #: Whether each fit records a checksum of its data, for a baseline.
    records_checksum: bool
    #: The input names of the files that its settings or its code name.
    named_files: tuple[str, ...]
    #: The strings in its settings or code that can name environment variables.
    named_variables: tuple[str, ...]
    #: The names of its target and of the user's functions that it can call.
    functions: tuple[str, ...]
    can_import_libraries: bool
    #: Whether all of its code is this package's.
    is_builtin: bool


class TerminatedFit(NamedTuple):
    """A fit that timed out or crashed, and so ended its worker."""

    status: str
    message: str
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Some `replications` of `generator`, to be fitted by each of `estimators`.

    `terminated_fits` are recorded and not run; their keys are a replication and an estimator's
    index. With `checks_independence`, the worker first checks that replications differ.
    """

    generator: ComponentSpec
    estimators: list[ComponentSpec]
    replications: list[int]
    cell_label: str
    checks_independence: bool = False
    terminated_fits: dict[tuple[int, int], TerminatedFit] = field(default_factory=dict)


class InputQuery(NamedTuple):
    """A request for the current values of the inputs `names`, once `targets` are imported."""

    names: list[str]
    targets: list[str]


class DrawQuery(NamedTuple):
    """A request for the checksums of the data sets `replications` of `generator`, in order."""

    generator: ComponentSpec
    replications: list[int]


type Task = Batch | InputQuery | DrawQuery
