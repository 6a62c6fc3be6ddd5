"""Compilation and evaluation of the expressions in a study's `derived` setting."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from recovery.contracts import StudyError
from recovery.contracts.expressions import (
    ARITHMETIC_OPERATORS,
    Call,
    Instruction,
    Program,
    abbreviate_text,
    compile_expression,
    validate_text_size,
)
from recovery.contracts.validation import format_list
from recovery.measures import Array

_FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "abs", "tanh", "arctanh")}
_NAME_PATTERN = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*\()")


def evaluate_derived(text: str, values: Array) -> Array:
    """Evaluate the expression `text`. `values` has an entry, or a row, for each of its names."""
    names, program = compile_derived(text)
    variables = dict(zip(names, values, strict=True))
    with np.errstate(all="ignore"):
        # Constants are floats, because the cost of a power of integers has no bound.
        return program.evaluate(variables.__getitem__, ARITHMETIC_OPERATORS, _call_function, float)


def _call_function(call: Call) -> Any:
    return _FUNCTIONS[call.name](*call.arguments)


@lru_cache(maxsize=1000)
def compile_derived(text: str) -> tuple[list[str], Program]:
    """Return the parameters that the expression `text` names, and its program."""
    label = f"The expression {abbreviate_text(text)!r} in derived"
    validate_text_size(text, label, StudyError)
    names = dict.fromkeys(quoted or bare for quoted, bare in _NAME_PATTERN.findall(text))
    identifiers = {name: f"v{index}" for index, name in enumerate(names)}
    source = _NAME_PATTERN.sub(lambda match: identifiers[match[1] or match[2]], text)
    display_names = {x: name for name, x in identifiers.items()} | {x: x for x in _FUNCTIONS}
    try:
        program = compile_expression(
            source.replace("^", "**").strip(), display_names, label, StudyError
        )
    except SyntaxError:
        program = None
    if not (names and program and all(map(_is_supported, program.instructions))):
        raise StudyError(
            f"Cannot read {abbreviate_text(text)!r} in derived. Use parameters, in backticks if "
            f"they have symbols, with + - * / ^ and {format_list(_FUNCTIONS)}."
        )
    return list(names), program


def _is_supported(instruction: Instruction) -> bool:
    kind, value, operand_count, keywords = instruction
    match kind:
        case "call":
            return value in _FUNCTIONS and operand_count == 1 and not keywords
        case "operator":
            return value in ARITHMETIC_OPERATORS
        case "constant":
            return type(value) in (int, float)
        case "variable":
            return True
