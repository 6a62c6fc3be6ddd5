"""Binary and Poisson outcomes for designs whose items measure a latent variable."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from recovery.generators.constraints import validate_setting

type Family = Literal["normal", "binomial", "poisson"]
#: NumPy cannot draw a count with a larger log mean.
_MAX_LOG_MEAN = 40.0


def list_families(family: Family | Sequence[Family], item_count: int) -> list[Family]:
    """Return the setting `family` with an entry for each item."""
    families = [family] * item_count if isinstance(family, str) else list(family)
    is_valid = len(families) == item_count
    validate_setting("family", family, is_valid, f"one name, or a list of {item_count}")
    return families


def draw_outcomes(
    predictors: Any, errors: Any, families: Sequence[Family], rng: np.random.Generator
) -> Any:
    """The last axis has an entry for each of `families`. Only normal items have `errors`."""
    outcomes = predictors + errors
    for index, family in enumerate(families):
        values = predictors[..., index]
        if family == "binomial":
            outcomes[..., index] = rng.logistic(values) > 0
        elif family == "poisson":
            is_valid = values.max() < _MAX_LOG_MEAN
            validate_setting("family", family, is_valid, "normal or binomial at this scale")
            outcomes[..., index] = rng.poisson(np.exp(values))
    return outcomes
