"""The quicker ways of simulation and quadrature, against the longer ones."""

import numpy as np
import pytest

from pgmbayes.inference.engines import quadrature
from pgmbayes.inference.engines.sobol import uniform_batches
from pgmbayes.inference.factors import parameters
from tests.inference.regressions import fitted, table


def test_every_run_of_sobol_points_fills_each_stratum_once():
    batches = uniform_batches(40, 256, seed=3)
    first, second = next(batches), next(batches)
    for points in (first, second, np.hstack([first, second])):
        strata = np.sort((points[:2] * points.shape[1]).astype(int))
        assert (strata == np.arange(points.shape[1])).all()
    assert np.abs(first.mean(axis=1) - 0.5).max() < 1e-3
    correlations = np.corrcoef(next(uniform_batches(40, 4096))) - np.eye(40)
    assert np.median(np.abs(correlations)) < 0.1 / np.sqrt(4096)


def test_a_few_reweighted_points_give_the_draws_of_the_whole_grid(monkeypatch):
    posterior, question = fitted(draws=400), ({"y": True}, {"w": 55.0, "g": 1})
    whole, grids, thinned = posterior.probability(*question), [], quadrature._thinned
    monkeypatch.setattr(quadrature, "WORTH_THINNING", 0)
    monkeypatch.setattr(quadrature, "_thinned", lambda *a: grids.append(thinned(*a)) or grids[-1])
    found = posterior.probability(*question)
    assert all(len(grid.subset[0]) <= grid.shape[0] / 2 for grid in grids)
    assert 0 < np.abs(found.draws - whole.draws).max() < 0.02 * whole.draws.std()


def test_a_row_that_lacks_only_a_few_states_is_summed_exactly_by_its_particles(monkeypatch):
    posterior, rows = fitted(), table(20, seed=1).assign(g=np.nan, s=None)
    network = posterior.mean()
    expected = network.log_likelihood(rows.assign(y=None, s="ill"))
    monkeypatch.setattr("pgmbayes.inference.engines.rows.MOST_WORK", 0)
    assert network.log_likelihood(rows.assign(y=None, s="ill")) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("most", [0, parameters.MOST_REWEIGHTED])
def test_simulated_information_is_that_of_simulated_rows(monkeypatch, most):
    monkeypatch.setattr(parameters, "MOST_REWEIGHTED", most)
    found = fitted().expected_information("y", candidates=["x", "n", "g"])
    rows = fitted().mean().simulate(200_000, seed=0)
    for name, own in found.iterrows():
        values = rows[name].to_numpy(float)
        ranges = np.searchsorted(np.unique(np.quantile(values, [0.2, 0.4, 0.6, 0.8])), values)
        joint = np.bincount(2 * ranges + rows.y.to_numpy(int)).reshape(-1, 2) / len(rows)
        expected = (joint * np.log(joint / np.outer(joint.sum(1), joint.sum(0)))).sum()
        assert own.information == pytest.approx(expected, abs=0.1 * (own.upper - own.lower))
