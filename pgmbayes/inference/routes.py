"""The choice of an engine: exact where it can be, then quadrature, and otherwise simulation.

A noisy-MAX with many unobserved parents is first rewritten as a chain of small tables. Each link is
a hidden variable: the highest level that the leak and the earlier parents have given. The work then
grows with the number of parents, and not with the number of their configurations.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Discrete, Label, Schema
from pgmbayes.errors import Advice, TooLarge
from pgmbayes.families.cpd import Categorical, Cpd, Parametric
from pgmbayes.families.noisy_max import HasGate
from pgmbayes.inference import question
from pgmbayes.inference.delta import point_to_delta
from pgmbayes.inference.density import Density
from pgmbayes.inference.engines import importance, quadrature
from pgmbayes.inference.engines.circuit import circuit_of
from pgmbayes.inference.events import Range
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import (
    Graph,
    cutset_for,
    focused,
    general_cells,
    needed_nodes,
)
from pgmbayes.inference.planning.plan import TREE, Engine, Scope, plan_for
from pgmbayes.inference.question import Number, Question
from pgmbayes.inference.source import Accuracy, Ask, Found, Source, with_fixed
from pgmbayes.inference.summaries import draw_weights
from pgmbayes.logs import log_sum

FEW_CELLS = 512
"""CPDs with very many parameters are tabulated only up to this number of cells."""
MOST_GENERAL_CELLS = 2**24
MOST_TREE_CELLS = 2**28
"""With general CPDs, a question is simulated if their factors or its tree need more than these,
over all draws."""
FEW_CONFIGURATIONS = 64


class Total(NamedTuple):
    """A way to ``ln P(evidence)`` for each draw of some parameters, in standard units."""

    evidence: Evidence | None
    """None stands for an event that holds no value."""
    engine: Engine
    grid: quadrature.Grid | None = None

    def __call__(self, parameters: Parameters) -> Array:
        if self.evidence is None:
            return np.full(parameters.width, -np.inf)
        if self.grid is not None:
            return self.grid.integrals(parameters)[0]
        whole = question.Question(parameters.graph, self.evidence, (), self.engine, whole=True)
        return whole.solve(parameters)[0]


def answer(source: Source, evidence: Evidence, ask: Ask, engine: Engine = TREE) -> Found:
    """Return the joint of some discrete variables, one number's distribution, or an event's."""
    if ask.event:
        return probability(source, evidence, ask.event, engine)
    source = _chained(source, evidence, ask.names, engine)
    if engine.simulates or not is_plain(source, evidence):
        evidence = _focused(source, evidence, ask.names, engine)
    found = None if engine.simulates else _without_simulation(source, evidence, ask, engine)
    return found or importance.answers(source, evidence, [ask])[0]


def marginals(
    source: Source, evidence: Evidence, names: Sequence[Label], engine: Engine = TREE
) -> list[Found]:
    """Return each variable's distribution."""
    source = _chained(source, evidence, names, engine)
    if not engine.simulates and is_plain(source, evidence):
        return _exact(source, evidence, list(names), engine)
    return answers(source, evidence, [Ask((name,)) for name in names], engine)


def answers(
    source: Source, evidence: Evidence, asks: Sequence[Ask], engine: Engine = TREE
) -> list[Found]:
    """Answer some questions. Those that need simulation share their particles."""

    def by_itself(ask: Ask) -> Found | None:
        if engine.simulates or ask.cuts:
            return None
        own = _chained(source, evidence, ask.names, engine)
        return _without_simulation(own, _focused(own, evidence, ask.names, engine), ask, engine)

    found = list(map(by_itself, asks))
    left = [ask for ask, answer in zip(asks, found, strict=True) if answer is None]
    simulated = iter(importance.answers(source, evidence, left) if left else ())
    return [answer or next(simulated) for answer in found]


