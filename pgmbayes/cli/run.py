"""Running one command, and turning however it ends into a message and an exit status."""

import gc
import warnings
from collections.abc import Sequence
from contextvars import copy_context
from functools import partial
from importlib import import_module
from typing import Any

from pgmbayes.cli.commands import COMMANDS
from pgmbayes.cli.parser import RUNNING, build_parser, in_flags
from pgmbayes.cli.streams import STANDARD_OUTPUT, checked_output, progress
from pgmbayes.errors import WORDING, PgmBayesError, PgmBayesWarning

BAD_INPUT = 2
INTERRUPTED = 130
READER_GONE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 1 for a failed check, or 2 for bad input or failed output."""
    return copy_context().run(_run, arguments)


def _run(arguments: Sequence[str] | None) -> int:
    try:
        with checked_output():
            options = build_parser().parse_args(arguments)
            RUNNING.set(options.command)
            WORDING.set(in_flags)
            load = _import_for_good if arguments is None else import_module
            module = load(f"pgmbayes.cli.{COMMANDS[options.command].module}")
            with warnings.catch_warnings():
                warnings.simplefilter("default", PgmBayesWarning)
                warnings.showwarning = partial(_show_warning, set())
                return getattr(module, options.command)(options)
    except KeyboardInterrupt:
        progress("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        return READER_GONE
    except (PgmBayesError, OSError, MemoryError) as error:
        progress(f"Error: {_explained(error)}")
        return BAD_INPUT


def _import_for_good(name: str) -> Any:
    """Import a command's module, when the command has the process to itself.

    What the libraries create lasts as long as the process, so the garbage collector is spared from
    searching it, both now and at exit.
    """
    gc.disable()
    module = import_module(name)
    gc.freeze()
    gc.enable()
    return module


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "The memory ran out. Use fewer rows, columns or draws, or allow more memory."
    if not isinstance(error, OSError):
        return in_flags(error.args)
    cause = error.strerror or str(error)
    if error.filename == STANDARD_OUTPUT:
        return f"Cannot write to standard output: {cause}. The results there are incomplete."
    name = error.filename or "a file"
    return f"Cannot use {name}: {cause}. Check the permissions and the free space."


def _show_warning(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    """Print a warning once, however many calls or chunks of rows give it."""
    text = in_flags(message.args) if isinstance(message, PgmBayesWarning) else str(message)
    if text not in shown:
        shown.add(text)
        progress(f"Warning: {text}")
