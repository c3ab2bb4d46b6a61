"""The posterior of conjugate CPDs given rows with empty cells, by data augmentation.

That posterior is a mixture of conjugate updates, one for each completion of the table. A sweep
draws the empty cells given the parameters, and then the parameters from the update that the
completed rows give (Tanner and Wong, 1987). Only the incomplete rows are visited. The same
completions, taken in exact proportion, give the EM algorithm and a survey's effective sizes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any, cast

import numpy as np

from pgmbayes.budget import require_memory
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.data.statistics.sufficient import Counts, Moments, count_cells, effective, ratio
from pgmbayes.errors import Advice, PgmBayesError, TooLarge
from pgmbayes.families.abilities import Clustered, Conjugate
from pgmbayes.families.protocol import Values
from pgmbayes.fitting.gaps import Gap, Observed
from pgmbayes.fitting.packed.circuit import MAX_TERMS, Completer
from pgmbayes.posterior.draws import by_parameter, effective_size, slices
from pgmbayes.posterior.record import Record

FEWEST_SWEEPS = 125
"""Of each chain. Where sweeps are costly, each gives several draws of the parameters."""

FIRST_WORK, MOST_WORK = 2e8, 6e8
"""The first run takes up to this many terms of the circuit, and a longer one at most the second.
A term takes a few nanoseconds."""

MOST_SWEEPS = 1_000
"""Chains that have not mixed may take this many at any cost, since NUTS would cost far more."""

NODE_WORK, PARAMETER_WORK, SLOT_WORK = 10_000, 10, 4
"""What a node's update, a parameter's draw and a Gaussian's term cost, in terms of the circuit."""

WANTED_SIZE, LEAST_SIZE = 400, 200
"""A run is made longer until every parameter has the first number of effective draws. With fewer
than the second it has not mixed, as happens when the empty cells hide most of the information."""

MOST_STEPS, TOLERANCE = 2_000, 1e-7
"""The EM algorithm stops when no probability or standardised coefficient moves further."""


