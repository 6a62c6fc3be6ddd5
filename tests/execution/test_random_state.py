"""Replications are independent and reproducible, or the run stops and names the cause."""

import re

import numpy as np
import pandas as pd
import pytest

import recovery
from recovery.execution.components import copy_data
from support import get_estimates

SOURCES = """
import random
import numba
import numpy as np

MODULE_RNG = np.random.default_rng(42)
LEGACY_NORMAL = np.random.RandomState(42).normal
PYTHON_RNG = {"nested": random.Random(42)}
UNSEEDED_DESIGN = np.random.default_rng().normal() + np.random.normal()

@numba.njit
def draw_in_numba():
    return np.random.random()

class Sources:
    class_rng = np.random.default_rng(7)

    def __init__(self):
        self.rng, self.unseeded_rng = np.random.default_rng(1), np.random.default_rng()
        self.design = None

    def draw_values(self, default=np.random.default_rng(3)):
        import imported_late
        return {
            "module": MODULE_RNG.normal(),
            "legacy": LEGACY_NORMAL(),
            "python": PYTHON_RNG["nested"].gauss(),
            "class": self.class_rng.normal(),
            "instance": self.rng.normal(),
            "unseeded instance": self.unseeded_rng.normal(),
            "default": default.normal(),
            "late import": imported_late.RNG.normal(),
            "unseeded": np.random.default_rng().normal() + UNSEEDED_DESIGN,
            "unseeded legacy": np.random.RandomState().normal(),
            "unseeded python": random.Random().random(),
            "numba": draw_in_numba(),
        }

    def draw(self, rng):
        if self.design is None:
            self.design = rng.normal()
        values = self.draw_values()
        return recovery.Sample(None, truth={k: x + self.design for k, x in values.items()})

    def fit(self, data):
        return self.draw_values()
"""


def test_every_source_of_randomness_follows_the_streams(project, capsys):
    project.append("mine.py", SOURCES)
    project.write("imported_late.py", "import numpy as np\nRNG = np.random.default_rng(5)")
    project.write(
        "study.yaml",
        "generator: {_target_: mine.Sources}\nestimators: {m: {_target_: mine.Sources}}",
    )
    serial = project.compute("replications=6").estimates
    assert len(set(serial["truth"]) | set(serial["estimate"])) == 2 * 12 * 6
    shard = project.run("replications=6", shard="2/2", out="shard").estimates
    pd.testing.assert_frame_equal(
        shard, serial.query("replication % 2 == 0").reset_index(drop=True)
    )
    replayed = recovery.replay("results/study", replication=5).result
    assert list(replayed.values()) == serial.query("replication == 5")["estimate"].tolist()
    assert "This reproduces the stored fit" in capsys.readouterr().err


@pytest.mark.parametrize(
    "expression",
    [
        "np.random.default_rng(1).normal(size=n) + 0 * rng.normal()",
        "np.random.RandomState(1).binomial(1, 0.5, n)",
        "np.random.seed(1) or np.random.normal(size=n)",
    ],
)
def test_a_constant_seed_is_refused(project, expression):
    project.edit("mine.py", "rng.normal(0, sd, n)", expression)
    project.append("mine.py", "import numpy as np")
    with pytest.raises(recovery.StudyError, match=r"mine\.draw sets a constant seed"):
        project.compute()


def test_a_seeded_design_with_rare_events_may_repeat(project):
    expression = "np.random.default_rng(1).normal(size=n) + rng.binomial(1, 0.003, n)"
    project.edit("mine.py", "rng.normal(0, sd, n)", expression)
    project.append("mine.py", "import numpy as np")
    results = project.compute()
    assert len(set(get_estimates(results)["mean"])) < 5
    constant_names = {k for k, values in get_estimates(results).items() if len(set(values)) == 1}
    warned_names = re.findall(r"by (\w+) do not vary", " ".join(results.manifest["warnings"]))
    assert set(warned_names) == constant_names


def test_fixed_data_are_allowed_and_reported(project):
    project.edit("mine.py", "rng.normal(0, sd, n)", "np.arange(n)")
    project.append("mine.py", "import numpy as np")
    [warning] = project.compute().manifest["warnings"]
    assert "every replication has the same data" in warning
    assert project.compute().manifest["warnings"] == [warning]


@pytest.mark.parametrize(
    ("old", "new", "subject"),
    [
        ("rng.normal(0, sd, n)", "rng.normal(os.getpid(), sd, n)", "generator mine.draw"),
        ("data[0]", "data[0] + next(COUNTER)", "estimator first"),
        ("data[0]", "CACHE.setdefault('first', data[0])", "estimator first"),
    ],
)
def test_hidden_state_stops_the_run_and_marks_its_results(project, old, new, subject):
    project.edit("mine.py", old, new)
    project.append("mine.py", "import itertools, os\nCOUNTER, CACHE = itertools.count(), {}")
    with pytest.raises(recovery.StudyError, match=f"The {subject} is not reproducible"):
        project.compute()
    assert "not reproducible" in recovery.load("results/study").manifest["warnings"][0]


def test_a_long_run_is_verified_early(project, monkeypatch):
    monkeypatch.setattr("recovery.execution.runner.EARLY_VERIFICATION_SECONDS", 0)
    assert project.compute("replications=300", out="valid").complete
    project.edit("mine.py", "data[0]", "__import__('os').getpid()")
    with pytest.raises(recovery.StudyError, match="not reproducible"):
        project.compute("replications=100000")
    assert len(recovery.load("results/study").fits) < 1000


def test_replay_reports_a_fit_that_it_does_not_reproduce(project, capsys):
    project.compute("replications=2")
    project.edit("mine.py", "data[0]", "data[0] + 1")
    recovery.replay("results/study", estimator="first")
    assert "does not reproduce the stored fit: the estimate of mu" in capsys.readouterr().err


def test_the_last_estimator_cannot_change_the_generators_arrays(project):
    project.define_estimators(
        """
        import numpy as np
        DESIGN = np.zeros(3)
        def draw(rng, n):
            return recovery.Sample({"x": DESIGN, "y": rng.normal()})
        def fit_writer(data):
            data["x"] += 1
            return {"mu": data["x"][0]}
        """
    )
    assert get_estimates(project.compute()) == {"writer": [1] * 20}


def test_a_copy_shares_no_object_in_a_table_cell():
    cells = pd.Series([np.zeros(2), np.zeros(2)])
    data = {"series": cells, "table": pd.DataFrame({"x": cells, "text": ["a", "b"]})}
    copied = copy_data(data)
    pd.testing.assert_frame_equal(copied["table"], data["table"])
    copied["series"][0][:] = copied["table"]["x"][1][:] = 1
    assert not np.stack(cells).any()
