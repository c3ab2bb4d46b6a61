import numpy as np
from scipy import special, stats

from pgmbayes.inference.factors import parameters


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
