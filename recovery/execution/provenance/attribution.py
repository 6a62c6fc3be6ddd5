"""Attributing an input to every component that can call the function which read it.

A function can keep what it reads, as with `functools.cache`, so that its later callers depend on an
input which they are never observed to read.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from types import FrameType

from recovery.execution.provenance.user_code import is_user_file
from recovery.storage.inputs import WRITTEN, Inputs

#: The function name under which inputs are recorded that are read during an import.
COMPUTED_IMPORT = "<import>"


class FunctionInputs:
    """The inputs that each function has read in this process, with their values at that time."""

    def __init__(self) -> None:
        self._inputs = defaultdict[str, Inputs](dict)
        self._callers: dict[tuple[str, str], list[str]] = {}

    def record_callers(self, target: str, name: str) -> None:
        """Record the call stack, if this is the first read of `name` by `target` in the batch."""
        if (target, name) not in self._callers:
            self._callers[target, name] = [target, *_list_calling_functions()]

    def add_values(self, target: str, values: Mapping[str, str]) -> None:
        """Give the `values` that `target` read in this batch to the functions that read them."""
        for name, value in values.items():
            for function in self._callers.get((target, name), ()):
                if value == WRITTEN:
                    self._inputs[function].pop(name, None)
                else:
                    self._inputs[function][name] = value

    def start_batch(self) -> None:
        """Discard the call stacks, whose inputs include each temporary file."""
        self._callers = {}

    def collect_inputs(self, functions: Iterable[str]) -> Inputs:
        """Return the inputs that any of `functions` has read."""
        return {k: v for x in functions if x in self._inputs for k, v in self._inputs[x].items()}


def _list_calling_functions() -> list[str]:
    names = []
    frame: FrameType | None = sys._getframe()
    while frame:
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_qualname
        if module == "recovery.execution.components":
            break
        if function == "_find_and_load":
            names.append(COMPUTED_IMPORT)
        elif module == "__main__" or is_user_file(frame.f_code.co_filename):
            names.append(f"{module}.{function}")
        frame = frame.f_back
    return [name for name in names if not name.startswith("recovery.")]
