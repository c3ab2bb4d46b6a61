"""The posterior over all permitted DAGs, under a uniform prior on them.

It is exact for a few variables, and otherwise comes from a blocked Gibbs sampler. Importing this
module loads Numba.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.compiling import compiled
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label, Schema
from pgmbayes.errors import Advice, TooLarge, require_whole, seed_of, warn
from pgmbayes.families.prior import Prior
from pgmbayes.progress import progress
from pgmbayes.structure import exact
from pgmbayes.structure.exact import ParentLists, Permitted
from pgmbayes.structure.local_scores import LocalScores, Places, as_mask, prepared
from pgmbayes.structure.scores import before_choosing
from pgmbayes.structure.search import Parents, Search, in_column_order

EXACT_VARIABLES, EXACT_SETS = 18, 600_000
"""The posterior is exact within both limits. With no constraints, that is up to 16 variables."""

MOST_VARIABLES = 200
MOST_ERROR, MOST_IN_NEW_SETS = 0.02, 0.1
"""Past these, a sampled posterior comes with a warning."""

BLOCK = 8
"""The nodes whose parents are redrawn together. A sweep has enough blocks to cover all once."""

ROUND, FEWEST_ROUNDS, MOST_ROUNDS = 100, 3, 10
"""The sweeps in a round of warm-up, and the number of those rounds."""

AIM = 0.01
"""The chains stop once every arc's Monte Carlo standard error is below this."""

NEW_SETS_AIM = 0.02
"""The warm-up ends once no node spends more of a round than this in sets that were just added."""

FIRST_SWEEPS = 500

FIRST_SETS, SETS_PER_ROUND = 300_000, 150_000
"""The sets that are scored at the start and in each later round, if there are few rows."""

FEW_ROWS = 4000
MARGIN = 10.0
"""A set is dropped when a subset scores this many nats better."""


@dataclass(frozen=True, eq=False)
class _NodeSets:
    """One node's sets. They are only ever appended, so a set keeps its place."""

    sets: list[Places] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_inside: dict[int, float] = field(default_factory=dict)
    """For each set that was scored, by bit mask, the best score of it and its known subsets."""
    expanded: set[int] = field(default_factory=set)

    def add(self, sets: list[Places], scores: Array) -> None:
        for parents, score in zip(sets, scores.tolist(), strict=True):
            mask = as_mask(parents)
            best = max([score, *(self.best_inside.get(mask ^ 1 << p, score) for p in parents)])
            self.best_inside[mask] = best
            if score > best - MARGIN:
                self.sets.append(parents)
                self.scores.append(score)


class _CandidateSets:
    """The parent sets among which the sampler moves. ``complete`` says that all were scored.

    They start as all the small sets, and grow around the sets that the chains visit. A set is
    dropped when one of its subsets scores far better: the subset can replace it in any DAG, so the
    set's posterior probability is at most the ratio of their weights.
    """

    def __init__(self, scores: LocalScores, permitted: Permitted) -> None:
        self.scores, self.permitted = scores, permitted
        self.nodes = [_NodeSets() for _ in permitted.optional]
        share = min(1.0, FEW_ROWS / max(len(scores.rows), 1))
        most = max(1, permitted.most_within(scores, share * FIRST_SETS))
        self.complete = most >= permitted.limit
        self._add([permitted.sets(child, most) for child in range(len(self.nodes))])

    def lists(self) -> ParentLists:
        scores = [np.array(node.scores) for node in self.nodes]
        return ParentLists.of([node.sets for node in self.nodes], scores)

    def grow(self, visited: Array) -> None:
        """Score the neighbours of the visited sets, ``(draws, nodes)``, most visited first."""
        new = []
        for child, node in enumerate(self.nodes):
            room = SETS_PER_ROUND / len(self.nodes) / exact.cost_of_set(self.scores, child)
            found: dict[int, Places] = {}
            for place, times in Counter(visited[:, child].tolist()).most_common():
                if place in node.expanded:
                    continue
                node.expanded.add(place)
                for parents in self._near(child, node.sets[place], 20 * times > len(visited)):
                    if (mask := as_mask(parents)) not in node.best_inside:
                        found.setdefault(mask, parents)
                if len(found) > room:
                    break
            new.append(sorted(found.values(), key=len))
        self._add(new)

    def _near(self, child: int, parents: Places, exchanges: bool) -> Iterator[Places]:
        """Yield the sets with one parent fewer or one more, and perhaps with one exchanged."""
        required, optional = self.permitted.required[child], self.permitted.optional[child]
        fewer = [tuple(p for p in parents if p != out) for out in parents if out not in required]
        yield from fewer
        for base in [parents, *fewer] if exchanges else [parents]:
            if len(base) < self.permitted.limit:
                yield from ((*base, other) for other in optional if other not in parents)

    def _add(self, sets: list[list[Places]]) -> None:
        found = exact.scored(self.scores, sets)
        for node, own, scores in zip(self.nodes, sets, found, strict=True):
            node.add(own, scores)


