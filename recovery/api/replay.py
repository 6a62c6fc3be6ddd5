"""`replay`: compute one stored fit again, in this process."""

import os
import pickle
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from recovery.contracts import FAILED_STATUSES, StudyError
from recovery.execution.components import BuiltEstimator, BuiltGenerator, ComponentLoader, copy_data
from recovery.execution.object_registry import activate_objects, get_run_objects, is_object_name
from recovery.execution.plan import Plan
from recovery.execution.progress import log
from recovery.execution.streams import preserve_global_states
from recovery.execution.verification import describe_difference
from recovery.formatting.names import format_cell
from recovery.io.atomic import open_atomic
from recovery.results.results import Results, load
from recovery.scoring.derived import DerivedEstimand
from recovery.scoring.fits import score_fit
from recovery.scoring.record import FitRecord
from recovery.storage.fit_files import build_table, order_by_precedence
from recovery.storage.manifest import CellEntry, ComponentEntry, get_job_key, list_jobs
from recovery.storage.records import Records
from recovery.storage.store import Store
from recovery.study.overrides import parse_overrides
from recovery.study.schema import Cell, Component, Study
from recovery.study.scope import Scope

PathLike = str | os.PathLike[str]


class ReplayedFit(NamedTuple):
    """`result` is what the estimator returned for `data`."""

    data: Any
    result: Any


def replay(
    folder: PathLike,
    where: Iterable[str] = (),
    *,
    estimator: str | None = None,
    replication: int | None = None,
    save_data: PathLike | None = None,
) -> ReplayedFit:
    """Draw one stored replication again and fit it with the current code, raising its error.

    `where` selects a cell, as in ["generator.n=50"]. Of the matching fits, it takes the first that
    failed, or else the first. `save_data` is a .csv, .parquet or .pickle file. It prints to
    standard error whether the stored fit is reproduced.
    """
    with open_replay(folder, where, estimator, replication) as session:
        if save_data is not None:
            session.save_data(Path(save_data))
        return ReplayedFit(session.data, session.fit())


@contextmanager
def open_replay(
    directory: PathLike, where: Iterable[str], estimator: str | None, replication: int | None
) -> Iterator[ReplaySession]:
    """Select a fit as `replay` does, and yield its session while the user's code is imported."""
    results = load(directory)
    if results.manifest["outside"]:
        raise StudyError(f"{directory} holds imported estimates, which cannot be replayed.")
    fit = _select_fit(results, where, estimator, replication)
    cell, name = results.manifest["cells"][fit["cell"]], fit["estimator"]
    location = f" of {format_cell(cell['labels'])}" if cell["labels"] else ""
    subject = f"{name}, replication {fit['replication']}{location}"
    log(f"Replaying {subject}. It was stored as {fit['status']}.")
    # A name in `__main__` is resolved anew, so that a function that was corrected is replayed.
    objects = get_run_objects(Path(directory))
    with activate_objects({key: x for key, x in objects.items() if is_object_name(key)}):
        study = _rebuild_study(results, cell, name)
        assert cell["generator"] is not None
        plan = Plan(study, stream=tuple(cell["generator"]["stream"]))
    job_ids = list_jobs(cell["estimators"][name])
    if get_job_key(job_ids[0]) not in plan.jobs:
        log("The code or its libraries have changed since, so the numbers can differ.")
    table = Store(Path(directory)).read_fits(job_ids, [int(fit["replication"])])
    stored_fit = table.take(order_by_precedence(table["status"])[:1]).to_pylist()[0]
    with plan.user_code, preserve_global_states():
        yield ReplaySession(plan, stored_fit)


