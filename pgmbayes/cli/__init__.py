"""The command line: arguments in, text out."""

from pgmbayes.cli.run import main

__all__ = ["main"]
