"""What a posterior has found: the variables that go most with the target, and in which direction.

The pages have one measure of strength, the correlation ratio: the square root of the share of an
outcome's variance that another variable explains by itself. It runs from 0 to 1, and for a straight
line it is the size of the correlation. Rows simulated from the mean network give the strengths and
choose the two groups to compare. The figures and intervals then come from the posterior itself.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.schema import Array, Label, Schema, Variable
from pgmbayes.data.timeline import FIRST
from pgmbayes.inference import queries
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.events import Range
from pgmbayes.inference.evidence import code_evidence
from pgmbayes.inference.summaries import equal_tailed
from pgmbayes.inference.survival import followed_to, round_times
from pgmbayes.report.words import apart, interval, number, percent, percentage, plain_name

MOST_FINDINGS, MOST_STATES = 6, 10
SIMULATED_CELLS, FEWEST_SIMULATED, MOST_SIMULATED = 200_000, 4_000, 20_000

SMALLEST_GROUP = 0.03
"""A rarer state is not compared, as the extremes of many rare states are mostly noise."""

TAIL = 0.005
"""A number's tails are cut at this share, so that no single simulated row decides a strength."""

SURENESS = ((0.995, "almost certain"), (0.97, "very probable"), (0.85, "probable"), (0, "unclear"))


@dataclass(frozen=True, eq=False)
class Finding:
    """An outcome's probability of ``state``, or its mean, in two groups of another variable."""

    outcome: Label
    state: Label | None
    variable: Label
    strength: float
    choices: tuple[Any, ...]
    """All the variable's common groups in their order, as ``given`` takes them."""
    events: tuple[Any, Any]
    """The two of them that are compared. The one with the lower estimate comes first."""
    groups: tuple[str, str]
    estimates: tuple[Estimate, Estimate]

    @property
    def quantity(self) -> str:
        if self.state is None:
            return f"the mean of {self.outcome}"
        return f"the chance that {self.outcome} is {self.state}"

    @property
    def is_clear(self) -> bool:
        """Whether the direction is at least very probable."""
        return bool(np.mean(self.estimates[1].draws > self.estimates[0].draws) >= SURENESS[1][0])

    @property
    def sentence(self) -> str:
        low, high = self.estimates
        draws = high.draws - low.draws
        sureness = next(word for least, word in SURENESS if np.mean(draws > 0) >= least)
        gap = (high.mean - low.mean, *map(float, equal_tailed(draws, low.prob)))
        if self.state is None:
            shown, (size, lower, upper) = apart(high.mean, low.mean), apart(*gap)
            start, other = f"The mean of {self.outcome} is {shown[0]}", shown[1]
        else:
            shown = [percentage(own.mean) for own in (high, low)]
            size, lower, upper = (number(100 * x, 2 if abs(x) >= 0.01 else 1) for x in gap)
            size += " points"
            start = f"{self.outcome} is {self.state} in {shown[0]} of cases"
            other = f"in {shown[1]}"
        return (
            f"{start} where {self.groups[1]}, and {other} where {self.groups[0]}. The difference "
            f"is {size} ({percent(low.prob)} interval {lower} to {upper}), and its direction is "
            f"{sureness}."
        )


class Contrast(NamedTuple):
    """The groups of a variable that are common enough to compare, and the outcome in each."""

    events: list[Any]
    states: list[Any]
    means: Array
    """``(states, groups)``: the share of each state, or a number's mean as the only state."""
    explained: Array
    """For each state, the variance that lies between the groups."""


