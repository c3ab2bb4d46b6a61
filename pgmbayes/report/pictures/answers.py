"""Pictures of answers: distributions, survival, CPDs, findings, weights of evidence, decisions."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.frames import as_frame
from pgmbayes.data.schema import Array, Discrete
from pgmbayes.decisions.choice import Choice
from pgmbayes.decisions.sensitivity import Tornado
from pgmbayes.decisions.strategy import Strategy
from pgmbayes.errors import PgmBayesError
from pgmbayes.families.cpd import CPD
from pgmbayes.inference.answer import Answer
from pgmbayes.inference.summaries import equal_tailed
from pgmbayes.inference.survival import Survival, end_of, round_times
from pgmbayes.report import words
from pgmbayes.report.findings import findings, subject
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.chart import GREY, INK, SKY, Axis, Band, Dots, Line, Mark, Panel, Rule
from pgmbayes.report.words import apart, number, percent, share

MOST_STATES, MOST_ROWS, MOST_ATTRIBUTES, MOST_BARS = 24, 60, 20, 30

MOST_CURVES, TICKS = 2 * len(chart.SERIES), 6

BINS, TIMES = 24, 60
"""The most bins of a number's histogram, and the times at which a duration's curve is taken."""


def answer(result: Answer) -> Panel:
    """Draw each state's probability with its posterior, or a number's density."""
    if result.continuous:
        return _curve(result)
    whole = result.table
    table = words.likeliest(whole.reset_index(drop=True), MOST_STATES)
    texts, notes = [share(value) for value in table["probability"]], []
    marks: list[Mark] = [chart.bars(table["probability"])]
    if result.uncertain:
        marks = [*_ridges(result.draws.to_numpy().T[table.index])]
        marks += chart.intervals(table["probability"], table["lower"], table["upper"])
        ends = zip(texts, table["lower"], table["upper"], strict=True)
        texts = [f"{text} ({share(low)} to {share(high)})" for text, low, high in ends]
        level = percent(result.prob)
        notes.append(f"Each probability with its {level} credible interval and posterior.")
    if len(table) < len(whole):
        notes.append(f"These are the {len(table)} most probable of {len(whole):,} states.")
    right = 1.0 if (largest := table.max(axis=None)) > 0.3 else 1.3 * largest
    x = Axis("probability", (-0.012 * right, 1.012 * right))
    rows = [words.state_name(result.states[n]) for n in table.index]
    height = 30 * len(rows) if result.uncertain and len(rows) <= 8 else 0
    return Panel(result.title, " ".join(notes), marks, x, rows=rows, values=texts, height=height)


def _ridges(draws: Array) -> Iterator[Band]:
    """Yield each row's smoothed histogram, at full height however narrow it is."""
    for row, values in enumerate(draws):
        low, high = np.nanquantile(values, [0.001, 0.999])
        if high - low > 0.004:
            half = np.convolve(np.histogram(values, 60, (low, high))[0], np.hanning(11), "same")
            half *= 0.4 / half.max()
            yield Band(np.linspace(low, high, len(half)), [row - half, row + half], SKY, alpha=0.6)


def _curve(result: Answer) -> Panel:
    values, heights, inside = curve_of(result)
    marks: list[Mark] = [Band(values, [0 * heights, heights], chart.MIST), Line(values, heights)]
    x = Axis(result.variables[0].name, (values[0], values[-1]))
    if result.censored:
        note = "The chance of lasting beyond each time. survival() gives its band."
        return Panel(result.title, note, marks, x, Axis(limits=(0, 1.02)), height=130)
    marks.insert(1, Band(values[inside], [0 * heights[inside], heights[inside]], SKY))
    span, level = " to ".join(apart(*result.interval())), 0.06 * heights.max()
    note = f"A new value falls in the blue part, {span}, {percent(result.prob)} of the time."
    if result.uncertain:
        low, high = result.mean_interval
        marks += [chart.whiskers(low, high, [level], INK), Dots([result.mean], [level], INK)]
        note += f" The dark line is the mean's credible interval, {' to '.join(apart(low, high))}."
    return Panel(result.title, note, marks, x, chart.HEIGHTS, height=130)


def curve_of(result: Answer) -> tuple[Array, Array, Array]:
    """Return a number's values, their heights, and which of them lie in the answer's interval.

    A duration has its chance of lasting, and a number its density. One that is grouped, transformed
    or tied has the corners of a histogram instead, since its density may be a row of spikes.
    """
    variable = result.variables[0]
    if result.censored:
        times = np.linspace(0, end_of(variable), TIMES)
        return times, 1 - result.cdf(times), np.ones(TIMES, bool)
    low, high = result.interval()
    if not isinstance(variable, Discrete) and variable.affine:
        first, last = result.interval(max(result.prob, 0.94))
        around = np.linspace(first - 0.25 * (last - first), last + 0.25 * (last - first), 160)
        values = np.union1d(around, [low, high])
        heights = result.pdf(values)
        areas = np.diff(values) * (heights[1:] + heights[:-1]) / 2
        if np.abs(areas - np.diff(result.cdf(values))).sum() < 0.02:
            return values, heights, (low <= values) & (values <= high)
    first, last = result.interval(max(result.prob, 0.98))
    if last == first:
        first, last = result.interval(1 - 1e-6)
    source = variable.groups if isinstance(variable, Discrete) else variable
    edges = chart.round_edges(first, last, BINS, source is not None and source.whole)
    inside = (edges[1:] >= low) & (edges[:-1] <= high)
    return edges.repeat(2)[1:-1], np.diff(result.cdf(edges)).repeat(2), inside.repeat(2)


