"""Forests on the attributes, which augment naive Bayes: the best one, and their posterior.

The arcs are scored from the statistics of pairs, which add across chunks, so one pass is enough.
The best forest comes from Kruskal's algorithm where the arcs' directions cost nothing, and from
Edmonds' otherwise. Arc probabilities and random forests come from the matrix-tree theorem.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy

from pgmbayes.data.design import Design
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Variable
from pgmbayes.data.statistics.pairs import Attributes, Pairs
from pgmbayes.data.statistics.sufficient import Counts, Moments, Statistics, ratio
from pgmbayes.errors import Advice, TooLarge, warn
from pgmbayes.families.dirichlet import Dirichlet
from pgmbayes.families.normal_inverse_gamma import NO_SPREAD, has_spread, least_squares
from pgmbayes.families.prior import (
    Prior,
    backoff_priors,
    pooled_variance,
    pseudo_count,
    residuals,
    scaled_regression,
)
from pgmbayes.structure.scores import (
    between_clusters,
    categorical_log_likelihood,
    cluster_penalty,
    conjugate_prior,
    gain,
    gaussian_likelihood_gain,
    likelihood_gain,
    parameters_between,
    penalty,
    surcharge,
    too_scant,
)
from pgmbayes.structure.search import Parents, Search, arc_matrix

if TYPE_CHECKING:
    import networkx as nx

NO_PARENT = -1

MAX_WORK = 2_000_000_000
"""The limit on the number of forests times the cube of the attributes. It takes about a minute."""


@dataclass(frozen=True, eq=False)
class Gains:
    """Matrices over the attributes, parents by children. Impossible arcs hold zeros.

    An arc whose table would be past the size limit has the gain ``-inf``.
    """

    rows: Array
    likelihood_gain: Array
    gain: Array
    determines: Array
    """Where the child is a function of the parent."""
    scant: Array
    """Where empty cells leave the pair too few rows."""
    observed: Array
    """The rows of each attribute."""

    @property
    def cmi(self) -> Array:
        return ratio(self.likelihood_gain, self.rows)


@dataclass(frozen=True, eq=False)
class _Candidates:
    """A child's statistics given the class and each parent of one type.

    The cells have shape ``(classes, sum(sizes))``. A discrete parent has a cell per state, and a
    continuous one has one. Results have one entry per parent.
    """

    child: Variable
    parents: tuple[Variable, ...]
    sizes: Array
    statistics: Statistics

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def owners(self) -> Array:
        """The parent that each cell belongs to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def classes(self) -> int:
        return len(self.statistics.count)

    @property
    def slopes(self) -> int:
        return int(isinstance(self.parents[0], Continuous))

    def by_parent(self, cells: Array) -> Array:
        """Sum an array over the classes and over each parent's cells."""
        return np.add.reduceat(cells.sum(axis=0), self.starts)

    @cached_property
    def rows(self) -> Array:
        return self.by_parent(self.statistics.count)

    @cached_property
    def baseline(self) -> Any:
        """The child given the class alone, on each parent's rows: cells ``(classes, parents)``."""
        if isinstance(self.statistics, Counts):
            return Counts(np.add.reduceat(self.statistics.table, self.starts, axis=1))
        cells = self.statistics.without_parents()
        count = np.add.reduceat(cells.count, self.starts, axis=1)
        mean = ratio(np.add.reduceat(cells.count * cells.mean[..., 0], self.starts, axis=1), count)
        squares = cells.residual_squares(mean[:, self.owners, None])
        scatter = np.add.reduceat(squares, self.starts, axis=1)
        return Moments(count, mean[..., None], scatter[..., None, None])

    @cached_property
    def parameters(self) -> Array:
        """The child's free parameters under each parent."""
        return self.classes * (self.sizes * ParentSet(self.child).free_parameters + self.slopes)

    @property
    def added_parameters(self) -> Array:
        return self.parameters - self.classes * ParentSet(self.child).free_parameters

    def likelihood_gain(self) -> Array:
        """What each parent adds to the log-likelihood: the rows times ``I(child; parent | C)``."""
        if isinstance(self.statistics, Counts):
            own = self.by_parent(categorical_log_likelihood(self.statistics.table))
            return own - categorical_log_likelihood(self.baseline.table).sum(axis=0)
        without = self.baseline[:, self.owners]
        coefficients = np.zeros(self.statistics.mean.shape)
        coefficients[..., 0] = without.mean[..., 0]
        variance = ratio(without.scatter[..., 0, 0], without.count)
        return self.by_parent(gaussian_likelihood_gain(self.statistics, coefficients, variance))

    def log_bayes_factor(self, prior: Prior) -> Array:
        """What each parent adds to the log marginal likelihood, for a child with no own prior."""
        alone: Any
        joined: Any
        if isinstance(self.child, Discrete):
            cells = self.classes * len(self.child)
            weights = self.child.prior_weights if self.child.groups else 1
            alone = Dirichlet(weights * pseudo_count(prior, cells))
            sizes = self.sizes[self.owners, None]
            joined = [Dirichlet(weights * pseudo_count(prior, cells * sizes))]
        elif prior.is_default(self.child) and prior.pooling != "backoff":
            assert isinstance(self.statistics, Moments)
            own = pooled_variance(*map(self.by_parent, residuals(self.statistics)))
            without = pooled_variance(*(part.sum(axis=0) for part in residuals(self.baseline)))
            alone = scaled_regression(without, 1)
            joined = [scaled_regression(own[self.owners], 1 + self.slopes)]
        else:
            alone = conjugate_prior(prior, ParentSet(self.child))
            joined = [conjugate_prior(prior, ParentSet(self.child, self.parents[: self.slopes]))]
        if prior.pooling == "backoff":
            joined = backoff_priors(alone.updated(self.baseline[:, self.owners]), self.slopes)
        with_parent = [self.by_parent(p.log_marginal_likelihood(self.statistics)) for p in joined]
        class_only = alone.log_marginal_likelihood(self.baseline).sum(axis=0)
        return np.max(with_parent, axis=0) - class_only

    def determine_child(self) -> Array:
        """Say which parents the child is a function of, in enough rows to rule out chance."""
        if isinstance(self.statistics, Counts):
            table, alone = self.statistics.table.sum(axis=0), self.baseline.table.sum(axis=0)
            varies = np.count_nonzero(alone, axis=-1) > 1
            loose = np.count_nonzero(table, axis=-1) > 1
        else:
            # Cheaply rule out the usual case, in which some class's own regression has errors.
            own = self.statistics.scatter
            rest = own[..., -1, -1] - ratio(own[..., 0, -1] ** 2, own[..., 0, 0]) * self.slopes
            # Among continuous parents, one is the child itself.
            if (self.by_parent(rest) > 1e-6 * self.rows).sum() >= len(self.parents) - self.slopes:
                return np.zeros(len(self.parents), bool)
            cells = self.statistics.pooled((0,))[0]
            varies = has_spread(self.baseline.pooled((0,))[0])
            loose = cells.residual_squares(least_squares(cells)) > NO_SPREAD * cells.count
        fixed = ~np.logical_or.reduceat(loose, self.starts)
        return fixed & varies & (self.rows >= np.maximum(20, 3 * self.sizes))


