"""Sensitivity analysis: tornado diagrams, derivatives, and the information in an observation."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pgmbayes.budget import CHUNK_CELLS, chunk, require_room
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.decisions.expectations import ROUNDING, Expectations
from pgmbayes.display import Displayed
from pgmbayes.errors import Advice, PgmBayesError, TooLarge, listing, require_share, require_whole
from pgmbayes.families.cpd import Categorical, Parametric, cpd_of
from pgmbayes.families.dirichlet import Dirichlet
from pgmbayes.families.prior import Prior, stated
from pgmbayes.inference import routes
from pgmbayes.inference.delta import derivatives as derivatives_by_node
from pgmbayes.inference.engines.sampler import Sampler
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.evidence import BESIDE, Evidence
from pgmbayes.inference.queries import names_in
from pgmbayes.inference.question import Question
from pgmbayes.inference.source import Ask, Source
from pgmbayes.inference.summaries import equal_tailed, figure, quantiles

SPREAD = 0.2
MAX_PROBABILITIES = 20_000
COLUMNS = ["value", "low", "high", "at_low", "at_high", "swing"]

KNOTS = np.array([-7, -4.5, -3, -2, -1, 0, 1, 2, 3, 4.5, 7])
"""Where the integral of a mixture's mutual information is cut, in standard deviations about each
component, so that none is stepped over, however narrow."""

NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(4)

PARTS, PILOT_BATCHES = 5, 2
"""The number of equally likely ranges that stand for a number that is no Gaussian mixture, and the
batches of particles that say where they end."""


@dataclass(frozen=True, eq=False, repr=False)
class Tornado(Displayed):
    """The probabilities that move a result most. ``plot()`` draws them as a tornado diagram.

    Attributes
    ----------
    table : DataFrame
        For each probability: its ``value``, the ends ``low`` and ``high`` of its range, the result
        ``at_low`` and ``at_high``, and the distance ``swing`` between those two.
    baseline : float
        The result with every probability at its value, which for a posterior is its mean.
    title, ranges : str
        The result and the ranges, in words.
    threshold : float or None
        The result at which a decision would change.
    """

    table: pd.DataFrame
    baseline: float
    title: str
    ranges: str
    threshold: float | None = None

    def __repr__(self) -> str:
        head = f"{self.title} = {figure(self.baseline)}. {self.ranges}"
        return f"{head}\n{self.table.to_string(float_format=figure, index_names=False)}"


def tornado(
    model: Any,
    variable: Label,
    state: Any,
    evidence: Evidence,
    top: int,
    spread: float | None,
    prob: float,
) -> Tornado:
    """Return the sensitivity of ``P(variable = state | evidence)`` in a network or a posterior."""
    node = discrete_target(model._ensemble, variable, evidence)
    code, given = node.code(state), ", ".join(evidence.phrases(model.schema))
    graph = model._source.graph
    nodes = graph.ancestral([node.name, *evidence.names], evidence.cut) - evidence.cut
    found = swings(
        model,
        f"P({node.name} = {node.states[code]}{f' | {given}' if given else ''})",
        lambda source: Expectations(source, evidence, by_draw=True).joint([node.name])[code],
        nodes,
        top,
        spread,
        prob,
    )
    if found.table.empty and (
        general := [name for name in graph.schema if name in nodes & graph.general]
    ):
        raise PgmBayesError(
            "A tornado moves the probabilities of tables, and this answer rests on the regressions "
            f"of {listing(general)} alone. On a posterior, use variance_by_cpd()."
        )
    return found


def swings(
    model: Any,
    title: str,
    result: Callable[[Source], Array],
    nodes: Collection[Label],
    top: int,
    spread: float | None,
    prob: float,
    threshold: float | None = None,
) -> Tornado:
    """Recompute a result exactly at both ends of the range of each probability of some nodes.

    The changed networks go through the engine as if they were draws.
    """
    require_whole("top", top, 1)
    require_share("prob", prob)
    network = model._at_means()
    if spread is None and network is model:
        spread = SPREAD
    if spread is None:
        ranges = f"Each probability moves over its {100 * prob:g}% credible interval."
    else:
        require_share("spread", spread)
        ranges = f"Each probability moves by {100 * spread:g}% of its distance from 0 or 1."
    chosen = [n for n in network.schema if n in nodes and n not in network.diagram.decisions]
    tables = [table for name in chosen for table in _tables(network, name)]
    if fixed := [name for name in chosen if name not in {table.node for table in tables}]:
        ranges += f" The coefficients of {listing(fixed, 3)} stay fixed."
    if (count := sum(table.values.size for table in tables)) > MAX_PROBABILITIES:
        raise TooLarge(
            f"{count:,} probabilities bear on this result, and the limit is {MAX_PROBABILITIES:,}. "
            "Use derivatives(), which takes them all in one pass."
        )
    baseline = float(result(network._source)[0])
    labels, rows = [], [np.empty((0, 5))]
    for table in tables:
        values, cells = table.values.ravel(), table.free_cells()
        if spread is None:
            ends = np.array(equal_tailed(table.draws(model), prob, axis=0))
        else:
            ends = values + spread * np.minimum(values, 1 - values) * np.array([[-1], [1]])
        step = max(1, CHUNK_CELLS // len(values))
        for part in (cells[start : start + step] for start in range(0, len(cells), step)):
            found = result(table.varied(network, np.tile(part, 2), ends[:, part].ravel()))
            results = np.resize(found, (2, len(part)))
            rows.append(np.column_stack([values[part], *ends[:, part], *results]))
        labels += [table.labels[cell] for cell in cells]
    frame = pd.DataFrame(np.vstack(rows), pd.Index(labels, name="parameter"), COLUMNS[:-1])
    frame["swing"] = (frame["at_high"] - frame["at_low"]).abs()
    frame = frame[frame["swing"] > ROUNDING * frame["at_high"].abs()]
    frame = frame.sort_values("swing", ascending=False, kind="stable").head(top)
    return Tornado(frame, baseline, title, ranges, threshold)


@dataclass(frozen=True, eq=False)
class _Table:
    """An array of a node's CPD whose rows sum to 1. ``key`` is its name among the CPD's arrays."""

    node: Label
    key: str
    values: Array
    labels: list[str]

    def free_cells(self) -> Array:
        """Return the cells that can move. Of a row's only two, one mirrors the other."""
        free = (self.values > 0) & (self.values < 1)
        mirror = (free.sum(axis=-1, keepdims=True) == 2) & (free.cumsum(axis=-1) == 2)
        return np.flatnonzero(free & ~mirror)

    def draws(self, posterior: Any) -> Array:
        drawn = posterior._drawn(self.node).arrays
        array = (drawn if self.key in drawn else posterior._draws_of(self.node))[self.key]
        return array.reshape(len(array), -1)

    def varied(self, network: Any, cells: Array, targets: Array) -> Source:
        """Return a draw for each cell, in which the rest of its row makes room in proportion."""
        width, draws = self.values.shape[-1], np.arange(len(cells))
        batch = np.tile(self.values.reshape(-1, width), (len(cells), 1, 1))
        rows, states = np.divmod(cells, width)
        batch[draws, rows, states] = 0
        batch[draws, rows] *= ((1 - targets) / batch[draws, rows].sum(axis=-1))[:, None]
        batch[draws, rows, states] = targets
        cpd: Any = network.cpds[self.node].take(None)
        cpd = cpd.with_arrays({**cpd.arrays, self.key: batch.reshape(-1, *self.values.shape)})
        if isinstance(cpd, Parametric):
            cpd = cpd_of(cpd.family, cpd.parent_set, cpd.values)
        point = network._source.main

        def drawn(name: Label) -> Any:
            return cpd if name == self.node else point.drawn(name)

        return Source(point, replace(point, drawn=drawn, size=len(cells)))


