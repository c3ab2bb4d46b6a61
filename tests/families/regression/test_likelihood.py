import numpy as np
import pytest

from pgmbayes.errors import DataError
from pgmbayes.families.regression.family import Regression
from pgmbayes.families.regression.laplace import laplace
from pgmbayes.families.regression.likelihood import Sample
from tests.families.regression.cases import CASES, PARENTS, coded, fitted, log_densities, table
from tests.families.small import Weibull

every_case = pytest.mark.parametrize("case", CASES)


@every_case
def test_derivatives_equal_finite_differences(case):
    family, parent_set, _ = fitted(case, smooth=["age"], interactions=[("dose", "region")])
    rng = np.random.default_rng(0)
    _, rows = coded(table(), parent_set.name, weights=rng.uniform(0.5, 2, 400))
    target = family.log_posterior(parent_set, Sample.of(parent_set, rows))
    point = laplace(target).mode
    point += rng.normal(0, 0.1, len(point))
    steps = 1e-5 * np.eye(len(point))
    slope, curvature = target.derivatives(point)
    assert slope == pytest.approx((target(point + steps) - target(point - steps)) / 2e-5, abs=1e-4)
    changes = [target.derivatives(point - s)[0] - target.derivatives(point + s)[0] for s in steps]
    assert curvature == pytest.approx(np.array(changes) / 2e-5, abs=1e-4)


@every_case
@pytest.mark.parametrize("parents", [PARENTS, ["region"], []])
def test_the_likelihood_is_the_sum_of_the_rows_densities(case, parents):
    family, parent_set, rows = fitted(case, parents=parents, smooth=True, interactions=True)
    target = family.log_posterior(parent_set, Sample.of(parent_set, rows))
    fit = laplace(target)
    points = fit.mode + np.random.default_rng(0).standard_normal((5, len(fit.mode))) @ fit.root.T
    values = family.values(parent_set, *target.split(points))
    by_row = log_densities(family, parent_set, values, rows).sum(axis=0)
    assert target.log_likelihood(points) == pytest.approx(by_row, abs=1e-8)
    quick = target.log_likelihood(points, target.likelihood.batch_type)
    assert quick == pytest.approx(by_row, abs=1e-3)


@every_case
def test_a_weight_is_a_number_of_repeats(case):
    kind, options, node = CASES[case]
    family, repeats = kind(**options, smooth=True, interactions=True), np.arange(400) % 3
    parent_set, weighted = coded(table(), node, weights=repeats.astype(float))
    repeated = coded(table(), node)[1].take(np.repeat(np.arange(400), repeats))
    one, other = (
        family.resolved(parent_set, rows).maximum(parent_set, rows) for rows in (weighted, repeated)
    )
    assert one[1:] == pytest.approx(other[1:], abs=1e-4)


@every_case
@pytest.mark.parametrize("parents", [PARENTS, []])
def test_the_gradient_predicts_a_small_change_of_the_parameters(case, parents):
    family, parent_set, rows = fitted(case, parents=parents, smooth=True)
    rng, column = np.random.default_rng(0), rows.columns[parent_set.name]
    draws = family.approximate(parent_set, rows, 2, rng).values
    here = {key: value[:1] for key, value in draws.items()}
    step = {key: 1e-5 * (value[1:] - value[:1]) for key, value in draws.items()}
    weights = rng.random((2, len(rows)))
    gradient = family.gradient(parent_set, here, rows.columns, column, weights)
    predicted = sum((gradient[key] * step[key]).reshape(2, -1).sum(axis=1) for key in gradient)
    up, down = (
        log_densities(family, parent_set, {key: here[key] + s * step[key] for key in here}, rows)
        for s in (1, -1)
    )
    assert predicted == pytest.approx(weights @ (up - down)[:, 0] / 2, rel=1e-4)


@pytest.mark.parametrize("case", ["binary", "count", "extra zeros", "student", "gamma"])
def test_a_likelihood_that_follows_from_the_distribution_gives_the_same_posterior(
    case, monkeypatch
):
    family, parent_set, rows = fitted(case)
    sample = Sample.of(parent_set, rows)
    analytic = laplace(family.log_posterior(parent_set, sample))
    monkeypatch.setattr(type(family), "likelihood", Regression.likelihood)
    numeric = laplace(family.log_posterior(parent_set, sample))
    assert numeric.mode == pytest.approx(analytic.mode, abs=1e-5)
    assert numeric.covariance == pytest.approx(analytic.covariance, abs=1e-5)
    assert numeric.log_evidence == pytest.approx(analytic.log_evidence, abs=1e-3)


@pytest.mark.parametrize("node", ["gain", "visits"])
def test_such_a_likelihood_refuses_values_outside_its_support(node):
    with pytest.raises(DataError, match=f"Weibull cannot give '{node}' the value"):
        Weibull().resolved(*coded(table(), node))