def _candidates(pairs: Pairs) -> Iterator[_Candidates]:
    """Yield each attribute's possible parents: discrete ones and, for a number, numbers too."""
    attributes = pairs.attributes
    discrete, continuous = attributes.discrete, attributes.continuous
    sizes = np.diff(attributes.starts)
    narrow = attributes.narrow
    for child in discrete:
        if child.name in narrow.places:
            # The counts are symmetric, and the child's own rows are the ones that lie together.
            counts = Counts(pairs.counts[:, narrow.places[child.name]].astype(float).mT)
            yield _Candidates(child, narrow.discrete, np.diff(narrow.starts), counts)
        for parent in attributes.wide if child.name in narrow.places else discrete:
            if (table := pairs.table(parent.name, child.name)) is not None:
                yield _Candidates(child, (parent,), np.array([len(parent)]), Counts(table))
    for j, number in enumerate(continuous):
        if discrete:
            yield _Candidates(number, discrete, sizes, pairs.mixed[:, :, j])
        ones = np.ones(len(continuous), int)
        yield _Candidates(number, continuous, ones, pairs.continuous[:, :, j])


def pair_gains(pairs: Pairs, score: str, prior: Prior, design: Design | None = None) -> Gains:
    """Each arc against the child with the class alone, on the rows that have both attributes."""
    places = {variable.name: place for place, variable in enumerate(pairs.attributes.all)}
    matrices = np.zeros((5, len(places), len(places)))
    runs: dict[tuple[Label, int], list[int]] = {}
    for group in _candidates(pairs):
        if (key := (group.parents[0].name, len(group.parents))) not in runs:
            runs[key] = [places[parent.name] for parent in group.parents]
        added = np.maximum(group.likelihood_gain(), 0)
        if score == "bayes":
            net = _log_bayes_factors(pairs, group, prior)
        else:
            net = added - penalty(score, group.added_parameters, group.rows)
        results = (group.rows, added, net, group.determine_child(), group.parameters)
        matrices[:, runs[key], places[group.child.name]] = results
    observed = matrices[0].diagonal().copy()
    for variable in pairs.attributes.wide:
        observed[places[variable.name]] = pairs.wide[variable.name,].sum()
    matrices[:, np.eye(len(places), dtype=bool)] = 0
    rows, added, net, determines, parameters = matrices
    scant = too_scant(rows, np.maximum.outer(observed, observed), parameters)
    for wide, other in product(pairs.attributes.wide, pairs.attributes.discrete):
        names = wide.name, other.name
        if wide is not other and names not in pairs.wide and names[::-1] not in pairs.wide:
            ends = [places[wide.name], places[other.name]]
            net[ends, ends[::-1]], scant[ends, ends[::-1]] = -np.inf, True
    if design is not None:
        net = net - cluster_penalty(score, _added_between(pairs, design), rows, design)
    return Gains(rows, added, net, determines > 0, scant, observed)


