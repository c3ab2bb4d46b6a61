"""Questions about real tables that a Gaussian for every number answers badly."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import pgmbayes as pb


@pytest.fixture(scope="module")
def care(shared_data):
    return pd.read_csv(shared_data / "populations" / "NMES1988.csv.gz")


def test_a_count_predicts_stays_in_hospital_better_than_the_base_rate(care):
    train, test, parents = care[::2], care[1::2], ["health", "chronic", "adl"]
    posterior = pb.fit(train, {"hospital": parents}, families={"hospital": pb.Count()}).posterior()
    chances = pd.Series(np.nan, test.index)
    for states, rows in test.groupby(parents):
        given = dict(zip(parents, states, strict=True))
        chances[rows.index] = posterior.probability({"hospital": pb.above(0)}, given).mean
    base = log_loss(test.hospital > 0, np.full(len(test), (train.hospital > 0).mean()))
    assert log_loss(test.hospital > 0, chances) < base - 0.02


def test_hill_climbing_keeps_the_gap_in_visits_and_gives_a_shuffled_count_no_arc(care):
    rows = care[["visits", "health", "chronic"]]
    rows = rows.assign(shuffled=np.random.default_rng(0).permutation(care.novisits))
    model = pb.learn(rows, method="hill-climb", families="auto")
    assert model.dag.degree("shuffled") == 0
    posterior = model.posterior()
    poor, best = (posterior.expectation("visits", {"health": h}) for h in ("poor", "excellent"))
    gaps, means = poor.draws - best.draws, care.groupby("health")["visits"].mean()
    low, high = np.quantile(gaps, [0.03, 0.97])
    assert low < means["poor"] - means["excellent"] < high
    # The ends are those of 300,000 draws. A normal's density at its 3% point is 0.068.
    error = np.sqrt(0.03 * 0.97 / len(gaps)) * gaps.std() / 0.068
    assert [low, high] == pytest.approx([4.35, 6.48], abs=4 * error)


def test_an_ordinal_rating_has_the_right_tail(shared_data):
    rows = pd.read_csv(shared_data / "studies" / "bfi.csv.gz")
    posterior = pb.fit(
        rows, {"N4": ["E2"]}, families={"N4": pb.Ordinal()}, misfit=False
    ).posterior()
    found = posterior.probability({"N4": pb.at_least(5)}, {"E2": 6})
    assert 0.4 < found.lower < 0.52 < found.upper < 0.6
