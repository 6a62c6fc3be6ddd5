"""The inputs that R code depends on, and the failures of its environment."""

import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from r_support import fit_code, require_r_packages, requires_r

from recovery.contracts import ExecutionEnvironmentError, inputs
from recovery.estimators.r.function import RError

pytestmark = [requires_r, pytest.mark.filterwarnings("ignore::UserWarning")]
EVALUATE = "fit <- function(data) { eval(parse(text = data)); c(mu = 0) }"


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorded = defaultdict(list)
    monkeypatch.setattr(sys, "audit", lambda event, *arguments: recorded[event].append(arguments))
    return recorded


def get_files(events):
    return {path for (path,) in events[inputs.INPUT_FILE_EVENT]}


def test_every_fit_records_versions_and_package_files(events):
    require_r_packages("MASS")
    code = "fit <- function(data) c(mu = MASS::ginv(1))"
    fit_code(code)
    events.clear()
    fit_code(code)
    script = (
        "cat(as.character(getRversion()), packageDescription('MASS')$Version, find.package('MASS'))"
    )
    output = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True).stdout
    r_version, package_version, directory = output.split(maxsplit=2)
    values = dict(events[inputs.INPUT_EVENT])
    assert values["R version"] == r_version
    assert values["R locale"] == "UTF-8, collation C"
    assert {name: value for name, value in values.items() if "package" in name} == {
        "R package MASS": package_version
    }
    expected = [Path(directory, "DESCRIPTION"), Path(directory, "R/MASS.rdb")]
    assert {*expected, *Path(directory).glob("libs/*.so")} <= set(map(Path, get_files(events)))


def test_files_that_are_read_are_recorded(events, tmp_path):
    Path("sub").mkdir()
    for name in ("a.R", "b.R", "c.csv", "d.txt", "e.txt", "sub/f.txt", "g.txt"):
        Path(name).write_text("1\n")
    fit_code(EVALUATE, "saveRDS(1, 'h.rds'); x <- 1; save(x, file = 'i.RData')")
    startup_files = get_files(events)
    assert not {"h.rds", "i.RData"} & startup_files
    code = """source("a.R")
    fit <- function(data) {
      sys.source("b.R", new.env()); read.csv("c.csv"); scan("d.txt"); readLines(file("e.txt"))
      readRDS("h.rds"); load("i.RData"); system2("sort", "g.txt")
      try(dyn.load("missing.so"), TRUE); try(readLines("missing.txt"), TRUE)
      writeLines("1", "output.txt"); readLines("output.txt")
      connection <- file("unopened.txt"); writeLines("1", connection); close(connection)
      if (!file.exists("log.txt")) cat("1", file = "log.txt", append = TRUE)
      readLines(file.path(R.home("etc"), "Renviron"))
      previous <- setwd("sub"); readLines("f.txt"); setwd(previous)
      c(mu = 0)
    }"""
    fit_code(code)
    events.clear()
    fit_code(code)
    assert get_files(events) - startup_files == {
        *("a.R", "b.R", "c.csv", "d.txt", "e.txt", "g.txt", "h.rds", "i.RData"),
        *("missing.so", "missing.txt", str(tmp_path / "sub/f.txt"), shutil.which("sort")),
    }


def test_changed_inputs_reload_the_code(events, monkeypatch):
    code = """source("shift.R")
    scale <- as.numeric(Sys.getenv("SCALE", "1"))
    fit <- function(data) { sapply("OTHER", Sys.getenv); Sys.timezone(); c(mu = shift * scale) }"""
    Path("shift.R").write_text("shift <- 1\n")
    assert fit_code(code).values == {"mu": 1}
    variables = {name for (name,) in events[inputs.INPUT_VARIABLE_EVENT]}
    assert {name for name in variables if not name.startswith("R_")} == {"SCALE", "OTHER"}
    Path("shift.R").write_text("shift <- 2\n")
    assert fit_code(code).values == {"mu": 2}
    monkeypatch.setenv("SCALE", "5")
    assert fit_code(code).values == {"mu": 10}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("library(absentpackage)", "absentpackage"),
        ("absentpackage::estimate()", "absentpackage"),
        ("require(absentpackage); estimate()", "absentpackage"),
        ("read.csv('absent.csv')", "absent.csv"),
        ("readRDS('absent.rds')", "absent.rds"),
        ("sys.source('absent.R')", "absent.R"),
        ("dyn.load('absent.so')", "absent.so"),
        ("numeric(1e15)", "cannot allocate"),
        pytest.param(
            "writeLines('text', '/dev/full')",
            "No space left",
            marks=pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full"),
        ),
    ],
)
def test_environment_failure_is_not_an_r_error(events, expression, message):
    with pytest.raises(ExecutionEnvironmentError, match=message):
        fit_code(EVALUATE, expression)


def test_handled_missing_file_does_not_excuse_an_error(events):
    with pytest.raises(RError, match="singular"):
        fit_code(EVALUATE, "try(readLines('absent.txt'), TRUE); solve(matrix(0))")


def test_failed_load_is_not_cached(events):
    code = "source('late.R'); fit <- function(data) c(mu = shift)"
    with pytest.raises(ExecutionEnvironmentError, match=r"late\.R"):
        fit_code(code)
    assert "late.R" in get_files(events)
    Path("late.R").write_text("shift <- 3\n")
    assert fit_code(code).values == {"mu": 3}


def test_absent_optional_package_is_an_input(events):
    fit_code(EVALUATE, "requireNamespace('absentpackage', quietly = TRUE)")
    assert any(path.endswith("absentpackage/DESCRIPTION") for path in get_files(events))