def probability(source: Source, evidence: Evidence, event: Evidence, engine: Engine) -> Found:
    """Return the probability of an event about unobserved variables, and of its opposite."""
    ask = Ask(tuple(event.names), event)
    source = _chained(source, evidence, ask.names, engine)
    of_one_table = len(ask.names) == 1 and event.likelihoods and is_plain(source, evidence)
    if of_one_table and not engine.simulates and ask.names[0] not in evidence.names:
        predictive, states, accuracy = answer(source, evidence, Ask(ask.names), engine)
        sides = np.hstack([mask := event.likelihoods[ask.names[0]], 1 - mask]).T
        return Found(sides @ predictive, states and (lambda: sides @ states()), accuracy.of(sides))
    evidence = _focused(source, evidence, ask.names, engine)
    # The divisor takes in the same nodes in the same way, so that probabilities add up.
    anything = Evidence(
        likelihoods={name: np.ones_like(mask) for name, mask in event.likelihoods.items()},
        ranges=dict.fromkeys(event.ranges, Range()),
    )
    below = total(source, evidence.within(anything), engine)
    above = below and total(source, evidence.within(event), engine)
    if below is None or above is None:
        return importance.answers(source, evidence, [ask])[0]

    @np.errstate(invalid="ignore")
    def both(log_joint: Array, log_given: Array) -> Array:
        inside = np.exp(np.fmin(log_joint - log_given, 0.0))
        return np.array([inside, 1 - inside])

    with _pointing_to_simulation():
        joint, given = above(source.main), below(source.main)
    if not given.max() > -math.inf:
        raise question.impossible(source.main, evidence)

    def solve(parameters: Parameters) -> tuple[Array, Array]:
        if parameters is source.main:
            return given, both(joint, given)
        return (log_given := below(parameters)), both(above(parameters), log_given)

    accuracy = Accuracy(
        "quadrature" if below.grid or above.grid else "exact",
        source.errors(solve, needed_nodes(source.graph, evidence, ask.names)),
        draw_weights(given)[1] if source.point is None else None,
    )

    def drawing() -> Array:
        assert source.draws is not None
        if is_plain(source, within := evidence.within(anything)):
            plan = plan_for(source.graph, within, (), engine, whole=True)
            point_to_delta(source, evidence, ask.names, plan)
        return both(above(source.draws), below(source.draws))

    predictive = both(log_sum(joint, 0), log_sum(given, 0))
    return Found(predictive, None if source.draws is None else drawing, accuracy)


def log_evidence(source: Source, evidence: Evidence, engine: Engine = TREE) -> float:
    """Return ``ln E[P(evidence | parameters)]``, with densities in the user's units."""
    source = _chained(source, evidence, (), engine)
    way, units = total(source, evidence, engine), evidence.log_units(source.graph.schema)
    if way is None:
        return importance.log_evidence(source, evidence) + units
    with _pointing_to_simulation():
        logs = way(source.main)
    return float(log_sum(logs, 0)) - math.log(len(logs)) + units


def total(source: Source, evidence: Evidence, engine: Engine) -> Total | None:
    """Return the way to the evidence's probability, or None if it must be simulated."""
    if engine.simulates:
        return None
    if _is_empty(source, evidence):
        return Total(None, engine)
    if is_plain(source, evidence) or is_exact(source, evidence, ()):
        return Total(evidence, engine)
    grid = quadrature.grid_for(source, evidence, (), engine)
    return None if grid is None else Total(evidence, engine, grid)


def is_plain(source: Source, evidence: Evidence) -> bool:
    """Say whether there are only tables and Gaussians, and no range of a number."""
    return not source.graph.general and not evidence.ranges


def is_exact(source: Source, evidence: Evidence, names: tuple[Label, ...]) -> bool:
    """Say whether the junction tree alone answers, at a cost that is worth paying."""
    graph, draws = source.graph, source.main.size
    if cutset_for(graph, evidence, names):
        return False
    if not graph.general:
        return True
    cells = general_cells(graph, evidence, names)
    if cells * draws > MOST_GENERAL_CELLS:
        return False
    if cells > FEW_CELLS and source.main.first_order(needed_nodes(graph, evidence, names)):
        return False
    groups = (tuple(name for name in names if name not in evidence.values),)
    try:
        cells = question.Question(graph, evidence, groups, whole=True).plan.triangulation.cells
    except TooLarge:
        return False
    return cells * draws <= MOST_TREE_CELLS


def _without_simulation(
    source: Source, evidence: Evidence, ask: Ask, engine: Engine
) -> Found | None:
    if is_plain(source, evidence) or is_exact(source, evidence, ask.names):
        with _pointing_to_simulation():
            return Inquiry(source, evidence, (ask.names,), engine).found()[0]
    grid = quadrature.grid_for(source, evidence, ask.names, engine)
    return None if grid is None else quadrature.answer(source, evidence, grid)


def _focused(
    source: Source, evidence: Evidence, names: tuple[Label, ...], engine: Engine
) -> Evidence:
    """Drop the evidence that cannot move the answer, once it is known not to be impossible."""
    graph = source.graph
    if _is_empty(source, evidence):
        raise question.impossible(source.main, evidence)
    if not graph.general and not engine.simulates:
        discrete = evidence.only(graph.sizes.keys())
        asked = question.Question(graph, discrete, ((),))
        with _pointing_to_simulation():
            asked.require_possible(source.main, np.zeros(1))
    # Dependent CPDs need all of the evidence, since it says which draws to believe.
    return evidence if source.point is None else focused(graph, evidence, names)


