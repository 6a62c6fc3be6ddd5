"""`run`: compute the fits that a study lacks, save them, and write the report."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from recovery.contracts import StudyError
from recovery.execution.highlight import UnknownHighlightError, find_truth_names
from recovery.execution.object_configs import ObjectConverter
from recovery.execution.object_registry import activate_objects, record_run_objects
from recovery.execution.plan import Plan
from recovery.execution.runner import IncompleteRunError, RunOptions, run_study
from recovery.execution.scheduler import Shard
from recovery.results.results import Results
from recovery.storage.store import Store
from recovery.study.loading import load_study
from recovery.study.overrides import OverridesLike
from recovery.study.source import ConfigLike, to_builtin
lazy from recovery.reports.export import validate_export_entries
lazy from recovery.reports.outputs import write_outputs


def run(
    study: ConfigLike,
    overrides: OverridesLike = (),
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    quiet: bool = False,
    cluster: Any = None,
    shard: str | None = None,
    retry: bool = False,
    keep_going: bool = False,
    keep_stored: bool = False,
) -> Results:
    """Run a study, computing only the fits that `out` does not hold yet.

    Args:
        study: A packaged study's name, a YAML file, a mapping or a `DictConfig`. In a mapping, the
            generator and each estimator can be a function, a lambda, a partial or an instance.
        overrides: Hydra overrides such as ["generator.n=50,200"], or a mapping of single values.
        out: The directory for the store, summary.csv and report.html; results/<study> by default.
        workers: The number of processes; one for each available core by default.
        quiet: Print no progress.
        cluster: A Dask scheduler's address, cluster or client to run on.
        shard: "i/n" computes the ith of n slices of the replications, and writes no report.
        retry: Compute every failed fit again.
        keep_going: Continue although every fit of an estimator has failed so far.
        keep_stored: Keep the fits from other code or libraries if a sample is reproduced.
    """
    prepared = PreparedRun(study, overrides, workers=workers, quiet=quiet, cluster=cluster)
    directory = prepared.study.get_default_directory() if out is None else Path(out)
    try:
        results = prepared.compute(
            directory,
            shard=_parse_shard(shard),
            retry=retry,
            keep_stored=keep_stored,
            abort_if_all_failed=not keep_going,
        )
    except IncompleteRunError as error:
        if shard is None:
            write_outputs(error.results)
        raise
    if shard is None:
        write_outputs(results)
    return results


class PreparedRun:
    """A study whose settings have been validated. The arguments are those of `run`."""

    def __init__(
        self,
        study: ConfigLike,
        overrides: OverridesLike,
        *,
        workers: int | None,
        quiet: bool,
        cluster: Any,
    ) -> None:
        if workers is not None and not (isinstance(workers, int) and workers >= 1):
            raise StudyError(f"workers must be 1 or more, not {workers!r}. Omit it for all cores.")
        if workers and cluster:
            raise StudyError("A cluster has its own workers. Give workers or cluster, not both.")
        if not isinstance(overrides, Mapping):
            overrides = [overrides] if isinstance(overrides, str) else list(overrides)
        converter = ObjectConverter()
        study, overrides = converter.convert_config(study), converter.convert_config(overrides)
        self._objects, self._config = converter.objects, study
        self.study = load_study(study, overrides)
        self.checks = self.study.check_settings
        self._targets = self.study.mcse_targets
        for target in self._targets:
            target.scope.validate_names(self.study)
        self._options = RunOptions(
            source=None if isinstance(study, Mapping) else os.fspath(study),
            overrides=to_builtin(overrides),
            worker_count=workers,
            cluster=cluster,
            quiet=quiet,
        )

    def compute(self, directory: Path, **changes: Any) -> Results:
        """Run the study in `directory`. `changes` are further fields of `RunOptions`."""
        options = replace(self._options, **changes)
        if self._targets and options.shard.total > 1:
            raise StudyError("target_mcse needs all replications at once. Omit it, or omit shard.")
        # Validating figures imports matplotlib, so entries that a run has stored are skipped.
        latest: Mapping[str, Any] = Store(directory).read_latest_manifest() or {}
        exports = asdict(self.study.exports)
        if any(value != latest.get(key) for key, value in exports.items()):
            validate_export_entries(exports, self.study.definitions)
        record_run_objects(directory, self._objects)
        with activate_objects(self._objects):
            is_new = self.study.highlight not in ([], latest.get("highlight"))
            try:
                checked_options = replace(options, validates_highlight=is_new)
                return run_study(self.study, self._targets, directory, checked_options)
            except UnknownHighlightError as error:
                if not self._are_removed_by_overrides(error.names):
                    raise
            return run_study(self.study, self._targets, directory, options)

    def _are_removed_by_overrides(self, names: list[str]) -> bool:
        """Return whether the study highlights `names`, and has them, without its overrides."""
        if not self._options.overrides:
            return False
        try:
            study = load_study(self._config)
            truth_names = find_truth_names(Plan(study), names) or {}
        except StudyError:  # The study can be incomplete without its overrides.
            return False
        return all(name in truth_names and name in study.highlight for name in names)


def _parse_shard(shard: str | None) -> Shard:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", "1/1" if shard is None else str(shard))
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise StudyError(f"shard must be i/n with i from 1 to n, such as 3/10, not {shard!r}.")
    return Shard(int(match[1]), int(match[2]))
