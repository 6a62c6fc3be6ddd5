"""Dense ranks of integer keys."""

import numpy as np
import pytest

from recovery.results.codes import rank_keys


@pytest.mark.parametrize(("count", "key_limit"), [(0, 1), (200, 150), (200, 10**12)])
def test_dense_and_sparse_keys_are_ranked_as_by_numpy(count, key_limit):
    keys = np.random.default_rng(0).integers(key_limit, size=count)
    distinct, ranks = np.unique(keys, return_inverse=True)
    assert [array.tolist() for array in rank_keys(keys)] == [ranks.tolist(), distinct.tolist()]
