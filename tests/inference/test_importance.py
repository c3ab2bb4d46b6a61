import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.inference.engines import importance, sampler
from pgmbayes.inference.engines import importance as deviations
from pgmbayes.inference.evidence import code_evidence
from pgmbayes.inference.factors import parameters
from pgmbayes.inference.source import Ask
from tests.inference.oracle import burglary, chance, random_network
from tests.inference.regressions import fitted


def grid_network(side, rng):
    """Each node has the one above it and the one to its left as parents."""
    nodes = [(i, j) for i in range(side) for j in range(side)]
    parents = {(i, j): [p for p in ((i - 1, j), (i, j - 1)) if min(p) >= 0] for i, j in nodes}
    tables = {node: chance(rng.uniform(0.02, 0.98, [2] * len(parents[node]))) for node in nodes}
    return pb.Network.from_tables(dict.fromkeys(nodes, (0, 1)), parents, tables)


@pytest.mark.parametrize("cells", [4, 2**16])
@pytest.mark.parametrize("seed", range(3))
def test_the_stated_error_covers_the_exact_answer(monkeypatch, cells, seed):
    monkeypatch.setattr(sampler, "BUCKET_CELLS", [cells])
    network = random_network(np.random.default_rng(seed), 12, zeros=0.2)
    given = network.simulate(1, seed).iloc[0][["d8", "d9", "d10", "d11"]].to_dict()
    exact = network.marginals(given)
    for name, answer in network.marginals(given, engine="simulation").items():
        assert np.abs(answer.table - exact[name].table).max(axis=None) <= 5 * answer.mcse + 1e-4
        assert answer.mcse < 0.005
    found = network.log_evidence(given, engine="simulation")
    assert found == pytest.approx(network.log_evidence(given), abs=0.01)


def test_unlikely_evidence_costs_no_particles():
    network, given = burglary(), {"J": True, "M": True, "E": True}
    answer = network.query("B", given, engine="simulation")
    assert answer.ess > 60_000
    assert answer[True] == pytest.approx(network.query("B", given)[True], abs=1e-4)


def test_gaussians_and_ranges_are_simulated_too():
    network = random_network(np.random.default_rng(1), 3, 3)
    given = {"x2": pb.above(0), "d1": network.schema["d1"].states[0]}
    answer, exact = (network.query("x0", given, engine=e) for e in ("simulation", "junction-tree"))
    assert answer.mean == pytest.approx(exact.mean, abs=5 * answer.mcse)
    assert answer.interval() == pytest.approx(exact.interval(), abs=0.05 * exact.sd)


def test_a_tree_that_is_too_large_points_to_simulation():
    network = grid_network(24, np.random.default_rng(0))
    with pytest.raises(pb.TooLarge, match="engine='simulation'"):
        network.query((23, 23))
    answer = network.query((23, 23), engine="simulation")
    share = (network.simulate(10_000, 0)[23, 23] == 1).mean()
    assert answer[1] == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("rows", [30, 3000])
@pytest.mark.parametrize("forward", [0.0, 1.0])
def test_a_posterior_of_tables_keeps_its_interval(monkeypatch, rows, forward):
    monkeypatch.setattr(deviations, "LEAST_FORWARD", forward)
    network = random_network(np.random.default_rng(4), 9)
    frame = network.simulate(rows, 0)
    posterior = pb.fit(frame, network).conjugate(draws=150)
    given = frame.iloc[0][["d7", "d8"]].to_dict()
    exact, found = (posterior.query("d1", given, engine=e) for e in ("junction-tree", "simulation"))
    assert np.abs(found.table - exact.table).max(axis=None) < 0.3 * exact.draws.std().max()
    assert found.draws.corrwith(exact.draws).min() > 0.95


def test_gradients_stand_in_for_reweighting(monkeypatch):
    ask = fitted().probability
    close = ask({"y": True}, {"n": pb.above(3), "s": "ill"})
    monkeypatch.setattr(parameters, "MOST_REWEIGHTED", 0)
    monkeypatch.setattr(importance, "WANTED_ERROR", 0.02)
    found = ask({"y": True}, {"n": pb.above(3), "s": "ill"}, engine="simulation")
    assert not np.allclose(found.draws, close.draws, atol=1e-5, rtol=0)
    assert np.abs(found.draws - close.draws).max() < 0.3 * close.draws.std()


def test_evidence_that_no_particle_meets_is_refused():
    tables = {"a": [1.0, 0.0], "x": pb.LinearGaussian([[0.0], [1.0]], [1.0, 1.0])}
    network = pb.Network.from_tables({"a": [0, 1]}, {"x": ["a"]}, tables)
    with pytest.raises(pb.ImpossibleEvidence, match="Too few simulated cases"):
        network.query("x", {"a": [1]}, engine="simulation")
    with pytest.raises(pb.PgmBayesError, match="Leave out order"):
        network.query("a", engine="simulation", order="min-fill")


def test_few_particles_that_all_agree_do_not_claim_to_be_exact():
    """The reading is so precise that few particles count, and none of them has the rare state."""
    tables = {
        "kind": [1 - 1e-7, 1e-7],
        "level": pb.LinearGaussian([[0], [1]], 1),
        "reading": pb.LinearGaussian([0, 1], 1e-6),
    }
    parents = {"level": ["kind"], "reading": ["level"]}
    network = pb.Network.from_tables({"kind": ["usual", "rare"]}, parents, tables)
    answer = network.query("kind", {"reading": 0.0}, engine="simulation")
    assert answer.ess < 2000
    assert answer.mcse == pytest.approx(1 / answer.ess)


@pytest.mark.parametrize("count", [2, 8])
def test_the_noise_of_gradients_adds_no_variance(count):
    rng = np.random.default_rng(0)
    parts = (rng.normal(size=(1, 20_000)) + 3 * rng.normal(size=(count, 1, 20_000))) / count
    assert parts.sum(axis=0).std() > 1.4
    assert deviations._without_noise(parts).std() == pytest.approx(1, rel=0.1)


def test_the_mean_of_a_long_tail_follows_each_draws_own_answer(monkeypatch):
    """The evidence is a child of the long tail, and its gradient would misplace the draws."""
    monkeypatch.setattr(parameters, "MOST_REWEIGHTED", 0)
    rng = np.random.default_rng(0)
    need = rng.lognormal(-1, 1.5, 1000)
    rows = pd.DataFrame({"calls": rng.poisson(need), "visits": rng.poisson(2 * need**0.5)})
    posterior, given = pb.analyze(rows, "visits", draws=100), {"visits": pb.above(7)}
    source, schema = posterior._source, posterior.schema
    each = sampler.Sampler(source.main.mean, code_evidence(schema, given), [Ask(("calls",))])
    stream = each.levels()
    levels = np.hstack([next(stream) for _ in range(4)])
    runs = (each.forward(source.draws.take(slice(d, d + 1)), levels) for d in range(100))
    true = np.array([schema["calls"].for_mean(own.columns["calls"]) @ own.weights for own in runs])
    found = posterior.expectation("calls", given).draws
    assert (found - true).std() < 0.2 * true.std()
