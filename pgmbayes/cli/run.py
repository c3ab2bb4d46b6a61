"""Running one command, and turning however it ends into a message and an exit status."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from pgmbayes.cli.flags import in_flags
from pgmbayes.cli.parser import build_parser
from pgmbayes.errors import PgmBayesError, PgmBayesWarning

BAD_INPUT = 2
INTERRUPTED = 130
READER_GONE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, or 1 for a failed check, or 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    try:
        # The libraries load only now, so that help is quick.
        command = import_module(f"pgmbayes.cli.commands.{options.command}")
        with warnings.catch_warnings():
            warnings.simplefilter("default", PgmBayesWarning)
            warnings.showwarning = _show_warning
            status = command.run(options)
        sys.stdout.flush()
    except PgmBayesError as error:
        print(f"Error: {in_flags(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_GONE
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {in_flags(str(message))}", file=sys.stderr)
