"""The adaptive family: its densities, its posterior, and what it learns from rows."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit

import pgmbayes as pb
from pgmbayes.data.rows import Rows
from pgmbayes.families.adaptive import drawing, learning, propagation
from pgmbayes.families.adaptive.family import Adaptive
from pgmbayes.families.adaptive.propagation import Regressions, Sites, solve
from pgmbayes.formats.archive import decode, encode
from tests.families.regression.cases import PARENTS, table

NODES = ["yes", "kind", "grade", "visits", "gain", "income", "spent", "alone", "close", "rounded"]
NODES += ["kind by town", "gain by town"]


@cache
def fitted(node):
    """A family with its parent set, its rows' columns, and four draws."""
    frame = table(300)
    frame["spent"] = frame.income.where(frame.region != "west", 0.0)
    frame["alone"] = frame.income
    frame["close"] = 3 * frame.age + frame.gain / 100
    frame["rounded"] = (frame.close - frame.close.min()).round(1)
    parents, levels = [] if node == "alone" else PARENTS, {}
    if node.endswith(" by town"):
        rng = np.random.default_rng(0)
        frame[node], parents = frame[node.split()[0]], [*PARENTS, "town", "shop"]
        frame["town"], frame["shop"] = rng.geometric(0.05, 300) % 85, rng.integers(90, size=300)
        levels = {"town": range(85), "shop": range(90)}
    record = pb.fit(frame, {node: parents}, families={node: Adaptive()}, levels=levels).record
    family, parent_set = record.families[node], record.parent_sets[node]
    values = family.approximate(parent_set, record.rows, 4, np.random.default_rng(0)).values
    return family, parent_set, record.rows.columns, values


def one(values, draw=0):
    return {key: array[[draw]] for key, array in values.items()}


def log_density(node, values, family=None):
    own, parent_set, columns, _ = fitted(node)
    return (family or own).distribution(parent_set, values, columns).logpdf(columns[node][:, None])


@pytest.mark.parametrize("node", NODES)
def test_draws_have_the_described_shapes(node):
    family, parent_set, _, values = fitted(node)
    prior = family.draw_prior(parent_set, 4, np.random.default_rng(0))
    shapes = {p.key: (4, *p.shape) for p in family.parameters(parent_set)}
    assert shapes == {k: a.shape for k, a in values.items()}
    assert shapes == {k: a.shape for k, a in prior.items()}


@pytest.mark.parametrize("node", NODES)
def test_the_simulator_the_cdf_and_the_mean_agree(node):
    family, parent_set, columns, values = fitted(node)
    own = family.distribution(parent_set, values, {k: c[:1] for k, c in columns.items()})
    drawn = own.ppf((np.arange(4000)[:, None] + 0.5) / 4000)
    points = drawn[::400, :1]
    below = (drawn[None] <= points[:, None]).mean(axis=1)
    np.testing.assert_allclose(own.cdf(points), below, atol=3e-4)
    np.testing.assert_allclose(own.mean()[0], drawn.mean(axis=0), atol=5e-3)


@pytest.mark.parametrize("node", NODES)
def test_a_row_under_its_own_draw_has_that_draw_s_distribution(node):
    family, parent_set, columns, values = fitted(node)
    x, draw = columns[node][:, None], np.arange(len(columns[node])) % 4
    levels = np.linspace(1e-4, 1 - 1e-4, len(x))[:, None]
    every = family.distribution(parent_set, values, columns)
    own = family.distribution_by_row(parent_set, values, columns, draw)
    for method, *arguments in [("logpdf", x), ("cdf", x), ("ppf", levels), ("mean",)]:
        expected = np.broadcast_to(getattr(every, method)(*arguments), (len(x), 4))
        expected = np.take_along_axis(expected, draw[:, None], 1)
        np.testing.assert_allclose(getattr(own, method)(*arguments), expected, 1e-4, 1e-6)


@pytest.mark.parametrize(("node", "step"), [("gain", 1e-6), ("alone", 1e-6), ("close", 1e-9)])
def test_the_density_is_the_slope_of_the_cdf(node, step):
    family, parent_set, columns, values = fitted(node)
    own, x = family.distribution(parent_set, values, columns), columns[node][:, None]
    slope = (own.cdf(x + step) - own.cdf(x - step)) / (2 * step)
    np.testing.assert_allclose(np.exp(own.logpdf(x)), slope, rtol=1e-4)
    np.testing.assert_allclose(own.cdf(np.inf) - own.cdf(-np.inf), 1)


@pytest.mark.parametrize("node", NODES)
def test_draws_together_equal_draws_alone(node):
    family, parent_set, columns, values = fitted(node)
    levels = np.random.default_rng(0).random((300, 4))
    together = family.distribution(parent_set, values, columns)
    alone = family.distribution(parent_set, one(values, 2), columns)
    x = together.ppf(levels)
    np.testing.assert_allclose(x[:, [2]], alone.ppf(levels[:, [2]]))
    np.testing.assert_allclose(together.logpdf(x)[:, [2]], alone.logpdf(x[:, [2]]))


