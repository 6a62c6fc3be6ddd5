"""Numbers rounded to the precision that their Monte Carlo errors support."""

import math
from typing import Any


def format_significant(value: Any) -> str:
    """Return `value` to three significant digits, or "." for NaN."""
    return "." if math.isnan(value) else f"{value:#.3g}".removesuffix(".")


def format_with_mcse(value: float, mcse: float, brief: bool = False) -> str:
    """Return "value (mcse)", with `mcse` to two significant digits and `value` rounded to match.

    With `brief`, `mcse` has one significant digit, unless that digit is 1.
    """
    mcse = 0.0 if mcse < 1e-13 * abs(value) else mcse  # Round-off among equal values.
    if not (0 < mcse < math.inf and math.isfinite(value)):
        return f"{value:z.3g} ({'.' if math.isnan(mcse) else format(mcse, 'g')})"
    decimals = 1 - int(f"{mcse:.1e}".partition("e")[2])
    if abs(decimals) > 7:
        exponent = 1 - decimals
        return f"{value / 10.0**exponent:z.1f}e{exponent} ({mcse / 10.0**exponent:.1f}e{exponent})"
    if brief and not f"{mcse:.1e}".startswith("1"):
        decimals -= 1
    spec = f"z.{max(decimals, 0)}f"
    return f"{round(value, decimals):{spec}} ({round(mcse, decimals):{spec}})"
