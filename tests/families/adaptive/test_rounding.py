"""Rounded draws: as good as the exact ones, small in a file, and the same when it is opened."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import pgmbayes as pb
from pgmbayes.families.adaptive.rounding import FINE, Steps
from pgmbayes.fitting import imputing

pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")


def arrays(posterior):
    networks = [posterior, *filter(None, [vars(posterior).get("by_group")])]
    return [a for own in networks for n in own.approximations.values() for a in n.values.values()]


@pytest.mark.parametrize(("draws", "imputations"), [(1, 1), (3, 3), (7, 2), (500, 1), (500, 4)])
def test_each_draw_moves_by_about_a_step_and_the_mean_stays(draws, imputations):
    exact = np.random.default_rng(0).normal([0, 5, -3, 1], [1, 1e-3, 1e4, 0], (draws, 4))
    steps = Steps.of(exact, "plain", 1e4, imputations)
    error = steps.draws() - exact
    single = 1e-7 * np.abs(steps.origin)
    assert (np.abs(error) <= 1.5 * steps.step + single).all()
    assert (np.abs(error.mean(axis=0)) <= single + 1e-12).all()


def test_a_rare_chance_keeps_its_relative_precision():
    exact = np.random.default_rng(0).beta(0.3, 5000, (500, 200)).clip(1e-12)
    exact[:, 0] = 1 - exact[:, 0]
    assert np.abs(logit(Steps.of(exact, "logit", 100, 1).draws()) - logit(exact)).max() < 0.03


def test_what_many_rows_fix_keeps_its_interval(monkeypatch):
    """The largest town's intercept and the overall one are each far less certain than their sum."""
    rng, size = np.random.default_rng(0), 6000
    town = np.where(rng.random(size) < 0.6, 0, rng.integers(1, 150, size))
    x = rng.normal(size=size)
    frame = pd.DataFrame({"town": town, "x": x, "y": rng.normal(rng.normal(size=150)[town] + x)})
    monkeypatch.setattr(imputing, "rounded", lambda found, *_: found)
    families, dag = {"y": pb.Adaptive()}, {"y": ["town", "x"]}
    model = pb.fit(frame, dag, families=families, discrete=["town"], transform=None)
    exact = model.posterior(draws=200)
    monkeypatch.undo()
    exact, found = (
        own.expectation("y", {"town": 0, "x": 0.0}).draws
        for own in (exact, model.posterior(draws=200))
    )
    assert 0 < np.std(found - exact) < 0.15 * np.std(exact)
    assert abs(np.mean(found - exact)) < 0.01 * np.std(exact)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 7)) @ rng.normal(size=(7, 7)), columns=[*"abcdefg"])
    return frame.assign(g=np.exp(frame.g / 3))


CASES = {
    "complete": lambda t: (t, {}),
    "empty cells": lambda t: (t.assign(a=t.a.where(t.index % 9 > 0)), {}),
    "weights": lambda t: (t.assign(w=0.5 + t.index % 3), {"weights": "w"}),
    "clusters": lambda t: (t.assign(school=t.index // 25), {"clusters": "school"}),
    "censored": lambda t: (t.assign(end=t.index % 3 > 0), {"censored": {"g": {"end": False}}}),
    "time": lambda t: (t[[*"abcd"]].assign(day=t.index), {"time": "day"}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_is_small_and_opens_to_the_same_draws(table, case, tmp_path, monkeypatch):
    frame, keywords = CASES[case](table)
    posterior = pb.analyze(frame, **keywords)
    posterior.save(path := tmp_path / "a.pgmb")
    monkeypatch.delattr(np.random, "default_rng")
    loaded = arrays(pb.load(path))
    for found, true in zip(loaded, arrays(posterior), strict=True):
        np.testing.assert_array_equal(found, true)
    assert path.stat().st_size < sum(own.nbytes for own in loaded) / 12


@pytest.mark.parametrize("imputations", [1, 4])
def test_rounding_again_keeps_what_has_not_changed(imputations):
    rng = np.random.default_rng(0)
    first = Steps.of(rng.normal(size=(500, 200)), "plain", 1.0, imputations)
    draws = first.draws()
    draws[:, :5] = rng.normal(size=(500, 5))
    again = Steps.of(draws, "plain", 1.0, imputations, FINE, again=True)
    np.testing.assert_allclose(again.step[:5], FINE * first.step[:5], 0.2)
    np.testing.assert_allclose(again.step[5:], first.step[5:], 1e-6)
    np.testing.assert_allclose(again.draws()[:, 5:], draws[:, 5:], atol=1e-6)
    np.testing.assert_allclose(again.draws(), draws, atol=0.02)


def test_a_file_without_rare_states_is_small_too(table, tmp_path):
    town = np.append(np.arange(20), 20 + np.arange(280) % 70)
    frame = table.assign(town=town, g=np.array([*"pqr"])[town % 3])
    with pytest.warns(pb.PgmBayesWarning, match="one or two rows"):
        pb.analyze(frame, "g", discrete=["town"]).save(path := tmp_path / "a.pgmb")
    assert path.stat().st_size < sum(own.nbytes for own in arrays(pb.load(path))) / 12
