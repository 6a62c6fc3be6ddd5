"""The search over the modes of a class model: which start comes next, and when to stop.

The first starts are independent. A model with more classes than the data have has many modes that
differ in one small class, which independent starts seldom reach. Later starts therefore take a mode
that was found, remove one class, and create a new one from some outlying subjects.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recovery.estimators.core.likelihood import Array, Likelihood
from recovery.estimators.core.optimiser import Point
from recovery.estimators.core.search import (
    EVALUATION_ERRORS,
    SAME_COARSE_MODE,
    Solution,
    search_maximum,
)

# The minimum number of starts, by the diagnosis of the best start so far.
MIN_STARTS_DISTINCT_CLASSES = 4
MIN_STARTS_SEVERAL_OPTIMA = 8
MIN_STARTS_OVERLAPPING_CLASSES = 12
MIN_STARTS_DEPENDENT_ITEMS = 20
# The maximum number of starts by default, without and with relocated starts.
MAX_INDEPENDENT_STARTS, MAX_STARTS_WITH_RELOCATION = 60, 160
# Relocated starts often return to their mode, so more of them must agree. They also find so many
# close optima that the minimum number of starts needs a limit.
_MAX_AGREEING_STARTS, _MAX_MIN_STARTS = 16, 40
#: After this many starts, half as many need to agree.
_LONG_SEARCH_STARTS = 100
# Each local optimum within this log-likelihood of the best raises the minimum number of starts.
CLOSE_OPTIMUM_GAP = 10.0
#: Among the later starts, one in this many is independent.
_INDEPENDENT_START_PERIOD = 6
#: The range of a new class's size: a number of subjects, and a proportion of them.
_MIN_CLASS_SIZE, _MAX_CLASS_PROPORTION = 2, 0.3


class _Mode(NamedTuple):
    likelihood: Likelihood
    point: Point


class ClassSearch(ABC):
    """A model defines the two kinds of start. Posteriors have the shape (units, classes)."""

    #: Whether any class can replace any other.
    can_relocate = True

    def __init__(self, seed: int) -> None:
        self.min_starts = MIN_STARTS_OVERLAPPING_CLASSES
        self._rng = np.random.default_rng([seed, 1])
        self._modes: list[_Mode] = []

    @abstractmethod
    def generate_independent_starts(self) -> Iterator[Likelihood]:
        """Yield any number of starts."""

    @abstractmethod
    def create_relocated_start(
        self, likelihood: Likelihood, theta: Array, rng: np.random.Generator
    ) -> Likelihood:
        """Return a start from the mode at `theta`, with one class moved by `relocate_class`."""

    def find_maximum(self, start_count: int | None, identified: bool = False) -> Solution:
        """Return the best of `start_count` starts, or by default of as many as are needed."""
        max_count = MAX_STARTS_WITH_RELOCATION if self.can_relocate else MAX_INDEPENDENT_STARTS
        return search_maximum(
            self._generate_starts(start_count or max_count),
            None if start_count else self._should_stop,
            identified,
            self._record_run,
        )

    def _generate_starts(self, count: int) -> Iterator[Likelihood]:
        independent_starts = self.generate_independent_starts()
        for index in range(count):
            is_early = index < max(self.min_starts, MIN_STARTS_OVERLAPPING_CLASSES)
            is_periodic = (index + 1) % _INDEPENDENT_START_PERIOD == 0
            is_relocated = self.can_relocate and self._modes and not (is_early or is_periodic)
            yield (is_relocated and self._draw_relocated_start()) or next(independent_starts)

    def _draw_relocated_start(self) -> Likelihood | None:
        """Draw a mode in proportion to its likelihood. Return None if it gives no valid start."""
        logliks = np.array([mode.point.loglik for mode in self._modes])
        likelihood, point = self._modes[(logliks + self._rng.gumbel(size=len(logliks))).argmax()]
        try:
            return self.create_relocated_start(likelihood, point.theta, self._rng)
        except EVALUATION_ERRORS:
            return None

    def _record_run(self, likelihood: Likelihood, point: Point) -> None:
        if math.isfinite(point.loglik) and all(
            abs(point.loglik - mode.point.loglik) > SAME_COARSE_MODE for mode in self._modes
        ):
            self._modes.append(_Mode(likelihood, point))

    def _should_stop(self, modes: list[list[float]]) -> bool:
        """Return whether a higher optimum is unlikely, from the log-likelihoods by mode.

        Local optima close to the best indicate further optima. A far lower one indicates a poor
        start.
        """
        close_count = sum(mode[0] > modes[0][0] - CLOSE_OPTIMUM_GAP for mode in modes[1:])
        min_starts = max(self.min_starts, MIN_STARTS_SEVERAL_OPTIMA * (len(modes) > 1))
        min_starts, min_agreeing = min_starts + 10 * close_count, 4
        start_count = sum(map(len, modes))
        if self.can_relocate:
            min_starts = min(min_starts, _MAX_MIN_STARTS)
            max_agreeing = _MAX_AGREEING_STARTS // (2 if start_count >= _LONG_SEARCH_STARTS else 1)
            min_agreeing = min(4 + 4 * close_count, max_agreeing)
        return len(modes[0]) >= min_agreeing and start_count >= min_starts


def relocate_class(
    posterior: Array, scores: Array, frequencies: Array, rng: np.random.Generator
) -> Array:
    """Return `posterior` with one class replaced by the units in a random tail of `scores`.

    The class whose removal costs least likelihood is the most probable to be replaced. `scores`
    has a row for each unit, and `frequencies` are the units' weights.
    """
    total = frequencies.sum()
    remainders = np.maximum(1 - posterior, 1e-6)
    losses = total * np.log(frequencies @ remainders / total) - frequencies @ np.log(remainders)
    replaced = np.argsort(losses)[min(rng.geometric(0.5), len(losses)) - 1]
    posterior = posterior + 1e-9
    posterior[:, replaced] = 0.0
    posterior /= posterior.sum(axis=1, keepdims=True)

    projection = scores @ rng.normal(size=scores.shape[1])
    if rng.random() < 0.5:  # The tail is then relative to each unit's class.
        means = (frequencies * projection) @ posterior / (frequencies @ posterior + 1e-9)
        projection = projection - posterior @ means
    size = _MIN_CLASS_SIZE * (_MAX_CLASS_PROPORTION * total / _MIN_CLASS_SIZE) ** rng.random()
    order = np.argsort(-projection)
    last_member = order[min(frequencies[order].cumsum().searchsorted(size - 1), len(order) - 1)]
    is_member = projection >= projection[last_member]
    posterior[is_member] *= 0.1
    posterior[is_member, replaced] = 0.9
    return posterior
