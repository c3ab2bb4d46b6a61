"""Writes charts and diagrams for a page, as SVG with no script.

A chart's words are HTML, and its marks stretch between them, so that it fits any width with text of
one size. ``templates/page.css`` has the styles.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from markupsafe import Markup

from pgmbayes.errors import PgmBayesError
from pgmbayes.report.blocks import paragraph, tag
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.chart import FAINT, INK, Axis, Mark, Panel, Panels
from pgmbayes.report.pictures.lettering import shortened
from pgmbayes.report.pictures.sheet import Frame, Shape, Sheet, Words
from pgmbayes.report.words import for_reader

PIXELS, UNITS, NAME_ROOM = 4 / 3, 1000, 380.0
"""The pixels in a point, the units along each side of a chart, and the longest name in points."""

MARKERS = {
    "s": "M-4-4h8v8h-8z",
    "D": "M0-6l6 6-6 6-6-6z",
    "^": "M0-5l5 10h-10z",
    "v": "M0 5l5-10h-10z",
    "X": "M-5-3l2-2 3 3 3-3 2 2-3 3 3 3-2 2-3-3-3 3-2-2 3-3z",
    "|": "M-.6-5h1.2v10h-1.2z",
}
"""The outlines of markers of size 10."""

ANCHORS = {"left": "start", "center": "middle", "right": "end"}


def markup(picture: Panel | Panels | Sheet) -> Markup:
    """Return a picture as an HTML figure."""
    if isinstance(picture, Sheet):
        return tag("figure", _caption(picture), _diagram(picture), _legend(picture.legend))
    if isinstance(picture, Panel):
        return tag("figure", _panel(picture), _legend(picture.marks))
    panels = (tag("div", _panel(own, small=True)) for own in picture.panels)
    style = f"--least:{min(690 // picture.columns, 280)}px"
    marks = (mark for own in picture.panels for mark in own.marks)
    return tag("div", tag("div", *panels, class_="panels", style=style), _legend(marks))


def picture(describe: Callable[..., Any], *args: Any, **options: Any) -> Markup:
    """Describe a picture and return it as HTML, or else the reason why there is none."""
    try:
        return markup(describe(*args, **options))
    except PgmBayesError as error:
        return paragraph(f"A picture is left out here. {for_reader(*error.args)}", "note")


def _caption(picture: Panel | Sheet) -> Markup:
    title = tag("strong", shortened(picture.title, 2 * NAME_ROOM))
    return tag("div", title, tag("small", picture.note), class_="caption")


def _panel(panel: Panel, small: bool = False) -> Markup:
    """Return a caption over a grid of three columns: the names, the marks and the values."""
    x, y = panel.axes
    across, up = x.labelled(4 if small else 6), y.labelled(4 if small else 6)
    across = across if max(map(len, across.values()), default=0) < 6 else x.labelled(3)
    rules = [chart.Rule(tick, (), FAINT) for tick in across if panel.rows]
    rules += [chart.Rule((), tick, FAINT) for tick in up]
    shapes = [shape for mark in (*rules, *panel.marks) for shape in _shapes(mark, x, y)]
    pairs = zip(panel.named, panel.callouts(200), strict=True)
    for n, ((a, b, _), (right, higher)) in enumerate(pairs, 1):
        leader = tag("path", d=f"M0 0L{0.6 * right:.0f} {-0.6 * higher:.0f}", stroke=INK)
        number = tag("text", n, x=round(right), y=round(4 - higher), text_anchor="middle")
        shapes.append(_at(x.share(a), 1 - y.share(b), leader, number))
    picture = tag("svg", *shapes, role="img", aria_label=shortened(panel.title, NAME_ROOM))
    if panel.rows:
        names = (shortened(row, 95 if small else 270) for row in panel.rows)
        left = tag("div", *(tag("span", name) for name in names), class_="rows")
    else:
        ticks = (tag("span", t, style=f"bottom:{y.share(v):.1%}") for v, t in up.items())
        longest = max(map(len, up.values()), default=0)
        left = tag("div", *ticks, class_="upright", style=f"width:{longest + 1}ch")
    cells = [left, tag("div", picture, class_="marks", style=f"min-height:{panel.depth:.0f}pt")]
    cells.append(tag("div", *(tag("span", text) for text in panel.values), class_="rows values"))
    cells += [_along(x, across, across.values()), tag("p", shortened(x.label, NAME_ROOM))]
    cells += [_along(x, across, texts, color) for color, texts in panel.table]
    label = tag("p", shortened(y.label, NAME_ROOM), class_="above") if y.label else ""
    key = tag("ol", *(tag("li", name) for _, _, name in panel.named)) if panel.named else ""
    return _caption(panel) + label + tag("div", *cells, class_="plot") + key


def _along(x: Axis, ticks: Iterable[float], texts: Iterable[str], color: str = "") -> Markup:
    pairs = zip(ticks, texts, strict=False)
    spans = [tag("span", text, style=f"left:{x.share(tick):.1%}") for tick, text in pairs]
    kind = "level crowded" if len(spans) > 4 else "level"
    return tag("div", *spans, class_=kind, style=f"color:{color}" if color else None)


def _legend(marks: Iterable[Mark]) -> Markup:
    entries = []
    for label, mark in {own.label: own for own in marks if own.label}.items():
        if isinstance(mark, chart.Dots):
            sample = _marker(0.5, 0.5, mark, 6)
        else:
            thin = isinstance(mark, chart.Line | chart.Outline)
            thin |= np.size(mark.x) + np.size(mark.y) == 1
            sample = tag("path", d="M0 6h20", **_stroke(mark, 1.6 if thin else 8))
        entries.append(tag("span", tag("svg", sample), shortened(label, NAME_ROOM)))
    return tag("p", *entries, class_="legend") if entries else Markup()


def _shapes(mark: Mark, across: Axis, up: Axis) -> Iterator[Markup]:
    """Yield a mark's elements."""
    x, y = across.share(mark.x), 1 - up.share(mark.y)
    fill: Any = {"fill": mark.color, "opacity": mark.alpha}
    if mark.steps:
        x, y = x.repeat(2)[1:], y.repeat(2, axis=-1)[..., :-1]
    match mark:
        case chart.Line(weight=weight):
            yield _stretched(_path(x, y), **_stroke(mark, weight))
        case chart.Dots(marker="o", size=size):
            # A line of no length with round ends is a dot, and stays round when it is stretched.
            dots = "".join(sorted({f"{point}h.01" for point in _points(x, y, "M") if point}))
            yield _stretched(dots, **_stroke(mark, size), stroke_linecap="round")
        case chart.Dots(size=size):
            for a, b in zip(*np.atleast_1d(x, y), strict=True):
                yield _marker(a, b, mark, size)
        case chart.Band():
            yield _stretched(_path(np.r_[x, x[::-1]], np.r_[y[0], y[1][::-1]]), **fill)
        case chart.Stairs():
            base, is_open = 1 - up.share(0), isinstance(mark, chart.Outline)
            outline = _path(x.repeat(2), np.r_[base, y.repeat(2), base])
            yield _stretched(outline, **(_stroke(mark, 1.3) if is_open else fill))
        case chart.Bars():
            half = (up.share(0) - up.share(chart.BAR)) / 2
            boxes = (_box(ends, (row - half, row + half)) for ends, row in zip(x.T, y, strict=True))
            yield _stretched("".join(boxes), **fill)
        case chart.Cells(values=values, limits=(low, high)):
            for row, column in np.argwhere(np.isfinite(values)):
                fill["opacity"] = round((values[row, column] - low) / (high - low), 2)
                yield _stretched(_box(x[column : column + 2], y[row : row + 2]), **fill)
        case _ if x.size + y.size == 2:
            yield _stretched(_box(x if x.size else (0, 1), y if y.size else (0, 1)), **fill)
        case _:
            x, y = (np.resize(own, 2) if own.size else np.arange(2) for own in (x, y))
            yield _stretched(_path(x, y), **_stroke(mark, 0.8))


