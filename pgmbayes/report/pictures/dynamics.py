"""A dynamic network's slices side by side, and the forecasts of some sequences."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from pgmbayes.data.coding import code_table
from pgmbayes.data.frames import as_frame
from pgmbayes.data.schema import Array, Label, Schema, is_number
from pgmbayes.data.sequences import of_one_slice
from pgmbayes.data.timeline import lag
from pgmbayes.errors import DataError, TooLarge, listing
from pgmbayes.inference.queries import names_in
from pgmbayes.inference.sequences import tables
from pgmbayes.inference.unrolling import timeline_of
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.chart import BLUE, GREY, INK, Axis, Band, Dots, Line, Mark, Panels
from pgmbayes.report.pictures.graphs import draw_node, measured_arcs, node_boxes, notable_arcs
from pgmbayes.report.pictures.lettering import SMALL
from pgmbayes.report.pictures.sheet import Box, Frame, Layout, Route, Shape, Sheet, Words
from pgmbayes.report.words import counted, percent, state_name

MOST_ROWS, GAP, BETWEEN, HEADER = 40, 14.0, 110.0, 22.0
"""The most variables in a slice; in points, the room between boxes, between slices, and above."""

MOST_PANELS, MOST_SHOWN, SIMULATED = 6, 40, 8
"""The most sequences, and the most slices of each one's past; the length of a simulated past."""


def slices(result: Any, *, variables: Any = None) -> Sheet:
    """Draw the slices of a window side by side, with the arcs into the last of them."""
    return measured_slices(result, variables, *measured_arcs(result))


def measured_slices(result: Any, variables: Any, measure: str, gains: Mapping[Any, float]) -> Sheet:
    """Draw the slices, with each arc as wide as its entry in ``gains``, which hold a measure."""
    schema = result.schema
    timeline = timeline_of(schema, "A picture of the slices")
    names = list(of_one_slice(schema)) if variables is None else names_in(schema, variables)
    names = [name for name in names if not timeline.is_past(name)]
    if not 0 < len(names) <= MOST_ROWS:
        raise TooLarge(
            f"A picture of the slices holds 1 to {MOST_ROWS} variables, and this one would have "
            f"{len(names):,}. Choose some with variables=[...]."
        )
    changing = timeline.changing(names)
    earlier = {label: own for label, own in timeline.earlier.items() if own[0] in names}
    summed = {label: own.name for label, own in timeline.summaries.items() if own.name in names}
    dag = notable_arcs(result, {*names, *earlier, *summed}, into=changing)
    order = list(nx.lexicographical_topological_sort(dag.subgraph(changing), schema.positions.get))
    constant = [name for name in names if name not in changing]
    labels, sizes = node_boxes(dag.subgraph(names), None)
    across, lags = max(56, *(own[0] for own in sizes.values())), timeline.lags
    pitch, boxes, top = across + BETWEEN, dict[Any, Box](), 0.0
    for name in constant:
        boxes[name] = Box(lags * pitch, top, across, sizes[name][1])
        top += sizes[name][1] + GAP
    start = top
    top += HEADER
    for name in order:
        for steps in range(lags + 1):
            box = Box((lags - steps) * pitch, top, across, sizes[name][1])
            boxes[(name, steps) if steps else name] = box
        top += sizes[name][1] + GAP
    oldest = {label: lag(name, lags) for label, name in summed.items()}
    arcs = sorted(dag.edges, key=lambda arc: gains.get(arc, 0))  # A lag's summary shares its arrow.
    gains = {(oldest.get(p, p), c): max(gains.get((p, c), 0), 0) for p, c in arcs}
    routes = {(p, c): _route(boxes[earlier.get(p, p)], boxes[c]) for p, c in gains}
    plates = [Box(k * pitch - 8, start, across + 16, top - start - 6) for k in range(lags + 1)]
    remembered = {summed[parent] for parent, _ in dag.edges if parent in summed}
    most = max(gains.values(), default=0)
    note = "Blue arrows cross time, and grey ones lie within one step."
    note += f" They widen with their {measure}." if most > 0 else ""
    note += " An amber box stands for the variable's whole past." if remembered else ""
    note += " The boxes at the top never change." if constant else ""
    title = f"Dynamic network of {counted(len(names), 'variable')}"
    layout = Layout({**boxes, **dict(enumerate(plates, -len(plates)))}, routes)
    sheet = Sheet(title, note, layout.extent)
    for steps, plate in enumerate(reversed(plates)):
        when = f"{counted(steps, 'step')} before" if steps else "now"
        heading = Words(plate.centre[0], start + 11, when, SMALL, GREY, "center")
        sheet.add(Frame(plate, chart.FAINT), heading)
    for arc, route in routes.items():
        weight = 0.9 + 2.2 * np.sqrt(gains[arc] / most) if most > 0 else 1.2
        sheet.add(*Shape(route, BLUE if arc[0] in earlier else GREY, weight).with_arrow())
    fills = dict.fromkeys(constant, chart.MIST) | {(name, lags): chart.CREAM for name in remembered}
    for key, box in boxes.items():
        name = key if key in names else key[0]
        draw_node(sheet, box, labels[name], schema[name], fills.get(key, "white"))
    return sheet


