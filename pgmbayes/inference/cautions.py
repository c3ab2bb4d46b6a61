"""A subgroup's own figure from its rows, and warnings of answers that the rows do not bear out."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
import scipy

from pgmbayes.data.cells import count_rows
from pgmbayes.data.censoring import KaplanMeier
from pgmbayes.data.coding import far_outside
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.skips import skipped
from pgmbayes.data.statistics.clustered import design_effect, state_features
from pgmbayes.data.statistics.sufficient import Counts, effective, ratio
from pgmbayes.errors import Advice, DataError, TooLarge, listing, warn
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.events import Range, groups_of, state_values
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.planning.graph import (
    Graph,
    cutset_for,
    focused,
    general_cells,
    needed_nodes,
)
from pgmbayes.inference.planning.plan import Engine
from pgmbayes.inference.question import Question
from pgmbayes.inference.source import Source
from pgmbayes.inference.summaries import figure, figures

SURPRISE = 1e-4
"""An answer plainly disagrees when it is outside the rows' interval that misses this seldom,"""
LEAST_GAP, LEAST_RATIO, LEAST_SDS = 0.05, 2.0, 0.2
"""and when it is off by this difference or ratio of probabilities, or this much of a mean's sd."""
FEWEST_FOR_A_MEAN = 30
ROUNDING = 1e-9


class EffectiveSize(float):
    """A number of rows that clusters are worth, which may be whole without being a count."""


class Observed(NamedTuple):
    """A proportion with Jeffreys' interval, or a mean with Student's, and the number of rows.

    With a survey's weights or with clusters, that number is the effective one.
    For the states of an answer the first three are arrays.
    """

    mean: Any
    lower: Any
    upper: Any
    rows: float

    @property
    def is_counted(self) -> bool:
        """Whether ``rows`` is a count of rows, and no effective size."""
        return not isinstance(self.rows, EffectiveSize) and math.isclose(
            self.rows, round(self.rows)
        )

    def __str__(self) -> str:
        mean, lower, upper = figures(self.mean, self.lower, self.upper)
        ends = f" ({lower} to {upper})" if math.isfinite(self.lower) else ""
        rows = count_rows(self.rows)
        if not self.is_counted:
            return f"Observed in this subgroup, whose effective size is {rows}: {mean}{ends}"
        return f"Observed in the {rows} of this subgroup: {mean}{ends}"


@dataclass(frozen=True, eq=False)
class Proportions:
    """How many rows of a subgroup have each outcome."""

    counts: Array
    size: type[float] = float

    def observed(self, prob: float) -> Observed:
        rows, counts = self.size(self.counts.sum()), self.counts
        lower, upper = (
            scipy.special.betaincinv(counts + 0.5, rows - counts + 0.5, level)
            for level in ((1 - prob) / 2, (1 + prob) / 2)
        )
        ends = np.where(counts > 0, lower, 0.0), np.where(counts < rows, upper, 1.0)
        return Observed(counts / rows, *ends, rows)

    def at_odds(self, answer: Array) -> int | None:
        """Return the outcome on which an answer most plainly disagrees with the rows, if any."""
        rows = self.counts.sum()
        own = self.counts / rows
        # Chernoff's bound on the chance of counts so far from the answer.
        divergence = scipy.special.rel_entr(own, answer) + scipy.special.rel_entr(
            1 - own, 1 - answer
        )
        surprising = rows * divergence > -math.log(SURPRISE / max(1, len(own) - 1))
        low, high = np.minimum(own, answer), np.maximum(own, answer)
        large = (high - low > LEAST_GAP) | ((high > LEAST_RATIO * low) & (high > LEAST_GAP / 5))
        plain = surprising & large
        return int(np.where(plain, high - low, 0).argmax()) if plain.any() else None


@dataclass(frozen=True, eq=False)
class Average:
    """A number's values in a subgroup, and how many times each counts."""

    values: Array
    weights: Array
    size: type[float] = float

    @cached_property
    def _moments(self) -> tuple[float, float, float]:
        rows, mean = self.size(self.weights.sum()), np.average(self.values, weights=self.weights)
        squares = self.weights @ (self.values - mean) ** 2
        return rows, float(mean), math.sqrt(squares / (rows - 1)) if rows > 1 else math.nan

    def observed(self, prob: float) -> Observed:
        rows, mean, sd = self._moments
        half = scipy.special.stdtrit(rows - 1, (1 + prob) / 2) * sd / math.sqrt(rows)
        return Observed(np.array([mean]), np.array([mean - half]), np.array([mean + half]), rows)

    def at_odds(self, answer: Array) -> int | None:
        """Return 0 if a mean plainly disagrees with the rows, and otherwise None."""
        rows, mean, sd = self._moments
        if rows < FEWEST_FOR_A_MEAN or not np.ptp(self.values) > 0:
            return None
        # A sample that has missed a long tail has too low a mean and too low a spread, so the
        # spread is taken about the answer.
        gap = abs(answer[0] - mean)
        allowed = -scipy.special.stdtrit(rows - 1, SURPRISE / 2) * math.hypot(sd, gap)
        return 0 if gap > max(allowed / math.sqrt(rows), LEAST_SDS * sd) else None