def survival(result: Survival, *, observed: bool = True, risk: bool = False) -> Panel:
    """Draw the chance of lasting beyond each time or, with ``risk``, that of the event by then."""
    times, marks, table = result.times, list[Mark](), list[tuple[str, list[str]]]()
    ticks = round_times(times[-1], TICKS)

    def shown(chances: Any) -> Any:
        return 1 - np.asarray(chances) if risk else chances

    for place, (label, (mean, draws)) in enumerate(islice(result.curves.items(), MOST_CURVES)):
        color, ends = chart.SERIES[place % len(chart.SERIES)], equal_tailed(draws, result.prob, 0)
        look: Any = {"weight": 1.7, "dashed": place >= len(chart.SERIES), "steps": result.steps}
        marks.append(Band(times, shown(ends), color, alpha=0.16, steps=result.steps))
        marks.append(Line(times, shown(mean), color, label=_subgroup(result, label), **look))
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


def _subgroup(result: Survival, label: Any) -> str:
    """Name a subgroup. The label of a range holds its column's name already."""
    pairs = zip(result.by, label if len(result.by) > 1 else (label,), strict=False)
    return ", ".join(
        str(own) if f"{name} " in f"{own} " and own != name else f"{name} = {own}"
        for name, own in pairs
    )


def cpd(result: CPD) -> Panel:
    """Draw a table as shaded cells, or each group's intercept with the spread about it."""
    whole, parent_set, title = result.table, result.parent_set, f"P({result.parent_set})"
    if not result.by_configuration:
        values = whole["value"].iloc[:MOST_ROWS]
        marks = chart.intervals(values, values.clip(upper=0), values.clip(lower=0))
        return Panel(title, "Each parameter, in its own units.", marks, rows=list(values.index))
    table, unseen = whole.iloc[:MOST_ROWS, :MOST_ROWS], set(result.unseen)
    names = [words.state_name(own) + (" (unseen)" if own in unseen else "") for own in table.index]
    note = "No row of the data had an unseen configuration: it holds a fallback. " if unseen else ""
    if table.shape != whole.shape:
        sizes = *table.shape, *whole.shape
        note += "These are the first {} by {} cells of {:,} by {:,}.".format(*sizes)
    if isinstance(parent_set.node, Discrete):
        return matrix(title, note, table.set_axis(names))
    centre, sd = table.iloc[:, 0], np.sqrt(table.iloc[:, -1])
    where = ", where its continuous parents are 0" if parent_set.continuous else ""
    note = f"The mean{where}, and one standard deviation to each side. {note}"
    marks = chart.intervals(centre, centre - sd, centre + sd)
    return Panel(title, note, marks, Axis(parent_set.name), rows=names)


def matrix(title: str, note: str, table: pd.DataFrame, *more: Mark) -> Panel:
    """Shade each cell of a table by its probability. Cells that hold NaN stay blank."""
    down, across = (np.arange(size + 1) - 0.5 for size in table.shape)
    marks = [chart.Cells(across, down, values=table.to_numpy()), *more]
    height = len(table) * (24 if max(table.shape) <= 14 else 12.5)
    return Panel(title, note, marks, rows=list(table.index), columns=list(table), height=height)


def strongest(posterior: Any, *, prob: float = 0.94) -> Panel:
    """Draw each finding's two estimates. Those on another scale than the first are left out."""
    if not (found := findings(posterior, prob)):
        raise PgmBayesError("This model has no arc, so no variable goes with another.")
    first, about = found[0], subject(posterior)
    scales = [one.quantity if one.state is None else "a chance" for one in found]
    found = [one for one, scale in zip(found, scales, strict=True) if scale == scales[0]]
    same = all(one.quantity == first.quantity for one in found)
    rows = [group for one in found for group in one.groups[::-1]]
    ends = [(own.mean, own.lower, own.upper) for one in found for own in one.estimates[::-1]]
    means, lows, highs = np.transpose(ends)
    strips = (Rule((), (n - 0.5, n + 1.5), chart.FAINT, alpha=0.6) for n in range(0, len(rows), 4))
    marks = [*strips, *chart.intervals(means, lows, highs)]
    texts = apart(*means) if first.state is None else list(map(words.percentage, means))
    if not same:
        states = [f"{one.outcome} is {one.state}" if about is None else one.state for one in found]
        texts = [f"{text} {states[row // 2]}" for row, text in enumerate(texts)]
    label = first.quantity if same else "the chance of what is named at the right"
    title = "The strongest associations" if about is None else f"What goes with {about}"
    note = f"Each variable is taken by itself. Lines are {percent(prob)} credible intervals."
    x = Axis(label, percent=first.state is not None)
    return Panel(title, note, marks, x, rows=rows, values=texts)


