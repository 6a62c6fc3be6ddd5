"""A class model that parameter values define, without a fit.

Its likelihood is built on placeholder responses. They set the names of the parameters and the
scaling of the coordinates, and no simulated value depends on them otherwise.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recovery.contracts import ModelError
from recovery.estimators.classes.items import ClassItem
from recovery.estimators.classes.likelihood import ClassLikelihood
from recovery.estimators.classes.simulator import ClassSimulator
from recovery.estimators.core.likelihood import linearise
from recovery.estimators.families.item_family import Coding, Sharing
from recovery.estimators.formula.categories import format_level
from recovery.estimators.formula.dataframes import find_column

if TYPE_CHECKING:
    from recovery.estimators.classes.model import LatentClassModel


def specify_class_model(
    model: LatentClassModel,
    table: pd.DataFrame,
    parameters: Mapping[str, Any],
    outcomes: Mapping[str, Any],
) -> ClassSimulator:
    """Return the simulator of `model` at `parameters`, for covariates like those in `table`."""
    if outcomes:
        raise ModelError("outcomes is for spline and Beta links, and the model has none. Omit it.")
    if model.weights:
        raise ModelError("A generating model draws one row for each subject. Leave weights out.")
    if conflicts := [x.name for x in model.items if find_column(x.name, table) is not None]:
        raise ModelError(f"{conflicts[0]} is an item, so it cannot be in the design. Rename it.")
    rng = np.random.default_rng(0)
    responses = {item.name: _create_responses(item, len(table), rng) for item in model.items}
    table = pd.concat([table.reset_index(drop=True), pd.DataFrame(responses)], axis=1)
    design = model.build_design(table)
    likelihood = ClassLikelihood(design, design.is_present.astype(float))
    values = linearise(likelihood, likelihood.start)[0]
    simulator = ClassSimulator(model, likelihood, likelihood.start, table, values)
    return simulator.specify_parameters(parameters)


def _create_responses(item: ClassItem, row_count: int, rng: np.random.Generator) -> Any:
    """Return valid responses that have every category. Unlabelled categories count from 0."""
    family, categories = item.distribution, item.categories
    if not family.is_categorical:
        coding = Coding(truncation=categories if isinstance(categories, int) else None)
        parameters = np.ones((1, len(family.list_parameters(coding, Sharing.SHARED))))
        return family.sample_responses(coding, parameters, np.zeros(row_count, int), rng)
    if categories is None:
        raise ModelError(
            f"Simulating the {item.family} item {item.name} needs its categories. Set "
            f"items.{item.name}.categories to their number or their labels."
        )
    count = categories if isinstance(categories, int) else len(categories)
    if row_count < count:
        raise ModelError(f"The {count} categories of {item.name} outnumber the {row_count} rows.")
    codes = np.arange(row_count) % count
    if isinstance(categories, int):
        return codes
    numbers = pd.to_numeric(list(categories), errors="coerce")
    if np.isfinite(numbers).all() and tuple(map(format_level, numbers.tolist())) == categories:
        return numbers[codes]
    return pd.Categorical.from_codes(codes, categories, ordered=family.is_ordered)
