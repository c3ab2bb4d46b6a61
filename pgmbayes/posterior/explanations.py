"""What a posterior's answers rest on.

Here are each CPD's share of an answer's variance, an answer's derivatives, a row's weights of
evidence, and the experience counts, which say how many cases each row of a CPD is worth.
"""

from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.budget import require_room
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label
from pgmbayes.decisions.sensitivity import with_interval
from pgmbayes.errors import Advice, DataError, PgmBayesError, require_share
from pgmbayes.families.cpd import Categorical, LinearGaussian
from pgmbayes.inference import queries
from pgmbayes.inference.delta import derivatives as derivatives_by_node
from pgmbayes.inference.delta import require_derivatives
from pgmbayes.inference.diagram import FIXED_CASES
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Cpd, Parameters, indexed
from pgmbayes.inference.likelihood import log_joint
from pgmbayes.inference.planning.graph import Graph, focused, needed_nodes
from pgmbayes.inference.planning.plan import plan_for
from pgmbayes.inference.question import Question
from pgmbayes.inference.source import Source
from pgmbayes.posterior import predictions
from pgmbayes.posterior.base import BasePosterior
from pgmbayes.posterior.record import Record

STRUCTURE = "(structure)"
"""The row for the variance between the structures of an average."""


def variance_by_cpd(
    posterior: BasePosterior, variable: Label, state: Any, evidence: Evidence
) -> pd.DataFrame:
    node, ensemble = posterior.schema[variable], posterior._ensemble
    ensemble.require_possible(evidence)
    categorical = isinstance(node, Discrete) and not node.groups
    if categorical == (state is None):
        need = "Name one of its states" if state is None else "It takes no state"
        kind = "discrete" if state is None else "continuous"
        raise PgmBayesError(f"Variable {node.name!r} is {kind}. {need}.")
    row = node.code(state) if isinstance(node, Discrete) and categorical else 0
    evidence.require_open(node.name)

    def drawn(source: Source) -> Array:
        return np.asarray(
            queries.query(Ensemble([(source, 0.0)]), node.name, evidence).draws.to_numpy()[:, row]
        )

    variances, members = defaultdict[Label, float](float), [own for own, _ in posterior._members]
    for member in members:
        for name in _involved(member._batch.graph, evidence, node.name):
            spread = float(np.var(drawn(_varying(member, name))))
            variances[name] += spread * member.size / posterior.size
    if len(members) > 1:
        means = [drawn(member._source).mean() for member in members]
        sizes = [member.size for member in members]
        variances[STRUCTURE] = float(np.var(np.repeat(means, sizes)))
    index = pd.Index(list(variances), name="cpd", tupleize_cols=False)
    frame = pd.DataFrame({"variance": list(variances.values())}, index, dtype=float)
    frame["share"] = frame["variance"] / (frame["variance"].sum() or 1.0)
    return frame.sort_values("variance", ascending=False, kind="stable")


def _involved(graph: Graph, evidence: Evidence, name: Label) -> list[Label]:
    """Return the nodes whose CPDs can move an answer."""
    if graph.general or evidence.ranges:
        needed = needed_nodes(graph, focused(graph, evidence, (name,)), (name,))
        return [node for node in graph.schema if node in needed and node not in evidence.cut]
    question = Question(graph, evidence, ((name,),))
    clusters = [*question.plan.clusters, *question.blocks.values()]
    return list(dict.fromkeys(node for cluster in clusters for node in cluster.members))


def _varying(posterior: BasePosterior, varied: Label) -> Source:
    """Return the draws of one CPD, with all others at their means."""
    at_mean = _at_mean(posterior)

    def drawn(name: Label) -> Cpd:
        return posterior._drawn(name) if name == varied else at_mean.drawn(name)

    return Source(at_mean, replace(posterior._batch, drawn=drawn))


def derivatives(
    posterior: BasePosterior, target: Label, code: int, evidence: Evidence, prob: float
) -> pd.DataFrame:
    """Return the derivatives of ``P(target = code | evidence)`` at the mean, with intervals."""
    members = [own for own, _ in posterior._members]
    used = {own for member in members for own in _differentiated(member, evidence, target)}
    cells = sum(parent_set.free_parameters for parent_set in used) * posterior.size
    names = list(dict.fromkeys(parent_set.name for parent_set in used))
    require_room(cells, f"It is {posterior.size:,} draws of every parameter of", names)
    # In a draw whose structure lacks a CPD, the derivative by its parameters is 0.
    found: dict[ParentSet, tuple[Record, Array]] = {}
    start = 1
    for member, weight in zip(members, posterior._ensemble.weights(evidence), strict=True):
        point = derivatives_by_node(_at_mean(member), evidence, target, code)
        for name, drawn in derivatives_by_node(member._batch, evidence, target, code).items():
            if (key := member.record.parent_sets[name]) not in found:
                found[key] = member.record, np.zeros((len(drawn), 1 + posterior.size))
            found[key][1][:, 0] += weight * point[name][:, 0]
            found[key][1][:, start : start + member.size] = drawn
        start += member.size
    frames = []
    for parent_set, (record, values) in found.items():
        frame = with_interval("derivative", values[:, 0], values[:, 1:], prob)
        frame.index = pd.Index(record.labels(parent_set.name), name="parameter")
        frame = frame[~record.fixed(parent_set.name)]
        frames.append(frame.assign(cpd=str(parent_set)) if len(members) > 1 else frame)
    return pd.concat(frames)


