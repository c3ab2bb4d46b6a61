"""``hidden=`` with ``time=``: the likelihood of whole sequences, and what is recovered from it."""

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes import lag
from pgmbayes.families.cpd import Categorical
from pgmbayes.fitting.gaps import observed_data
from pgmbayes.fitting.packed.circuit import Completer
from pgmbayes.posterior.inference_data import container, groups_of
from tests.dynamic.networks import STRUCTURES, blanked, random_network, sequences

ARCS = [(lag("h"), "h"), ("h", "y")]


@pytest.fixture(scope="module")
def regimes():
    rng = np.random.default_rng(0)
    states = (rng.random(600) < 0.06).cumsum() % 2
    rows = pd.DataFrame({"t": range(600), "y": rng.normal(2.0 * states)})
    return rows, states, pb.learn(rows, time="t", hidden={"h": range(1, 4)}, transform=None)


@pytest.mark.parametrize("structure", ["hidden Markov", "coupled", "second order"])
def test_the_circuit_gives_the_likelihood_of_whole_sequences(structure):
    truth = random_network(STRUCTURES[structure])
    rows = sequences(truth, 6, 7).drop([6, *range(8, 14), 20])
    if structure != "coupled":  # There an empty parent would take a CPD out.
        rows = blanked(rows, 0.2).drop(24)
    model = pb.fit(rows.drop(columns="a"), truth, time="t", clusters="id")
    network, completer = model.mle(), Completer(observed_data(model.record, "marginalize").gaps)
    values = {
        name: {"log_p": np.log(np.maximum(cpd.probabilities[None], 1e-300))}
        if isinstance(cpd, Categorical)
        else {"coef": cpd.coefficients[None], "sigma2": cpd.variance[None]}
        for name, cpd in network.cpds.items()
    }
    found = (
        completer.circuit(completer.theta(values)[0])[0] + model.record.rows.log_jacobians().sum()
    )
    assert found == pytest.approx(network.log_likelihood(rows.drop(columns="a")), abs=1e-8)


def test_the_states_their_number_and_their_persistence_are_recovered(regimes):
    rows, states, model = regimes
    assert len(model.schema["h"]) == 2
    posterior = model.posterior(draws=400)
    stay = posterior.probability({"h": 0}, {lag("h"): 0})
    assert 0.85 < stay.lower < 0.94 < stay.upper
    means = np.array([posterior.expectation("y", {"h": state}).mean for state in (0, 1)])
    assert sorted(means) == pytest.approx([0, 2], abs=0.2)
    right = [
        np.mean((posterior.predict_proba(rows, past_only=past)[means.argmax()] > 0.5) == states)
        for past in (True, False)
    ]
    assert np.mean((rows["y"] > 1) == states) + 0.05 < right[0] < right[1]
    assert pb.check(posterior).verdicts["rows"] == "passed"
    with pytest.raises(pb.PgmBayesError, match="hidden Markov"):
        pb.check_fit(posterior)


def test_the_pymc_model_has_the_likelihood_of_the_sequence(regimes):
    from pymc.model.transform.conditioning import remove_value_transforms

    rows, _, model = regimes
    built = remove_value_transforms(model.to_pymc())
    likelihood = built.compile_fn(built.datalogp, inputs=built.value_vars, mode="FAST_COMPILE")
    draws, gaps = groups_of(model.posterior(draws=400).idata)["posterior"], []
    for draw in (0, 50):
        one = draws.isel(chain=[0], draw=[draw])
        network = model.posterior_from(container({"posterior": one})).mean()
        point = {rv.name: one[rv.name].values[0, 0] for rv in built.free_RVs}
        gaps.append(likelihood(point) - network.log_likelihood(rows))
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)
    with pytest.raises(pb.PgmBayesError, match="hidden Markov"):
        model.to_pymc(without="y")


def test_a_saved_model_keeps_the_order_of_its_rows(regimes, tmp_path):
    model = regimes[2]
    model.save(tmp_path / "model.pgmb", rows=True)
    loaded = pb.load(tmp_path / "model.pgmb")
    np.testing.assert_allclose(loaded.mle().cpd("h"), model.mle().cpd("h"))
    with pytest.raises(pb.DataError, match="only whole new sequences"):
        loaded.update(regimes[0].assign(t=range(600, 1200)))