def weight_of_evidence(
    posterior: Any, *, row: Any, state: Any = None, against: Any = None, prob: float = 0.94
) -> Panel:
    """Draw the prior odds, the attributes with the most weight, and then the rest together."""
    whole = posterior.weight_of_evidence(row, state, against, prob=prob)
    order = 1 + np.argsort(-whole["weight"].abs().to_numpy()[1:], kind="stable")
    table = whole.iloc[[0, *order[:MOST_ATTRIBUTES]]]
    rest, values = whole["weight"].iloc[order[MOST_ATTRIBUTES:]], as_frame(row)
    names = [table.index[0], *(_observed(name, values[name].iloc[0]) for name in table.index[1:])]
    weights = table["weight"].to_numpy()
    if len(rest):
        names, weights = [*names, f"({len(rest):,} others)"], np.append(weights, rest.sum())
    marks = [
        chart.bars(np.where(weights >= 0, weights, np.nan), SKY),
        chart.bars(np.where(weights < 0, weights, np.nan), chart.SAND),
        chart.whiskers(table["lower"], table["upper"], color=INK, weight=1),
        Rule(0, (), GREY),
    ]
    note = (
        f"Blue speaks for the first class and amber for the second. Together they make log odds of "
        f"{number(whole['weight'].sum(), 3)}. Lines are {percent(prob)} credible intervals."
    )
    texts = [f"{weight:+z.2f}".replace("-", "−") for weight in weights]
    title, x = f"Weight of evidence: {whole.columns.name}", Axis("change in the log odds (nats)")
    return Panel(title, note, marks, x, rows=names, values=texts)


def _observed(name: object, value: object) -> str:
    return f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"


def tornado(result: Tornado) -> Panel:
    """Draw a bar from the baseline to the result at each end of each probability's range."""
    table, baseline = result.table.head(MOST_BARS), result.baseline
    marks: list[Mark] = [
        chart.bars(table[f"at_{end}"], color, baseline, f"at its {end} end")
        for end, color in (("low", chart.SAND), ("high", SKY))
        if len(table)
    ]
    marks.append(Rule(baseline, (), INK))
    ends = np.r_[table["at_low"], table["at_high"], baseline]
    if result.threshold is not None and ends.min() - np.ptp(ends) <= result.threshold:
        marks.append(Rule(result.threshold, (), chart.RED, dashed=True, label="the choice changes"))
    texts = [" to ".join(apart(*pair)) for pair in zip(table["low"], table["high"], strict=True)]
    note = f"{result.ranges} The range is on the right. The line is at {number(baseline, 3)}."
    rows = list(table.index) or ["(no probability moves it)"]
    return Panel(result.title, note, marks, rows=rows, values=texts)


def choice(result: Choice) -> Panel:
    """Draw each action's expected utility with its interval, from the best down."""
    table = result.table.sort_values("expected_utility", ascending=False, kind="stable")
    table, note = table.head(MOST_BARS), f"Under {result.answer.title}."
    values = table["expected_utility"].to_numpy()
    best = Dots(values[:1], [0], chart.BLUE, size=7)
    marks: list[Mark] = [Dots(values, range(len(values)), GREY), best]
    texts = list(map(number, values))
    if result.answer.uncertain:
        marks.insert(0, chart.whiskers(table["lower"], table["upper"], color=GREY))
        pairs = zip(texts, table["probability_best"], strict=True)
        texts = [f"{text} ({share(chance, 2)})" for text, chance in pairs]
        note += (
            f" Lines are {percent(result.answer.prob)} credible intervals. In brackets is the "
            "probability that the action is the best."
        )
    title, x = f"Best action: {result.best}", Axis("expected utility")
    return Panel(title, note, marks, x, rows=list(table.index), values=texts)


def policy(result: Strategy) -> Panel:
    """Draw the lead of the best action over the next, for each decision in each situation."""
    names, leads, actions = [], [], []
    for decision, table in result.tables.items():
        chosen = result.policy[decision]
        for place, (situation, values) in enumerate(table.head(MOST_BARS).iterrows()):
            states = situation if table.index.nlevels > 1 else [situation]
            pairs = zip(table.index.names, states, strict=True)
            given = ", ".join(f"{name} is {state}" for name, state in pairs if name is not None)
            names.append(f"{decision}, if {given}" if given else str(decision))
            leads.append(np.ptp(np.sort(values[np.isfinite(values)])[-2:]))
            actions.append(str(chosen.iloc[place] if given else chosen))
    note = "The best action is on the right. A short bar is a close call."
    if more := sum(map(len, result.tables.values())) - len(names):
        note += f" {more:,} more situations are not shown."
    title = f"Best policy: expected utility {number(float(result.expected_utility))}"
    x = Axis("lead in expected utility over the next best action", (0, None))
    rows = names or ["(every decision is given)"]
    return Panel(title, note, [chart.bars(leads)], x, rows=rows, values=actions)