def augmented(
    record: Record,
    observed: Observed,
    shape: tuple[int, int],
    rng: np.random.Generator,
    start: Mapping[Label, Values] | None = None,
    most_work: float = MOST_WORK,
) -> dict[Label, Values]:
    """Return draws ``(chains, draws, ...)`` of those nodes of the gaps whose chains have mixed.

    ``observed`` must not have merged rows by their moments. ``start`` has a draw for each chain.
    """
    nodes, found = completable(record, observed), dict[Label, Values]()
    chains, draws = shape
    size = sum(p.size for name in nodes for p in record.parameters(name))
    require_memory(16 * size * chains * draws, "Summing out the empty cells", "Take fewer draws.")
    sweeps, least = 0, dict[Label, float]()
    while nodes:
        try:
            augmenter = Augmenter(record, observed.of(nodes))
        except TooLarge:
            break
        completer, cost = augmenter.completer, augmenter.work(chains)
        theta = augmenter.start().repeat(chains, 0) if start is None else completer.theta(start)
        if not sweeps:
            sweeps = int(np.clip(FIRST_WORK / cost, FEWEST_SWEEPS, max(draws, FEWEST_SWEEPS)))
            theta = augmenter.run(theta, max(sweeps // 4, FEWEST_SWEEPS // 2), 0, rng)[0]
        else:
            growth = 1.5 * WANTED_SIZE / min(least[name] for name in nodes)
            most = max(most_work / cost, 0 if found.keys() >= set(nodes) else MOST_SWEEPS)
            longer = int(min(sweeps * max(growth, 2), most))
            if longer < 2 * sweeps:
                break
            sweeps = longer
        (start, values), slow = map(completer.values, augmenter.run(theta, sweeps, draws, rng)), []
        for component in observed.components(nodes):
            worst = min(least_effective_size(values[name]) for name in component)
            least |= dict.fromkeys(component, worst)
            if worst >= LEAST_SIZE:
                found |= {name: values[name] for name in component}
            work = sweeps * cost * len(component) / len(nodes)
            needed = LEAST_SIZE / worst
            if worst < WANTED_SIZE and (work * needed < most_work or sweeps * needed < MOST_SWEEPS):
                slow += component
        nodes = slow
    return found


def expected_statistics(record: Record, observed: Observed) -> dict[Label, Any]:
    """Return every node's expected statistics at the likelihood's maximum, by the EM algorithm."""
    statistics, families = dict(observed.statistics), cast(Any, record.families)
    if not observed.gaps:
        return statistics
    completer = Completer(observed.gaps)
    # A probability that starts at 0 would stay there, so the start is the posterior mean.
    first = record.statistics if record.schema.hidden else statistics
    values = {n: families[n].updated(first[n]).mean_values() for n in completer.places}
    for _ in range(MOST_STEPS):
        for name, own in completer.statistics(values, None).items():
            statistics[name] = observed.statistics[name] + own[0]
        before, values = values, {n: families[n].most_likely(statistics[n]) for n in values}
        old, new = (np.logaddexp(0, completer.theta(own)) for own in (before, values))
        if np.abs(new - old).max() < TOLERANCE:
            break
    return statistics


def completable(record: Record, observed: Observed) -> list[Label]:
    """Return the nodes of the gaps' components that are conjugate and have whole weights."""
    others, touched, nodes = {*record.lacking(Conjugate), *record.general}, observed.touched, []
    for component in observed.components([name for name in record.schema if name in touched]):
        weights = (gap.rows.frequencies for gap in observed.of(component).gaps)
        if others.isdisjoint(component) and all((own == own.round()).all() for own in weights):
            nodes += component
    return nodes


class Augmenter:
    """The steps of data augmentation and of the EM algorithm, on rows of ``theta``.

    Nodes of one family and width are updated as one, so a step's cost is mostly that of the rows.
    ``completer`` turns ``theta`` into each node's values and back.
    """

    def __init__(self, record: Record, observed: Observed) -> None:
        self.completer, families = Completer(observed.gaps), cast(Any, record.families)
        alike = defaultdict(list)
        for name in self.completer.places:
            alike[type(families[name]), record.parent_sets[name].shape[-1]].append(name)
        stacks = {names[0]: names for names in alike.values()}
        self._stacked, self._parent_sets = self.completer.stacked(stacks), record.parent_sets
        self._priors = {key: _stacked(record, observed, names) for key, names in stacks.items()}
        _, slots, _, inputs = self.completer.circuit.arrays
        numbers = sum(map(_hidden_numbers, observed.gaps))
        if numbers > MAX_TERMS:
            raise TooLarge(f"A completion of the table takes more than {MAX_TERMS:,} numbers.")
        parameters = PARAMETER_WORK * self.completer.size
        self._work = len(inputs) + SLOT_WORK * (len(slots) + numbers) + parameters

    def work(self, chains: int) -> float:
        """Return the cost of a sweep of some chains."""
        return chains * self._work + NODE_WORK * len(self._priors)

    def start(self) -> Array:
        """Return the mean given the complete rows alone, as one row."""
        return self._stacked.theta({key: own.mean_values() for key, own in self._priors.items()})

    def step(self, theta: Array) -> tuple[Array, Array]:
        """Return the means given the expected statistics, and the gaps' log likelihood before."""
        statistics, logs = self._stacked.completed(theta, None)
        means = {k: own.updated(statistics[k]).mean_values() for k, own in self._priors.items()}
        return self._stacked.theta(means)[0], logs

    def scattered(self, theta: Array, share: float, count: int, rng: np.random.Generator) -> Array:
        """Draw from the posterior that a ``share`` of one row's expected statistics would give."""
        statistics = self._stacked.completed(theta[None], None)[0]
        few = {key: own[0].scaled(np.asarray(share)) for key, own in statistics.items()}
        return self._drawn(few, count, rng)

    def run(
        self, theta: Array, sweeps: int, draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Sweep from a row for each chain. Return their ends, and draws spread evenly over them."""
        kept, ends = np.empty((draws, *theta.shape)), np.arange(sweeps + 1) * draws // sweeps
        for first, last in pairwise(ends.tolist()):
            drawn = self._drawn(self._stacked.completed(theta, rng)[0], max(last - first, 1), rng)
            theta, kept[first:last] = drawn[-1], drawn[: last - first]
        return theta, kept.swapaxes(0, 1)

    def _drawn(self, statistics: Mapping[Label, Any], count: int, rng: Any) -> Array:
        drawn = {
            key: own.updated(statistics[key]).draw_prior(self._parent_sets[key], count, rng)
            for key, own in self._priors.items()
        }
        return self._stacked.theta(drawn)


def _stacked(record: Record, observed: Observed, names: list[Label]) -> Any:
    """Return some nodes' posteriors given their complete rows, with one axis of configurations."""
    families, parts = cast(Any, record.families), []
    for name in names:
        own = families[name].updated(observed.statistics[name])
        arrays = (getattr(own, f.name) for f in fields(own))
        axes = record.parent_sets[name].discrete
        parts.append([array.reshape(-1, *array.shape[len(axes) :]) for array in arrays])
    return type(own)(*map(np.concatenate, zip(*parts, strict=True)))


def _hidden_numbers(gap: Gap) -> float:
    count = sum(isinstance(gap.rows.schema[name], Continuous) for name in gap.hidden)
    return count * float(gap.rows.frequencies.sum())


def least_effective_size(values: Values) -> float:
    """Probabilities are judged as they are, and variances by their logs."""
    scales: Any = {"log_p": np.exp, "sigma2": np.log}
    draws = by_parameter(*(scales.get(key, np.asarray)(array) for key, array in values.items()))
    sizes = np.concatenate([effective_size(draws[some]) for some in slices(draws)])
    return float(np.fmin.reduce(sizes, initial=np.inf))


def with_own_sizes(record: Record, observed: Observed, squared: Observed) -> Observed:
    """Rescale a likelihood. ``squared`` is that of the same rows with their squared weights.

    An incomplete row belongs to several configurations at once, so it cannot take the factor of
    one. All the rows of a component take its smallest factor, which overstates none of them. Each
    configuration then gets the rest of its complete rows' effective size as pseudo-rows. These have
    the expected statistics at the likelihood's maximum, so they leave that maximum where it is.

    Lighter rows would hide the variance between the groups of a random intercept. So beside a
    family that counts clusters itself, the others' design effects are left to their draws.
    """
    rows, touched, families = record.rows_for("This"), observed.touched, record.families
    others = {*record.lacking(Conjugate), *record.general}
    scales, added, widenings = dict[Label, float](), {}, dict[Label, float]()
    for nodes in observed.components([name for name in record.schema if name in touched]):
        complete = {name: observed.statistics[name] for name in nodes}
        if others.intersection(nodes) or not all(own.rows for own in complete.values()):
            least = min(_least_factor(rows, record.parent_sets[name]) for name in nodes)
            plain = {n: s for n, s in complete.items() if not isinstance(families[n], Clustered)}
            if len(plain) < len(nodes) and all(map(_can_be_widened, plain.values())):
                widenings |= {n: least * s.rows / effective(s).rows for n, s in plain.items()}
            elif rows.clustered and rows.design is not None:
                _require_no_group_term(record, nodes, rows.design.column)
                # A hidden cause may hold the correlations of them all.
                total = sum(rows.design.correlations.get(name, 0.0) for name in nodes)
                least /= 1 + (rows.design.size - 1) * min(total, 1)
        else:
            expected, factors = _completed(record, observed.of(nodes), squared.of(nodes))
            least = min(float(own[own > 0].min()) for own in factors.values())
            for name, own in complete.items():
                rest = np.maximum(factors[name] - least, 0) * own.count
                added[name] = expected[name].scaled(ratio(rest, expected[name].count))
        scales |= dict.fromkeys(nodes, least)
    found = _scaled(observed, scales)
    statistics = {n: own + added[n] if n in added else own for n, own in found.statistics.items()}
    return replace(found, statistics=statistics, widenings=widenings)


def _can_be_widened(statistics: Any) -> bool:
    return isinstance(statistics, Counts | Moments) and statistics.rows > 0


def _require_no_group_term(record: Record, nodes: Iterable[Label], column: Label) -> None:
    """Refuse a random intercept for the clusters in a node whose rows must count for less."""
    for name in nodes:
        if column in getattr(record.families[name], "groups", ()):
            raise PgmBayesError(
                f"The random intercept of {name!r} cannot be fitted with clusters where empty "
                "cells tie it to a NoisyMax, a duration or your own family.",
                Advice("Pass {missing}.", missing="available"),
                Advice(
                    "Or pass {clusters} and name the column in the family's groups.", clusters=False
                ),
            )


def _completed(
    record: Record, observed: Observed, squared: Observed
) -> tuple[dict[Label, Any], dict[Label, Array]]:
    """Return a component's expected statistics, and the factor of each of their configurations.

    It is that of the complete rows or, if heavier incomplete rows may belong there, of all of them.
    """
    rows, nodes = record.rows_for("This"), [n for n in record.schema if n in observed.touched]
    # Every row counts at least once here, or the EM algorithm would find no variance in light ones.
    up = 1 / ratio(rows.squares, rows.frequencies)[rows.frequencies > 0].min()
    expected = expected_statistics(record, _scaled(observed, dict.fromkeys(nodes, up)))
    families: Any = record.families
    values = {name: families[name].most_likely(expected[name]) for name in nodes}
    factors = {}
    for name, own in Completer(squared.gaps).statistics(values, None).items():
        whole = ratio(expected[name].count / up, squared.statistics[name].count + own[0].count)
        complete = observed.statistics[name]
        factors[name] = np.where(complete.count > 0, np.minimum(complete.own_scale, whole), 0)
    return expected, factors


def _least_factor(rows: Rows, parent_set: ParentSet) -> float:
    """Return the smallest of Kish's factors, over the states of each parent that is recorded."""
    squared, least = replace(rows, weights=rows.squares), 1.0
    for parent in parent_set.discrete:
        factors = ratio(count_cells(rows, (parent,)), count_cells(squared, (parent,)))
        least = float(factors[factors > 0].min(initial=least))
    return least


def _scaled(observed: Observed, scales: Mapping[Label, float]) -> Observed:
    """Multiply some components' weights. The other nodes take their effective statistics."""

    def gaps(old: Iterable[Gap]) -> list[Gap]:
        return [
            replace(
                gap, rows=replace(gap.rows, weights=gap.rows.frequencies * scales[gap.nodes[0]])
            )
            for gap in old
        ]

    statistics = {
        name: own.scaled(np.asarray(scales[name]))
        if name in scales and isinstance(own, Counts | Moments)
        else effective(own)
        for name, own in observed.statistics.items()
    }
    return Observed(statistics, gaps(observed.gaps), gaps(observed.general_gaps), scales)
