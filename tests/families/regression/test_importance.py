from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Discrete
from pgmbayes.families.regression.count import Count
from pgmbayes.families.regression.importance import resample, skewed, smoothed
from pgmbayes.families.regression.laplace import laplace
from pgmbayes.families.regression.likelihood import LogPosterior, Sample
from pgmbayes.families.regression.linear import Linear
from pgmbayes.families.regression.logistic import Logistic
from tests.families.regression.cases import CASES, calibration_ranks, coded, fitted, shown, table

X = np.linspace(-2, 2, 200)
HARD = {
    "separated": X > 0.3,
    "one event": np.arange(200) == 150,
    "one event at the edge": np.arange(200) == 199,
    "no event": X > 9,
}


@pytest.mark.parametrize("outcome", HARD.values(), ids=HARD)
def test_separated_and_rare_outcomes_agree_with_a_grid(outcome):
    frame = pd.DataFrame({"x": X, "y": pd.Categorical(outcome, [False, True])})
    parent_set, rows = coded(frame, "y", ["x"])
    family = Logistic().resolved(parent_set, rows)
    found = family.approximate(parent_set, rows, 4000, np.random.default_rng(0))
    assert found.reliable
    assert len(np.unique(found.values["coefficient"][:, 1])) > 0.8 * 4000

    grids = np.linspace(-30, 5, 200), np.linspace(-10, 20, 200)
    intercept, slope = np.meshgrid(*grids, indexing="ij")
    predictor = intercept[..., None] + slope[..., None] * X / X.std()
    density = special.log_expit(np.where(outcome, predictor, -predictor)).sum(axis=-1)
    mass = special.softmax(density - (intercept / 5) ** 2 / 2 - (slope / 2.5) ** 2 / 2)
    levels = np.array([0.03, 0.5, 0.97])
    for axis, draws in enumerate(found.values["coefficient"].T):
        margin = mass.sum(axis=1 - axis)
        reached = np.interp(np.quantile(draws, levels), grids[axis], margin.cumsum() - margin / 2)
        assert np.all(np.abs(reached - levels) < 4 * np.sqrt(levels * (1 - levels) / 3000))


@pytest.mark.parametrize("case", ["softmax", "ordinal", "extra zeros", "student"])
def test_true_parameters_have_uniform_ranks(case):
    kind, options, node = CASES[case]
    ranks, reliable = calibration_ranks(kind(**options).stronger(9), node, 60, 60)
    assert reliable.mean() > 0.9
    assert (
        min(stats.kstest(ranks[name], "uniform").pvalue for name in ranks) > 0.01 / ranks.shape[1]
    )


def test_calibration_rejects_a_prior_that_is_too_narrow():
    family = Logistic().stronger(9)
    ranks, _ = calibration_ranks(family, "yes", 60, 60, lambda family: family.stronger(25))
    assert min(stats.kstest(ranks[name], "uniform").pvalue for name in ranks) < 1e-4


@pytest.mark.parametrize("shape", [0.2, 0.5, 0.9])
def test_pareto_k_and_the_smoothed_weights_are_those_of_arviz(shape):
    import arviz

    logs = np.random.default_rng(0).exponential(shape, 3600)
    if hasattr(arviz, "psislw"):
        expected, k = arviz.psislw(logs.copy())
    else:
        from arviz_stats.base import array_stats

        expected, k = array_stats.psislw(-logs)
    weights, ours = smoothed(logs)
    assert ours == pytest.approx(k, abs=1e-6)
    assert np.log(weights) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("case", ["binary", "softmax", "ordinal"])
def test_the_skewed_normal_has_the_moments_that_importance_sampling_gives(case):
    family, parent_set, rows = fitted(case, parents=["age"])
    fit = laplace(family.log_posterior(parent_set, Sample.of(parent_set, rows)))
    ours, exact = (
        own(fit, 40_000, np.random.default_rng(0)).values["points"] for own in (skewed, resample)
    )
    gaps = (ours.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)
    assert gaps == pytest.approx(0, abs=0.025)
    assert ours.std(axis=0) == pytest.approx(exact.std(axis=0), rel=0.015)
    assert stats.skew(ours) == pytest.approx(stats.skew(exact), abs=0.06)
    assert (
        skewed(replace(fit, mode=fit.mode + fit.root[:, 0] / 2), 100, np.random.default_rng(0))
        is None
    )


