"""The picture of survival curves: bands, the rows' own steps, and the numbers at risk."""

from itertools import islice
from typing import Any

import numpy as np

from pgmbayes.inference.summaries import equal_tailed
from pgmbayes.inference.survival import Survival, round_times
from pgmbayes.report.pictures.chart import INK, SERIES, Axis, Band, Line, Mark, Panel
from pgmbayes.report.words import percent

MOST_CURVES, TICKS = 2 * len(SERIES), 6


def survival(result: Survival, *, observed: bool = True) -> Panel:
    """Draw the chance of lasting beyond each time."""
    return curves(result, observed, risk=False)


def risk(result: Survival, *, observed: bool = True) -> Panel:
    """Draw the chance of the event by each time."""
    return curves(result, observed, risk=True)


def curves(result: Survival, observed: bool, risk: bool) -> Panel:
    """Draw the curves with their bands. The second round of colours is dashed."""
    times, marks, table = result.times, list[Mark](), list[tuple[str, list[str]]]()
    ticks = round_times(times[-1], TICKS)

    def shown(chances: Any) -> Any:
        return 1 - np.asarray(chances) if risk else chances

    for place, (label, (mean, draws)) in enumerate(islice(result.curves.items(), MOST_CURVES)):
        color, ends = SERIES[place % len(SERIES)], equal_tailed(draws, result.prob, 0)
        look: Any = {"weight": 1.7, "dashed": place >= len(SERIES), "label": _name(result, label)}
        marks.append(Band(times, shown(ends), color, alpha=0.16, steps=result.steps))
        marks.append(Line(times, shown(mean), color, steps=result.steps, **look))
        if observed and (curve := result.observed.get(label)) is not None:
            at = np.append(0, curve.times).clip(max=times[-1])
            marks.append(Line(at, shown(curve.at(at)), color, weight=0.6, steps=True))
            counts = np.append(curve.at_risk, 0)[np.searchsorted(curve.times, ticks)]
            table.append((color, [f"{n:,.0f}" for n in counts]))
    notes = [f"Bands are {percent(result.prob)} credible intervals."] if result.uncertain else []
    if table:
        table.insert(0, (INK, ["At risk"]))
        notes.append("Thin steps are the rows' own Kaplan-Meier estimates.")
    if len(result.curves) > MOST_CURVES:
        notes.append(f"These are the first {MOST_CURVES} of {len(result.curves):,} subgroups.")
    x = Axis(result.variable, (0, times[-1]), ticks={time: f"{time:,.10g}" for time in ticks})
    y = Axis("chance of lasting longer", (0, 1.02), percent=True)
    y = Axis("risk by that time", (0, None), percent=True) if risk else y
    title = result.title.replace(" > t", " ≤ t", 1) if risk else result.title
    return Panel(title, " ".join(notes), marks, x, y, table=table)


def _name(result: Survival, label: Any) -> str:
    """Name a subgroup. The label of a range holds its column's name already."""
    pairs = zip(result.by, label if len(result.by) > 1 else (label,), strict=False)
    return ", ".join(
        str(own) if f"{name} " in f"{own} " and own != name else f"{name} = {own}"
        for name, own in pairs
    )
