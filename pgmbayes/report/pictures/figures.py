"""Draws charts and diagrams with Matplotlib, on the caller's axes or in a figure that fits them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter
from matplotlib.transforms import ScaledTranslation

from pgmbayes.errors import PgmBayesError, warn
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.chart import FAINT, GREY, INK, RULE, Axis, Mark, Panel, Panels
from pgmbayes.report.pictures.lettering import SIZE, SMALL, has_glyph, shortened, width, wrapped
from pgmbayes.report.pictures.sheet import POINTS, Frame, Route, Shape, Sheet, Words
from pgmbayes.report.words import counted

FONT = "DejaVu Sans"
"""It comes with matplotlib, so a picture is laid out alike on every machine."""

CODE_POINT = re.compile(r"<U\+[0-9A-F]{4,6}>")
NO_FONT = (
    "No installed font has some characters of these names, so pictures show their code points, "
    "as in <U+D0A4>. Install a font that has them, such as Noto Sans, and clear matplotlib's cache."
)

PLOT, NARROWEST, NAME_ROOM, PAD = 400.0, 330.0, 240.0, 8.0
"""The width between the axes, the least of a diagram, the most of a row's name, and the margin."""
TITLE, HEADING, AXIS, LINE = 10.5, 60.0, 42.0, 12.0
"""The size of a title, and the heights of a title with its note, of an axis and of a line."""

MOST_NUMBERED = 14
"""The cells of a matrix show their numbers while it has no more columns than this."""

SHADES = LinearSegmentedColormap.from_list("shades", ["#f6f9fc", chart.SKY, chart.BLUE, "#08456f"])
CODES = {"M": Path.MOVETO, "L": Path.LINETO, "Q": Path.CURVE3, "C": Path.CURVE4}
FRACTION = "axes fraction"
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": SMALL, "labelcolor": INK, "borderpad": 0}


def draw(
    describe: Callable[[], Panel | Panels | Sheet], ax: Any = None, new_figure: Any = Figure
) -> Any:
    """Describe a picture and draw it. Return its axes, or an array of several."""
    token = has_glyph.set(lambda character: _font_with(character) is not None)
    try:
        picture = describe()
        panels = _axes(picture, ax, new_figure)
        if isinstance(picture, Sheet):
            _diagram(panels[0], picture, ax is not None)
        elif isinstance(picture, Panel):
            _legend(panels[0], _panel(panels[0], picture), 34 + _depth_below(picture))
            _heading(panels[0], picture, _room(panels[0]))
        else:
            _small_panels(panels, picture, ax is not None)
    finally:
        has_glyph.reset(token)
    owners = [panels[0].figure] if ax is None else panels
    texts = [text for own in owners for text in own.findobj(Text)]
    for text in texts:
        others = {_font_with(character) or FONT for character in text.get_text()} - {FONT}
        text.set(fontfamily=[FONT, *sorted(others)], usetex=False)
        text.set_parse_math("$" not in text.get_text())
    if any(CODE_POINT.search(text.get_text().replace("\n", "")) for text in texts):
        warn(NO_FONT)
    return panels[0] if len(panels) == 1 else np.array(panels)


def as_path(route: Route) -> Path:
    return Path(route.vertices, [CODES[s] for s in route.steps for _ in range(POINTS[s])])


@lru_cache(maxsize=8192)
def _font_with(character: str) -> str | None:
    if get_font(findfont(FontProperties(family=[FONT]))).get_char_index(ord(character)):
        return FONT
    if unicodedata.category(character).startswith("C"):
        return None
    # Last Resort has a placeholder for every character, and no letter for any.
    upright = [f for f in fontManager.ttflist if f.style == "normal" and f.weight == 400]
    fonts = sorted(upright, key=lambda f: ("Sans" not in f.name, "Mono" in f.name, f.name))
    for font in fonts:
        if "Last Resort" not in font.name and get_font(font.fname).get_char_index(ord(character)):
            return str(font.name)
    return None


