"""Local scores for the searches over all DAGs: one node under many sets of parents at once.

The scores equal those of ``scores``, and are computed from the rows by the compiled ``kernels``.
Variables go by their place in the schema, and a set of parents is a tuple of places.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import scipy

from pgmbayes.data.parent_set import MAX_CELLS, ParentSet
from pgmbayes.data.rows import Rows, code_type
from pgmbayes.data.schema import Array, Discrete, Label, Variable
from pgmbayes.data.statistics.sufficient import Moments, outer, ratio, summarise
from pgmbayes.families.normal_inverse_gamma import NO_SPREAD
from pgmbayes.families.prior import Prior, pooled_variance, residuals
from pgmbayes.families.protocol import Family
from pgmbayes.structure.kernels import cell_moments, eliminate, table_gains
from pgmbayes.structure.scores import (
    RegressionScores,
    between_clusters,
    cluster_penalty,
    conjugate_prior,
    gain,
    parameters_between,
    penalty,
    scored_families,
    too_scant,
)
from pgmbayes.structure.search import Search

MOST_CELLS = MAX_CELLS // 10
"""No search chooses a CPD with more cells than this."""

REFUSED = -1e6
"""A set that no search may choose scores this, less its free parameters. The score is finite, so
that such a set still serves where the caller requires its arcs."""

Places: TypeAlias = tuple[int, ...]

FEW_CONFIGURATIONS = 32
"""Up to this many configurations, the moments of all complete numbers are computed at once."""

KEPT_NUMBERS = 25_000_000
BATCH_CELLS = 500_000


@dataclass(frozen=True, eq=False)
class Regressions:
    """Sets of parents that have the same rows, the same cells and equally many numbers.

    The cells of ``moments`` are ``(configurations that occur, states of the split variable)``.
    Each row of ``columns`` has the places in ``moments`` of one set's numbers and then the child.
    """

    which: list[int]
    moments: Moments
    columns: Array

    @property
    def slopes(self) -> int:
        return int(self.columns.shape[1]) - 1

    @property
    def child(self) -> Moments:
        """The moments of the child alone, in the same cells."""
        own, moments = slice(self.columns[0, -1], self.columns[0, -1] + 1), self.moments
        return Moments(moments.count, moments.mean[..., own], moments.scatter[..., own, own])

    def residual_squares(self) -> Array:
        """Return what least squares leaves, ``(sets, *cells)``, with ``r^2`` capped below 1."""
        count, scatter, child = self.moments.count, self.moments.scatter, self.columns[0, -1]
        flat, nothing = scatter.reshape(-1, *scatter.shape[-2:]), np.zeros((self.slopes + 1,) * 2)
        scales = np.zeros(len(self.columns))
        squares = eliminate(flat, self.columns, nothing, scales, count.ravel(), NO_SPREAD)[0]
        return np.maximum(squares.reshape(-1, *count.shape), NO_SPREAD * scatter[..., child, child])


@dataclass(frozen=True, eq=False)
class Batches:
    """The rows, arranged for fitting one node to many sets of parents.

    Each fit uses the rows in which the child and all its parents are observed.
    """

    rows: Rows
    _kept: dict[Any, Moments] = field(default_factory=dict)
    _kept_numbers: list[int] = field(default_factory=lambda: [0])

    @cached_property
    def sizes(self) -> Array:
        """Each variable's number of states, with 0 for a number."""
        return np.array([len(v) if isinstance(v, Discrete) else 0 for v in self.variables])

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.rows.schema.variables

    @cached_property
    def has_empty(self) -> Array:
        return np.array([not self.rows.observed(name).all() for name in self.rows.schema])

    def table_gains(
        self,
        child: int,
        sets: Sequence[Places],
        kept: Array,
        alpha: Any = (),
        spread: bool = False,
        testing: bool = False,
    ) -> tuple[Array, Array]:
        """Return the gain and the rows of each set for a discrete child: see the kernel."""
        table = (self._codes, self._weights, self.sizes, self.has_empty, child, *ragged(sets))
        return table_gains(*table, kept, np.array(alpha, float), spread, testing)

    def regressions(
        self, child: int, sets: Sequence[Places], split: int | None = None
    ) -> Iterator[Regressions]:
        """Group the sets of a continuous child. As a parent, ``split`` gets its own axis."""
        states, gaps, complete = self._kinds
        special, groups, sizes = states | gaps, defaultdict(list), self.sizes.tolist()
        for place, parents in enumerate(sets):
            groups[special.intersection(parents), len(parents)].append(place)
        wanted: dict[frozenset[int], set[int]] = defaultdict(set)
        for (shared, _), places in groups.items():
            wanted[shared].update([child], *(sets[place] for place in places))
        for (shared, _), places in groups.items():
            discrete, used = tuple(sorted(shared & states)), wanted[shared] - states
            few = math.prod(sizes[p] for p in discrete) <= FEW_CONFIGURATIONS
            order = complete if few and not used & gaps else tuple(sorted(used))
            moments = self._moments(discrete, split if split in discrete else None, order)
            members = [order.index(p) for i in places for p in (*sets[i], child) if not sizes[p]]
            columns = np.array(members).reshape(len(places), -1)
            step = max(1, BATCH_CELLS // moments.count.size)
            for i in range(0, len(places), step):
                yield Regressions(places[i : i + step], moments, columns[i : i + step])

    @cached_property
    def _kinds(self) -> tuple[frozenset[int], frozenset[int], Places]:
        """The discrete variables, the numbers that have empty cells, and the other numbers."""
        numbers = self.sizes == 0
        masks = ~numbers, numbers & self.has_empty, numbers & ~self.has_empty
        states, gaps, complete = (np.flatnonzero(mask).tolist() for mask in masks)
        return frozenset(states), frozenset(gaps), tuple(complete)

    def _moments(self, discrete: Places, split: int | None, numbers: Places) -> Moments:
        key = discrete, split, numbers
        if key not in self._kept:
            if self._kept_numbers[0] > KEPT_NUMBERS:
                self._kept.clear()
                self._kept_numbers[0] = 0
            states = [*(p for p in discrete if p != split), -1 if split is None else split]
            table = self._codes, self._values, self._weights, self.sizes, np.array(states)
            self._kept[key] = Moments(*cell_moments(*table, self._number_of.take(numbers)))
            self._kept_numbers[0] += self._kept[key].scatter.size + 100
        return self._kept[key]

    @cached_property
    def _number_of(self) -> Array:
        """The place of each number among the numbers."""
        return np.cumsum(self.sizes == 0) - 1

    @cached_property
    def _values(self) -> Array:
        return np.array([self.rows.columns[v.name] for v in self.rows.schema.continuous], float)

    @cached_property
    def _weights(self) -> Array:
        return np.array(self.rows.frequencies, float)

    @cached_property
    def _codes(self) -> Array:
        """A row per variable, up to the last discrete one."""
        places = np.flatnonzero(self.sizes)
        kind = np.promote_types(code_type(self.sizes.max()), np.int16)
        codes = np.zeros((places.max(initial=-1) + 1, len(self.rows)), kind)
        for place in places:
            codes[place] = self.rows.columns[self.variables[place].name]
        return codes


@dataclass(frozen=True, eq=False)
class LocalScores:
    """A parent set's score is its gain over the node alone, on the rows where it is complete."""

    rows: Rows
    score: str
    prior: Prior
    target: Label | None
    families: Mapping[Label, Any] = field(default_factory=dict)
    """The nodes that are scored by their own families, and not as tables or Gaussians."""
    _known: dict[int, dict[int, float]] = field(default_factory=dict)
    _changes: dict[tuple[int, Places], Array] = field(default_factory=dict)
    _priors: dict[int, Any] = field(default_factory=dict)

    def changes(self, child: int, parents: Places, others: Array) -> Array:
        """Return the change in score when each variable joins the parents or leaves them.

        It is minus infinity outside the mask ``others``, which must be the same for these parents
        in every call. For a regression it is only a hope, until the move is ``confirmed``.
        """
        if (child, parents) not in self._changes:
            toggled, found = np.flatnonzero(others).tolist(), np.full(len(others), -np.inf)
            if child in self.regressions and self._remembered(child, parents, [])[0] > REFUSED:
                variables = [self.rows.schema.variables[place] for place in toggled]
                found[others] = self._fits.hopes(self.parent_set(child, parents), variables)
                known, mask = self._known[child], as_mask(parents)
                toggled = [t for t in toggled if found[t] == np.inf or mask ^ 1 << t in known]
            current, *scores = self._remembered(child, parents, toggled)
            found[toggled] = np.subtract(scores, current)
            self._changes[child, parents] = found
        return self._changes[child, parents]

    def confirmed(self, child: int, parents: Places, other: int) -> bool:
        """Make one of the ``changes`` exact, and say whether it already was."""
        current, score = self._remembered(child, parents, [other])
        changes = self._changes[child, parents]
        hoped, changes[other] = changes[other], score - current
        return bool(hoped == changes[other])

    def total(self, arcs: Array) -> float:
        """Return the score of a DAG, given as a boolean matrix of parents by children."""
        sets = (tuple(np.flatnonzero(column).tolist()) for column in arcs.T)
        return sum(self._remembered(child, own, [])[0] for child, own in enumerate(sets))

    def _remembered(self, child: int, parents: Places, toggled: list[int]) -> list[float]:
        """Score the parents, and then the parents with each of some variables added or removed."""
        known, mask = self._known.setdefault(child, {}), as_mask(parents)
        keys = [mask, *(mask ^ 1 << other for other in toggled)]
        new = {} if mask in known else {mask: parents}
        for other, key in zip(toggled, keys[1:], strict=True):
            if key not in known:
                fewer = key < mask
                new[key] = tuple([p for p in parents if p != other]) if fewer else (*parents, other)
        if new:
            known.update(zip(new, self.of(child, list(new.values())).tolist(), strict=True))
        return [known[key] for key in keys]

    def of(self, child: int, sets: Sequence[Places]) -> Array:
        """Return the score of each set. Sets that begin alike are fastest side by side."""
        sizes, (members, starts) = self._batches.sizes, ragged(sets)
        members, starts = np.append(members, 0), starts[:-1]
        is_empty = starts == np.append(starts[1:], len(members) - 1)

        def over_parents(combine: np.ufunc, values: Array, neutral: float) -> Array:
            listed = values[members].astype(float)
            listed[-1] = neutral
            return np.where(is_empty, neutral, combine.reduceat(listed, starts))

        fullest = np.maximum(over_parents(np.maximum, self._observed, 0), self._observed[child])
        if child in self.regressions:
            fit = self._fits.of
            gains, rows, parameters = np.transpose([fit(self.parent_set(child, s)) for s in sets])
            return np.where(too_scant(rows, fullest, parameters), REFUSED, np.fmax(gains, REFUSED))
        configurations = over_parents(np.multiply, np.maximum(sizes, 1), 1)
        width = sizes[child] or 1 + over_parents(np.add, sizes == 0, 0)
        parameters = configurations * (width - 1 if sizes[child] else width + 1)
        fits = np.flatnonzero(configurations * width <= MOST_CELLS)
        scores = REFUSED - np.minimum(parameters, -REFUSED)
        if len(fits):
            gains, rows = self._gains(child, [sets[i] for i in fits.tolist()], parameters[fits])
            if (design := self.rows.design) is not None:
                cells = over_parents(np.multiply, 1 + self._between * (sizes > 0), 1)
                slopes = over_parents(np.add, self._between * (sizes == 0), 0)
                node = self._batches.variables[child]
                between = parameters_between(design, node, cells[fits], slopes[fits])
                between -= parameters_between(design, node, 1, 0)
                gains = gains - cluster_penalty(self.score, between, rows, design)
            scant = too_scant(rows, fullest[fits], parameters[fits])
            scores[fits[~scant]] = gains[~scant]
        return scores

    def parent_set(self, child: int, parents: Places) -> ParentSet:
        variables = self.rows.schema.variables
        return ParentSet(variables[child], tuple(variables[parent] for parent in parents))

    def _gains(self, child: int, sets: list[Places], parameters: Array) -> tuple[Array, Array]:
        """Return each set's gain, and the weight of its rows."""
        if self.score == "bayes":
            return self._log_bayes_factors(child, sets)
        # As in the description length, the class is added first, on all the rows that have it.
        target = self.rows.schema.positions.get(self.target) if self.target is not None else None
        gains, rows = self._likelihood_gains(child, sets, target)
        alone = self.parent_set(child, ()).free_parameters
        gains -= penalty(self.score, parameters - alone, rows)
        if target is not None and (joined := np.array([target in own for own in sets])).any():
            added = self.parent_set(child, (target,)).free_parameters - alone
            first, first_rows = self._likelihood_gains(child, [(target,)], None)
            gains[joined] += first - penalty(self.score, added, first_rows)
            gains[joined] += penalty(self.score, added, rows[joined])
        return gains, rows

    def _likelihood_gains(
        self, child: int, sets: list[Places], target: int | None
    ) -> tuple[Array, Array]:
        """Compare each set with the class alone if it holds the class, and else with no parent."""
        if self._batches.sizes[child]:
            kept = np.array([target in own for own in sets], np.int64)
            if kept.any():
                sets = [tuple(sorted(own, key=lambda p: p != target)) for own in sets]
            return self._batches.table_gains(child, sets, kept)
        gains, rows = np.empty((2, len(sets)))
        for group in self._batches.regressions(child, sets, target):
            gains[group.which], rows[group.which] = _gaussian_gains(group), group.moments.rows
        return gains, rows

    def _log_bayes_factors(self, child: int, sets: list[Places]) -> tuple[Array, Array]:
        alone = self.parent_set(child, ())
        gains, rows = np.empty((2, len(sets)))
        if self.prior.pooling == "backoff" or alone.name in self.prior.nodes:
            for i, parents in enumerate(sets):
                own = self.parent_set(child, tuple(sorted(parents)))
                statistics = summarise(self.rows, own)
                gains[i] = gain("bayes", self.prior, self.target, statistics, own, alone)
                rows[i] = statistics.rows
        elif self._batches.sizes[child]:
            table: Any = conjugate_prior(self.prior, alone)
            spread, kept = self.prior.equivalent_sample_size is not None, np.zeros(len(sets), int)
            return self._batches.table_gains(child, sets, kept, table.alpha, spread)
        else:
            for group in self._batches.regressions(child, sets):
                own, without = (self._cell_prior(child, slopes) for slopes in (group.slopes, 0))
                scaled = self.prior.is_default(alone.node)
                gains[group.which] = _gaussian_bayes_factors(group, own, without, scaled)
                rows[group.which] = group.moments.rows
        return gains, rows

    def _cell_prior(self, child: int, slopes: int) -> Any:
        """The default prior is stated in standard units, so any numbers stand for the parents."""
        if slopes not in self._priors:
            others = [p for p in np.flatnonzero(self._batches.sizes == 0).tolist() if p != child]
            parent_set = self.parent_set(child, tuple(others[:slopes]))
            self._priors[slopes] = conjugate_prior(self.prior, parent_set)
        return self._priors[slopes]

    @cached_property
    def regressions(self) -> set[int]:
        """The places of the nodes that have their own ``families``."""
        return {self.rows.schema.positions[name] for name in self.families}

    @cached_property
    def _fits(self) -> RegressionScores:
        return RegressionScores(self.families, self.rows, self.score)

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self.rows)

    @cached_property
    def _between(self) -> Array:
        return np.array([between_clusters(self.rows.design, v) for v in self._batches.variables])

    @cached_property
    def _observed(self) -> Array:
        return np.array([self.rows.frequencies @ self.rows.observed(n) for n in self.rows.schema])


