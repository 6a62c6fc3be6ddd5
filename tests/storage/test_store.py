import json
import shutil

import numpy as np
import pandas as pd
import pytest

import recovery
from recovery.execution.streams import derive_stream
from support import ROOT

STORES = sorted((ROOT / "tests/stores").iterdir())


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(STORES[0], tmp_path / "copy")


@pytest.mark.parametrize("store", STORES, ids=lambda store: store.name)
def test_stores_of_every_format_load_completely(store, tmp_path):
    results = recovery.report(shutil.copytree(store, tmp_path / "copy"))
    assert results.complete
    # The recorded summaries have the normal-theory MCSEs, and only the measures of their release.
    recorded_summary, summary = pd.read_csv(store / "summary.csv"), results.summary(mcse="normal")
    summary = summary[summary["measure"].isin(recorded_summary["measure"])].reset_index(drop=True)
    recorded_estimates = pd.read_csv(store / "estimates.csv")
    for table, expected in ((results.estimates, recorded_estimates), (summary, recorded_summary)):
        pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-12)


def test_earlier_runs_and_fit_statistics_are_kept(directory):
    assert len(recovery.load(directory, run=0).fits) == 12
    fits = recovery.load(directory).fits.query("status == 'ok'")
    assert np.array_equal(fits["n"], fits["generator.n"])


def test_derived_streams_match_the_stored_ones(directory):
    stored = recovery.load(directory).manifest["cells"][0]["generator"]["stream"]
    assert list(derive_stream("draw", {"n": 5.0})) == stored


def test_the_error_names_a_corrupt_file(directory):
    file = next(directory.rglob("*.parquet"))
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(recovery.StudyError, match=f"{file.name} is damaged"):
        recovery.load(directory)


def test_a_newer_format_is_rejected(directory):
    file = max(directory.rglob("*.json"))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(recovery.StudyError, match="Upgrade recovery"):
        recovery.load(directory)


def test_lazy_results_keep_their_fits_after_later_runs_and_a_chdir(project, monkeypatch):
    first, second = (project.run(shard=f"{number}/2") for number in (1, 2))
    monkeypatch.chdir(project.directory.parent)
    assert set(first.fits["replication"]) == set(range(1, 21, 2))
    shutil.rmtree(project.directory / "results")
    with pytest.raises(recovery.StudyError, match="moved or deleted"):
        second.read()


def test_a_run_saves_when_the_estimate_buffer_is_full(project, monkeypatch):
    monkeypatch.setattr("recovery.storage.writer.SAVE_INTERVAL_SECONDS", np.inf)
    monkeypatch.setattr("recovery.storage.writer.MAX_UNSAVED_ESTIMATES", 2)
    monkeypatch.setattr("recovery.storage.writer.FULL_FILE_BYTES", 0)
    results = project.compute(quiet=True)
    assert len(list(project.directory.glob("results/study/store/fits/*.parquet"))) > 1
    assert len(results.estimates) == 40
