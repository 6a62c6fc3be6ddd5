"""A rerun equals a run in an empty directory, whatever the user's code reads."""

import os
import re

import pytest

import recovery
from recovery.execution.provenance.libraries import identify_library
from support import get_estimates

READERS = """
import importlib, os, sqlite3, subprocess, sys, tempfile
from pathlib import Path
import pyarrow.csv

def fit_setting(data, path):
    return {"mu": pyarrow.csv.read_csv(path)["x"][0].as_py()}  # Opened by C++ code.

def fit_computed_path(data):
    return {"mu": float(Path(__file__).with_name(f"shift{2 * 21}.txt").read_text())}

def fit_optional_file(data):
    try:
        return {"mu": float(Path("optional.txt").read_text())}
    except FileNotFoundError:
        return {"mu": 1.0}

def fit_variable(data):
    return {"mu": float(os.getenv("RECOVERY_TEST_SHIFT", 1))}

def fit_script(data):
    script = "scr" + str.lower("IPT.py")
    return {"mu": float(subprocess.check_output([sys.executable, "-S", script]))}

def fit_computed_import(data):
    return {"mu": importlib.import_module("plug" + str.lower("IN")).SHIFT}

def fit_indirect_library(data):
    import outer_library
    return {"mu": outer_library.get_shift()}

def fit_unaffected(data):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "value").write_text("1")
        value = float(Path(directory, "value").read_text())
    Path("scratch.txt").write_text(str(data[0]))
    with open("log.txt", "a") as log:
        log.write(Path("scratch.txt").read_text() + str(len(os.environ.copy())))
    return {"mu": value}
"""
CHANGED_INPUTS = {
    "setting": "table.csv",
    "computed_path": "shift42.txt",
    "optional_file": "optional.txt",
    "variable": "RECOVERY_TEST_SHIFT",
    "script": "script.py",
    "computed_import": "plugin.py",
    "indirect_library": "inner_library",
}


def write_inputs(project, shift):
    project.write("table.csv", f"x\n{shift}\n")
    project.write("shift42.txt", f"{shift}")
    project.write("script.py", f"print({shift})")
    project.write("plugin.py", f"SHIFT = {shift}")
    project.write("site-packages/inner_library.py", f"SHIFT = {shift}")


def test_each_changed_input_is_named_and_recomputes_only_its_readers(project, monkeypatch, capsys):
    project.define_estimators(READERS, setting={"path": "table.csv"})
    project.write(
        "site-packages/outer_library.py",
        "def get_shift():\n    import inner_library\n    return inner_library.SHIFT",
    )
    monkeypatch.syspath_prepend(project.directory / "site-packages")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    write_inputs(project, 1)
    before = get_estimates(project.compute("replications=2"))
    assert before == {name: [1, 1] for name in (*CHANGED_INPUTS, "unaffected")}

    write_inputs(project, 2)
    project.write("optional.txt", "2")
    monkeypatch.setenv("RECOVERY_TEST_SHIFT", "2")
    after = get_estimates(project.compute("replications=2"))
    assert after == {name: [2, 2] for name in CHANGED_INPUTS} | {"unaffected": [1, 1]}
    reasons = dict(re.findall(r"Recomputing (\w+): (.*)", capsys.readouterr().err))
    assert reasons.keys() == CHANGED_INPUTS.keys()
    for name, changed_input in CHANGED_INPUTS.items():
        assert f"{changed_input} changed" in reasons[name]
    assert get_estimates(recovery.load("results/study", run=0)) == before

    write_inputs(project, 1)
    (project.directory / "optional.txt").unlink()
    monkeypatch.delenv("RECOVERY_TEST_SHIFT")
    assert get_estimates(project.compute("replications=2")) == before
    assert "(16 stored, 0 to compute)" in capsys.readouterr().err


def test_an_extension_that_is_rebuilt_at_the_same_size_has_another_digest(project, monkeypatch):
    project.write("site-packages/compiled_library/__init__.py", "")
    monkeypatch.syspath_prepend(project.directory / "site-packages")
    digests = set()
    for content in ("first", "other"):
        project.write("site-packages/compiled_library/kernel.so", content)
        digests.add(identify_library("compiled_library"))
    assert len(digests) == 2