def _is_empty(source: Source, evidence: Evidence) -> bool:
    """Say whether a range or a set of states holds no value at all."""
    graph = source.graph
    ends = (graph.ends(evidence, name) for name in evidence.ranges)
    return any(low == high for low, high in ends) or not all(
        weights.any() for weights in evidence.likelihoods.values()
    )


@contextmanager
def _pointing_to_simulation() -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        way = Advice("Or pass {engine} for an approximate answer.", engine="simulation")
        raise TooLarge(*error.args, way) from None


@dataclass(frozen=True)
class _Link:
    """The name of the hidden variable that follows one parent of a noisy node."""

    node: Label
    place: int


def _chained(source: Source, evidence: Evidence, names: Iterable[Label], engine: Engine) -> Source:
    """Return a ``Source`` with the same answers, in which the large gates are chains.

    A gate's parameters depend on each other in a posterior, so that its links cannot be averaged
    one at a time. The answers are then weighted means over the draws.
    """
    graph = source.graph
    if engine.simulates or not graph.general:
        return source
    needed = set(needed_nodes(graph, evidence, names))
    # The nodes that share a gate read its parent set, which a chain would change.
    candidates = (graph.general & needed).difference(graph.owners.values())
    gates = frozenset(n for n in candidates if _is_large(source.main, evidence, n))
    if not gates:
        return source
    wider = graph.remembered(("chains", gates), lambda: _with_links(graph, gates))
    point, draws = source.point, source.draws and _linked(source.draws, wider, gates)
    point = _linked(point, wider, gates) if point and point.size == 1 else None
    return replace(source, point=point, draws=draws)


def _is_large(parameters: Parameters, evidence: Evidence, name: Label) -> bool:
    graph = parameters.graph
    hidden = [graph.sizes.get(p, 0) for p in graph.parents[name] if p not in evidence.values]
    if math.prod(hidden) <= FEW_CONFIGURATIONS:
        return False
    cpd = parameters.drawn(name)
    return isinstance(cpd, Parametric) and isinstance(cpd.family, HasGate)


def _with_links(graph: Graph, gates: frozenset[Label]) -> Graph:
    parent_sets: dict[Label, ParentSet] = {}
    for name, parent_set in graph.parent_sets.items():
        if name not in gates:
            parent_sets[name] = parent_set
            continue
        before: tuple[Discrete, ...] = ()
        for place, parent in enumerate(parent_set.parents[:-1]):
            link = Discrete(_Link(name, place), tuple(range(graph.sizes[name])))
            parent_sets[link.name], before = ParentSet(link, (*before, parent)), (link,)
        parent_sets[name] = ParentSet(parent_set.node, (*before, parent_set.parents[-1]))
    schema = Schema(tuple(parent_set.node for parent_set in parent_sets.values()))
    return Graph(schema, parent_sets, graph.general - gates, graph.owners)


def _linked(parameters: Parameters, graph: Graph, gates: frozenset[Label]) -> Parameters:
    @cache
    def tables(name: Label) -> list[Any]:
        cpd = parameters.drawn(name)
        return cpd.family.gate(cpd.parent_set, cpd.values).chain()

    def drawn(name: Label) -> Cpd:
        if isinstance(name, _Link):
            return Categorical(tables(name.node)[name.place])
        return Categorical(tables(name)[-1]) if name in gates else parameters.drawn(name)

    return Parameters(graph, drawn, parameters.size, parameters.floor)


WORK_PER_PLAN = 200_000
"""Past this much work per node, trying other plans adds little to a calibration's time."""


def _exact(source: Source, evidence: Evidence, names: list[Label], engine: Engine) -> list[Found]:
    """Return an answer about each of some variables, from the network's circuit if it can."""
    planned, point = partial(_planned, source, evidence, names, engine), source.point
    if not point or len(names) < 2 or engine != TREE or evidence.cut or source.schema.continuous:
        return planned()
    circuit = point.kept((circuit_of,), partial(circuit_of, point))
    if circuit is None or (tables := circuit.marginals(evidence, names)) is None:
        return planned()
    if source.draws is None:
        return [Found(table, None) for table in tables]
    found: Any = cache(planned)
    closed = all(source.main.exact(name) is not None for name in source.graph.rank)

    def errors(place: int) -> Array:
        parts = found()[place].accuracy.parts
        return np.zeros((tables[place].size, 0)) if parts is None else parts

    def drawing(place: int) -> Array:
        return found()[place].drawing()

    accuracies = (Accuracy(errors=None if closed else partial(errors, i)) for i in count())
    return list(map(Found, tables, (partial(drawing, i) for i in count()), accuracies))


