"""Everything about an adaptive CPD that the rows decide once, and that its draws then share.

A parent that names the rows' clusters, or has too many states for terms, has random intercepts: a
block in the shared predictor, and one at each split that has terms of its own. A block's
coefficients share one prior variance, which is estimated, so a state with few rows is pooled
towards the regression and keeps its uncertainty.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.families.adaptive.cells import Cells
from pgmbayes.families.adaptive.tree import Rule, Tree
from pgmbayes.families.adaptive.trend import Trend
from pgmbayes.families.terms import Terms
from pgmbayes.stored import Stored

SHARED_BLOCK = -1
"""The place of the shared predictor's blocks, after those of the splits."""

FEWEST_ROWS, FEWEST_IN_CLUSTER = 5, 20
"""Beside a shared block, a split has its own if a typical row's state has this many rows there.
Clusters need more, since they may number tens of thousands and every node has them."""

SPLIT_PRIOR = 0.3
"""Both parameters of the Beta prior of a split that does not depend on the parents."""

TAIL_PRIOR = 2.0
"""The shape of the inverse-gamma prior of a tail's mean length."""


@dataclass(frozen=True, eq=False)
class StateEffects(Stored, kind="adaptive state effects"):
    """The layout of the blocks, and each coefficient's prior variance.

    ``spans[s, j]`` is the start and the stop of the block of ``parents[j]`` at split ``s``.
    ``states`` has each coefficient's code, rising within a block. Below the root, a block lists
    only the states whose rows reach the split, so that a child with many states needs no more
    coefficients than its rows have steps. A block's last coefficient serves all other states.

    ``sds`` has each block's fitted standard deviation, which is the scale of its half-normal prior.
    The ``variances`` are those at that value, where an outlying state's is larger than its block's.
    ``group`` is the parent whose states are the rows' clusters, if one is.
    """

    parents: tuple[int, ...]
    spans: Array
    states: Array
    variances: Array = field(default_factory=lambda: np.empty(0))
    sds: Array = field(default_factory=lambda: np.empty(0))
    group: int | None = None

    @cached_property
    def starts(self) -> Array:
        """The first coefficient of each block."""
        return self.spans[self.spans[..., 1] > self.spans[..., 0]][:, 0]

    @cached_property
    def blocks(self) -> Array:
        """The block of each coefficient."""
        return np.searchsorted(self.starts, np.arange(len(self.states)), side="right") - 1

    def with_variances(self, variances: Array) -> "StateEffects":
        """Return the same layout under another prior."""
        sds = np.sqrt(np.minimum.reduceat(variances, self.starts))
        return replace(self, variances=variances, sds=sds)

    def slots(self, split: int, columns: Sequence[Array], rows: Array | slice) -> dict[int, Array]:
        """Return the coefficient of each of some rows at a split, for each parent with a block."""
        found = {}
        for parent, (start, stop) in zip(self.parents, self.spans[split].tolist(), strict=True):
            if stop > start:
                codes = columns[parent][rows]
                place = start + np.searchsorted(self.states[start:stop], codes)
                found[parent] = np.where(self.states[place] == codes, place, stop - 1)
        return found

    @property
    def owners(self) -> tuple[Array, Array]:
        """The split and the parent of each coefficient."""
        splits, parents = np.indices(self.spans.shape[:2]).reshape(2, -1)
        sizes = np.diff(self.spans).ravel()
        splits[splits == len(self.spans) - 1] = SHARED_BLOCK
        return np.repeat(splits, sizes), np.repeat(np.array(self.parents)[parents], sizes)

    @cached_property
    def partners(self) -> Array:
        """Each coefficient's state in the shared block of its parent, or itself without one."""
        starts, stops = self.spans[SHARED_BLOCK, np.searchsorted(self.parents, self.owners[1])].T
        return np.where(stops > starts, starts + self.states, np.arange(len(self.states)))


def many_states(terms: Terms) -> dict[int, int]:
    """Return the number of states of each parent that has no term for each of them."""
    discrete = {j: basis for j, basis in enumerate(terms.bases) if basis.knots is None}
    return {j: len(own.table) for j, own in discrete.items() if own.width < len(own.table) - 1}


