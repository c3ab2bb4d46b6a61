"""``analyze`` from end to end, on small tables whose truth is known."""

import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import pgmbayes as pb
from pgmbayes.inference.engines.simulation import simulate


def survey(rows, seed=0):
    rng = np.random.default_rng(seed)
    region = rng.choice(["north", "south", "west"], rows)
    age = rng.integers(20, 80, rows)
    employed = rng.random(rows) < expit(2 - ((age - 45) / 12) ** 2)
    pay = employed * np.exp(rng.normal(3 + 0.5 * (region == "west"), 0.5))
    pension = employed & (rng.random(rows) < 0.5)
    noise = rng.choice(["a", "b"], rows)
    columns = (region, age, employed, pay, pension, noise)
    return pd.DataFrame(
        dict(zip(["region", "age", "employed", "pay", "pension", "noise"], columns, strict=True))
    )


@pytest.fixture(scope="module")
def posterior():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return pb.analyze(survey(800), draws=200)


def test_answers_are_near_the_truth_and_sharper_than_the_subgroup(posterior):
    world = survey(200_000, seed=1)
    old = posterior.probability({"employed": True}, {"age": pb.above(65), "region": "west"})
    pay = posterior.expectation("pay", {"region": "west", "age": pb.between(35, 55)})
    truths = (
        world.query("age > 65").employed.mean(),
        world.query("region == 'west' & 35 < age <= 55").pay.mean(),
    )
    for estimate, truth in zip((old, pay), truths, strict=True):
        assert abs(estimate.mean - truth) < 3 * estimate.draws.std()
    assert old.upper - old.lower < old.observed.upper - old.observed.lower


def test_exact_relations_stay_nearly_exact(posterior):
    assert posterior.probability({"pension": True}, {"employed": False}).mean < 0.002
    assert posterior.probability({"pay": pb.above(0)}, {"employed": False}).mean < 0.002
    assert posterior.probability({"pay": pb.below(0)}).mean < 1e-9


def test_a_function_of_two_columns_stays_nearly_exact():
    frame = pd.DataFrame(np.random.default_rng(0).integers(3, size=(600, 2)), columns=["a", "b"])
    found = pb.analyze(frame.assign(c=(frame.a + frame.b) % 3), "c", draws=100)
    assert found.query("c", {"a": 2, "b": 2})[1] > 0.998


def test_a_lone_proportion_has_the_textbook_interval():
    found = pb.analyze(pd.DataFrame({"x": ["a"] * 30 + ["b"] * 70}), draws=4000)
    estimate = found.probability({"x": "a"})
    expected = stats.beta(30.5, 70.5).interval(0.94)
    np.testing.assert_allclose([estimate.lower, estimate.upper], expected, atol=0.007)


def test_bayes_rule_holds_within_the_stated_error(posterior):
    a, b = {"region": "west"}, {"pay": pb.above(25)}
    parts = [posterior.probability(*q) for q in ((a, b), (b,), (b, a), (a,))]
    error = np.linalg.norm([part.mcse / part.mean for part in parts])
    ratio = parts[0].mean * parts[1].mean / (parts[2].mean * parts[3].mean)
    assert abs(np.log(ratio)) < 4 * error < 0.1


def test_a_simulated_answer_is_the_average_over_the_draws(posterior):
    rows = simulate(posterior._batch, 300, np.random.default_rng(0))
    inside = pd.Series(rows.columns["region"][rows.values("pay") > 25] == 2)
    estimate = posterior.probability({"region": "west"}, {"pay": pb.above(25)})
    assert abs(estimate.mean - inside.mean()) < 4 * np.hypot(inside.sem(), estimate.mcse)


def test_an_interval_has_the_width_that_simulating_each_draw_gives():
    # Columns that determine each other make steep regressions with thousands of parameters.
    rng = np.random.default_rng(0)
    town = rng.integers(30, size=1200)
    frame = pd.DataFrame(rng.normal(size=(30, 4))[town], columns=["a", "b", "c", "d"])
    posterior = pb.analyze(frame.assign(urban=rng.random(1200) < 0.5), draws=200)
    rows = simulate(posterior._batch, 4000, rng)
    for name in frame:
        values = rows.values(name).reshape(200, -1)
        spread = np.sqrt(values.mean(axis=1).var() - values.var() / 4000)
        assert np.std(posterior.expectation(name).draws) == pytest.approx(spread, rel=0.25)