@pytest.mark.parametrize("node", NODES)
def test_the_gradient_matches_differences(node):
    family, parent_set, columns, values = fitted(node)
    family = replace(family, form=replace(family.form, attenuation=np.ones(len(family.form.tree))))
    rng, point = np.random.default_rng(0), one(values)
    point |= {key: np.full_like(point[key], 0.1) for key in ["exception"] if key in point}
    weights = rng.normal(size=(2, 300))
    slopes = family.gradient(parent_set, point, columns, columns[node], weights)
    for key, array in point.items():
        step = 1e-7 * rng.normal(size=array.shape)
        up, down = (log_density(node, point | {key: array + s}) for s in (step, -step))
        np.testing.assert_allclose(slopes[key] @ step.T, weights @ (up - down) / 2, rtol=1e-4)


@pytest.mark.parametrize("node", ["kind", "spent", "alone", "rounded", "gain by town"])
def test_the_pymc_form_equals_the_density(node):
    import pymc as pm
    import pytensor.tensor as pt

    family, parent_set, columns, values = fitted(node)
    tensors = {key: pt.as_tensor(array[0]) for key, array in values.items()}
    parents = {p.name: pt.as_tensor(columns[p.name]) for p in parent_set.parents}
    distribution, keywords = family.pymc_distribution(parent_set, tensors, parents)
    x = columns[node].astype(int) if node == "kind" else parent_set.node.decode(columns[node])
    found = pm.logp(distribution.dist(**keywords), x).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(found + parent_set.log_scale, log_density(node, values)[:, 0], 1e-6)


@pytest.mark.parametrize("node", ["spent", "rounded", "gain by town"])
def test_it_survives_saving(node):
    family, _, _, values = fitted(node)
    again = log_density(node, values, decode(encode(family)))
    np.testing.assert_array_equal(again, log_density(node, values))


def test_counts_stay_whole_and_a_point_mass_stays_a_point():
    levels = np.random.default_rng(0).random((300, 4))
    drawn = {}
    for node in ("visits", "spent"):
        family, parent_set, columns, values = fitted(node)
        drawn[node] = parent_set.node.decode(
            family.distribution(parent_set, values, columns).ppf(levels)
        )
    np.testing.assert_allclose(drawn["visits"], np.round(drawn["visits"]).clip(0), atol=1e-9)
    zero = np.isclose(drawn["spent"], 0, atol=1e-6)
    assert (zero == (columns["region"] == 2)[:, None]).mean() > 0.99


@pytest.mark.parametrize("separated", [False, True])
def test_propagation_finds_the_moments_that_a_grid_gives(separated):
    rng = np.random.default_rng(1)
    x = rng.normal(size=40)
    right = x > 0 if separated else rng.random(40) < expit(x)
    design = np.column_stack([np.ones(40), x])[np.argsort(right)]
    sites = Sites.started(np.array([[0, (~right).sum(), 40]]), [np.ones(40)])
    regressions = Regressions(design, np.array([[0, 40]]), [0.0], [2])
    for _ in range(30):
        solution = solve(regressions.sums(sites.precision, sites.shift), [0.0], np.full(2, 25.0))
        sites.refit(regressions.odds(solution.mean), regressions.variances(solution), 0.8)
    grid = np.stack(np.meshgrid(np.linspace(-6, 6, 120), np.linspace(-3, 30, 300)), -1).reshape(
        -1, 2
    )
    mass = np.exp(log_expit(sites.sign * (grid @ design.T)).sum(1) - (grid**2).sum(1) / 50)
    mean = np.average(grid, 0, mass)
    sd = np.sqrt(np.average((grid - mean) ** 2, 0, mass))
    found, variance = solution.mean, solution.spread[0]
    assert (np.abs(found - mean) < 0.05 * sd).all()
    np.testing.assert_allclose(np.sqrt(variance), sd, rtol=0.1)


def test_eliminating_the_splits_gives_the_joint_gaussian(monkeypatch):
    monkeypatch.setattr(propagation, "PROBES", 1000)
    monkeypatch.setattr(propagation, "BLOCK", 128)
    family, _, columns, _ = fitted("grade")
    fit = learning.Fit(family.form, [columns[p] for p in PARENTS], columns["grade"], np.ones(300))
    fit.run(3)
    sites, size = fit.sites, len(family.form.shared_variances)
    variances, own = fit.variances, fit.regressions
    joint = np.zeros((len(sites.sign), len(variances)))
    for split, (rows, part) in enumerate(zip(own.rows, own.parts, strict=True)):
        start, width = size + family.form.offsets[split], family.form.widths[split]
        joint[part, :size] = own.loadings[split] * own.design[rows, 1:]
        joint[part, start : start + width] = own.design[rows, :width]
    covariance = np.linalg.inv(joint.T * sites.precision @ joint + np.diag(1 / variances))
    np.testing.assert_allclose(fit.odds[0], joint @ covariance @ joint.T @ sites.shift, atol=1e-3)
    np.testing.assert_allclose(fit.odds[1], np.diag(joint @ covariance @ joint.T), rtol=1e-3)
    monkeypatch.setattr(propagation, "PROBES", 12)
    errors = own.variances(replace(fit.solution)) / fit.odds[1] - 1
    assert abs(errors.mean()) < 0.1 < errors.std() < np.sqrt(2 / 12)
    fit.form = replace(fit.form, dispersion=1.0)
    drawn = drawing.draw_parameters(fit, 4000, np.random.default_rng(0))
    odds = joint @ np.hstack([drawn["shared"], drawn["own"]]).T
    np.testing.assert_allclose(odds.std(axis=1), np.sqrt(fit.odds[1]), rtol=0.07)


