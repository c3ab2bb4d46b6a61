"""A result keeps its meaning through ``mean()``, ``update``, export, loading and pickling."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from tests.experts.networks import alarm, classes


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    c = rng.choice(["a", "b"], 60)
    x = rng.normal(c == "a")
    e = np.where(rng.normal(x) > 0.5, "y", "n")
    return pd.DataFrame({"c": c, "x": x, "z": rng.normal(x / 3), "e": e})


def test_the_mean_of_an_average_with_one_structure_is_that_structures(frame):
    model = pb.fit(frame[["c", "e"]].assign(copy=frame["e"]), "[c][e|c][copy|c]", target="c")
    average = model.average(1)
    expected = average.query("copy", {"e": "y"})["y"]
    assert average.mean().query("copy", {"e": "y"})["y"] == pytest.approx(expected)
    assert expected > 0.9 > model.posterior().mean().query("copy", {"e": "y"})["y"]


def test_teaching_through_the_mean_network_or_a_file_equals_teaching_at_once(tmp_path):
    cases, prior = alarm().simulate(1000, 0), alarm().as_prior(20)
    whole, first = prior.update(cases).conjugate(), prior.update(cases[:700]).posterior()
    first.save(tmp_path / "first.pgmb")
    first.mean().write(tmp_path / "first.net")
    loaded = pb.load(tmp_path / "first.pgmb").mean()
    for network in (first.mean(), loaded, pb.read_network(tmp_path / "first.net")):
        assert network.diagram.experience["fire"] == pytest.approx(720)
        second = network.as_prior().update(cases[700:]).conjugate()
        pd.testing.assert_frame_equal(second.summary(), whole.summary())


def test_gaussians_and_noisy_nodes_carry_their_cases_too():
    states = dict.fromkeys("ay", ("no", "yes"))
    tables = {"a": [0.5, 0.5], "y": pb.NoisyMax({"a": 0.7}, 0.2), "x": pb.LinearGaussian(10, 4)}
    network = pb.Network.from_tables(states, {"y": ["a"]}, tables)
    taught = network.as_prior(10).update(network.simulate(1000, 0)).posterior()
    again = taught.mean().as_prior().posterior()
    np.testing.assert_allclose(again.summary()["sd"], taught.summary()["sd"], rtol=0.1)


@pytest.mark.filterwarnings("ignore:The cases have no column")
def test_cases_with_a_hidden_node_count_for_what_they_taught():
    taught = classes().as_prior(5).update(classes().simulate(300, 0).drop(columns="kind"))
    posterior = taught.posterior(draws=2000)
    again = posterior.mean().as_prior().conjugate()
    np.testing.assert_allclose(again.summary()["sd"], posterior.summary()["sd"], rtol=0.01)


def test_refitted_numbers_do_not_keep_the_counts_of_the_old_ones():
    network = alarm().as_prior(20).posterior().mean()
    refitted = pb.fit(network.simulate(2000, 0), network)
    assert not refitted.posterior().mean().diagram.experience
    assert not refitted.mle().diagram.experience


@pytest.mark.parametrize("kind", ["closed form", "average", "regressions", "network"])
def test_answers_survive_pickling(frame, kind):
    model = pb.learn(frame, "c")
    asked = {
        "closed form": lambda: model.conjugate(50),
        "average": lambda: model.average(3, draws=50),
        "regressions": lambda: pb.fit(frame, "[x][e|x][z|x]", families="auto").posterior(draws=50),
        "network": lambda: model.conjugate(50).mean(),
    }[kind]()
    answers = [asked.query("z", {"e": e}) for e in "yn"] + [asked.query("e")]
    copies = pickle.loads(pickle.dumps(answers))
    for copy, answer in zip(copies, answers, strict=True):
        pd.testing.assert_frame_equal(copy.table, answer.table)
    pd.testing.assert_frame_equal(copies[0].contrast(copies[1]), answers[0].contrast(answers[1]))


@pytest.mark.filterwarnings("ignore:The new rows have no column of weights")
def test_a_surveys_model_takes_no_rows_that_have_lost_their_weights(frame):
    weighted = frame.assign(w=np.where(frame["e"] == "y", 1.5, 1.0))
    model = pb.fit(weighted, "c -> e", sampling_weights="w")
    with pytest.raises(pb.DataError, match="sampling weights 'w'"):
        model.update(frame)
    assert model.update(frame.assign(w=1)).record.size == pytest.approx(model.record.size + 60)