def _axes(picture: Panel | Panels | Sheet, ax: Any, new_figure: Callable[..., Figure]) -> list[Any]:
    """Return the caller's axes, or those of a new figure that is sized for the picture."""
    count = len(picture.panels) if isinstance(picture, Panels) else 1
    if ax is not None:
        if np.size(ax) != count or not all(isinstance(own, Axes) for own in np.ravel(ax)):
            raise PgmBayesError(
                f"This picture has {counted(count, 'panel')}, so ax must be that many "
                "matplotlib Axes. Leave it out for a new figure."
            )
        return list(np.ravel(ax))
    columns = min(count, picture.columns if isinstance(picture, Panels) else 1)
    rows = math.ceil(count / columns)
    if isinstance(picture, Panels):
        across = max(215 * columns, 640.0 if count > 1 else 460.0)
        down = rows * (picture.panels[0].depth + AXIS + 2 * LINE) + 28
    elif isinstance(picture, Sheet):
        across = max(picture.extent.width, NARROWEST) + 2 * PAD
        down = picture.extent.height + HEADING + LINE * (1 + len(picture.legend))
    else:
        beside = _widest(picture.rows, NAME_ROOM) + _widest(picture.values, NAME_ROOM)
        across = max(PLOT, _cell_width(picture) * len(picture.columns)) + max(beside + 30, 70)
        lines = 2 * any(mark.label for mark in picture.marks) + len(picture.named)
        down = picture.depth + HEADING + AXIS + LINE * lines + _depth_below(picture)
    engine = ConstrainedLayoutEngine(w_pad=PAD / 72, h_pad=PAD / 72, wspace=0, hspace=0)
    figure = new_figure(figsize=(across / 72, down / 72), layout=engine, facecolor="white")
    return [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def _widest(labels: Iterable[object], most: float) -> float:
    return max((width(shortened(label, most, SMALL), SMALL) for label in labels), default=0)


def _cell_width(panel: Panel) -> float:
    return 34 if len(panel.columns) <= MOST_NUMBERED else 12.5


def _depth_below(panel: Panel) -> float:
    """Return the height of a panel's table, or of its columns' names if they must stand upright."""
    longest = _widest(panel.columns, NAME_ROOM / 2)
    upright = longest > max(PLOT / max(len(panel.columns), 1), _cell_width(panel)) - 8
    return longest if upright else LINE * len(panel.table)


def _room(ax: Axes) -> float:
    """Return the width that text has from the panel's left edge, once the figure is laid out."""
    figure: Any = ax.figure
    whole, place = figure.bbox.width * 72 / figure.dpi, ax.get_subplotspec()
    if place is None or figure.get_layout_engine() is None:
        return float(ax.get_position(original=True).width * whole)
    margin = _widest([name.get_text() for name in ax.get_yticklabels()], NAME_ROOM)
    margin += 18 if ax.get_ylabel() else 0
    return float(len(place.colspan) / place.get_gridspec().ncols * whole - margin - 2 * PAD - 16)


def _heading(ax: Axes, picture: Panel | Sheet, across: float) -> None:
    """Write a title and, under it, how to read the picture."""
    note = wrapped(picture.note, 0.97 * across, 4, SMALL)
    pad = 8 + (10.5 * (note.count("\n") + 1) + 3 if note else 0)
    title = wrapped(picture.title, 0.97 * across, 3, TITLE, bold=True)
    ax.set_title(title, loc="left", pad=pad, size=TITLE, weight="bold", color=INK, y=1)
    if note:
        _write(ax, note, (0, 1), (0, 8), color=GREY, va="bottom", linespacing=1.3)


def _write(ax: Any, text: str, at: Any, offset: Any, by: Any = FRACTION, **look: Any) -> None:
    ax.annotate(text, at, offset, by, "offset points", **{"size": SMALL, "color": INK} | look)


def _legend(ax: Axes, entries: dict[str, Any], drop: float) -> None:
    """Put entries below the axis, where they can hide nothing, in as many columns as fit."""
    if not entries:
        return
    needed = [width(label, SMALL) + 42 for label in entries]
    columns = len(entries) if sum(needed) < _room(ax) else max(1, int(_room(ax) // max(needed)))
    below = ax.transAxes + ScaledTranslation(0, -drop / 72, ax.figure.dpi_scale_trans)
    place: Any = {"loc": "upper left", "bbox_to_anchor": (0, 0), "bbox_transform": below}
    ax.legend(list(entries.values()), list(entries), ncols=columns, **place, **LEGEND)


def _small_panels(axes: list[Axes], picture: Panels, borrowed: bool) -> None:
    """Draw panels with captions over one legend, which in the caller's figure is the first's."""
    entries: dict[str, Any] = {}
    for ax, panel in zip(axes, picture.panels, strict=True):
        entries |= _panel(ax, panel, small=True)
        lines = (wrapped(own, _room(ax), 2, SMALL) for own in (panel.title, panel.note) if own)
        ax.set_title("\n".join(lines), loc="left", size=SMALL, color=INK, y=1, linespacing=1.3)
    if borrowed:
        _legend(axes[0], entries, 34)
    elif entries:
        place: Any = {"ncols": min(len(entries), 5), "loc": "outside lower left"}
        axes[0].figure.legend(list(entries.values()), list(entries), **place, **LEGEND)


def _panel(ax: Axes, panel: Panel, small: bool = False) -> dict[str, Any]:
    """Draw all of a panel but its heading and its legend, and return the legend's entries."""
    ax.set_facecolor("white")
    ax.grid(False)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(RULE)
    ax.tick_params(which="both", color=RULE, labelcolor=GREY, labelsize=SMALL)
    entries, (x, y) = _marks(ax, panel.marks), panel.axes
    _axis(ax, "x", x, 4 if small else 7, 170 if small else 320)
    _axis(ax, "y", y, 4 if small else 7, panel.depth + AXIS)
    if panel.rows:
        names = [shortened(row, 70 if small else NAME_ROOM, SMALL) for row in panel.rows]
        ax.set_yticks(range(len(names)), names, color=INK)
        ax.tick_params(axis="y", length=0, pad=6)
    if panel.columns:
        _matrix(ax, panel)
    elif not small:
        ax.grid(axis="x" if panel.rows else "y", color=FAINT, linewidth=0.8)
    for row, text in enumerate(panel.values):
        by, text = (FRACTION, "data"), shortened(text, NAME_ROOM, SMALL)
        _write(ax, text, (1, row), (8, 0), by, va="center_baseline")
    for row, (color, texts) in enumerate(panel.table):
        for tick, text in zip(x.labelled(), texts, strict=False):
            look: Any = {"color": color, "ha": "center", "va": "top"}
            _write(ax, text, (tick, 0), (0, -34 - LINE * row), ("data", FRACTION), **look)
    _name_points(ax, panel, 58 if entries else 40)
    return entries


def _axis(ax: Axes, which: str, axis: Axis, most: int, room: float) -> None:
    own = getattr(ax, f"{which}axis")
    options = {"linear_width": axis.linear} if axis.scale == "asinh" else {}
    getattr(ax, f"set_{which}scale")(axis.scale, **options)
    own.set_label_text(shortened(axis.label, room), color=INK, size=SIZE)
    if axis.ticks is None and axis.scale == "linear":
        own.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=axis.whole))
        plain = ScalarFormatter(useOffset=False, useMathText=False)
        own.set_major_formatter(PercentFormatter(1) if axis.percent else plain)
    else:
        ticks = axis.labelled(most)
        own.set_ticks(list(ticks), [shortened(text, 90) for text in ticks.values()])
        own.set_ticks([], minor=True)
    ax.spines["bottom" if which == "x" else "left"].set_visible(axis.ticks != {})
    getattr(ax, f"set_{which}lim")(axis.limits)


def _marks(ax: Axes, marks: Iterable[Mark]) -> dict[str, Any]:
    """Draw marks, each over those before it, and return the legend's entries."""
    entries = {}
    for place, mark in enumerate(marks):
        look: Any = {"color": mark.color, "alpha": mark.alpha, "zorder": 1 + place / 1e3}
        drawn = _mark(ax, mark, look | {"label": mark.label})
        if mark.label:
            entries[shortened(mark.label, NAME_ROOM, SMALL)] = drawn
    return entries


def _mark(ax: Any, mark: Mark, look: dict[str, Any]) -> Any:
    x, y = np.asarray(mark.x), np.asarray(mark.y)
    line = look | {"linestyle": "--" if mark.dashed else "-"}
    match mark:
        case chart.Line(weight=weight, steps=steps):
            return ax.plot(x, y, lw=weight, ds="steps-post" if steps else "default", **line)[0]
        case chart.Dots(marker=marker, size=size):
            return ax.plot(x, y, marker, ms=size, mew=marker == "|", clip_on=False, **look)[0]
        case chart.Band(steps=steps):
            return ax.fill_between(x, y[0], y[1], step="post" if steps else None, lw=0, **look)
        case chart.Stairs():
            return ax.stairs(y, x, fill=not isinstance(mark, chart.Outline), **look)
        case chart.Bars():
            return ax.barh(y, x[1] - x[0], chart.BAR, x[0], **look)
        case chart.Cells(values=values, limits=(low, high)):
            edges: Any = {"ec": "white", "lw": 0.6, "zorder": look["zorder"]}
            return ax.pcolormesh(x, y, values, cmap=SHADES, vmin=low, vmax=high, **edges)
    which, at = ("v", x) if x.size else ("h", y)
    if at.size == 2:
        return getattr(ax, f"ax{which}span")(*at, linewidth=0, **look)
    return getattr(ax, f"ax{which}line")(at.item(), linewidth=0.9, **line)


def _matrix(ax: Axes, panel: Panel) -> None:
    """Name a matrix's columns, and write its probabilities or else the scale of their shades."""
    names = [shortened(column, NAME_ROOM / 2, SMALL) for column in panel.columns]
    ax.set_xticks(range(len(names)), names, color=INK, rotation=90 if _depth_below(panel) else 0)
    ax.tick_params(length=0)
    mesh: Any = ax.collections[0]
    if len(names) > MOST_NUMBERED:
        bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.02, 0.5, 0.02, 0.5)))
        bar.outline.set_visible(False)  # type: ignore[operator]
        bar.ax.tick_params(length=0, labelsize=SMALL, labelcolor=INK)
        bar.set_label("probability", size=SMALL, color=INK)
        return
    for (row, column), value in np.ma.ndenumerate(mesh.get_array()):
        look: Any = {"color": "white" if value > 0.52 else INK, "va": "center_baseline"}
        ax.text(column, row, f"{value:.2f}", size=SMALL, ha="center", **look)


