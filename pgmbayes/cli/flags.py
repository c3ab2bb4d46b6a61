"""The flags that several commands share, and the Python values that their text stands for.

Each ``add_*`` function declares some flags, and the function of the same name reads them as
keywords. Help imports this module, so it loads no numerical library.
"""

import ast
import csv
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Any

import pgmbayes as pb
from pgmbayes.errors import PgmBayesError, require_share, warn
from pgmbayes.families.registry import FAMILIES, family_class

MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
"""A flag that takes several values, and may be repeated."""

_ARC: dict[str, Any] = {"nargs": 2, "action": "append", "default": [], "metavar": ("FROM", "TO")}
_NAMES = MANY | {"metavar": "COLUMN"}
_CENSORED = _ARC | {"metavar": ("DURATION", "STATUS=VALUES")}
_SWITCH: dict[str, Any] = {"action": "store_const", "const": True}

COLUMNS: dict[str, dict[str, Any]] = {
    "discrete": _NAMES | {"help": "treat as categories"},
    "continuous": _NAMES | {"help": "treat as measurements"},
    "ignore": _NAMES | {"help": "leave out"},
    "empty_as_state": _NAMES | {"help": "an empty cell here is a state"},
    "levels": MANY | {"metavar": "COLUMN=STATES", "help": "states in order: size=S,M,L"},
    "bins": MANY | {"help": "for all numbers, 5 or auto; for one, age=5 or cuts, age=18,65"},
    "weights": {"metavar": "COLUMN", "help": "how many times each row counts"},
    "sampling_weights": {"metavar": "COLUMN", "help": "a survey's weights, which add no rows"},
    "clusters": _NAMES | {"help": "the groups that were sampled whole (found)"},
    "strata": {"metavar": "COLUMN", "help": "the strata within which they were sampled"},
    "censored": _CENSORED | {"help": "a time is only a lower bound in these rows: days died=0"},
    "time": {"metavar": "COLUMN", "help": "the rows' times: a dynamic network, with --clusters"},
    "lags": {"type": int, "metavar": "N", "help": "how many earlier rows a row may depend on (1)"},
    "merge_spellings": _SWITCH | {"help": "take Yes and yes as one state"},
}
"""The column keywords of ``analyze``, ``learn``, ``fit`` and ``effect``, with each one's flag."""

NETWORK_FILE = ("normalize", "parent_order", "perfect_recall", "confidence")
"""The flags that only a network file takes."""


def add_table(command: ArgumentParser) -> None:
    about = "text, Excel, Parquet, SPSS and the like, or a folder"
    command.add_argument("table", metavar="TABLE", help=about)


def add_data(command: ArgumentParser) -> None:
    command.add_argument("--data", metavar="TABLE", help="the rows, unless the model keeps them")


def add_files(command: ArgumentParser, names: str) -> None:
    add = command.add_argument
    add("--out", metavar="FOLDER", help=f"where to write {names}")
    add("--no-report", action="store_true", help="write no report.html")
    add("--rows", action="store_true", help="keep the table's rows in model.pgmb")
    add_small_cells(command)


def add_small_cells(command: ArgumentParser) -> None:
    about = "keep figures from very few rows in the files that are written"
    command.add_argument("--small-cells", action="store_true", help=about)


def add_columns(command: ArgumentParser) -> Any:
    """Add the flags about columns, and return the function that adds more to their group."""
    add = command.add_argument_group("columns").add_argument
    for name, settings in COLUMNS.items():
        add(flag(name), **settings)
    add("--no-clusters", action="store_true", help="the rows are independent, whatever repeats")
    add("--no-censored", action="store_true", help="no time is a lower bound, whatever its name")
    return add


def add_constraints(add: Any) -> None:
    add("--require", **_ARC, help="an arc that must be there; may be repeated")
    add("--forbid", **_ARC, help="an arc that must not be there; may be repeated")
    add("--max-parents", type=int, metavar="N", help="the most that a node may have")


