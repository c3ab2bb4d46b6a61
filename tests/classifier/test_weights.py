import numpy as np
from scipy.optimize import approx_fprime

from pgmbayes.classifier.weights import Tuning


def tuning(signs, rows=400):
    """Terms that point to the class (+1), away from it (-1) or nowhere (0), in one model each."""
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=rows)
    own = np.arange(3)[:, None] == classes
    evidence = np.array(signs)[:, None] * own[:, None] + rng.normal(size=(3, len(signs), rows))
    terms = np.arange(len(signs))
    frequencies = rng.integers(1, 4, rows).astype(float)
    return Tuning(evidence, classes, frequencies, np.zeros(3), terms, np.full(len(terms), 0.3))


def test_the_gradient_is_that_of_the_loss():
    problem = tuning([1, 0], rows=30)
    point = np.random.default_rng(1).normal(size=1 + 2 + 2 + 6 + 3)
    numerical = approx_fprime(point, lambda p: problem.loss(p)[0], 1e-7)
    np.testing.assert_allclose(problem.loss(point)[1], numerical, atol=1e-4)


def test_a_true_log_likelihood_ratio_gets_weight_one_and_noise_next_to_none():
    weights, _ = tuning([1, 0], rows=5000).solve()
    np.testing.assert_allclose(weights[:, 0], 1, atol=0.1)
    assert weights[:, 1].max() < 0.05


def test_a_term_that_points_away_from_the_class_is_never_turned_round():
    weights, _ = tuning([1, -1]).solve()
    assert 0 <= weights[:, 1].min() <= weights[:, 1].max() < 0.02
