"""What a posterior has found: the variables that go most with the target, and in which direction.

The pages have one measure of strength, the correlation ratio: the square root of the share of an
outcome's variance that another variable explains by itself. It runs from 0 to 1, and for a straight
line it is the size of the correlation. Rows simulated from the mean network give the strengths and
choose the two groups to compare. The figures and intervals then come from the posterior itself.
"""

from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.schema import Array, Label, Variable
from pgmbayes.data.timeline import FIRST
from pgmbayes.inference import queries
from pgmbayes.inference.engines.within import answers_within
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.events import Range
from pgmbayes.inference.evidence import Evidence, code_event, code_evidence
from pgmbayes.inference.routes import is_exact
from pgmbayes.inference.source import Ask
from pgmbayes.inference.summaries import equal_tailed
from pgmbayes.inference.survival import followed_to, round_times
from pgmbayes.report.words import apart, counted, number, percent, percentage, plain_name

MOST_FINDINGS, MOST_STATES = 6, 10
SIMULATED_CELLS, FEWEST_SIMULATED, MOST_SIMULATED = 200_000, 4_000, 20_000

SMALLEST_GROUP = 0.03
"""A rarer state is not compared, as the extremes of many rare states are mostly noise."""

TAIL = 0.005
"""A number's tails are cut at this share, so that no single simulated row decides a strength."""

LONGEST_COUNT = 1000
"""Whole numbers that span more are named as measurements: "above 4,500", not "4,501 or more"."""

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
    overall: Estimate | None
    """If there is a target: the first finding's quantity over all cases."""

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


@dataclass(frozen=True, eq=False)
class Associations:
    """Rows simulated from a mean network, and how strongly their columns go with each other.

    As an outcome, a censored duration is taken as whether it has ended by its ``horizons`` time.
    """

    rows: pd.DataFrame
    horizons: dict[Label, float]
    found: dict[Any, list[Finding]] = field(default_factory=dict)

    def strength(self, variable: Label, outcome: Label) -> float:
        """Return the correlation ratio, with a number that explains cut into about its tenths."""
        groups, _, _, values = self._paired(variable, outcome, 10)
        counts = np.bincount(groups)
        if (used := np.count_nonzero(counts)) < 2 or not (total := values.var(axis=1).sum()) > 0:
            return 0.0
        share = (_gaps(groups, values, np.flatnonzero(counts)) ** 2).sum() / total
        by_chance = (used - 1) / len(groups)
        return float(np.sqrt(np.clip((share - by_chance) / (1 - by_chance), 0, 1)))

    def contrast(self, variable: Label, outcome: Label, least: float, usual: Any) -> Any:
        """Return the outcome's state, the variable's groups and two to compare, or else None.

        The groups are states, or about a number's thirds, that have the share ``least`` of the
        rows. The two add most to the strength, from below and from above. The ``usual`` state is
        taken unless another differs much more.
        """
        groups, events, states, values = self._paired(variable, outcome, 3)
        fewest = max(min(SMALLEST_GROUP, 1 / len(events)) * len(groups), least * len(self.rows), 1)
        if len(common := np.flatnonzero(np.bincount(groups) >= fewest)) < 2:
            return None
        gaps, choices = _gaps(groups, values, common), tuple(events[n] for n in common)
        best = np.argmax((gaps**2).sum(axis=1) * [3 if own == usual else 1 for own in states])
        low, high = gaps[best].argmin(), gaps[best].argmax()
        return (states[best], choices, (choices[low], choices[high])) if low != high else None

    def group_name(self, variable: Label, event: Any) -> str:
        """Name a state, or a range of a number, so that it follows "is"."""
        if not isinstance(event, Range):
            return str(event)
        values = self.rows[variable].dropna().to_numpy(float)
        whole = np.ptp(values) <= LONGEST_COUNT and np.abs(values - values.round()).max() < 1e-6
        low, high = _exactly(event.low + whole), _exactly(event.high)
        if values.min() > event.high - 1e-9 or (whole and low == high):
            return high
        if np.isinf(event.low):
            return f"at most {high}"
        if np.isinf(event.high):
            return f"{low} or more" if whole else f"above {low}"
        return f"{low} to {high}" if whole else f"above {low} and at most {high}"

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
        _ASSOCIATIONS[posterior] = Associations(rows, horizons)
    return _ASSOCIATIONS[posterior]


def subject(posterior: Any) -> Label | None:
    """Return what the findings are about: the target, or else the only censored duration."""
    durations = list(posterior.schema.durations)
    return durations[0] if posterior.target is None and len(durations) == 1 else posterior.target