class ReplaySession:
    """The `data` of the row `stored_fit`, and its estimator, which is the one job of `plan`."""

    def __init__(self, plan: Plan, stored_fit: dict[str, Any]) -> None:
        [job], loader = plan.jobs.values(), ComponentLoader(plan.setup)
        self._stored_fit, self._replication = stored_fit, stored_fit["replication"]
        generator = BuiltGenerator(job.group.generator, loader)
        self._estimator = BuiltEstimator(job.estimator, loader)
        for replication in dict.fromkeys([1, self._replication]):  # As a worker does.
            self.data, self._truth = generator.draw(replication, job.group.cell_label)

    def fit(self) -> Any:
        """Return the estimator's result, and print whether it reproduces the stored fit."""
        record = FitRecord("error", "", self._truth.values)
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = self._estimator.fit(copy_data(self.data), self._replication)
            for warning in {str(each.message): each for each in caught}.values():
                warnings.showwarning(
                    warning.message, warning.category, warning.filename, warning.lineno
                )
            with suppress(Exception):  # A result that cannot be scored is stored as an error.
                record = score_fit(result, self._truth, self._estimator.spec, caught)
            return result
        finally:
            (records := Records()).append("", self._replication, record, 0.0)
            difference = describe_difference(
                self._stored_fit, build_table(records, "").to_pylist()[0]
            )
            if difference:
                log(f"This does not reproduce the stored fit: {difference}.")
            else:
                log("This reproduces the stored fit.")

    def save_data(self, path: Path) -> None:
        """Write the data to `path`, in the format of its suffix."""
        suffix = path.suffix.lower()
        if suffix not in (".csv", ".parquet", ".pickle"):
            raise StudyError(f"{path} must end in .csv, .parquet or .pickle.")
        try:
            table = None if suffix == ".pickle" else pd.DataFrame(self.data).rename(columns=str)
        except TypeError, ValueError:
            kind = type(self.data).__name__
            raise StudyError(
                f"Data of type {kind} are not a table. Save them as .pickle."
            ) from None
        with open_atomic(path) as file:
            if table is None:
                pickle.dump(self.data, file)
            elif suffix == ".csv":
                table.to_csv(file, index=any(table.index.names))
            else:
                table.to_parquet(file)


def _select_fit(
    results: Results, where: Iterable[str], estimator: str | None, replication: int | None
) -> Any:
    overrides = parse_overrides(where, lambda _: [])
    scope = Scope.create(estimator, where={each.key: list(each.values) for each in overrides})
    scope.validate_names(results)
    fits = scope.filter_rows(results.fit_rows, results, by_parameter=False)
    fits = fits if replication is None else fits[fits["replication"] == replication]
    if fits.empty:
        raise StudyError(
            f"No stored fit matches replication={replication}, estimator={estimator!r} and the "
            "cell. Choose another."
        )
    return fits.iloc[fits["status"].isin(FAILED_STATUSES).argmax()]


def _rebuild_study(results: Results, entry: CellEntry, name: str) -> Study:
    """Return a study of only the cell `entry` and its estimator `name`, as they were stored."""

    def rebuild_component(path: str, stored: ComponentEntry) -> Component:
        return Component(
            path=path,
            target=stored["target"],
            settings=stored["settings"],
            rename=stored["rename"],
            files=list(stored["files"]),
        )

    assert entry["generator"] is not None and entry["seed"] is not None
    generator = rebuild_component("generator", entry["generator"])
    estimators = {name: rebuild_component(f"estimators.{name}", entry["estimators"][name])}
    derived = tuple(DerivedEstimand(*each) for each in entry["derived"])
    cell = Cell(
        labels=entry["labels"],
        generator=generator,
        estimators=estimators,
        replications=1,
        seed=entry["seed"],
        level=entry["level"],
        derived=derived,
    )
    # The study may have been moved, as from a cluster, so the working directory is searched too.
    source = Path(results.manifest["source"] or "")
    candidates = [*map(Path, results.manifest["folders"]), source, source.parent, Path()]
    directories = tuple(dict.fromkeys(path.resolve() for path in candidates if path.is_dir()))
    return Study.from_cell(cell, name=results.name, directories=directories)
