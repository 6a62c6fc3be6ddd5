"""Inputs that affect few replications, files that the fits write, and sampled verification."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import recovery
from recovery.execution.verification import DEFAULT_SAMPLE, select_sample
from recovery.storage.store import StoredJob
from support import get_estimates

READERS = """
import functools, importlib, os, subprocess
from pathlib import Path

@functools.cache
def load_shift(name):
    return float(Path(f"{name}.txt").read_text())

def fit_cache(data):
    return {"mu": load_shift("cached")}

def fit_same_cache(data):
    return {"mu": 1 * load_shift("cached")}

def fit_new_file(data):
    return {"mu": 1 + Path("override.txt").exists()}

def fit_sourced_script(data):
    return {"mu": float(subprocess.check_output(["sh", "outer.sh"]))}

def fit_shell_variable(data):
    return {"mu": float(subprocess.check_output(["sh", "variable.sh"]))}

def fit_disk_cache(data):
    if not Path("table.txt").exists():
        Path("table.txt").write_text("1")
    return {"mu": float(Path("table.txt").read_text())}

def fit_import(data):
    import_name = "method_" + str.lower("CLIP")
    return {"mu": load_module(import_name).SHIFT}

def fit_environment_copy(data):
    variables = {k: v for k, v in os.environ.items() if k.startswith("RECOVERY_COPY_")}
    return {"mu": 1 + len(variables)}

def fit_unaffected(data):
    if not os.path.exists("log.csv"):
        Path("log.csv").write_text("header")
    with open("log.csv", "a") as log:
        print(data[0], file=log)
    return {"mu": 1}

from loading import load_module
"""
CHANGED_INPUTS = {
    "cache": "cached.txt",
    "same_cache": "cached.txt",
    "new_file": "override.txt",
    "sourced_script": "config.sh",
    "shell_variable": "RECOVERY_TEST_SHIFT",
    "disk_cache": "table.txt",
    "import": "limit.txt",
    "environment_copy": "RECOVERY_COPY_*",
}


def test_indirect_inputs_are_tracked_in_every_cell(project, monkeypatch, capsys):
    project.define_estimators(READERS)
    project.write(
        "loading.py", "import importlib\ndef load_module(x): return importlib.import_module(x)"
    )
    project.write("method_clip.py", "SHIFT = float(open('limit.txt').read())")
    project.write("outer.sh", '. "$(dirname "$0")/config.sh"\necho $SHIFT')
    project.write("variable.sh", "echo ${RECOVERY_TEST_SHIFT:-1}")
    project.write("config.sh", "SHIFT=1")
    for name in ("cached.txt", "limit.txt"):
        project.write(name, "1")
    overrides = "generator.n=5,6", "replications=2"
    before = get_estimates(project.compute(*overrides))
    assert before == {name: [1] * 4 for name in (*CHANGED_INPUTS, "unaffected")}

    project.write("config.sh", "SHIFT=2")
    for name in ("cached.txt", "limit.txt", "override.txt", "table.txt"):
        project.write(name, "2")
    for name in ("RECOVERY_TEST_SHIFT", "RECOVERY_COPY_SHIFT"):
        monkeypatch.setenv(name, "2")
    after = get_estimates(project.compute(*overrides))
    assert after == {name: [2] * 4 for name in CHANGED_INPUTS} | {"unaffected": [1] * 4}
    reasons = dict(re.findall(r"Recomputing (\w+): (.*)", capsys.readouterr().err))
    assert reasons.keys() == CHANGED_INPUTS.keys()
    for name, changed_input in CHANGED_INPUTS.items():
        assert f"{changed_input} changed" in reasons[name]
        assert "something that it depends on" not in reasons[name]  # No cell needed the sample.


def test_logs_neither_stop_a_run_nor_recompute_it(project, capsys):
    project.define_estimators(
        """
        import logging, os, time
        LOG = "warnings.log"
        def fit_logger(data):
            time.sleep(0.005)
            if len(data) == 5 and data[0] > 1.3:
                logging.getLogger().addHandler(handler := logging.FileHandler(LOG))
                logging.warning("large value")
                logging.getLogger().removeHandler(handler)
                with open("outliers.txt", "a") as file:
                    print(data[0], file=file)
                os.system("echo large >> shell.log")
            return {"mu": data[0]}
        """
    )
    logs = [project.write(name, "") for name in ("warnings.log", "outliers.txt", "shell.log")]
    for _ in range(2):
        assert project.compute("generator.n=5,6", "replications=150", workers=2).complete
    assert all(log.stat().st_size for log in logs)
    assert "(300 stored, 0 to compute)" in capsys.readouterr().err


def test_merge_refuses_shards_that_differ_in_an_untracked_input(project):
    project.define_estimators(
        """
        import os
        def fit_listing(data):
            return {"mu": data[0] + len(os.listdir("markers"))}
        """
    )
    for number in (1, 2):
        project.write(f"markers/{number}", "")
        project.run(out=f"part{number}", shard=f"{number}/2")
    with pytest.raises(recovery.StudyError, match=r"part2 disagrees .* replication 1 of listing"):
        recovery.merge(["part1", "part2"], "all")
    assert not Path("all").exists()


class FakeJob:
    name = "slow"
    estimator = SimpleNamespace(target="fit")
    group = SimpleNamespace(generator=SimpleNamespace(target="draw"))


def select_cells(cell_count, replication_count, seconds):
    """Return the indices of the sampled cells, and the number of omitted cells."""
    jobs = [FakeJob() for _ in range(cell_count)]
    replications = np.arange(1, replication_count + 1)
    index = {"id": StoredJob(replications, 0 * replications, seconds, {}, 0)}
    job_ids = {job: ["id"] for job in jobs}
    sample, omitted = select_sample(job_ids, index, DEFAULT_SAMPLE, lambda *_: [1])
    return {jobs.index(job) for job in sample}, len(omitted)


@pytest.mark.parametrize(("replication_count", "seconds"), [(3, 0.3), (25, 60.0)])
def test_every_cell_is_verified_if_that_is_cheap(replication_count, seconds):
    assert select_cells(10, replication_count, seconds) == (set(range(10)), 0)


def test_an_expensive_sample_reports_its_coverage_and_rotates():
    selections = [select_cells(10, 4, 60.0) for _ in range(300)]
    assert {(len(cells), omitted_count) for cells, omitted_count in selections} == {(2, 8)}
    assert set().union(*(cells for cells, _ in selections)) == set(range(10))