def test_a_saved_posterior_answers_alike_without_rows(posterior, tmp_path):
    posterior.save(tmp_path / "a.pgmb")
    again = pb.load(tmp_path / "a.pgmb")
    assert again.record.rows is None
    assert repr(again) == repr(posterior)
    first, second = (own.expectation("pay", {"age": pb.above(50)}) for own in (posterior, again))
    np.testing.assert_array_equal(first.draws, second.draws)


def test_strong_arcs_stand_out(posterior):
    arcs = posterior.model.arcs
    assert len(arcs) == posterior.dag.number_of_edges() == 15
    idle = (arcs.parent == "noise") | (arcs.child == "noise")
    assert arcs.strength[idle].max() < 0.06 < 0.3 < arcs.strength.max()
    assert "{} -> {}".format(*arcs.iloc[0, :2]) in repr(posterior)


@pytest.mark.parametrize("noise", [1.0, 0.1])
def test_predictive_intervals_of_a_number_hold(noise):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["a", "b"])
    frame["y"] = frame.a + frame.b + noise * rng.normal(size=2000)
    found = pb.analyze(frame[:1000], "y", draws=40).predict(frame[1000:][["a", "b"]])
    assert 0.915 < frame.y[1000:].between(found.lower, found.upper).mean() < 0.965
    assert (found.upper - found.lower).mean() < 1.25 * 3.76 * noise


@pytest.mark.parametrize("target", [None, "y"])
def test_cells_that_are_empty_for_a_reason_do_not_bias_a_mean(target):
    rng = np.random.default_rng(0)
    x = rng.normal(size=800)
    y = x + 0.7 * rng.normal(size=800)
    frame = pd.DataFrame({"x": x, "y": np.where(rng.random(800) < expit(1.5 * x - 1), np.nan, y)})
    found = pb.analyze(frame, target, draws=200)
    estimate = found.expectation("y")
    assert frame.y.mean() < estimate.lower < y.mean() < estimate.upper
    assert not found._independent
    assert "cells in 'y' were summed out" in repr(found)


@pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")
def test_a_column_that_is_mostly_empty_has_the_uncertainty_of_its_recorded_cells():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.choice(["a", "b"], 600), "y": rng.choice(["c", "d"], 600)})
    frame.loc[60:, "y"] = None
    found = pb.analyze(frame.assign(never=None), levels={"never": ["e", "f"]})
    assert found.probability({"y": "c"}).draws.std() == pytest.approx(0.5 / 60**0.5, rel=0.4)
    assert found.probability({"never": "e"}).draws.std() > 0.25


def test_a_number_with_few_recorded_values_has_a_wide_interval():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"z": rng.normal(size=200), "y": rng.normal(size=200)})
    frame.loc[25:, "z"] = np.nan
    estimate = pb.analyze(frame, "y", draws=200).expectation("z")
    assert abs(estimate.mean - frame.z.mean()) < frame.z.sem()
    assert 0.8 < estimate.draws.std() / frame.z.sem() < 2


def test_a_number_that_stands_for_groups_is_followed_value_by_value():
    rng = np.random.default_rng(0)
    state, rates = rng.integers(25, size=2500), rng.permutation(np.linspace(0.1, 0.9, 25))
    frame = pd.DataFrame({"fee": 100.5 + 7 * state, "urban": rng.random(2500) < rates[state]})
    found = pb.analyze(frame, "urban", draws=40).predict_proba(frame[["fee"]])[True]
    assert np.abs(found - rates[state]).mean() < 0.05


def test_evidence_on_a_nearly_exact_sum_has_a_sound_interval():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"]).assign(
        kind=lambda rows: rows.a + rng.normal(size=1000) > 0, total=lambda rows: rows.a + rows.b
    )
    found = pb.analyze(frame, "total").probability({"kind": True}, {"total": pb.above(0.5)})
    assert found.observed.lower < found.mean < found.observed.upper
    assert found.upper - found.lower < 1.3 * (found.observed.upper - found.observed.lower)


