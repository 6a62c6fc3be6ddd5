"""The setting `process`."""

import re
from typing import NamedTuple, Self

from recovery.contracts import ModelError
from recovery.estimators.formula.expression import Expression
from recovery.estimators.formula.parse import parse_terms


class Process(NamedTuple):
    """A serial process, whose `kind` is bm or ar."""

    kind: str
    time: Expression

    @classmethod
    def from_setting(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*(bm|ar)\s*\((.+)\)\s*", text, re.I)
        expressions = parse_terms(match[2]).expressions if match else []
        if not match or len(expressions) != 1:
            raise ModelError(f"process must be bm(TIME) or ar(TIME), not {text!r}.")
        return cls(match[1].lower(), expressions[0])