@_pointing_to_simulation()
def _planned(source: Source, evidence: Evidence, names: list[Label], engine: Engine) -> list[Found]:
    """Return the marginals from plans for this evidence, in as few calibrations as pays."""
    groups = tuple([(name,) for name in names])
    whole = Inquiry(source, evidence, groups, engine)
    if groups and whole.work == math.inf:
        # The last node tends to have the most ancestors. If it alone is too large, say so at once.
        last = max(groups, key=lambda group: source.graph.rank[group[0]])
        replace(whole, groups=(last,)).question.plan.cells(source.main)
    return [found for inquiry in list(_affordable(whole)) for found in inquiry.found()]


def _affordable(whole: "Inquiry") -> Iterator["Inquiry"]:
    """Yield one calibration, unless it is too large or far slower than one for each half.

    For half of the nodes more are barren, and the edges between their parents go with them.
    """
    work, half = whole.work, len(whole.groups) // 2
    if half and work > WORK_PER_PLAN * len(whole.question.plan.clusters):
        halves = [replace(whole, groups=g) for g in (whole.groups[:half], whole.groups[half:])]
        if 2 * sum(inquiry.work for inquiry in halves) <= work:
            for inquiry in halves:
                yield from _affordable(inquiry)
            return
    whole.question.plan.cells(whole.source.main)  # This refuses a plan that is too large.
    yield whole


@dataclass(frozen=True, eq=False)
class Inquiry:
    """The distribution of each group of variables. A group is discrete, or it is one number."""

    source: Source
    evidence: Evidence
    groups: tuple[Scope, ...]
    engine: Engine

    @cached_property
    def question(self) -> Question:
        groups, known = self.groups, self.evidence.values
        if any(name in known for group in groups for name in group):
            groups = tuple(tuple(name for name in group if name not in known) for group in groups)
        weighted = self.source.point is None
        return Question(self.source.graph, self.evidence, groups, self.engine, whole=weighted)

    @cached_property
    def drawn(self) -> tuple[Array, list[Array]]:
        assert self.source.draws is not None
        return self.question.solve(self.source.draws)

    def found(self) -> list[Found]:
        source = self.source
        log_total, arrays = self.question.solve(source.point) if source.point else self.drawn
        self.question.require_possible(source.main, log_total)
        weights, ess = draw_weights(log_total) if source.point is None else (None, None)
        asked = [name for group in self.groups for name in group]
        errors = source.errors(self._outputs, needed_nodes(source.graph, self.evidence, asked))
        errors = errors and cache(errors)
        rows: Any = errors and (lambda own: errors()[own])
        sizes = (math.prod(source.graph.sizes.get(n, 1) for n in group) for group in self.groups)
        ends = list(accumulate(sizes, initial=0))
        return [
            Found(
                self._predictive(place, array, weights),
                partial(self._draws, place) if source.draws else None,
                Accuracy("exact", rows and partial(rows, slice(*ends[place : place + 2])), ess),
            )
            for place, array in enumerate(arrays)
        ]

    @cached_property
    def work(self) -> float:
        try:
            return self.question.plan.tree.work
        except TooLarge:
            return math.inf

    def _predictive(self, place: int, array: Array, weights: Array | None) -> Array | Density:
        """``weights`` say how well each draw explains the evidence; None goes with a point."""
        group = self.groups[place]
        if group[0] in self.source.graph.sizes:
            array = with_fixed(self.source, self.evidence, group, array)
            return array[..., 0] if weights is None else array @ weights
        number = Number(self.question, place, self.source.main, array[..., None, :])
        by_draw = np.ones((1, 1)) if weights is None else weights[None]
        mean = float((number.means() * by_draw).sum())
        return Density(number.variable, mean, lambda: [(1.0, number.shape(by_draw))])

    def _draws(self, place: int) -> Array:
        if "drawn" not in vars(self):
            point_to_delta(self.source, self.evidence, self.groups[place], self.question.plan)
        assert self.source.draws is not None
        return self._flat(place, self.drawn[1][place], self.source.draws)

    def _flat(self, place: int, array: Array, parameters: Parameters) -> Array:
        """Return a group's probabilities or its mean, as ``(outputs, width)``."""
        if (group := self.groups[place])[0] not in self.source.graph.sizes:
            return Number(self.question, place, parameters, array[..., None, :]).means()
        return with_fixed(self.source, self.evidence, group, array).reshape(-1, array.shape[-1])

    def _outputs(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return the log evidence, and all the groups' outputs one below the other."""
        drawn = parameters is self.source.draws
        log_total, arrays = self.drawn if drawn else self.question.solve(parameters)
        flat = [self._flat(place, array, parameters) for place, array in enumerate(arrays)]
        return log_total, np.vstack([np.broadcast_to(a, (len(a), parameters.width)) for a in flat])
