"""All marginals from the tree that a network keeps, against the full joint."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgmbayes as pb
from pgmbayes.inference.engines import sparse_tree
from pgmbayes.inference.planning.plan import Plan
from tests.inference.oracle import Enumerated, chance, random_evidence, random_network, star


def warmed(asked):
    asked.marginals(), asked.marginals(), asked.marginals()
    return asked


AS_IF = {
    "small": {"SMALL_TREE": 10**6},
    "sparse": {"SMALL_TREE": 0, "SPARSE_CELL": 0},
    "large": {"SMALL_TREE": 0, "SPARSE_CELL": 0, "SMALL_CLIQUE": -100},
    "sliced": {"SMALL_TREE": 0, "SPARSE_CELL": 10**6},
}


@pytest.mark.parametrize("kind", AS_IF)
@settings(max_examples=25)
@given(st.integers(0, 2**32).map(np.random.default_rng), st.sampled_from([0.0, 0.4]))
def test_changing_evidence_matches_enumeration(kind, rng, zeros):
    with patch.multiple(sparse_tree, **AS_IF[kind]):
        compare_with_enumeration(rng, zeros)


def compare_with_enumeration(rng, zeros):
    network = warmed(random_network(rng, discrete=7, zeros=zeros))
    for _ in range(3):
        evidence = random_evidence(rng, network)
        truth = Enumerated(network, **evidence)
        if truth.total == 0:
            with pytest.raises(pb.ImpossibleEvidence):
                network.marginals(**evidence)
            continue
        for name, answer in network.marginals(**evidence).items():
            assert answer[1] == pytest.approx(truth.probability(**{name: 1}), rel=1e-9, abs=1e-12)


def test_new_evidence_needs_no_new_plan(monkeypatch):
    network = warmed(star([(0.9, 0.2)] * 3))
    monkeypatch.setattr(Plan, "run", lambda *_: pytest.fail("It made a plan."))
    first, *others = network.schema
    assert set(network.marginals({first: 0})) == set(others)


def test_evidence_that_underflows_is_answered_in_logs():
    parents = dict.fromkeys(range(8), ("root",))
    tables = {i: [chance(1e-90), chance(0.5)][:: 1 if i < 4 else -1] for i in parents}
    tables["root"] = chance(0.3)
    network = warmed(pb.Network.from_tables(dict.fromkeys(tables, (0, 1)), parents, tables))
    assert network.marginals(dict.fromkeys(parents, 0))["root"][0] == pytest.approx(0.3)


def test_a_posterior_keeps_its_intervals_and_its_pickle_leaves_the_tree_out():
    network = random_network(np.random.default_rng(0))
    posterior = warmed(pb.fit(network.simulate(200, seed=0), network.dag).conjugate(50))
    first, *_, last = network.schema
    expected = posterior.query(first, {last: 0}).table
    np.testing.assert_allclose(posterior.marginals({last: 0})[first].table, expected)
    assert "_tree" in vars(posterior._source.kept_tree)
    assert "_tree" not in vars(pickle.loads(pickle.dumps(posterior._source)).kept_tree)
