"""Finding the scripts, variables and logs that shell code names."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from recovery.execution.provenance.libraries import FileStatus, get_file_status

SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
MAX_SCRIPT_BYTES = 1 << 20
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_SHEBANG = re.compile(rf"#!.*\b({'|'.join(SHELLS)})\b")
_VARIABLE = re.compile(r"\$\{?([A-Za-z]\w*)")
# Other words can be outputs, whose changes would stop a run.
_INPUT = re.compile(
    r"""(?:(?:^|[\s;&|])(?:\.|source)\s+|<\s*)["']?([\w./-]+)"""
    r"|(?<![\w./-])([\w./-]+\.(?:sh|bash|py|[Rr]|jl|pl|awk|do))\b"
)
_LOG = re.compile(r""">>\s*["']?([\w./-]+)""")


class ShellReferences(NamedTuple):
    """The `files` that shell code sources or runs, its `variables`, and the `logs` it extends."""

    files: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    logs: tuple[str, ...] = ()


def parse_shell_code(code: str) -> ShellReferences:
    """Return what `code` names literally."""
    code = _COMMENT.sub("", code)
    files = tuple(sourced or script for sourced, script in _INPUT.findall(code))
    return ShellReferences(files, tuple(_VARIABLE.findall(code)), tuple(_LOG.findall(code)))


def parse_shell_script(path: Path, is_shell_code: bool) -> ShellReferences:
    """Return what `path` names, if `is_shell_code` or its suffix or shebang says that it is."""
    status = get_file_status(path)
    if status is None or status.size > MAX_SCRIPT_BYTES:
        return ShellReferences()
    return _parse_file(path, status, is_shell_code or path.suffix[1:] in SHELLS)


@lru_cache
def _parse_file(path: Path, _: FileStatus, is_shell_code: bool) -> ShellReferences:
    code = path.read_text(encoding="utf-8", errors="replace")
    return parse_shell_code(code) if is_shell_code or _SHEBANG.match(code) else ShellReferences()