def _added_between(pairs: Pairs, design: Design) -> Array:
    """Return the parameters among clusters that each parent adds to each child and the class."""
    variables = pairs.attributes.all
    classes = 1 + between_clusters(design, pairs.attributes.classes)
    own = np.array([between_clusters(design, variable) for variable in variables])
    states = np.array([isinstance(variable, Discrete) for variable in variables], bool)
    found = [
        parameters_between(design, child, classes * (1 + own * states), own * ~states)
        - parameters_between(design, child, classes, 0)
        for child in variables
    ]
    return np.reshape(found, (len(own), len(own))).T


def _log_bayes_factors(pairs: Pairs, group: _Candidates, prior: Prior) -> Array:
    if group.child.name not in prior.nodes:
        return group.log_bayes_factor(prior)
    classes = pairs.attributes.classes
    parent_sets = [ParentSet(group.child, (classes, parent)) for parent in group.parents]
    smaller = ParentSet(group.child, (classes,))
    return np.array(
        [gain("bayes", prior, classes.name, pairs.statistics(f), f, smaller) for f in parent_sets]
    )


def arc_table(
    parent_sets: Mapping[Label, ParentSet],
    statistics: Mapping[Label, Statistics],
    target: Label | None,
    score: str,
    prior: Prior,
    design: Design | None = None,
) -> pd.DataFrame:
    """Each arc between attributes, against the same network without it. Best first."""
    found = []
    for name, parent_set in parent_sets.items():
        for parent in parent_set.parents:
            if target is None or target not in (name, parent.name):
                others = tuple(p for p in parent_set.parents if p != parent)
                smaller = ParentSet(parent_set.node, others)
                net = gain(score, prior, target, statistics[name], parent_set, smaller)
                net -= surcharge(score, design, statistics[name].rows, parent_set, smaller)
                added = likelihood_gain(statistics[name], parent_set, smaller)
                found.append((parent.name, name, statistics[name].rows, added, net))
    return _gain_table(found)