def subgroup_figure(
    rows: Rows,
    evidence: Evidence,
    names: tuple[Label, ...],
    mean: bool,
    event: Evidence | None = None,
    up_to: float | None = None,
) -> Proportions | Average | None:
    """Return what the rows that match the evidence say of an event, of states or of a mean.

    There is none under ``do`` or soft evidence, or where no row matches. With a survey's weights or
    with clusters, the subgroup counts as its own effective size.
    """
    if evidence.cut or evidence.likelihoods.keys() - evidence.wording.keys():
        return None
    if any(rows.is_censored(n).any() for n in (*names, *evidence.names)) or up_to is not None:
        return _of_duration(rows, evidence, names[0], event, up_to) if len(names) == 1 else None
    inside = matching(rows, evidence)
    for name in names:
        gates = [s for s in rows.schema.skips if event and s.name == name and s.gate in names]
        inside &= np.any([rows.observed(name), *(skipped(rows, skip) for skip in gates)], axis=0)
    weights, squares = rows.frequencies[inside], rows.squares[inside]
    if not weights.sum() > 0:
        return None

    tied = rows.design is not None and rows.design.ties(evidence.values)
    kind = EffectiveSize if tied else float

    def effect(features: Callable[[], Array]) -> float:
        return design_effect(rows.take(inside), features()) if tied else 1.0

    def proportions(codes: Array, size: int) -> Proportions:
        table = np.bincount(codes, weights, size)
        counts = Counts(table, typical=ratio(np.bincount(codes, squares, size), table))
        table = table if rows.sampling is None else effective(counts).table
        return Proportions(
            table / effect(partial(state_features, codes.astype(int), weights)), kind
        )

    if event is not None:
        return proportions(~matching(rows, event)[inside], 2)
    variables: list[Any] = [rows.schema[name] for name in names]
    if not mean:
        codes, sizes = [rows.columns[name][inside] for name in names], list(map(len, variables))
        return proportions(np.ravel_multi_index(codes, sizes), math.prod(sizes))
    weights = weights * (weights.sum() / squares.sum())
    if isinstance(variables[0], Continuous) or groups_of(variables[0]):
        values: Any = rows.values(names[0])[inside]
    else:
        values = np.asarray(state_values(variables[0]))[rows.columns[names[0]][inside]]
    return Average(values, weights / effect(lambda: values[:, None]), kind)


def _at_risk(rows: Rows, evidence: Evidence, name: Label) -> Rows | None:
    """Return the rows that give a subgroup's own curve, which may start from an outlasted time."""
    bounds, others = evidence.ranges.get(name), set(evidence.names) - {name}
    counted = not evidence.cut and evidence.likelihoods.keys() <= evidence.wording.keys()
    if not counted or name in evidence.values or (bounds and math.isfinite(bounds.high)):
        return None
    if name not in rows.schema.durations or others & rows.schema.durations.keys():
        return None
    inside = matching(rows, evidence) & rows.observed(name) & (rows.frequencies > 0)
    return rows.take(inside) if inside.any() else None


def subgroup_curve(rows: Rows, evidence: Evidence, name: Label) -> KaplanMeier | None:
    """Return the Kaplan-Meier estimate of a duration in the rows that match the evidence."""
    if (own := _at_risk(rows, evidence, name)) is None:
        return None
    return KaplanMeier.of(own.values(name), own.is_censored(name), own.frequencies)


