from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from recovery import Estimates, RecoveryError
from recovery.scoring.adapters.conversion import to_estimates, to_parameter_rows


def test_other_object_with_named_params_is_read():
    result = SimpleNamespace(params=pd.Series({"a": 1.0}), bse=pd.Series({"a": 0.5}))
    estimates = to_estimates(result, 0.95)
    assert (estimates.values, estimates.se, estimates.status) == ({"a": 1}, {"a": 0.5}, "ok")


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (0.5, "returned float"),
        (SimpleNamespace(params=np.ones(2)), "do not have a name"),
        (SimpleNamespace(params=[1, 2]), "do not have a name"),
        (SimpleNamespace(params=pd.Series([1, 2])), "do not have a name"),
        (SimpleNamespace(params={"max_depth": 3}), "do not have a name"),
        (Estimates({"mu": 1}, se={"nu": 1}), "'nu', which has no estimate"),
        (Estimates({"mu": 1}, se={"mu": -1}), "negative se"),
        (Estimates({"mu": 1}, lower={"mu": 0}), "same names"),
        (Estimates({"mu": [1, 2]}), "one number for each name"),
    ],
)
def test_malformed_estimates_are_explained(result, message):
    with pytest.raises(RecoveryError, match=message):
        to_parameter_rows(to_estimates(result, 0.95))
