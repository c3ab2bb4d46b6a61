"""Checks of the engines that answer queries: the junction tree, and the routes beyond it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from pgmbayes.checks.findings import Findings, judged, mean_against, rows_of, spaced
from pgmbayes.checks.references import References
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema
from pgmbayes.errors import TooLarge
from pgmbayes.families.abilities import HasEquation
from pgmbayes.families.cpd import cpd_of
from pgmbayes.families.distributions import Student
from pgmbayes.inference import routes
from pgmbayes.inference.engines.simulation import simulate
from pgmbayes.inference.events import above
from pgmbayes.inference.evidence import Evidence, code_event, code_evidence
from pgmbayes.inference.factors.parameters import SMALLEST_DRAW, Parameters
from pgmbayes.inference.planning.graph import Graph, reachable
from pgmbayes.inference.planning.plan import ELIMINATION, TREE, Engine, Scope, joined, plan_for
from pgmbayes.inference.source import Source
from pgmbayes.posterior.posterior import Posterior

LEAVES = 3
"""How many leaves are observed: enough for messages to flow both ways."""

MOST_AVERAGED, MOST_CELLS = 8, 512
"""How many nodes are asked about over all draws, and the largest joint for a continuous one."""

MOST_WORK, CELLS_PER_STEP = 20_000_000, 2_000
"""The cells that elimination may take over all nodes, and a step's overhead counted in cells."""

ROUNDING = 1e-9
"""The gap allowed between the tree and elimination, in a probability and the log evidence."""

MOST_GROUPS = 4
"""A node's fullest groups are used. In one with hardly any rows the density is too skewed."""

SIMULATED_ROWS, FEWEST_ROWS, MOST_SIMULATED_CELLS = 40_000, 5_000, 1_000_000
MOST_NODES = 3
"""The number of nodes that are simulated, each given a parent and then the other way round."""


def check_junction_tree(sampled: Posterior, exact: References) -> Findings:
    """Compare the tree with elimination and with the draws, and test predictive densities.

    With independent CPDs, the mean over draws of ``P(q, e | theta)`` is ``P(q, e)`` in the network
    of posterior means, and likewise for the mean of a continuous node times ``P(e)``. The tree
    computes the latter. The draws' side uses variable elimination, so a wrong tree cannot pass.
    """
    graph, densities = _exact_part(sampled._batch.graph), list(_compare_densities(sampled, exact))
    if not graph.parent_sets:
        sentence = "Junction tree: not run, as no part of this network has exact inference."
        return Findings(judged(densities), [] if densities else [sentence])
    means = Parameters.of(graph, {n: _mean_cpd(sampled, exact, n) for n in graph.parent_sets})
    skipped, rows, averages = [], [], []
    try:
        rows = _eliminated(means) if graph.sizes else []
        averages = _averages(sampled, means) if sampled._independent else []
    except TooLarge:
        skipped.append("Junction tree: not run, as this network's tree would not fit in memory.")
    if not sampled._independent:
        skipped.append(f"Junction tree: not run against the draws, as {sampled._coupling[1]}.")
    return Findings([*rows, *judged([*averages, *densities])], skipped)


