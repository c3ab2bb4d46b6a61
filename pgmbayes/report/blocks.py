"""The parts that views and the report are made of, and their HTML. Jinja escapes all text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import jinja2


@dataclass(frozen=True)
class Cell:
    text: object
    detail: str = ""
    """Small print under the text."""
    style: str = ""
    """``"name"``, ``"words"``, ``"passed"`` or ``"failed"``; a number has none."""
    shade: float | None = None
    """A probability, which tints the cell."""
    bar: tuple[float, ...] = ()
    """A probability to draw, and perhaps the ends of its interval."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[object]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    style: str = ""
    """``"stacked"`` puts a row's cells under each other on a narrow page."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: str = ""
    """``"title"``, ``"lead"``, ``"note"``, ``"code"``, or an outcome such as ``"passed"``."""


@dataclass(frozen=True)
class Picture:
    """A figure, as HTML in which all text is escaped."""

    markup: str


@dataclass(frozen=True)
class Fold:
    """Parts that a reader opens with a click."""

    summary: str
    parts: Sequence["Block"]
    open: bool = False


@dataclass(frozen=True)
class Columns:
    """Titled parts that stand side by side where there is room."""

    parts: Mapping[str, Sequence["Block"]]


Block: TypeAlias = Table | Paragraph | Picture | Fold | Columns


def html(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pgmbayes.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment
