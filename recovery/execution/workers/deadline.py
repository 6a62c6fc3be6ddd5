"""The shared memory through which a worker publishes its current fit and that fit's deadline."""

import math
import mmap
import struct
import time
from typing import NamedTuple

lazy from numba.core import event

from recovery.execution.tasks import ComponentSpec

#: Values of `estimator_index` while no estimator runs.
IDLE, DRAWING = -2, -1
# Added to the timeout of an estimator's first fit in a process, which imports its libraries.
FIRST_FIT_SECONDS = 5.0
ACTIVITY_LAYOUT = struct.Struct("qqdd")


class Activity(NamedTuple):
    """What a worker is running. Times are those of `time.monotonic`."""

    replication: int = 0
    estimator_index: int = IDLE
    start_time: float = 0.0
    deadline: float = math.inf


def read_activity(memory: mmap.mmap) -> Activity:
    """Return the activity in the shared `memory`."""
    return Activity(*ACTIVITY_LAYOUT.unpack(memory))


class DeadlineTracker:
    """Writes a worker's activity to the shared `memory`, which its supervisor reads."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory, self._started_jobs = memory, set[str]()

    def publish(
        self, replication: int, estimator_index: int, estimator: ComponentSpec | None = None
    ) -> None:
        """Publish the start of `replication` for `estimator`, or the state IDLE or DRAWING."""
        now, timeout = time.monotonic(), estimator.timeout if estimator else math.inf
        if estimator and timeout < math.inf and estimator.key not in self._started_jobs:
            if not self._started_jobs:
                self._exempt_compilation()
            self._started_jobs.add(estimator.key)
            timeout += FIRST_FIT_SECONDS
        ACTIVITY_LAYOUT.pack_into(self._memory, 0, replication, estimator_index, now, now + timeout)

    def _exempt_compilation(self) -> None:
        """Suspend the deadline while numba compiles, since an aborted compilation is lost."""
        memory, remaining_seconds = self._memory, []

        def set_deadline(deadline: float) -> None:
            ACTIVITY_LAYOUT.pack_into(memory, 0, *read_activity(memory)._replace(deadline=deadline))

        class CompilationListener(event.Listener):  # type: ignore[misc]
            def on_start(self, _: object) -> None:
                remaining_seconds.append(read_activity(memory).deadline - time.monotonic())
                set_deadline(math.inf)

            def on_end(self, _: object) -> None:
                set_deadline(time.monotonic() + remaining_seconds.pop())

        event.register("numba:compile", CompilationListener())
