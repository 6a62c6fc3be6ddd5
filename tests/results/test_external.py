"""A format 1 store of imported estimates.

It was written by `recovery summarise imported.csv --truth 0.5 --by n --report DIRECTORY`.
"""

import shutil

import pandas as pd
import pytest

import recovery
from support import ROOT


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(ROOT / "tests/stores/format-1-imported", tmp_path / "copy")


def test_an_imported_store_keeps_its_statuses_and_pairing(directory):
    results = recovery.load(directory)
    status_counts = results.statuses()[["ok", "boundary", "not_converged"]].sum()
    assert status_counts.tolist() == [14, 1, 1]
    expected = recovery.summarise(directory / "imported.csv", truth=0.5, by="n", common=True)
    pd.testing.assert_frame_equal(results.summary(common=True), expected, rtol=1e-12)


def test_importing_the_same_file_again_reuses_the_stored_fits(directory):
    fit_files = sorted(directory.glob("store/fits/*"))
    expected = pd.read_csv(directory / "summary.csv")
    (directory / "summary.csv").unlink()
    recovery.summarise(directory / "imported.csv", truth=0.5, by="n", report=directory)
    assert sorted(directory.glob("store/fits/*")) == fit_files
    assert len(recovery.load(directory).history()) == 2
    # The recorded summary has only the measures of its release, with normal-theory MCSEs.
    summary = pd.read_csv(directory / "summary.csv").merge(expected[["measure"]].drop_duplicates())
    actual, expected = (table.drop(columns="mcse") for table in (summary, expected))
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)
    assert "imported" in (directory / "report.html").read_text(encoding="utf-8")
