"""Smooth terms such as `s(x, k=20, by=group, factor='ability')`, as they are written."""

import re

from recovery.contracts import ModelError
from recovery.contracts.validation import suggest_option
from recovery.estimators.formula.expression import Expression, create_column_expression
from recovery.estimators.formula.translation import split_arguments

SMOOTH_FUNCTIONS = ("s", "sl")
OPTIONS = ("k", "by", "factor", "bs")
MAX_DIMENSION = 100


class Smooth(Expression):
    """`k` is the dimension of its basis, and `factor` names its latent factor."""

    def __init__(self, text: str) -> None:
        self.label, self.function, self.column = text, "s", None
        covariate, *option_texts = split_arguments(text)
        options = {}
        for argument in option_texts:
            if not (match := re.fullmatch(r"(\w+)\s*=(?!=)\s*(.+)", argument, re.S)):
                raise ModelError(f"{text} must have one covariate. Give each its own s().")
            if match[1] not in OPTIONS:
                raise ModelError(
                    f"{text} has no option {match[1]!r}. {suggest_option(match[1], OPTIONS)}"
                )
            options[match[1]] = match[2]
        if options.get("bs", "tp").strip("'\"") != "tp":
            raise ModelError(f"Only thin-plate splines are supported. Remove bs from {text}.")
        if not ((k := options.get("k", "10")).isdecimal() and 3 <= float(k) <= MAX_DIMENSION):
            raise ModelError(f"k in {text} must be a whole number from 3 to {MAX_DIMENSION}.")
        self.x, self.k = Expression(covariate), int(float(k))
        self.by = Expression(options["by"]) if "by" in options else None
        self.factor = options["factor"].strip("'\"`") if "factor" in options else None
        self.columns = tuple(name for part in self.parts for name in part.columns)
        self.identity = f"s{[part.identity for part in self.parts]}{self.k}"

    @property
    def parts(self) -> list[Expression]:
        factor = create_column_expression(self.factor) if self.factor else None
        return [part for part in (self.x, self.by, factor) if part]