@dataclass(frozen=True, eq=False)
class Associations:
    """Rows simulated from a mean network, and how strongly their columns go with each other.

    As an outcome, a censored duration is taken as whether it has ended by its ``horizons`` time.
    """

    schema: Schema
    rows: pd.DataFrame
    horizons: dict[Label, float]
    found: dict[Any, list[Finding]] = field(default_factory=dict)

    def strength(self, variable: Label, outcome: Label) -> float:
        """Return the correlation ratio, with a number that explains cut into about its tenths."""
        groups, _, _, values = self._paired(variable, outcome, 10)
        counts = np.bincount(groups)
        if (used := np.count_nonzero(counts)) < 2 or not (total := values.var(axis=1).sum()) > 0:
            return 0.0
        share = _between(groups, values, np.flatnonzero(counts))[1].sum() / total
        by_chance = (used - 1) / len(groups)
        return float(np.sqrt(np.clip((share - by_chance) / (1 - by_chance), 0, 1)))

    def contrast(self, variable: Label, outcome: Label, least: float) -> Contrast | None:
        """Compare states, or about a number's thirds, that have the share ``least`` of the rows."""
        groups, events, states, values = self._paired(variable, outcome, 3)
        fewest = max(min(SMALLEST_GROUP, 1 / len(events)) * len(groups), least * len(self.rows), 1)
        common = np.flatnonzero(np.bincount(groups) >= fewest)
        if len(common) < 2 or not values.var(axis=1).sum() > 0:
            return None
        return Contrast([events[n] for n in common], states, *_between(groups, values, common))

    def _paired(
        self, variable: Label, outcome: Label, parts: int
    ) -> tuple[Array, list[Any], list[Any], Array]:
        """Return the rows' groups, the groups' events, the outcome's states and their indicators.

        A cell is empty where its column does not apply, and such a row is left out.
        """
        given, column = self.rows[variable], self.rows[outcome]
        both = given.notna().to_numpy() & column.notna().to_numpy()
        if not both.any():
            return np.zeros(0, int), [None], [None], np.zeros((1, 0))
        groups, events = _groups(given[both], parts)
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, states = column.cat.codes.to_numpy()[both], list(column.cat.categories)
            counts = np.bincount(codes, minlength=len(states))
            frequent = np.argsort(-counts, kind="stable")[:MOST_STATES]
            # Of two states either would do, and the rarer is usually the one of interest.
            frequent = frequent[1:] if len(states) == 2 else frequent
            return groups, events, [states[n] for n in frequent], codes == frequent[:, None]
        values = column.to_numpy(float)[both]
        if outcome in self.horizons:
            horizon = self.horizons[outcome]
            return groups, events, [Range(high=horizon)], values[None] <= horizon
        return groups, events, [None], values.clip(*np.quantile(values, [TAIL, 1 - TAIL]))[None]


_ASSOCIATIONS = WeakKeyDictionary[Any, Associations]()


