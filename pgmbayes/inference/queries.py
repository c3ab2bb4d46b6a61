"""Questions under the user's labels: their checks, their engines and their labelled answers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.errors import (
    Advice,
    DataError,
    PgmBayesError,
    listing,
    require_choice,
    require_share,
    warn,
)
from pgmbayes.inference import cautions, routes
from pgmbayes.inference.answer import Answer, Context
from pgmbayes.inference.cautions import Observed, subgroup_curve, subgroup_figure
from pgmbayes.inference.delta import DeltaIntervals, obstacle
from pgmbayes.inference.density import Density
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.events import GroupMixture, groups_of, state_values
from pgmbayes.inference.evidence import (
    Evidence,
    NotApplicable,
    code_event,
    event_where_asked,
    is_name,
    where_asked,
)
from pgmbayes.inference.misfit import Discrepancy, discrepancy_of, outcome_of, spread_of
from pgmbayes.inference.planning.plan import TREE, Engine
from pgmbayes.inference.population import Population, standardised
from pgmbayes.inference.question import impossible, sentence
from pgmbayes.inference.source import Ask, Found, Source
from pgmbayes.inference.summaries import equal_tailed
from pgmbayes.inference.survival import (
    Knots,
    Survival,
    duration_in,
    end_of,
    no_mean,
    require_followed,
    require_time,
)


def query(
    ensemble: Ensemble,
    variable: Any,
    evidence: Evidence,
    engine: Engine = TREE,
    prob: float = 0.94,
    interval: str = "draws",
) -> Answer:
    """Return the answer about one variable, or about a list of discrete ones together."""
    schema = ensemble.schema
    names, joint = names_in(schema, variable), not is_name(schema, variable)
    evidence = where_asked(schema, evidence, names)
    request = _Request(ensemble, evidence, engine, prob, interval).checked()
    continuous = [name for name in names if not isinstance(schema[name], Discrete)]
    if not names:
        raise DataError("A query needs a variable, and the list is empty.")
    if continuous and len(names) > 1:
        raise PgmBayesError(
            f"A joint query takes discrete variables, and {continuous[0]!r} is continuous. "
            "Ask about it alone, with the others in given, or ask for the probability of an event."
        )
    if continuous or (not joint and groups_of(schema[names[0]])):
        evidence.require_open(names[0])
    require_followed(schema, names, evidence)
    found = request.found(Ask(names))
    variables = tuple([schema[name] for name in names])
    answer = request.answer(variables, found, joint and not continuous, request.context())
    if cautions.is_comparable(request.ensemble, [*names, *evidence.names]):
        cautions.compare_with_rows(
            answer.title, answer._point, answer._figure, request.source.graph,
            lambda: answer._discrepancy and answer._ends, answer._outcome,
        )  # fmt: skip
    return answer


def marginals(
    ensemble: Ensemble,
    evidence: Evidence,
    prob: float = 0.94,
    engine: Engine = TREE,
    interval: str = "draws",
) -> dict[Label, Answer]:
    """Return an answer about each unobserved variable, in column order.

    A column that some rows skip is answered for the others, or left out if the evidence skips it.
    """
    schema = ensemble.schema
    evidence = where_asked(schema, evidence, ())
    request = _Request(ensemble, evidence, engine, prob, interval).checked()
    hidden = [v for v in schema.variables if v.name not in evidence.values]
    if schema.durations.keys() & evidence.names:  # It says nothing of another duration.
        hidden = [v for v in hidden if v.censoring is None or v.name in evidence.names]
    names = [variable.name for variable in hidden]
    found = ensemble.mixed(evidence, engine, partial(routes.marginals, names=names))
    context = request.context()
    pairs = zip(hidden, found, strict=True)
    answers = {v.name: request.answer((v,), own, False, context) for v, own in pairs}
    for name in answers.keys() & {skip.name for skip in schema.skips}:
        try:
            answers[name] = query(ensemble, name, evidence, engine, prob, interval)
        except NotApplicable:
            del answers[name]
    return answers


def probability(
    ensemble: Ensemble,
    event: Any,
    evidence: Evidence,
    engine: Engine = TREE,
    prob: float = 0.94,
    interval: str = "draws",
    population: Population | None = None,
) -> Estimate:
    """Return the probability of an event, which is a dict like ``given``."""
    schema = ensemble.schema
    coded, skippable = event_where_asked(schema, code_event(schema, event))
    evidence = where_asked(schema, evidence, skippable)
    request = _Request(ensemble, evidence, engine, prob, interval, population).checked()
    names, title = tuple(coded.names), request.title("P", sentence(coded.phrases(schema)))
    require_followed(schema, (), coded, evidence)
    cautions.require_mass(request.source.graph, coded, evidence)
    left = coded.given(evidence, schema)
    if left is None or not left.names:
        request.ensemble.require_possible(evidence, engine)
        value = float(left is not None)
        draws = np.full(request.ensemble.size, value)
        return Estimate(value, draws, prob, title, origin=request.source.identity)
    found = request.found(Ask(tuple(left.names), left), names)
    return request.estimate(title, found, np.array([1.0, 0.0]), names, coded)


def expectation(
    ensemble: Ensemble,
    variable: Label,
    evidence: Evidence,
    engine: Engine = TREE,
    prob: float = 0.94,
    interval: str = "draws",
    population: Population | None = None,
    up_to: float | None = None,
) -> Estimate:
    """Return the mean of a number, or of a variable whose states are numbers."""
    node = ensemble.schema[variable]
    evidence = where_asked(ensemble.schema, evidence, [node.name])
    request = _Request(ensemble, evidence, engine, prob, interval, population).checked()
    require_followed(ensemble.schema, [node.name], evidence)
    if up_to is not None:
        return _restricted_mean(request, duration_in(ensemble.schema, variable), up_to)
    bounds = evidence.ranges.get(node.name)
    if math.isfinite(end_of(node)) and (bounds is None or math.isinf(bounds.high)):
        raise no_mean(node)
    names, title, values = (node.name,), request.title("E", str(node.name)), np.ones(1)
    if isinstance(node, Discrete):
        values = _values_of(node, evidence)
    if not isinstance(node, Discrete) or node.groups or population:
        evidence.require_open(node.name)
    return request.estimate(title, request.found(Ask(names)), values, names, None)


def survival(
    ensemble: Ensemble,
    variable: Continuous,
    evidence: Evidence,
    prob: float = 0.94,
    population: Population | None = None,
) -> Survival:
    """Return the curve of a duration under one set of evidence."""
    evidence = where_asked(ensemble.schema, evidence, [variable.name])
    request = _Request(ensemble, evidence, TREE, prob, "draws", population).checked()
    require_followed(ensemble.schema, [variable.name], evidence)
    knots, found, _ = request.curve(variable)
    weights, rows = knots.reading(knots.shown), request.ensemble.rows
    mean = found.predictive @ weights
    draws = found.drawing().T @ weights if found.drawing else mean[None]
    own = None if rows is None else subgroup_curve(rows, evidence, variable.name)
    observed = {} if own is None else {None: own}
    about = prob, request.condition(), observed, ensemble.caveats, knots.steps
    return Survival(variable.name, knots.shown, {None: (mean, draws)}, (), *about)


def _restricted_mean(request: "_Request", variable: Continuous, up_to: float) -> Estimate:
    """Return the area under a duration's curve up to a time."""
    require_time(variable, "up_to", up_to)
    request.by_delta((variable.name,))
    knots, (curve, drawing, accuracy), own = request.curve(variable, up_to)
    area, prob, rows = knots.area(up_to), request.prob, request.ensemble.rows
    mean, title = float(area @ curve), request.title("E", f"min({variable.name}, {up_to:.10g})")
    draws, ends = area @ drawing() if drawing else np.array([mean]), None
    if own is not None:
        ends = equal_tailed(draws, prob), equal_tailed(area @ own, prob)
    figure = rows and subgroup_figure(rows, request.evidence, (variable.name,), True, up_to=up_to)
    caveats, origin = request.caveats({variable.name: up_to}), request.source.identity
    observed = _observed(figure, prob) if figure else None
    return Estimate(
        mean, draws, prob, title, observed, accuracy.of(area), caveats, None, ends, origin
    )


