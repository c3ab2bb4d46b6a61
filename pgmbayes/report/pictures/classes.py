"""Hidden classes: the choice of their number, and what sets them apart."""

from typing import Any

import numpy as np

from pgmbayes.data.schema import Discrete, Label, is_number
from pgmbayes.errors import Advice, PgmBayesError
from pgmbayes.inference.queries import names_in
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.report.pictures.chart import (
    GREY,
    ROW,
    SERIES,
    Axis,
    Dots,
    Line,
    Mark,
    Panel,
    Rule,
    whiskers,
)
from pgmbayes.report.words import percent, state_name

MOST_PROFILED, MARKERS = 30, "osD^v"


def comparison(classes: HiddenClasses) -> Panel:
    """Draw each number of states' marginal likelihood, against the best."""
    logs = classes.comparison["log_marginal_likelihood"]
    places, gaps = np.arange(len(logs)), (logs - logs.max()).to_numpy()
    ticks: Any = dict(enumerate(map(state_name, logs.index)))
    return Panel(
        "The marginal likelihood of each number of hidden states",
        "A number that lies more than about 3 nats below the best is unlikely.",
        [Line(places, gaps, GREY), Dots(places, gaps, GREY), Dots([gaps.argmax()], [0], size=8)],
        Axis(f"states of {state_name(tuple(classes.states))}", ticks=ticks),
        Axis("nats below the best", (min(1.5 * gaps.min(), -10), 2), "asinh"),
    )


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
    marks: list[Mark] = [Rule(0, (), GREY)]
    for k, state in enumerate(classes.states):
        color, label = SERIES[k % len(SERIES)], f"{state} ({sizes.iloc[k]:.0%} of rows)"
        mean, lower, upper = np.transpose([ends[k] for _, ends in rows]).reshape(3, -1)
        places = np.arange(len(rows)) + 0.6 * ((k + 0.5) / count - 0.5)
        marks.append(whiskers(lower, upper, places, color, 1))
        marks.append(Dots(mean, places, color, marker=MARKERS[k % len(MARKERS)], label=label))
    return Panel(
        f"What sets the classes of {classes.name} apart",
        f"Right of the line is above average. Lines are {percent(prob)} credible intervals.",
        marks,
        Axis("the class less all rows, in standard deviations"),
        rows=[label for label, _ in rows],
        height=len(rows) * max(ROW, 6 * count),
    )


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