def test_an_input_that_cannot_be_observed_is_found_by_repeating_fits(project, capsys):
    project.define_estimators(
        """
        import os
        def fit_listing(data):
            return {"mu": len(os.listdir("markers"))}
        def fit_constant(data):
            return {"mu": 0.0}
        """
    )
    project.write("markers/first", "")
    project.compute("generator.n=5,6", "replications=3")
    project.write("markers/second", "")
    results = project.compute("generator.n=5,6", "replications=4")
    assert get_estimates(results)["listing"] == [2] * 8
    messages = capsys.readouterr().err
    assert "(6 stored, 10 to compute)" in messages
    assert re.search("Recomputing listing: .* estimate of mu was 1 and is now 2", messages)


def test_an_input_that_changes_during_a_run_stops_it(project):
    project.write("shift.txt", "1")
    project.define_estimators(
        """
        import os, pathlib
        def fit_reader(data):
            if os.path.exists("started"):  # As an editor would, from another process.
                os.system("echo 2 > shift.txt")
            os.makedirs("started", exist_ok=True)
            return {"mu": float(pathlib.Path("shift.txt").read_text())}
        """
    )
    with pytest.raises(recovery.StudyError, match=r"changed during the run.*shift\.txt"):
        project.compute()
    assert get_estimates(recovery.load("results/study")) == {"reader": [1]}


def test_shards_merge_only_if_their_inputs_agree(project, monkeypatch):
    project.define_estimators(
        """
        import os
        def fit_variable(data):
            return {"mu": float(os.environ["RECOVERY_TEST_SHIFT"])}
        """
    )
    for number in (1, 2):
        monkeypatch.setenv("RECOVERY_TEST_SHIFT", str(number))
        project.run(out=f"part{number}", shard=f"{number}/2")
    with pytest.raises(recovery.StudyError, match=r"differ in .* RECOVERY_TEST_SHIFT"):
        recovery.merge(["part1", "part2"], "all")
    project.run(out="part1", shard="1/2")
    assert get_estimates(recovery.merge(["part1", "part2"], "all")) == {"variable": [2] * 20}


def test_failures_of_the_environment_are_not_results(project, capsys):
    project.define_estimators(
        """
        import os
        def raise_until_repaired(data, error):
            if data[0] > 0 and not os.path.isdir("repaired"):
                raise error
            return {"mu": data[0]}
        def fit_memory(data):
            return raise_until_repaired(data, MemoryError())
        def fit_disk(data):
            return raise_until_repaired(data, OSError(28, "No space left on device"))
        def fit_package(data):
            return raise_until_repaired(data, ModuleNotFoundError("absent"))
        """
    )
    with pytest.raises(recovery.StudyError, match=r"fits of disk are not stored.*No space"):
        project.compute()
    stored_fits = recovery.load("results/study").fits
    assert set(stored_fits["status"]) == {"no_se"}
    assert 0 < len(stored_fits) < 60
    os.mkdir("repaired")  # noqa: PTH102
    results = project.compute()
    assert f"({len(stored_fits)} stored, " in capsys.readouterr().err
    assert list(results.fits["status"]) == ["no_se"] * 60


def test_retry_covers_every_failed_status(project, capsys):
    project.define_estimators(
        """
        import os
        def fit_unstable(data):
            if data[0] < 0 or os.path.isdir("repaired"):
                return {"mu": data[0]}
            return 1 / 0 if data[1] > 0 else recovery.Estimates(status="not_converged")
        """
    )
    counts = project.compute().fits["status"].value_counts()
    assert set(counts.index) == {"no_se", "error", "not_converged"}
    os.mkdir("repaired")  # noqa: PTH102
    assert list(project.compute(retry=True).fits["status"]) == ["no_se"] * 20
    assert f"({counts['no_se']} stored, " in capsys.readouterr().err
