import pickle
import warnings

import numpy as np
import pytest

import pgmbayes as pb
from pgmbayes.inference.engines.simulation import simulate
from tests.inference.drawn import network_of
from tests.inference.regressions import density, fitted, summary, x_prior

X = np.linspace(-7, 8, 3001)


def assert_agrees(found, joint, total, method):
    """The oracle's mean has the error of its draws, where the engine has a closed form."""
    (mean, *ends), draws = summary(joint, total)
    assert found.method == method
    np.testing.assert_allclose(found.draws, draws, atol=2e-5)
    assert [found.lower, found.upper] == pytest.approx(ends, abs=2e-5)
    assert found.mean == pytest.approx(mean, abs=3 * draws.std() / len(draws) ** 0.5)


def test_a_node_given_all_its_parents_is_exact():
    posterior = fitted()
    found = posterior.probability({"y": True}, {"x": 0.3, "w": 55, "n": 2})
    own = density(posterior, "y", x=0.3, w=55, y=1)
    assert_agrees(found, own, np.ones_like(own), "exact")
    assert found.mean == pytest.approx(own.mean(), abs=1e-12)


@pytest.mark.parametrize("slope", [2.0, 30.0])
def test_one_hidden_parent_in_both_directions(slope):
    posterior = fitted(slope=slope)
    prior = x_prior(posterior, X) * density(posterior, "w", x=X, w=55)
    joint = prior * density(posterior, "y", x=X, w=55, y=1)
    assert_agrees(
        posterior.probability({"y": True}, {"w": 55}), joint.sum(0), prior.sum(0), "quadrature"
    )
    found = posterior.expectation("x", {"y": True, "w": 55})
    assert_agrees(found, X @ joint, joint.sum(0), "quadrature")


def test_the_predictive_interval_of_a_hidden_parent():
    network, posterior = network_of(fitted(), 3), fitted()
    joint = x_prior(posterior, X) * density(posterior, "w", x=X, w=55)
    joint = (joint * density(posterior, "y", x=X, w=55, y=1))[:, 3]
    ends = np.interp([0.03, 0.97], (joint.cumsum() - joint / 2) / joint.sum(), X)
    assert network.query("x", {"y": True, "w": 55}).interval() == pytest.approx(ends, abs=1e-4)
    step = (X[1] - X[0]) / posterior.schema["x"].scale / posterior.schema["w"].scale
    assert network.log_evidence({"y": True, "w": 55}) == pytest.approx(np.log(joint.sum() * step))


def test_two_hidden_parents_and_a_child():
    posterior, x, w = fitted(), X[::20, None], np.linspace(-30, 135, 111)
    prior = x_prior(posterior, x) * density(posterior, "w", x=x, w=w)
    joint = [
        (prior * density(posterior, "y", x=x, w=w, y=y)).sum((0, 1))
        * density(posterior, "s", y=y, s=0)
        for y in (0, 1)
    ]
    found = posterior.probability({"y": True}, {"s": "ill"})
    assert_agrees(found, joint[1], sum(joint), "quadrature")
    np.testing.assert_allclose(
        posterior.query("y", {"s": "ill"}).draws[True], found.draws, atol=2e-5
    )


def test_a_count_is_summed_over_and_keeps_its_point_masses():
    posterior, n = fitted(), np.arange(200)
    prior = density(posterior, "n", x=1.0, n=n)
    joint = prior * density(posterior, "v", n=n, g=1, v=4.0)
    found = posterior.expectation("n", {"x": 1.0, "g": 1, "v": 4.0})
    assert_agrees(found, n @ joint, joint.sum(0), "quadrature")
    for event, rows in [
        (0, n == 0),
        (pb.below(3), n < 3),
        (pb.at_least(3), n >= 3),
        (pb.above(3), n > 3),
    ]:
        found = posterior.probability({"n": event}, {"x": 1.0})
        assert_agrees(found, prior[rows].sum(0), prior.sum(0), "exact")
    answer, masses = posterior.query("n", {"x": 1.0}), prior.mean(1) / prior.mean(1).sum()
    assert answer.interval() == tuple(np.searchsorted(masses.cumsum(), [0.03, 0.97]))
    assert answer.pdf(n[:5]) == pytest.approx(masses[:5])
    assert answer.sd == pytest.approx(np.sqrt(masses @ (n - answer.mean) ** 2), rel=0.005)


