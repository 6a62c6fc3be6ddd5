"""Compilation, size limits and evaluation of the expressions in formulas and in `derived`.

An expression is compiled to instructions in postfix order. They are interpreted on a stack, so an
expression cannot run code and a long one needs no recursion.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from recovery.contracts import RecoveryError

MAX_LENGTH = 50_000
MAX_BRACKET_DEPTH = 100
MAX_OPERATIONS = 1000

ARITHMETIC_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


class UnsupportedSyntaxError(SyntaxError):
    """The expression is valid Python, but uses a construct that has no instruction."""


class Instruction(NamedTuple):
    """One step, which replaces the top `operand_count` values on the stack with its result.

    `value` is a constant, a variable's or function's name, or an `ast` operator class. The last
    operands of a call are the values of its `keywords`.
    """

    kind: Literal["constant", "variable", "operator", "call"]
    value: Any
    operand_count: int = 0
    keywords: tuple[str, ...] = ()


class Call(NamedTuple):
    """A function call with evaluated arguments. `instruction_index` is unique in its program."""

    name: str
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    instruction_index: int


class Program(NamedTuple):
    """A compiled expression, and the names of the variables that it reads."""

    instructions: tuple[Instruction, ...]
    variables: tuple[str, ...]

    def evaluate(
        self,
        get_variable: Callable[[str], Any],
        operators: Mapping[type, Callable[..., Any]],
        call_function: Callable[[Call], Any],
        convert_constant: Callable[[Any], Any] = lambda value: value,
    ) -> Any:
        """Return the value of the expression. `operators` are keyed by `ast` operator class."""
        stack: list[Any] = []
        for index, (kind, value, operand_count, keywords) in enumerate(self.instructions):
            start = len(stack) - operand_count
            operands = stack[start:]
            match kind:
                case "constant":
                    result = convert_constant(value)
                case "variable":
                    result = get_variable(value)
                case "operator":
                    result = operators[value](*operands)
                case "call":
                    positional_count = operand_count - len(keywords)
                    options = dict(zip(keywords, operands[positional_count:], strict=True))
                    result = call_function(Call(value, operands[:positional_count], options, index))
            stack[start:] = [result]
        return stack[0]

    def list_consumers(self) -> list[Instruction | None]:
        """Return for each instruction the one that takes its result, and None for the last."""
        consumers: list[Instruction | None] = [None] * len(self.instructions)
        stack: list[int] = []
        for index, instruction in enumerate(self.instructions):
            for _ in range(instruction.operand_count):
                consumers[stack.pop()] = instruction
            stack.append(index)
        return consumers

    def split_operands(self) -> tuple[list[Program], dict[str, Program]]:
        """Return the programs of the last instruction's positional and keyword operands."""
        *steps, root = self.instructions
        starts: list[int] = []
        for index, step in enumerate(steps):
            starts.append(index)
            del starts[len(starts) - step.operand_count :]
        operands = []
        for start, end in pairwise([*starts, len(steps)]):
            names = {step.value for step in steps[start:end] if step.kind == "variable"}
            variables = tuple(name for name in self.variables if name in names)
            operands.append(Program(tuple(steps[start:end]), variables))
        count = len(operands) - len(root.keywords)
        return operands[:count], dict(zip(root.keywords, operands[count:], strict=True))

    def evaluate_constants(self) -> list[Call]:
        """Evaluate the arithmetic that needs no data, and return the calls in the program.

        An argument is NaN unless it is such arithmetic. Overflow raises an `ArithmeticError`.
        """
        unknown = np.float64(math.nan)
        calls = []

        def record_call(call: Call) -> np.float64:
            calls.append(call)
            return unknown

        def convert_constant(value: Any) -> np.float64:
            return np.float64(value) if isinstance(value, int | float) else unknown

        operators = {
            step.value: ARITHMETIC_OPERATORS.get(step.value, lambda *_: unknown)
            for step in self.instructions
            if step.kind == "operator"
        }
        with np.errstate(all="ignore", over="raise"):
            self.evaluate(lambda _: unknown, operators, record_call, convert_constant)
        return calls


