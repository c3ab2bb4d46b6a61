"""What the caller says about a table file, and the pieces in which a file is read."""

import codecs
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from pgmbayes.data.marks import Marks
from pgmbayes.errors import DataError, require_choice

CHUNK_BYTES = 32 * 2**20
"""The size of the cells that are cleaned together when a file is streamed."""


@dataclass(frozen=True)
class Options:
    """The keywords of ``read_table``, checked."""

    empty: Marks = ()
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None
    header: int | Literal[False] | None = None
    text: tuple[str, ...] = ()
    predicting: bool = False
    """Rows of empty cells stay, to line up with a spreadsheet, and ``text`` may be absent."""

    def __post_init__(self) -> None:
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
        numbered = self.header is not None and self.header is not False
        if numbered and (not isinstance(self.header, int) or self.header < 1):
            raise DataError(
                f"The header cannot be row {self.header!r}, since rows count from 1. "
                "For a table without column names, pass header=False."
            )


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file, not yet cleaned."""

    cells: pa.Table
    done: float
    """The share of the file that has been read."""
    origin: str
    """The separator of a text file, or else ``"workbook"`` or ``"parquet"``."""
    unnamed: tuple[str, ...] = ()
    """The names made up for columns that have none."""
    keys: tuple[str, ...] = ()
    """The columns that come from the names of folders."""
