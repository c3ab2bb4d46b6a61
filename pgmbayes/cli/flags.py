"""The Python values and keywords that the text of flags stands for."""

import ast
import csv
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pgmbayes as pb
from pgmbayes.cli.commands import COLUMNS, NETWORK_FILE, flag
from pgmbayes.errors import PgmBayesError, require_share, warn
from pgmbayes.families.registry import FAMILIES, family_class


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


def require_apart(options: Namespace, name: str, others: Iterable[str]) -> None:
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
