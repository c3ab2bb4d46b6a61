"""Files whose columns come with their types: Parquet, ARFF, and those of R, SPSS, Stata and SAS.

A column's value labels make it unordered states, an ordered scale or a number.
"""

import re
import struct
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pgmbayes.data.cells import is_marked, marks_for, plain
from pgmbayes.data.reading.header import require_distinct
from pgmbayes.data.reading.options import SAMPLING_WEIGHTS, WEIGHTS, Batch, Options, warn
from pgmbayes.errors import Advice, DataError, listing

PARQUET = (".parquet", ".parq", ".pq")

_BATCH_CELLS = 1_000_000
_INDEXES = ("__index_level_", "__null_dask_index__")

_READSTAT = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
LABELLED = (".arff", ".rds", *_READSTAT)

_ATTRIBUTE = r"""(?im)^(\s*@attribute\s+('[^']*'|"[^"]*"|\S+))\s+"""

_UNLABELLED = 10
"""A column with more values than this that have no label is a measurement."""

_NO_ANSWER = re.compile(
    r"(?i)\b(refus\w*|declined|missing|unknown|skip(ped)?|inapplicable|inap|iap|nap|n/?a|dk|"
    r"(do not|don['’`]?t|can['’`]?t|cannot) (know|say|choose)|no (answer|response|opinion)|"
    r"not (applicable|answered|asked|ascertained|stated|known|available|sure|to (say|answer)))\b"
)
_NINES = re.compile(r"[7-9]|9+\d|77+|88+")


def parquet_bytes(path: Path) -> int:
    """The size in memory. The file's own figure counts a repeated value only once."""
    import pyarrow.parquet as pq

    about = pq.read_metadata(path)
    stored = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    return max(stored, 8 * about.num_rows * about.num_columns)


def read_parquet(path: Path, options: Options) -> Iterator[Batch]:
    """The rows, a batch at a time, however large the file's row groups are."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        schema = file.schema_arrow
        require_distinct(schema.names)
        if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
            warn(f"Left out {listing(nested)}: a cell there holds a list or a record.")
        names = [n for n in schema.names if n not in nested and not n.startswith(_INDEXES)]
        if not file.metadata.num_rows:
            yield Batch(_plain_types(schema.empty_table().select(names)), 1.0, "typed")
        done = 0
        for batch in file.iter_batches(max(_BATCH_CELLS // max(len(names), 1), 1), columns=names):
            done += len(batch)
            yield Batch(_plain_types(pa.table(batch)), done / file.metadata.num_rows, "typed")


def _plain_types(table: pa.Table) -> pa.Table:
    """Return a table with one type for text, and floats for decimals."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
            return pa.string()
        return pa.float64() if pa.types.is_decimal(kind) or pa.types.is_null(kind) else kind

    return table.cast(pa.schema([(field.name, plain(field.type)) for field in table.schema]))


def categorical_columns(path: Path, options: Options) -> list[str]:
    """The columns that were stored as categoricals. Other kinds of file have none."""
    schema: Iterable[pa.Field] = ()
    if path.suffix.lower() in PARQUET:
        import pyarrow.parquet as pq

        schema = pq.read_schema(path)
    elif path.suffix.lower() in LABELLED:
        schema = next(read_labelled(path, options)).cells.schema
    return [field.name for field in schema if pa.types.is_dictionary(field.type)]


def read_labelled(path: Path, options: Options) -> Iterator[Batch]:
    """Yield the whole file, with each labelled column as a categorical of its labels."""
    frame = {".arff": _arff, ".rds": _rds}.get(path.suffix.lower(), _readstat)(path, options)
    weights, frame.attrs = dict(frame.attrs), {}
    for name in frame.select_dtypes("float"):
        if ((frame[name] % 1 == 0) & (frame[name].abs() < 2**53)).all():
            frame[name] = frame[name].astype("int64")
    cells = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    yield Batch(_plain_types(cells), 1.0, "typed", attrs=weights)


def _arff(path: Path, options: Options) -> pd.DataFrame:
    import arff

    try:
        text = path.read_text(options.encoding).removeprefix("\ufeff")
        # The library reads no dates, which stay text in other files too.
        text = re.sub(_ATTRIBUTE + r"date\b.*", r"\1 string", text)
        # To Weka these three are one type, and a range after them is only a remark.
        content = arff.loads(re.sub(_ATTRIBUTE + r"(integer|real|numeric)\b.*", r"\1 real", text))
    except UnicodeError as error:
        raise DataError(
            f"It is not {options.encoding} text.",
            Advice("Name its encoding, as in {encoding}.", encoding="cp1252"),
        ) from error
    except arff.ArffException as error:
        raise DataError(
            f"It cannot be read as ARFF: {error} Mend it, or save it as CSV."
        ) from error
    kinds = dict(content["attributes"])
    frame = pd.DataFrame(content["data"], columns=list(kinds))
    for name, kind in kinds.items():
        if isinstance(kind, list):
            frame[name] = pd.Categorical(frame[name], list(dict.fromkeys(kind)))
        elif kind != "STRING":
            frame[name] = frame[name].astype(float)
    return frame