def add_evidence(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--given", **MANY, metavar="EVENT", help="what is known: sex=male, 'age>60' or size=S,M")
    add("--soft", **MANY, metavar="NAME=LIKELIHOODS", help="soft evidence: test=yes:0.8,no:0.2")
    add("--do", **MANY, metavar="NAME=VALUE", help="what was set by intervention")


def add_population(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--population", metavar="TABLE", help="rows to average over, such as a census")
    add("--counts", metavar="COLUMN", help="of the population: how many each row stands for")


def add_reading(command: ArgumentParser) -> None:
    add = command.add_argument_group("reading the table").add_argument
    add("--empty", **MANY, metavar="MARK", help="further marks for an empty cell: -9 or bmi=-9")
    add("--encoding", metavar="NAME", help="of a text file (utf-8)")
    add("--separator", metavar="CHARACTER", help="between cells, or the word tab (found)")
    add("--decimal", metavar="MARK", help="a point or a comma, where 1.234 could be either")
    add("--sheet", help="a workbook's sheet, by name or number (the largest)")
    add(
        "--header",
        type=_row_numbers,
        metavar="ROW",
        help="of the names, from 1; 1,2 joins two (found)",
    )
    add("--no-header", dest="header", action="store_const", const=False, help="there are no names")
    add("--text", **MANY, metavar="COLUMN", help="keep as written, even NA and numbers")


def _row_numbers(text: str) -> int | tuple[int, ...]:
    """Read ``3`` as one row's number, and ``1,2`` as several."""
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def add_prob(command: ArgumentParser) -> None:
    command.add_argument("--prob", type=float, metavar="X", help="the mass of an interval (0.94)")


def add_network_reading(command: ArgumentParser, encoding: bool = True) -> None:
    add = command.add_argument_group("reading a network file").add_argument
    if encoding:
        add("--encoding", metavar="NAME", help="of the file (utf-8)")
    add("--normalize", **_SWITCH, help="scale each row to sum to 1")
    add("--parent-order", metavar="ORDER", help="in XDSL or UAI: pyagrum, genie or standard")
    about = "let each decision recall what earlier ones knew"
    add("--perfect-recall", **_SWITCH, help=about)
    about = "take it as a prior, with each row that has no experience count worth N cases"
    add("--confidence", type=float, metavar="N", help=about)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Return the named flags that were used, so that the library's defaults stay its own."""
    values = {name: getattr(options, name) for name in names}
    return {name: value for name, value in values.items() if value is not None and value != []}


def interval(options: Namespace) -> dict[str, Any]:
    """Return ``prob`` as a keyword if it was given. A bad one is refused before any long work."""
    if options.prob is not None:
        require_share("--prob", options.prob)
    return given(options, "prob")


def interval_for(options: Namespace, source: Any) -> dict[str, Any]:
    """Return what ``interval`` does, unless the source is a network and so has no intervals."""
    if not isinstance(source, pb.Network):
        return interval(options)
    warn_if_given(options, "prob", "on a network file, which has no intervals without --confidence")
    return {}


def require_apart(options: Namespace, name: str, others: Sequence[str]) -> None:
    """Refuse flags that would have no effect together with the flag ``name``."""
    if getattr(options, name) and (used := given(options, *others)):
        raise PgmBayesError(
            f"{flag(next(iter(used)))} would have no effect with {flag(name)}. "
            "Leave one of them out."
        )


def warn_if_given(options: Namespace, name: str, when: str) -> None:
    """Say that a flag which was given cannot be used. ``when`` is as in "without --out"."""
    if any(value is not False for value in given(options, name).values()):
        warn(f"{flag(name)} has no effect {when}.")


def pair(flag: str, text: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise PgmBayesError(f"{flag} takes a name, '=' and a value, as in {example}, not {text!r}.")
    return name.strip(), value.strip()


def number(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise PgmBayesError(f"{flag} needs a number, such as 2.5, and not {text!r}.") from None


def reading(options: Namespace) -> dict[str, Any]:
    """Return the keywords of ``read_table``, except ``empty``."""
    keywords = given(options, "encoding", "separator", "decimal", "sheet", "header", "text")
    if options.separator in ("tab", "\\t"):
        keywords["separator"] = "\t"
    return keywords


def network_reading(options: Namespace) -> dict[str, Any]:
    """Return the keywords of ``read_network``, and the confidence that makes it a prior."""
    return given(options, "encoding", *NETWORK_FILE)


def columns(options: Namespace) -> dict[str, Any]:
    """Return the keywords about a table and its columns, which every way of fitting takes."""
    for name in ("clusters", "censored"):
        if getattr(options, name) and getattr(options, f"no_{name}"):
            raise PgmBayesError(f"Pass --{name} or --no-{name}, not both.")
    return given(options, *COLUMNS) | {
        "clusters": False if options.no_clusters else options.clusters or None,
        "levels": _levels(options.levels, options.text),
        "bins": by_column("--bins", options.bins, "age=5", _binning),
        "censored": False if options.no_censored else _censored(options.censored, options.text),
        "empty": marks(options.empty),
        "reading": reading(options),
    }


def marks(texts: Sequence[str]) -> dict[Any, list[str]]:
    """Read the marks for an empty cell: ``-9`` for every column, and ``bmi=-9`` for one."""
    from pgmbayes.data.cells import EVERY_COLUMN

    found: dict[Any, list[str]] = {}
    for text in texts:
        name, equals, mark = text.rpartition("=")
        found.setdefault(name if equals else EVERY_COLUMN, []).append(mark)
    return found


def _censored(pairs: Sequence[Sequence[str]], as_text: Sequence[str]) -> Any:
    """Return what marks each duration as censored. One that is named twice needs both marks."""
    found: dict[str, Any] = {}
    for duration, text in pairs:
        found.setdefault(duration, {}).update(_levels([text], as_text, "--censored", "died=0"))
    return found or None


def _levels(
    texts: Sequence[str],
    as_text: Sequence[str],
    flag: str = "--levels",
    example: str = "size=S,M,L",
) -> dict[str, list[Any]]:
    """Return each column's states, typed as they would be in a file."""
    import pyarrow as pa

    from pgmbayes.data.reading.cleaning import KINDS, Cells

    found = {}
    for name, listed in (pair(flag, text, example) for text in texts):
        cells = Cells.of(pa.chunked_array([next(csv.reader([listed])) or [""]]))
        typed = (KINDS[kind](cells) for kind in KINDS if kind == "text" or name not in as_text)
        found[name] = next(values for values in typed if values is not None).tolist()
    return found


def by_column(flag: str, texts: Sequence[str], example: str, value_of: Callable[[str], Any]) -> Any:
    """Return one setting for all columns, or a dict with one for each column that is named."""
    if len(texts) == 1 and "=" not in texts[0]:
        return value_of(texts[0])
    pairs = (pair(flag, text, example) for text in texts)
    return {name: value_of(value) for name, value in pairs} or None


def _binning(text: str) -> Any:
    if text == "auto":
        return text
    return int(text) if text.isdecimal() else [number("--bins", c) for c in text.split(",") if c]


def family(text: str) -> Any:
    """Return a family written as in Python, or ``"auto"``. Only literals are evaluated."""
    if text == "auto":
        return text
    try:
        call: Any = ast.parse(
            text.strip() if "(" in text else f"{text.strip()}()", mode="eval"
        ).body
        numbers = [ast.literal_eval(argument) for argument in call.args]
        named = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        names = {name.lower(): name for name in FAMILIES}
        return family_class(names[call.func.id.lower()])(*numbers, **named)
    except PgmBayesError:
        raise
    except (AttributeError, KeyError, SyntaxError, TypeError, ValueError):
        raise PgmBayesError(
            f"{text!r} is no prior. With numbers for the names, write Dirichlet(alpha), "
            "NormalInverseGamma(mean, kappa, alpha, beta) or SemiConjugate(mean, sd, alpha, beta). "
            "Any other family is written as in Python, such as Logistic or Count(extra_zeros=True)."
        ) from None