def _stroke(mark: Mark, weight: float) -> dict[str, Any]:
    dashes = "6 3" if mark.dashed else None
    look = {"stroke": mark.color, "stroke_width": round(PIXELS * weight, 1), "opacity": mark.alpha}
    return {"fill": "none", "stroke_dasharray": dashes, **look}


def _stretched(path: str, **look: Any) -> Markup:
    """Return a path whose ``UNITS`` stretch over the chart, while its lines keep their weight."""
    shape = tag("path", d=path, vector_effect="non-scaling-stroke", **look)
    return tag("svg", shape, viewBox=f"0 0 {UNITS} {UNITS}", preserveAspectRatio="none")


def _at(x: Any, y: Any, *shapes: Markup) -> Markup:
    """Return shapes that keep their size, about a point."""
    return tag("svg", *shapes, x=f"{x:.1%}", y=f"{y:.1%}")


def _marker(x: float, y: float, mark: chart.Dots, size: float) -> Markup:
    look: Any = {"fill": mark.color, "transform": f"scale({PIXELS * size / 10:.2f})"}
    outline = MARKERS.get(mark.marker)
    return _at(x, y, tag("path", d=outline, **look) if outline else tag("circle", r=5, **look))


def _points(x: Any, y: Any, step: str = "") -> list[str]:
    """Return each point's coordinates, within the chart, or nothing for a point with a NaN."""
    both = (UNITS * np.column_stack(np.broadcast_arrays(x, y)).clip(0, 1)).tolist()
    return ["" if np.isnan(a + b) else f"{step}{a:.0f} {b:.0f}" for a, b in both]


def _path(x: Any, y: Any) -> str:
    pieces = ",".join(_points(x, y)).split(",,")
    return "".join(f"M{piece.strip(',')}" for piece in pieces if piece.strip(","))


def _box(x: Any, y: Any) -> str:
    return _path(np.repeat(x, 2), [y[0], y[1], y[1], y[0]])


def _diagram(sheet: Sheet) -> Markup:
    """Return a diagram at its own size, or smaller where the page is narrower."""
    shapes = []
    for shape in sheet.shapes:
        match shape:
            case Frame(box, fill, edge, radius):
                place = dict(zip(("x", "y", "width", "height"), np.round(box, 1), strict=True))
                shapes.append(tag("rect", **place, rx=radius, fill=fill, stroke=edge))
            case Shape(route, color, weight):
                look: Any = {"fill": "none", "stroke": color} if weight else {"fill": color}
                shapes.append(tag("path", d=route.svg(), stroke_width=round(weight, 1), **look))
            case Words(x, y, text, size, color, align, bold):
                look = {"font_size": size, "fill": color, "text_anchor": ANCHORS[align]}
                look |= {"x": round(x, 1), "font_weight": "bold" if bold else None}
                for n, line in enumerate(text.split("\n")):
                    level = y + size * (0.35 + 1.2 * (n - text.count("\n") / 2))
                    shapes.append(tag("text", line, y=round(level, 1), **look))
    frame = {"viewBox": " ".join(f"{side:.0f}" for side in sheet.extent), "role": "img"}
    frame["style"] = f"max-width:{1.1 * sheet.extent.width:.0f}pt"
    return tag("svg", *shapes, class_="diagram", aria_label=sheet.title, **frame)
