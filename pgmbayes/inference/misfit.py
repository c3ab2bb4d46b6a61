"""How far a network's answers may be from the population's, and the intervals that allow for it.

This is a model discrepancy (Kennedy and O'Hagan, 2001). The discrepancy of an answer is a sum of
terms with mean zero: one for the outcome's own distribution, one for each condition, and one for
each pair of conditions. It is measured in standard deviations of the outcome given the evidence,
which for a probability is the scale ``2 asin(sqrt(p))``.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, compress
from typing import Any

import numpy as np
import scipy

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Variable, is_number
from pgmbayes.errors import worded
from pgmbayes.inference.events import state_values
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.stored import Stored

SHARE, MEAN = 0, 1
"""The two kinds of outcome, as they index a misfit's arrays."""

FREEDOM = 4
"""The discrepancy is Student's t with these degrees of freedom, since its size is an estimate."""

RAREST = 0.02
"""A rarer condition is taken to have the discrepancy of one with this probability."""

LARGEST = 1.0
"""The greatest variance of a discrepancy."""

NOTED = 1.15
"""A printed answer mentions misfit that widens its interval by at least this factor."""

STREAMS = 16
"""The most independent normal draws from which one condition's term is made."""


@dataclass(frozen=True, eq=False)
class Misfit(Stored, kind="misfit"):
    """The variances of the terms, for ``p`` columns. Without columns, nothing is widened.

    ``alone`` and ``joint`` have the shape ``(2, p)``: a kind of outcome, and its column. ``given``
    is ``(2, 2, p, p)``: it starts with whether the ``target`` is among the conditions, and ends
    with the condition's column. It and ``joint`` are per unit of the conditions' squared
    ``loadings``. ``size`` is the number of rows that they were estimated from, and ``shares`` has
    the discrete columns' proportions.
    """

    size: float = 0.0
    columns: tuple[Label, ...] = ()
    alone: Array = field(default_factory=lambda: np.zeros((2, 0)))
    given: Array = field(default_factory=lambda: np.zeros((2, 2, 0, 0)))
    joint: Array = field(default_factory=lambda: np.zeros((2, 0)))
    shares: Mapping[Label, Array] = field(default_factory=dict)
    uneven: tuple[Label, ...] = ()
    """The columns whose empty cells lie in rows unlike the others, so that no count is fair."""
    target: Label | None = None

    @cached_property
    def _places(self) -> dict[Label, int]:
        return {name: place for place, name in enumerate(self.columns)}

    def place(self, name: Label) -> int:
        """Return a column's place in ``padded``."""
        return self._places.get(name, len(self.columns))

    @cached_property
    def padded(self) -> list[Array]:
        """The three arrays, each with its means at the end for columns that were not compared."""
        arrays, added = (self.alone, self.given, self.joint), [(0, 0), (0, 0), (0, 1), (0, 1)]
        widths = added[1:3], added, added[1:3]
        return [np.pad(a.astype(float), w, "mean") for a, w in zip(arrays, widths, strict=True)]

    def terms(self, kind: int, outcome: Label, conditions: list[Label]) -> tuple[Any, Array, Any]:
        """Return the variances of an outcome alone, of each condition's term, and of a pair's."""
        (alone, given, joint), own = self.padded, self.place(outcome)
        given = given[int(self.target in conditions), kind, own]
        return alone[kind, own], given[[self.place(name) for name in conditions]], joint[kind, own]

    def by_node(self, names: Iterable[Label]) -> "Misfit":
        """Return the same misfit in a form whose arrays alone give the terms of some nodes."""
        return self

    def shares_of(self, variable: Discrete) -> Array:
        return self.shares.get(variable.name, np.full(len(variable), 1 / len(variable)))

    def variance(self, kind: int, outcome: Label, loads: Mapping[Label, Any]) -> Any:
        """Return an outcome's discrepancy variance, given each condition's squared loadings.

        Those may be arrays over rows, with 0 for an empty cell. With ``k`` conditions, the pairs
        count as ``k - 1`` terms of their average size.
        """
        alone, given, joint = self.terms(kind, outcome, list(loads))
        if not loads:
            return min(alone, LARGEST)
        own = np.array(list(loads.values()), float)
        pairs = (own.sum(axis=0) ** 2 - (own**2).sum(axis=0)) / np.maximum((own > 0).sum(axis=0), 1)
        return np.minimum(alone + given @ own + joint * pairs, LARGEST)

    def basis(self, variable: Discrete) -> Callable[[Array], Array]:
        """Return the function from a distribution over a column's states to its loadings."""
        shares = self.shares_of(variable)
        if variable.groups is None:
            return lambda own: (own - shares) / np.sqrt(np.maximum(shares, RAREST))
        ends = scipy.special.ndtri(np.clip(np.append(0, np.cumsum(shares)) / shares.sum(), 0, 1))
        return lambda own: normal_loadings(ends[:-1], ends[1:]) @ own

    def loadings(self, variable: Variable, evidence: Evidence) -> Array:
        """Return how far a condition moves a column from its own distribution.

        For a state with probability ``p`` the squared length is ``(1 - p) / p``. For a number the
        two entries are the means of the first two Hermite polynomials of its normal score.
        """
        name = variable.name
        if isinstance(variable, Continuous):
            ends = (evidence.values[name],) * 2 if name in evidence.values else None
            found = normal_loadings(*(ends or evidence.ends(variable, False)))
        elif name in evidence.values:
            found = self.basis(variable)(np.arange(len(variable)) == evidence.values[name])
        else:
            weights = evidence.likelihoods[name][:, 0] * self.shares_of(variable)
            found = self.basis(variable)(weights / (weights.sum() or 1))
        return found / max(1.0, np.sqrt(RAREST * (found @ found)))

    def mean_loadings(self, rows: Rows, name: Label) -> Array:
        """Return the ``loadings`` of a column's distribution in some rows."""
        rows, variable = rows.take(rows.observed(name)), rows.schema[name]
        column, shares = rows.columns[name], rows.frequencies / rows.frequencies.sum()
        if isinstance(variable, Continuous):
            return normal_loadings(column, column) @ shares
        return self.basis(variable)(np.bincount(column, shares, len(variable)))

    def row_loads(self, rows: Rows, outcome: Label) -> dict[Label, Array]:
        """Return the squared loadings of each row's cells."""
        found = {}
        for name, variable in rows.schema.items():
            column = rows.columns[name]
            if isinstance(variable, Continuous):
                loads = (normal_loadings(*[np.nan_to_num(column)] * 2) ** 2).sum(axis=0)
            else:
                basis, codes = self.basis(variable), np.arange(len(variable))
                loads = np.array([(basis(codes == code) ** 2).sum() for code in codes])[column]
            found[name] = np.minimum(loads, 1 / RAREST) * rows.observed(name)
        return {name: loads for name, loads in found.items() if name != outcome}