def _differentiated(posterior: BasePosterior, evidence: Evidence, target: Label) -> list[ParentSet]:
    graph = posterior._batch.graph
    require_derivatives(graph, evidence, target)
    clusters = plan_for(graph, evidence, ((target,),)).clusters
    return [graph.parent_sets[name] for cluster in clusters for name in cluster.members]


def weight_of_evidence(
    posterior: BasePosterior, data: Any, state: Any, against: Any, prob: float
) -> pd.DataFrame:
    require_share("prob", prob)
    if posterior.target is None:
        raise PgmBayesError(
            "Weights of evidence are about a target, and this model has none.",
            Advice("Learn or fit it with {target}.", target=...),
        )
    target = predictions.class_of(posterior.schema, posterior.target)
    row = predictions.rows_to_predict(data, posterior.schema, target)[1]
    if len(row) != 1:
        raise DataError(f"Weights of evidence explain one row, and this table has {len(row):,}.")
    likeliest = max(posterior._members, key=lambda member: member[1])[0]
    names = [name for name in likeliest._batch.graph.rank if row.observed(name)[0]]
    rows = _growing(row, names)
    joint = predictions.class_log_joint(posterior, rows)
    pair = _rivals(target, np.argsort(-predictions.class_probabilities(joint)[-1]), state, against)

    def steps(logs: Array) -> Array:
        return np.diff(logs[..., pair[0]] - logs[..., pair[1]], prepend=0.0)

    drawn = np.concatenate([
        steps(log_joint(part, rows, target.name).T)
        for member, _ in posterior._members
        for part in member._batch.parts(max(1, predictions.INTERVAL_CELLS // joint.size))
    ])  # fmt: skip
    frame = with_interval("weight", steps(joint), drawn.T, prob)
    frame.index = pd.Index(["(prior odds)", *names], tupleize_cols=False)
    frame.columns.name = " against ".join(str(target.states[code]) for code in pair)
    return frame


def _growing(row: Rows, names: list[Label]) -> Rows:
    """Copies of a row, of which number ``i`` observes only the first ``i`` of ``names``."""
    rows = row.take(np.zeros(len(names) + 1, int))
    for place, name in enumerate(names):
        rows.columns[name][: place + 1] = (
            EMPTY if isinstance(row.schema[name], Discrete) else np.nan
        )
    return rows


def _rivals(target: Discrete, ranking: Array, state: Any, against: Any) -> tuple[int, int]:
    """The two classes' codes. One that is not named is the most probable of those left."""
    named = [None if label is None else target.code(label) for label in (state, against)]
    left = (int(code) for code in ranking if code not in named)
    first, second = (next(left) if code is None else code for code in named)
    if first == second:
        raise DataError(f"state and against are both {state!r}. Name two different classes.")
    return first, second


def _at_mean(posterior: BasePosterior) -> Parameters:
    """The mean network, touching only the nodes that a question needs."""
    means = cache(partial(indexed, posterior._mean_cpd, np.newaxis))
    return replace(posterior._batch, drawn=means, size=1)


def experience_of(posterior: BasePosterior) -> dict[Label, Array]:
    """Return the counts of each table and Gaussian, with an axis for each discrete parent.

    They are those that ``Network.as_prior`` takes, so that a posterior's mean network can be the
    prior of the next cases. A row that the network's author fixed keeps its negative count.
    """
    diagram, found = posterior.record.diagram, {}
    for node in posterior.schema:
        cases = None if node in diagram.decisions else _cases(posterior, node)
        if cases is not None:
            fixed = (diagram.experience.get(node, 0.0) < 0) & (cases > FIXED_CASES / 10)
            found[node] = np.where(fixed, -1.0, cases)
    return found


def dirichlet_cases(draws: Array) -> Array:
    """Return the concentration of the Dirichlet that has the variance of ``(draws, ..., states)``.

    At a concentration of ``n``, a probability with the mean ``p`` has the variance
    ``p (1 - p) / (n + 1)``. A row that does not vary gets 0, which states no count.
    """
    mean, variance = draws.mean(axis=0), draws.var(axis=0).sum(axis=-1)
    varies = variance > 1e-30
    cases = (mean * (1 - mean)).sum(axis=-1) / np.where(varies, variance, 1.0) - 1
    return np.where(varies, np.maximum(cases, 0.0), 0.0)


def _cases(posterior: BasePosterior, node: Label) -> Array | None:
    """Take the conjugate update where it is the posterior, and otherwise match the draws' spread.

    A variance that is worth ``n`` cases is inverse gamma with the shape ``1 + n / 2``. Its squared
    mean is then ``n / 2 - 1`` times its own variance.
    """
    record, exact = posterior.record, posterior._exact(node)
    if exact is None and posterior._independent and hasattr(record.families[node], "updated"):
        exact = record.families[node].updated(record.effective[node])  # type: ignore[attr-defined]
    if exact is not None:
        is_table = node not in (variable.name for variable in record.schema.continuous)
        cases = exact.alpha.sum(axis=-1) if is_table else 2 * (exact.alpha - 1)
        return np.array(np.broadcast_to(cases, record.parent_sets[node].configurations))
    drawn = posterior._drawn(node)
    if isinstance(drawn, Categorical):
        return dirichlet_cases(drawn.probabilities)
    if isinstance(drawn, LinearGaussian):
        return 2 + 2 * drawn.variance.mean(axis=0) ** 2 / drawn.variance.var(axis=0)
    return None
