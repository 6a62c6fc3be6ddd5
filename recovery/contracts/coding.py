"""What readers, estimators and scoring share about the coding of factors."""

from collections.abc import Collection
from dataclasses import replace

from recovery.contracts import Estimates
from recovery.contracts.validation import format_list

#: A key in the `attrs` of a table from a file. By column, it holds the name of an R contrast
#: function, or a mapping with a matrix's `rows` by level and its `column_names`.
CONTRASTS_ATTRIBUTE = "recovery.contrasts"


def omit_redefined(estimates: Estimates, names: Collection[str]) -> Estimates:
    """Return `estimates` without the parameters `names`, and with a message that lists them."""
    if not (names := [name for name in names if name in estimates.values]):
        return estimates
    fields = {
        field: {name: value for name, value in values.items() if name not in names}
        for field in ("values", "se", "lower", "upper", "df", "p_values")
        if hasattr(values := getattr(estimates, field), "items")  # A mapping or a Series.
    }
    covariance = estimates.covariance
    if hasattr(covariance, "drop"):
        covariance = covariance.drop(index=names, columns=names, errors="ignore")
    message = (
        f"{estimates.message} Not scored, since an absent level or a dropped column changes their "
        f"meaning: {format_list(names)}."
    ).strip()
    return replace(estimates, **fields, covariance=covariance, message=message)  # type: ignore[arg-type]