@dataclass(frozen=True, eq=False)
class _Chains:
    """``drawn`` is ``(chains, sweeps, nodes)``: the place in ``lists`` of each node's set.

    ``in_new_sets`` is the largest proportion of the last round of warm-up that a node spent in
    sets that had just been added. If it is large, sets that matter may still be missing.
    """

    lists: ParentLists
    drawn: Array
    in_new_sets: float

    def probabilities(self) -> Array:
        return self.lists.arcs(self.drawn) / math.prod(self.drawn.shape[:2])

    def standard_errors(self) -> Array:
        """Estimate each arc's error from the spread between the halves of all the chains."""
        halves = [half for chain in self.drawn for half in np.array_split(chain, 2)]
        proportions = [self.lists.arcs(half) / len(half) for half in halves]
        return np.std(proportions, axis=0, ddof=1) / math.sqrt(len(halves))


@dataclass(frozen=True, eq=False)
class DagPosterior:
    """An exact posterior or, with ``chains``, a sampled one. ``names`` label the lists' nodes."""

    schema: Schema
    names: Sequence[Label]
    lists: ParentLists
    chains: _Chains | None
    seed: int

    def arc_probabilities(self) -> pd.DataFrame:
        """Return ``P(row -> column)``, with the method and its largest error in ``attrs``."""
        if self.chains is None:
            found = np.clip(exact.arc_probabilities(*self._tables[1:]), 0, 1)
        else:
            found = self.chains.probabilities()
        places = [self.names.index(name) for name in self.schema]
        labels = pd.Index(list(self.schema), tupleize_cols=False)
        table = pd.DataFrame(found[np.ix_(places, places)], labels, labels)
        table.attrs = {"exact": self.chains is None, "standard_error": self.standard_error}
        return table

    def draw(self, count: int) -> list[Parents]:
        """Return DAGs: independent ones if exact, and otherwise evenly spaced along the chains."""
        require_whole("the number of DAGs", count, 1)
        lists = self.lists
        if self.chains is None:
            (masks, logs, totals), rng = self._tables, np.random.default_rng(self.seed)
            tables = (masks, lists.scores, lists.starts, logs, totals)
            chosen: Any = [exact.draw_dag(*tables, rng) for _ in range(count)]
        else:
            drawn = self.chains.drawn.reshape(-1, len(self.names))
            chosen = drawn[np.arange(count) * len(drawn) // count]
        names = self.names
        dags = (
            {name: [names[p] for p in lists.parents(s)] for name, s in zip(names, dag, strict=True)}
            for dag in chosen
        )
        return [in_column_order(dag, self.schema) for dag in dags]

    @cached_property
    def standard_error(self) -> float:
        """The largest Monte Carlo standard error of an arc's probability."""
        return 0.0 if self.chains is None else float(self.chains.standard_errors().max())

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """The reasons, if any, not to trust the chains."""
        if self.chains is None:
            return ()
        found = []
        if self.standard_error > MOST_ERROR:
            errors = self.chains.standard_errors()
            parent, child = (self.names[i] for i in divmod(int(errors.argmax()), len(errors)))
            cause = (
                f"The chains over DAGs have not converged: the probability of {parent!r} -> "
                f"{child!r} has a standard error of {self.standard_error:.2f}, and "
                f"{(errors > MOST_ERROR).sum()} arcs have one above {MOST_ERROR}. Pass"
            )
            sweeps = self.chains.drawn.shape[1]
            smaller = "a smaller {max_parents}, or fewer columns."
            found.append(
                Advice(
                    f"{cause} more sweeps than {sweeps:,}, {smaller}",
                    shell=f"{cause} {smaller}",
                    max_parents=...,
                )
            )
        if self.chains.in_new_sets > MOST_IN_NEW_SETS:
            found.append(
                Advice(
                    "The rows leave so many sets of parents plausible that the sampler could not "
                    "list them all, so some arcs' probabilities may be too low. Pass "
                    "{max_parents}.",
                    max_parents=3,
                )
            )
        return tuple(found)

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array]:
        with progress("Summing over all DAGs", None):
            masks = self.lists.masks()
            logs = exact.within(masks, self.lists.scores, self.lists.starts, False)
            return masks, logs, exact.dag_totals(logs)


