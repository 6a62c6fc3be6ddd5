"""The calls that make a variable a factor, and set its levels, reference level and contrasts."""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recovery.contracts import DataError, ModelError
from recovery.contracts.expressions import Program
from recovery.contracts.validation import format_list, suggest_option
from recovery.estimators.formula.categories import Categories, format_level
from recovery.estimators.formula.contrasts import CONTRAST_KINDS, TREATMENT, Contrast
from recovery.estimators.formula.functions import OPERATORS

#: The options of each function, in the order of their positions after the variable.
FACTOR_FUNCTIONS = {
    "C": ("contrasts", "levels", "base"),
    "factor": ("levels", "labels", "ordered"),
    "as.factor": (),
    "ordered": ("levels", "labels"),
    "as.ordered": (),
    "relevel": ("ref",),
}
_OPTION_SPELLINGS = {"contr": "contrasts", "reference": "base"}


class ContrastCall(NamedTuple):
    """A contrast by its `name`, with its unnamed `argument` and its option `base`."""

    name: str
    argument: Any = None
    base: Any = None


class FactorCall(NamedTuple):
    """One call of the function `name` in the variable `label`, with constant `options`."""

    label: str
    name: str
    options: dict[str, Any]

    def recode_levels(self, categories: Categories) -> Categories:
        """Apply the options `levels` and `labels`, which do not depend on the other rows."""
        if (levels := self.options.get("levels")) is None:
            return categories
        indices = {format_level(level): index for index, level in enumerate(levels)}
        present = categories.drop_unused_levels()
        if unlisted := [label for label in present.labels if label not in indices]:
            raise DataError(
                f"The data have the value {unlisted[0]!r}, which is not among the levels in "
                f"{self.label}. Add it there, or make it missing to drop its rows."
            )
        codes = np.array([indices[label] for label in present.labels], np.intp)[present.codes]
        return Categories(codes, self.options.get("labels", levels))

    def move_reference(self, categories: Categories) -> Categories:
        """Apply relevel(). As in R, a number is a position among the levels, from 1."""
        if self.name != "relevel":
            return categories
        reference = self.options["ref"]
        first = self._find_level(reference, categories, None if isinstance(reference, str) else 1)
        order = [first, *(index for index in range(len(categories.levels)) if index != first)]
        return Categories(
            np.argsort(order)[categories.codes], [categories.levels[i] for i in order]
        )

    def select_contrast(self, categories: Categories, inner: Contrast) -> Contrast:
        """Return the contrast after this call, given that of its argument, `inner`."""
        if self.name in ("ordered", "as.ordered") or self.options.get("ordered"):
            return Contrast("poly")
        if self.name != "C":
            return inner if self.name == "as.factor" else TREATMENT
        name, argument, base = self.options.get("contrasts", ContrastCall("treatment"))
        kind, labels = CONTRAST_KINDS[name], categories.labels
        is_patsy = name == "Treatment"
        # R's unnamed argument is the number of levels, and formulaic's the reference level.
        is_count = argument == len(labels) and not is_patsy
        is_level = kind == "treatment" and base is None and format_level(argument) in labels
        if is_count and is_level and format_level(argument) != labels[0]:
            raise ModelError(
                f"{argument} in {self.label} may be a level or the number of levels. Quote it if "
                "it is the reference level, and otherwise remove it."
            )
        if argument is not None and not is_count:
            if kind != "treatment" or base is not None:
                raise DataError(
                    f"{self.label} is for {argument} levels, and the data have {len(labels)}. "
                    f"Write {name} without that number."
                )
            base = argument
        is_index = is_count or "base" in self.options
        if (base := self.options.get("base", base)) is None:
            return Contrast(kind)
        if kind != "treatment":
            raise ModelError(f"Only treatment contrasts have a base. Remove it from {self.label}.")
        is_label = isinstance(base, str) or (not is_index and format_level(base) in labels)
        first_position = None if is_label else 0 if is_patsy else 1
        return Contrast(kind, labels[self._find_level(base, categories, first_position)])

    def _find_level(self, level: Any, categories: Categories, first_position: int | None) -> int:
        """Return the index of `level`: a label, or a position counted from `first_position`."""
        labels = categories.labels
        if first_position is None and format_level(level) in labels:
            return labels.index(format_level(level))
        if first_position is not None and level - first_position in range(len(labels)):
            return int(level) - first_position
        hint = (
            suggest_option(format_level(level), labels)
            if first_position is None
            else f"A number is a position, so quote the level: {format_list(map(repr, labels))}."
        )
        raise DataError(f"The reference level {level!r} in {self.label} is not in the data. {hint}")


