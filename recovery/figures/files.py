"""Reproducible figure files."""

import os
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list
from recovery.io.atomic import open_atomic

FORMATS = ("pdf", "svg", "png")
MAX_HEIGHT_PIXELS = 30_000


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` to `path` as PDF, SVG or PNG, according to its suffix.

    A PDF embeds TrueType fonts. The same figure always gives the same bytes.
    """
    path = Path(path)
    suffix = path.suffix[1:].lower()
    if suffix not in FORMATS:
        raise StudyError(f"{path} must end in one of: {format_list(FORMATS)}.")
    metadata = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(suffix)
    dpi = min(300, MAX_HEIGHT_PIXELS / figure.get_figheight())
    rc_params: Any = {"pdf.fonttype": 42, "svg.hashsalt": "recovery", "savefig.bbox": "standard"}
    with matplotlib.rc_context(rc_params), open_atomic(path) as file:
        figure.savefig(file, format=suffix, dpi=dpi, metadata=metadata)
