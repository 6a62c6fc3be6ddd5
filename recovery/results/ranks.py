"""The truth's rank among a fit's draws, and the test of the ranks' uniformity."""

import zlib

import numpy as np
import pandas as pd

from recovery.measures import Array, ReplicationEstimates
from recovery.measures.uniformity import GRID, compute_ecdf, compute_uniformity_p_value
from recovery.scoring.scores import RANK_SCORES

RANK_TEST_COLUMNS = ["cell", "estimator", "parameter", "distance", "p_value", "n_used"]


def compute_rank_columns(estimates: pd.DataFrame, scores: pd.DataFrame) -> dict[str, Array]:
    """Return the `rank`, `draw_count` and `rank_fraction` of each row of `estimates`.

    `scores` has the `RANK_SCORES`. The fraction is the randomised probability integral transform.
    It is uniform on (0, 1) if the truth and the draws are exchangeable, whatever the ties and the
    number of draws.
    """
    parameters = estimates["parameter"].cat
    codes, base = parameters.codes.to_numpy(np.int64), len(parameters.categories)
    score_codes = parameters.categories.get_indexer(scores["parameter"].cat.categories)
    score_keys = (
        scores["fit"].to_numpy(np.int64) * base + score_codes[scores["parameter"].cat.codes]
    )
    rows = pd.Index(estimates["fit"].to_numpy(np.int64) * base + codes).get_indexer(score_keys)
    counts = np.full((len(RANK_SCORES), len(estimates)), np.nan)
    for values, name in zip(counts, RANK_SCORES, strict=True):
        is_selected = (scores["measure"] == name).to_numpy()
        values[rows[is_selected]] = scores["value"].to_numpy()[is_selected]
    below, tied, draw_count = counts
    name_hashes = np.array([zlib.crc32(x.encode()) for x in parameters.categories], np.uint64)
    keys = name_hashes[codes] << np.uint64(32) | estimates["replication"].to_numpy(np.uint64)
    rank = below + _hash_to_uniform(keys) * (tied + 1)
    return {
        "rank": np.floor(rank),
        "draw_count": draw_count,
        "rank_fraction": rank / (draw_count + 1),
    }


def compute_rank_tests(replications: ReplicationEstimates, groups: pd.DataFrame) -> pd.DataFrame:
    """Return the test of uniformity for each of `groups` that has ranks in `replications`."""
    rows = []
    if replications.rank_fraction is not None:
        keys = groups.itertuples(index=False, name=None)
        for key, values in zip(
            keys, replications.split_by_group(replications.rank_fraction), strict=True
        ):
            if len(ranks := values[~np.isnan(values)]):
                distance = np.abs(compute_ecdf(ranks) - GRID).max()
                rows.append((*key, distance, compute_uniformity_p_value(ranks), len(ranks)))
    return pd.DataFrame(rows, columns=RANK_TEST_COLUMNS).astype({"cell": np.int64})


def _hash_to_uniform(keys: Array) -> Array:
    """Map the unsigned 64-bit `keys` to pseudo-random numbers in (0, 1), by SplitMix64."""
    state = keys * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(multiplier)
    return ((state >> np.uint64(32)) + 0.5) / 2**32
