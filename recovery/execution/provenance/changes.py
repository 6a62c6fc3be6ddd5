"""What differs between the settings, code and libraries of two runs."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from recovery.storage.manifest import CellEntry, ComponentEntry, EstimatorEntry, Manifest


class JobEntry(NamedTuple):
    """The entry of the estimator `name` in `cell` of `manifest`."""

    manifest: Manifest
    cell: CellEntry
    name: str

    @property
    def estimator(self) -> EstimatorEntry:
        return self.cell["estimators"][self.name]

    @property
    def components(self) -> dict[str, ComponentEntry]:
        """The generator and the estimator, by their paths in the study."""
        return {
            "generator": self.cell["generator"] or ComponentEntry(),
            f"estimators.{self.name}": self.estimator,
        }

    def describe_design(self) -> str:
        """Return a string that is equal for jobs that differ only in code, libraries or inputs."""
        components = [
            [component.get(key) for key in ("target", "settings", "rename")]
            for component in self.components.values()
        ]
        settings = [self.cell.get(key) for key in ("seed", "level", "derived")]
        return json.dumps([self.name, settings, components], sort_keys=True)


def list_job_entries(manifest: Manifest) -> list[JobEntry]:
    """Return the entry of each estimator in each cell of `manifest`."""
    return [JobEntry(manifest, x, name) for x in manifest["cells"] for name in x["estimators"]]


def list_setting_changes(before: JobEntry, after: JobEntry) -> list[str]:
    """Return the names of the settings that differ between `before` and `after`."""
    changes = [k for k in ("seed", "level", "derived") if before.cell.get(k) != after.cell.get(k)]
    for (path, old), new in zip(before.components.items(), after.components.values(), strict=True):
        keys = _find_differing_keys(old["settings"], new["settings"])
        keys += [f"_{key}_" for key in ("target", "rename") if old.get(key) != new.get(key)]
        changes += [f"{path}.{key}" for key in keys]
    return changes


def list_code_changes(before: JobEntry, after: JobEntry) -> list[str]:
    """Return the files, functions and libraries that differ between `before` and `after`."""
    old_manifest, new_manifest = before.manifest, after.manifest
    changes = [
        name
        for name in ("python", "numpy")
        if _get_relevant_version(old_manifest, name) != _get_relevant_version(new_manifest, name)
    ]
    if old_manifest["format"] != new_manifest["format"]:
        changes.append("recovery")
    for old, new in zip(before.components.values(), after.components.values(), strict=True):
        changes += _find_differing_keys(old["files"], new["files"])
        for target in sorted(old["code"].keys() & new["code"].keys()):
            parts = old_manifest["code"][target], new_manifest["code"][target]
            differing = _find_differing_keys(*parts)
            changes += [x for x in differing if all(x in each for each in parts)] or differing
    return changes


def _get_relevant_version(manifest: Manifest, name: str) -> list[str]:
    parts = manifest["versions"][name].split(".")
    return parts[:2] if name == "python" else parts


def _find_differing_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [key for key in {**old, **new} if json.dumps(old.get(key)) != json.dumps(new.get(key))]