def candidate_table(
    pairs: Pairs, score: str, prior: Prior, dag: "nx.DiGraph", design: Design | None = None
) -> pd.DataFrame:
    """Every pair once: in the direction that the DAG has or, failing that, in its better one."""
    variables = pairs.attributes.all
    gains, chosen = pair_gains(pairs, score, prior, design), arc_matrix(dag.edges, variables)
    merit = np.where(Search().permitted(variables), gains.gain.round(9), -np.inf)
    merit[chosen] = np.inf
    arcs = np.nonzero(np.triu(merit >= merit.T, 1) | np.tril(merit > merit.T, -1))
    names = ([variables[i].name for i in ends] for ends in arcs)
    table = _gain_table(
        zip(*names, gains.rows[arcs], gains.likelihood_gain[arcs], gains.gain[arcs], strict=True)
    )
    joined = map(dag.has_edge, table["parent"], table["child"])
    return table.assign(chosen=np.fromiter(joined, bool))


def _gain_table(arcs: Iterable[tuple[Label, Label, float, float, float]]) -> pd.DataFrame:
    """Tabulate (parent, child, rows, likelihood gain, gain) as ``rows * (cmi - threshold)``."""
    columns = list(zip(*arcs, strict=True)) or [()] * 5
    rows, added, net = (np.array(column, float) for column in columns[2:])
    table = {
        "parent": pd.Series(columns[0], dtype=object),
        "child": pd.Series(columns[1], dtype=object),
        "rows": rows.astype(int) if (rows == np.round(rows)).all() else rows,
        "cmi": ratio(added, rows),
        "threshold": ratio(added - net, rows),
        "gain": net,
    }
    return pd.DataFrame(table).sort_values(
        "gain", ascending=False, kind="stable", ignore_index=True
    )


def learn_forest(
    pairs: Pairs, search: Search, prior: Prior, design: Design | None = None
) -> Parents:
    """Every attribute's parents: the class, and then at most one other attribute."""
    variables = pairs.attributes.all
    gains = pair_gains(pairs, search.score, prior, design)
    _warn_of_functions(gains, variables)
    usable = search.permitted(variables) & (gains.gain > -np.inf)
    scant = gains.scant | gains.scant.T
    if search.method != "tan":
        usable &= (gains.gain > 0) & ~scant
    weights = np.where(scant, 0, gains.gain if search.method == "abn" else gains.cmi)
    if search.method == "tan":  # Each arc outweighs all the information, so the tree spans.
        weights = weights + weights.max(axis=0, initial=0).sum() + 1
    discrete = np.array([isinstance(variable, Discrete) for variable in variables], bool)
    if _direction_is_free(search, variables, discrete):
        # A child uses only the rows that its parent has, so the fullest columns are the roots.
        keys = [(v.name != search.root, -n) for v, n in zip(variables, gains.observed, strict=True)]
        order = sorted(range(len(variables)), key=keys.__getitem__)
        forest = _by_kruskal(without_noise(weights) * usable, discrete, order)
    else:
        weights = np.where(usable, without_noise(weights), -np.inf)
        forest = best_arborescence(rooted(weights, search.required(variables)))[1:] - 1
    return augmented(pairs.attributes, forest)


def augmented(attributes: Attributes, forest: Sequence[int] | Array) -> Parents:
    """Return an ABN's parents, given the position of each attribute's parent or ``NO_PARENT``."""
    variables, target = attributes.all, attributes.target
    return {
        child.name: (target,) if parent == NO_PARENT else (target, variables[parent].name)
        for child, parent in zip(variables, forest, strict=True)
    }


def rooted(weights: Array, required: Array) -> Array:
    """The weights with a node 0 that stands for "no parent". A required arc is its child's only."""
    result = np.full((len(weights) + 1,) * 2, -np.inf)
    bound = required.any(axis=0)
    result[0, 1:] = np.where(bound, -np.inf, 0.0)
    result[1:, 1:] = np.where(bound, np.where(required, 0.0, -np.inf), weights)
    return result


def without_noise(weights: Array) -> Array:
    """Weights on a grid 2^-36 of the largest, so that rounding error does not decide ties."""
    step = 2.0 ** (np.frexp(weights.max(initial=0))[1] - 36)
    return np.round(weights / step) * step


def _direction_is_free(search: Search, variables: Sequence[Variable], discrete: Array) -> bool:
    """Whether every tree can be directed from its root at no loss, so Kruskal is exact."""
    mixed = discrete.any() and not discrete.all()
    number_root = any(v.name == search.root and isinstance(v, Continuous) for v in variables)
    if search.score == "bayes" or search.required(variables).any() or (mixed and number_root):
        return False
    permitted = Search(forbid=search.forbid).permitted(variables)
    return bool((permitted == permitted.T)[discrete[:, None] == discrete].all())


