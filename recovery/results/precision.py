"""`target_mcse`: the number of replications that each cell needs."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list, suggest_option
from recovery.formatting.names import format_cell
from recovery.measures import Array
from recovery.study.precision import McseTarget, parse_mcse_targets

if TYPE_CHECKING:
    from recovery.results.results import Results

# With fewer, the MCSE is too imprecise for a stopping rule.
FIRST_ROUND_REPLICATIONS = 100
# Bounds on a round's growth factor. They keep rounds few, and limit the effect of a noisy MCSE.
MIN_GROWTH, MAX_GROWTH = 1.1, 5.0
_MAX_REPORTED_CELLS = 3


def compute_next_counts(
    results: Results, targets: Sequence[McseTarget], max_counts: Sequence[int]
) -> list[int]:
    """Return each cell's replication count for the next round towards `targets`.

    It is at most `max_counts`, and depends only on `results`, not on workers or interruptions.
    """
    counts = [cell["replications"] for cell in results.manifest["cells"]]
    factors, errors = _compute_growth_factors(results, targets)
    if errors:
        raise StudyError(f"{errors[0]} The completed fits are saved.")
    return [
        count
        if factor <= 1
        else min(max_count, math.ceil(count * min(MIN_GROWTH * factor, MAX_GROWTH)))
        for count, factor, max_count in zip(counts, factors.tolist(), max_counts, strict=True)
    ]


def find_unmet_targets(results: Results) -> list[str]:
    """Return messages about the entries of `target_mcse` that `results` does not meet."""
    targets = parse_mcse_targets(results.manifest["target_mcse"], results.definitions)
    if not targets:
        return []
    factors, messages = _compute_growth_factors(results, targets)
    cell_names = [
        format_cell(results.cell_labels[index]) or "the one cell"
        for index in np.flatnonzero(factors > 1)
    ]
    if len(cell_names) > _MAX_REPORTED_CELLS:
        cell_names[_MAX_REPORTED_CELLS:] = [f"and {len(cell_names) - _MAX_REPORTED_CELLS} more"]
    if cell_names:
        messages.append(
            f"target_mcse is not reached in {'; '.join(cell_names)}. Run the study again, and "
            "raise replications if it is at that cap."
        )
    return messages


def _compute_growth_factors(
    results: Results, targets: Sequence[McseTarget]
) -> tuple[Array, list[str]]:
    """Return each cell's required growth factor, and errors for `targets` that match no row."""
    summary, factors, errors = results.compute_summary(), np.zeros(len(results.cells)), []
    for target in targets:
        measure, scope = target.measure, target.scope
        measure_rows = summary[(summary["measure"] == measure) & (summary["n_used"] > 0)]
        rows = scope.filter_rows(measure_rows, results)
        if patterns := scope.find_unmatched_patterns(rows["parameter"].unique()):
            hint = suggest_option(patterns[0], measure_rows["parameter"].unique())
            errors.append(f"target_mcse finds no {measure} of {format_list(patterns)}. {hint}")
        elif rows.empty:
            errors.append(f"target_mcse finds no {measure}. Choose a measure that the study has.")
        mcse, n = rows["mcse"].fillna(math.inf), rows["n_used"]
        if results.definitions[measure].is_proportion:
            # An observed rate of 0 or 1 has an MCSE of 0, so add two successes and two failures.
            proportion = (rows["value"] * n + 2) / (n + 4)
            mcse = np.sqrt(proportion * (1 - proportion) / n)
        np.maximum.at(
            factors, rows["cell"].to_numpy(int), (mcse.to_numpy(float) / target.mcse) ** 2
        )
    return factors, errors
