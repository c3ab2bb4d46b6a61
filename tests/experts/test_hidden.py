import warnings

import numpy as np
import pandas as pd
import pytensor
import pytest

import pgmbayes as pb
from pgmbayes.fitting.gaps import observed_data
from pgmbayes.fitting.modes import relabelled
from tests.experts.networks import alarm, classes

pytestmark = pytest.mark.filterwarnings("error::pgmbayes.errors.PgmBayesWarning")


def taught(model, cases, hidden):
    with pytest.warns(pb.PgmBayesWarning, match=f"no column '{hidden}'.* taken as hidden"):
        return model.update(cases.drop(columns=hidden))


@pytest.fixture(scope="module")
def model():
    cases = alarm().simulate(25, 1)
    cases.loc[::2, "fault"] = None
    return taught(alarm().as_prior(4), cases, "either")


@pytest.fixture(scope="module")
def posterior(model):
    return model.posterior()


def test_the_sampler_keeps_zeros_and_passes_its_check(tmp_path):
    model = alarm().as_prior(4).update(alarm().simulate(25, 0))
    model.sample(seed=1).save(tmp_path / "a.pgmb", rows=True)
    sampled = pb.load(tmp_path / "a.pgmb")
    assert pb.check(sampled).passed
    assert not sampled.idata.posterior["p_sound"].sel(either="no", sound="loud").any()
    assert (sampled.summary().loc["P(either=yes | fire=yes, fault=no)", "lower":"upper"] == 1).all()


def test_the_check_rejects_draws_in_which_a_zero_has_moved():
    model = alarm().as_prior(4)
    idata = model.conjugate(400).idata
    idata.posterior["p_sound"].values[..., 1, 0] = 1e-6
    failed = pb.check(model.posterior_from(idata)).table.query("not passed")
    assert "P(sound=loud | either=no)" in set(failed["quantity"])


def test_a_hidden_node_agrees_with_importance_sampling_by_enumeration(model, posterior):
    rng, size = np.random.default_rng(0), 200_000
    stated = [(1.2, 2.8), (1.6, 2.4), (2.8, 1.2), (0.8, 3.2)]
    fire, fault, loud, soft = (rng.beta(*own, size) for own in stated)
    sounds = {True: {"loud": loud, "soft": 1 - loud}, False: {"soft": soft, "off": 1 - soft}}
    weights = np.ones(size)
    for case in model.record.rows.to_frame().itertuples():
        weights *= (fire if case.fire == "yes" else 1 - fire) * sum(
            chance * sounds["yes" in (case.fire, state)].get(case.sound, 0)
            for state, chance in (("yes", fault), ("no", 1 - fault))
            if pd.isna(case.fault) or case.fault == state
        )
    summary = posterior.summary()
    labels = ["P(fault=yes)", "P(sound=loud | either=yes)", "P(sound=soft | either=no)"]
    for label, values in zip(labels, (fault, loud, soft), strict=True):
        error = summary.loc[label, "mean"] - np.average(values, weights=weights)
        assert abs(error) < 5 * summary.loc[label, "mcse"]
    assert pb.check(posterior).passed


def test_zeros_stay_exact_when_cells_are_summed_out(posterior):
    never = posterior.probability({"sound": "off"}, {"fire": "yes"})
    assert never.mean == never.upper == 0
    with pytest.raises(pb.ImpossibleEvidence):
        posterior.query("fault", {"fire": "yes", "sound": "off"})


def test_the_pymc_form_has_the_dirichlets_density_and_exact_zeros():
    import pymc as pm
    from scipy import stats

    pymc_model = alarm().as_prior(4).to_pymc(without=["sound"])
    draws = pm.draw(pymc_model["p_sound"], 2000, random_seed=0, mode="FAST_COMPILE")
    assert not draws[:, 1, 0].any()
    assert stats.kstest(draws[:, 1, 1], stats.beta(0.8, 3.2).cdf).pvalue > 0.001
    density = pymc_model.compile_fn(
        pymc_model.logp([pymc_model["p_sound"]]), mode="FAST_COMPILE", on_unused_input="ignore"
    )
    # In log odds against the largest cell, a Beta's density gains the factor p (1 - p).
    p = 1 / (1 + np.exp([-0.3, 1.0]))
    expected = stats.beta([1.2, 0.8], [2.8, 3.2]).logpdf(p) + np.log(p * (1 - p))
    assert density({"p_sound_logodds__": np.array([0.3, -1.0])}) == pytest.approx(expected.sum())


def test_no_observed_cell_is_dropped_without_a_word(model, tmp_path):
    assert model.conjugate(100).missing == "marginalize"
    with pytest.warns(pb.PgmBayesWarning, match="save it with rows=True"):
        model.save(tmp_path / "a.pgmb")
    with pytest.raises(pb.DataError, match="needs the rows"):
        pb.load(tmp_path / "a.pgmb").posterior()
    cases = alarm().simulate(5, 0)
    with pytest.warns(pb.PgmBayesWarning, match="no variable 'smell'"):
        model.update(cases.assign(smell=1))
    with pytest.raises(pb.DataError, match="lacks 'fire' but has 'Fire'"):
        model.update(cases.rename(columns={"fire": "Fire"}))
    with pytest.raises(pb.DataError, match="'maybe' in column 'fire'"):
        model.update(cases.assign(fire="maybe"))


