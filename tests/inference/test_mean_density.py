import numpy as np
import pandas as pd
from scipy import special, stats

import pgmbayes as pb
from pgmbayes.families.cpd import LinearGaussian
from pgmbayes.families.normal_inverse_gamma import nearest_conjugate
from pgmbayes.inference.factors import parameters
from pgmbayes.posterior import predictions


def test_repeated_empty_and_outlying_points_match_a_plain_mean(monkeypatch):
    monkeypatch.setattr(parameters, "RESIDUALS_AT_ONCE", 100)
    rng = np.random.default_rng(0)
    coefficients, variance = rng.normal(size=(2, 3, 50)), rng.gamma(5, size=(3, 50))
    x = np.array([0.5, -1, 0.5, np.nan, 2, 0.5])[:, None]
    y = np.array([1, 900, 1, 0, np.nan, -2])[:, None]
    found = parameters.log_mean_density(coefficients, variance, lambda a: a[:, None], [x], y)
    intercept, slope = coefficients[:, :, None]
    logs = stats.norm.logpdf(y, intercept + slope * x, np.sqrt(variance)[:, None])
    np.testing.assert_allclose(found[..., 0], special.logsumexp(logs, -1, b=1 / 50), rtol=1e-12)


def test_the_nearest_closed_form_recovers_the_one_that_made_the_draws():
    rng, kappa = np.random.default_rng(0), np.array([[9.0, 2], [2, 4]])
    variance = 3 / rng.gamma(5, size=40_000)
    noise = rng.multivariate_normal([0, 0], np.linalg.inv(kappa), len(variance))
    found = nearest_conjugate(LinearGaussian([1, -2] + noise * variance[:, None] ** 0.5, variance))
    np.testing.assert_allclose([found.alpha, found.beta, *found.mean], [5, 3, 1, -2], rtol=0.03)
    np.testing.assert_allclose(found.kappa, kappa, rtol=0.05)


def test_predictions_after_summing_out_empty_cells_agree_with_those_of_the_draws(monkeypatch):
    rng = np.random.default_rng(0)
    c = rng.integers(2, size=400)
    y = (x := c + rng.normal(size=400)) + c + rng.normal(size=400)
    table = pd.DataFrame({"c": c == 1, "x": np.where(y > 1.5, np.nan, x), "y": y})
    model = pb.fit(table, {"x": ["c"], "y": ["c", "x"]}, target="c")
    posterior, rows = model.conjugate(1000, missing="marginalize"), table[:40]
    assert predictions.projection(posterior).exact("x") is not None
    classes, numbers = posterior.predict_proba(rows), posterior.predict(rows, "y")
    biased = model.conjugate(missing="available").predict_proba(rows)
    monkeypatch.setattr(predictions, "FEWEST_RECORDED", np.inf)
    (lower, upper), exact = posterior.predict_interval(rows), posterior.predict_proba(rows)
    errors = [((own - exact).abs() / (upper - lower)).max(axis=None) for own in (classes, biased)]
    assert errors[0] < 0.2 < errors[1]
    exact = posterior.predict(rows, "y")
    assert (numbers - exact).abs().div(exact.upper - exact.lower, axis=0).max(axis=None) < 0.05