QUESTIONS = [
    ("probability", {"y": True}, {"given": {"s": "ill", "g": 0}}),
    ("probability", {"g": 1, "x": pb.above(0)}, {"given": {"n": pb.at_least(4)}}),
    ("probability", {"n": pb.at_most(1)}, {"soft": {"g": {0: 1, 1: 3}}}),
    ("expectation", "x", {"given": {"y": False}, "do": {"w": 60}}),
    ("expectation", "n", {"given": {"w": pb.between(55, 70)}}),
]


@pytest.mark.parametrize("rows", [500, 12])
@pytest.mark.parametrize(("call", "subject", "evidence"), QUESTIONS)
def test_simulation_agrees_with_quadrature_draw_by_draw(rows, call, subject, evidence):
    ask = getattr(fitted(rows), call)
    close, found = ask(subject, **evidence), ask(subject, **evidence, engine="simulation")
    sd = close.draws.std()
    assert found.method == "simulation"
    assert 0 < found.mcse < 0.2 * sd
    assert np.median(np.abs(found.draws - close.draws)) < 0.1 * sd
    assert [found.lower, found.upper] == pytest.approx([close.lower, close.upper], abs=0.2 * sd)


def test_many_hidden_numbers_are_simulated_and_the_answer_says_so():
    posterior, given = fitted(), {"v": pb.above(3), "s": "ill"}
    answer = posterior.query("g", given)
    assert f"Monte Carlo error {answer.mcse:.2g}, effective sample size" in repr(answer)
    again = pickle.loads(pickle.dumps(posterior)).query("g", given)
    assert again.draws.equals(answer.draws)
    joint = posterior.log_evidence(given | {"g": 1}) - posterior.log_evidence(given)
    assert answer[1] == pytest.approx(np.exp(joint), abs=0.002)
    drawn = simulate(posterior._batch, 2_000, np.random.default_rng(0))
    rows = drawn.to_frame().query("v > 3 and s == 'ill'")
    assert answer[1] == pytest.approx((rows.g == 1).mean(), abs=0.01)
    marginals = posterior.marginals(given)
    assert marginals["g"][1] == pytest.approx(answer[1], abs=0.003)
    for name in "xnv":
        assert marginals[name].mean == pytest.approx(rows[name].mean(), abs=0.03 * rows[name].std())
        assert marginals[name].sd == pytest.approx(rows[name].std(), rel=0.03)
        assert marginals[name].quantile(0.7) == pytest.approx(rows[name].quantile(0.7), abs=0.05)
    best = posterior.most_probable(given)
    assert best.probability == pytest.approx(
        rows.value_counts(["g", "y"], normalize=True).max(), abs=0.01
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_heavy_tails_on_a_log_scale_leave_the_means_finite():
    penguins, logged = pb.load_example("penguins"), ["body_mass_g", "bill_depth_mm"]
    arcs = [("species", "body_mass_g"), ("body_mass_g", "sex"), tuple(logged)]
    families = {"sex": pb.Logistic(), "bill_depth_mm": pb.Linear(errors="student")}
    model = pb.fit(
        penguins, arcs, families=families, transform=dict.fromkeys(logged, "log"), misfit=False
    )
    posterior = model.posterior(draws=50)
    with warnings.catch_warnings(action="ignore", category=pb.PgmBayesWarning):
        for name in logged:
            found, simulated = (
                posterior.expectation(name, {"sex": "male"}, engine=engine)
                for engine in ("junction-tree", "simulation")
            )
            assert found.lower < found.mean < found.upper < 1.1 * found.lower
            assert simulated.mean == pytest.approx(found.mean, rel=0.005)
