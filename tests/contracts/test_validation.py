"""Conversion of raw settings to typed values, and its error messages."""

import subprocess
import sys
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from msgspec import Meta, Struct
from omegaconf import OmegaConf

from recovery import ModelError, StudyError
from recovery.contracts.validation import convert_setting

type Count = Annotated[int, Meta(ge=1, le=1000)]


class Item(Struct, rename={"category_count": "categories"}):
    family: Literal["binary", "ordinal"]
    category_count: Count | None = None


@dataclass
class Model:
    items: dict[str, Item]
    weights: list[float] = field(default_factory=list)
    parent: Model | None = None


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (1e2, Count, 100),
        (np.float32(100), int, 100),
        (np.int64(3), Count, 3),
        (np.array(3), Count, 3),
        (2**100, Annotated[int, Meta(ge=0)], 2**100),
        (1, float, 1.0),
        (2.0, int | float, 2.0),
        (np.True_, bool, True),
        (np.str_("a"), Literal["a", None], "a"),
        (2.0, Literal[1, 2], 2),
        (np.eye(2), list[float] | list[list[int]], [[1, 0], [0, 1]]),
        ((1, 2.0), list[int], [1, 2]),
        ([1.0, "a"], tuple[int, str], (1, "a")),
        (OmegaConf.create({"a": [1], "b": "${a}"}), dict[str, Any], {"a": [1], "b": [1]}),
        (
            {"items": {"y": {"family": "ordinal", "categories": 3.0}, "z": Item("binary")}},
            Model,
            Model({"y": Item("ordinal", 3), "z": Item("binary")}),
        ),
    ],
)
def test_valid_values_are_converted(value, annotation, expected):
    assert repr(convert_setting(value, annotation, "x")) == repr(expected)


@pytest.mark.parametrize("value", [2.5, True, np.True_, "3", None, np.nan, np.inf, 0, 1001, [3]])
def test_invalid_whole_numbers_are_rejected(value):
    with pytest.raises(StudyError, match=r"^n must be a whole number from 1 to 1000, not "):
        convert_setting(value, Count, "n", StudyError)


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        (True, Literal[0, 1], "x must be 0 or 1, not True."),
        (np.nan, Annotated[float, Meta(gt=0, lt=1)], "x must be a number above 0 and below 1, not"),
        ("a", Annotated[float, Meta(extra={"expected": "seconds"})], "x must be seconds, not 'a'."),
        ("ab", list[str], "x must be a list, not 'ab'."),
        ([1], tuple[int, int], "x must be a list with 2 items, not [1]."),
        ([1, 2.5], int | list[int], "x.1 must be a whole number, not 2.5."),
        ({1: 1}, dict[str, int], "Each key of x must be a string, not 1."),
        ({"rat": 1}, dict[Literal["rate"], int], "Unknown key x.rat. Did you mean 'rate'?"),
        ({"item": {}}, Model, "Unknown key x.item. Did you mean 'items'?"),
        ({"items": {"y": {}}}, Model, "x.items.y.family is missing. It must be 'binary' or"),
        (
            {"items": {}, "parent": {"items": {"y": {"family": "Ordnal"}}}},
            Model,
            "x.parent.items.y.family must be 'binary' or 'ordinal', not 'Ordnal'. "
            "Did you mean 'ordinal'?",
        ),
    ],
)
def test_errors_give_the_path_the_value_and_the_expectation(value, annotation, message):
    with pytest.raises(ModelError) as error:
        convert_setting(value, annotation, "x")
    assert str(error.value).startswith(message)


def test_help_does_not_import_msgspec():
    command = [sys.executable, "-X", "importtime", "-m", "recovery", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "recovery.contracts" in imports
    assert "msgspec" not in imports
