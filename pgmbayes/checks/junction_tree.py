"""The draws against the junction tree.

With independent CPDs, the mean over draws of ``P(q, e | theta)`` is ``P(q, e)`` in the network of
posterior means, and likewise for the mean of a continuous node times ``P(e)``. The tree computes
the latter. The draws' side uses variable elimination, so that a wrong tree cannot pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.checks.densities import compare_densities
from pgmbayes.checks.findings import Findings, judged, mean_against, rows_of
from pgmbayes.checks.references import References
from pgmbayes.cpds.categorical import Categorical
from pgmbayes.cpds.gaussian import LinearGaussian
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.errors import TooLarge, listing
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.graph import Graph, reachable
from pgmbayes.inference.parameters import SMALLEST_DRAW, Parameters
from pgmbayes.inference.plan import ELIMINATION, TREE, Engine, Scope, joined, plan_for
from pgmbayes.posterior.sampled import SampledPosterior

LEAVES = 3
"""How many leaves are observed: enough for messages to flow both ways."""

MOST_NODES, MOST_AVERAGED, MOST_CELLS = 100, 8, 512
"""How many nodes are asked about, how many of those over all draws, and the largest joint."""

ROUNDING = 1e-9
"""The relative gap allowed between the tree and elimination on the same network."""


def check_junction_tree(sampled: SampledPosterior, exact: References) -> Findings:
    """Tree against elimination, tree against the draws, and predictive densities."""
    graph = Graph(sampled.record.schema, sampled.record.families)
    means = Parameters.of(graph, {n: _mean_cpd(sampled, exact, n) for n in graph.families})
    skipped, rows, averages = [], [], []
    try:
        evidence = _evidence(means)
        scopes = _scopes(graph, evidence)
        tree = dict(zip(scopes, _joints(means, evidence, [*scopes.values()], TREE), strict=True))
        rows = [_eliminated(means, evidence, name, scopes[name], tree[name]) for name in scopes]
        for name in _spaced(list(scopes), MOST_AVERAGED) if sampled.independent else ():
            averages.append(_averaged(sampled, means, evidence, name, scopes[name], tree[name]))
    except TooLarge:
        skipped.append("Junction tree: not run, as this network's tree would not fit in memory.")
    if not sampled.independent:
        tied = (sampled.record.schema.variables[i].name for i in sampled.settings["coupled"])
        skipped.append(
            f"Junction tree: not run against the draws, as empty cells tie {listing(tied)}."
        )
    return Findings([*rows, *judged([*averages, *compare_densities(sampled, exact)])], skipped)


def _mean_cpd(sampled: SampledPosterior, exact: References, node: Label) -> Any:
    """The closed-form mean or, where there is none, the mean of the node's own draws."""
    if node in exact.closed:
        return exact.closed[node].expected()
    cpd = sampled.drawn(node)
    if isinstance(cpd, Categorical):
        return Categorical(np.nan_to_num(cpd.probabilities.mean(axis=0), nan=1.0))
    return LinearGaussian(cpd.coefficients.mean(axis=0), cpd.variance.mean(axis=0))


def _spaced(names: Sequence[Label], most: int) -> list[Label]:
    places = np.linspace(0, len(names) - 1, min(most, len(names)))
    return [names[round(place)] for place in places]


