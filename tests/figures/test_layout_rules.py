"""The arrangement of panels, and the wrapping of their titles."""

from itertools import product

import pytest

from recovery.figures.facets import arrange_panels
from recovery.figures.text import measure_longest_word, measure_width, wrap_text


def test_a_missing_combination_leaves_a_gap():
    assert arrange_panels([("a", 1), ("a", 3), ("b", 1), ("b", 2), ("b", 3)], 4) == [
        *[(0, 0), (0, 1)],
        *[(1, 0), (1, 2), (1, 1)],
    ]


@pytest.mark.parametrize(
    ("shape", "max_column_count"), list(product([(2, 5), (3, 2, 2), (7,)], [1, 3, 4]))
)
def test_each_level_of_the_last_dimension_keeps_its_columns(shape, max_column_count):
    coordinates = list(product(*map(range, shape)))
    slots = arrange_panels(coordinates, max_column_count)
    assert len(set(slots)) == len(slots)
    assert max(column for _, column in slots) < max_column_count
    columns = {(point[1:], column) for point, (_, column) in zip(coordinates, slots, strict=True)}
    if len(shape) > 1:
        assert len(columns) == len({point[1:] for point in coordinates})


def test_a_title_breaks_between_words():
    title = "measurement_error\u00a0=\u00a00.5, var[Intercept|school]"
    width = measure_longest_word(title)
    lines = wrap_text(title, width).split("\n")
    assert lines[0] == "measurement_error"
    assert max(map(measure_width, lines)) <= width
    assert all(any(word in line for line in lines) for word in ("Intercept", "school", "0.5"))
