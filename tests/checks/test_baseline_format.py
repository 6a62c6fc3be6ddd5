"""Baselines of every file format, each with the study that it records.

`shifted_checks.csv` is the table that the release which wrote the baseline gives for `SHIFT`.
"""

import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

import recovery
from recovery.checks.baseline import build_baseline, read_baseline, write_baseline
from support import ROOT

BASELINE_DIRECTORIES = sorted((ROOT / "tests/baselines").iterdir())
SHIFT = "+estimators.mean.shift=0.1"


@pytest.fixture(params=BASELINE_DIRECTORIES, ids=lambda directory: directory.name)
def directory(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return tmp_path / "copy"


def run_check(*overrides):
    return recovery.check(
        "study.yaml", overrides, baseline="baseline.parquet", workers=1, quiet=True
    )


def test_an_unchanged_study_matches_its_baseline(directory):
    outcome = run_check()
    outcome.assert_passed()
    assert "unpaired" not in outcome.text()
    path = directory / "baseline.parquet"
    expected = read_baseline(path).table
    pd.testing.assert_frame_equal(build_baseline(outcome.results).table, expected, rtol=1e-12)
    write_baseline(outcome.results, directory / "new.parquet")
    assert pq.read_schema(directory / "new.parquet").equals(pq.read_schema(path))


def test_a_shifted_estimator_gives_the_recorded_comparison(directory):
    table = run_check(SHIFT).table.drop(columns="reason")
    assert "change in bias / SD" in table.query("verdict == 'FAIL'")["measure"].tolist()
    expected = pd.read_csv("shifted_checks.csv").fillna({"parameter": ""})
    pd.testing.assert_frame_equal(table, expected, rtol=1e-9, atol=1e-12)