def test_a_proposal_that_starts_in_the_wrong_place_is_mended():
    family, parent_set, rows = fitted("binary")
    fit = laplace(family.log_posterior(parent_set, Sample.of(parent_set, rows)))
    wrong = replace(fit, mode=fit.mode + fit.root.sum(axis=1), root=fit.root / 2)
    right, mended = (resample(start, 4000, np.random.default_rng(0)) for start in (fit, wrong))
    assert mended.reliable
    sds = right.values["points"].std(axis=0)
    assert (
        mended.values["points"].mean(axis=0) - right.values["points"].mean(axis=0)
    ) / sds == pytest.approx(0, abs=0.1)
    assert mended.values["points"].std(axis=0) == pytest.approx(sds, rel=0.07)


def test_chains_take_over_from_uneven_weights_and_have_the_exact_quantiles():
    # Each coefficient has three rows of its own, all ill, and so its own skewed posterior.
    size, sd = 30, 8.0
    node = ParentSet(Discrete("ill", (False, True)))
    likelihood = Logistic().likelihood(node, np.ones(size), np.full(size, 3.0))
    target = LogPosterior(likelihood, np.eye(size), np.full(size, sd))
    found = resample(laplace(target), 2000, np.random.default_rng(0))
    assert (found.method, found.reliable) == ("Hamiltonian Monte Carlo", True)
    grid = np.linspace(-20, 50, 20_001)
    exact = np.cumsum(np.exp(-3 * np.logaddexp(0, -grid) - (grid / sd) ** 2 / 2))
    levels = np.array([0.03, 0.5, 0.97])
    below = (
        found.values["points"].ravel()[:, None] < np.interp(levels, exact / exact[-1], grid)
    ).mean(axis=0)
    errors = np.sqrt(levels * (1 - levels) / (size * found.details["effective_draws"]))
    assert (np.abs(below - levels) < 4 * errors).all()


def test_a_posterior_far_from_any_proposal_is_not_called_reliable():
    codes = np.repeat(np.arange(60), 20)
    frame = pd.DataFrame({"x": codes, "y": codes % 2}).astype("category")
    parent_set, rows = coded(frame, "y", ["x"])
    family = Logistic(coefficient_sd=30).resolved(parent_set, rows)
    assert not family.approximate(parent_set, rows, 500, np.random.default_rng(0)).reliable


def test_an_exact_relation_is_recovered():
    frame = table().assign(height=lambda frame: 3 + 2 * frame.age - frame.dose)
    parent_set, rows = coded(frame, "height", ["age", "dose"])
    family = Linear().resolved(parent_set, rows)
    found = family.approximate(parent_set, rows, 500, np.random.default_rng(0))
    assert found.reliable
    means = shown(family, parent_set, found.values).mean()
    assert means.to_numpy() == pytest.approx([3, 2, -1, 0], abs=1e-4)


def test_poisson_counts_have_a_dispersion_near_zero():
    frame = table(2000).assign(visits=np.random.default_rng(1).poisson(500, 2000))
    parent_set, rows = coded(frame, "visits")
    family = Count().resolved(parent_set, rows)
    found = family.approximate(parent_set, rows, 500, np.random.default_rng(0))
    assert found.reliable
    assert 500 * found.values["dispersion"].mean() < 0.1


def test_the_evidence_is_the_average_likelihood_under_the_prior():
    family, parent_set, rows = fitted("ordinal", parents=["age"])
    rows = rows.take(slice(60))
    family = family.stronger(4).resolved(parent_set, rows)
    draws = family.draw_prior(parent_set, 20_000, np.random.default_rng(0))
    logs = family.distribution(parent_set, draws, rows.columns).logpdf(
        rows.columns["grade"][:, None]
    )
    average = special.logsumexp(logs.sum(axis=0)) - np.log(20_000)
    assert family.mode(parent_set, rows).log_evidence == pytest.approx(average, abs=0.1)
