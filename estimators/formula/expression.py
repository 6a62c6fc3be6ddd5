"""One variable of a formula: a column or a call such as `I(x^2)`, in R's or Python's spelling.

`recovery.contracts.expressions` interprets it, so a formula cannot run code.
"""

import ast
import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from recovery.contracts import ModelError, RecoveryError
from recovery.contracts.expressions import (
    Call,
    Instruction,
    Program,
    UnsupportedSyntaxError,
    abbreviate_text,
    compile_expression,
    validate_text_size,
)
from recovery.contracts.validation import suggest_option
from recovery.estimators.formula import functions
from recovery.estimators.formula.factor_calls import (
    FACTOR_FUNCTIONS,
    FactorCall,
    split_factor_calls,
)
from recovery.estimators.formula.functions import FUNCTIONS, OPERATORS, MaskedValues, apply_masked
from recovery.estimators.formula.transforms import OPTION_PARAMETERS, TRANSFORMS
from recovery.estimators.formula.translation import QUOTED, translate_to_python

MAX_DEGREE = 100
MAX_BASIS_SIZE = 1000

# The leading positional parameters of the transforms that make several columns.
_BASIS_PARAMETERS = {
    "poly": ("x", "degree"),
    "bs": ("x", "df", "knots", "degree"),
    "ns": ("x", "df", "knots"),
}
_MASKED_OPERATORS = {key: partial(apply_masked, key, f) for key, f in OPERATORS.items()}


