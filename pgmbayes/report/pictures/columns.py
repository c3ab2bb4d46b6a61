"""The report's pictures of single columns: how each is spread, and how much groups differ in it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Label, is_number
from pgmbayes.inference.follow_up import end_of
from pgmbayes.report.findings import associations
from pgmbayes.report.pictures import chart
from pgmbayes.report.pictures.chart import HEIGHTS, SKY, Axis, Panel, Panels, Stairs

MOST_STATES, BINS = 6, 20


def distributions(posterior: Any, names: list[Label]) -> Panels:
    """Draw the shares of each variable's commonest states, or a number's histogram."""
    panels = []
    for name in names:
        variable, column = posterior.schema[name], associations(posterior).rows[name].dropna()
        if is_number(variable) and len(column):
            values = column.to_numpy(float)
            ended = (
                values[values <= end_of(variable)] if (values <= end_of(variable)).any() else values
            )
            edges = chart.bulk_edges(ended, BINS)
            marks = [Stairs(edges, np.histogram(ended, edges)[0], SKY)]
            note = "of the cases that end within the follow-up" if len(ended) < len(values) else ""
            x = Axis(whole=bool((ended == ended.round()).all()))
            panels.append(Panel(name, note, marks, x, HEIGHTS, height=48))
        elif len(column):
            shares = column.value_counts(normalize=True, sort=False)
            shown = shares.iloc[np.sort(np.argsort(-shares.to_numpy())[:MOST_STATES])]
            note = f"the commonest of {len(shares):,}" if len(shown) < len(shares) else ""
            x = Axis(limits=(0, 1 if shown.max() > 0.25 else None), percent=True)
            height = max(48, 12 * len(shown))
            panels.append(
                Panel(name, note, [chart.bars(shown)], x, rows=list(shown.index), height=height)
            )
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
        values, label = (
            rows.columns[name][seen] == code,
            f"the share in which {name} is {variable.states[code]}",
        )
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