def prepared(
    rows: Rows, target: Label | None, search: Search, prior: Prior
) -> tuple[LocalScores, Search]:
    """Return a search's scores, in standard order, and the search with its families chosen."""
    rows = in_standard_order(rows)
    families = scored_families(rows, search.families, prior.nodes)
    if isinstance(search.families, Mapping):
        named = {name: f for name, f in search.families.items() if isinstance(f, Family)}
        prior = replace(prior, nodes={**named, **prior.nodes})
    search = replace(search, families=families)
    search.require_supported(rows.schema, search.require + (search.start or ()))
    return LocalScores(rows, search.score, prior, target, families), search


def ragged(sets: Sequence[Places]) -> tuple[Array, Array]:
    """Return all the sets' members in one array, and where each set starts and the last ends."""
    starts = np.concatenate([[0], np.cumsum(np.fromiter(map(len, sets), np.int64, len(sets)))])
    return np.fromiter(chain.from_iterable(sets), np.int64, starts[-1]), starts


def as_mask(parents: Places) -> int:
    """Return a set as a bit mask."""
    return sum([1 << parent for parent in parents])


def in_standard_order(rows: Rows) -> Rows:
    """Sort the variables by a summary of their values, so that column order decides no tie.

    The summary is the entropy of states or the kurtosis of a number, which no change of units or
    of labels alters. Names settle what ties are left.
    """

    def key(variable: Variable) -> tuple[bool, float, str]:
        observed = rows.observed(variable.name)
        values, weights = rows.columns[variable.name][observed], rows.frequencies[observed]
        weights = weights / (weights.sum() or 1)
        if isinstance(variable, Discrete):
            proportions = np.bincount(values, weights)
            summary = proportions @ np.log(np.maximum(proportions, 1e-300))
        else:
            squares = (values - weights @ values) ** 2
            summary = weights @ squares**2 / max((weights @ squares) ** 2, 1e-300)
        return not isinstance(variable, Discrete), round(float(summary), 8), repr(variable.name)

    variables = tuple(sorted(rows.schema.variables, key=key))
    return replace(rows, schema=replace(rows.schema, variables=variables))