@np.errstate(all="ignore")
def normal_loadings(low: Any, high: Any) -> Array:
    """Return the means of ``z`` and ``(z^2 - 1) / sqrt(2)`` for a standard normal in a range."""
    low, high = np.clip(low, -7, 7), np.clip(high, -7, 7)
    mass, middle = scipy.special.ndtr(high) - scipy.special.ndtr(low), (low + high) / 2
    at_low, at_high = (np.exp(-(end**2) / 2) / np.sqrt(2 * np.pi) for end in (low, high))
    first = np.where(mass > 1e-6, (at_low - at_high) / mass, middle)
    second = np.where(mass > 1e-6, (low * at_low - high * at_high) / mass, middle**2 - 1)
    return np.stack([first, second / np.sqrt(2)])


def reach(variance: Any, prob: float) -> Any:
    """Return the half-width of the interval of a discrepancy."""
    scale = np.sqrt(variance * (FREEDOM - 2) / FREEDOM)
    return scale * scipy.special.stdtrit(FREEDOM, (1 + prob) / 2)


def widened(point: Any, lower: Any, upper: Any, half: Any) -> tuple[Any, Any]:
    """Add a half-width to each side of an interval, in quadrature."""
    middle = np.clip(point, lower, upper)
    return middle - np.hypot(middle - lower, half), middle + np.hypot(upper - middle, half)


