"""Constraints on generator settings that an annotation cannot express."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recovery.contracts import ModelError

type Array = NDArray[Any]

MAX_VALUE_COUNT = 100_000_000


class Covariance(NamedTuple):
    """A covariance `matrix` and its symmetric square root."""

    matrix: Array
    square_root: Array


def validate_setting(name: str, value: object, is_valid: object, expected: str) -> None:
    """Raise a `ModelError` unless `is_valid`. `expected` describes the valid values of `name`."""
    if not is_valid:
        raise ModelError(f"{name} must be {expected}, not {value!r}.")


def validate_data_size(name: str, value: int, value_count: int) -> None:
    """Refuse the `value` of the setting `name` if a data set's `value_count` exceeds the limit."""
    expected = f"small enough for at most {MAX_VALUE_COUNT:,} outcome values in a data set"
    validate_setting(name, value, value_count <= MAX_VALUE_COUNT, expected)


def convert_to_array(name: str, values: Sequence[Any] | Array, *shapes: tuple[int, ...]) -> Array:
    """Return the numbers `values` of the setting `name` as an array with one of the `shapes`."""
    shape = np.array(values, object).shape  # A ragged list has only its first dimension.
    expected = " or ".join(" by ".join(map(str, option)) for option in shapes)
    validate_setting(name, values, shape in shapes, f"{expected} numbers")
    return np.array(values, float)


def convert_to_covariance(name: str, values: Sequence[Any], dimension: int) -> Covariance:
    """Return the `values` of the setting `name` as a covariance of `dimension` variables."""
    matrix = convert_to_array(name, values, (dimension, dimension))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    is_valid = np.allclose(matrix, matrix.T) and eigenvalues[0] >= -1e-12 * eigenvalues[-1]
    validate_setting(name, values, is_valid, "a symmetric, positive semidefinite matrix")
    return Covariance(matrix, eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T)