def dag_posterior(
    rows: Rows,
    target: Label | None,
    search: Search | None,
    prior: Prior,
    *,
    max_parents: int | None = None,
    chains: int = 4,
    sweeps: int = 5000,
    seed: Any = 0,
    exact: bool | None = None,
) -> DagPosterior:
    """Weigh every DAG that a search's constraints permit by its marginal likelihood.

    The class is a node like any other, and ``max_parents`` replaces that of the search. Pooling is
    left out, because a prior estimated from the same rows would flatter every arc. Where the sum
    cannot be exact, or ``exact`` is false, each chain makes at most ``sweeps`` sweeps.
    """
    require_whole("chains", chains, 2)
    require_whole("sweeps", sweeps, 2)
    seed, schema = seed_of(seed), rows.schema
    if len(schema) > MOST_VARIABLES:
        raise TooLarge(
            f"A posterior over all DAGs takes at most {MOST_VARIABLES} variables, not "
            f"{len(schema):,}. Ignore some, or use arc_stability."
        )
    search = _constraints(search or Search("exact"), schema, target, max_parents)
    prior = replace(before_choosing(prior, search.families), pooling=None)
    scores, search = prepared(rows.with_class(target), target, search, prior)
    permitted = Permitted.of(search, scores.rows.schema)
    names = list(scores.rows.schema)
    is_small = len(names) <= EXACT_VARIABLES and permitted.cost(scores, len(names)) <= EXACT_SETS
    if is_small and exact is not False:
        return DagPosterior(schema, names, ParentLists.complete(scores, permitted), None, seed)
    sets = _CandidateSets(scores, permitted)
    run = _run_chains(sets, chains, sweeps, np.random.default_rng(seed))
    found = DagPosterior(schema, names, run.lists, run, seed)
    for doubt in found.doubts:
        warn(doubt)
    return found


def _constraints(
    search: Search, schema: Schema, target: Label | None, max_parents: int | None
) -> Search:
    """Keep what a search says of the DAGs. The root of a forest may still have the class."""
    root, forbid = search.root, search.forbid
    if search.is_forest and root is not None:
        root, forbid = None, (*forbid, *((name, root) for name in schema if name != target))
    limit = search.max_parents if max_parents is None else max_parents
    return Search("exact", "bayes", root, search.require, forbid, limit, families=search.families)


