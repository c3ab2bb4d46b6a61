"""The caller's options for a table file, the blocks in which it is read, and its warnings."""

import codecs
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal, TypeAlias, TypeVar

import pyarrow as pa

from pgmbayes import errors
from pgmbayes.data.cells import Marks, by_column
from pgmbayes.errors import Advice, DataError, plain, require_choice

HeaderRows: TypeAlias = int | Sequence[int] | Literal[False] | None

COUNTS, WEIGHTS, SAMPLING_WEIGHTS = "pgmbayes.counts", "pgmbayes.weights", "pgmbayes.sampling"
"""The keys, in a frame's ``attrs``, of a column that its file declares to be counts of rows,
whole weights of either kind, or a survey's weights."""

KEYWORDS = ("encoding", "separator", "decimal", "sheet", "header", "text")
"""The options that ``learn`` and the like take in ``reading``."""

CHUNK_BYTES = 32 * 2**20
"""The size of the cells that are cleaned together when a file is streamed."""

T = TypeVar("T")

_GIVEN: ContextVar[set[str]] = ContextVar("given")


@dataclass(frozen=True)
class Options:
    """The keywords of ``read_table``, checked."""

    empty: Marks = ()
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None
    header: HeaderRows = None
    text: Iterable[str] = ()
    predicting: bool = False
    """Rows of empty cells stay, to line up with a spreadsheet."""
    used: tuple[str, ...] | None = None
    """The columns of a model, if all the others are only copied and so stay as written.

    The table may lack them, even if ``text`` names them.
    """

    def __post_init__(self) -> None:
        text = (self.text,) if isinstance(self.text, str) else tuple(self.text)
        vars(self).update(empty=by_column(self.empty), header=plain(self.header), text=text)
        require_choice("decimal mark", self.decimal, (".", ",", None))
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise DataError(
                f"There is no encoding {self.encoding!r}. "
                "Common ones are 'utf-8', 'cp1252' and 'utf-16'."
            ) from None
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise DataError(f"A separator is one ASCII character, such as ';', not {mark!r}.")
        rows = self._header_rows
        whole = all(isinstance(row, Integral) and int(row) > 0 for row in rows)
        if not rows or not whole or rows != sorted(set(rows)):
            raise DataError(
                f"The header cannot be row {self.header!r}, since rows count from 1.",
                Advice("For a table without column names, pass {header}.", header=False),
            )

    def copies(self, name: str) -> bool:
        """Say whether a column is only copied, so that no mark is empty in it."""
        return self.used is not None and name not in self.used

    @property
    def _header_rows(self) -> list[Any]:
        if self.header is None or self.header is False:
            return [1]
        return list(self.header) if isinstance(self.header, list | tuple | range) else [self.header]

    @property
    def last_header_row(self) -> int:
        """The last row, counted from 1, that the caller says holds column names."""
        return int(self._header_rows[-1])


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file, not yet cleaned."""

    cells: pa.Table
    done: float
    """The share of the file that has been read."""
    origin: str
    """The separator of a text file, or else ``"workbook"``, or ``"typed"`` as Parquet is."""
    unnamed: tuple[str, ...] = ()
    """The names made up for columns that have none."""
    keys: tuple[str, ...] = ()
    """The columns that come from the names of folders."""
    attrs: Mapping[str, str] = field(default_factory=dict)
    """What the file says of its weights, for the frame's ``attrs``."""


def warn(*sentences: str) -> None:
    """Warn, unless an earlier chunk or pass over the same source has said the same."""
    given = _GIVEN.get(set())
    if sentences[0] not in given:
        given.add(sentences[0])
        errors.warn(*sentences, *where_to_pass(sentences))


def where_to_pass(sentences: Sequence[str]) -> list[Advice]:
    """Return how to pass the first advised option of ``read_table`` to the calls that fit."""
    advised = (pair for s in sentences if isinstance(s, Advice) for pair in s.keywords.items())
    first = next(({n: value} for n, value in advised if n in KEYWORDS and value is not ...), None)
    if first is None:
        return []
    return [Advice("Outside read_table, such an option goes in {reading}.", reading=first)]


def warning_once(chunks: Iterator[T], given: set[str]) -> Iterator[T]:
    """Yield the chunks of one pass. ``given`` collects the warnings of all the passes."""
    context = copy_context()
    context.run(_GIVEN.set, given)
    while (chunk := context.run(next, chunks, None)) is not None:
        yield chunk