def associations(posterior: Any) -> Associations:
    """Return a posterior's associations. They are kept, as the report and explorer both ask."""
    if posterior not in _ASSOCIATIONS:
        schema = posterior.schema
        size = int(np.clip(SIMULATED_CELLS // len(schema), FEWEST_SIMULATED, MOST_SIMULATED))
        rows = posterior._at_means().simulate(size, seed=0)
        horizons = {name: _horizon(rows[name], schema[name]) for name in schema.durations}
        _ASSOCIATIONS[posterior] = Associations(schema, rows, horizons)
    return _ASSOCIATIONS[posterior]


def subject(posterior: Any) -> Label | None:
    """Return what the findings are about: the target, or else the only censored duration."""
    durations = list(posterior.schema.durations)
    return durations[0] if posterior.target is None and len(durations) == 1 else posterior.target


def findings(posterior: Any, prob: float = 0.94, target: Label | None = None) -> list[Finding]:
    """Return the strongest associations with the target or, without one, along the arcs."""
    target, simulated = subject(posterior) if target is None else target, associations(posterior)
    if (target, prob) in simulated.found:
        return simulated.found[target, prob]
    record, chosen = posterior.record, list[tuple[Label, Label, float, Contrast]]()
    least = FEWEST_ROWS / record.size if record.size and not record.elicited else 0.0
    strengths = {pair: simulated.strength(*pair) for pair in _pairs(posterior, target)}
    for pair in sorted(strengths, key=strengths.__getitem__, reverse=True):
        if len(chosen) < MOST_FINDINGS and (contrast := simulated.contrast(*pair, least)):
            chosen.append((*pair, strengths[pair], contrast))
    ensemble, found = replace(posterior._ensemble, rows=None), list[Finding]()
    for variable, outcome, strength, (choices, states, means, explained) in chosen:
        # The first finding's state serves for the others, unless another says much more.
        usual = [bool(found) and state == found[0].state for state in states]
        best = np.argmax(explained * np.where(usual, 3, 1))
        state, events = states[best], [choices[means[best].argmin()], choices[means[best].argmax()]]
        if events[0] is events[1]:
            continue
        both = [(_estimate(ensemble, outcome, state, {variable: e}, prob), e) for e in events]
        (low, first), (high, second) = sorted(both, key=lambda pair: pair[0].mean)
        name = plain_name(posterior.schema, variable)
        words = f"{name} is {group_name(first)}", f"{name} is {group_name(second)}"
        state = group_name(state) if isinstance(state, Range) else state
        compared = tuple(choices), (first, second), words, (low, high)
        found.append(Finding(outcome, state, variable, strength, *compared))
    return simulated.found.setdefault((target, prob), found)


def overall(posterior: Any, prob: float = 0.94) -> str:
    """Return a sentence with the figure that the findings compare, over all cases."""
    if (target := subject(posterior)) is None or not (found := findings(posterior, prob)):
        return ""
    horizon, state = associations(posterior).horizons.get(target), found[0].state
    asked = state if horizon is None else Range(high=horizon)
    own = _estimate(replace(posterior._ensemble, rows=None), target, asked, {}, prob)
    figure = interval(own.mean, own.lower, own.upper, prob, shares=state is not None)
    return f"Overall, {found[0].quantity} is {figure}."


def group_name(event: Any) -> str:
    """Name a state, or a range of a number, so that it follows "is"."""
    if not isinstance(event, Range):
        return str(event)
    if np.isinf(event.low):
        return f"at most {event.high:,.10g}".replace("-", "−")
    upper = "" if np.isinf(event.high) else f" and at most {event.high:,.10g}"
    return f"above {event.low:,.10g}{upper}".replace("-", "−")


def _pairs(posterior: Any, target: Label | None) -> list[tuple[Label, Label]]:
    """Return each variable that a finding may be about, with its outcome.

    A duration is only an outcome. Clusters, and the mark of a first window, are neither.
    """
    schema, timeline = posterior.schema, posterior.schema.timeline
    pairs = list(posterior.dag.edges) if target is None else [(name, target) for name in schema]
    barred = {target, *schema.durations, *(v.name for v in schema.discrete if v.new_state)}
    if timeline is not None:
        barred.add(FIRST)
        pairs = [(a, b) for a, b in pairs if timeline.changing([b]) or b == target]
    return [(variable, outcome) for variable, outcome in pairs if variable not in barred]


def _horizon(times: pd.Series, variable: Variable) -> float:
    """Return a round time by which most of the events within the follow-up have happened."""
    choices = round_times(end := followed_to(variable), 10)[1:]
    return float(choices[np.abs(choices - times[times < end].quantile(0.7)).argmin()])


def _groups(column: pd.Series, parts: int) -> tuple[Array, list[Any]]:
    """Return each row's group and each group's event: the states, or parts with round ends."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), list(column.cat.categories)
    values = column.to_numpy(float)
    cuts = np.quantile(values, np.arange(1, parts) / parts, method="lower")
    digits = 1 - int(np.floor(np.log10(np.ptp(cuts) or values.std() or 1)))
    cuts = np.unique(np.round(cuts, digits) + 0.0)
    ends = [-np.inf, *cuts.tolist(), np.inf]
    return np.searchsorted(cuts, values), list(map(Range, ends[:-1], ends[1:]))


def _between(groups: Array, values: Array, chosen: Array) -> tuple[Array, Array]:
    """Return the chosen groups' means of ``(states, rows)``, and the variance between them."""
    counts = np.bincount(groups)[chosen]
    means = np.array([np.bincount(groups, own)[chosen] / counts for own in values])
    return means, (means - values.mean(axis=1, keepdims=True)) ** 2 @ counts / len(groups)


def _estimate(ensemble: Any, outcome: Label, state: Any, given: dict, prob: float) -> Estimate:
    evidence = code_evidence(ensemble.schema, given)
    if state is None:
        return queries.expectation(ensemble, outcome, evidence, prob=prob)
    return queries.probability(ensemble, {outcome: state}, evidence, prob=prob)
