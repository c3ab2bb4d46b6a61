import networkx as nx
import numpy as np
import pytest

from pgmbayes.inference.factors.parameters import normal_scores


def test_scores_have_a_normals_moments_and_neighbours_are_uncorrelated():
    scores = normal_scores(nx.to_dict_of_lists(nx.path_graph(30)), dict.fromkeys(range(30), 2), 16)
    every = np.vstack(list(scores.values()))
    np.testing.assert_allclose(np.mean(every**2, axis=1), 1.0)
    assert np.mean(every**4) == pytest.approx(3.0, rel=0.1)
    near = [scores[node] for node in range(20, 25)]
    variances, coefficients = np.array([s[0] for s in near]), np.vstack([s[1:] for s in near])
    np.testing.assert_allclose(variances @ variances.T / 16, np.eye(5), atol=1e-12)
    np.testing.assert_allclose(coefficients @ coefficients.T / 16, np.eye(10), atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_too_few_scores_to_be_uncorrelated_keep_their_variance(count):
    scores = normal_scores(
        nx.to_dict_of_lists(nx.star_graph(20)), dict.fromkeys(range(21), 3), count
    )
    np.testing.assert_allclose(np.mean(np.vstack(list(scores.values())) ** 2, axis=1), 1.0)
