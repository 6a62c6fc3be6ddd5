"""The JSON Schema of a study file, generated from the classes that validate a study.

`python -m recovery.study.json_schema` rewrites the packaged copy.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from recovery.measures import DEFINITIONS
from recovery.study.schema import RESERVED_KEYS, SECTIONS
from recovery.study.settings import CellSettings, ComponentSettings, describe_key

SCHEMA_PATH = Path(__file__).with_name("study.schema.json")

type _Schema = dict[str, Any]
_ANNOTATION_KEYWORDS = ("description", "default")
_INTERPOLATION = {"$ref": "#/definitions/Interpolation"}


class _CompositionSettings(msgspec.Struct, kw_only=True):
    """The top-level keys that no class in `SECTIONS` declares."""

    generator: Annotated[
        ComponentSettings, describe_key("The _target_ that draws the data, and its settings.")
    ]
    estimators: Annotated[
        dict[str, ComponentSettings], describe_key("A _target_ and its settings for each name.")
    ]
    defaults: Annotated[list[str | dict[str, Any]] | None, describe_key("Hydra's defaults list.")]


def build_json_schema() -> _Schema:
    """Return the schema in draft 7, which editors support most widely."""
    sections = (_CompositionSettings, *SECTIONS)
    _, definitions = msgspec.json.schema_components(sections, ref_template="#/definitions/{name}")
    properties: dict[str, _Schema] = {}
    for section in sections:
        for key, schema in definitions.pop(section.__name__)["properties"].items():
            properties[key] = _allow_interpolations(schema)
            alternatives = properties[key]["anyOf"]
            null_selects_default = section not in (_CompositionSettings, CellSettings)
            if null_selects_default and {"type": "null"} not in alternatives:
                alternatives.append({"type": "null"})
    for definition in definitions.values():
        definition["properties"] = {
            key: _allow_interpolations(schema) for key, schema in definition["properties"].items()
        }
        definition["additionalProperties"] = False

    # A defaults list can supply `_target_`, and the other keys are the target's own arguments.
    component = definitions[ComponentSettings.__name__]
    del component["required"], component["additionalProperties"]
    component["propertyNames"] = {
        "anyOf": [{"enum": list(RESERVED_KEYS)}, {"not": {"pattern": "^_.*_$"}}]
    }
    definitions["Interpolation"] = {"type": "string", "pattern": r"\$\{|^\?\?\?$"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "recovery study",
        "description": "A simulation study. Any other key must be read by an interpolation.",
        "type": "object",
        "properties": properties,
        "if": {"required": ["measures"]},
        "else": _restrict_to_builtin_measures(),
        "definitions": definitions,
    }


def _restrict_to_builtin_measures() -> _Schema:
    """Return the constraints on the names of measures in a study that defines none."""
    name = {"anyOf": [{"enum": sorted(DEFINITIONS)}, _INTERPOLATION]}
    entries = {"items": {"properties": {"measure": name}}}
    return {"properties": {"checks": entries, "target_mcse": entries | {"propertyNames": name}}}


def _allow_interpolations(schema: _Schema) -> _Schema:
    """Return `schema` as a union that also accepts `${...}` or `???`, at every depth."""
    annotations = {key: schema[key] for key in _ANNOTATION_KEYWORDS if key in schema}
    return annotations | {"anyOf": [*_list_alternatives(schema), _INTERPOLATION]}


def _list_alternatives(schema: _Schema) -> list[_Schema]:
    if "anyOf" in schema:
        return [item for member in schema["anyOf"] for item in _list_alternatives(member)]
    return [
        {
            key: _allow_interpolations(value) if key in ("items", "additionalProperties") else value
            for key, value in schema.items()
            if key not in _ANNOTATION_KEYWORDS
        }
    ]


if __name__ == "__main__":
    SCHEMA_PATH.write_text(json.dumps(build_json_schema(), indent=2) + "\n", encoding="utf-8")