def _run_chains(
    sets: _CandidateSets, chains: int, sweeps: int, rng: np.random.Generator
) -> _Chains:
    """Warm up, and then run each chain until the errors are small or it has made ``sweeps``."""
    lists, affinity, states, in_new_sets = _warm_up(sets, chains, rng)
    found = _Chains(lists, np.empty((chains, 0, len(affinity)), np.int32), in_new_sets)
    with progress("Sampling DAGs", sweeps) as advance:
        while (done := found.drawn.shape[1]) < sweeps:
            parts, more = [found.drawn], min(max(FIRST_SWEEPS, done // 4), sweeps - done)
            for first in range(0, more, ROUND):
                parts.append(_sweep(lists, affinity, states, min(ROUND, more - first), rng))
                advance(parts[-1].shape[1])
            found = replace(found, drawn=np.concatenate(parts, axis=1))
            if found.standard_errors().max() < AIM:
                break
    return found


def _warm_up(
    sets: _CandidateSets, chains: int, rng: np.random.Generator
) -> tuple[ParentLists, Array, Array, float]:
    """Grow the candidate sets, and learn which nodes belong in a block together.

    The chains start from the required arcs alone. The first round raises the scores gradually to
    their full weight, which takes each chain by its own way to a region of high probability.
    """
    lists, in_new_sets = sets.lists(), 0.0
    states = np.tile(lists.starts[:-1], (chains, 1))
    spans = zip(lists.starts[:-1], lists.starts[1:], strict=True)
    affinity = _affinity(lists, np.array([[a + lists.scores[a:b].argmax() for a, b in spans]]))
    for power in np.geomspace(1 / max(1.0, lists.scores.max() / 10), 1, ROUND // 2):
        drawn = _sweep(replace(lists, scores=power * lists.scores), affinity, states, 2, rng)
    for rounds in range(1, MOST_ROUNDS + 1):
        affinity, before = (affinity + _affinity(lists, drawn)) / 2, lists.starts
        if not sets.complete:
            sets.grow((drawn - before[:-1]).reshape(-1, len(affinity)))
            lists = sets.lists()
            states += (lists.starts - before)[:-1]
        with progress(f"Warming up, round {rounds}", None):
            drawn = _sweep(lists, affinity, states, ROUND, rng)
        in_new_sets = float((drawn - lists.starts[:-1] >= np.diff(before)).mean(axis=(0, 1)).max())
        if rounds >= FEWEST_ROUNDS and in_new_sets <= NEW_SETS_AIM:
            break
    return lists, (affinity + _affinity(lists, drawn)) / 2, states, in_new_sets


def _affinity(lists: ParentLists, drawn: Array) -> Array:
    """Two nodes belong together if some DAGs join them, and most if those DAGs disagree on how."""
    arcs = lists.arcs(drawn) / math.prod(drawn.shape[:-1])
    doubt = np.sqrt(arcs * (1 - arcs))
    return np.asarray((arcs + arcs.T) / 4 + doubt + doubt.T)


def _sweep(
    lists: ParentLists, affinity: Array, states: Array, sweeps: int, rng: np.random.Generator
) -> Array:
    """Advance each chain's state in place, and return the states after each sweep."""
    nodes = len(affinity)
    size = min(BLOCK, nodes)
    steps = math.ceil(nodes / size)
    drawn = np.empty((len(states), sweeps, nodes), np.int32)
    for state, own in zip(states, drawn, strict=True):
        for step, block in enumerate(_draw_blocks(affinity, sweeps * steps, size, rng)):
            _redraw(lists, state, block, rng)
            own[step // steps] = state
    return drawn


def _redraw(lists: ParentLists, chosen: Array, block: Array, rng: np.random.Generator) -> None:
    """Redraw a block's parents in ``chosen``, the place in ``lists`` of each node's current set.

    A parent outside the block stands for the nodes of the block that it descends from. The DAG has
    no cycle just when the graph that this gives on the block has none. So the block's conditional
    posterior is a posterior over small DAGs, from which ``draw_dag`` draws exactly.
    """
    places, masks, starts = _inside(lists.members, lists.bounds, lists.starts, chosen, block)
    scores = lists.scores[places]
    logs = exact.within(masks, scores, starts, False)
    drawn = exact.draw_dag(masks, scores, starts, logs, exact.dag_totals(logs), rng)
    chosen[block] = places[drawn]


def _draw_blocks(affinity: Array, count: int, size: int, rng: np.random.Generator) -> Array:
    """Grow blocks from random nodes, adding nodes in proportion to their affinity to the block.

    The blocks do not depend on the current DAG, so each step leaves the posterior unchanged.
    """
    nodes, every = len(affinity), np.arange(count)
    blocks, pull = np.empty((count, size), np.int64), np.full((count, nodes), 0.15 / nodes)
    for place in range(size):
        totals = pull.cumsum(axis=1)
        blocks[:, place] = (totals > rng.random((count, 1)) * totals[:, -1:]).argmax(axis=1)
        pull += affinity[blocks[:, place]] * (pull > 0)
        pull[every, blocks[:, place]] = 0
    return blocks


@compiled(nogil=True)
def _inside(
    members: Array, bounds: Array, starts: Array, chosen: Array, block: Array
) -> tuple[Array, Array, Array]:
    """List the block's sets that hold no descendant of their node, as masks over the block."""
    ancestors, outside = np.zeros(len(chosen), np.int64), np.ones(len(chosen), np.bool_)
    total = 0
    for bit, node in enumerate(block):
        ancestors[node], outside[node] = 1 << bit, False
        total += starts[node + 1] - starts[node]
    changed = True
    while changed:
        changed = False
        for node in range(len(chosen)):
            for at in range(bounds[chosen[node]], bounds[chosen[node] + 1]):
                if outside[node] and ancestors[members[at]] & ~ancestors[node]:
                    ancestors[node] |= ancestors[members[at]]
                    changed = True
    places, masks = np.empty(total, np.int64), np.empty(total, np.int64)
    firsts, count = np.zeros(len(block) + 1, np.int64), 0
    for bit, node in enumerate(block):
        for place in range(starts[node], starts[node + 1]):
            mask = 0
            for at in range(bounds[place], bounds[place + 1]):
                mask |= ancestors[members[at]]
            places[count], masks[count] = place, mask
            count += 1 - (mask >> bit & 1)
        firsts[bit + 1] = count
    return places[:count], masks[:count], firsts
