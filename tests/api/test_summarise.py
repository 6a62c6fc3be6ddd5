"""Validation of the arguments and the table that `summarise` takes."""

import pytest

from estimate_tables import generate_estimates
from recovery import DataError, summarise


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"estimate": "estimat"}, "Did you mean 'estimate'"),
        ({}, {"reference": "a"}, "Did you mean 'A'"),
        ({}, {"level": 95}, "between 0 and 1"),
        ({"se": -1}, {}, "Row 1 has a negative standard error, -1"),
        ({"replication": 1}, {}, "Row 2 repeats a replication, that of row 1"),
        ({"estimate": "failed"}, {}, "row 1 has 'failed'"),
        ({"method": ["cc", "CC"] * 200}, {}, "differ only in case"),
        ({"lower": 2, "upper": 1}, {}, "Row 1 has a lower limit above its upper, 2 > 1"),
        ({"df": 0}, {"df": "df"}, "Row 1 has degrees of freedom of 0 or less, 0"),
        ({"p_value": 1.5}, {}, r"Row 1 has a p-value outside 0 to 1, 1\.5"),
        ({"lower": 0}, {}, "Only one limit"),
    ],
)
def test_invalid_tables_are_rejected(columns, options, message):
    with pytest.raises(DataError, match=message):
        summarise(generate_estimates().assign(**columns), **options)


def test_the_input_is_never_overwritten(tmp_path):
    generate_estimates().to_csv(tmp_path / "in.csv")
    with pytest.raises(DataError, match="would replace"):
        summarise(tmp_path / "in.csv", out=tmp_path / "in.csv")
