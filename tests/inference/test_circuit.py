"""All marginals from the circuit that a network keeps, against the full joint."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgmbayes as pb
from pgmbayes.inference.engines import circuit
from pgmbayes.inference.planning.plan import Plan
from tests.inference.oracle import Enumerated, chance, random_evidence, random_network, star

AS_IF = {
    "terms": {"FEW_TERMS": 10**6},
    "matrices": {"FEW_TERMS": 0},
    "both, in the second order": {"FEW_TERMS": 8, "CELLS_PER_NODE": 0},
    "too large": {"MOST_CELLS": 0},
}


@pytest.mark.parametrize("kind", AS_IF)
@settings(max_examples=25)
@given(st.integers(0, 2**32).map(np.random.default_rng), st.sampled_from([0.0, 0.4]))
def test_changing_evidence_matches_enumeration(kind, rng, zeros):
    with patch.multiple(circuit, **AS_IF[kind]):
        compare_with_enumeration(rng, zeros)


def compare_with_enumeration(rng, zeros):
    network = random_network(rng, discrete=7, zeros=zeros)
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
    network = star([(0.9, 0.2)] * 3)
    monkeypatch.setattr(Plan, "run", lambda *_: pytest.fail("It made a plan."))
    first, *others = network.schema
    assert set(network.marginals({first: 0})) == set(others)


def test_evidence_that_underflows_is_answered_in_logs():
    parents = dict.fromkeys(range(8), ("root",))
    tables = {i: [chance(1e-90), chance(0.5)][:: 1 if i < 4 else -1] for i in parents}
    tables["root"] = chance(0.3)
    network = pb.Network.from_tables(dict.fromkeys(tables, (0, 1)), parents, tables)
    assert network.marginals(dict.fromkeys(parents, 0))["root"][0] == pytest.approx(0.3)


def test_a_posterior_keeps_its_intervals_and_its_pickle_leaves_the_circuit_out():
    network = random_network(np.random.default_rng(0))
    posterior = pb.fit(network.simulate(200, seed=0), network.dag).conjugate(50)
    first, *_, last = network.schema
    expected = posterior.query(first, {last: 0}).table
    np.testing.assert_allclose(posterior.marginals({last: 0})[first].table, expected)
    assert (circuit.circuit_of,) in posterior._source.point._kept
    assert not pickle.loads(pickle.dumps(posterior._source)).point._kept


def test_states_that_cannot_occur_and_separate_parts(monkeypatch):
    states = {name: ["a", "b"] for name in ("sure", "last", "apart")} | {"some": ["a", "b", "c"]}
    tables = {"sure": [0, 1], "some": [[1, 0, 0], [0, 0.25, 0.75]], "apart": [0.4, 0.6]}
    tables["last"] = [[0.5, 0.5], [0.6, 0.4], [0.2, 0.8]]
    network = pb.Network.from_tables(states, {"some": ["sure"], "last": ["some"]}, tables)
    for impossible in ({"given": {"sure": "a"}}, {"soft": {"some": {"a": 1, "b": 0, "c": 0}}}):
        with pytest.raises(pb.ImpossibleEvidence):
            network.marginals(**impossible)
    monkeypatch.setattr(Plan, "run", lambda *_: pytest.fail("It made a plan."))
    found = network.marginals(soft={"last": {"a": 1e300, "b": 0}})
    assert dict(found["some"]) == pytest.approx({"a": 0, "b": 0.5, "c": 0.5})
    assert (found["sure"]["b"], found["apart"]["a"]) == pytest.approx((1, 0.4))
