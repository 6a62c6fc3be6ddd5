"""Escaping, measuring and wrapping the text of figures."""

import re
import warnings
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from recovery.formatting.markup import MathText
from recovery.formatting.table import replace_control_characters

FONT_SIZE = 8  # Points.
LINE_HEIGHT = 0.145  # Inches.
#: An escaped dollar sign, a maths expression or one character. Wrapping never splits these.
_TOKEN = re.compile(r"\\\$|\$[^$]*\$|.", re.S)
#: The characters after which a line can end, in order of preference.
_BREAKS = ("\n ", "\n \u00a0", "\n \u00a0:|[,")


def escape_mathtext(text: str) -> str:
    """Escape `text` so that matplotlib draws it literally, unless it is a `MathText`."""
    if isinstance(text, MathText):
        return str(text)
    return replace_control_characters(text).replace("$", r"\$")


def replace_minus_sign(number: str) -> str:
    """Replace the leading hyphen of a formatted `number` with a Unicode minus sign."""
    return re.sub("^-", "\u2212", number)


def join_title(*lines: str) -> str:
    """Join the non-empty `lines` into a panel's title."""
    return "\n".join(filter(None, lines))


@lru_cache(maxsize=10_000)
def measure_width(text: str) -> float:
    """Return the width of the escaped `text` in inches, with a margin for font hinting."""
    font, widths = FontProperties(size=FONT_SIZE), [0.0]
    for line in text.split("\n"):
        is_math = line.count("$") > line.count(r"\$")
        with warnings.catch_warnings(action="ignore"):  # Drawing reports a missing glyph.
            rendered = line if is_math else line.replace(r"\$", "$")
            widths.append(text_to_path.get_text_width_height_descent(rendered, font, is_math)[0])
    return 1.06 * max(widths) / 72


def measure_height(text: str) -> float:
    """Return the height of the escaped `text` in inches, with a margin for maths."""
    return LINE_HEIGHT * (text.count("\n") + 1) * (1.25 if "$" in text else 1)


def measure_longest_word(text: str) -> float:
    """Return the width in inches of the widest part of `text` that `wrap_text` keeps whole."""
    return max(map(measure_width, _split_after(text, _BREAKS[-1])), default=0.0)


def wrap_text(text: str, width: float, max_width: float | None = None) -> str:
    """Wrap the escaped `text` to `width` inches: at spaces, or else after punctuation.

    A word is split only if it is wider than `max_width`, which is `width` by default, and then
    after an underscore if possible. Maths is never split.
    """
    if measure_width(text) <= width:
        return text
    parts = _split_after(text, _BREAKS[0])
    limits = [*((x, width) for x in _BREAKS[1:]), *((x, max_width or width) for x in ("_", None))]
    for characters, limit in limits:
        parts = [
            piece
            for part in parts
            for piece in (
                _split_after(part, characters) if measure_width(part.rstrip()) > limit else [part]
            )
        ]
    lines = [""]
    for part in parts:
        if lines[-1].endswith("\n") or (
            lines[-1] and measure_width((lines[-1] + part).rstrip()) > width
        ):
            lines.append("")
        lines[-1] += part
    return "\n".join(line.strip() for line in lines if line.strip())


def _split_after(text: str, characters: str | None) -> list[str]:
    """Split `text` after each of `characters`, or after every token if that is None."""
    parts = [""]
    for token in _TOKEN.findall(text):
        parts[-1] += token
        if characters is None or (len(token) == 1 and token in characters):
            parts.append("")
    return [part for part in parts if part]
