"""The command line's entry point and exit codes."""

import io
import os
import sys
from collections.abc import Sequence

from recovery.cli import commands
from recovery.cli.parser import build_parser
from recovery.contracts import AllFitsFailedError, RecoveryError

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv`, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may be unable to encode a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    options, unparsed = parser.parse_known_args(arguments)
    # argparse takes a list of positionals only once, but overrides may follow options.
    if unparsed and (
        "overrides" not in options or any(argument.startswith("-") for argument in unparsed)
    ):
        parser.error(f"unrecognised arguments: {' '.join(unparsed)}")
    if unparsed:
        options.overrides += unparsed
    if "command" not in options:
        parser.print_help()
        return EXIT_BAD_INPUT
    try:
        exit_code = options.command(options)
        sys.stdout.flush()
    except RecoveryError as error:
        print(f"error: {error}", file=sys.stderr)
        return commands.EXIT_FAILURE if isinstance(error, AllFitsFailedError) else EXIT_BAD_INPUT
    except KeyboardInterrupt:
        message = "Interrupted."
        if options.command in (commands.run_study, commands.assess_model):
            message += " Finished fits are saved, and the same command resumes."
        print(message, file=sys.stderr)
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return exit_code