def _evidence(means: Parameters) -> Evidence:
    """A few discrete leaves, each at its most probable state given those before it."""
    graph, values = means.graph, dict[Label, int]()
    discrete = graph.dag.subgraph(graph.sizes)
    leaves = [n for n in graph.sizes if discrete.in_degree(n) and not discrete.out_degree(n)]
    for leaf in _spaced(leaves, min(LEAVES, (len(graph.sizes) + 1) // 3)):
        values[leaf] = int(_joints(means, Evidence(values), [(leaf,)], ELIMINATION)[0].argmax())
    return Evidence(values)


def _scopes(graph: Graph, evidence: Evidence) -> dict[Label, Scope]:
    """For each node asked about, itself or the discrete variables that its mean depends on."""
    scopes = {}
    for name in _spaced([n for n in graph.families if n not in evidence.values], MOST_NODES):
        above = reachable([name], lambda n: [p.name for p in graph.families[n].continuous])
        axes = {axis for node in above for axis in graph.axes[node]} - set(evidence.values)
        scope = (name,) if name in graph.sizes else tuple(sorted(axes, key=graph.rank.__getitem__))
        if len(scope) == 1 or math.prod(graph.sizes[axis] for axis in scope) <= MOST_CELLS:
            scopes[name] = scope
    return scopes


def _joints(
    parameters: Parameters, evidence: Evidence, scopes: Sequence[Scope], engine: Engine
) -> list[Array]:
    """``P(scope, evidence)`` for each scope, as ``(*states, draws)``."""
    plan = plan_for(parameters.graph, evidence, tuple(scopes), engine, whole=True)
    parts = list(plan.parts(parameters))
    runs = [plan.run(part, evidence) for part in parts]
    return [
        joined(parts, [(np.exp(total) * tables[i])[..., 0, :] for total, tables in runs])
        for i in range(len(scopes))
    ]


def _conditional_mean(
    parameters: Parameters, evidence: Evidence, node: Label, scope: Scope
) -> Array:
    """A continuous node's mean given each configuration of ``scope``: ``(*states, draws)``."""
    graph, means = parameters.graph, dict[Label, Array]()
    grids = np.indices([graph.sizes[axis] for axis in scope], sparse=True)
    codes = {**evidence.values, **dict(zip(scope, grids, strict=True))}
    above = reachable([node], lambda n: [p.name for p in graph.families[n].continuous])
    for name in sorted(above, key=graph.rank.__getitem__):
        cell = tuple(codes[axis] for axis in graph.axes[name])
        intercept, *slopes = (terms[cell] for terms in parameters.regression(name)[0])
        parents = (means[parent.name] for parent in graph.families[name].continuous)
        means[name] = sum(map(np.multiply, slopes, parents), intercept)
    return means[node]


def _eliminated(
    means: Parameters, evidence: Evidence, node: Label, scope: Scope, tree: Array
) -> pd.DataFrame:
    other = _joints(means, evidence, [scope], ELIMINATION)[0]
    worst = np.abs(tree - other).argmax()
    gap = abs(tree.flat[worst] - other.flat[worst]) / other.sum()
    quantity = f"P({', '.join([*map(str, scope), *evidence.phrases(means.graph.schema)])})"
    numbers = {"sampled": other.flat[worst], "exact": tree.flat[worst], "score": gap}
    return rows_of(
        node, [quantity], "elimination", **numbers, limit=ROUNDING, severity=gap / ROUNDING
    )


def _averaged(
    sampled: SampledPosterior,
    means: Parameters,
    evidence: Evidence,
    node: Label,
    scope: Scope,
    tree: Array,
) -> pd.DataFrame:
    """A discrete node's most probable state, or a continuous node's mean."""
    graph, variable = means.graph, sampled.record.schema[node]
    draws = Parameters(graph, sampled.drawn, sampled.size, SMALLEST_DRAW)
    joint, given = _joints(draws, evidence, [scope], ELIMINATION)[0], evidence.phrases(graph.schema)
    if isinstance(variable, Continuous):
        ours, theirs = (
            (table * _conditional_mean(own, evidence, node, scope))
            .reshape(-1, own.size)
            .sum(axis=0)
            for own, table in ((draws, joint), (means, tree))
        )
        ours, theirs = (variable.center + variable.scale * m / tree.sum() for m in (ours, theirs))
        quantity, size = (
            f"E({' | '.join([str(node), *[', '.join(given)] * bool(given)])})",
            variable.scale,
        )
    else:
        code = int(tree.argmax())
        ours, theirs, size = joint[code], tree[code], tree[code, 0]
        quantity = f"P({', '.join([f'{node} = {variable.states[code]}', *given])})"
    return mean_against(node, [quantity], "mean", ours.reshape(1, *sampled.shape), theirs, size)
