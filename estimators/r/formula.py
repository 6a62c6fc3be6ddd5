"""Validation of an lme4 formula, so that evaluating it cannot run arbitrary R code.

R receives the validated tokens joined by spaces, never the original text. No token can contain an
escape, a comment or a line break, so R's lexer finds the same tokens.
"""

import re
from typing import NoReturn

from recovery.contracts import ModelError
from recovery.contracts.validation import suggest_option

#: None of these takes a function, or the name of one, as an argument.
ALLOWED_FUNCTIONS = (
    *("I", "offset", "c", "cbind", "factor", "as.factor", "ordered", "relevel", "interaction"),
    *("as.numeric", "as.integer", "ifelse", "is.na", "cut", "scale", "poly", "ns", "bs", "dummy"),
    *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign", "sin", "cos", "tan"),
    *("tanh", "floor", "ceiling", "round", "pmin", "pmax", "min", "max", "mean", "median", "sd"),
    *("plogis", "qlogis", "pnorm", "qnorm", "splines::ns", "splines::bs"),
)
_KEYWORDS = ("function", "if", "else", "for", "in", "while", "repeat", "break", "next")
# lme4 pastes names into new formulas without their backticks, so quoted text is restricted too.
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
      | (?P<name>(?:splines::)?(?:[^\W\d_]|\.)[\w.]*)
      | (?P<quoted>`[\w .+-]+`|"[\w .+-]*"|'[\w .+-]*')
      | (?P<forbidden><<?-|->|::|:=|\|>)
      | (?P<operator>%in%|%%|%/%|\|\||\*\*|[<>=!]=|[-+*/:^|&<>~])
      | (?P<punctuation>[(),=!])
      | (?P<other>\S)
    )""",
    re.VERBOSE,
)


def validate_formula(formula: str) -> str:
    """Return the text to give R, or raise ModelError."""
    if not isinstance(formula, str):
        raise ModelError(f"formula must be text, such as 'y ~ x + (1 | id)', not {formula!r}.")

    def reject_formula(cause: str) -> NoReturn:
        raise ModelError(f"Lmer cannot use the formula {formula!r:.200}: {cause}")

    tokens = [(str(m.lastgroup), m[0].strip()) for m in _TOKEN.finditer(formula.strip())]
    texts = [text for _, text in tokens]
    is_call_stack: list[bool] = []  # For each open parenthesis, whether it holds arguments.
    expects_operand = True
    for index, (kind, text) in enumerate(tokens):
        previous_kind, previous = tokens[index - 1] if index else ("", "")
        in_call = bool(is_call_stack) and is_call_stack[-1]
        if kind in ("number", "name", "quoted"):
            is_valid = expects_operand and text not in _KEYWORDS
            is_valid &= "::" not in text or text in ALLOWED_FUNCTIONS
        elif text == "(":
            if not expects_operand and previous not in ALLOWED_FUNCTIONS:
                suggestion = suggest_option(previous, ALLOWED_FUNCTIONS)
                reject_formula(
                    f"{previous!r} is not an allowed function. {suggestion} For other R code, use "
                    "RFunction."
                )
            is_call_stack.append(not expects_operand)
            is_valid = True
        elif text == ")":
            is_valid = bool(is_call_stack) and not expects_operand
            del is_call_stack[-1:]
        elif text == ",":
            is_valid = in_call and not expects_operand
        elif text == "=":  # Anywhere but after an argument's name, it is an assignment.
            is_valid = in_call and previous_kind == "name" and texts[index - 2] in ("(", ",")
        elif text == "!":
            is_valid = expects_operand
        elif text == "~":
            is_valid = not expects_operand and not is_call_stack
        else:
            is_valid = kind == "operator" and (not expects_operand or text in ("+", "-"))
        if not is_valid:
            reject_formula(
                f"{text!r} is not allowed there. Use column names, numbers, formula operators and "
                "ordinary functions such as log. For other R code, use RFunction."
            )
        expects_operand = kind not in ("number", "name", "quoted") and text != ")"
    if expects_operand or is_call_stack or texts.count("~") != 1:
        reject_formula("it needs one ~ and complete terms, as in 'y ~ x + (1 | id)'.")
    return " ".join(texts)
