"""Keeping stored fits across an upgrade, and the outputs of earlier runs."""

from pathlib import Path

import pandas as pd
import pytest

from recovery.cli import main
from support import get_estimates

LIBRARY = "VERSION = {}\ndef get_shift(kind):\n    return {}\n"


@pytest.fixture
def upgraded_project(project, monkeypatch):
    """A finished study whose library is then upgraded, which changes the estimator `moved`."""
    project.define_estimators(
        """
        import upgraded_library
        def fit_stable(data):
            return {"mu": data[0] + upgraded_library.get_shift(0)}
        def fit_moved(data):
            return {"mu": data[1] + upgraded_library.get_shift(1)}
        """
    )
    project.write("site-packages/upgraded_library.py", LIBRARY.format(1, "0"))
    monkeypatch.syspath_prepend(project.directory / "site-packages")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    project.compute()
    project.write("site-packages/upgraded_library.py", LIBRARY.format(2, "kind"))
    return project


def test_keep_stored_keeps_only_the_fits_that_are_reproduced(upgraded_project, capsys):
    results = upgraded_project.run("replications=30", keep_stored=True)
    messages = capsys.readouterr().err
    assert "(20 stored, 40 to compute)" in messages
    assert "Not keeping the stored fits of moved" in messages
    report = Path("results/study/report.html").read_text(encoding="utf-8")
    assert "Stored fits of stable were kept (--keep-stored) although upgraded_library" in report
    expected = get_estimates(upgraded_project.compute("replications=30", out="empty"))
    assert get_estimates(results) == expected

    assert get_estimates(upgraded_project.compute("replications=30")) == expected
    assert "(60 stored, 0 to compute)" in capsys.readouterr().err


def test_a_partial_run_leaves_the_outputs_of_a_complete_run(project, capsys):
    expected = project.run().summary()
    summary_path = Path("results/study/summary.csv")
    complete_summary = summary_path.read_bytes()
    project.run("seed=2", shard="1/4")
    assert main(["report", "results/study"]) == 0
    assert "summary-partial.csv" in capsys.readouterr().out
    assert summary_path.read_bytes() == complete_summary
    assert pd.read_csv("results/study/summary-partial.csv")["n_used"].max() == 5
    assert Path("results/study/tables/performance-partial.md").exists()

    summary_path.unlink()
    assert main(["report", "results/study", "--run", "0"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(summary_path), expected, check_dtype=False)
