"""The recorded outcome of one fit."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from recovery.scoring.scores import Score


class ParameterRow(NamedTuple):
    """One parameter's `estimate` and inference, in the store's column order. NaN is missing."""

    estimate: float
    se: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    df: float = math.nan
    p_value: float = math.nan


class FitRecord(NamedTuple):
    """The outcome of one fit. `truth` and `rows` are keyed by parameter name."""

    status: str
    message: str
    truth: Mapping[str, float]
    rows: Mapping[str, ParameterRow] = frozendict()
    scores: Sequence[Score] = ()
    statistics: Mapping[str, float] = frozendict()
