import pickle
from dataclasses import replace
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgmbayes as pb
from tests.tables import UNIFORM, assert_same_model, generated


def alone(name):
    return nx.empty_graph([name], nx.DiGraph)


COUNTS = pd.DataFrame({"parent": [0, 0, 1, 1], "x": [0, 1, 0, 1], "n": [30, 20, 10, 40]})
VALUES = pd.DataFrame({"x": [2.1, 2.5, 2.8, 3.0, 3.2]})


def test_worked_counts():
    model = pb.fit(COUNTS, [("parent", "x")], weights="n", prior=UNIFORM)
    np.testing.assert_allclose(np.asarray(model.mle().cpd("x")), [[0.6, 0.4], [0.2, 0.8]])
    posterior = model.conjugate()
    np.testing.assert_array_equal(posterior.parameters("x").alpha, [[31, 21], [11, 41]])
    np.testing.assert_allclose(np.asarray(posterior.mean().cpd("x")) * 52, [[31, 21], [11, 41]])


def test_worked_values():
    model = pb.fit(
        VALUES, alone("x"), prior=pb.Prior(nodes={"x": pb.NormalInverseGamma(0, 1, 2, 1)})
    )
    estimate = model.mle().query("x")
    assert (estimate.mean, estimate.sd**2) == pytest.approx((2.72, 0.1496))
    updated = model.conjugate().parameters("x")
    found = [updated.mean.item(), updated.kappa.item(), updated.alpha, updated.beta]
    assert found == pytest.approx([2.2666667, 6, 4.5, 4.4566667])


def test_worked_interval():
    posterior = pb.fit(
        pd.DataFrame({"x": [True] * 300 + [False] * 700}), alone("x"), prior=UNIFORM
    ).conjugate()
    row = posterior.summary().loc["P(x=True)"]
    assert (row["lower"], row["upper"]) == pytest.approx((0.2735, 0.3280), abs=5e-5)


def regression():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"u": rng.normal(50, 8, 30), "v": rng.normal(-2, 0.1, 30)})
    frame["y"] = 3 + 0.5 * frame["u"] - 20 * frame["v"] + rng.normal(size=30)
    kappa = np.array([[2.0, 0.3, 0.0], [0.3, 5.0, 0.1], [0.0, 0.1, 0.5]])
    return frame, pb.NormalInverseGamma([1, 0.2, -3], kappa, 3, 2)


def test_a_regression_is_updated_in_the_users_units():
    frame, prior = regression()
    model = pb.fit(frame, [("u", "y"), ("v", "y")], prior=pb.Prior(nodes={"y": prior}))
    x, y = np.column_stack([np.ones(30), frame["u"], frame["v"]]), frame["y"].to_numpy()
    kappa = prior.kappa + x.T @ x
    mean = np.linalg.solve(kappa, prior.kappa @ prior.mean + x.T @ y)
    beta = 2 + (y @ y + prior.mean @ prior.kappa @ prior.mean - mean @ kappa @ mean) / 2
    updated = model.conjugate().parameters("y")
    np.testing.assert_allclose(updated.kappa, kappa)
    np.testing.assert_allclose([*updated.mean, updated.alpha, updated.beta], [*mean, 18, beta])
    np.testing.assert_allclose(model.prior.nodes["y"].kappa, prior.kappa, atol=1e-9)
    np.testing.assert_allclose(model.mle().cpd("y").coefficients, np.linalg.lstsq(x, y)[0])


def test_the_marginal_likelihood_of_a_regression_is_a_multivariate_t():
    frame, prior = regression()
    dag = nx.DiGraph([("u", "y"), ("v", "y")])
    whole = pb.fit(frame, dag, prior=pb.Prior(nodes={"y": prior}))
    parents = pb.fit(frame, dag.subgraph(["u", "v"]))
    x = np.column_stack([np.ones(30), frame["u"], frame["v"]])
    shape = 2 / 3 * (np.eye(30) + x @ np.linalg.solve(prior.kappa, x.T))
    expected = stats.multivariate_t(x @ prior.mean, shape, df=6).logpdf(frame["y"])
    assert whole.log_marginal_likelihood - parents.log_marginal_likelihood == pytest.approx(
        expected
    )


def test_the_marginal_likelihood_of_a_table_is_a_product_of_predictions():
    sequence, alpha, expected = "abacabbaac", {"a": 0.5, "b": 2.0, "c": 1.0}, 0.0
    prior = pb.Prior(nodes={"x": pb.Dirichlet(list(alpha.values()))})
    for state in sequence:
        expected += np.log(alpha[state] / sum(alpha.values()))
        alpha[state] += 1
    model = pb.fit({"x": list(sequence)}, alone("x"), prior=prior)
    assert model.log_marginal_likelihood == pytest.approx(expected)


def test_an_equivalent_sample_size_scores_equivalent_dags_alike():
    frame, prior = generated(0, (2, 4)), pb.Prior(equivalent_sample_size=5)
    forward, backward = (pb.fit(frame, [arc], prior=prior) for arc in [("x0", "x1"), ("x1", "x0")])
    assert forward.log_marginal_likelihood == pytest.approx(backward.log_marginal_likelihood)
    np.testing.assert_allclose(forward.prior.nodes["x1"].alpha, np.full((2, 4), 5 / 8))


