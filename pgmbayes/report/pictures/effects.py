"""Pictures of an effect: a forest plot, a dose-response curve, and the overlap of the rows."""

from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from pgmbayes.data.rounding import FEWEST_ROWS, round_range
from pgmbayes.effects import result as wording
from pgmbayes.effects.result import Effect
from pgmbayes.errors import PgmBayesError, require_choice
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.summaries import equal_tailed
from pgmbayes.report.pictures import answers, chart
from pgmbayes.report.pictures.chart import INK, SERIES, Axis, Band, Dots, Line, Mark, Panel, Rule

MOST_BINS, MOST_DOSES = 40, 3
"""The most bins of a histogram, and the most doses whose survival curves are drawn."""


def effect(result: Effect, measure: str | None = None, title: Any = None) -> Panel:
    """Draw a number's dose-response curve, a duration's survival curves, or a forest plot."""
    if measure is None and result.curves is not None and not result.subgroups:
        return survival(result, title=title)
    if measure is not None:
        require_choice("measure", measure, result.measures)
    if result.is_curve and len(result.subgroups) <= len(SERIES):
        return _dose_response(result, measure, title)
    measure, first, rows = measure or "difference", result.values[0], {}
    others = result.values[-1:] if result.is_curve else result.values[1:]
    for label, part in {"all": result, **result.subgroups}.items():
        for value in others:
            name = f"{result.exposure} = {value}"
            if result.subgroups:
                name = label if len(others) == 1 else f"{label}: {value}"
            rows[name] = part is result, part.contrast(value, first, measure)
    against = f"= {others[0]} against" if len(others) == 1 else "against"
    x = _measured(measure, f", {result.exposure} {against} {first}")
    tests = result.interactions[measure].items()
    notes = "".join(f" Interaction with {name}: {wording.p_value(p)}." for name, p in tests)
    panel = _forest(rows, x, wording.places(result, measure), Rule(_neutral(measure), (), INK))
    return _headed(panel, result, title, f"Lines are {wording.interval(result)}s.{notes}")


def means(result: Effect, title: Any = None) -> Panel:
    """Draw the outcome's mean or probability under each value."""
    if result.is_curve:
        return _dose_response(result, None, title)
    rows = {}
    for label, part in {"all": result, **result.subgroups}.items():
        for value in result.values:
            name = f"{label}: " if result.subgroups else ""
            rows[f"{name}{result.exposure} = {value}"] = part is result, part.under(value)
    panel = _forest(rows, Axis(wording.quantity(result)), wording.places(result))
    return _headed(panel, result, title, f"Lines are {wording.interval(result)}s.")


def survival(
    result: Effect,
    measure: str | None = None,
    title: Any = None,
    observed: bool = True,
    risk: bool = False,
) -> Panel:
    """Draw the adjusted curve under each value, or else a contrast of them at each time."""
    found, values = result.survival, list(result.values)
    if result.is_curve:
        values = [values[place] for place in np.linspace(0, len(values) - 1, MOST_DOSES, dtype=int)]
    where = f", where {result.population}" if result.population else ""
    title = f"Effect of {result.exposure} on {found.variable}{where}" if title is None else title
    note = f"A band is the {wording.interval(result)} at each time."
    if measure is None:
        found = replace(found, curves={value: found.curves[value] for value in values})
        if observed and found.observed:
            note += " Thin steps are the unadjusted Kaplan-Meier estimates."
        return _headed(answers.survival(found, observed=observed, risk=risk), result, title, note)
    require_choice("measure", measure, list(wording.MEASURES)[:2])
    shown = found.times >= (min(result.over_time) if measure == "ratio" else 0)
    parts = {v: [(1 - a if risk else a)[..., shown] for a in found.curves[v]] for v in values}
    first, times, marks = parts.pop(values[0]), found.times[shown], list[Mark]()
    for (value, part), color in zip(parts.items(), cycle(SERIES), strict=False):
        mean, draws = map(wording.MEASURES[measure], part, first)
        marks.append(Band(times, equal_tailed(draws, result.prob, 0), color, alpha=0.16))
        marks.append(Line(times, mean, color, weight=1.7, label=f"{result.exposure} = {value}"))
    marks.append(Rule((), _neutral(measure), INK))
    y = _measured(measure, f" in {'risk' if risk else 'survival'}, against {values[0]}")
    panel = Panel("", "", marks, Axis(found.variable, (0, times[-1])), y)
    return _headed(panel, result, title, note)