def _gaussian_gains(group: Regressions) -> Array:
    """Return each set's log-likelihood, less that of the child given the split variable alone.

    A cell with too few rows or no spread has no bounded likelihood, and adds nothing.
    """
    cells, squares = group.child, group.residual_squares()
    whole, count, scatter = cells.pooled((0,)), cells.count, cells.scatter[..., 0, 0]
    counted = (count > group.slopes + 1) & (scatter > NO_SPREAD * count)
    variance = np.broadcast_to(ratio(whole.scatter[..., 0, 0], whole.count), count.shape)
    without = (scatter + count * (cells.mean - whole.mean)[..., 0] ** 2)[counted]
    count, variance = count[counted], variance[counted]
    logs = np.log(count * variance / squares[:, counted])
    return (logs @ count + np.sum(without / variance - count)) / 2


def _gaussian_bayes_factors(group: Regressions, prior: Any, alone: Any, scaled: bool) -> Array:
    """Return each set's log marginal likelihood, less that of the child alone on the same rows.

    ``prior`` and ``alone`` are the normal-inverse-gamma priors of one cell, with the slopes and
    without them. If ``scaled``, the residual variance multiplies their ``kappa`` and ``beta``.
    """
    pooled, only_child = group.child.pooled((0, 1)), np.zeros((1, 1), np.int64)
    scales, scale = np.ones(len(group.columns)), np.ones(1)
    if scaled:
        freedom = np.maximum(group.moments.count - 1 - group.slopes, 0)
        squares = (group.residual_squares() * (freedom > 0)).sum(axis=(1, 2))
        scales = pooled_variance(squares, freedom.sum())
        scale = pooled_variance(*residuals(pooled)).ravel()
    with_parents = _log_evidence(group.moments, group.columns, prior, scales)
    return with_parents - _log_evidence(pooled, only_child, alone, scale)


def _log_evidence(moments: Moments, columns: Array, prior: Any, scales: Array) -> Array:
    """The prior enters as imagined rows. The constant that depends only on the rows is left out."""
    cells = moments.reshaped((-1,))
    mean = np.column_stack([np.ones(len(cells.count)), cells.mean])
    products = cells.count[:, None, None] * outer(mean)
    products[:, 1:, 1:] += cells.scatter
    imagined = np.column_stack([np.eye(len(prior.mean)), prior.mean])
    columns = np.column_stack([np.zeros(len(columns), np.int64), columns + 1])
    added = imagined.T @ prior.kappa @ imagined
    squares, determinants = eliminate(products, columns, added, scales, cells.count, 0.0)
    alpha, beta = prior.alpha + cells.count / 2, prior.beta * scales[:, None]
    volume = np.linalg.slogdet(prior.kappa).logabsdet + len(prior.mean) * np.log(scales[:, None])
    gammaln = scipy.special.gammaln
    before = gammaln(prior.alpha) - prior.alpha * np.log(beta) - volume / 2
    after = gammaln(alpha) - alpha * np.log(beta + squares / 2) - determinants / 2
    return (after - before).sum(axis=1)
