"""How single columns are spread, and how they differ between groups and between hidden classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Discrete, Label, is_number
from pgmbayes.errors import Advice, PgmBayesError
from pgmbayes.inference.queries import names_in
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.report.findings import associations
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.chart import HEIGHTS, SKY, Axis, Dots, Mark, Panel, Panels, Stairs
from pgmbayes.report.words import percent, state_name

MOST_STATES, BINS, MOST_PROFILED, MARKERS = 6, 20, 30, "osD^v"


def distributions(posterior: Any, names: list[Label]) -> Panels:
    """Draw the shares of each variable's commonest states, or a number's histogram."""
    panels = []
    for name in names:
        variable, column = posterior.schema[name], associations(posterior).rows[name].dropna()
        if is_number(variable) and len(column):
            edges = chart.bulk_edges(values := column.to_numpy(float), BINS)
            marks: list[Mark] = [Stairs(edges, np.histogram(values, edges)[0], SKY)]
            x = Axis(whole=bool((values == values.round()).all()))
            panels.append(Panel(name, "", marks, x, HEIGHTS, height=48))
        elif len(column):
            shares = column.value_counts(normalize=True, sort=False)
            shown = shares.iloc[np.sort(np.argsort(-shares.to_numpy())[:MOST_STATES])]
            note = f"the commonest of {len(shares):,}" if len(shown) < len(shares) else ""
            x = Axis(limits=(0, 1 if shown.max() > 0.25 else None), percent=True)
            marks, rows, height = [chart.bars(shown)], list(shown.index), max(48, 12 * len(shown))
            panels.append(Panel(name, note, marks, x, rows=rows, height=height))
    return Panels(panels, 5)


def strengths(column: Label, found: Mapping[Label, float]) -> Panel:
    """Draw how strongly each variable goes with the groups."""
    names = sorted(found, key=found.__getitem__, reverse=True)
    values = [found[name] for name in names]
    note = "At 0 the groups do not differ. At 1 all the rows of a group have the same value."
    marks, x = [chart.bars(values)], Axis("strength", (0, 1))
    texts = [f"{value:.2f}" for value in values]
    return Panel(f"What goes with {column}", note, marks, x, rows=names, values=texts)


def group_averages(rows: Rows | None, column: Label, name: Label) -> Panel | None:
    """Draw a histogram of the groups' own averages. No bar has fewer than ``FEWEST_ROWS`` groups.

    There is none without the rows, of a censored duration, or of only a few groups.
    """
    if rows is None or name in rows.schema.durations:
        return None
    groups: Any = rows.columns[column] if column in rows.schema else rows.clusters
    if groups is None or not (seen := rows.observed(name) & (groups >= 0)).any():
        return None
    variable: Any = rows.schema[name]
    if is_number(variable):
        values, label = rows.values(name)[seen], f"the mean of {name}"
    else:
        counts = np.bincount(rows.columns[name][seen])
        code = counts.argmin() if len(counts) == 2 else counts.argmax()
        values = rows.columns[name][seen] == code
        label = f"the share in which {name} is {variable.states[code]}"
    sizes = np.bincount(groups[seen], rows.frequencies[seen])
    means = np.bincount(groups[seen], rows.frequencies[seen] * values)[sizes > 0] / sizes[sizes > 0]
    if len(means) < 3 * FEWEST_ROWS:
        return None
    edges = chart.bulk_edges(means, min(len(means) // FEWEST_ROWS, BINS), FEWEST_ROWS / len(means))
    means = means.clip(edges[0], edges[-1])
    edges = chart.merged_edges(edges, means)
    marks = [Stairs(edges, np.histogram(means, edges, density=True)[0], SKY)]
    note = "The end bars also hold those beyond them. Small groups differ more, by chance."
    x = Axis(f"in each group, {label}", percent=not is_number(variable))
    return Panel(f"How {name} differs between the groups", note, marks, x, HEIGHTS, height=90)


def comparison(classes: HiddenClasses) -> Panel:
    """Draw each number of states' marginal likelihood, against the best."""
    logs = classes.comparison["log_marginal_likelihood"]
    places, gaps = np.arange(len(logs)), (logs - logs.max()).to_numpy()
    ticks: Any = dict(enumerate(map(state_name, logs.index)))
    marks = [chart.Line(places, gaps), Dots(places, gaps), Dots([gaps.argmax()], [0], size=9)]
    x = Axis(f"states of {state_name(tuple(classes.states))}", ticks=ticks)
    y = Axis("nats below the best", (min(1.5 * gaps.min(), -10), 2), "asinh")
    note = "A number that lies more than about 3 nats below the best is unlikely."
    return Panel("The marginal likelihood of each number of hidden states", note, marks, x, y)


def profiles(
    posterior: Any,
    *,
    of: Label | None = None,
    variables: Any = None,
    prob: float = 0.94,
) -> Panel:
    """Draw each hidden class's share or mean of each variable, with its interval."""
    schema = posterior.schema
    if of is None and not schema.hidden:
        raise PgmBayesError("This model has no hidden node.", Advice("Name a variable as of=."))
    classes = schema.hidden[0] if of is None else schema[of]
    if is_number(classes):
        raise PgmBayesError(f"Variable {of!r} is a number, and has no classes.")
    names = posterior.dag.succ[classes.name] if variables is None else names_in(schema, variables)
    names = [name for name in names if name != classes.name][:MOST_PROFILED]
    overall = posterior.marginals()
    rows = [_profile(posterior, overall[name], schema[name], classes, prob) for name in names]
    count, sizes = len(classes), overall[classes.name].table["probability"]
    marks: list[Mark] = [chart.Rule(0, (), chart.GREY)]
    for k, state in enumerate(classes.states):
        color, label = chart.SERIES[k % len(chart.SERIES)], f"{state} ({sizes.iloc[k]:.0%} of rows)"
        mean, lower, upper = np.transpose([ends[k] for _, ends in rows]).reshape(3, -1)
        places = np.arange(len(rows)) + 0.6 * ((k + 0.5) / count - 0.5)
        marks.append(chart.whiskers(lower, upper, places, color, 1))
        marks.append(Dots(mean, places, color, marker=MARKERS[k % len(MARKERS)], label=label))
    title, names = f"What sets the classes of {classes.name} apart", [name for name, _ in rows]
    note = f"Right of the line is above average. Lines are {percent(prob)} credible intervals."
    x = Axis("the class less all rows, in standard deviations")
    return Panel(title, note, marks, x, rows=names, height=len(rows) * max(chart.ROW, 6 * count))


def _profile(posterior: Any, overall: Any, variable: Any, classes: Discrete, prob: float) -> tuple:
    """Return a row's label, and each class's estimate and interval on a standard scale.

    A number or a rating is summarised by its mean, and a category by the share of its commonest
    state.
    """
    name, label = variable.name, str(variable.name)
    answers = [posterior.query(name, {classes.name: s}, prob=prob) for s in classes.states]
    if overall.continuous:
        found = np.array([[own.mean, *own.mean_interval] for own in answers])
        return label, (found - overall.mean) / overall.sd
    shares, scores = overall.table["probability"].to_numpy(), np.arange(len(variable), dtype=float)
    if not (variable.ordered or all(isinstance(s, int | float) for s in variable.states)):
        scores = (scores == shares.argmax()).astype(float)
        label = f"{name} = {variable.states[shares.argmax()]}"
    scores -= scores @ shares
    scores /= np.sqrt(scores**2 @ shares) or 1
    draws = np.array([own.draws.to_numpy() @ scores for own in answers])
    ends = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
    return label, np.column_stack([draws.mean(axis=1), *ends])