def check_simulation(posterior: Posterior) -> Findings:
    """Compare the probabilities of a few events, with and against the direction of the arcs.

    Both sides use one draw of the parameters. One counts simulated rows, and the other answers by
    whatever route a user's question would take: a sum, quadrature or weighted particles.
    """
    network = posterior._batch.take(slice(1))
    count = int(np.clip(MOST_SIMULATED_CELLS // len(posterior.schema), FEWEST_ROWS, SIMULATED_ROWS))
    rows = simulate(network, count, np.random.default_rng(0))
    try:
        found = [
            _against_simulated(network, rows, *question) for question in _questions(network.graph)
        ]
    except TooLarge:
        return Findings([], ["Simulation: not run, as the engine's work would not fit in memory."])
    return Findings(judged(found))


def _exact_part(graph: Graph) -> Graph:
    """Return the nodes that have only tables and linear Gaussians at and above them."""
    if not graph.general:
        return graph
    below = reachable(graph.general, graph.dag.successors)
    kept = {name: own for name, own in graph.parent_sets.items() if name not in below}
    return Graph(Schema(tuple(own.node for own in kept.values())), kept)


def _mean_cpd(sampled: Posterior, exact: References, node: Label) -> Any:
    """The closed-form mean or, where there is none, the mean of the node's own draws."""
    if node in exact.closed:
        own = exact.closed[node]
        return cpd_of(own, sampled.record.parent_sets[node], own.mean_values()).take(0)
    cpd = sampled._drawn(node)
    return cpd.with_arrays({k: np.nan_to_num(a, nan=1.0) for k, a in cpd.arrays.items()}).average()


def _leaves(graph: Graph) -> list[Label]:
    discrete = graph.dag.subgraph(graph.sizes)
    return [n for n in graph.sizes if discrete.in_degree(n) and not discrete.out_degree(n)]


def _eliminated(means: Parameters) -> list[pd.DataFrame]:
    """The tree against elimination, with soft evidence on every leaf so that no message is idle."""
    graph, names = means.graph, list(means.graph.sizes)
    weights = {n: np.linspace(0.5, 1.5, graph.sizes[n])[:, None] for n in _leaves(graph)}
    evidence = Evidence(likelihoods=weights)
    plan = plan_for(graph, evidence, tuple((name,) for name in names), TREE, whole=True)
    total, tables = plan.run(means, evidence)
    tree, rows = dict(zip(names, tables, strict=True)), []
    cost = plan.triangulation.cells + CELLS_PER_STEP * len(graph.parent_sets)
    for name in spaced(names, max(MOST_WORK // cost, 2)):
        single = plan_for(graph, evidence, ((name,),), ELIMINATION, whole=True)
        other_total, (other,) = single.run(means, evidence)
        worst = np.abs(tree[name] - other).argmax()
        ours, theirs = other.flat[worst], tree[name].flat[worst]
        gap = abs(ours - theirs) + abs(total - other_total).item()
        numbers = {"sampled": ours, "exact": theirs, "score": gap, "severity": gap / ROUNDING}
        quantity = f"P({name} | soft evidence)"
        rows.append(rows_of(name, [quantity], "elimination", **numbers, limit=ROUNDING))
    return rows


def _averages(sampled: Posterior, means: Parameters) -> list[pd.DataFrame]:
    """The tree against the draws, with a few leaves observed at their most probable states."""
    graph, values = means.graph, dict[Label, int]()
    for leaf in spaced(_leaves(graph), min(LEAVES, (len(graph.sizes) + 1) // 3)):
        values[leaf] = int(_joints(means, Evidence(values), [(leaf,)], ELIMINATION)[0].argmax())
    evidence = Evidence(values)
    scopes = _scopes(graph, evidence)
    tree = _joints(means, evidence, list(scopes.values()), TREE)
    pairs = zip(scopes.items(), tree, strict=True)
    return [_averaged(sampled, means, evidence, *asked, joint) for asked, joint in pairs]


def _scopes(graph: Graph, evidence: Evidence) -> dict[Label, Scope]:
    """For each node asked about, itself or the discrete variables that its mean depends on."""
    scopes = {}
    for name in spaced([n for n in graph.parent_sets if n not in evidence.values], MOST_AVERAGED):
        axes = {axis for node in _regressions(graph, name) for axis in graph.axes[node]}
        hidden = tuple(sorted(axes - set(evidence.values), key=graph.rank.__getitem__))
        scope = (name,) if name in graph.sizes else hidden
        if len(scope) == 1 or math.prod(graph.sizes[axis] for axis in scope) <= MOST_CELLS:
            scopes[name] = scope
    return scopes


def _regressions(graph: Graph, node: Label) -> list[Label]:
    """A node and its continuous ancestors, parents first."""
    above = reachable([node], lambda name: [p.name for p in graph.parent_sets[name].continuous])
    return sorted(above, key=graph.rank.__getitem__)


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
    for name in _regressions(graph, node):
        cell = tuple(codes[axis] for axis in graph.axes[name])
        intercept, *slopes = (terms[cell] for terms in parameters.regression(name)[0])
        parents = (means[parent.name] for parent in graph.parent_sets[name].continuous)
        means[name] = sum(map(np.multiply, slopes, parents), intercept)
    return means[node]


def _averaged(
    sampled: Posterior,
    means: Parameters,
    evidence: Evidence,
    node: Label,
    scope: Scope,
    tree: Array,
) -> pd.DataFrame:
    """A discrete node's most probable state, or a continuous node's mean."""
    graph, variable = means.graph, sampled.record.schema[node]
    draws = Parameters(graph, sampled._drawn, sampled.size, SMALLEST_DRAW)
    joint, given = _joints(draws, evidence, [scope], ELIMINATION)[0], evidence.phrases(graph.schema)
    if isinstance(variable, Continuous):
        ours, theirs = (
            (table * _conditional_mean(own, evidence, node, scope))
            .reshape(-1, own.size)
            .sum(axis=0)
            for own, table in ((draws, joint), (means, tree))
        )
        ours, theirs = (variable.center + variable.scale * m / tree.sum() for m in (ours, theirs))
        condition = f" | {', '.join(given)}" if given else ""
        quantity = f"E({variable.formula}{condition})"
        size = variable.scale
    else:
        code = int(tree.argmax())
        ours, theirs, size = joint[code], tree[code], tree[code, 0]
        quantity = f"P({', '.join([f'{node} = {variable.states[code]}', *given])})"
    return mean_against(node, [quantity], "mean", ours.reshape(1, *sampled._shape), theirs, size)


def _compare_densities(sampled: Posterior, exact: References) -> Iterator[pd.DataFrame]:
    """Compare each Gaussian's density, averaged over the draws, with the Student-t predictive.

    Unlike the marginals, this depends on how a group's coefficients and variance vary together.
    It is taken at the mean of a group's parents, and half a predictive scale above the line.
    """
    for node in sampled.record.schema.continuous:
        posterior, moments = exact.closed.get(node.name), sampled.record.effective[node.name]
        if not isinstance(posterior, HasEquation) or not hasattr(posterior, "predictive"):
            continue
        assert posterior is not None
        count, width = moments.count.ravel(), moments.mean.shape[-1]
        cells = np.argsort(-count, kind="stable")[: min(MOST_GROUPS, (count > width + 1).sum())]
        if len(cells) == 0:
            continue
        parents = moments.mean.reshape(-1, width)[cells, :-1]
        freedom, location, scale = posterior.predictive(cells, parents)
        cpd = sampled._drawn(node.name).arrays
        coefficients = cpd["coefficients"].reshape(*sampled._shape, -1, width)[:, :, cells]
        line = coefficients[..., 0] + (coefficients[..., 1:] * parents).sum(axis=-1)
        sd = np.sqrt(cpd["variance"].reshape(*sampled._shape, -1)[..., cells])
        ours = (
            np.moveaxis(np.exp(Student(line, sd).logpdf(location + scale / 2)), -1, 0) / node.scale
        )
        theirs = np.exp(Student(location, scale, freedom).logpdf(location + scale / 2)) / node.scale
        variances = sampled.record.labels(node.name)[-len(count) :]
        labels = [variances[cell].replace("variance", "density", 1) for cell in cells]
        yield mean_against(node.name, labels, "density", ours, theirs, theirs)


def _questions(graph: Graph) -> Iterator[tuple[Label, list[Label]]]:
    """Yield a node to ask about, and those to condition on."""
    general = [name for name in graph.rank if name in graph.general]
    for name in spaced(general[::-1], MOST_NODES):
        parents = list(graph.parents[name])
        yield name, parents[-1:]
        if parents:
            root = min(nx.ancestors(graph.dag, name), key=graph.rank.__getitem__)
            yield parents[-1], [name] if root == parents[-1] else [name, root]


def _event(rows: Rows, name: Label) -> tuple[Any, Array]:
    """Return an event that holds in about half of the rows, and the rows in which it holds."""
    variable, column = rows.schema[name], rows.columns[name]
    if isinstance(variable, Discrete):
        code = np.abs(np.bincount(column) / len(rows) - 0.5).argmin()
        if variable.groups is None:
            return variable.states[code], column == code
    values = rows.values(name, np.random.default_rng(0))
    distinct = np.unique(values.astype(np.float32)).astype(float)
    # A cut between two values keeps clear of any point mass.
    place = np.clip(np.searchsorted(distinct, np.float32(np.median(values))), 0, len(distinct) - 2)
    low, high = distinct[place], distinct[place : place + 2][-1]
    cut = round(float(low + high) / 2, 1 - int(np.floor(np.log10(high - low or 1))))
    return above(cut), values > cut


def _against_simulated(
    network: Parameters, rows: Rows, name: Label, given: list[Label]
) -> pd.DataFrame:
    schema, inside, conditions = rows.schema, np.ones(len(rows), bool), {}
    for other in given:
        condition, holds = _event(rows, other)
        if (inside & holds).mean() > 0.02:
            conditions[other], inside = condition, inside & holds
    asked, holds = _event(rows, name)
    event, evidence = code_event(schema, {name: asked}), code_evidence(schema, conditions)
    # More particles would add little to a comparison with this number of rows.
    source = Source(network, effective=inside.sum() // 3)
    answer, _, accuracy = routes.probability(source, evidence, event=event, engine=TREE)
    ours, theirs, count = float(np.asarray(answer).flat[0]), holds[inside].mean(), inside.sum()
    variance = (max(ours * (1 - ours), theirs * (1 - theirs)) + 4 / count) / count
    score = (ours - theirs) / np.sqrt(variance + accuracy.mcse**2)
    words = [", ".join(own.phrases(schema)) for own in (event, evidence)]
    quantity = f"P({' | '.join(filter(None, words))})"
    return rows_of(name, [quantity], "probability", sampled=ours, exact=theirs, score=score)
