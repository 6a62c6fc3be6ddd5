"""The default output directory of a study."""

import os
import posixpath
import re
from pathlib import Path

from recovery.contracts import StudyError
from recovery.contracts.expressions import abbreviate_text

MAX_COMPONENT_BYTES = 255
MAX_NAME_BYTES = 800


def build_default_directory(name: str) -> Path:
    """Return results/<name>, or raise unless that is a valid path below results/."""
    if reason := _describe_invalid_name(name):
        raise StudyError(
            f"The name {abbreviate_text(name)!r} {reason}. It must name a directory inside "
            "results/. Set another name, or give the output directory with --out."
        )
    return Path("results", os.path.normpath(name))


def _describe_invalid_name(name: str) -> str | None:
    try:
        encoded = os.fsencode(name)
    except UnicodeEncodeError as error:
        return f"has the character {name[error.start]!r}, which a file name cannot have"
    if "\0" in name:
        return "has a NUL character"
    # Both separators are checked on every system, because studies are shared between systems.
    with_slashes = name.replace("\\", "/")
    if Path(name).anchor or re.match(r"/|[A-Za-z]:/", with_slashes):
        return "is an absolute path"
    for variant in (name, with_slashes):
        if posixpath.normpath(variant).partition("/")[0].rstrip(" ") in (".", ".."):
            return "refers to results/ itself or to a path outside it"
    if len(encoded) > MAX_NAME_BYTES:
        return f"has {len(encoded):,} bytes, and the limit is {MAX_NAME_BYTES}"
    byte_count = max(len(os.fsencode(part)) for part in Path(name).parts)
    if byte_count > MAX_COMPONENT_BYTES:
        return f"has a part of {byte_count} bytes, and the limit is {MAX_COMPONENT_BYTES}"
    return None
