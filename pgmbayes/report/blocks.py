"""The HTML that views and pages are made of. All text goes through ``tag``, which escapes it."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from numbers import Integral, Real

import numpy as np
from markupsafe import Markup, escape

from pgmbayes.report.words import number

LONG, LONGEST = 24, 400
"""Only long text may break within a word, so that short names are never squeezed."""

HEAD = Markup("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
""")


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """Return an element. An attribute's ``_`` stands for ``-``, and one of None is left out."""
    pairs = ((key.strip("_").replace("_", "-"), own) for key, own in attributes.items())
    listed = "".join(f' {key}="{escape(own)}"' for key, own in pairs if own is not None)
    end = "\n" if name in ("p", "tr", "div", "section", "h2", "h3", "summary") else ""
    return Markup(f"<{name}{listed}>{''.join(map(escape, children))}</{name}>{end}")


def paragraph(text: str, style: str | None = None) -> Markup:
    """Return a paragraph, or nothing if it is empty. The styles are in ``templates``."""
    return tag("p", text, class_=style) if text.strip() else Markup()


def fold(summary: str, *parts: Markup, is_open: bool = False) -> Markup:
    """Return parts that a reader opens with a click."""
    return tag("details", tag("summary", summary), *parts, open="" if is_open else None)


def bar(point: float, *ends: float) -> Markup:
    """Draw a share, and perhaps the two ends of its interval."""
    line = tag("b", style=f"left:{ends[0]:.1%};width:{ends[1] - ends[0]:.1%}") if ends else ""
    return tag("span", tag("i", style=f"width:{point:.1%}"), line, class_="bar")


def cell(
    text: object, *more: Markup, style: str = "", shade: float = 0, name: str = "td"
) -> Markup:
    """Return a cell, which without a ``style`` is a figure's. A probability can ``shade`` it."""
    text = str(text)[: LONGEST - 1] + "…" if len(str(text)) > LONGEST else str(text)
    classes = f"{style} long".strip() if len(text) > LONG else style
    tint = f"background:rgba(61,148,209,{0.45 * shade:.2f})" if shade else None
    return tag(name, text, *more, class_=classes or None, style=tint)


def table(
    columns: Sequence[object], rows: Iterable[Iterable[object]], *notes: str, style: str = ""
) -> Markup:
    """Return a table over its notes. A value that is no ``cell`` is written by its type."""
    cells = [list(map(_as_cell, row)) for row in rows]
    first = cells[0] if cells else []
    styles = ["words" if own.startswith('<td class="words') else "" for own in first]
    names = [cell(own, style=kind, name="th") for own, kind in zip(columns, styles, strict=False)]
    head = tag("thead", tag("tr", *names)) if names else ""
    body = tag("tbody", *(tag("tr", *row) for row in cells))
    whole = tag("table", head, body, class_=style or None)
    return tag("div", whole, class_="scroll") + paragraph(" ".join(filter(None, notes)), "note")


def _as_cell(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    if isinstance(value, bool | np.bool_):
        return cell("yes", style="words") if value else cell("no", style="words failed")
    if isinstance(value, Real):
        return cell(f"{int(value):,}" if isinstance(value, Integral) else number(float(value)))
    return cell(value, style="words")


def view(parts: Iterable[Markup]) -> str:
    """Return parts with their styles. Two classes keep MathJax from reading a name's dollars."""
    classes = "pgmbayes tex2jax_ignore mathjax_ignore"
    return str(tag("div", _styles("blocks"), *parts, class_=classes))


def page(title: str, subtitle: str, parts: Mapping[str, Iterable[Markup]]) -> str:
    """Return a whole page, which has a section for each of the ``parts`` that is not empty."""
    sections = {name: own for name, part in parts.items() if (own := Markup().join(part))}
    links = (tag("a", name, href=f"#part-{n}") for n, name in enumerate(sections))
    body = [tag("header", tag("h1", title), paragraph(subtitle), tag("nav", *links))]
    for n, (name, own) in enumerate(sections.items()):
        body.append(tag("section", tag("h2", name), own, id=f"part-{n}"))
    head = HEAD + tag("title", title) + _styles("blocks") + _styles("page")
    return str(head + tag("body", tag("div", *body, class_="pgmbayes")))


def _styles(name: str) -> Markup:
    return tag("style", Markup((files(__package__) / f"templates/{name}.css").read_text("utf-8")))