def test_draws_follow_the_exact_summary():
    frame, _ = regression()
    frame["g"] = ["a", "b", "c"] * 10
    posterior = pb.fit(frame, [("g", "y"), ("u", "y")]).conjugate(20_000)
    draws = posterior.idata.posterior
    names = ["coef_u", "sigma2_u", "coef_y", "sigma2_y", "p_g"]
    flat = np.hstack([draws[name].to_numpy().reshape(20_000, -1) for name in names])
    summary = posterior.summary(0.8)
    assert np.abs((flat.mean(axis=0) - summary["mean"]) / summary["sd"]).max() < 4 / 20_000**0.5
    for end, share in (("lower", 0.1), ("upper", 0.9)):
        np.testing.assert_allclose((flat < summary[end].to_numpy()).mean(axis=0), share, atol=0.009)


def test_a_tiny_alpha_draws_no_nan():
    drawn = pb.Dirichlet(np.full((50, 3), 0.001)).draw_prior(None, 400, np.random.default_rng(0))
    tables = np.exp(drawn["log_p"])
    np.testing.assert_allclose(tables.sum(axis=-1), 1)
    np.testing.assert_allclose(tables.mean(axis=(0, 1)), 1 / 3, atol=0.015)


def test_unseen_configurations_get_the_stated_fallback():
    frame = pd.DataFrame({"g": list("aaab"), "x": list("ppqq"), "y": [1.5, 2.5, 3.5, 8.5]})
    network = pb.fit(frame, [("g", "x"), ("g", "y")], levels={"g": list("abc")}).mle()
    np.testing.assert_allclose(np.asarray(network.cpd("x"))[2], 0.5)
    np.testing.assert_allclose(network.cpd("y").coefficients.ravel(), [2.5, 8.5, 4.0])
    np.testing.assert_allclose(network.cpd("y").variance, [2 / 3, 7.25, 7.25])
    assert network.unseen["x"].tolist() == [False, False, True]


@pytest.mark.parametrize("pooling", [None, "backoff"])
def test_the_resolved_prior_can_be_passed_back(pooling):
    frame = generated(0, (3, 0, 2, 0))
    model = pb.learn(frame, "c", method="tan", prior=pb.Prior(pooling=pooling))
    again = pb.fit(frame, model.dag, target="c", prior=pickle.loads(pickle.dumps(model.prior)))
    assert_same_model(model, again)


def test_backoff_pulls_hard_only_where_the_parent_does_not_matter():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(list("abcd"), 3000) for name in ["c", "parent", "free"]})
    frame["tied"] = frame["parent"].where(rng.random(3000) < 0.9, "a")
    frame["number"] = rng.normal(size=3000) + (frame["c"] == "a")
    arcs = [(p, x) for x in ["free", "tied", "number"] for p in ["c", "parent"]]
    priors = pb.fit(frame, arcs, target="c", prior=pb.Prior(alpha=1, pooling="backoff")).prior.nodes
    assert priors["free"].alpha.sum(axis=-1).min() > 200
    assert priors["tied"].alpha.sum(axis=-1).max() < 2
    counts = pd.crosstab(frame["c"], frame["free"]).to_numpy() + 1
    center = priors["free"].expected().probabilities
    np.testing.assert_allclose(center[:, 2], counts / counts.sum(axis=1, keepdims=True))
    means = frame.groupby("c")["number"].mean()
    np.testing.assert_allclose(priors["number"].mean[:, 1, 0], means, atol=1e-3)
    assert priors["number"].kappa.min() > 30


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: pb.Prior(alpha=0), "above 0"),
        (lambda: pb.Prior(alpha=[1, 2]), "one number"),
        (lambda: pb.Prior(alpha=1, equivalent_sample_size=1), "not both"),
        (lambda: pb.Prior(pooling="full"), "'backoff', 'hierarchical'"),
        (lambda: pb.Prior(nodes={"x0": 3}), "must be a family"),
        (lambda: pb.Prior(nodes={"xo": pb.Dirichlet(1)}), "no variable 'xo'"),
        (lambda: pb.Prior(nodes={"x1": pb.Dirichlet(1)}), "'x1' is continuous"),
        (lambda: pb.Prior(nodes={"x0": pb.NormalInverseGamma(0, 1, 2, 1)}), "'x0' is discrete"),
        (lambda: pb.Prior(nodes={"x0": pb.Dirichlet([1, 2])}), r"broadcasts to \(2, 3\)"),
        (lambda: pb.Prior(nodes={"x1": pb.NormalInverseGamma(0, [[-1]], 2, 1)}), "definite"),
        (lambda: pb.Prior(nodes={"x1": pb.NormalInverseGamma(np.nan, 1, 2, 1)}), "finite"),
        (lambda: pb.Dirichlet(1), "must be a Prior"),
    ],
)
def test_bad_priors_are_refused(prior, message):
    with pytest.raises(pb.PgmBayesError, match=message):
        pb.learn(generated(0, (3, 0)), "c", method="naive", prior=prior())


def test_a_model_whose_statistics_are_a_familys_own_still_prints():
    model = pb.fit(pd.DataFrame({"coin": ["h", "h", "t"]}), {"coin": []})
    own = SimpleNamespace(rows=3.0, count=np.array(3.0))
    model = pb.Model(replace(model.record, statistics={"coin": own}, baselines={"coin": own}))
    assert "1 free parameters" in repr(model)
    with pytest.raises(pb.PgmBayesError, match="no maximum-likelihood fit"):
        model.description_length  # noqa: B018