def heading(posterior: Any) -> tuple[str, str]:
    """Return the title of a posterior's pages, and a line about its size."""
    about, timeline = subject(posterior), posterior.schema.timeline
    names = [name for name in posterior.schema if not (timeline and timeline.is_past(name))]
    rows = counted(getattr(timeline, "learned", 0) or posterior.record.size, "row")
    title = "How the variables go together" if about is None else f"What goes with {about}"
    return title, f"A Bayesian network of {counted(len(names), 'variable')}, from {rows}."


def findings(posterior: Any, prob: float = 0.94, target: Label | None = None) -> list[Finding]:
    """Return the strongest associations with the target or, without one, along the arcs."""
    target, simulated = subject(posterior) if target is None else target, associations(posterior)
    if (target, prob) in simulated.found:
        return simulated.found[target, prob]
    record, chosen, asked = posterior.record, list[Any](), list[Any]()
    least = FEWEST_ROWS / record.size if record.size and not record.elicited else 0.0
    strengths = {pair: simulated.strength(*pair) for pair in _pairs(posterior, target)}
    for pair in sorted(strengths, key=strengths.__getitem__, reverse=True):
        usual = asked[0][1] if asked else None
        if len(chosen) < MOST_FINDINGS and (own := simulated.contrast(*pair, least, usual)):
            chosen.append((*pair, *own))
            asked += [(pair[1], own[0], {pair[0]: event}) for event in own[2]]
    whole: list[Any] = [(*asked[0][:2], {})] if asked and target is not None else []
    estimates, found = _estimates(posterior, asked + whole, prob), []
    overall = estimates.pop() if whole else None
    for variable, outcome, state, choices, events in chosen:
        both, name = (estimates.pop(0), estimates.pop(0)), plain_name(posterior.schema, variable)
        if both[0].mean > both[1].mean:
            both, events = both[::-1], events[::-1]
        first, second = (f"{name} is {simulated.group_name(variable, own)}" for own in events)
        state = f"at most {_exactly(state.high)}" if isinstance(state, Range) else state
        compared = strengths[variable, outcome], choices, events, (first, second), both, overall
        found.append(Finding(outcome, state, variable, *compared))
    return simulated.found.setdefault((target, prob), found)


def _exactly(value: float) -> str:
    return f"{value:,.10g}".replace("-", "−")


def _pairs(posterior: Any, target: Label | None) -> list[tuple[Label, Label]]:
    """Return each variable that a finding may be about, with its outcome.

    A duration is only an outcome. Clusters, and the mark of a first window, are neither.
    """
    schema, timeline = posterior.schema, posterior.schema.timeline
    pairs = list(posterior.dag.edges) if target is None else [(name, target) for name in schema]
    barred = {target, FIRST, *schema.durations, *(v.name for v in schema.discrete if v.new_state)}
    if timeline is not None:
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


def _gaps(groups: Array, values: Array, chosen: Array) -> Array:
    """Return each group's mean of ``(states, rows)`` less that of all, times the root of its share.

    Their squares add up to the variance between the groups.
    """
    sums = [np.bincount(groups, own - own.mean())[chosen] for own in values]
    return sums / np.sqrt(np.bincount(groups)[chosen] * len(groups))


def _estimates(posterior: Any, questions: list[Any], prob: float) -> list[Estimate]:
    """For each outcome, state and evidence, return the state's chance or, without one, the mean.

    The questions of an analysis share their particles, if they are simulated.
    """
    ensemble, schema, found = replace(posterior._ensemble, rows=None), posterior.schema, []
    source, shared = ensemble.members[0][0], list[Any]([None] * len(questions))
    names = tuple(dict.fromkeys(name for own, _, given in questions for name in (own, *given)))
    shares = posterior.record.adaptive and not (schema.skips or schema.durations or ensemble.misfit)
    are_states = set(names) <= set(source.graph.sizes)
    if shares and names and not (are_states and is_exact(source, Evidence(), names)):
        groups = [code_event(schema, given) if given else Evidence() for *_, given in questions]
        asks = {
            (name, own): Ask((name,), None if own is None else code_event(schema, {name: own}))
            for name, own, _ in questions
        }
        shared = list(answers_within(source, [asks[own[:2]] for own in questions], groups))
    for (outcome, state, given), own in zip(questions, shared, strict=True):
        evidence = code_evidence(schema, given)
        if own is not None:
            mean = own.predictive.mean if state is None else own.predictive[0]
            found.append(Estimate(float(mean), own.drawing()[0], prob, accuracy=own.accuracy))
        elif state is None:
            found.append(queries.expectation(ensemble, outcome, evidence, prob=prob))
        else:
            found.append(queries.probability(ensemble, {outcome: state}, evidence, prob=prob))
    return found