def _tables(network: Any, name: Label) -> Iterator[_Table]:
    cpd, parent_set = network.cpds[name], network.parent_sets[name]
    if isinstance(cpd, Categorical):
        labels = Dirichlet(1).parameters(parent_set)[0].labels(parent_set)
        yield _Table(name, "probabilities", cpd.probabilities, labels)
    elif isinstance(cpd, Parametric):
        for own in cpd.family.parameters(parent_set):
            if own.support == "simplex" and not (own.hyper or own.in_logs):
                yield _Table(name, own.key, cpd.values[own.key], own.labels(parent_set))


def derivatives(
    source: Source, target: Label, code: int, evidence: Evidence, decisions: Collection[Label]
) -> pd.DataFrame:
    """Return the derivative of ``P(target = code | evidence)`` by each parameter of a network."""
    # The derivative by a probability of 0 is the limit of that by a tiny one.
    found = derivatives_by_node(replace(source.main, floor=1e-100), evidence, target, code)
    found = {name: rows for name, rows in found.items() if name not in decisions}
    labels = [
        label
        for parent_set in (source.graph.parent_sets[name] for name in found)
        for parameter in stated(Prior(), parent_set).parameters(parent_set)
        for label in parameter.labels(parent_set)
    ]
    values = np.vstack([np.empty((0, 1)), *found.values()])
    return pd.DataFrame(values, pd.Index(labels, name="parameter"), ["derivative"])


