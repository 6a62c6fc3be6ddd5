"""The options of a summary. None of them needs a refit."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

from msgspec import Meta

from recovery.contracts import USABLE_STATUSES, StudyError
from recovery.contracts.validation import convert_setting

type McseMethod = Literal["influence", "normal"]
_Alpha = Annotated[
    Annotated[float, Meta(gt=0, lt=1)] | None,
    Meta(extra={"expected": "a number between 0 and 1, such as 0.05"}),
]


class SummaryKeywords(TypedDict, total=False):
    """The fields of `SummaryOptions` that methods take only by keyword."""

    alpha: float | None
    boundary: bool
    require_se: bool
    mcse: McseMethod


@dataclass(frozen=True)
class SummaryOptions:
    """The arguments of `Results.summary`."""

    reference: str | None = None
    common: bool = False
    alpha: float | None = None
    boundary: bool = True
    require_se: bool = False
    mcse: McseMethod = "influence"

    def __post_init__(self) -> None:
        if self.alpha is not None:
            convert_setting(self.alpha, _Alpha, "alpha", StudyError)
        if self.mcse != "influence":
            convert_setting(self.mcse, Literal["influence", "normal"], "mcse", StudyError)
        for name in ("boundary", "require_se"):
            convert_setting(getattr(self, name), bool, name, StudyError)

    @property
    def usable_statuses(self) -> list[str]:
        """The statuses of the fits that count."""
        is_excluded = {"boundary": not self.boundary, "no_se": self.require_se}
        return [status for status in USABLE_STATUSES if not is_excluded.get(status)]