def _of_duration(
    rows: Rows, evidence: Evidence, name: Label, event: Evidence | None, up_to: float | None
) -> Proportions | Average | None:
    """Return the Kaplan-Meier estimate of a range of times or of a mean, within the follow-up."""
    if (own := _at_risk(rows, evidence, name)) is None:
        return None
    times, censored, weights = own.values(name), own.is_censored(name), own.frequencies
    curve, variable = KaplanMeier.of(times, censored, weights), cast(Continuous, own.schema[name])
    if up_to is not None:
        ends, end = np.append(curve.times, up_to).clip(max=up_to), up_to
    elif event is not None and name in event.ranges:
        bounds = event.ranges[name]
        end = bounds.high if math.isfinite(bounds.high) else bounds.low
        ends = _loosened(bounds, variable).holds(np.append(curve.times, max(end, times.max()) + 1))
    else:
        return None
    if curve.curve[-1] > 0 and end > times.max() + ROUNDING * variable.scale:
        return None
    values = ends[0] + curve.pseudo_values(times, censored, np.diff(ends * 1.0))
    tied = own.design is not None and own.design.ties(evidence.values)
    weights = weights * weights.sum() / own.squares.sum()
    average = Average(values, weights / (design_effect(own, values[:, None]) if tied else 1))
    if up_to is not None:
        return average
    size, share = average.weights.sum(), np.clip(np.average(values, weights=weights), 0, 1)
    variance = np.average((values - share) ** 2, weights=weights)
    size *= (
        share * (1 - share) / variance
        if variance > 1e-12
        else weights[times >= end].sum() / weights.sum() or 1
    )
    return Proportions(size * np.array([share, 1 - share]))


def matching(rows: Rows, evidence: Evidence) -> Array:
    """Say which rows are known to agree with the evidence."""
    inside = np.ones(len(rows), bool)
    for name in evidence.names:
        variable, column = rows.schema[name], rows.columns[name]
        if name in evidence.grouped:
            inside &= evidence.grouped[name].holds(rows.values(name))
        elif name in evidence.likelihoods:
            inside &= np.append(evidence.likelihoods[name][:, 0] > 0, False)[column]
        elif name in evidence.ranges:
            assert isinstance(variable, Continuous)
            inside &= _loosened(evidence.ranges[name], variable).holds(variable.decode(column))
        elif isinstance(variable, Continuous):
            inside &= np.abs(column - evidence.values[name]) <= ROUNDING
        else:
            inside &= column == evidence.values[name]
    return inside


def _loosened(bounds: Range, variable: Continuous) -> Range:
    """Move the bounds past the rounding error that values get from their standard units."""
    unit = float(variable.decode(1.0) - variable.decode(-1.0))
    low, high = (
        end + (1 if past else -1) * ROUNDING * 1e-3 * (unit + abs(end))
        if math.isfinite(end)
        else end
        for end, past in (
            (bounds.low, not bounds.low_included),
            (bounds.high, bounds.high_included),
        )
    )
    return Range(low, high)


MOSTLY, NEARLY_COMPLETE = 0.5, 0.98
EXTRAPOLATES = "The answer extrapolates, and its interval does not show that. Check the units."


def warn_if_far(schema: Schema, evidence: Evidence) -> None:
    """Warn of evidence that lies far outside the training rows."""
    nearest = {**evidence.ranges, **evidence.grouped}
    for name in evidence.values if schema.continuous else ():
        if isinstance(variable := schema[name], Continuous):
            value = float(variable.decode(evidence.values[name]))
            nearest[name] = Range(value, value, True)
    far = [
        f"{bounds.phrase(name)}, where the rows run {_extent(schema[name])}"
        for name, bounds in nearest.items()
        if _is_far(schema[name], bounds.low, bounds.high)
    ]
    if far:
        warn(f"This evidence is far outside the training data: {'; '.join(far)}. {EXTRAPOLATES}")


def _range_of(variable: Any) -> tuple[float, float] | None:
    return (groups_of(variable) or variable).range


def _extent(variable: Variable) -> str:
    return "from {:.6g} to {:.6g}".format(*_range_of(variable) or ())


def _is_far(variable: Variable, low: float, high: float) -> bool:
    """Say whether even the nearest value from ``low`` to ``high`` is far outside."""
    seen = _range_of(variable)
    if seen is None or low > high:
        return False
    nearest = np.clip([seen[0]], low, high)
    return bool(far_outside(Continuous(variable.name, range=seen), nearest).any())


def warn_if_unsupported(
    source: Source, evidence: Evidence, names: tuple[Label, ...], engine: Engine
) -> None:
    """Warn if the parents of a node that matters are most likely in states that no row had."""
    if source.unseen is None:
        return
    graph = source.graph
    evidence, masks = focused(graph, evidence, names), {}
    for name in needed_nodes(graph, evidence, names):
        if (unseen := source.unseen(name)) is not None:
            parents = [parent.name for parent in graph.parent_sets[name].discrete]
            mask = unseen[tuple(evidence.values.get(parent, slice(None)) for parent in parents)]
            if mask.any():
                masks[name] = tuple(p for p in parents if p not in evidence.values), mask
    parts = {name: 1.0 for name, (_, mask) in masks.items() if mask.all()}
    if not engine.simulates:
        with suppress(TooLarge):
            parts |= _chances(source, evidence, {n: m for n, m in masks.items() if n not in parts})
    if mostly := {name: part for name, part in parts.items() if part > MOSTLY}:
        warn(
            "This answer rests mostly on table rows with no data: with probability "
            f"{max(mostly.values()):.2f}, the parents of {listing(mostly)} are in states that no "
            "training row had together, and there the prior alone speaks.",
            Advice(
                "Give it fewer parents, or a regression family with {families}.", families="auto"
            ),
        )


