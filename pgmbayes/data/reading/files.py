"""Tables from text files, workbooks, Parquet and statistical programs, whole or in chunks."""

import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from pgmbayes.budget import total_memory
from pgmbayes.data.cells import Marks
from pgmbayes.data.reading import delimited, typed, workbook
from pgmbayes.data.reading.cleaning import Cleaner, require_same_columns
from pgmbayes.data.reading.delimited import read_delimited
from pgmbayes.data.reading.options import (
    CHUNK_BYTES,
    Batch,
    HeaderRows,
    Options,
    warn,
    where_to_pass,
)
from pgmbayes.errors import Advice, DataError, PgmBayesError, TooLarge

_TEXT_SUFFIXES = tuple(
    kind + zipped for kind in (".csv", ".tsv") for zipped in ("", *delimited.COMPRESSED)
)
_DASK_PART = re.compile(r"\d+\.part(\.(gz|bz2|xz))?")
_OTHER_PROGRAMS = (".rda", ".rdata", ".json", ".feather", ".zip")

_TRANSACTION_LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
}
"""In the folder of such a table, only its log knows which files still hold current rows."""

_READERS = {
    **dict.fromkeys(workbook.SUFFIXES, workbook.read_workbook),
    **dict.fromkeys(typed.PARQUET, typed.read_parquet),
    **dict.fromkeys(typed.LABELLED, typed.read_labelled),
}
_OWN_OPTIONS = {
    read_delimited: {"encoding", "separator", "header"},
    workbook.read_workbook: {"sheet", "header"},
    typed.read_parquet: set(),
    typed.read_labelled: {"encoding"},
}


def read_table(
    path: str | os.PathLike[str],
    *,
    empty: Marks = (),
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    header: HeaderRows = None,
    text: Iterable[str] = (),
) -> pd.DataFrame:
    """Read a table from a file, or from a folder of its parts.

    The separator, the decimal mark and the header's row are worked out unless given.

    Parameters
    ----------
    path
        A text file (also ``.gz``, ``.bz2`` or ``.xz``), a workbook, a Parquet, ARFF, RDS, SPSS,
        Stata or SAS file, or a folder.
    empty
        Further marks for an empty cell, for all columns or by column: ``{"bmi": [-9]}``.
    encoding
        The encoding of a text file.
    separator
        The character between cells.
    decimal
        ``"."`` or ``","``, for columns in which ``1.234`` could be either.
    sheet
        A workbook's sheet, by name or by its position from 1.
    header
        The row of the column names, counted from 1; a list of rows whose names are joined; or
        False if there are no names.
    text
        Columns to keep as written, in which ``NA`` is a word and ``12`` is a code.

    Returns
    -------
    pandas.DataFrame
        Columns of numbers, booleans or text. A column with value labels is a categorical.
        If the file declares a column to be its weights, the frame's ``attrs`` name it, and a fit
        to the frame uses it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "survey.csv")
    ...     _ = path.write_text("smokes;bmi\\nyes;22,5\\nno;-9\\n")
    ...     pb.read_table(path, empty=[-9])["bmi"].tolist()
    [22.5, nan]
    """
    return read_whole(path, Options(empty, encoding, separator, decimal, sheet, header, text))


def read_whole(path: str | os.PathLike[str], options: Options) -> pd.DataFrame:
    """The whole table in memory, if it fits."""
    size, limit = table_bytes(path), total_memory() // 4
    if size > limit:
        raise TooLarge(
            f"{path} holds about {size / 2**30:.1f} GiB, and the limit for reading a table whole "
            f"is a quarter of memory, {limit / 2**30:.1f} GiB.",
            Advice(
                "Give the path itself to analyze, learn or fit, which read it in chunks.",
                shell="The analyze and fit commands read it in chunks, unless given --rows.",
            ),
        )
    cleaner, parts = Cleaner(options), _parts(path)
    _doubt_options(path, parts, options)
    batches = [batch for part in parts for batch in _batches(part, path, options)]
    with _naming(path):
        frame = cleaner.clean(_joined(batches), ends_file=True)
    words = (name for name in frame if batches[0].cells[name].type == pa.string())
    coded = (frame[name] for name in words if frame[name].dtype == "category")
    return frame.astype({column.name: column.cat.categories.dtype for column in coded})