def test_neticas_counts_are_weights(tmp_path):
    (cases := tmp_path / "fire.cas").write_text("IDnum NumCases fire\n1 9 yes\n2 1 no\n")
    prior = pb.Network.from_tables({"fire": ["yes", "no"]}, {}, {"fire": [0.5, 0.5]}).as_prior(10)
    assert prior.update(cases).posterior().query("fire")["yes"] == pytest.approx(0.7)


def test_the_most_probable_states_and_the_priors_weight_under_marginalizing(model, posterior):
    joint = posterior.query(["fire", "fault", "either"], {"sound": "soft"}).table["probability"]
    best = posterior.most_probable({"sound": "soft"})
    assert tuple(best.assignment.values()) == joint.idxmax()
    assert best.probability == pytest.approx(joint.max())
    found = pb.prior_sensitivity(model, {"sound": "soft"}, {"either": "no"})
    # The cases are soft less often than the network's 0.2, so a weaker prior gives less.
    means = found["probability"].droplevel(1)
    assert means["a quarter as strong"] < means["as fitted"] < means["four times as strong"] < 0.2
    ours = posterior.probability({"sound": "soft"}, {"either": "no"})
    assert found["probability"].iloc[0] == pytest.approx(ours.mean)


def test_classes_that_nothing_names_are_aligned_and_reported():
    cases = classes().simulate(300, 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = pb.fit(cases.drop(columns="kind"), classes())
        sampled = model.sample(400, chains=6, seed=1, missing="marginalize")
    assert "names are arbitrary" in str(caught[-1].message)
    assert "names are arbitrary" in repr(sampled)
    assert sampled.diagnostics["r_hat"].max() < 1.03
    smaller = sampled.query("kind").table.sort_values("probability").iloc[0]
    assert 0.2 < smaller["lower"] < (cases["kind"] == "a").mean() < smaller["upper"] < 0.42


def test_a_chain_with_the_wrong_names_takes_those_of_the_prior():
    model = taught(classes().as_prior(5), classes().simulate(100, 0), "kind")
    right = {name: classes().as_prior(200).conjugate(50)._by_chain(name) for name in model.schema}
    wrong = {name: {"log_p": own["log_p"][:, :, ::-1]} for name, own in right.items()}
    observed = observed_data(model.record, "marginalize")
    found, remarks = relabelled(model.record, observed, wrong, 0)
    assert not remarks
    for name in model.schema:
        np.testing.assert_array_equal(found[name]["log_p"], right[name]["log_p"])


def test_a_prior_too_weak_to_name_the_classes_is_reported_and_weighs_both_names():
    model = taught(classes(0.5, 0.49, 0.51).as_prior(2), classes().simulate(300, 0), "kind")
    with pytest.warns(pb.PgmBayesWarning, match="barely tells the states of the hidden 'kind'"):
        posterior = model.posterior(draws=2000)
    found = posterior.probability({"s1": "yes"}, {"kind": "a"})
    with pytest.raises(pb.PgmBayesError, match="would blur the hidden states"):
        posterior.mean()
    # Each of four signs favours the stated names by (0.9 / 0.1) ** (2 * 0.04), or 2 to 1 in all.
    assert (found.draws > 0.5).mean() == pytest.approx(0.67, abs=0.05)


def test_a_noisy_node_without_a_leak_has_the_right_gradient_beside_a_hidden_cause():
    states = dict.fromkeys("aby", ("no", "yes"))
    tables = {"a": [0.5, 0.5], "b": [0.5, 0.5], "y": pb.NoisyMax({"a": 0.8, "b": 0.4})}
    network = pb.Network.from_tables(states, {"y": ["a", "b"]}, tables)
    cases = pd.DataFrame({"a": None, "b": ["no"], "y": "yes"})
    pymc_model = taught(network.as_prior(10), cases, "a").to_pymc()

    likelihood = pymc_model["incomplete_rows"]
    inputs = [pymc_model["p_a"], pymc_model["effect_y"]]
    outputs = [likelihood, *pytensor.grad(likelihood, inputs)]
    at = [0.7, 0.3], [[0.2, 0.8], [0.6, 0.4], [1, 0]]
    value, by_a, by_effect = pytensor.function(inputs, outputs, mode="FAST_COMPILE")(*at)
    # Only a can have caused y, so the case has the probability P(a = yes) times a's effect.
    assert value == pytest.approx(np.log(0.3 * 0.8))
    assert by_a == pytest.approx([0, 1 / 0.3])
    assert by_effect[0, 1] - by_effect[0, 0] == pytest.approx(1 / 0.8)
