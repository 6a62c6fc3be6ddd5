"""Item columns, validated and converted to their families' features."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from recovery.contracts import DataError
from recovery.contracts.validation import format_list, suggest_option
from recovery.estimators.classes.items import ClassItem
from recovery.estimators.core.likelihood import Array
from recovery.estimators.families.categorical import MAX_CATEGORIES
from recovery.estimators.families.item_family import Coding
from recovery.estimators.formula.categories import Categories
from recovery.estimators.formula.expression import create_column_expression
from recovery.estimators.formula.label_validation import require_clean_text
from recovery.estimators.formula.variables import Variables


class Responses:
    """Row r has feature `features[r, slot]` with weight `weights[r, slot]`, 0 where it is missing.

    `rows` are indices in the data, or -1 for a timepoint that has no row. Item j has the features
    from `bounds[j]` to `bounds[j + 1]`, and a slot belongs to the item `slot_items[slot]`.
    `values` holds each item's numbers or category codes, with NaN where missing.
    """

    def __init__(
        self,
        items: Sequence[ClassItem],
        data: pd.DataFrame,
        rows: Array,
        frequencies: Array,
        codings: Sequence[Coding] | None = None,
    ) -> None:
        variables = Variables(data, {})
        columns = [
            (_CategoricalColumn if item.distribution.is_categorical else _NumericColumn)(
                item, variables, rows
            )
            for item in items
        ]
        if codings is None:
            is_zero_based = any(column.has_zero_label for column in columns)
            codings = [column.build_coding(is_zero_based) for column in columns]
        self.items, self.codings = items, codings
        self.values = np.full((len(items), len(rows)), np.nan)

        features, weights, supports, slot_items, bounds = [], [], [], [], [0]
        self.log_jacobian = 0.0
        for index, (column, coding) in enumerate(zip(columns, codings, strict=True)):
            family, values = column.item.distribution, self.values[index]
            values[column.present] = column.encode(coding)
            support, slots = family.build_features(coding, values)
            features += [bounds[-1] + feature for feature, _ in slots]
            weights += [weight for _, weight in slots]
            slot_items += [index] * len(slots)
            supports.append(support)
            bounds.append(bounds[-1] + len(support))
            response_count = float(frequencies @ column.present)
            self.log_jacobian += response_count * family.compute_log_jacobian(coding)
        self.features = np.array(features, np.uint32).T.copy()
        self.weights = np.array(weights, float).T.copy()
        self.slot_items, self.bounds = np.array(slot_items), np.array(bounds)
        counts = np.concatenate(supports).tolist()
        self.support = np.array([counts, [math.lgamma(y + 1) for y in counts]], float).T.copy()


class _ItemColumn:
    """One item's responses in `rows`. `present` marks those that are not missing."""

    has_zero_label = False

    def __init__(self, item: ClassItem, variables: Variables, rows: Array) -> None:
        self.item = item
        self.present = (rows >= 0) & ~variables.find_missing([item.name])[rows]
        self.rows = rows[self.present]

    def _require_responses(self) -> None:
        if not len(self.rows):
            raise DataError(f"{self.item.name} has no value in the rows used. Drop that item.")


class _NumericColumn(_ItemColumn):
    def __init__(self, item: ClassItem, variables: Variables, rows: Array) -> None:
        super().__init__(item, variables, rows)
        self._category_count = item.categories if isinstance(item.categories, int) else None
        observed, expression = variables.select_rows(self.rows), create_column_expression(item.name)
        self._numbers = y = observed.get_numbers(expression) if len(self.rows) else np.empty(0)
        violations = item.distribution.find_invalid_responses(y, self._category_count)
        for requirement, invalid in violations.items():
            if invalid.any():
                index = invalid.argmax()
                raise DataError(
                    f"{item.name} is {y[index]:g} in row {self.rows[index] + 1}, but the values "
                    f"of this {item.family} item must {requirement}."
                )

    def build_coding(self, is_zero_based: bool) -> Coding:
        self._require_responses()
        if self._numbers.min() == self._numbers.max():
            raise DataError(f"{self.item.name} is always {self._numbers[0]:g}. Drop that item.")
        return self.item.distribution.build_coding(self._numbers, self._category_count)

    def encode(self, coding: Coding) -> Array:
        return self._numbers


class _CategoricalColumn(_ItemColumn):
    def __init__(self, item: ClassItem, variables: Variables, rows: Array) -> None:
        super().__init__(item, variables, rows)
        observed, expression = variables.select_rows(self.rows), create_column_expression(item.name)
        self._categories: Categories = observed.get_categories(expression)
        self._dtype = observed.get_dtype(item.name)
        self._is_text = any(isinstance(level, str) for level in self._categories.levels)
        self.has_zero_label = "0" in self._categories.labels
        # Numbers that are ordered, or that the item's categories list, are not labels.
        has_labels = self._is_text or not item.distribution.is_ordered
        if has_labels and not isinstance(item.categories, tuple):
            remedy = f"list it in items.{item.name}.categories"
            observed.require_unambiguous_labels(expression, self._categories, remedy)

    def build_coding(self, is_zero_based: bool) -> Coding:
        """`is_zero_based` is whether any categorical item has the category 0."""
        self._require_responses()
        categories = self.item.categories
        if isinstance(categories, tuple):
            return Coding(list(categories))
        return Coding(self._infer_labels(categories, is_zero_based))

    def encode(self, coding: Coding) -> Array:
        observed = self._categories
        code_by_label = {label: code for code, label in enumerate(coding.labels)}
        recoding = np.array([code_by_label.get(label, -1) for label in observed.labels], int)
        codes = recoding[observed.codes]
        if (codes < 0).any():
            label = observed.labels[observed.codes[codes.argmin()]]
            raise DataError(
                f"{self.item.name} is {label!r} in row {self.rows[codes.argmin()] + 1}, which is "
                "not one of its categories. Correct it, or list the categories. "
                + suggest_option(label, code_by_label)
            )
        return codes

    def _infer_labels(self, category_count: int | None, is_zero_based: bool) -> list[str]:
        item, labels, dtype = self.item, self._categories.labels, self._dtype
        remedy = f"List them in items.{item.name}.categories"
        is_declared = isinstance(dtype, pd.CategoricalDtype)
        if self._is_text and not is_declared:
            require_clean_text(labels, item.name, f"list its categories in items.{item.name}")
        if item.distribution.is_ordered and self._is_text and not (is_declared and dtype.ordered):
            raise DataError(
                f"The order of {format_list(labels)} in {item.name} is not known. {remedy}."
            )
        if category_count is not None and len(labels) != category_count:
            if is_declared:
                labels = Categories(self._categories.codes, dtype.categories.tolist()).labels
            elif labels[0] in ("False", "True"):
                labels = ["False", "True"]
            elif not self._is_text:
                has_last_label = str(category_count) in labels
                first = int("0" not in labels and (has_last_label or not is_zero_based))
                return [str(first + code) for code in range(category_count)]
            if len(labels) != category_count:
                raise DataError(
                    f"{item.name} should have {category_count} categories, but has "
                    f"{format_list(labels)}. {remedy}, or correct the data."
                )
        if not 2 <= len(labels) <= MAX_CATEGORIES:
            raise DataError(
                f"{item.name} has {len(labels)} different values, and a {item.family} item needs "
                f"from 2 to {MAX_CATEGORIES}. Drop it, or give it another family."
            )
        return labels
