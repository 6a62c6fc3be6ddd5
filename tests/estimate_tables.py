"""A table of estimates from two correlated methods, in the form that `summarise` takes."""

import numpy as np
import pandas as pd


def generate_estimates(n=200, seed=0):
    rng = np.random.default_rng(seed)
    shared = rng.normal(0, 0.2, n)
    return pd.concat(
        pd.DataFrame(
            {
                "replication": range(n),
                "method": method,
                "estimate": 0.5 + shift + shared + rng.normal(0, sd, n),
                "se": rng.uniform(0.15, 0.3, n),
                "truth": 0.5,
            }
        )
        for method, shift, sd in (("A", 0, 0.1), ("B", 0.1, 0.2))
    ).reset_index(drop=True)