def test_frequency_weights_count_as_rows():
    frame = survey(2000)[["region", "employed", "pension"]]
    counted = frame.value_counts().reset_index()
    first, second = (
        found.probability({"pension": True}, {"region": "west"})
        for found in (pb.analyze(frame), pb.analyze(counted, weights="count"))
    )
    assert second.mean == pytest.approx(first.mean, abs=0.005)
    assert second.draws.std() == pytest.approx(first.draws.std(), rel=0.15)


def test_sampling_weights_move_the_estimate_and_add_no_rows():
    frame = survey(600)[["region", "employed"]]
    frame["w"] = np.where(frame.region == "west", 8000.0, 1000.0)
    estimate = pb.analyze(frame, sampling_weights="w").probability({"region": "west"})
    assert estimate.mean == pytest.approx(
        np.average(frame.region == "west", weights=frame.w), abs=0.01
    )
    west = (frame.region == "west").mean()
    sd = np.sqrt(west * (1 - west) / 600) * 8 / (1 + 7 * west) ** 2
    assert estimate.draws.std() == pytest.approx(sd, rel=0.1)


def test_a_group_has_the_uncertainty_of_its_own_rows_whatever_its_weight():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"group": ["few"] * 800 + ["many"] * 7200})
    frame["y"] = rng.random(8000) < np.where(frame.group == "few", 0.3, 0.7)
    frame["w"] = np.where(frame.group == "few", 20.0, 1.0)
    found = pb.analyze(frame, "y", sampling_weights="w", draws=2000)
    for group, rows in frame.groupby("group"):
        estimate = found.probability({"y": True}, {"group": group})
        assert estimate.draws.std() == pytest.approx(rows.y.sem(), rel=0.15)


def test_constraints_are_met():
    frame = survey(100)
    rules = {"require": [("pay", "region")], "forbid": [("employed", "age")], "max_parents": 2}
    dag = pb.analyze(frame, "pension", draws=4, **rules).dag
    assert dag.has_edge("pay", "region")
    assert not nx.has_path(dag, "employed", "age")
    assert max(degree for _, degree in dag.in_degree) == 2
    assert dag.out_degree("pension") == 0
    with pytest.raises(pb.StructureError, match="the limit is 0"):
        pb.analyze(frame, require=[("pay", "region")], max_parents=0)


def test_the_seed_repeats_a_run():
    frame = survey(60)[["age", "employed"]].mask(np.eye(60, 2, dtype=bool))
    first, second, third = (pb.analyze(frame, seed=s, draws=8).summary() for s in (1, 1, 2))
    assert first.equals(second)
    assert not first.equals(third)


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(pb.TooLarge, match="1,001 columns.*at most 1,000"):
        pb.analyze(pd.DataFrame(np.zeros((3, 1001))))


AWKWARD = {
    "three rows": lambda frame: frame[:3],
    "a state with no row": lambda frame: frame.assign(
        region=pd.Categorical(frame.region, ["east", "north", "south", "west"])
    ),
    "a constant column": lambda frame: frame.assign(wave="first", year=2020),
    "a copied number": lambda frame: frame.assign(twice=2 * frame.pay),
    "a tiny number": lambda frame: frame.assign(dose=1e-7 * frame.employed),
    "a wild value": lambda frame: frame.assign(pay=frame.pay.mask(frame.index == 0, 987_654)),
    "many states": lambda frame: frame.assign(town=[f"t{i % 45}" for i in range(len(frame))]),
    "no complete row": lambda frame: frame.assign(age=frame.age[::2], pay=frame.pay[1::2]),
    "two recorded cells": lambda frame: frame.assign(rare=pd.Series([1.5, 2.5])),
}


@pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")
@pytest.mark.parametrize("case", AWKWARD)
def test_an_awkward_table_keeps_its_own_proportions(case):
    frame = AWKWARD[case](survey(200)[["region", "age", "employed", "pay"]])
    found = pb.analyze(frame, draws=40)
    estimate = found.probability({"pay": pb.above(20)})
    assert estimate.lower <= (frame.pay.dropna() > 20).mean() <= estimate.upper
    assert np.isfinite(found.summary()).all(axis=None)
    assert not found.caveats