def _route(parent: Box, child: Box) -> Route:
    """Return a curve from one slice to a later one, or a loop on the right within a slice."""
    start, end = parent.centre[1], child.centre[1]
    lean = float(np.tanh((start - end) / 120)) * 0.36 * child.height
    if parent.left == child.left:
        x, bend = child.right + 1, 20 + 0.33 * abs(start - end)
        points = [(x, start - lean), (x + bend, start - lean), (x + bend, end + lean)]
        points += [(x + 9, end + lean), (x, end + lean)]
    else:
        x, over = child.left - 1, child.height * (child.left - parent.right > 1.5 * BETWEEN)
        middle = (parent.right + x) / 2
        points = [(parent.right, start - lean), (middle, start - lean - over)]
        points += [(middle, end + lean - over), (x - 9, end + lean), (x, end + lean)]
    return Route(points, "MCL")


def forecast(
    result: Any,
    *,
    variable: Label,
    rows: Any = None,
    steps: int = 5,
    sequences: Any = None,
    prob: float = 0.94,
) -> Panels:
    """Draw some sequences and their forecasts. Without ``rows``, the sequences are simulated."""
    schema = result.schema
    timeline = timeline_of(schema, "A forecast")
    frame = _simulated(result) if rows is None else _chosen(as_frame(rows), schema, sequences)
    number, ordered = is_number(schema[variable]), rows is None
    found = tables.forecast(result._ensemble, frame, variable, steps, prob, not number, ordered)
    past = tables.slices_of(frame, timeline, ordered)
    coded = past.laid_out(code_table(frame, Schema((schema[variable],))))
    values = coded.values(variable) if number else coded.columns[variable]
    if number:
        inner = tables.forecast(result._ensemble, frame, variable, steps, 0.5, False, ordered)
        bands = [own.summary().to_numpy().T for own in (found, inner)]
    is_dated, panels = not ordered and timeline.time is not None and timeline.unit == "number", []
    x = Axis(timeline.time if is_dated else "steps from the last row", whole=timeline.step >= 1)
    y = Axis(variable) if number else Axis(f"chance that {variable} is…", (0, 1.04), percent=True)
    for place, label in enumerate(past.labels):
        seen = values[past.sequence == place][-MOST_SHOWN:]
        times = np.arange(1 - len(seen), steps + 1)
        ahead = slice(place * steps, (place + 1) * steps)
        times = past.ends[label] + timeline.step * times if is_dated else times
        if number:
            marks = _fan(times, seen, [band[:, ahead] for band in bands], prob)
        else:
            marks = _chances(times, seen, found.found[..., ahead], schema[variable].states)
        marks.append(chart.Rule(times[len(seen) - 1], (), chart.RULE))
        title = f"{timeline.sequence} = {label}" if timeline.sequence in frame else "Forecast"
        title = f"Example {place + 1}, simulated" if ordered else title
        panels.append(chart.Panel(title, "", marks, x, y, height=110))
    ends = np.array([panel.axes[1].limits for panel in panels])
    if np.ptp(ends) < 3 * np.ptp(ends, axis=1).max():
        panels = [replace(own, y=replace(y, limits=(ends.min(), ends.max()))) for own in panels]
    return Panels(panels, 2 if len(panels) == 4 else 3)


def _fan(times: Array, seen: Array, bands: list[Array], prob: float) -> list[Mark]:
    """Return a number's past, and its mean and intervals, which open out from the last value."""
    before, later = times[: len(seen)], times[len(seen) - 1 :]
    outer, inner = (np.column_stack([np.full(3, seen[-1]), band]) for band in bands)
    return [
        Band(later, outer[1:], chart.MIST, label=f"{percent(prob)} of values"),
        Band(later, inner[1:], chart.SKY, label="50% of values"),
        Line(before, seen, INK, weight=1, label="history"),
        Line(later, inner[0], label="forecast mean"),
        Dots(before, seen, INK, size=3),
    ]


def _chances(times: Array, seen: Array, found: Array, states: Any) -> list[Mark]:
    """Return the past states as a strip, and the likeliest states' probabilities with bands."""
    shown = np.sort(np.argsort(-found[0].max(axis=1))[: len(chart.SERIES) - 1])
    before, later = times[: len(seen)], times[len(seen) :]
    known = before[seen >= 0]
    marks: list[Mark] = [Dots(known, np.ones(len(known)), chart.RULE, marker="s", label="history")]
    for code, color in zip(shown, chart.SERIES, strict=False):
        own = before[seen == code]
        marks += [
            Dots(own, np.ones(len(own)), color, marker="s"),
            Band(later, found[1:3, code], color, alpha=0.18),
            Line(later, found[0, code], color, label=state_name(states[code])),
            Dots(later, found[0, code], color, size=3),
        ]
    return marks


def _chosen(frame: pd.DataFrame, schema: Schema, sequences: Any) -> pd.DataFrame:
    """Return the rows of the named sequences, or of the first few."""
    column = timeline_of(schema, "A forecast").sequence
    if column not in frame.columns:
        return frame
    known = frame[column].dropna().unique().tolist()
    wanted = known[:3] if sequences is None else np.atleast_1d(sequences).tolist()
    if not 0 < len(wanted) <= MOST_PANELS or not set(wanted) <= set(known):
        raise DataError(f"sequences must name 1 to {MOST_PANELS} of {listing(known, 5)}.")
    return frame[frame[column].isin(wanted)]


def _simulated(result: Any) -> pd.DataFrame:
    """Return three sequences from the mean network, each in order, so that no real row is shown."""
    timeline, wide = result.schema.timeline, result._at_means().unroll(SIMULATED).simulate(3, 0)
    names = list(of_one_slice(result.schema))
    rows = [
        {n: wide[n if n in timeline.constant else (n, t)] for n in names} for t in range(SIMULATED)
    ]
    frame = pd.concat(map(pd.DataFrame, rows))
    frame[timeline.sequence or "sequence"] = frame.index
    return frame