def state_effects(
    terms: Terms,
    tree: Tree,
    leaf: Array,
    columns: Sequence[Array],
    weights: Array,
    wide: Array,
    shared: bool,
    group: int | None = None,
) -> StateEffects | None:
    """Lay out the blocks of the ``wide`` splits, and those of the ``shared`` predictor."""
    sizes, blocks = many_states(terms), []
    if not sizes or not (shared or wide.any()):
        return None
    for split, (rows, _) in enumerate(tree.routes(leaf)):
        for parent, size in sizes.items():
            seen, which = np.unique(columns[parent][rows], return_inverse=True)
            counts = np.bincount(which, weights[rows])
            fewest = FEWEST_IN_CLUSTER if parent == group else FEWEST_ROWS
            telling = not shared or counts @ counts >= fewest * counts.sum()
            block = np.append(seen if split else np.arange(size), size)
            blocks.append(block if wide[split] and telling else block[:0])
    blocks += [np.arange(size + 1 if shared else 0) for size in sizes.values()]
    ends = np.cumsum([0, *map(len, blocks)])
    spans = np.column_stack([ends[:-1], ends[1:]]).reshape(-1, len(sizes), 2)
    return StateEffects(tuple(sizes), spans, np.concatenate(blocks), group=group)


@dataclass(frozen=True, eq=False)
class Form(Stored, kind="adaptive form"):
    """A node's tree, its terms, and which terms each split uses.

    Split ``s`` has coefficients of its own for the first ``widths[s]`` terms. Where the leaves
    have an order, it also takes ``loadings[s]`` times a predictor that all splits share. A split
    of width 0 is a plain probability. ``shared_variances`` and ``own_variances`` are the
    coefficients' prior variances.

    ``dispersion`` multiplies the coefficients' posterior covariance. ``moderation`` leads from
    the mean of their draws to the one set of coefficients that best stands for the predictive.
    ``attenuation`` is each split's mean slope over the draws, as a part of its slope at that set.
    ``sampling`` says that the rows' weights are a survey's. Rows that come in clusters count for
    less in the regressions, by the factor ``design_effect``.

    With a ``trend``, the cells are those of the residual about it. ``split_priors`` holds the
    pseudo-counts of going left and right, ``(splits, 2)``, where they are not ``SPLIT_PRIOR``.
    ``effects`` adds a random intercept for each state of the parents that have many. With
    ``hazards``, the node is a censored duration, and its tree is that of ``periods``.
    """

    tree: Tree
    cells: Cells | None
    terms: Terms
    widths: Array
    loadings: Array
    rules: tuple[Rule, ...]
    attenuation: Array
    shared_variances: Array = field(default_factory=lambda: np.empty(0))
    own_variances: Array = field(default_factory=lambda: np.empty(0))
    dispersion: float = 1.0
    moderation: Mapping[str, Array] = field(default_factory=dict)
    sampling: bool = False
    trend: Trend | None = None
    split_priors: Array | None = None
    effects: StateEffects | None = None
    hazards: bool = False
    design_effect: float = 1.0

    @property
    def sizes(self) -> list[int]:
        """The number of shared coefficients, and then of each regression's own."""
        shared = len(self.terms) - 1 if self.loadings.any() else 0
        return [shared, *self.widths[self.regressions].tolist()]

    @cached_property
    def pseudo_counts(self) -> Array:
        """The Beta priors of the splits that are plain probabilities, as (left, right)."""
        priors = SPLIT_PRIOR if self.split_priors is None else self.split_priors
        return np.broadcast_to(priors, (len(self.tree), 2))[self.widths == 0]

    @cached_property
    def regressions(self) -> Array:
        """The splits that depend on the parents."""
        return np.flatnonzero(self.widths)

    @cached_property
    def offsets(self) -> list[int]:
        """Where each split starts among the own coefficients or, at width 0, the probabilities."""
        plain = self.widths == 0
        return np.where(plain, plain.cumsum() - 1, self.widths.cumsum() - self.widths).tolist()

    @cached_property
    def rules_by_split(self) -> dict[int, list[Rule]]:
        """The rules of each split that has any, in the order of the exceptions' probabilities."""
        found: dict[int, list[Rule]] = {}
        for rule in self.rules:
            found.setdefault(rule.split, []).append(rule)
        return found

    def residual(self, x: Array, columns: Sequence[Array]) -> Array:
        """Return what the tree describes: the node's values, less any trend in their parents."""
        return x - self.trend.at(columns) if self.trend else x

    def leaf(self, x: Array) -> Array:
        """Return the leaf of each code, or of each ``residual`` in standard units."""
        return self.cells.of(x) if self.cells else self.tree.leaves[x.astype(np.intp)]
