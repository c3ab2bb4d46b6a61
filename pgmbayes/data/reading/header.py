"""Finding the column names among the first rows of a file, below any title."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pgmbayes.data.marks import USUAL
from pgmbayes.errors import DataError, TooLarge, listing

HEAD_ROWS = 200
"""How many rows are looked at to find the separator and the header."""

MAX_COLUMNS = 100_000

Row: TypeAlias = Sequence[str]

_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    """The column names, those of them that are made up, and how many rows precede the data."""

    names: tuple[str, ...]
    unnamed: tuple[str, ...]
    skip: int


def find_header(head: Sequence[Row], header: int | Literal[False] | None) -> Header:
    """The header at the caller's row, counted from 1, or else where the table seems to start."""
    head = [[cell.strip() for cell in row] for row in head]
    if not any(map(any, head)):
        raise DataError("It is empty. A table needs a row of column names, and rows below it.")
    if header is False:
        return _named([""] * len(next(filter(any, head))), 0)
    place = _header_place(head) if header is None else header - 1
    if place >= len(head) or not any(head[place]):
        raise DataError(f"Row {header} is empty, so it cannot be the header. Rows count from 1.")
    names, below = head[place], [row for row in head[place + 1 :] if any(row)]
    if header is None and _is_data(names, below):
        raise DataError(
            f"Row {place + 1} holds {listing(names, most=4)}, which look like values and not like "
            f"column names. Pass header=False if there are no names, or else header={place + 1}."
        )
    return _named(_widened(names, below), place + 1)


def _header_place(head: Sequence[Row]) -> int:
    """The first full row, unless that holds values: then some columns just have no name."""
    widths = Counter(len(row) for row in head if any(row))
    usual = max(widths, key=lambda width: (widths[width], width))
    # A row that is wider than most is ragged, and no measure of what is full.
    filled = [min(sum(map(bool, row)), usual) for row in head]
    full = filled.index(max(filled))
    # A lone cell above a full row is a title, except beside an unnamed index.
    above = (
        place
        for place in range(full, -1, -1)
        if 2 * filled[place] >= filled[full] and (filled[place] > 1 or any(head[place][1:]))
    )
    return next((place for place in above if not _is_like_next(head[place:])), full)


def _is_like_next(rows: Sequence[Row]) -> bool:
    """Whether the first row seems to hold values as much as the rows after it do."""
    rows = [row for row in rows if any(row)]
    own, *others = (_share_of_values(rows[i], rows[i + 1 :]) for i in range(min(len(rows), 4)))
    return own > 0 and own >= min([0.5, *others])


def _share_of_values(row: Row, below: Sequence[Row]) -> float:
    """The share of a row's cells that are numbers or marks, or that come again in their column."""
    others = [other for other in below if other != row]
    values = [
        bool(_NUMBER.fullmatch(cell))
        or cell in USUAL
        or any(other[place : place + 1] == [cell] for other in others)
        for place, cell in enumerate(row)
        if cell
    ]
    return sum(values) / len(values)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    names = [cell for cell in row if cell]
    # Columns are often numbered, or named by year.
    numbered = all(map(str.isdecimal, names)) and names == sorted(set(names), key=int)
    return not numbered and _share_of_values(row, below) == 1


def _widened(names: Row, below: Sequence[Row]) -> Row:
    """Match the header's width to the rows', where a separator or R's row names explain the gap."""
    widths = {len(row) for row in below}
    if len(widths) != 1:
        return names
    (width,) = widths
    if width < len(names) and not any(names[width:]):
        return names[:width]
    if width > len(names) and not any(any(row[len(names) :]) for row in below):
        return [*names, *[""] * (width - len(names))]
    if width == len(names) + 1 > 2 and len({row[0] for row in below}) == len(below) > 1:
        return ["", *names]
    return names


def _named(cells: Row, skip: int) -> Header:
    if len(cells) > MAX_COLUMNS:
        raise TooLarge(
            f"It has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "A table has a row per case and a column per variable."
        )
    names = [
        unicodedata.normalize("NFC", cell) or f"column {place}"
        for place, cell in enumerate(cells, 1)
    ]
    require_distinct(names)
    unnamed = (name for name, cell in zip(names, cells, strict=True) if not cell)
    return Header(tuple(names), tuple(unnamed), skip)


def require_distinct(names: Sequence[str]) -> None:
    """Refuse column names that repeat."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"More than one column is named {listing(repeated)}. Give each column its own name."
        )
