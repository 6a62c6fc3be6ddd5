"""The packaged studies, and the starter that `recovery new` writes."""

import json
import textwrap
from importlib.resources import files
from pathlib import Path

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list
from recovery.study.json_schema import SCHEMA_PATH
from recovery.study.loading import load_study
from recovery.study.source import PACKAGED_CONFIGS


def describe_packaged_studies() -> str:
    """Return the output of `recovery list`."""
    lines = []
    for path in sorted((PACKAGED_CONFIGS / "study").glob("*.yaml")):
        study = load_study(path)
        swept_values = {
            key: dict.fromkeys(cell.labels[key] for cell in study.cells) for key in study.swept
        }
        lines += [
            study.name,
            *textwrap.wrap(study.description, 79, initial_indent="  ", subsequent_indent="  "),
            f"  estimators: {format_list(study.cells[0].estimators)}",
            *(f"  sweeps {key}: {format_list(values)}" for key, values in swept_values.items()),
            f"  {len(study.cells)} cells of {study.cells[0].replications} replications",
            "",
        ]
    for group in ("generator", "estimator"):
        names = sorted(path.stem for path in (PACKAGED_CONFIGS / group).glob("*.yaml"))
        lines.append(f"{group} configs: {', '.join(names)}")
    return "\n".join([*lines, "", "Run one with: recovery run NAME"])


def write_starter(directory: Path) -> list[Path]:
    """Write the starter into `directory`, and return the paths of its study file and its module.

    The JSON Schema that the study file refers to is written too, unless `directory` has one.
    """
    starter = files("recovery.cli") / "starter"
    paths = [directory / "study.yaml", directory / "mine.py"]
    if existing := [path for path in paths if path.exists()]:
        raise StudyError(f"{existing[0]} exists already. Give another directory: recovery new NAME")
    name = json.dumps(directory.resolve().name.replace("${", "{"), ensure_ascii=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path in paths:
            text = (starter / path.name).read_text(encoding="utf-8")
            path.write_text(text.replace("name: my_study", f"name: {name}"), encoding="utf-8")
        if not (schema_path := directory / SCHEMA_PATH.name).exists():
            schema_path.write_bytes(SCHEMA_PATH.read_bytes())
    except OSError as error:
        raise StudyError(
            f"Cannot write to {directory}: {error.strerror}. Choose another."
        ) from None
    return paths
