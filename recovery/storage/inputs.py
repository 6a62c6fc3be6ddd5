"""The inputs that a job's fits were observed to read, as a mapping from name to value.

A value is a digest, a version or a checksum, and never the content of a file or variable.
"""

import math
from collections.abc import Mapping

#: The value of a file that the fits write themselves, which is therefore not an input.
WRITTEN = "written"
#: The prefix of the digest of a file that the fits create if it is absent, and do not rewrite.
CREATED = "created "
#: The value of a file or variable that does not exist.
MISSING = "missing"
#: The value of an input that had several values among the fits of one job.
MIXED = "mixed"
#: Names that are present if the generator returns fixed data, or sets a constant seed.
CONSTANT_DATA, CONSTANT_SEED = "constant data", "a constant seed"
#: The input whose value is the checksum of the generator's first data set.
FIRST_DATA_SET = "the data set of replication 1"
CHECKSUM_TOLERANCE = 1e-9

type Inputs = dict[str, str]


def find_changed_inputs(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Return the names that have different values in `before` and `after`."""
    return [
        name
        for name, value in after.items()
        if name in before and not _is_unchanged(name, before[name], value)
    ]


def merge_inputs(target: Inputs, source: Mapping[str, str]) -> None:
    """Add `source` to `target`. An input with two values becomes `MIXED`."""
    for name, value in source.items():
        existing = target.setdefault(name, value)
        if existing == value:
            continue
        if WRITTEN in (existing, value) or (_is_created(existing) and _is_created(value)):
            target[name] = WRITTEN
        elif not _is_unchanged(name, existing, value):
            target[name] = MIXED
        elif _is_created(value):
            target[name] = value


def list_written_files(inputs: Mapping[str, str], include_created: bool = True) -> list[str]:
    """Return the names in `inputs` of the files that the fits write."""
    return [
        name
        for name, value in inputs.items()
        if value == WRITTEN or (include_created and _is_created(value))
    ]


def select_versions(inputs: Mapping[str, str]) -> dict[str, str]:
    """Return the `inputs` that describe R: its version, its locale and its packages' versions."""
    return {name: value for name, value in sorted(inputs.items()) if name.startswith("R ")}


def _is_created(value: str) -> bool:
    return value.startswith(CREATED)


def _is_unchanged(name: str, before: str, after: str) -> bool:
    if WRITTEN in (before, after):
        return True
    if MIXED in (before, after):
        return False
    if before == after:
        return True
    if _is_created(before) or _is_created(after):
        # A deleted file is created again, and a created one can contain the time of its creation.
        digests = {before.removeprefix(CREATED), after.removeprefix(CREATED)} - {MISSING}
        return len(digests) == 1 or (_is_created(before) and _is_created(after))
    return name == FIRST_DATA_SET and math.isclose(
        float(before), float(after), rel_tol=CHECKSUM_TOLERANCE
    )