def _by_kruskal(weights: Array, discrete: Array, order: list[int]) -> Array:
    """The best forest on the discrete attributes, and then that on the continuous ones.

    For the second, all discrete attributes are one extra node, whose edge to a continuous
    attribute is the arc from its best discrete parent. Trees hang from that node if they reach
    it, and otherwise from their first attribute in ``order``.
    """
    extra = len(weights)
    graph = np.zeros((extra + 1, extra + 1))
    graph[:extra, :extra] = np.maximum(weights, weights.T) * (discrete[:, None] == discrete)
    from_discrete = weights * (discrete[:, None] & ~discrete)
    graph[:extra, extra] = from_discrete.max(axis=0, initial=0)
    first, second = np.nonzero(np.triu(graph, 1) > 0)
    # SciPy's Kruskal is given ranks: they are all different, and tied edges are in column order.
    ranks = 1.0 + np.argsort(np.argsort(-graph[first, second], kind="stable"))
    ends = first.astype(np.int32), second.astype(np.int32)
    edges = scipy.sparse.csr_array((ranks, ends), graph.shape)
    trees = scipy.sparse.csgraph.minimum_spanning_tree(edges)
    components = scipy.sparse.csgraph.connected_components(trees, directed=False)[1]
    forest = np.full(extra + 1, NO_PARENT)
    roots = {components[node]: node for node in reversed([extra, *order])}
    for root in roots.values():
        reached, parents = scipy.sparse.csgraph.breadth_first_order(trees, root, directed=False)
        forest[reached[1:]] = parents[reached[1:]]
    for child in np.flatnonzero(forest == extra):
        forest[child] = from_discrete[:, child].argmax()
    return forest[:extra]


def _warn_of_functions(gains: Gains, variables: Sequence[Variable]) -> None:
    once = gains.determines & ~np.tril(gains.determines.T)
    found = [
        f"{variables[child].name!r} is a function of {variables[parent].name!r}"
        for parent, child in zip(*np.nonzero(once), strict=True)
    ]
    if found:
        more = f" (and {len(found) - 3} more such pairs)" if len(found) > 3 else ""
        warn(
            f"In these rows, {'; '.join(found[:3])}{more}. Such a column adds no information "
            "and can count the same evidence twice.",
            Advice("Consider naming it in {ignore}.", ignore=...),
        )


def best_arborescence(weights: Array) -> Array:
    """Each node's parent in the heaviest tree that hangs from node 0.

    ``weights[i, j]`` is that of the arc from i to j, and minus infinity if there is none. Some
    tree must exist. From each node in turn, the walk follows the best incoming arc. A cycle is
    contracted into a new node, whose incoming arcs weigh what they gain over the arc they replace.

    This is Edmonds' algorithm on a dense matrix. That of NetworkX copies its graph at each
    contraction, and takes seconds on 60 attributes.
    """
    size = len(weights)
    incoming = {j: weights[:, j].copy() for j in range(size)}
    heads = {j: np.full(size, j) for j in range(size)}  # the member that each arc enters
    outermost = np.arange(size)
    chosen: dict[int, tuple[int, int]] = {}
    container: dict[int, int] = {}
    reached, nodes = {0}, size
    for start in range(1, size):
        path = [int(outermost[start])]
        while (node := path[-1]) not in reached:
            column = incoming[node]
            column[outermost == node] = -np.inf
            source = int(column.argmax())
            chosen[node] = (source, int(heads[node][source]))
            column -= column[source]
            if (before := int(outermost[source])) not in path:
                path.append(before)
                continue
            cycle, path = path[path.index(before) :], [*path[: path.index(before)], nodes]
            columns = np.array([incoming.pop(member) for member in cycle])
            best = columns.argmax(axis=0), np.arange(size)
            incoming[nodes] = columns[best]
            heads[nodes] = np.array([heads.pop(member) for member in cycle])[best]
            outermost[np.isin(outermost, cycle)] = nodes
            container |= dict.fromkeys(cycle, nodes)
            nodes += 1
        reached.update(path)
    return _expanded(chosen, container, size)


