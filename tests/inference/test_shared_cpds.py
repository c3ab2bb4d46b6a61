"""An unrolled chain whose steps share one CPD, against an enumeration under each draw."""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Discrete, Schema
from pgmbayes.inference import routes
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.inference.planning.plan import Engine
from pgmbayes.inference.source import Ask, Source

NAMES = ["x0", "x1", "x2", "x3"]


def unrolled(family):
    """Fit one step to a few rows, and return it with the source of a chain of three such steps."""
    rows = pd.DataFrame({"x0": list("aaaabbbb"), "x1": list("aaabbbba")})
    step = pb.fit(rows, [("x0", "x1")], families={"x1": family} if family else None)
    step = step.posterior(draws=400, seed=0)
    nodes = [step.schema["x0"], step.schema["x1"], *(Discrete(n, ("a", "b")) for n in NAMES[2:])]
    parent_sets = dict(step.record.parent_sets)
    parent_sets |= {node.name: ParentSet(node, (parent,)) for parent, node in pairwise(nodes[1:])}
    general = frozenset(NAMES[1:] if family else ())
    graph = Graph(Schema(tuple(nodes)), parent_sets, general, {"x2": "x1", "x3": "x1"})
    draws = Parameters.of_draws(graph, step._drawn, step.size)
    return step, Source.of_draws(draws, step._exact, independent=True)


def enumerated(step):
    """Return the joint of the chain as ``(x0, x1, x2, x3, draws)``."""
    first = step.query("x0").draws.to_numpy().T
    moves = [step.query("x1", {"x0": state}).draws.to_numpy().T for state in "ab"]
    joint = np.empty((2, 2, 2, 2, step.size))
    for path in product(range(2), repeat=4):
        joint[path] = first[path[0]] * np.prod([moves[a][b] for a, b in pairwise(path)], axis=0)
    return joint


@pytest.mark.parametrize("family", [None, pb.Logistic()], ids=["table", "logistic"])
@pytest.mark.parametrize("engine", ["junction-tree", "elimination", "simulation"])
def test_answers_average_the_whole_chain_over_the_draws(family, engine):
    step, source = unrolled(family)
    joint = enumerated(step)[0, 0].sum(axis=0)
    expected = joint.sum(axis=1) / joint.sum()
    found = routes.answer(source, Evidence({"x0": 0, "x1": 0}), Ask(("x3",)), Engine(engine))
    tolerance = 0.003 if engine == "simulation" else 1e-12
    np.testing.assert_allclose(found.predictive, expected, atol=tolerance)
    np.testing.assert_allclose(found.drawing(), joint / joint.sum(axis=0), atol=tolerance)
    # Averaging each step by itself would forget that the first step tells about the others.
    moves = np.array([step.query("x1", {"x0": state}).draws.mean() for state in "ab"])
    assert abs((moves @ moves)[0, 0] - expected[0]) > 0.02


def test_a_network_takes_only_the_owners_tables():
    step, source = unrolled(None)
    cpds = {name: step._drawn(name).take(0) for name in NAMES[:2]}
    network = Source(Parameters.of(source.graph, cpds))
    found = routes.answer(network, Evidence(), Ask(("x3",))).predictive
    np.testing.assert_allclose(found, enumerated(step)[..., 0].sum(axis=(0, 1, 2)), atol=1e-12)