def overlap(result: Effect, title: Any = None) -> Panel:
    """Draw the propensity scores of the first and last state, or each dose against the expected."""
    if (found := result.overlap) is None:
        raise PgmBayesError("This effect has no propensity scores. They come with confounders.")
    name, marks = result.exposure, list[Mark]()
    if found.is_dose:
        bins = int(np.clip(len(found.score) ** 0.5, 4, MOST_BINS))
        tail = min(FEWEST_ROWS / len(found.score), 0.1)
        across, up = (chart.bulk_edges(own, bins, tail) for own in (found.score, found.exposure))
        rows = np.histogram2d(found.score, found.exposure, (across, up))[0].T
        shown, most = np.where(rows < FEWEST_ROWS, np.nan, rows), max(rows.max(), 10)
        marks.append(chart.Cells(across, up, values=shown, limits=(-most / 3, most)))
        marks += [Rule((), end(result.values), chart.AMBER) for end in (min, max)]
        x, y = Axis(f"{name} that the confounders lead one to expect"), Axis(name)
        note = "The rows overlap where they fill the space between the lines, the compared ends."
        note += f" A shaded cell has {FEWEST_ROWS} rows or more."
    else:
        top = min(1, round_range(0, float(found.score.max()))[1])
        for place, sign, color in ((len(result.values) - 1, 1, chart.SKY), (0, -1, chart.SAND)):
            own, label = found.exposure == place, f"{name} = {result.values[place]}"
            scores, weights = found.score[own], found.weights[own]
            edges = chart.merged_edges(np.linspace(0, top, MOST_BINS + 1), scores)
            heights = np.histogram(scores, edges, density=True, weights=weights)[0]
            marks.append(chart.Stairs(edges, sign * heights, color, label=label))
        marks.append(Rule((), 0, INK))
        x = Axis(f"probability of {name} = {result.values[-1]}, given the confounders", (0, top))
        y = Axis("share of each group", ticks={})
        note = "The groups overlap where both have rows. Elsewhere the effect is extrapolated."
    heading = ("", "") if title is False else (title or f"Overlap of the rows in {name}", note)
    return Panel(*heading, marks, x, y)


def _forest(rows: dict[str, tuple[bool, Estimate]], x: Axis, digits: int, *more: Mark) -> Panel:
    """Draw each estimate with its interval. Those of all rows are blue diamonds."""
    marks = list(more)
    for place, (whole, found) in enumerate(rows.values()):
        color, marker = (chart.BLUE, "D") if whole else (chart.GREY, "o")
        marks.append(chart.whiskers(found.lower, found.upper, [place], color))
        marks.append(Dots([found.mean], [place], color, marker=marker, size=5.5))
    texts = [wording.figures(found, digits).replace("-", "−") for _, found in rows.values()]
    return Panel("", "", marks, x, rows=list(rows), values=texts, height=21 * len(rows) + 10)


def _dose_response(result: Effect, measure: str | None, title: Any) -> Panel:
    parts = dict(result.subgroups) or {"": result}
    if len(parts) > len(SERIES):
        raise PgmBayesError(
            f"A picture holds {len(SERIES)} curves, and there are {len(parts)} subgroups. Draw one "
            f"at a time, as in subgroups[{next(iter(parts))!r}].plot()."
        )
    prefix, marks = f"{measure}_" if measure else "", list[Mark]()
    for (label, part), color in zip(parts.items(), SERIES, strict=False):
        table = part.table.sort_index()
        ends, centre = (table[f"{prefix}lower"], table[f"{prefix}upper"]), table[measure or "mean"]
        marks.append(Band(table.index, ends, color, alpha=0.18))
        marks.append(Line(table.index, centre, color, weight=1.8, label=label))
        if result.observed is not None:
            marks.append(Dots(table.index, centre, color, size=4))
    x = Axis(result.exposure, whole=all(float(value).is_integer() for value in result.values))
    y = Axis(wording.quantity(result))
    if measure:
        y = _measured(measure, f", against {result.values[0]}")
        marks.append(Rule((), _neutral(measure), INK))
    note = f"A band is the {wording.interval(result)} at each value."
    return _headed(Panel("", "", marks, x, y), result, title, note)


def _neutral(measure: str) -> float:
    """Return the value that a measure has where there is no effect."""
    return 0.0 if measure == "difference" else 1.0


def _measured(measure: str, words: str) -> Axis:
    """Return the axis of a measure. Ratios are on a log scale."""
    return Axis(measure.replace("_", " ") + words, scale="log" if _neutral(measure) else "linear")


def _headed(panel: Panel, result: Effect, title: Any, note: str) -> Panel:
    if title is False:
        return replace(panel, title="", note="")
    note = f"{wording.adjustment(result)}. {note}"
    return replace(panel, title=title or wording.title(result), note=note)