@pytest.mark.parametrize("node", ["kind by town", "gain by town"])
def test_random_intercepts_have_the_joint_gaussian_given_their_variances(node):
    family, parent_set, columns, _ = fitted(node)
    form = replace(
        family.form, dispersion=1.0, effects=replace(family.form.effects, sds=np.empty(0))
    )
    parents = [columns[parent.name] for parent in parent_set.parents]
    fit = learning.Fit(form, parents, columns[node], np.ones(300))
    fit.run(3)
    sites, size = fit.sites, len(form.shared_variances)
    variances, own = np.append(fit.variances, form.effects.variances), fit.regressions
    joint = np.zeros((len(sites.sign), len(variances)))
    states = joint[:, -len(form.effects.states) :]
    for split, rows, part in zip(form.regressions, own.rows, own.parts, strict=True):
        start, width = size + form.offsets[split], form.widths[split]
        joint[part, :size] = form.loadings[split] * own.design[rows, 1 : 1 + size]
        joint[part, start : start + width] = own.design[rows, :width]
        for block, loading in (split, 1), (-1, form.loadings[split]):
            for slots in form.effects.slots(block, fit.columns, rows).values():
                states[np.arange(part.start, part.stop), slots] = loading
    covariance = np.linalg.inv(joint.T * sites.precision @ joint + np.diag(1 / variances))
    np.testing.assert_allclose(fit.odds[0], joint @ covariance @ joint.T @ sites.shift, atol=1e-3)
    drawn = drawing.draw_parameters(fit, 4000, np.random.default_rng(0))
    drawn = np.hstack([drawn[key] for key in ("shared", "own", "state") if key in drawn])
    sums = np.vstack([joint[::10], sites.precision @ joint])
    exact = np.sqrt(np.diag(sums @ covariance @ sums.T))
    np.testing.assert_allclose((sums @ drawn.T).std(axis=1), exact, rtol=0.07)


@pytest.mark.parametrize("node", ["grade", "gain by town"])
def test_the_sums_of_two_chunks_give_the_posterior_of_the_table(node):
    family, parent_set, columns, _ = fitted(node)

    def fit_on(rows):
        parents = [columns[parent.name][rows] for parent in parent_set.parents]
        return learning.Fit(family.form, parents, columns[node][rows], np.ones(300)[rows])

    whole, first, second = map(fit_on, (slice(None), slice(100), slice(100, None)))
    whole.run(5)
    for fit in first, second, whole:
        fit.start_at(whole.solution)
    expected = whole.solved(whole.sums())
    found = whole.solved(first.sums() + second.sums())
    np.testing.assert_allclose(found.mean, expected.mean, atol=1e-3)
    np.testing.assert_allclose(found.spread[0], expected.spread[0], rtol=1e-3)


def test_a_state_in_which_a_rare_outcome_is_common_does_not_make_the_steps_diverge():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(20_000, 2))
    y = rng.random(20_000) < np.where(x[:, 0] > 8, 0.7, 0.01)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y})
    model = pb.fit(frame, {"y": ["a", "b"]}, families={"y": Adaptive()}, transform=None)
    family, rows = model.record.families["y"], model.record.rows
    fit = learning.fit_on(family.form, model.record.parent_sets["y"], rows)
    fit.run(12)
    assert fit.converged
    assert expit(fit.odds[0]).sum() == pytest.approx(y.sum(), rel=0.02)


def test_equal_rows_give_the_same_posterior_as_one_weighted_row():
    family, parent_set, columns, _ = fitted("grade")
    rows = Rows(None, columns).take(np.tile(np.arange(300), 4))
    merged = learning.merged(parent_set, rows)
    assert len(merged) <= 300
    apart, together = (learning.fit_on(family.form, parent_set, own) for own in (rows, merged))
    for fit in apart, together:
        fit.run(5, 0)
    np.testing.assert_allclose(together.solution.mean, apart.solution.mean, atol=1e-3)


def test_a_product_of_three_parents_is_found():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(1500, 5)), columns=list("abcde"))
    frame["y"] = (frame.a + frame.b + frame.c + (rng.random(1500) < 0.1)) % 2
    family = pb.fit(frame, {"y": list("abcde")}, families={"y": Adaptive()}).record.families["y"]
    assert (0, 1, 2) in family.form.terms.parents