def _rds(path: Path, options: Options) -> pd.DataFrame:
    import rdata

    def numbers(values: Any) -> np.ndarray:
        return np.ma.filled(np.ma.asarray(values).astype(float), np.nan)

    # The haven package keeps the labels and missing values of another program's file as attributes.
    kept: list[tuple[Any, Mapping[str, Any]]] = []

    def labelled(values: Any, attributes: Mapping[str, Any]) -> Any:
        kept.append((values, attributes))
        return values

    def data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
        # R's scale() leaves a matrix of one column.
        flat = {
            n: np.ravel(c) if getattr(c, "shape", ())[1:] == (1,) else c for n, c in columns.items()
        }
        frame = rdata.conversion.dataframe_constructor(flat, attributes).rename(columns=str)
        about = {str(n): own for n in columns for values, own in kept if values is columns[n]}
        labels = {
            name: {code: text for text, code in own["labels"].to_series().dropna().items()}
            for name, own in about.items()
            if hasattr(own.get("labels"), "to_series")  # the library drops the names of text
        }
        missing = {
            name: [{"lo": code, "hi": code} for code in own.get("na_values", ())]
            + [
                {"lo": low, "hi": high}
                for low, high in np.reshape(own.get("na_range", ()), (-1, 2))
            ]
            for name, own in about.items()
        }
        _apply_labels(frame, labels, missing, [], options)
        return frame

    classes = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "Date": lambda days, _: pd.to_datetime(numbers(days), unit="D").array,
        "POSIXct": lambda seconds, _: pd.to_datetime(numbers(seconds), unit="s").array,
        "haven_labelled": labelled,
        "data.frame": data_frame,
    }
    encoding = None if options.encoding == Options.encoding else options.encoding
    try:
        with warnings.catch_warnings():
            # A class that the library lacks, such as a tibble, is read as the one that it extends.
            warnings.filterwarnings("ignore", "Missing constructor")
            frame = rdata.read_rds(path, constructor_dict=classes, default_encoding=encoding)
    except Exception as error:  # the library has no error of its own for a damaged file
        raise DataError(
            f"It cannot be read as R data ({error}). Check that it is whole, or save it as CSV."
        ) from error
    if not isinstance(frame, pd.DataFrame):
        raise DataError("It holds no data frame. In R, pass as.data.frame() of it to saveRDS.")
    return frame


def _readstat(path: Path, options: Options) -> pd.DataFrame:
    import pyreadstat

    reader = _READSTAT[path.suffix.lower()]
    # SPSS's own missing values are read as they are, to learn which labels are no states.
    keywords: dict[str, Any] = {"user_missing": True} if reader == "read_sav" else {}
    if options.encoding != Options.encoding and reader != "read_por":
        keywords["encoding"] = options.encoding
    try:
        frame, about = getattr(pyreadstat, reader)(str(path), **keywords)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise DataError(
            f"It cannot be read ({error}). Check that it is whole, and of the kind that its name "
            "says.",
            Advice("An old file may need its encoding, as in {encoding}.", encoding="cp1252"),
        ) from error
    weight = _weight_column(path, about) if reader == "read_sav" else None
    labels = {name: own for name, own in about.variable_value_labels.items() if name != weight}
    scales = [name for name, own in about.variable_measure.items() if own in ("ordinal", "scale")]
    _apply_labels(frame, labels, about.missing_ranges, scales, options)
    if weight is not None:
        # SPSS leaves out a case whose weight is missing or negative.
        frame[weight] = frame[weight].fillna(0).clip(lower=0)
        frame.attrs[WEIGHTS if (frame[weight] % 1 == 0).all() else SAMPLING_WEIGHTS] = weight
    return frame


def _apply_labels(
    frame: pd.DataFrame,
    labels: Mapping[str, Mapping[Any, str]],
    missing: Mapping[str, Sequence[Mapping[str, Any]]],
    scales: list[str],
    options: Options,
) -> None:
    """Empty a file's own missing values in its frame, and turn labelled codes into their labels."""
    emptied, measured = {}, {}
    for name in frame:
        own, ranges = labels.get(name, {}), missing.get(name, [])
        marks = marks_for(options.empty, name) if own else []
        column = frame[name].mask(_is_missing(frame[name], ranges, marks))
        if own and pd.api.types.is_numeric_dtype(column := column.infer_objects()):
            # Stata labels its own missing values, .a to .z, by their letters.
            own = {code: text for code, text in own.items() if not isinstance(code, str)}
        if own:
            codes = pd.Series(list(own), dtype=object)
            gone = _is_missing(codes, ranges, marks) | is_marked(codes.map(own), marks)
            column, emptied[name], measured[name] = _labelled_column(
                column.mask(column.isin(codes[gone])),
                {code: own[code] for code in codes[~gone]},
                ordered=name in scales,
                as_written=name in options.text or options.copies(name),
            )
        frame[name] = column
    emptied, measured = ({n: own for n, own in by.items() if own} for by in (emptied, measured))
    if emptied:
        warn(
            "These codes stand for no answer, and have no place on a scale or among numbers, so "
            f"they are read as empty: {emptied}.",
            Advice("To keep a column's codes as written, pass {text}.", text=list(emptied)),
        )
    if measured:
        warn(
            f"Some columns of numbers have labelled values, which are read as numbers: {measured}.",
            Advice(
                "If they mean that a value is missing, pass {empty}.",
                empty={name: list(used) for name, used in measured.items()},
            ),
        )


