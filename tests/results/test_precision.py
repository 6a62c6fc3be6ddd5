"""Replication counts that adapt to `target_mcse`."""

import pandas as pd
import pytest

import recovery
from support import get_measure_row

MCSE_TARGET = "target_mcse: {bias: 0.01}\nsweep: {generator.n: [5, 20]}\n"


@pytest.fixture
def study(project):
    project.edit("study.yaml", "  first: {_target_: mine.first}\n", "")
    project.edit("study.yaml", "replications: 20", "replications: 5000")
    return project


def test_each_cell_runs_until_its_mcse_target_for_any_worker_count(study):
    study.append("study.yaml", MCSE_TARGET)
    serial, parallel = (
        study.compute(out=f"on{workers}", workers=workers, quiet=True) for workers in (1, 2)
    )
    pd.testing.assert_frame_equal(serial.summary(), parallel.summary())
    for n in (5, 20):
        bias = get_measure_row(serial.summary(), "bias", **{"generator.n": n})
        assert bias["mcse"] <= 0.01
        assert bias["n_used"] < 1.5 * 10_000 / n
    study.compute("target_mcse.bias=0.005", out="on1", quiet=True)
    pd.testing.assert_frame_equal(
        study.compute(out="on1", quiet=True).summary(), parallel.summary()
    )


def test_the_replication_cap_holds_and_is_reported(study):
    study.append("study.yaml", MCSE_TARGET)
    results = study.run("replications=300", quiet=True)
    assert len(results.fits) == 600
    assert "target_mcse is not reached" in (results.folder / "report.html").read_text()


def test_a_target_that_matches_nothing_is_rejected(study):
    with pytest.raises(recovery.StudyError, match="finds no kappa"):
        study.compute("target_mcse={kappa:0.01}")
