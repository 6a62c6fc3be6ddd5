"""The translation of an expression from R's spelling to Python's syntax."""

import re
from typing import NamedTuple

NAME = r"(?<![\w.])(?:[^\W\d]|\.(?!\d))[\w.]*"
QUOTED = r"`[^`]+`|'[^']*'|\"[^\"]*\""
NAMESPACE = r"(?:(?:splines|stats|base)::)?"
_MAX_RANGE_LENGTH = 1000

_TOKEN = re.compile(
    rf"""{QUOTED}
    | (?<![=!<>])=\s*(?P<flag>[TF])(?=\s*[,)])
    | (?<![\w.:^-])(?P<first>\d{{1,9}})\s*:\s*(?P<last>\d{{1,9}})(?![\w.^])
    | (?<![\w.])(?P<integer>\d+)L\b
    | {NAMESPACE}(?P<name>{NAME})
    | \^ | %% | %in% | && | \|\| | // | [&|@] | !(?!=)""",
    re.VERBOSE,
)
# R's %% and %in% take the tokens // and @, which are invalid in the original text.
_OPERATORS = {
    "^": "**",
    "%%": "//",
    "%in%": "@",
    "&": " and ",
    "|": " or ",
    "!": " not ",
    **dict.fromkeys(("//", "@", "&&", "||"), "$"),
}
_LITERALS = {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False"}


class Translation(NamedTuple):
    """Python `source`, the name that each identifier stands for, and the names in backticks."""

    source: str
    names: dict[str, str]
    quoted_names: set[str]


def translate_to_python(text: str) -> Translation:
    names: dict[str, str] = {}
    quoted_names: set[str] = set()

    def translate_token(match: re.Match[str]) -> str:
        token = match[0]
        if token in _LITERALS:
            return _LITERALS[token]
        if match["flag"]:  # An option is never a column.
            return f"={match['flag'] == 'T'}"
        if match["first"]:
            numbers = range(int(match["first"]), int(match["last"]) + 1)
            return str(list(numbers)) if 0 < len(numbers) <= _MAX_RANGE_LENGTH else token
        if match["name"] or token[0] == "`":
            identifier = f"n{len(names)}"
            names[identifier] = match["name"] or token.strip("`")
            if not match["name"]:
                quoted_names.add(names[identifier])
            return identifier
        return match["integer"] or _OPERATORS.get(token, token)

    return Translation(_TOKEN.sub(translate_token, text).strip(), names, quoted_names)


def split_arguments(call: str) -> list[str]:
    """Return the text of each argument of `call`, such as "f(x, g(a, b))"."""
    text = call[call.index("(") + 1 : -1]
    commas, depth = [-1], 0
    for match in re.finditer(rf"{QUOTED}|[()\[\],]", text):
        depth += {"(": 1, "[": 1, ")": -1, "]": -1}.get(match[0], 0)
        if match[0] == "," and not depth:
            commas.append(match.start())
    return [
        text[start + 1 : end].strip()
        for start, end in zip(commas, [*commas[1:], len(text)], strict=True)
    ]