def warn_if_unvaried(ensemble: Ensemble, evidence: Evidence, names: tuple[Label, ...]) -> None:
    """Warn of an answer about a column that never varied, or given a state that never occurred."""
    source, rows = ensemble.members[0][0], ensemble.rows
    if source.draws is None:
        return
    sizes = source.graph.sizes
    if constant := [name for name in names if sizes.get(name) == 1]:
        warn(
            f"The model knows only one value of {listing(constant)}, so the answer is certain "
            "however few the rows were. If other values can occur, list them all in levels."
        )
    absent = [
        f"{name} = {variable.states[int(evidence.values[name])]}"
        for name in evidence.values
        if rows is not None
        and name in source.graph.general
        and isinstance(variable := ensemble.schema[name], Discrete)
        and variable.groups is None
        and rows.observed(name).any()
        and not (rows.columns[name] == evidence.values[name]).any()
    ]
    if absent:
        warn(
            f"No training row has {' or '.join(absent)}. The answer is carried over from the other "
            "states, and its interval may not show that. Merge the state with one that has rows."
        )


def _chances(
    source: Source, evidence: Evidence, masks: Mapping[Label, tuple[tuple[Label, ...], Array]]
) -> dict[Label, float]:
    """Return the probability of each node's marked configurations, where that is quick."""
    graph, scopes = source.graph, tuple(scope for scope, _ in masks.values())
    names = [name for scope in scopes for name in scope]
    if cutset_for(graph, evidence, names):
        evidence = evidence.only(graph.sizes.keys())
    if (
        not masks
        or cutset_for(graph, evidence, names)
        or general_cells(graph, evidence, names) > 2**16
    ):
        return {}
    parameters = source.main.mean if graph.general else source.point or source.main.mean
    tables = Question(graph, evidence, scopes).solve(parameters)[1]
    pairs = zip(masks.items(), tables, strict=True)
    return {name: float((table[..., 0] * mask).sum()) for (name, (_, mask)), table in pairs}


def require_mass(graph: Graph, event: Evidence, evidence: Evidence) -> None:
    """Refuse to give the probability of one value of a Gaussian, which is always zero."""
    for name, bounds in event.ranges.items():
        variable: Any = graph.schema[name]
        if bounds.low == bounds.high and bounds.holds(bounds.low) and name not in evidence.values:
            low, high = evidence.within(event).ends(variable, False)
            if low == high and name not in graph.general and variable.affine:
                raise DataError(
                    f"Variable {name!r} is Gaussian, so no single value has a probability.",
                    Advice(
                        "Ask about a range such as pgmbayes.between(low, high).",
                        shell=f"Ask about a range such as 'LOW<{name}<=HIGH'.",
                    ),
                    Advice(
                        "If it is a count or has many ties, fit with {transform}.", transform="auto"
                    ),
                )


def is_comparable(ensemble: Ensemble, names: Iterable[Label]) -> bool:
    """Say whether the rows that have all of some columns are a fair check on the model.

    Where cells are missing at random, the model may be right and the complete rows biased.
    """
    rows = ensemble.rows
    if rows is None or not len(rows):
        return False
    return bool(np.all([rows.observed(name) for name in names], 0).mean() >= NEARLY_COMPLETE)


def compare_with_rows(
    title: str,
    answer: Array,
    own: Proportions | Average | None,
    graph: Graph,
    widened: Callable[[], Any],
    outcome: Callable[[int], str] | None = None,
) -> None:
    """Warn if an answer plainly disagrees with the subgroup's own figure.

    ``widened`` gives the ends of the interval if that includes misfit. Then those must disagree.
    """
    if own is None or (place := own.at_odds(answer)) is None:
        return
    if (ends := widened()) is not None:
        place = own.at_odds(np.clip(own.observed(0.94).mean, *ends))
    if place is None:
        return
    place = place if outcome else 0
    observed, flexible = own.observed(0.94), len(graph.general) == len(graph.parents)
    warn(
        f"The model and its rows plainly disagree on {title}{outcome(place) if outcome else ''}: "
        f"the model says {figure(answer[place])}, and the {count_rows(observed.rows)} of that "
        f"subgroup say {figure(observed.mean[place])}. The interval does not allow for that "
        "much.",
        Advice("See pgmbayes.check_fit.", shell="See the check command."),
        ""
        if flexible
        else Advice(
            "pgmbayes.analyze is more flexible.", shell="The analyze command is more flexible."
        ),
    )