def widened_shares(point: Any, lower: Any, upper: Any, half: Any) -> tuple[Any, Any]:
    """Widen intervals of probabilities. One that is exactly 0 or 1 follows from a rule."""
    ends = widened(_angle(point), _angle(lower), _angle(upper), half)
    kept = (upper <= 0) | (lower >= 1) | (half == 0)
    return np.where(kept, lower, _share(ends[0])), np.where(kept, upper, _share(ends[1]))


def widening_of(ends: tuple[Array, Array], own: tuple[Array, Array]) -> float:
    """Return the total width of some intervals, over that of the network's own."""
    width, before = (float(np.sum(upper - lower)) for lower, upper in (ends, own))
    return max(width / before, 1.0) if before > 0 else 1.0


def misfit_notes(widening: float, own: str) -> list[str]:
    """Return the line, if any, in which a printed answer says what misfit has done to it."""
    if widening < NOTED:
        return []
    return [
        f"Widened {widening:.1f} times for the network's misfit, from its own {own}. "
        + worded("pgmbayes.analyze would be sharper.", "The analyze command would be sharper.")
    ]


def _angle(share: Any) -> Any:
    return 2 * np.arcsin(np.sqrt(np.clip(share, 0, 1)))


def _share(angle: Any) -> Any:
    return np.sin(np.clip(angle, 0, np.pi) / 2) ** 2


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """The discrepancy of one answer, which is of probabilities unless it has a ``spread``."""

    misfit: Misfit
    names: tuple[Label, ...]
    loadings: Mapping[Label, Array]
    spread: float | None = None
    """The standard deviation of a number given the evidence."""
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @property
    def _kind(self) -> int:
        return SHARE if self.spread is None else MEAN

    @cached_property
    def variance(self) -> float:
        """In a joint outcome, each column also counts as a condition of the later ones."""
        loads, total = {name: float(own @ own) for name, own in self.loadings.items()}, 0.0
        for name in self.names:
            total += self.misfit.variance(self._kind, name, loads)
            loads.setdefault(name, 1.0)
        return float(min(total, LARGEST))

    def ends(self, point: Array, own: tuple[Array, Array], prob: float) -> tuple[Array, Array]:
        """Return the intervals that include the discrepancy, given the network's ``own``."""
        half = reach(self.variance, prob)
        if self.spread is None:
            return widened_shares(point, *own, half)
        lower, upper = widened(point, *own, half * self.spread)
        low, high = np.minimum(self.bounds[0], own[0]), np.maximum(self.bounds[1], own[1])
        return np.maximum(lower, low), np.minimum(upper, high)

    def added_to(self, draws: Array, outcomes: list[tuple[Any, int]]) -> Array:
        """Add a draw of the discrepancy to each of ``(outcomes, draws)``.

        Each outcome is a key and a sign, which is -1 for the opposite of the key's event. Terms are
        drawn alike in all answers, so those that two answers share cancel in their difference.
        """
        size = draws.shape[-1]
        tails = np.sqrt((FREEDOM - 2) / _stream("tails").chisquare(FREEDOM, size))
        total: Array = sum(self._terms(size), np.zeros(size))
        total *= np.sqrt(self.variance) / (total.std() or 1)
        noise = tails * [sign * np.roll(total, _key(self.names, key)) for key, sign in outcomes]
        if self.spread is not None:
            low, high = np.minimum(self.bounds[0], draws), np.maximum(self.bounds[1], draws)
            return np.clip(draws + self.spread * noise, low, high)
        ruled = (draws.max(axis=-1) <= 0) | (draws.min(axis=-1) >= 1)
        return np.where(ruled[:, None], draws, _share(_angle(draws) + noise))

    def _terms(self, size: int) -> Iterator[Array]:
        conditions, scores = list(self.loadings), {}
        for name, own in self.loadings.items():
            folded = np.bincount(np.arange(len(own)) % STREAMS, own)
            folded *= np.linalg.norm(own) / (np.linalg.norm(folded) or 1)
            scores[name] = folded @ _stream("given", name).standard_normal((len(folded), size))
        for name in self.names:
            alone, given, joint = self.misfit.terms(self._kind, name, conditions)
            yield np.sqrt(alone) * _stream("alone", name).standard_normal(size)
            yield from (np.sqrt(v) * scores[n] for n, v in zip(conditions, given, strict=True))
            weight = np.sqrt(2 * joint / max(len(conditions), 1))
            yield from (weight * scores[a] * scores[b] for a, b in combinations(conditions, 2))


