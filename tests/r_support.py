"""Functions for the tests that run R."""

import shutil
import subprocess
from functools import cache

import numpy as np
import pytest

from recovery.estimators import RFunction

requires_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


@cache
def list_r_packages():
    command = ["Rscript", "-e", "cat(dir(.libPaths()))"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def require_r_packages(*packages):
    if missing := set(packages) - set(list_r_packages()):
        pytest.skip(f"R packages are not installed: {missing}")


def fit_code(code, data=0.0, **arguments):
    return RFunction("fit", code=code, arguments=arguments).fit(data, np.random.default_rng(0))
