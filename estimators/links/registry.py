"""The link function of each name."""

from recovery.estimators.links.base import LinkFunction
from recovery.estimators.links.beta import BetaLink
from recovery.estimators.links.linear_basis import LinearLink, SplineLink, ThresholdLink

LINK_FUNCTIONS: dict[str, type[LinkFunction]] = {
    "linear": LinearLink,
    "beta": BetaLink,
    "splines": SplineLink,
    "thresholds": ThresholdLink,
}