def _key(*labels: Any) -> int:
    return zlib.crc32(repr(labels).encode())


def _stream(*labels: Any) -> np.random.Generator:
    return np.random.default_rng(_key(*labels))


def discrepancy_of(
    estimated: Callable[[], Misfit],
    graphs: list[Graph],
    names: tuple[Label, ...],
    evidence: Evidence,
    spread: Callable[[], float] | None = None,
    population: Rows | None = None,
) -> Discrepancy | None:
    """Return an answer's discrepancy, or None if it has none. A mean comes with its ``spread``.

    A column of a ``population`` is a condition, whose terms are averaged over its rows.
    """
    others = [name for name in graphs[0].schema if name not in evidence.values]
    averaged = [n for n in others if population is not None and population.observed(n).any()]
    known = replace(evidence, values={**dict.fromkeys(averaged, 0), **evidence.values})
    if (misfit := _needed(estimated, graphs, names, known, bool(spread))) is None:
        return None
    schema, observed = graphs[0].schema, [n for n in evidence.names if n not in evidence.cut]
    upstream = {n for graph in graphs for n in _ancestors(graph, [*names, *observed], evidence.cut)}
    conditions = [n for n in evidence.names if n not in evidence.cut or n in upstream]
    loadings = {name: misfit.loadings(schema[name], evidence) for name in conditions}
    if population is not None:
        loadings |= {name: misfit.mean_loadings(population, name) for name in averaged}
    if spread is None:
        return Discrepancy(misfit, names, loadings)
    return Discrepancy(misfit, names, loadings, spread(), _bounds(schema[names[0]]))


def row_variances(
    estimated: Callable[[], Misfit], graphs: list[Graph], outcome: Label, rows: Rows
) -> Array:
    """Return the discrepancy variance of an outcome's probabilities, given each row's cells."""
    others = [name for name in rows.schema if name != outcome]
    seen = np.array([rows.observed(name) for name in others], bool).reshape(len(others), len(rows))
    counted = np.zeros(len(rows), bool)
    # Only a row with no more cells than the largest family has can be answered by counting.
    few = np.flatnonzero(seen.sum(axis=0) <= max(map(len, graphs[0].parents.values())))
    for pattern in np.unique(seen[:, few], axis=1).T if len(few) else ():
        evidence = Evidence(dict.fromkeys(compress(others, pattern), 0))
        if _needed(estimated, graphs, (outcome,), evidence, False) is None:
            counted[few[(pattern == seen[:, few].T).all(axis=1)]] = True
    if counted.all() or not (misfit := estimated()).columns:
        return np.zeros(len(rows))
    loads = misfit.row_loads(rows, outcome)
    found = misfit.variance(SHARE, outcome, loads)
    if misfit.target in loads:
        del loads[misfit.target]
        without = misfit.variance(SHARE, outcome, loads)
        found = np.where(rows.observed(misfit.target), found, without)
    return found * ~counted