def _name_points(ax: Axes, panel: Panel, drop: float) -> None:
    """Number some points, with a key ``drop`` below the axes."""
    look: Any = {"ha": "center", "va": "center", "weight": "bold", "in_layout": False}
    look["path_effects"] = [withStroke(linewidth=2.2, foreground="white")]
    look["arrowprops"] = {"arrowstyle": "-", "color": GREY, "lw": 0.5, "shrinkA": 0, "shrinkB": 3}
    look["bbox"] = {"pad": 0.5, "fc": "none", "ec": "none"}
    for n, ((x, y, name), offset) in enumerate(zip(panel.named, panel.callouts(PLOT), strict=True)):
        _write(ax, str(n + 1), (x, y), offset, "data", **look)
        line = f"{n + 1}   {shortened(name, _room(ax) - 24, SMALL)}"
        _write(ax, line, (0, 0), (0, -drop - LINE * n), va="top")
        ax.plot(x, y, "o", ms=7, mfc="none", mec=INK, mew=0.7)


class Lettering(Text):
    """Text that grows and shrinks with its diagram, so that it stays inside its box."""

    points: float

    def draw(self, renderer: Any) -> None:
        scale = self.get_transform().get_matrix()[0, 0] * 72 / self.figure.dpi  # type: ignore[union-attr]
        self.set_fontsize(max(1, self.points * scale))
        super().draw(renderer)