def compile_expression(
    source: str,
    names: Mapping[str, str],
    label: str,
    error_type: type[RecoveryError],
    tight_operators: Collection[type] = (),
) -> Program:
    """Compile the Python expression `source`, whose identifiers stand for their values in `names`.

    An exceeded limit raises `error_type`, with `label` as the subject of its message. Invalid
    syntax raises `SyntaxError`. The `tight_operators` bind more tightly than * and /.
    """
    remedy = f"The limit is {MAX_OPERATIONS:,} operators and calls. Simplify it."
    try:
        tree = ast.parse(source, mode="eval").body
    except RecursionError, MemoryError:  # Python's parser reports a stack overflow as either.
        raise error_type(f"{label} has too many operations to parse. {remedy}") from None

    def get_name(identifier: str | None) -> str:
        if identifier is None or identifier not in names:
            raise SyntaxError(f"unknown identifier {identifier}")
        return names[identifier]

    instructions, pending = [], [tree]
    while pending:
        node = _apply_precedence(pending.pop(), tight_operators)
        instruction, operands = _compile_node(node, get_name)
        instructions.append(instruction)
        pending += operands
    operation_count = sum(step.kind in ("operator", "call") for step in instructions)
    if operation_count > MAX_OPERATIONS:
        raise error_type(f"{label} has {operation_count:,} operations. {remedy}")

    nodes = list(ast.walk(tree))
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    variables = (names[n.id] for n in nodes if isinstance(n, ast.Name) and n not in callees)
    program = Program(tuple(reversed(instructions)), tuple(dict.fromkeys(variables)))
    try:
        program.evaluate_constants()
    except ArithmeticError:
        raise error_type(
            f"{label} has a constant that overflows. The limit is {np.finfo(float).max:.1e}. "
            "Use a smaller number or exponent."
        ) from None
    return program


def validate_text_size(text: str, label: str, error_type: type[RecoveryError]) -> None:
    """Raise `error_type` if `text`, named `label`, is too long or too deeply nested to parse."""
    if len(text) > MAX_LENGTH:
        raise error_type(
            f"{label} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. Shorten it."
        )
    if (depth := measure_bracket_depth(text)) > MAX_BRACKET_DEPTH:
        raise error_type(
            f"{label} nests brackets {depth:,} deep, and the limit is {MAX_BRACKET_DEPTH}. "
            "Remove brackets."
        )


def measure_bracket_depth(text: str) -> int:
    """Return the maximum nesting depth of the brackets in `text`."""
    depth = max_depth = 0
    for bracket in re.findall(r"[()\[\]{}]", text):
        depth = depth + 1 if bracket in "([{" else max(depth - 1, 0)
        max_depth = max(max_depth, depth)
    return max_depth


def abbreviate_text(text: str, max_length: int = 80) -> str:
    """Truncate `text` for use in an error message."""
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def _apply_precedence(node: ast.expr, tight_operators: Collection[type]) -> ast.expr:
    """Regroup a * b @ c as a * (b @ c) if @ is one of `tight_operators`, and likewise for /."""
    match node:
        case ast.BinOp(ast.BinOp(a, ast.Mult() | ast.Div() as loose, b) as left, tight, c) if (
            type(tight) in tight_operators
            # Brackets around the left operand would start before it.
            and (left.lineno, left.col_offset) == (node.lineno, node.col_offset)
        ):
            return ast.BinOp(a, loose, ast.BinOp(b, tight, c, lineno=0, col_offset=0))
    return node


def _compile_node(
    node: ast.expr, get_name: Callable[[str | None], str]
) -> tuple[Instruction, list[ast.expr]]:
    """Return the instruction for `node`, and the nodes of its operands."""
    match node:
        case ast.Constant(value):
            return Instruction("constant", value), []
        case ast.Name(identifier):
            return Instruction("variable", get_name(identifier)), []
        case ast.UnaryOp(unary, operand):
            return Instruction("operator", type(unary), 1), [operand]
        case ast.BinOp(left, binary, right):
            return Instruction("operator", type(binary), 2), [left, right]
        case ast.Compare(left, [comparison], [right]):
            return Instruction("operator", type(comparison), 2), [left, right]
        case ast.BoolOp(logical, operands):
            return Instruction("operator", type(logical), len(operands)), operands
        case ast.List(elements) | ast.Tuple(elements) if elements:
            return Instruction("operator", ast.List, len(elements)), elements
        case ast.Call(ast.Name(identifier), arguments, options):
            operands = [*arguments, *(option.value for option in options)]
            keywords = tuple(get_name(option.arg) for option in options)
            return Instruction("call", get_name(identifier), len(operands), keywords), operands
    raise UnsupportedSyntaxError(type(node).__name__)
