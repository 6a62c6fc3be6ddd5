"""Results from fits that are scored and stored in this process, without workers."""

from types import SimpleNamespace

import numpy as np

from recovery.results.results import Results
from recovery.scoring.derived import parse_derived
from recovery.scoring.fits import read_truth, score_fit
from recovery.storage.manifest import FORMAT
from recovery.storage.records import Records
from recovery.storage.store import Store


def score_estimates(estimates, sample, rename=None, derived=None):
    settings = SimpleNamespace(path="x", rename={}, level=0.95, derived=parse_derived(derived))
    truth = read_truth(sample, settings)
    settings.rename = rename or {}
    return score_fit(estimates, truth, settings)


def store_fits(directory, draw, estimators, count, **manifest_keys):
    """Return the results of `count` replications. Each estimator takes the data and an RNG."""
    rng, records, store = np.random.default_rng(0), Records(), Store(directory)
    for replication in range(1, count + 1):
        sample = draw(rng)
        for name, fit in estimators.items():
            records.append(name, replication, score_estimates(fit(sample.data, rng), sample), 0.5)
    cell = {"labels": {}, "replications": count, "seed": 0, "level": 0.95, "generator": None}
    cell["estimators"] = {name: {"job": name} for name in estimators}
    manifest = dict.fromkeys(("source", "target_mcse", "names", "figures", "tables"))
    manifest |= {key: {} for key in ("config", "select", "code", "versions", "overrides")}
    manifest |= {"format": FORMAT, "name": "test", "description": "", "swept": [], "highlight": []}
    manifest |= {"reference": next(iter(estimators)), "null": 0.0, "outside": False}
    run = store.add_run(manifest | {"cells": [cell]} | manifest_keys)
    with store.open_writer(run) as writer:
        writer.add(records)
    return Results(store, store.read_manifest(run))
