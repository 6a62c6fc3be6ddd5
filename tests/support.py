"""A temporary user project, and numerical derivatives."""

import re
import time
from pathlib import Path
from textwrap import dedent

import numpy as np
import yaml

import recovery

ROOT = Path(__file__).parents[1]
MINE = """
import recovery


def draw(rng, n, sd=1.0):
    return recovery.Sample(rng.normal(0, sd, n), truth={"mu": 0.0})


def mean(data, shrink=0.0):
    se = data.std(ddof=1) / len(data) ** 0.5
    return recovery.Estimates({"mu": (1 - shrink) * data.mean()}, se={"mu": se})


def first(data):
    return recovery.Estimates({"mu": data[0]}, se={"mu": 1.0})
"""
STUDY = """
generator: {_target_: mine.draw, n: 10}
estimators:
  mean: {_target_: mine.mean}
  first: {_target_: mine.first}
replications: 20
"""


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.write("mine.py", MINE)
        self.write("study.yaml", STUDY)

    def write(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    def append(self, name, text):
        self.write(name, (self.directory / name).read_text(encoding="utf-8") + dedent(text))

    def edit(self, name, old, new):
        text = (self.directory / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def run(self, *overrides, **options):
        return recovery.run("study.yaml", overrides, **{"workers": 1} | options)

    def compute(self, *overrides, **options):
        """Run the study without writing its report, which takes most of a small run's time."""
        return self.run(*overrides, shard="1/1", **options)

    def define_estimators(self, code, **settings):
        """Make each function in `code` whose name starts with fit_ an estimator of the study."""
        self.append("mine.py", code)
        names = re.findall(r"^(?:def|class) fit_(\w+)", dedent(code), re.M)
        estimators = {x: {"_target_": f"mine.fit_{x}", **settings.get(x, {})} for x in names}
        study = yaml.safe_load(STUDY) | {"estimators": estimators}
        self.write("study.yaml", yaml.safe_dump(study, sort_keys=False))


def get_estimates(results):
    """Return each estimator's estimates, in the order of the cells and replications."""
    return results.estimates.groupby("estimator")["estimate"].agg(list).to_dict()


def get_measure_row(summary, name, **filters):
    """Return the single row of `summary` that has the measure `name` and matches `filters`."""
    rows = summary[summary["measure"] == name]
    for column, value in filters.items():
        rows = rows[rows[column] == value]
    assert len(rows) == 1
    return rows.iloc[0]


def compute_jacobian(function, point, steps):
    shifts = np.diag(steps * np.ones(len(point)))
    return np.array([(function(point + s) - function(point - s)) / (2 * s.sum()) for s in shifts]).T


def compute_hessian(function, point, steps):
    return compute_jacobian(lambda inner: compute_jacobian(function, inner, steps), point, steps)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