def expected_information(
    ensemble: Ensemble, variable: Label, evidence: Evidence, candidates: Any, prob: float
) -> pd.DataFrame:
    """Return each candidate's mutual information with a variable, the greatest first."""
    target = discrete_target(ensemble, variable, evidence).name
    asked, sources = names_in(ensemble.schema, candidates), [own for own, _ in ensemble.members]
    names = [name for name in asked if name != target and name not in evidence.values]
    drawn = np.hstack([_mutual_information(own, evidence, target, names) for own in sources])
    frame = with_interval("information", drawn.mean(axis=1), drawn, prob)
    if sources[0].draws is None:
        frame = frame[["information"]]
    frame.index = pd.Index(names, name="variable", tupleize_cols=False)
    return frame.sort_values("information", ascending=False, kind="stable")


def discrete_target(ensemble: Ensemble, variable: Label, evidence: Evidence) -> Discrete:
    """Return the variable of a question, which must be discrete, unobserved and answerable."""
    node = ensemble.schema[variable]
    if not isinstance(node, Discrete):
        raise PgmBayesError(
            f"This needs a discrete variable, and {node.name!r} is continuous.",
            Advice("Fit the model with {bins}.", bins={node.name: 5}),
        )
    evidence.require_open(node.name)
    ensemble.require_possible(evidence)
    return node


def with_interval(name: str, point: Array, drawn: Array, prob: float) -> pd.DataFrame:
    """Return a column of estimates beside the intervals of their ``(estimates, draws)``."""
    lower, upper = equal_tailed(drawn, prob)
    return pd.DataFrame({name: point, "lower": lower, "upper": upper})


def _mutual_information(
    source: Source, evidence: Evidence, target: Label, names: list[Label]
) -> Array:
    """Return ``H(target) - E[H(target | name)]`` in nats, as ``(names, draws)``."""
    sizes, plain = source.graph.sizes, routes.is_plain(source, evidence)
    numbers = [name for name in names if name not in sizes]
    found = {name: _with_gaussian(source, evidence, target, name) for name in numbers if plain}
    cuts = {} if plain or not numbers else _cuts(source, evidence, numbers)
    rest = [name for name in names if name not in found]
    asks = [Ask((target, name), cuts={name: cuts[name]} if name in cuts else {}) for name in rest]
    for name, answer in zip(rest, routes.answers(source, evidence, asks), strict=True):
        joint: Any = answer.drawing() if answer.drawing else answer.predictive
        found[name] = _information_in(joint.reshape(*np.shape(answer.predictive), -1))  # type: ignore[arg-type]
    return np.reshape([found[name] for name in names], (-1, (source.draws or source.main).size))


def _cuts(source: Source, evidence: Evidence, numbers: list[Label]) -> dict[Label, Array]:
    """Return the cuts between the ``PARTS`` of some numbers, in standard units."""
    particles = Sampler(source.main.mean, evidence, kept=numbers).particles(PILOT_BATCHES)
    levels = np.arange(1, PARTS) / PARTS
    found = (quantiles(particles.columns[name], particles.weights, levels) for name in numbers)
    return {name: np.unique(own + BESIDE) for name, own in zip(numbers, found, strict=True)}


def _with_gaussian(source: Source, evidence: Evidence, target: Label, other: Label) -> Array:
    """Return the mutual information with a mixture of Gaussians, as ``(draws,)``."""
    parameters, graph = source.draws or source.main, source.graph
    question = Question(graph, evidence, ((target, other),))
    components = question.solve(parameters)[1][0][:3]
    count = components.shape[1]
    cells = count * count * len(KNOTS) * len(NODES)
    require_room(cells, f"The density of {other!r} mixes over", question.plan.wanted[0])
    step = chunk(8 * cells)
    parts = (components[..., start : start + step] for start in range(0, parameters.width, step))
    return np.concatenate(
        [_information_in(_joint_on_grid(part, graph.sizes[target])) for part in parts]
    )


def _information_in(joint: Array) -> Array:
    """Return the mutual information of a joint table ``(states, other's states, draws)``."""
    entr = scipy.special.entr
    apart = entr(joint.sum(axis=0)).sum(axis=0) + entr(joint.sum(axis=1)).sum(axis=0)
    return np.maximum(apart - entr(joint).sum(axis=(0, 1)), 0.0)


def _joint_on_grid(components: Array, states: int) -> Array:
    """A mixture's mass at Gauss-Legendre points, ``(states, points, draws)``."""
    weights, means, sds = components
    draws = weights.shape[-1]
    knots = np.sort((means + KNOTS[:, None, None] * sds).reshape(-1, draws), axis=0)
    half = np.diff(knots, axis=0) / 2
    points = (knots[:-1] + half * (1 + NODES[:, None, None])).reshape(-1, draws)
    z = (points - means[:, None]) / sds[:, None]
    densities = np.exp(-0.5 * z * z) * (weights / sds)[:, None]
    mass = densities.reshape(states, -1, *points.shape).sum(axis=1)
    mass *= (half * NODE_WEIGHTS[:, None, None]).reshape(-1, draws)
    return mass / mass.sum(axis=(0, 1))
