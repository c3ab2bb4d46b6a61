import arviz as az
import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.posterior.sampled import SampledPosterior
from tests.fitting.networks import fitted


@pytest.fixture(scope="module")
def sampled():
    return fitted().sample(seed=1)


def test_summary_agrees_with_the_closed_form_within_monte_carlo_error(sampled):
    ours, exact = sampled.summary(0.8), fitted().conjugate().summary(0.8)
    assert list(ours.columns) == ["mean", "sd", "lower", "upper", "mcse", "ess", "r_hat"]
    assert ours.index.equals(exact.index)
    assert ((ours["mean"] - exact["mean"]).abs() < 4.5 * ours["mcse"]).all()
    for column in ("sd", "lower", "upper"):
        assert ((ours[column] - exact[column]).abs() < 0.2 * exact["sd"]).all()


def test_arviz_reads_the_labelled_draws(sampled):
    idata, row = sampled.idata, sampled.summary().loc["slope(y on x | c=yes)"]
    slope = {"c": "yes", "y_term": "x"}
    assert idata.posterior["coef_y"].sel(slope).mean() == pytest.approx(row["mean"])
    assert float(az.rhat(idata)["coef_y"].sel(slope)) == pytest.approx(row["r_hat"])
    assert float(az.mcse(idata)["coef_y"].sel(slope)) == pytest.approx(row["mcse"], rel=1e-3)
    assert len(az.summary(idata, var_names=["p_b"])) == 12
    assert idata.sample_stats["diverging"].shape == (4, 1000)
    assert idata.posterior.attrs["seed"] == 1


def test_draws_cannot_be_changed(sampled):
    with pytest.raises(ValueError, match="read-only"):
        sampled.values["c"]["log_p"][0] = 0


def test_it_prints_how_it_was_made(sampled):
    assert "4 chains of 1,000 draws from NUTS" in repr(sampled)
    assert "seed 1, 0 divergences" in repr(sampled)


def test_hyperparameters_follow_the_parameters():
    sampled = fitted(prior=pb.Prior(pooling="hierarchical")).sample(1, chains=1, seed=1)
    labels = list(sampled.summary().index)
    assert labels[: len(flat := fitted().conjugate().summary())] == list(flat.index)
    assert {"shared P(b=q)", "concentration(b)", "shared slope(y on x)", "tau(y)"} < set(labels)
    assert np.isfinite(sampled.idata.posterior["shared_y"].sel(y_term="x")).all()


def test_chains_in_different_modes_say_so():
    model = pb.fit(pd.DataFrame({"a": ["x", "y"] * 20}), {"a": []})
    draws = model.conjugate()._by_chain("a")["log_p"].reshape(4, 1000, 2)
    settings = {"sampler": "a test", "missing": "available", "coupled": []}
    assert SampledPosterior(model.record, {"a": {"log_p": draws}}, {}, settings).caveats == ()
    apart = np.concatenate([draws[:2], np.log(np.exp(draws[2:]) / 2 + [0.5, 0])])
    split = SampledPosterior(model.record, {"a": {"log_p": apart}}, {}, settings)
    assert "The chains disagree about 'a'" in repr(split)