def spread_of(number: Any) -> float:
    """Return a distribution's standard deviation or, if it has none, half its central 68%."""
    if np.isfinite(sd := number.sd):
        return float(sd)
    return float(number.quantile(0.84) - number.quantile(0.16)) / 2


def outcome_of(event: Evidence | None) -> tuple[Any, int]:
    """Return an event's key and sign. An event and its opposite share a key."""
    if event is None or len(event.names) > 1:
        return event and tuple(event.wording.values()), 1
    if bounds := [*event.ranges.values(), *event.grouped.values()]:
        return None, -1 if bounds[0].low == -np.inf else 1
    (mask,) = event.likelihoods.values()
    return outcome_of_states(mask[:, 0] > 0)


def outcome_of_states(inside: Array) -> tuple[Any, int]:
    """Return the key and the sign of a set of states."""
    return tuple(np.flatnonzero(inside != inside[0]).tolist()), -1 if inside[0] else 1


def _ancestors(graph: Graph, names: list[Label], cut: frozenset[Label]) -> set[Label]:
    """Return the ancestors of some nodes, but not those beyond an intervention."""
    return graph.ancestral((parent for name in names for parent in graph.parents[name]), cut)


def _bounds(variable: Any) -> tuple[float, float]:
    """Return the limits of a column's means: it keeps its sign, and stays among its states."""
    if isinstance(variable, Discrete) and variable.groups is None:
        values: Any = state_values(variable)
        return float(np.nanmin(values)), float(np.nanmax(values))
    seen = (getattr(variable, "groups", None) or variable).range or (-1.0, 1.0)
    return 0.0 if seen[0] >= 0 else -np.inf, np.inf


def _needed(
    estimated: Callable[[], Misfit],
    graphs: list[Graph],
    names: tuple[Label, ...],
    evidence: Evidence,
    mean: bool,
) -> Misfit | None:
    """Return the misfit, unless there is none or the network answers by counting.

    It does so for a node given exactly its parents, and within any set of columns whose joint
    distribution is a full table and whose empty cells leave a fair sample.
    """
    asked = {*names, *evidence.names}

    def counts(graph: Graph, name: Label) -> bool:
        variable: Any = graph.schema[name]
        if variable.censoring:  # Each group of states has a whole curve of its own.
            return not any(map(is_number, graph.parent_sets[name].parents))
        if name in graph.general or graph.parent_sets[name].continuous:
            return False
        is_mean = mean and name in names and name not in evidence.names
        if isinstance(variable, Continuous):
            return is_mean and variable.affine
        whole_groups = name in evidence.values or (is_mean and not graph.parents[name])
        return variable.groups is None or whole_groups

    def is_row(graph: Graph) -> bool:
        parents = set(graph.parents[names[0]])
        is_given = asked - set(names) == parents and parents <= evidence.values.keys()
        return len(names) == 1 and is_given and counts(graph, names[0])

    def is_table(graph: Graph, members: set[Label]) -> bool:
        last = max(members, key=graph.rank.__getitem__, default=None)
        general = last in graph.general and last not in graph.schema.durations
        if last is None or general or not members <= {last, *graph.parents[last]}:
            return last is None
        return not graph.parent_sets[last].continuous and is_table(graph, set(graph.parents[last]))

    if all(map(is_row, graphs)) or not (misfit := estimated()).columns:
        return None

    def is_counted(graph: Graph) -> bool:
        members = asked
        if evidence.cut:  # It averages over the other causes, so their joint must be counted too.
            members = asked | _ancestors(graph, [*asked - evidence.cut], evidence.cut)
        is_fair = members.isdisjoint(misfit.uneven)
        return is_fair and all(counts(graph, n) for n in members) and is_table(graph, members)

    return None if all(map(is_counted, graphs)) else misfit