def stream(
    path: str | os.PathLike[str], options: Options, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[tuple[pd.DataFrame, float]]:
    """Yield chunks of about ``chunk_bytes`` on one running index, and the share read so far.

    Text comes as unordered categoricals of the chunk's own values. A column keeps its kind from
    chunk to chunk, except that it is all NaN until its first value, and that whole numbers are
    floats in a chunk with an empty cell.
    """
    cleaner, parts = Cleaner(options), _parts(path)
    _doubt_options(path, parts, options)
    sizes = [max(part.stat().st_size, 1) for part in parts]
    bytes_before = rows_before = 0
    for part, size in zip(parts, sizes, strict=True):
        for batch, last in _gathered(_batches(part, path, options), chunk_bytes):
            with _naming(part):
                frame = cleaner.clean(batch, ends_file=last)
            frame.index += rows_before
            rows_before += len(frame)
            yield frame, (bytes_before + size * (1.0 if last else batch.done)) / sum(sizes)
        bytes_before += size


def table_bytes(path: str | os.PathLike[str]) -> int:
    """Roughly how large a table is once uncompressed."""
    total = 0
    for part in _parts(path):
        with _naming(part):
            is_parquet = part.suffix.lower() in typed.PARQUET
            total += typed.parquet_bytes(part) if is_parquet else delimited.text_bytes(part)
    return total


def categorical_columns(path: str | os.PathLike[str], options: Options) -> list[str]:
    """The columns that are categoricals in the file itself, and not only in its chunks."""
    first = _parts(path)[0]
    with _naming(first):
        return typed.categorical_columns(first, options)


def _doubt_options(path: str | os.PathLike[str], parts: list[Path], options: Options) -> None:
    """Warn of options that no file of this kind has a use for."""
    readers = {_READERS.get(part.suffix.lower(), read_delimited) for part in parts}
    idle = set().union(*_OWN_OPTIONS.values()).difference(*map(_OWN_OPTIONS.__getitem__, readers))
    if given := [n for n in sorted(idle) if getattr(options, n) != getattr(Options, n)]:
        fields = " or ".join(f"{{{name}}}" for name in given)
        advice = Advice(f"Leave out {fields}.", None, **dict.fromkeys(given, ...))
        warn(f"{path}: This kind of file has no use for {' or '.join(given)}.", advice)


def is_other_format(suffix: str) -> bool:
    """Say whether a file's suffix stands for a format of tables that is not text."""
    return suffix in _READERS or suffix in _OTHER_PROGRAMS


def _parts(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or the tables in a folder, without Spark's and Dask's bookkeeping."""
    root = Path(path).expanduser()
    if root.is_file():
        return [root]
    if not root.exists():
        raise DataError(f"There is no file {path}. Check the name and the folder.")
    if not root.is_dir():
        raise DataError(f"{path} is a pipe or a device. Save the table as a file first.")
    for log, kind in _TRANSACTION_LOGS.items():
        above = (found for folder in root.resolve().parents for found in folder.glob(log))
        if any(root.rglob(log)) or any(above):
            raise DataError(
                f"{path} is part of a table of {kind}, whose files also hold rows that were since "
                "changed or removed. Read it with that format's own library, and pass the result "
                "or save it as one Parquet file."
            )
    found = (
        part
        for part in root.rglob("*")
        if part.is_file()
        and (
            part.name.lower().endswith(_TEXT_SUFFIXES + typed.PARQUET)
            or _DASK_PART.fullmatch(part.name)
        )
        and not any(step.startswith((".", "_")) for step in part.relative_to(root).parts)
    )
    # By their numbers, so that part 10 follows part 9.
    parts = sorted(found, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))
    if not parts:
        raise DataError(f"The folder {path} holds no CSV, TSV or Parquet file. Name a file.")
    return parts


def _batches(part: Path, root: str | os.PathLike[str], options: Options) -> Iterator[Batch]:
    """One file's cells. Folders named ``column=value`` on the way to it add their columns."""
    suffix = part.suffix.lower()
    folders = part.relative_to(Path(root).expanduser()).parts[:-1]
    keys = dict(unquote(folder).split("=", 1) for folder in folders if "=" in folder)
    with _naming(part):
        if suffix in _OTHER_PROGRAMS:
            raise DataError(f"{suffix} files are not read. Save it as CSV, Parquet or RDS.")
        for batch in _READERS.get(suffix, read_delimited)(part, options):
            cells = batch.cells
            for name in (name for name in keys if name not in cells.column_names):
                value = keys[name].replace("__HIVE_DEFAULT_PARTITION__", "")
                cells = cells.append_column(name, pa.repeat(value, len(cells)))
            yield replace(batch, cells=cells, keys=tuple(keys))


def _gathered(batches: Iterable[Batch], chunk_bytes: int) -> Iterator[tuple[Batch, bool]]:
    """Yield blocks joined up to a size, and whether each is the last."""
    held: list[Batch] = []
    size = 0
    for batch in batches:
        if size >= chunk_bytes:
            yield _joined(held), False
            held, size = [], 0
        held.append(batch)
        size += batch.cells.nbytes
    yield _joined(held), True


def _joined(batches: list[Batch]) -> Batch:
    names = set(batches[0].cells.column_names)
    for batch in batches:
        require_same_columns(names, set(batch.cells.column_names))
    cells = pa.concat_tables([batch.cells for batch in batches], promote_options="permissive")
    return replace(batches[-1], cells=cells)


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name before whatever is wrong with it."""
    try:
        yield
    except PgmBayesError as error:
        raise type(error)(f"{path}:", *error.args, *where_to_pass(error.args)) from error.__cause__
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise DataError(
            f"{path}: It cannot be read ({error}). Check that it is whole, and of the kind that "
            "its name says."
        ) from error