def _diagram(ax: Axes, sheet: Sheet, borrowed: bool) -> None:
    """Draw a diagram with a point to a unit, or with less if the caller's axes are smaller."""
    extent, across = sheet.extent, max(sheet.extent.width, NARROWEST)
    left = extent.left - (across - extent.width) / 2
    ax.set(xlim=(left, left + across), ylim=(extent.bottom, extent.top - 2), aspect="equal")
    ax.set_axis_off()
    ax.set_anchor("NW")
    drawn = ax.get_window_extent().width * 72 / ax.figure.dpi if borrowed else across
    scale = min(1.0, drawn / across)
    _heading(ax, sheet, max(drawn, 200))
    _legend(ax, _marks(ax, sheet.legend), 4)
    for shape in sheet.shapes:
        artist: Any
        match shape:
            case Frame(box, fill, edge, radius):
                style = f"round,pad=0,rounding_size={radius}"
                artist = FancyBboxPatch(box[:2], *box[2:], style, fc=fill, ec=edge, lw=0.9 * scale)
            case Shape(route, color, weight):
                fill, edge = ("none", color) if weight else (color, "none")
                artist = PathPatch(as_path(route), fc=fill, ec=edge, lw=weight * scale, snap=False)
            case Words(x, y, text, size, color, align, bold):
                artist = Lettering(x, y, text, color=color, size=size * scale, ha=align)
                artist.set(va="center" if "\n" in text else "center_baseline")
                artist.set_weight("bold" if bold else "normal")
                artist.points = size
        ax.add_artist(artist).set_in_layout(False)
