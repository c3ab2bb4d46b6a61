"""CSV and TSV files, plain or gzipped, as pieces of text cells."""

import codecs
import csv
import io
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from pgmbayes.data.reading.header import HEAD_ROWS, Header, find_header
from pgmbayes.data.reading.options import Options, Piece
from pgmbayes.errors import DataError

SEPARATORS = "\t;|,"
"""On a tie the earlier wins, since commas also stand inside numbers and names."""

BLOCK_BYTES = 2**21
"""What the parser takes at a time, and so the longest row."""

_LONE_NUMBER = re.compile(r"\s*(-?\d+(,\d+)?\s*)?")
"""A row of a single column with decimal commas, which must not be split in two."""

_ENCODING_ADVICE = (
    "Name its encoding: Excel on Windows writes CSV with encoding='cp1252' in western Europe and "
    "the Americas, and Unicode text with encoding='utf-16'."
)


def text_bytes(path: Path) -> int:
    """The size of the text; if gzipped, going by how well its start was compressed."""
    if not _is_zipped(path):
        return path.stat().st_size
    with path.open("rb") as file:
        start = file.read(2**20)
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    inflated = len(inflater.decompress(start, 2**24))
    used = len(start) - len(inflater.unconsumed_tail) - len(inflater.unused_data)
    return inflated * path.stat().st_size // max(used, 1)


def read_delimited(path: Path, options: Options) -> Iterator[Piece]:
    """The cells below the header, a block at a time."""
    try:
        lines = _first_lines(path, options)
        separator = options.separator or _separator(lines)
        rows, ends = _parsed(lines, separator)
        header = find_header(rows, options.header)
        if len(header.names) == 1 and options.separator is None:
            _require_one_column(rows[header.skip :])
        skip = ends[header.skip - 1] if header.skip else 0
        if any(map(any, rows[header.skip :])) or len(rows) >= HEAD_ROWS:
            yield from _blocks(path, options.encoding, separator, header, skip)
        else:
            none = pa.table({name: pa.array([], pa.string()) for name in header.names})
            yield Piece(none, 1.0, separator, header.unnamed)
    except UnicodeError as error:
        raise DataError(f"It is not {options.encoding} text. {_ENCODING_ADVICE}") from error


def _is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _opened(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if _is_zipped(path) else None)


def _first_lines(path: Path, options: Options) -> list[str]:
    with _opened(path) as stream:
        start = stream.read(2 * BLOCK_BYTES)
    whole = len(start) < 2 * BLOCK_BYTES
    text = codecs.getincrementaldecoder(options.encoding)().decode(start, whole)
    if "\0" in text[:200].partition("\n")[0]:
        raise DataError(f"It is not {options.encoding} text. {_ENCODING_ADVICE}")
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="").readlines()
    if not whole and len(lines) < 3:
        raise _too_long()
    return (lines if whole else lines[:-1])[: HEAD_ROWS + (options.header or 0)]


def _parsed(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line on which each ends: a quoted cell may span several."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, ends = [], []
    # The csv module stops at a very long cell; the rows before it are enough to go by.
    with suppress(csv.Error):
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _separator(lines: list[str]) -> str:
    """The one that gives the most rows the same width, of two or more cells."""

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in _parsed(lines, separator)[0] if len(row) > 1)
        return max(widths.values(), default=0)

    if "," not in "".join(lines[:1]) and all(_LONE_NUMBER.fullmatch(line) for line in lines[1:]):
        return max("\t|;", key=lambda separator: (agreement(separator), separator == ";"))
    best = max(SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def _require_one_column(rows: list[list[str]]) -> None:
    counts = {len(row[0].split()) for row in rows if row}
    if len(rows) > 2 and min(counts, default=0) > 2:
        raise DataError(
            "Its rows hold no comma, semicolon, tab or bar. Name what stands between the cells, "
            "as in separator=' ', or pass separator=',' if there is only one column."
        )


def _blocks(
    path: Path, encoding: str, separator: str, header: Header, skip: int
) -> Iterator[Piece]:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(separator, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    reading = pyarrow.csv.ReadOptions(
        column_names=header.names,
        skip_rows=skip,
        encoding=encoding,
        block_size=BLOCK_BYTES,
        use_threads=False,
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
    )
    converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header.names, pa.string()))
    size, done = max(text_bytes(path), 1), 0
    try:
        with _opened(path) as stream:
            for batch in pyarrow.csv.open_csv(stream, reading, parsing, converting):
                _require_closed_quote(batch, path, encoding)
                # Each cell has an offset of four bytes here, and had a separator in the file.
                done += batch.nbytes - 3 * batch.num_rows * batch.num_columns
                yield Piece(pa.table(batch), min(done / size, 1.0), separator, header.unnamed)
    except pa.ArrowInvalid as error:
        if ragged:
            raise _ragged(ragged[0], path, encoding, separator) from None
        if "UTF8" in str(error):
            raise UnicodeError from error
        if "straddl" in str(error):
            raise _too_long() from error
        raise


def _require_closed_quote(batch: pa.RecordBatch, path: Path, encoding: str) -> None:
    """A quote left open in the last column would silently swallow all the rows after it."""
    last = batch.column(batch.num_columns - 1)[-1].as_py() if len(batch) else ""
    lines = last.splitlines()
    if len(lines) > 1 and any(lines[1].count(s) >= batch.num_columns - 1 for s in SEPARATORS):
        ending = next((line for line in reversed(lines) if line.strip()), "")
        with io.TextIOWrapper(_opened(path), encoding, "replace") as text:
            final = deque((line for line in text if line.strip()), maxlen=1)[0]
        if final.strip() == ending.strip():  # a closed cell would have its quote after it
            raise DataError(
                f"The quote before {lines[0][:60]!r} is never closed. Close or remove it."
            )


def _ragged(row: pyarrow.csv.InvalidRow, path: Path, encoding: str, separator: str) -> DataError:
    start = row.text.splitlines()[0]
    # The parser's own count leaves out blank lines, so it is not what an editor shows.
    with io.TextIOWrapper(_opened(path), encoding, "replace") as lines:
        later = islice(enumerate(lines, 1), row.number - 1, None)
        line = next((number for number, text in later if text.rstrip("\n") == start), row.number)
    return DataError(
        f"Line {line:,} has {row.actual_columns} cells where the header has "
        f"{row.expected_columns}: {start[:80]!r}. Mend or remove the line; a cell that holds "
        f"{separator!r} needs quotes around it. If the table starts elsewhere or is split "
        "differently, pass header= or separator=."
    )


def _too_long() -> DataError:
    return DataError(
        f"A row is longer than the limit of {BLOCK_BYTES // 2**20} MiB. "
        "Look for a quote that is never closed."
    )
