"""Why one row got its class: each attribute's weight of evidence."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pgmbayes.data.frames import as_frame
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.report.pictures.answers import write_values
from pgmbayes.report.pictures.canvas import ROW, Canvas, heading, name_rows
from pgmbayes.report.pictures.palette import GREY, INK, SAND, SKY
from pgmbayes.report.words import number, percent

MOST_ATTRIBUTES = 20


def weight_of_evidence(
    canvas: Canvas,
    posterior: Posterior,
    *,
    row: Any,
    state: Any = None,
    against: Any = None,
    prob: float = 0.94,
) -> Axes:
    """The prior odds, then the attributes with the most weight first, then the rest together."""
    whole = posterior.weight_of_evidence(row, state, against, prob=prob)
    order = 1 + np.argsort(-whole["weight"].abs().to_numpy()[1:], kind="stable")
    table = whole.iloc[[0, *order[:MOST_ATTRIBUTES]]]
    rest, values = whole["weight"].iloc[order[MOST_ATTRIBUTES:]], as_frame(row)
    names = [table.index[0], *(_observed(name, values[name].iloc[0]) for name in table.index[1:])]
    weights = list(table["weight"])
    if len(rest):
        names, weights = [*names, f"({len(rest):,} others)"], [*weights, rest.sum()]
    ax = canvas.axes(56 + ROW * len(names), 560)
    name_rows(ax, names, 200)
    ax.barh(range(len(names)), weights, 0.62, color=[SKY if w >= 0 else SAND for w in weights])
    ax.hlines(range(len(table)), table["lower"], table["upper"], color=INK, linewidth=1)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set_xlabel("change in the log odds (nats)")
    write_values(ax, [f"{weight:+z.2f}".replace("-", "−") for weight in weights])
    note = (
        f"Blue speaks for the first class and amber for the second. Together they make log odds of "
        f"{number(whole['weight'].sum(), 3)}. Lines are {percent(prob)} credible intervals."
    )
    heading(ax, f"Weight of evidence: {whole.columns.name}", note)
    return ax


def _observed(name: object, value: object) -> str:
    return f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"