def _observed(figure: Any, prob: float) -> Observed:
    """Return the rows' own figure for the first outcome."""
    centre, lower, upper, count = figure.observed(prob)
    return Observed(float(centre[0]), float(lower[0]), float(upper[0]), count)


def _values_of(node: Discrete, evidence: Evidence) -> Array:
    """Return the number that each state stands for."""
    name, values = node.name, state_values(node)
    if node.groups:
        return GroupMixture(node.groups, np.zeros(0), evidence.grouped.get(name)).moments[0]
    if values is None:
        way = "Fit it without bins" if node.cuts is not None else "Ask for a state's probability"
        raise PgmBayesError(
            f"Variable {name!r} has no mean, since its states are not numbers: "
            f"{listing(node.states, 4)}. {way}."
        )
    if node.empty_as_state and evidence.likelihoods.get(name, np.ones((1, 1)))[-1, 0] > 0:
        way, least = "For the mean of the others, add", f"{np.nanmin(values):g}"
        raise PgmBayesError(
            f"One state of {name!r} is an empty cell, which has no value.",
            Advice(
                f"{way} {name!r}: pgmbayes.at_least({least}) to given.",
                shell=f"{way} --given '{name}>={least}'.",
            ),
        )
    return np.nan_to_num(values)


def names_in(schema: Schema, variables: Any) -> tuple[Label, ...]:
    """Return one variable or several, each known and named once. A set is in column order."""
    listed = [variables] if is_name(schema, variables) else variables
    names = tuple(schema[name].name for name in listed)
    if isinstance(listed, set | frozenset):
        return tuple(sorted(names, key=schema.positions.__getitem__))
    if len(set(names)) < len(names):
        raise DataError(f"The variables are {listing(names)}. Name each of them once.")
    return names