def _expanded(chosen: dict[int, tuple[int, int]], container: dict[int, int], size: int) -> Array:
    """Outermost first: the arc into a contracted node replaces those of the nodes it enters."""
    parents = np.zeros(size, int)
    replaced = set()
    for node in sorted(chosen, reverse=True):
        if node not in replaced:
            source, inner = chosen[node]
            parents[inner] = source
            while inner != node:
                replaced.add(inner)
                inner = container[inner]
    return parents


def log_weights(pairs: Pairs, search: Search, prior: Prior) -> Array:
    """Each permitted arc's log Bayes factor, parents by children, with node 0 first.

    A pooled prior is estimated from the rows themselves, so it would flatter every arc. The
    weights use the prior without its pooling.
    """
    variables = pairs.attributes.all
    gains = pair_gains(pairs, "bayes", replace(prior, pooling=None)).gain
    return rooted(np.where(search.permitted(variables), gains, -np.inf), search.required(variables))


def directed_probabilities(weights: Array) -> Array:
    """Return ``P(i -> j)`` for the attributes, given the result of ``log_weights``."""
    probabilities = np.zeros(weights.shape)

    def note(child: int, log_odds: Array) -> None:
        probabilities[:, child] = scipy.special.softmax(log_odds[0])

    _for_each_child(weights, 1, note, None)
    return probabilities[1:, 1:]


def draw_forests(weights: Array, forests: int, rng: np.random.Generator) -> Array:
    """Independent draws, ``(forests, attributes)``: each parent's position, or -1 for none."""
    parents = np.zeros((forests, len(weights)), int)

    def choose(child: int, log_odds: Array) -> None:
        parents[:, child] = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=-1)

    _for_each_child(weights, forests, choose, parents)
    return parents[:, 1:] - 1


def _for_each_child(
    weights: Array, copies: int, visit: Callable[[int, Array], None], parents: Array | None
) -> None:
    """Call ``visit`` with each node's log odds of every parent, given the ``parents`` so far.

    Let a walk step from each node to a parent, with odds equal to the arcs' weights, and end at
    node 0, which stands for "no parent". By the matrix-tree theorem, node j takes the parent i with
    odds of the weight of i -> j times the chance that a walk from i ends before it meets j. Those
    chances come from eliminating every other node, in logs and with no subtraction. Halving the
    nodes reuses that work, so that all of them cost a multiple of ``p^3``.
    """
    size = len(weights)
    if copies * size**3 > MAX_WORK:
        raise TooLarge(
            f"Weighing forests on {size - 1:,} attributes is past the limit: the forests times "
            f"the cube of the attributes may be {MAX_WORK:,}. Use fewer of either."
        )

    def descend(walks: Array, nodes: Array) -> None:
        # Columns: node 0, then ``nodes``. The first ``size`` rows say where among them a walk
        # from each node first lands; the others, where the next step from each of ``nodes`` does.
        if len(nodes) == 1:
            visit(nodes[0], weights[:, nodes[0]] + walks[:, :size, 0])
            return
        first, second = np.array_split(np.arange(len(nodes)), 2)
        descend(_eliminated(walks, size, first, second), nodes[first])
        if parents is not None:
            walks[:, size + first] = walks[np.arange(copies)[:, None], parents[:, nodes[first]]]
        descend(_eliminated(walks, size, second, first), nodes[second])

    start = np.vstack([np.where(np.eye(size, dtype=bool), 0.0, -np.inf), weights.T[1:]])
    if size > 1:
        descend(np.tile(start, (copies, 1, 1)), np.arange(1, size))


def _eliminated(walks: Array, size: int, kept: Array, dropped: Array) -> Array:
    order = np.concatenate([kept, dropped])
    walks = walks[:, np.append(np.arange(size), size + order)][:, :, np.append(0, 1 + order)]
    for _ in dropped:
        step = walks[:, -1:, :-1]
        step = step - np.logaddexp.reduce(step, axis=-1, keepdims=True)
        walks = np.logaddexp(walks[:, :-1, :-1], walks[:, :-1, -1:] + step)
    return walks
