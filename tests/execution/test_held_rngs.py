"""RNGs that modules hold or that calls retain, and constant seeds in a part of the data."""

import subprocess
import sys

import pytest

import recovery

MODULE = "import numpy as np\nrng = np.random.default_rng({})\nOFFSET = rng.normal()"
SCRIPT = """
import numpy as np
import recovery
import first, second, unseeded_a, unseeded_b
from same_seed import rng as imported_rng

rng = np.random.default_rng(1)

def draw(_):
    rngs = rng, first.rng, second.rng, imported_rng, unseeded_a.rng, unseeded_b.rng
    truth = {f"x{index}": each.normal() for index, each in enumerate(rngs)}
    return recovery.Sample(None, truth=truth | {"a": unseeded_a.OFFSET, "b": unseeded_b.OFFSET})

def fit(data):
    return {"x0": 0.0}

if __name__ == "__main__":
    estimators = {"fit": {"_target_": "__main__.fit"}}
    study = {"generator": {"_target_": "__main__.draw"}, "estimators": estimators}
    recovery.run(study, ["replications=3"], out="script", workers=1, shard="1/1")
"""


def test_each_modules_rng_has_its_own_stream_however_it_is_imported(project):
    seeds = {"first": 1, "second": 2, "same_seed": 1, "unseeded_a": "", "unseeded_b": ""}
    for name, seed in seeds.items():
        project.write(f"{name}.py", MODULE.format(seed))
    project.write("mine.py", SCRIPT)
    project.write("other.py", "from second import rng\ndef fit(data): return {'x0': rng.normal()}")
    project.write(
        "study.yaml",
        """
        generator: {_target_: mine.draw}
        estimators: {other: {_target_: other.fit}, fit: {_target_: mine.fit}}
        """,
    )
    rows = project.compute("replications=3").estimates.query("estimator == 'fit'")
    assert rows["truth"].nunique() == 6 * 3 + 2

    # `python -m` and `python -c` processes, as the resource trackers are, would import this file.
    project.write("elsewhere/signal.py", "raise RuntimeError")
    command = [sys.executable, str(project.directory / "mine.py")]
    process = subprocess.run(command, cwd="elsewhere", capture_output=True, text=True, check=True)
    assert "Traceback" not in process.stderr
    script_rows = recovery.load("elsewhere/script").estimates
    assert script_rows["truth"].tolist() == rows["truth"].tolist()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("data[0]", "get_rng().normal() if data[0] > 1 else 0", "estimator mine.first .* creates"),
        ("rng.normal(0", "get_rng().normal(0", "generator mine.draw .* creates an RNG"),
        ("rng.normal(0", "RNG.spawn(1)[0].normal(0", "generator mine.draw .* fixed population"),
    ],
)
def test_the_component_that_keeps_random_state_is_named(project, old, new, message):
    project.edit("mine.py", old, new)
    project.append(
        "mine.py",
        """
        import functools, numpy as np
        RNG = np.random.default_rng(1)
        get_rng = functools.cache(lambda: np.random.default_rng(42))
        """,
    )
    with pytest.raises(recovery.StudyError, match=message):
        project.compute("replications=60")


@pytest.mark.parametrize(
    "noise", ["np.random.default_rng(123).normal()", "np.random.seed(1) or np.random.normal()"]
)
def test_constant_estimates_from_a_constant_seed_are_reported(project, noise):
    project.define_estimators(
        f"""
        import numpy as np
        def draw(rng, n):
            return recovery.Sample([{noise}, rng.normal()], truth={{"mu": 0.0, "fixed": 1.0}})
        def fit_constant(data):
            return {{"mu": data[0]}}
        def fit_varying(data):
            global last_rng
            last_rng = np.random.default_rng(7)  # It is retained, but no later call uses it.
            return {{"mu": data[1] + last_rng.normal(), "fixed": 1.0}}
        """
    )
    [warning] = project.compute().manifest["warnings"]
    assert "mine.draw sets a constant seed, and the estimates of mu by constant" in warning
