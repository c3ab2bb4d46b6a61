"""A search over all DAGs that adds, removes and reverses one arc at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pgmbayes.data.parent_set import parent_sets_of
from pgmbayes.data.schema import Array, Schema
from pgmbayes.errors import StructureError
from pgmbayes.structure.local_scores import LocalScores
from pgmbayes.structure.search import (
    Parents,
    Search,
    arc_matrix,
    parents_in,
    parents_of,
    reachability,
)

PATIENCE = 50
"""A tabu search ends after this number of moves without a new best score."""

REGRESSION_PATIENCE = 15
"""The same for regression families, where each move takes some fits."""

RESTART_MOVES = 2
"""The restarts end once they have made this many moves for each move of the first search."""

TOLERANCE = 1e-6
"""Scores within this many nats are tied, and the first move in the standard order wins."""


def hill_climb(scores: LocalScores, search: Search) -> Parents:
    """Run a tabu search, and then restart it with each node's arcs turned around in turn.

    A greedy search often directs a node's arcs wrongly at an early step, and no single move can
    mend that. The result is the best DAG seen, which no single move improves.
    """
    variables = scores.rows.schema.variables
    start = _starting_arcs(scores.rows.schema, search)
    limit = search.require_room(start, variables, "start and require give")
    climber = _Climber(scores, search.permitted(variables) & ~search.required(variables), limit)
    patience = REGRESSION_PATIENCE if scores.regressions else PATIENCE
    best, moves = climber.climb(start, patience)
    left, top = RESTART_MOVES * moves, scores.total(best)
    for node in np.argsort(-best.sum(axis=0), kind="stable"):
        if left <= 0:
            break
        found, moves = climber.climb(climber.as_root(best, node), 1)
        left -= moves
        if (score := scores.total(found)) > top + TOLERANCE:
            best, top = found, score
    return parents_in(best, variables)


@dataclass(frozen=True, eq=False)
class _Climber:
    """A DAG is a boolean matrix, parents by children, and so is ``movable``."""

    scores: LocalScores
    movable: Array
    limit: int

    def climb(self, arcs: Array, patience: int) -> tuple[Array, int]:
        """Take the best move, even to a worse DAG, but never to one that was visited before.

        Return the best DAG seen, and the number of moves.
        """
        changes = np.full(arcs.shape, -np.inf)
        tabu, reaches, stale = {_key(arcs)}, reachability(arcs), list(range(len(arcs)))
        best, above_best, waited = arcs, 0.0, 0
        while waited < patience:
            for child in stale:
                changes[:, child] = self._changes(arcs, child)
            move = next((m for m in _moves(arcs, changes, reaches) if _key(m[0]) not in tabu), None)
            if move is None:
                break
            after, change = move
            stale = np.flatnonzero((after != arcs).any(axis=0)).tolist()
            if self.scores.regressions and not self._confirmed(arcs, after):
                continue
            removes = (arcs & ~after).any()
            reaches = reachability(after) if removes else _extended(reaches, after & ~arcs)
            arcs, above_best, waited = after, above_best + change, waited + 1
            tabu.add(_key(arcs))
            if above_best > TOLERANCE:
                best, above_best, waited = arcs, 0.0, 0
        return best, len(tabu)

    def as_root(self, arcs: Array, node: int) -> Array:
        """Remove the arcs into a node, and put back in reverse those that the constraints allow."""
        arcs, parents = arcs.copy(), arcs[:, node] & self.movable[:, node]
        arcs[parents, node] = False
        has_room = arcs.sum(axis=0) < self.limit
        arcs[node] |= parents & self.movable[node] & has_room & ~reachability(arcs)[:, node]
        return arcs

    def _confirmed(self, arcs: Array, after: Array) -> bool:
        """Fit the regressions that a move changes, and say whether their scores were known."""
        toggled = np.argwhere(after != arcs).tolist()
        return all(self.scores.confirmed(child, _parents(arcs, child), p) for p, child in toggled)

    def _changes(self, arcs: Array, child: int) -> Array:
        parents = _parents(arcs, child)
        others = self.movable[:, child] & (arcs[:, child] | (len(parents) < self.limit))
        return self.scores.changes(child, parents, others)


def _moves(arcs: Array, changes: Array, reaches: Array) -> Iterator[tuple[Array, float]]:
    """The DAGs one move away, each with its change in score, best first."""
    toggles = np.where(arcs | ~reaches.T, changes, -np.inf)
    reversals = np.full(arcs.shape, -np.inf)
    parents, children = np.nonzero(arcs)
    only_path = (reaches[parents] & arcs.T[children]).sum(axis=1) == 1
    parents, children = parents[only_path], children[only_path]
    reversals[parents, children] = changes[parents, children] + changes[children, parents]
    options = np.stack([toggles, reversals])
    while (top := options.max()) > -np.inf:
        move = np.unravel_index(np.argmax(options >= top - TOLERANCE), options.shape)
        reverse, parent, child = move
        after = arcs.copy()
        after[parent, child] ^= True
        after[child, parent] = reverse
        yield after, float(options[move])
        options[move] = -np.inf


def _parents(arcs: Array, child: int) -> tuple[int, ...]:
    return tuple(np.flatnonzero(arcs[:, child]).tolist())


def _key(arcs: Array) -> bytes:
    return np.flatnonzero(arcs).tobytes()


def _extended(reaches: Array, added: Array) -> Array:
    (parent,), (child,) = np.nonzero(added)
    return reaches | np.outer(reaches[:, parent], reaches[child])


def _starting_arcs(schema: Schema, search: Search) -> Array:
    start = search.start or ()
    for arc in start:
        if arc in search.forbid or (search.root is not None and arc[1] == search.root):
            raise StructureError(
                f"The start DAG has the arc {arc[0]!r} -> {arc[1]!r}, which forbid or root rules "
                "out. Remove one of the two."
            )
        schema[arc[1]]
    arcs = list(dict.fromkeys(start + search.require))
    parent_sets_of(schema, parents_of(arcs))
    return arc_matrix(arcs, schema.variables)
