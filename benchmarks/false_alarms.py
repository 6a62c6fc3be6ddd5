"""Measure the type I error rate of `recovery check`, and its power against injected faults.

The names of `draw`, `mean` and their settings determine the random streams, and so the counts.
"""

import tempfile
from typing import Any

import numpy as np
import pandas as pd

import recovery

SAMPLE_SIZE, TRUTH, SEEDS_PER_BATCH = 10, 0.1, 250
CHECKS = [
    {"measure": "standardised_bias", "between": [0, 0]},
    {"measure": "coverage", "between": [0.95, 0.95]},
    {"measure": "empirical_se", "between": [SAMPLE_SIZE**-0.5, SAMPLE_SIZE**-0.5]},
    {"measure": "model_se_error", "between": [0, 0]},
]
FAULTS = {
    "a bias of 0.2 SD": {"shift": 0.2},
    "standard errors 20% too small": {"se_factor": 0.8},
    "a flipped sign, with the truth at 0.3 SD": {"sign": -1},
    "10% of fits failing": {"fails": 0.1},
}


def draw(rng: np.random.Generator, skewed: bool) -> recovery.Sample:
    """Draw data with mean `TRUTH` and SD 1, which are exponential if `skewed`, or else normal."""
    noise = rng.exponential(size=SAMPLE_SIZE) - 1 if skewed else rng.normal(size=SAMPLE_SIZE)
    return recovery.Sample(TRUTH + noise, {"mu": TRUTH})


def mean(
    data: Any, rng: Any, shift: float = 0, se_factor: float = 1, sign: int = 1, fails: float = 0
) -> recovery.Estimates:
    """Estimate the mean of `data`, multiplied by `sign` and biased by `shift` standard errors.

    `se_factor` multiplies the standard error, and `fails` is the probability of non-convergence.
    """
    if rng.random() < fails:
        return recovery.Estimates({"mu": np.nan}, status="not_converged")
    estimate = sign * data.mean() + shift / SAMPLE_SIZE**0.5
    se = se_factor * data.std(ddof=1) / SAMPLE_SIZE**0.5
    return recovery.Estimates({"mu": estimate}, se={"mu": se}, df=SAMPLE_SIZE - 1)


def run_checks(fault: dict[str, Any], first_seed: int = 0, skewed: bool = False) -> pd.DataFrame:
    """Return the check table of `mean` with the settings `fault`, with one cell for each seed.

    The seeds start at `first_seed`. Each has the type I error rate of a separate check.
    """
    study = {
        "generator": {"_target_": draw, "skewed": skewed},
        "estimators": {"mean": {"_target_": mean, **fault}},
        "sweep": {"seed": list(range(first_seed, first_seed + SEEDS_PER_BATCH))},
        "replications": 600,
        # A t interval does not have nominal coverage for skewed data.
        "checks": [check for check in CHECKS if not skewed or check["measure"] != "coverage"],
        "false_alarms": 0.001 * SEEDS_PER_BATCH,
    }
    with tempfile.TemporaryDirectory() as output_directory:
        return recovery.check(study, out=output_directory, quiet=True).table


def print_failure_count(
    label: str, fault: dict[str, Any], batch_count: int, skewed: bool = False
) -> None:
    """Print the row `label`: how many seeds of `batch_count` batches fail a check under `fault`."""
    tables = (run_checks(fault, batch * SEEDS_PER_BATCH, skewed) for batch in range(batch_count))
    failure_count = sum(table.query("verdict != 'pass'")["cell"].nunique() for table in tables)
    print(f"| {label} | {batch_count * SEEDS_PER_BATCH:,} | {failure_count:,} |", flush=True)


if __name__ == "__main__":
    print("| estimator | seeds | red |\n|---|--:|--:|")
    print_failure_count("sound", {}, batch_count=16)
    print_failure_count("sound, on exponential data", {}, batch_count=16, skewed=True)
    bias_rows = run_checks({}).query("measure == 'standardised_bias'")
    detectable_bias = float(bias_rows["catches_above"].mean())
    label = f"the bias that it claims to catch, {detectable_bias:.3f} SD"
    for fault_label, fault in (FAULTS | {label: {"shift": detectable_bias}}).items():
        print_failure_count(fault_label, fault, batch_count=4)
