"""Reporting a run's progress: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import sys
import time
from datetime import timedelta
from html import escape
from importlib import import_module
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from recovery.contracts import FAILED_STATUSES
from recovery.storage.records import Records

FIRST_LINE_SECONDS, MAX_LINE_INTERVAL_SECONDS = 5.0, 300.0
NOTEBOOK_REFRESH_SECONDS = 0.25


def is_notebook() -> bool:
    """Return whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def log(message: str) -> None:
    """Print `message` to standard error, with control characters replaced by spaces.

    A notebook gets it on standard output, because it shows standard error as a warning.
    """
    text = "".join(character if character.isprintable() else " " for character in message)
    print(text, file=sys.stdout if is_notebook() else sys.stderr, flush=True)


class _TerminalBar:
    def __init__(self, total: int) -> None:
        self._progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            transient=True,
        )
        self._task = self._progress.add_task("", total=total)

    def update(self, count: int, state: str) -> None:
        self._progress.update(self._task, completed=count, description=state)
        self._progress.start()  # It does nothing after the first call.

    def close(self) -> None:
        self._progress.stop()


class _NotebookBar:
    """An HTML progress element, which needs no widgets and no JavaScript."""

    def __init__(self, total: int) -> None:
        self._total, self._next_refresh_time = total, 0.0
        self._handle: Any = import_module("IPython.display").DisplayHandle()
        self._handle.display({"text/plain": ""}, raw=True)

    def update(self, count: int, state: str) -> None:
        if time.monotonic() < self._next_refresh_time:
            return
        self._next_refresh_time = time.monotonic() + NOTEBOOK_REFRESH_SECONDS
        text = f"{count}/{self._total} {state}"
        html = f'<progress value="{count}" max="{self._total}"></progress> {escape(text)}'
        self._handle.update({"text/plain": text, "text/html": html}, raw=True)

    def close(self) -> None:
        self._handle.update({"text/plain": "", "text/html": ""}, raw=True)


class ProgressReporter:
    """Counts fits and failures towards `total`, and prints nothing if `quiet`."""

    def __init__(self, total: int, quiet: bool) -> None:
        self._total, self._quiet = total, quiet
        self._fit_count = self._failure_count = 0
        self._start_time = time.monotonic()
        self._next_line_seconds = FIRST_LINE_SECONDS
        self._first_result: tuple[float, int] | None = None
        self._bar: _TerminalBar | _NotebookBar | None = None

    def __enter__(self) -> Self:
        if not self._quiet and (is_notebook() or sys.stderr.isatty()):
            self._bar = (_NotebookBar if is_notebook() else _TerminalBar)(self._total)
            self._bar.update(0, "fits, starting workers")
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.close()
        if not self._quiet:
            elapsed = time.monotonic() - self._start_time
            fit_count, failure_count = self._fit_count, self._failure_count
            log(f"Computed {fit_count} fits in {elapsed:.1f} s, and {failure_count} failed.")

    def update(self, records: Records, messages: list[str]) -> None:
        """Count `records`, and print `messages`."""
        for message in () if self._quiet else messages:
            log(message)
        self._fit_count += len(records.status)
        self._failure_count += sum(records.status.count(status) for status in FAILED_STATUSES)
        elapsed = time.monotonic() - self._start_time
        if self._fit_count and self._first_result is None:
            self._first_result = elapsed, self._fit_count
        state = f"fits, {self._failure_count} failed, {self._format_remaining_time(elapsed)} left"
        if self._bar:
            self._bar.update(self._fit_count, state)
        elif not self._quiet and elapsed >= self._next_line_seconds:
            self._next_line_seconds = elapsed + min(elapsed, MAX_LINE_INTERVAL_SECONDS)
            log(f"{self._fit_count}/{self._total} {state}")

    def _format_remaining_time(self, elapsed: float) -> str:
        # The rate is measured from the first result, to exclude the workers' start-up.
        first_seconds, first_count = self._first_result or (0.0, self._fit_count)
        if self._fit_count == first_count or elapsed - first_seconds < 1:
            return "-:--:--"
        seconds_per_fit = (elapsed - first_seconds) / (self._fit_count - first_count)
        return str(timedelta(seconds=round(seconds_per_fit * (self._total - self._fit_count))))
