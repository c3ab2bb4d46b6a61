import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes import budget
from pgmbayes.data.coding import code_table
from pgmbayes.inference import likelihood
from pgmbayes.inference.engines import forest
from pgmbayes.inference.engines import forest as forest_blocks
from pgmbayes.inference.engines import forest as forest_lone
from pgmbayes.inference.engines import forest as forest_tables
from tests.inference.drawn import DrawsOnly, network_of
from tests.inference.oracle import YES_NO, burglary, chance, random_network


def test_weights_count_rows_and_an_impossible_row_gives_minus_infinity():
    network = pb.Network.from_tables({"a": ["x", "y"]}, {}, {"a": [1.0, 0.0]})
    frame = pd.DataFrame({"a": ["x", "y"], "n": [3, 0]})
    assert network.log_likelihood(frame) == -np.inf
    assert network.log_likelihood(frame, weights="n") == 0.0
    calls = pd.DataFrame({"J": [True], "M": [True], "n": [3]})
    assert burglary().log_likelihood(calls, weights="n") == pytest.approx(
        3 * np.log(0.002084100239)
    )
    assert burglary().log_likelihood(calls[:0]) == 0.0
    with pytest.raises(pb.DataError, match="no column 'count'"):
        network.log_likelihood(frame, weights="count")


def test_a_hidden_node_hears_all_of_its_many_children(monkeypatch):
    monkeypatch.setattr(forest_lone, "FEWEST_STATES", 1)
    children = [[0.5, 0.0005]] * 300 + [[0.0005, 0.5]] * 301
    tables = {"c": chance(0.5), "top": chance([0.6, 0.3]), "hub": chance([0.9, 0.2])}
    parents = {"top": ["c"], "hub": ["top"]} | dict.fromkeys(range(601), ("hub",))
    tables |= dict(enumerate(map(chance, children)))
    network = pb.Network.from_tables(dict.fromkeys(tables, YES_NO), parents, tables)
    given = dict.fromkeys(range(601), True)
    joint = forest.log_joint(network._source.main, code_table(given, network.schema), "c")
    expected = [network.log_evidence(given | {"c": state}) for state in YES_NO]
    np.testing.assert_allclose(joint.ravel(), expected, rtol=1e-12)


@pytest.mark.parametrize("is_forest", [True, False])
@pytest.mark.parametrize("route", ["together", "in chunks", "by pattern"])
def test_every_draw_and_row_matches_its_own_network(monkeypatch, is_forest, route):
    rng = np.random.default_rng(3)
    truth = random_network(rng, discrete=5, continuous=3, forest=is_forest)
    posterior = pb.fit(truth.simulate(300, seed=0), truth.dag).conjugate(3)
    frame = truth.simulate(12, seed=1).astype(object)
    frame = frame.mask(rng.random(frame.shape) < 0.25)
    if route == "in chunks":
        monkeypatch.setattr(budget, "CHUNK_CELLS", 10)
        monkeypatch.setattr(forest, "CACHED_CELLS", 10)
    if route == "by pattern":
        monkeypatch.setattr(likelihood, "CELLS_PER_PLAN", 0)
    found = likelihood.log_likelihood(posterior._batch, code_table(frame, posterior.schema))
    for draw in range(3):
        network = network_of(posterior, draw)
        expected = [network.log_evidence(row) for _, row in frame.iterrows()]
        np.testing.assert_allclose(found[:, draw], expected, rtol=1e-10)


@pytest.mark.parametrize("kind", ["network", "closed", "sampled"])
@pytest.mark.parametrize("seed", range(4))
def test_the_kernel_for_hidden_gaussians_matches_the_messages(monkeypatch, seed, kind):
    rng = np.random.default_rng(seed)
    network = random_network(rng, discrete=3, continuous=8, forest=True)
    frame, target = network.simulate(300, seed=0), "d0"
    closed = pb.fit(frame[: 60 * (1 + seed)], network.dag).conjugate(300)
    asked = {"network": network, "closed": closed, "sampled": DrawsOnly(closed)}[kind]
    rows = code_table(frame[:40].mask(rng.random((40, 11)) < 0.4), asked.schema)
    expected, runs = likelihood.log_joint(asked._source.main, rows, target), []
    solved = forest_blocks._solved
    monkeypatch.setattr(forest_blocks, "WORTH_LOADING", 1)
    monkeypatch.setattr(forest_blocks, "_solved", lambda *a: runs.append(a) or solved(*a))
    np.testing.assert_allclose(
        likelihood.log_joint(asked._source.main, rows, target), expected, 0, 1e-9
    )
    assert runs


def test_the_kernel_takes_a_child_that_ignores_its_parent_and_leaves_absurd_numbers(monkeypatch):
    slopes = {"x": [[0.0], [1.0]], "y": [[1.0, 0.0], [0.0, 2.0]], "z": [[0.0, 1e4], [1.0, 0.0]]}
    tables = {"c": [0.5, 0.5]} | {name: pb.LinearGaussian(own, 0.5) for name, own in slopes.items()}
    parents = {"x": ["c"], "y": ["c", "x"], "z": ["c", "x"]}
    network = pb.Network.from_tables({"c": [0, 1]}, parents, tables)
    cases = [{"y": 0.3, "z": 2.0}, {"y": 40.0}, {"z": -1.0}]
    monkeypatch.setattr(forest_blocks, "WORTH_LOADING", 1)
    assert network.log_likelihood(pd.DataFrame([{"y": 1e200}], columns=list("cxyz"))) == -np.inf
    rows = pd.DataFrame(cases, columns=list("cxyz"))
    assert network.log_likelihood(rows) == pytest.approx(
        sum(map(network.log_evidence, cases)), 1e-12
    )


@pytest.mark.parametrize("seed", range(4))
def test_hidden_cells_summed_by_themselves_match_the_junction_tree(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng, discrete=8, continuous=seed % 2, forest=True)
    frame = network.simulate(40, seed=0).drop(columns="d0").astype(object)
    frame = frame.mask(rng.random(frame.shape) < 0.35)
    sums, runs = forest_tables.log_sums, []
    monkeypatch.setattr(forest_lone, "FEWEST_STATES", 1)
    monkeypatch.setattr(forest_lone, "TILE_CELLS", 20)
    monkeypatch.setattr(forest_tables, "log_sums", lambda *a: runs.append(a) or sums(*a))
    found = forest.log_joint(network._source.main, code_table(frame, network.schema), "d0")
    expected = [
        [network.log_evidence({**row.dropna(), "d0": state}) for _, row in frame.iterrows()]
        for state in network.schema["d0"].states
    ]
    assert runs
    np.testing.assert_allclose(found[..., 0], expected, rtol=1e-10)
