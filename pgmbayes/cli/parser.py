"""The parser of all commands, and the library's advice written with their flags."""

import csv
import io
import shlex
from argparse import Action, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from itertools import chain
from typing import Any

from pgmbayes.cli.commands import COMMANDS, Arguments, flag
from pgmbayes.errors import Advice, joined, plain

RUNNING = ContextVar("command", default="fit")
"""The name of the command that is running."""


class _Version(Action):
    """Looks the version up only when asked, which keeps every other call quick."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"pgmbayes {version('pgmbayes')}")
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="pgmbayes",
        description="Bayesian networks with a checked posterior and an interval on every query.",
        epilog=_examples(
            [COMMANDS[name].examples[0] for name in ("demo", "analyze", "fit", "query")]
        )
        + "\n\nExit status: 0, 1 for a failed check, or 2 for bad input or failed output.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the installed version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, own in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=own.summary,
            usage=own.usage and f"%(prog)s {own.usage} [options]",
            description=f"{own.summary[0].upper()}{own.summary[1:]}.",
            epilog=_examples(own.examples),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        _add(command, own.arguments)
        for title, arguments in own.groups.items():
            _add(command.add_argument_group(title), arguments)
        command.add_argument("--json", action="store_true", help="give the results as JSON")
    return parser


def _add(group: Any, arguments: Arguments) -> None:
    for name, settings in arguments.items():
        if name.isupper():
            group.add_argument(name.lower(), **{"metavar": name} | settings)
        else:
            group.add_argument(flag(name), **settings)


def flags_of(command: str) -> set[str]:
    """Return a command's flags, such as ``--max-parents``."""
    own = COMMANDS[command]
    return {flag(name) for name in chain(own.arguments, *own.groups.values()) if not name.isupper()}


def _examples(lines: Iterable[str]) -> str:
    return "examples:\n" + "\n".join(f"  pgmbayes {line}" for line in lines)


def in_flags(sentences: Iterable[object]) -> str:
    """Join a message's sentences, with each piece of advice as the command line follows it."""
    return joined(_advised(part) if isinstance(part, Advice) else part for part in sentences)


def shown(result: Any) -> str:
    """Return a printed result, with flags in the advice among its remedies and remarks."""
    text = str(result)
    for name in ("remedies", "caveats", "notes", "skipped"):
        for part in getattr(result, name, ()):
            text = text.replace(part, in_flags([part]))
    return text


def _advised(advice: Advice) -> str:
    """Return nothing for advice that no flag can follow.

    A flag that only another command has is about how the model was made, and names that command.
    """
    flags = {
        keyword: flag(f"no_{keyword}" if value is False else keyword)
        for keyword, value in advice.keywords.items()
    }
    able = (name for name in (RUNNING.get(), "fit") if flags_of(name) >= set(flags.values()))
    command = next(able, None)
    if command is None or not flags:
        return advice.shell if advice.shell and advice.shell == _filled(advice, flags) else ""
    text = _filled(advice, flags)
    if command == RUNNING.get():
        return text
    return f"{text.removesuffix('.')} (in the {command} command)."


def _filled(advice: Advice, flags: Mapping[str, str]) -> str:
    text = advice.shell or advice.template
    for keyword, own in flags.items():
        values = _values(keyword, advice.keywords[keyword])
        # The parser would take a value that starts with a dash for a flag.
        dashed = any(value.startswith("-") and not value[1:].isdecimal() for value in values)
        words = [f"{own}={value}" for value in values] if dashed else [own, *values]
        text = text.replace(f"{{{keyword}}}", shlex.join(words))
    return text


def _values(keyword: str, value: Any) -> list[str]:
    """Return the words that follow a keyword's flag."""
    if value is ... or isinstance(value, bool):
        return []
    if keyword == "censored":
        return [word for name, own in value.items() for word in (str(name), *_values("", own))]
    if isinstance(value, Mapping) and keyword == "empty":
        return [f"{name}={mark}" for name, marks in value.items() for mark in marks]
    if isinstance(value, Mapping):
        return [f"{name}={_listed(keyword, own)}" for name, own in value.items()]
    if isinstance(value, list | tuple) and keyword != "header":
        return [str(plain(each)) for each in value]
    return [_listed(keyword, value)]


def _listed(keyword: str, value: Any) -> str:
    """Return a list with commas. A lone cut ends in one, to differ from a number of bins."""
    if not isinstance(value, list | tuple):
        return str(plain(value))
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow("..." if each is ... else each for each in value)
    return line.getvalue() + ("," if keyword == "bins" and len(value) == 1 else "")
