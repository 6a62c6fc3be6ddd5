"""Detecting a generator that repeats its data, or a part of them, in every replication."""

import operator
import time
from itertools import count
from typing import Any

import cloudpickle
import numpy as np

from recovery.contracts import StudyError
from recovery.execution.components import BuiltGenerator
from recovery.execution.streams import get_global_states, seed_global_states
from recovery.storage.inputs import CONSTANT_DATA, CONSTANT_SEED

# A small discrete sample can repeat by chance, so replications are drawn until one differs.
MAX_DRAWS, MAX_SECONDS, MIN_DRAWS = 1000, 3.0, 4


def draw_first_replication(generator: BuiltGenerator, cell_label: str) -> tuple[Any, bool]:
    """Return the draw of replication 1, and whether any of it could repeat in every replication."""
    rng = generator.create_rng(1)
    seed_global_states(generator.spec.seed, generator.spec.stream, 1)
    initial_state, global_states = rng.bit_generator.state, get_global_states()
    sample, seeds = _draw_and_record_seeds(generator, 1, cell_label, rng)
    ignores_rng = rng.bit_generator.state == initial_state
    return sample, bool(seeds) or ignores_rng or get_global_states() != global_states


def detect_repetition(generator: BuiltGenerator, cell_label: str) -> str | None:
    """Return `CONSTANT_DATA`, `CONSTANT_SEED` or None. Raise `StudyError` if both apply."""
    deadline, first_data, first_states = time.monotonic() + MAX_SECONDS, None, []
    first_seeds, sets_seed = set[str](), False
    for replication in count(1):
        (data, truth), seeds = _draw_and_record_seeds(generator, replication, cell_label)
        states = get_global_states()
        try:
            serialised_data = cloudpickle.dumps((data, truth.values))
        except Exception:
            serialised_data = None
        if replication == 1:
            first_data, first_states, first_seeds = serialised_data, states, seeds
            continue
        # The harness seeds each replication differently, so equal states were reseeded.
        sets_seed = bool(seeds & first_seeds) or any(
            map(operator.eq, states, first_states, strict=False)
        )
        if serialised_data is None or serialised_data != first_data:
            return CONSTANT_SEED if sets_seed else None
        if replication >= MAX_DRAWS or (replication >= MIN_DRAWS and time.monotonic() > deadline):
            break
    if sets_seed or seeds:
        raise StudyError(
            f"The generator {generator.spec.target} sets a constant seed, so its first "
            f"{replication} replications all have the same data set. Remove the seed, and draw "
            "from its argument rng."
        )
    return CONSTANT_DATA


def _draw_and_record_seeds(
    generator: BuiltGenerator,
    replication: int,
    cell_label: str,
    rng: np.random.Generator | None = None,
) -> tuple[Any, set[str]]:
    generator.random_states.recorded_seeds = seeds = set[str]()
    try:
        return generator.draw(replication, cell_label, rng), seeds
    finally:
        generator.random_states.recorded_seeds = None