def split_factor_calls(program: Program, label: str) -> tuple[Program, list[FactorCall]]:
    """Return the program of the values, and the factor calls around it, innermost first."""
    calls: list[FactorCall] = []
    while (root := program.instructions[-1]).kind == "call" and root.value in FACTOR_FUNCTIONS:
        arguments, options = program.split_operands()
        if not arguments:
            raise ModelError(f"{root.value}() in {label} needs a column as its first argument.")
        program, parameters = arguments[0], FACTOR_FUNCTIONS[root.value]
        bound = _bind_options(root.value, label, parameters, arguments[1:], options)
        values = {
            name: (_read_contrast if name == "contrasts" else _read_constant)(option, label)
            for name, option in bound.items()
        }
        calls.insert(0, FactorCall(label, root.value, _validate_options(root.value, values, label)))
    return program, calls


def _bind_options(
    function: str,
    label: str,
    parameters: Sequence[str],
    arguments: list[Program],
    options: dict[str, Program],
) -> dict[str, Program]:
    named = {_OPTION_SPELLINGS.get(name, name): option for name, option in options.items()}
    unnamed = [name for name in parameters if name not in named]
    if len(arguments) > len(unnamed) or named.keys() - set(parameters):
        raise ModelError(
            f"{function}() takes {format_list(parameters) or 'no options'}, and {label} has other "
            "options. Write relevel(a, 'level'), factor(a, levels = c(...)) or C(a, contr.sum)."
        )
    return dict(zip(unnamed, arguments, strict=False)) | named


def _validate_options(function: str, options: dict[str, Any], label: str) -> dict[str, Any]:
    if function == "relevel" and "ref" not in options:
        raise ModelError(f"{label} needs the reference level, as in relevel(a, ref = 'level').")
    for name, value in options.items():
        if name in ("levels", "labels"):
            options[name] = values = np.ravel(value).tolist()
            if not len(set(values)) == len(values) == np.size(options.get("levels", ())):
                raise ModelError(
                    f"{label} needs distinct levels, and with labels a distinct label for each "
                    "level, as in factor(a, levels = c(0, 1), labels = c('no', 'yes'))."
                )
        elif name != "contrasts" and np.ndim(value):
            raise ModelError(f"{name} in {label} must be one value. Remove the others.")
    return options


def _read_contrast(program: Program, label: str) -> ContrastCall:
    root = program.instructions[-1]
    if root.kind == "operator" or root.value not in CONTRAST_KINDS:
        raise ModelError(
            f"The contrasts in {label} are not supported. Write Treatment('level') or one of "
            f"{', '.join(name for name in CONTRAST_KINDS if '.' in name)}, or make the contrasts "
            "columns."
        )
    bound = _bind_options(root.value, label, ("n", "base"), *program.split_operands())
    values = {name: _read_constant(option, label) for name, option in bound.items()}
    _validate_options(root.value, values, label)
    return ContrastCall(root.value, values.get("n"), values.get("base"))


def _read_constant(program: Program, label: str) -> Any:
    for kind, value, _, keywords in program.instructions:
        is_literal = kind == "constant" and isinstance(value, str | int | float)
        is_list = kind != "variable" and value in ("c", ast.List, ast.USub) and not keywords
        if not (is_literal or is_list):
            raise ModelError(
                f"The options in {label} must be constants, with text in quotes, as in 'low' or "
                "c('low', 'high')."
            )
    try:
        return program.evaluate(
            lambda name: None, OPERATORS, lambda call: np.hstack(call.arguments)
        )
    except TypeError, ValueError:
        raise ModelError(f"Cannot read the options in {label}. Check their syntax.") from None
