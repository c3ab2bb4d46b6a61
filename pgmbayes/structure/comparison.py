"""How far structures agree: two DAGs, or the results of a search on bootstrap samples."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from pgmbayes.budget import require_draws
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Label, Schema
from pgmbayes.errors import PgmBayesWarning, StructureError, listing, require_whole, seed_of, warn
from pgmbayes.families.prior import Prior
from pgmbayes.progress import progress
from pgmbayes.structure.dags import Arc, as_dag
from pgmbayes.structure.methods import SearchedRows, find_structure
from pgmbayes.structure.scores import before_choosing
from pgmbayes.structure.search import Parents, Search


@dataclass(frozen=True, eq=False, repr=False)
class StructureComparison:
    """``table`` has a row for each pair of nodes that the two DAGs treat differently.

    Its columns ``first`` and ``second`` hold ``->``, ``<-`` or nothing, and ``equivalent`` is true
    where the equivalence classes agree on the pair even so. ``distance`` is the structural
    Hamming distance: the number of pairs on which those classes differ.
    """

    table: pd.DataFrame
    distance: int

    def __repr__(self) -> str:
        head = f"Structural Hamming distance between the equivalence classes: {self.distance}"
        body = self.table.to_string(index=False, max_rows=40) if len(self.table) else "Same arcs."
        return f"{head}\n{body}"


def compare_structures(first: Any, second: Any) -> StructureComparison:
    """Compare two DAGs, arc by arc and as equivalence classes.

    Parameters
    ----------
    first, second
        Each is a model, a network, or a DAG in any form that ``fit`` takes. Nodes are matched by
        their labels, and a node that one of the two lacks has no arcs there.

    Returns
    -------
    StructureComparison
        Its ``table`` lists the pairs of nodes that differ. Its ``distance`` is the structural
        Hamming distance, which is 0 for DAGs that no data could tell apart.

    Examples
    --------
    >>> pb.compare_structures("[a][b|a][c|b]", {"a": ["b"], "b": ["c"]}).distance
    0
    >>> pb.compare_structures("[a][b|a][c|b]", [("a", "b"), ("c", "b")]).distance
    2
    """
    dags = [as_dag("first", first), as_dag("second", second)]
    _warn_of_unmatched(*dags)
    classes = [equivalence_class(dag) for dag in dags]
    pairs = {frozenset(arc): arc for dag in reversed(dags) for arc in dag.edges}
    found, distance = [], 0
    for a, b in pairs.values():
        one, other = (((a, b) in arcs, (b, a) in arcs) for arcs in classes)
        marks = ["->" if d.has_edge(a, b) else "<-" if d.has_edge(b, a) else "" for d in dags]
        distance += one != other
        if marks[0] != marks[1] or one != other:
            found.append((a, b, *marks, one == other))
    columns = ["node", "other", "first", "second", "equivalent"]
    return StructureComparison(pd.DataFrame(found, columns=columns), distance)


def _warn_of_unmatched(first: nx.DiGraph, second: nx.DiGraph) -> None:
    """Warn of labels that differ only in type, case or spaces, and of DAGs that share no node."""

    def text(label: Label) -> str:
        return str(label).strip().casefold()

    only_first, only_second = [n for n in first if n not in second], set(second) - set(first)
    by_text = {text(node): node for node in only_second}
    near = [node for node in only_first if text(node) in by_text]
    if near:
        problem = f"has {listing(near)} where the second has "
        problem += listing(by_text[text(node)] for node in near)
    elif only_second and 0 < len(only_first) == len(first):
        problem = "shares no node with the second"
    else:
        return
    warn(
        f"Nodes are matched by label, and the first DAG {problem}. If they are the same "
        "variables, rename them with networkx.relabel_nodes."
    )


def equivalence_class(dag: nx.DiGraph) -> set[Arc]:
    """The completed partially directed graph. An arc that can be reversed is there both ways.

    The arcs of a collider whose parents are not joined are compelled, and Meek's rules find the
    arcs that those compel in turn.
    """
    joined = dag.to_undirected()
    compelled = {
        (parent, child)
        for child in dag
        for pair in combinations(dag.predecessors(child), 2)
        if not joined.has_edge(*pair)
        for parent in pair
    }

    def follows(a: Label, b: Label) -> bool:
        into_b = [c for c in dag.predecessors(b) if (c, b) in compelled]
        beside = [c for c in into_b if joined.has_edge(a, c) and not {(a, c), (c, a)} & compelled]
        return (
            any((c, a) in compelled and not joined.has_edge(c, b) for c in dag.predecessors(a))
            or any((a, c) in compelled for c in into_b)
            or any(not joined.has_edge(*pair) for pair in combinations(beside, 2))
        )

    while more := {arc for arc in dag.edges if arc not in compelled and follows(*arc)}:
        compelled |= more
    return set(dag.edges) | {(b, a) for a, b in dag.edges if (a, b) not in compelled}


def bootstrap_dags(
    rows: Rows,
    target: Label | None,
    search: Search | None,
    prior: Prior,
    replicates: int,
    seed: Any,
) -> list[Parents]:
    """Repeat a search on rows drawn with replacement. States, bins and scales stay as they are."""
    require_whole("replicates", replicates, 1)
    require_draws(replicates, name="replicates")
    if search is None:
        raise StructureError(
            "This model's DAG did not come from learn, so it has no search to repeat. Call this "
            "on a model from learn. If every prior is conjugate, arc_probabilities(over='dags') "
            "also weighs all the DAGs."
        )
    rows, rng = rows.with_class(target), np.random.default_rng(seed_of(seed))
    prior, dags = before_choosing(prior, search.families), []
    with progress("Repeating the search", replicates) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", PgmBayesWarning)  # The first search has given them.
        for _ in range(replicates):
            table = SearchedRows(_resampled(rows, rng), target)
            dags.append(find_structure(table, search, prior).parents)
            advance(1)
    return dags


def _resampled(rows: Rows, rng: np.random.Generator) -> Rows:
    """Return a bootstrap sample of the cases that frequency weights count, or else of the rows.

    A survey's weights, which average at most 1, stay with their rows. Clusters are drawn whole,
    within their strata.
    """
    if (design := rows.design) is not None:
        members, sizes = np.argsort(design.strata, kind="stable"), np.bincount(design.strata)
        places = (np.cumsum(sizes) - sizes)[design.strata] + rng.integers(sizes[design.strata])
        times = np.bincount(members[places], minlength=design.count)[rows.clusters]
        return replace(rows, weights=rows.frequencies * times).take(times > 0)
    weights = rows.weights
    if weights is None or (weights.mean() <= 1 + 1e-9 and (weights % 1).any()):
        return rows.take(rng.integers(len(rows), size=len(rows)))
    times = rng.multinomial(round(weights.sum()), weights / weights.sum())
    return replace(rows, weights=times.astype(float)).take(times > 0)


def consensus(dags: Sequence[Parents], schema: Schema) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the proportion of DAGs that join each pair, and that compel each arc.

    An arc is compelled when every DAG with the same independences has it in that direction. The
    direction of any other arc comes from the prior or from a tie, and not from the rows.
    """
    classes = [equivalence_class(as_dag("dag", dag)) for dag in dags]
    joined = proportions(({*arcs, *((b, a) for a, b in arcs)} for arcs in classes), schema)
    compelled = ([(a, b) for a, b in arcs if (b, a) not in arcs] for arcs in classes)
    return joined, proportions(compelled, schema)


def proportions(graphs: Iterable[Iterable[Arc]], schema: Schema) -> pd.DataFrame:
    """Return the proportion of some graphs that have an arc from each row to each column."""
    listed, table = list(graphs), np.zeros((len(schema), len(schema)))
    for (parent, child), times in Counter(arc for arcs in listed for arc in arcs).items():
        table[schema.positions[parent], schema.positions[child]] = times / len(listed)
    labels = pd.Index(list(schema), tupleize_cols=False)
    return pd.DataFrame(table, labels, labels)
