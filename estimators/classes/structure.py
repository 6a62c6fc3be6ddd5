"""The classes, their state on each item, and the relabellings that leave the model invariant."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
lazy from scipy.optimize import linear_sum_assignment

from recovery.contracts import ModelError
from recovery.contracts.validation import format_list, suggest_option
from recovery.estimators.classes.items import ClassItem
from recovery.estimators.core.likelihood import Array
from recovery.estimators.formula.categories import format_level

MAX_ATTRIBUTES = 8
MAX_CLASSES = 2**MAX_ATTRIBUTES
type ClassCount = Annotated[int, Meta(ge=1, le=MAX_CLASSES)]
type ClassNames = str | int | Sequence[str | int]


class ClassOrder(NamedTuple):
    """The classes as they are reported: the one at index k is `order[k]`, named `labels[k]`.

    With attributes, items' intercepts belong to the class `baseline`, by default the first.
    """

    order: Array
    labels: list[str]
    baseline: int | None = None

    @property
    def baseline_class(self) -> int:
        return self.order[0] if self.baseline is None else self.baseline


class Structure:
    """`states` has shape (items, classes). Classes that are always ruled out are not among them."""

    def __init__(self, items: Sequence[ClassItem], classes: int | None, ruled_out: Any) -> None:
        items_with_q = [item.name for item in items if item.q is not None]
        self.has_attributes = bool(items_with_q)
        if self.has_attributes == (classes is not None):
            raise ModelError(
                "Give either classes, for that many unrestricted classes, or a q for every item, "
                "for classes made of attributes."
            )
        labels = (
            _list_profiles(items) if items_with_q else [str(k + 1) for k in range(classes or 0)]
        )
        is_by_time = isinstance(ruled_out, Mapping)
        self.ruled_out_at = {
            format_level(time): _parse_class_names(raw_value, labels)
            for time, raw_value in (ruled_out.items() if is_by_time else ())
        }
        excluded = [] if is_by_time or ruled_out is None else _parse_class_names(ruled_out, labels)
        self.labels = [label for label in labels if label not in excluded]
        if any(set(names) == set(labels) for names in (excluded, *self.ruled_out_at.values())):
            raise ModelError("ruled_out names every class. At least one must remain.")
        self.state_count = 2 if items_with_q else len(self.labels)
        self.states = np.tile(np.arange(len(self.labels)), (len(items), 1))
        if items_with_q:
            profiles = np.array([list(map(int, label)) for label in self.labels])
            q = np.array([item.q for item in items], int)
            self.states = (q @ profiles.T == q.sum(axis=1, keepdims=True)).astype(np.intp)
            self._validate_states(items)

    def find_allowed_classes(self, times: Sequence[str]) -> Array:
        """Return a mask of the classes that can occur, with shape (timepoints, classes)."""
        if unknown := [time for time in self.ruled_out_at if time not in times]:
            raise ModelError(
                f"ruled_out names the timepoint {unknown[0]!r}. {suggest_option(unknown[0], times)}"
            )
        excluded = [self.ruled_out_at.get(time, ()) for time in times]
        allowed = np.array([[label not in names for label in self.labels] for names in excluded])
        if not allowed.any(axis=0).all():
            raise ModelError(
                f"The class {self.labels[allowed.any(axis=0).argmin()]} is ruled out at every "
                "timepoint. Give ruled_out as a list to remove it from the model."
            )
        return allowed

    def find_best_order(self, gains: Array, allowed: Array) -> Array:
        """Return the relabelling with the highest total gain that leaves the model invariant.

        `gains[k, c]` comes from reporting class c at index k.
        """
        indices = np.arange(len(self.labels))
        if not self.has_attributes:
            exchangeable = (allowed[:, :, None] == allowed[:, None, :]).all(axis=0)
            return linear_sum_assignment(np.where(exchangeable, gains, -np.inf), maximize=True)[1]
        # A class is identified by its states, so a symmetry can only swap the states of some items.
        patterns = self.states.T
        class_by_pattern = {pattern.tobytes(): k for k, pattern in enumerate(patterns)}
        orders = [
            np.array(
                [class_by_pattern.get(pattern.tobytes(), -1) for pattern in patterns ^ swapped]
            )
            for swapped in patterns ^ patterns[0]
        ]
        valid = [o for o in orders if o.min() >= 0 and np.array_equal(allowed[:, o], allowed)]
        return max(valid, key=lambda order: gains[indices, order].sum())

    def _validate_states(self, items: Sequence[ClassItem]) -> None:
        seen: dict[bytes, str] = {}
        for label, pattern in zip(self.labels, self.states.T, strict=True):
            if (first := seen.setdefault(pattern.tobytes(), label)) != label:
                raise ModelError(
                    f"No item distinguishes the classes {first} and {label}. Rule one out, or give "
                    "each attribute an item that measures it alone."
                )
        pairs = zip(items, self.states, strict=True)
        if constant_items := [item.name for item, states in pairs if np.ptp(states) == 0]:
            raise ModelError(
                f"The slope of {format_list(constant_items)} is not identified, because all "
                "classes that are not ruled out have the same state. Drop those items, or rule out "
                "fewer classes."
            )


def _list_profiles(items: Sequence[ClassItem]) -> list[str]:
    """Sort by the number of attributes held, with the first attribute changing fastest."""
    attribute_count = max(len(item.q or ()) for item in items)
    if mismatched := [item.name for item in items if len(item.q or ()) != attribute_count]:
        raise ModelError(
            f"{format_list(mismatched)} must have a q of {attribute_count} entries, like the rest."
        )
    if attribute_count > MAX_ATTRIBUTES:
        raise ModelError(
            f"q has {attribute_count} attributes, and the limit is {MAX_ATTRIBUTES}. Use fewer."
        )
    profiles = ["".join(reversed(digits)) for digits in product("01", repeat=attribute_count)]
    return sorted(profiles, key=lambda profile: profile.count("1"))


def _parse_class_names(raw_value: Any, labels: list[str]) -> list[str]:
    names = [str(name) for name in (raw_value if isinstance(raw_value, list) else [raw_value])]
    if unknown := [name for name in names if name not in labels]:
        raise ModelError(
            f"ruled_out names {unknown[0]}, but the classes are {format_list(labels)}. In YAML, "
            "put a name such as '01' in quotes."
        )
    return names
