"""The packaged JSON Schema of a study file."""

import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from recovery.cli import main
from recovery.study.json_schema import SCHEMA_PATH, build_json_schema
from recovery.study.schema import STUDY_KEYS
from recovery.study.source import PACKAGED_CONFIGS, read_yaml

SCHEMA = json.loads(SCHEMA_PATH.read_text(encoding="utf-8"))
VALIDATOR = Draft7Validator(SCHEMA)


def test_packaged_schema_is_current():
    assert build_json_schema() == SCHEMA, "Run: python -m recovery.study.json_schema"
    Draft7Validator.check_schema(SCHEMA)


def test_every_key_has_a_description():
    described_keys = {key for key, schema in SCHEMA["properties"].items() if schema["description"]}
    assert described_keys == {*STUDY_KEYS, "defaults"}


@pytest.mark.parametrize(
    "path", sorted((PACKAGED_CONFIGS / "study").glob("*.yaml")), ids=lambda path: path.stem
)
def test_packaged_studies_are_valid(path):
    assert list(VALIDATOR.iter_errors(read_yaml(path))) == []


def test_starter_is_valid_against_the_schema_that_it_names(tmp_path):
    assert main(["new", str(tmp_path)]) == 0
    path = tmp_path / "study.yaml"
    name = re.match(r"# yaml-language-server: \$schema=(.+)", path.read_text(encoding="utf-8"))[1]
    assert json.loads((tmp_path / name).read_text(encoding="utf-8")) == SCHEMA
    assert list(VALIDATOR.iter_errors(read_yaml(path))) == []


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("{count: 5, replications: '${count}', seed: '???'}", True),
        ("checks: [{measure: '${m}', between: ['${a}', null]}, '${other}']", True),
        ("{defaults: [base, {generator: g}], generator: {n: 5}, sweep: null}", True),
        ("estimators: {a: {_target_: m.f, _rename_: {x: y}, k: [1]}, b: '${a}'}", True),
        ("target_mcse: [{measure: bias, mcse: 0.1, where: {generator.n: 5}}]", True),
        ("{measures: {e: {statistic: entropy}}, checks: [{measure: e, between: [0, 1]}]}", True),
        ("replications: 2.5", False),
        ("level: 95", False),
        ("generator: {_target: m.f, _file_: []}", False),
        ("checks: [{measure: covrage, between: [0, 1]}]", False),
        ("checks: [{measure: bias, between: [0, 1], cach: 1}]", False),
        ("checks: [{measure: bias}]", False),
        ("target_mcse: {covrage: 0.1}", False),
        ("target_mcse: {coverage: 0}", False),
    ],
)
def test_schema_accepts_only_valid_keys(text, is_valid):
    assert VALIDATOR.is_valid(yaml.safe_load(text)) == is_valid
