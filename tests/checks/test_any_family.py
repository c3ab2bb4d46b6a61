"""Checks of nodes with no closed form: each passes a right fit, and fails a planted fault."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.checks import calibration, engines, sensitivity
from pgmbayes.families.distributions import States
from pgmbayes.families.regression.logistic import Logistic
from tests.checks.families import DAG, Laplace, mixed, regressions

pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")


@pytest.fixture(scope="module")
def sampled():
    """The parents of y go closely together, so that their coefficients are correlated."""
    frame = mixed().drop(columns="k").assign(x=lambda own: own["x"] + 4 * (own["g"] == "u"))
    return pb.fit(frame, DAG[:3], families={"y": pb.Logistic()}).sample(seed=1)


@pytest.fixture(scope="module")
def quick():
    return regressions().posterior(draws=1000)


@pytest.fixture(scope="module")
def own():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    frame = pd.DataFrame({"x": x, "y": 0.7 * x + rng.laplace(0, 0.5, 300)})
    return pb.fit(frame, [("x", "y")], families={"y": Laplace()}).sample(500, seed=1)


def failed(report):
    return {name for name, verdict in report.verdicts.items() if verdict == "failed"}


def test_nuts_agrees_with_the_approximation(sampled):
    report = pb.check(sampled)
    assert set(report.verdicts.values()) == {"passed"}
    assert {"approximation", "simulation", "junction tree", "rows"} < set(report.verdicts)
    assert not report.skipped
    assert np.isfinite(pb.compare(sampled)["mle"]).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda c: c + 0.4 * c.std(axis=(0, 1)),
        lambda c: 0.75 * c + 0.25 * c.mean(axis=(0, 1)),
        lambda c: np.stack([np.roll(c[..., i], 99 * i, 1) for i in range(c.shape[-1])], -1),
    ],
    ids=["shifted", "narrow", "uncorrelated"],
)
def test_wrong_draws_of_a_regression(sampled, change):
    values = {**sampled.values, "y": {"coefficient": change(sampled.values["y"]["coefficient"])}}
    report = pb.check(replace(sampled, values=values))
    assert (failed(report), report.failed_nodes) == ({"approximation"}, ["y"])


def test_the_quick_posterior_is_judged_by_pareto_k(monkeypatch):
    monkeypatch.setattr("pgmbayes.families.regression.family.skewed", lambda *_: None)
    quick = regressions().posterior(draws=1000)
    report = pb.check(quick)
    assert set(report.verdicts.values()) == {"passed"}
    assert "Pareto k up to" in repr(report)
    bad = {**quick.approximations, "k": replace(quick.approximations["k"], pareto_k=0.9)}
    report = pb.check(replace(quick, approximations=bad))
    assert (failed(report), report.failed_nodes) == ({"convergence"}, ["k"])
    assert report.plot().get_xlabel() == "Pareto k"


def test_chains_inside_a_quick_posterior_are_diagnosed(quick):
    def by_nuts(shift):
        found = quick.approximations["y"]
        values = {"coefficient": found.values["coefficient"] + shift}
        nuts = replace(found, values=values, method="NUTS", pareto_k=np.nan)
        return replace(quick, approximations={**quick.approximations, "y": nuts})

    stuck = (np.arange(1000) < 250)[:, None]
    assert "R-hat up to" in pb.check(by_nuts(0)).outlines["convergence"]
    assert failed(pb.check(by_nuts(stuck))) == {"convergence"}


def test_an_engine_that_ignores_evidence(quick, monkeypatch):
    right, nothing = engines.routes.probability, engines.code_evidence(quick.schema)
    monkeypatch.setattr(engines.routes, "probability", lambda s, _, **k: right(s, nothing, **k))
    assert failed(pb.check(quick)) == {"simulation"}


def test_a_simulator_that_is_not_the_density(quick, monkeypatch):
    ppf = States.ppf
    monkeypatch.setattr(States, "ppf", lambda own, levels: ppf(own, levels**1.2))
    assert failed(pb.check(quick)) == {"simulation"}


def test_a_fit_whose_likelihood_ignores_weights(monkeypatch):
    frame, right = mixed().assign(n=np.arange(300) % 3 + 1), Logistic.likelihood
    assert pb.check(regressions(frame, weights="n").posterior(draws=500)).passed
    monkeypatch.setattr(Logistic, "likelihood", lambda f, p, x, w: right(f, p, x, np.ones_like(w)))
    report = pb.check(regressions(frame, weights="n").posterior(draws=500))
    assert (failed(report), report.failed_nodes) == ({"rows"}, ["y"])


def test_a_users_family_whose_two_forms_differ(own):
    assert pb.check(own).passed
    record = replace(own.record, families={**own.record.families, "y": Laplace(slip=2.0)})
    assert failed(pb.check(replace(own, record=record))) == {"rows"}


def test_an_analysis_is_checked():
    posterior = pb.analyze(mixed(), "y", draws=200)
    report = pb.check(posterior)
    assert report.verdicts == dict.fromkeys(["convergence", "simulation", "rows"], "passed")
    rows = posterior.record.rows
    mixed_up = replace(rows, columns={**rows.columns, "y": 1 - rows.columns["y"]})
    wrong = replace(posterior, record=replace(posterior.record, rows=mixed_up))
    assert failed(pb.check(wrong)) == {"rows"}
    stopped = {n: replace(a, reliable=n != "x") for n, a in posterior.approximations.items()}
    assert pb.check(replace(posterior, approximations=stopped)).failed_nodes == ["x"]


def test_predictive_checks_of_other_families(quick, own):
    assert pb.predictive_check(quick, replicates=100).passed
    assert pb.predictive_check(quick.model, replicates=100).kind == "prior"
    assert pb.predictive_check(own, replicates=100).passed
    frame = mixed().assign(x=np.random.default_rng(0).exponential(size=300))
    skewed = pb.fit(frame, DAG[:1], families={"x": pb.Linear()})
    result = pb.predictive_check(skewed.posterior(draws=300), replicates=100)
    assert "Not of the shape that its family gives: 'x'" in repr(result)


def test_calibration_of_regressions(quick, monkeypatch):
    assert pb.calibrate(quick, 30, rows=40, draws=100).passed
    right = calibration.quick_posterior

    def overconfident(record, draws, seed, missing):
        return right(record.with_rows(replace(record.rows, weights=np.full(40, 9.0))), draws, seed)

    monkeypatch.setattr(calibration, "quick_posterior", overconfident)
    assert not pb.calibrate(quick, 20, rows=40, draws=100).passed


def test_sensitivity_of_other_families(quick, own):
    found = pb.prior_sensitivity(quick, {"y": "yes"}, {"x": pb.above(13)})
    assert found["shift"].iloc[2] < found["shift"].iloc[1]
    found = pb.prior_sensitivity(quick, "y", priors={"strong": pb.Prior(alpha=500)})
    assert found["shift"].abs().max() < 0.05
    with pytest.warns(pb.PgmBayesWarning, match="'y' cannot be scaled"):
        sensitivity._changes(own.record, None)