class Expression:
    """`label` is the `source` without outer quotes, and `columns` the names that it reads.

    Those in `constants`, such as pi, are columns only if the data have exactly that name.
    `factor_calls` are the calls such as relevel() around the values, innermost first.
    """

    constants: frozenset[str] = frozenset()
    factor_calls: Sequence[FactorCall] = ()
    #: Whether the result can be known in a row where a column is missing, as that of ifelse() can.
    resolves_missing = False

    def __init__(self, text: str) -> None:
        self.label = text.strip("`") if re.fullmatch(QUOTED, text) else text
        self.source = text
        subject = f"{abbreviate_text(text)} in the formula"
        validate_text_size(text, subject, ModelError)
        source, names, quoted_names = translate_to_python(text)
        try:
            program = compile_expression(
                source, names, subject, ModelError, (functions.MODULO, functions.MEMBERSHIP)
            )
        except UnsupportedSyntaxError:
            raise self._create_unsupported_error() from None
        except SyntaxError:
            raise ModelError(f"Cannot read {text!r} in the formula. Check its syntax.") from None
        root = program.instructions[-1]
        self.function = root.value.removeprefix("np.") if root.kind == "call" else None
        self.identity = repr(program.instructions)
        self._program, self.factor_calls = split_factor_calls(program, self.label)
        instructions = self._program.instructions
        self._steps = list(zip(instructions, self._program.list_consumers(), strict=True))
        for instruction, consumer in reversed(self._steps):
            self._validate_instruction(instruction, consumer)
        for call in self._program.evaluate_constants():
            self._validate_basis_size(call)
        self.columns = self._program.variables
        if not self.columns:
            raise ModelError(f"{text} in the formula names no column. Quote names with backticks.")
        constants = functions.CONSTANTS.keys() & set(self.columns) - quoted_names
        if len(constants) < len(self.columns):  # A variable needs at least one column.
            self.constants = frozenset(constants)
        self.resolves_missing = "NA" in self.constants or any(
            step.operand_count and step.value in functions.MISSING_RESOLVERS
            for step in instructions
        )
        #: The column, when the expression is only that, or only that as a factor.
        self.column = self.columns[0] if len(instructions) == 1 else None

    @property
    def program(self) -> Program:
        return self._program

    def is_operand(self, name: str, operators: Any) -> bool:
        """Return whether one of `operators` is applied directly to the variable `name`."""
        return any(
            step.kind == "variable" and step.value == name and consumer.value in operators
            for step, consumer in self._steps
            if consumer
        )

    def evaluate(
        self, get_operand: Callable[[str], MaskedValues], encoder_state: dict[Any, Any]
    ) -> MaskedValues:
        """Return the values inside any `factor_calls`, and the rows where they are missing.

        `encoder_state` stores the state of transforms such as scale().
        """

        def call_function(call: Call) -> MaskedValues:
            name = call.name.removeprefix("np.")
            options = {OPTION_PARAMETERS.get(k, k): x.values for k, x in call.options.items()}
            if name in FUNCTIONS:
                return apply_masked(name, partial(FUNCTIONS[name], **options), *call.arguments)
            (x, is_missing), *others = call.arguments
            if np.any(is_missing):
                x = np.where(is_missing, np.nan, x)
            arguments = [x, *(other.values for other in others)]
            self._validate_basis_size(call._replace(arguments=arguments, options=options))
            state = encoder_state.setdefault((self.identity, call.instruction_index), {})
            return MaskedValues(TRANSFORMS[name](state, *arguments, **options), is_missing)

        try:
            with np.errstate(all="ignore"):  # The caller reports non-finite values by row.
                return self._program.evaluate(
                    get_operand, _MASKED_OPERATORS, call_function, MaskedValues
                )
        except RecoveryError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            cause = re.sub(r"^\w+\(\) got an unexpected keyword argument", "no option", str(error))
            raise ModelError(
                f"Cannot compute {self.label}: {cause.rstrip('.')}. Check its arguments, and that "
                "its columns hold numbers."
            ) from None

    def _create_unsupported_error(self) -> ModelError:
        return ModelError(
            f"{self.label} uses syntax that formulas do not support. Use columns by name, "
            "arithmetic, single comparisons, & and |, or make it a column."
        )

    def _validate_basis_size(self, call: Call) -> None:
        parameters = _BASIS_PARAMETERS.get(call.name.removeprefix("np."))
        if parameters is None:
            return
        arguments = dict(zip(parameters, call.arguments, strict=False)) | dict(call.options)
        label = abbreviate_text(self.label)
        if math.prod(np.shape(arguments.get("x", 0))[1:]) > 1:
            raise ModelError(f"{call.name}() in {label} takes one column. Do not nest bases.")
        for name, size, limit in (
            ("degree", arguments.get("degree", 0), MAX_DEGREE),
            ("df", arguments.get("df", 0), MAX_BASIS_SIZE),
            ("number of knots", np.size(arguments.get("knots", ())), MAX_BASIS_SIZE),
        ):
            if np.asarray(size).dtype.kind in "iuf" and np.any(size > limit):
                raise ModelError(
                    f"The {name} in {label} is {np.max(size):,.10g}, and the limit is {limit:,}. "
                    "Lower it."
                )

    def _validate_instruction(self, instruction: Instruction, consumer: Instruction | None) -> None:
        """`consumer` is the instruction that takes the result of `instruction`, if there is one."""
        kind, value, operand_count, keywords = instruction
        if kind == "operator" and value not in OPERATORS:
            raise self._create_unsupported_error()
        if kind in ("constant", "variable"):
            return
        takes_list = consumer and consumer.value in (*TRANSFORMS, "c", functions.MEMBERSHIP)
        if value in ("c", ast.List) and not takes_list:
            raise ModelError(
                f"The list in {self.label} must be an option such as knots, or follow %in%, as in "
                "I(a %in% c('p', 'q'))."
            )
        if kind == "operator":
            return
        name = value.removeprefix("np.")
        is_converted = consumer and consumer.value == "as.numeric"
        if name in FACTOR_FUNCTIONS and (
            name not in FUNCTIONS or operand_count > 1 or is_converted
        ):
            raise ModelError(
                f"{name}() cannot be inside another function, as in {self.label}. Put it "
                "outermost, or write a condition such as a == 'b'."
            )
        if name not in FUNCTIONS and name not in TRANSFORMS:
            raise ModelError(
                f"The function {name!r} in {self.label} is not supported in formulas. "
                + _suggest_function(name)
            )
        if operand_count == len(keywords):
            raise ModelError(f"{name}() in {self.label} needs a first argument, without a name.")
        has_options = set(keywords) - ({"format"} if name == "as.Date" else set())
        counts = functions.ARGUMENT_COUNTS.get(name, (1,))
        if name in FUNCTIONS and (has_options or operand_count not in counts):
            example = {
                "log": "log2(x), log10(x) or I(log(x) / log(3))",
                "ifelse": "ifelse(condition, x, z)",
            }.get(name, f"{name}(x)" if len(counts) == 1 else f"{name}(x, z)")
            raise ModelError(
                f"{name}() cannot take the arguments in {self.label}. Write {example}."
            )


def _suggest_function(name: str) -> str:
    if name in functions.REPLACEMENTS:
        return f"Write {functions.REPLACEMENTS[name]}."
    supported = list(dict.fromkeys([*FUNCTIONS, *FACTOR_FUNCTIONS, *TRANSFORMS]))
    suggestion = suggest_option(name, supported)
    if suggestion.startswith("Did"):
        return suggestion
    return f"Make it a column, or use: {', '.join(supported)}."


@lru_cache(maxsize=4096)
def create_column_expression(name: str) -> Expression:
    return Expression(f"`{name}`")
