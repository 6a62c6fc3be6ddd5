"""Re-expressing class-specific estimates under the true labels and the true reference class."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from recovery.contracts import RecoveryError
from recovery.scoring.classification.names import CLASS_TAG_PATTERN, find_class_tags
from recovery.scoring.record import ParameterRow

CovarianceLookup = Callable[[str, str], float]
_PLACEHOLDER = "\0"


class _Contrast(NamedTuple):
    """The class `label`, compared with the class `reference`."""

    label: str
    reference: str


def relabel_rows(
    rows: dict[str, ParameterRow],
    label_map: dict[str, str],
    *,
    true_names: Iterable[str],
    get_covariance: CovarianceLookup | None,
    is_aligned: bool,
) -> dict[str, ParameterRow]:
    """Apply `label_map` to `rows`, and give contrasts the reference class of `true_names`."""
    relabelled_rows: dict[str, ParameterRow] = {}
    # For each name template, the parameter of each class. The old reference class has None.
    families: dict[str, dict[str, str | None]] = {}
    for name, row in rows.items():
        template, contrast = _parse_name(name, label_map)
        if contrast is None:
            relabelled_rows[template] = row
            continue
        family = families.setdefault(template, {contrast.reference: None})
        if family.get(contrast.reference, name) is not None or contrast.label in family:
            raise RecoveryError(
                f"{name} and the other contrasts of that parameter need the same reference class."
            )
        family[contrast.label] = name

    true_contrasts = (_parse_name(name, {}) for name in true_names if find_class_tags(name))
    references = {template: x.reference for template, x in true_contrasts if x}
    ranks = {label: rank for rank, label in enumerate(label_map.values())}
    for template, family in families.items():
        labels = sorted(family, key=ranks.__getitem__)
        true_reference = references.get(template, next(iter(references.values()), None))
        reference = true_reference if true_reference in family else labels[0]
        reference_name = family[reference]
        for label in (label for label in labels if label != reference):
            class_name = family[label]
            # The estimator's limits are kept only if they would be under every labelling.
            keeps_limits = is_aligned or len(family) == 2
            if class_name and not reference_name and keeps_limits:
                row = rows[class_name]
            elif reference_name and not class_name and keeps_limits:
                row = rows[reference_name]
                row = row._replace(estimate=-row.estimate, lower=-row.upper, upper=-row.lower)
            else:
                row = _subtract_rows(rows, class_name, reference_name, get_covariance)
            relabelled_rows[template.replace(_PLACEHOLDER, f"{label} vs {reference}")] = row
    return relabelled_rows


def _parse_name(name: str, label_map: dict[str, str]) -> tuple[str, _Contrast | None]:
    """Apply `label_map` to `name`, and return it with a placeholder for its contrast, if any."""
    if not find_class_tags(name):
        return name, None
    contrasts: list[_Contrast] = []

    def replace_tag(tag: re.Match[str]) -> str:
        label, reference = (label_map.get(old, old) for old in tag.group(2, 3))
        if reference is not None:
            contrasts.append(_Contrast(label, reference))
        return f"[{tag[1]}={label if reference is None else _PLACEHOLDER}]"

    template = CLASS_TAG_PATTERN.sub(replace_tag, name)
    if len(contrasts) > 1:
        raise RecoveryError(f"{name} has 'vs' twice. A name can compare one pair of classes.")
    return template, contrasts[0] if contrasts else None


def _subtract_rows(
    rows: dict[str, ParameterRow],
    first: str | None,
    second: str | None,
    get_covariance: CovarianceLookup | None,
) -> ParameterRow:
    """Return the row of `first` - `second`. None is the old reference class, whose value is 0."""
    terms = [(name, sign) for name, sign in ((first, 1), (second, -1)) if name is not None]
    estimate, se = sum(sign * rows[name].estimate for name, sign in terms), math.nan
    if get_covariance is not None:
        variance = sum(s * t * get_covariance(a, b) for a, s in terms for b, t in terms)
        se = math.sqrt(variance) if variance >= 0 else math.nan
    elif not all(math.isnan(rows[name].se) and math.isnan(rows[name].lower) for name, _ in terms):
        raise RecoveryError(
            f"The standard error of {terms[0][0]} cannot be transformed to the true reference "
            "class without covariances. Add covariance=, a DataFrame with parameter names as its "
            "index and columns."
        )
    return ParameterRow(estimate, se=se, df=min(rows[name].df for name, _ in terms))
