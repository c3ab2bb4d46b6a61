"""Results as JSON or CSV, on standard output or in a file of the format that its name says.

The ``of_*`` functions give what ``--json`` says of a network, a check and an answer.
"""

import bz2
import gzip
import io
import json
import lzma
import math
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from pgmbayes.atomic import replacing
from pgmbayes.cli.inputs import MODEL_FILE
from pgmbayes.cli.parser import in_flags
from pgmbayes.data.reading.files import is_other_format
from pgmbayes.data.reading.typed import PARQUET
from pgmbayes.data.schema import Discrete, Variable
from pgmbayes.errors import DataError, PgmBayesError
from pgmbayes.inference.answer import Answer
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.events import Range
from pgmbayes.model import Model
from pgmbayes.network import Network

_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?|-+")
"""Numbers and dashes, which no spreadsheet runs."""

_COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_WRITTEN = (".zst", ".7z", ".tar", ".tgz", ".arrow", ".jsonl", ".html", ".pdf", ".pgmb", ".cas")


def make_folder(name: str | None) -> Path | None:
    """Make the folder of ``--out`` before the long work, which a bad name would waste."""
    if name is None:
        return None
    folder = Path(name).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(
            f"Cannot make the folder {name}: {error.strerror}. Name another."
        ) from error
    return folder


def write_out(frames: Iterable[pd.DataFrame], options: Namespace) -> None:
    """Write a table to standard output, or to the file ``--out``, which appears only once whole."""
    if not options.out:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write_table(frames, sys.stdout, options.json)
        return
    path = Path(options.out).expanduser()
    inputs = [options.model, Path(options.model, MODEL_FILE), options.table]
    if any(path.resolve() == Path(own).expanduser().resolve() for own in inputs):
        raise PgmBayesError(f"{options.out} is one of the inputs. Give --out another name.")
    opener = _COMPRESSED.get(path.suffix.lower(), open)
    suffix = (path if opener is open else Path(path.stem)).suffix.lower()
    typed = suffix in PARQUET and opener is open
    if not typed and suffix != ".json" and (is_other_format(suffix) or suffix in _NOT_WRITTEN):
        raise PgmBayesError(
            f"{options.out} would not hold the format that its name says. End it in .parquet, "
            "or in .csv, .tsv or .json, which may be followed by .gz, .bz2 or .xz."
        )
    if options.json and (typed or suffix in (".csv", ".tsv")):
        raise PgmBayesError(f"{options.out} is no name for JSON. End it in .json, or drop --json.")
    with replacing(path) as draft:
        if typed:
            pd.concat(frames).rename(columns=str).to_parquet(draft, index=False)
            return
        with opener(draft, "wt", encoding="utf-8", newline="") as file:
            separator = "\t" if suffix == ".tsv" else ","
            write_table(frames, file, options.json or suffix == ".json", separator)


def write_table(
    frames: Iterable[pd.DataFrame], file: TextIO, json: bool, separator: str = ","
) -> None:
    """Write some frames as one table: in JSON, or in CSV as they come."""
    if json:
        print(as_json(pd.concat(frames)), file=file)
        return
    for place, frame in enumerate(frames):
        file.write(as_csv(frame, place == 0, separator))


def as_json(value: Any) -> str:
    """Return strict JSON: a frame is a list of rows, and NaN and infinity are null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return _plain(value.to_dict("records"))
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Range):
        return _plain(vars(value))
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int):
        return value
    return None if value is None or value is pd.NA or value is pd.NaT else str(value)


def as_csv(frame: pd.DataFrame, header: bool, separator: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    frame = frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            frame.isetitem(place, frame.iloc[:, place].map(_inert, na_action="ignore"))
    return frame.rename(columns=_inert).to_csv(
        sep=separator, index=False, header=header, lineterminator="\n"
    )


def _inert(value: Any) -> Any:
    runs = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if runs else value


def of_structure(found: Network | Model) -> dict[str, Any]:
    document: dict[str, Any] = {
        "variables": [_of_variable(v) for v in found.schema.variables],
        "arcs": list(found.dag.edges),
    }
    if isinstance(found, Network):
        return document
    if classes := found.hidden:
        tables = {"comparison": classes.comparison, "modes": classes.modes}
        document["hidden"] = {
            key: table.reset_index(allow_duplicates=True).to_dict("records")
            for key, table in tables.items()
        }
    return document | {
        "target": found.target,
        "rows": found.record.size,
        "left_out": [{"name": name, "reason": why} for name, why in found.schema.left_out],
        "description_length": found.description_length if found.record.additive else None,
    }


def _of_variable(variable: Variable) -> dict[str, Any]:
    if not isinstance(variable, Discrete) or variable.groups is not None:
        return {"name": variable.name, "type": "continuous"}
    binned = {} if variable.cuts is None else {"cuts": variable.cuts}
    return {"name": variable.name, "type": "discrete", "states": variable.states, **binned}


def of_check(report: Any) -> Any:
    if report is None:
        return None
    return {"passed": report.passed, "comparisons": with_index(report.table)}


def of_fit(report: Any) -> Any:
    if report is None:
        return None
    remedies = [text for remedy in report.remedies if (text := in_flags([remedy]))]
    return of_check(report) | {"findings": report.findings, "remedies": remedies}


def of_number(found: Any) -> dict[str, Any]:
    """Describe an ``Estimate``, a table of them by subgroup, or a plain number."""
    if isinstance(found, pd.DataFrame):
        by = found.index.to_frame().to_dict("records")
        rows = zip(by, found.to_dict("records"), strict=True)
        return {"subgroups": [{"subgroup": labels} | row for labels, row in rows]} | found.attrs
    if not isinstance(found, Estimate):
        return {"mean": found}
    ends = {"prob": found.prob, "lower": found.lower, "upper": found.upper}
    return {"mean": found.mean} | (ends if found.uncertain else {}) | _accuracy(found)


def _accuracy(found: Answer | Estimate) -> dict[str, Any]:
    """Return what is known of a simulation, of doubts and of the subgroup, where there is any."""
    simulated = {"method": found.method, "mcse": found.mcse, "ess": found.ess} if found.mcse else {}
    observed = isinstance(found, Estimate) and found.observed and found.observed._asdict()
    more: dict[str, Any] = {"caveats": found.caveats, "observed": observed}
    more["widening"] = found.widening > 1 and found.widening
    return simulated | {key: value for key, value in more.items() if value}


def of_answer(answer: Answer) -> dict[str, Any]:
    document: dict[str, Any] = {"variables": [variable.name for variable in answer.variables]}
    if answer.uncertain:
        document["prob"] = answer.prob
    rows = answer.table.to_dict("records")
    document |= _accuracy(answer)
    if answer.continuous and answer.uncertain and not answer.censored:
        document["mean_lower"], document["mean_upper"] = answer.mean_interval
    if answer.continuous:
        return document | rows[0]
    states = [{"state": state} | row for state, row in zip(answer.states, rows, strict=True)]
    return document | {"states": states}


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table whose index, unless it only counts the rows, is its first column."""
    return table.reset_index(drop=isinstance(table.index, pd.RangeIndex))