@dataclass(frozen=True, eq=False)
class _Request:
    """The networks that a query goes to, its evidence, its engine and its kind of interval."""

    ensemble: Ensemble
    evidence: Evidence
    engine: Engine
    prob: float
    interval: str
    population: Population | None = None
    _obstacles: list[str] = field(default_factory=list)

    def checked(self) -> "_Request":
        """Return the request with its population's rows chosen, or refuse it."""
        ensemble, evidence, population = self.ensemble, self.evidence, self.population
        require_share("prob", self.prob)
        require_choice("interval", self.interval, ("draws", "delta"))
        if self.interval == "delta" and self.engine.simulates:
            cause = "{interval} needs a junction tree, and {engine} makes none. Leave one out."
            raise PgmBayesError(Advice(cause, interval="delta", engine="simulation"))
        require_followed(ensemble.schema, (), evidence)
        cautions.warn_if_far(ensemble.schema, evidence)
        if population is None:
            return self
        population = population.under(evidence, [own.graph for own, _ in ensemble.members])
        ensemble = replace(ensemble, rows=None)  # The sample's own figure is no check on it.
        return replace(self, ensemble=ensemble, population=population)

    @property
    def source(self) -> Source:
        """The first member, which is the only one unless networks are averaged."""
        return self.ensemble.members[0][0]

    def found(self, ask: Ask, names: tuple[Label, ...] = ()) -> Found:
        """Return the answer, averaged over the population's rows if there is one.

        ``names`` are all the variables of an event, of which ``ask`` has the unobserved ones.
        """
        ensemble, evidence, names = self.ensemble, self.evidence, names or ask.names
        solve: Any = routes.answer
        if self.population is not None:
            rows, new, names = self.population.rows, self.population.new_groups(), ask.names
            solve = partial(standardised, rows=rows, new=new)
        found = ensemble.answer(evidence, ask, self.engine, solve)
        likeliest = max(ensemble.members, key=lambda member: member[1])[0]
        cautions.warn_if_unsupported(likeliest, evidence, names, self.engine)
        cautions.warn_if_unvaried(ensemble, evidence, names)
        return found

    def curve(self, variable: Continuous, *extra: float) -> tuple[Knots, Found, Array | None]:
        """Return a duration's knots, and its chance of lasting beyond each.

        If misfit has widened the draws, the network's own come last.
        """
        name, evidence = variable.name, self.evidence
        evidence.require_open(name)
        low, high = -math.inf, math.inf
        if name in evidence.ranges:
            low, high = map(variable.decode, evidence.ends(variable, True))
        knots = Knots.of(
            self.source, variable, [t for t in (*extra, low, high) if 0 <= t < math.inf]
        )
        spans = replace(self.ensemble, members=[(knots.spans(self.source), 0.0)], rows=None)
        others = replace(self, ensemble=spans, evidence=evidence.only(set(evidence.names) - {name}))
        inside, found = knots.inside(low, high), others.found(Ask((name,)))
        masses = np.asarray(found.predictive)
        if not (total := inside @ masses) > 0:
            raise impossible(self.source.main, evidence)
        later = np.triu(np.ones((len(inside),) * 2)) * inside
        curve, accuracy = later @ masses / total, found.accuracy.of(later / total)
        if found.drawing is None:
            return knots, Found(curve, None, accuracy), None
        own = later @ found.drawing()
        own /= np.maximum(own[0], 1e-300)
        if (discrepancy := self.discrepancy((name,))) is None:
            return knots, Found(curve, own.copy, accuracy), None
        draws = discrepancy.added_to(own, [(None, 1)] * len(own))
        return knots, Found(curve, draws.copy, accuracy), own

    def caveats(self, times: Mapping[Label, float]) -> tuple[str, ...]:
        """Return the model's caveats, and one if the subgroup was not followed to an asked time."""
        rows, seen = self.ensemble.rows, replace(self.evidence, cut=frozenset())
        for name, time in times.items():
            curve = None if rows is None else subgroup_curve(rows, seen, name)
            if curve and time > curve.times[-1] and curve.curve[-1] > 0:
                return *self.ensemble.caveats, (
                    f"No row with {sentence(seen.phrases(self.ensemble.schema))} was followed as "
                    f"far as {time:.10g}, so that part of the answer rests on the other rows."
                )  # fmt: skip
        return self.ensemble.caveats

    def by_delta(self, names: tuple[Label, ...]) -> DeltaIntervals | None:
        """Return the delta method if it is wanted and can answer. It warns once if it cannot."""
        if self.interval != "delta" or self.source.draws is None:
            return None
        found = obstacle(self.source, self.evidence, names)
        if len(self.ensemble.members) > 1:
            found = "an average of networks"
        if self.population is not None:
            found = "an average over a population"
        if found and not self._obstacles:
            self._obstacles.append(found)
            cause = f"{{interval}} does not cover {found}. There the draws give the interval."
            warn(Advice(cause, interval="delta"))
        return None if found else DeltaIntervals(self.source, self.evidence, names, self.prob)

    def condition(self) -> str:
        chosen = self.population.chosen if self.population else ()
        return sentence([*chosen, *self.evidence.phrases(self.ensemble.schema)])

    def title(self, operator: str, subject: str) -> str:
        condition = self.condition()
        title = f"{operator}({subject} | {condition})" if condition else f"{operator}({subject})"
        return title if self.population is None else f"{title} in the population"

    def context(self) -> Context:
        ensemble, evidence, rows = self.ensemble, self.evidence, self.ensemble.rows
        return Context(
            self.condition,
            partial(ensemble.log_evidence, evidence, self.engine),
            tuple(source for source, _ in ensemble.members),
            self.prob,
            ensemble.caveats,
            None if rows is None else partial(subgroup_figure, rows, evidence),
            discrepancy=self.discrepancy,
        )

    def discrepancy(
        self, names: tuple[Label, ...], spread: Callable[[], float] | None = None
    ) -> Discrepancy | None:
        """Return what misfit adds to an answer. For a mean, ``spread`` gives the number's sd."""
        if self.ensemble.misfit is None:
            return None
        graphs = [source.graph for source, _ in self.ensemble.members]
        rows = self.population.rows if self.population else None
        return discrepancy_of(self.ensemble.misfit, graphs, names, self.evidence, spread, rows)

    def _spread(self, name: Label, predictive: Any, values: Array) -> float:
        """Return the standard deviation of a number, given its distribution."""
        if self.population is not None and name not in self.source.graph.sizes:
            predictive = replace(self, population=None).found(Ask((name,))).predictive
        if groups := groups_of(self.ensemble.schema[name]):
            predictive = GroupMixture(groups, predictive, self.evidence.grouped.get(name))
        if isinstance(predictive, np.ndarray):
            return float(np.sqrt(predictive @ (values - predictive @ values) ** 2))
        return spread_of(predictive)

    def answer(
        self, variables: tuple[Variable, ...], found: Found, joint: bool, context: Context
    ) -> Answer:
        (predictive, drawing, accuracy), groups = found, groups_of(variables[0])
        delta = self.interval == "delta" and self.by_delta(tuple(v.name for v in variables))
        if groups and not joint:
            assert isinstance(predictive, np.ndarray)
            number = GroupMixture(groups, predictive, self.evidence.grouped.get(variables[0].name))
            means = drawing and (lambda: number.moments[0][None] @ drawing())
            accuracy = accuracy.of(number.moments[0])
            ends = partial(delta.of_mean, number.moments[0]) if delta else None
            return Answer(variables, number, context, means or None, False, accuracy, ends)
        by_state = delta.of_states if delta else None
        return Answer(variables, predictive, context, drawing, joint, accuracy, by_state)

    def estimate(
        self,
        title: str,
        found: Found,
        values: Array,
        names: tuple[Label, ...],
        event: Evidence | None,
    ) -> Estimate:
        """Return the sum of an answer's outputs times their ``values``."""
        predictive, drawing, accuracy = found.predictive, found.drawing, found.accuracy.of(values)
        mean = predictive.mean if isinstance(predictive, Density) else float(values @ predictive)
        draws: Any = (lambda: values @ drawing()) if drawing else np.array([mean])
        ends = None
        if delta := self.by_delta(names):
            left = event and event.given(self.evidence, self.ensemble.schema)
            ends = delta.of_events(left.likelihoods) if left else delta.of_mean(values)
        elif drawing:
            draws = draws()
        ranges = event.ranges if event else {}
        times = {n: own.high if math.isfinite(own.high) else own.low for n, own in ranges.items()}
        caveats, origin = self.caveats(times), self.source.identity
        estimate = Estimate(
            mean, draws, self.prob, title, None, accuracy, caveats, ends, origin=origin
        )
        spread = None if event else partial(self._spread, names[0], predictive, values)
        if drawing and (discrepancy := self.discrepancy(names, spread)):
            estimate = estimate._with(discrepancy, outcome_of(event))
        rows = self.ensemble.rows
        if not (own := rows and subgroup_figure(rows, self.evidence, names, not event, event)):
            return estimate
        if cautions.is_comparable(self.ensemble, [*names, *self.evidence.names]):
            point, reach = np.array([mean]), np.array([[estimate.lower], [estimate.upper]])
            if event:
                point, reach = np.array([mean, 1 - mean]), np.hstack([reach, 1 - reach[::-1]])
            widened = reach if estimate.widening > 1 else None
            cautions.compare_with_rows(title, point, own, self.source.graph, lambda: widened)
        return replace(estimate, observed=_observed(own, self.prob), draws=vars(estimate)["draws"])