def _weight_column(path: Path, about: Any) -> str | None:
    """Return the variable of SPSS's ``WEIGHT BY``, which pyreadstat does not report.

    The file's header gives its place, from 1, among the variable records that follow. A number
    has one record, of the type 0, and text has one for every eight bytes.
    """
    with path.open("rb") as file:
        header = file.read(176)
        order = "<" if header[64] else ">"  # the layout code, 2 or 3, shows the order of bytes
        (place,), numbers = struct.unpack_from(f"{order}i", header, 76), 0
        kind = None
        for _ in range(place):
            record, kind, has_label, missing = struct.unpack_from(f"{order}4i", file.read(32))
            if record != 2:
                return None
            label = struct.unpack(f"{order}i", file.read(4))[0] if has_label else 0
            file.seek(-(-label // 4) * 4 + 8 * abs(missing), 1)
            numbers += kind == 0
    names = [name for name, own in about.readstat_variable_types.items() if own != "string"]
    return names[numbers - 1] if kind == 0 else None


def _is_missing(values: pd.Series, ranges: Sequence[Mapping[str, Any]], marks: list[Any]) -> Any:
    missing = pd.Series(is_marked(values, marks) if marks else False, values.index)
    for ends in ranges:
        missing |= values.between(ends["lo"], ends["hi"])
    return missing


def _labelled_column(
    column: pd.Series, labels: Mapping[Any, str], ordered: bool, as_written: bool
) -> tuple[pd.Series, dict[Any, str], dict[Any, str]]:
    """Return the column, the labelled codes that were emptied, and those left among numbers.

    A code such as 9 for "Refused" is a state of an unordered column, if some row has it. It has no
    place on a scale or among numbers, so there it is empty, unless the column is to stay
    ``as_written``.
    """
    seen = set(column.dropna()) - {""}
    unlabelled = seen - set(labels)
    apart = _non_answers(labels, unlabelled) if pd.api.types.is_numeric_dtype(column) else set()
    numbers = len(unlabelled) > _UNLABELLED or (unlabelled and apart == set(labels))
    if as_written or not (ordered or numbers):
        ordered, apart = ordered and not apart & seen, apart - seen
    emptied = {plain(code): labels[code] for code in sorted(apart & seen)}
    column = column.mask(column.isin(apart)) if emptied else column
    labels = {code: text for code, text in labels.items() if code not in apart}
    if labels and len(unlabelled) <= _UNLABELLED:
        return _with_labels(column, labels, unlabelled, ordered), emptied, {}
    used = {plain(code): labels[code] for code in labels if code in seen and not as_written}
    return column, emptied, used


def _non_answers(labels: Mapping[Any, str], unlabelled: set[Any]) -> set[Any]:
    """Return the codes beyond the answers whose label or number says that none was given."""
    worded = {code for code, text in labels.items() if _NO_ANSWER.search(text)}
    answers = sorted({*labels, *unlabelled} - worded)
    # A label such as "99 or more" makes its code a value.
    suspects = {code for code, text in labels.items() if not re.search(r"\d \w|\d\+|[<>]", text)}
    nines = {code for code in suspects if _NINES.fullmatch(str(plain(code)))}
    for low, high in pairwise(answers):
        if high - low > 1 and low > answers[0] and nines >= {c for c in answers if c >= high}:
            answers = [code for code in answers if code <= low]
            break
    negative = {code for code in answers if code < 0}
    bipolar = answers == [-code for code in reversed(answers)]
    if negative <= suspects and not bipolar:
        answers = [code for code in answers if code >= 0] or answers
    return {code for code in labels if not answers or not answers[0] <= code <= answers[-1]}


def _with_labels(
    column: pd.Series, labels: Mapping[Any, str], unlabelled: set[Any], ordered: bool
) -> pd.Series:
    """Return a column's labels, in the order of their codes. A code without one is its own."""
    texts = {code: str(plain(code)) for code in unlabelled} | dict(labels)
    uses = Counter(texts.values())
    names = {
        code: text if uses[text] == 1 and text.strip() else f"{text} ({plain(code)})".strip()
        for code, text in sorted(texts.items())
    }
    return column.map(names).astype(pd.CategoricalDtype(list(names.values()), ordered))
