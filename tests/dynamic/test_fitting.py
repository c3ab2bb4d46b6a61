"""``time=`` in ``fit``, ``learn`` and ``analyze``: the windows, the arcs and the answers."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes import lag
from pgmbayes.data.timeline import FIRST
from tests.dynamic.networks import STRUCTURES, blanked, evidence, random_network, sequences
from tests.tables import UNIFORM

CHAIN = [(lag("x"), "x")]
IN_TIME = {"time": "t", "clusters": "id"}


def chain(length, stay=0.8, seed=0):
    flips = np.random.default_rng(seed).random(length) > stay
    return pd.DataFrame({"t": range(length), "x": np.array(["a", "b"])[flips.cumsum() % 2]})


def people(count, length, seed=0):
    """Each has a level of their own, about which their rows are independent."""
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(count), length)
    y, x = (s * rng.normal(size=count)[who] + rng.normal(size=len(who)) for s in (1.5, 2))
    return pd.DataFrame({"id": who, "t": np.tile(range(length), count), "y": y, "x": x > 0})


def test_a_transition_counts_the_adjacent_rows_in_any_order():
    rows = chain(400).drop([50, 51, 200])
    both = rows.merge(rows.assign(t=rows["t"] - 1), on="t")
    model = pb.fit(rows.sample(frac=1, random_state=0), CHAIN, time="t", prior=UNIFORM)
    counts = pd.crosstab(both["x_x"], both["x_y"]).to_numpy()
    np.testing.assert_allclose(model.conjugate().parameters("x").alpha, counts + 1)


@pytest.mark.parametrize(
    "times",
    [
        lambda n: 1990 + np.arange(n) / 12,
        lambda n: np.round(1990 + np.arange(n) / 12, 3),
        lambda n: pd.date_range("2020-01-31", periods=n, freq="ME"),
        lambda n: pd.date_range("2020-01-01", periods=n, freq="QS").strftime("%Y-%m-%d"),
        lambda n: pd.date_range("2020-01-01", periods=n, freq="W").date,
        lambda n: pd.date_range("2020-03-01", periods=n, tz="Europe/Paris"),
        lambda n: pd.date_range("2020-03-28", periods=n, freq="h", tz="Europe/Paris"),
        lambda n: pd.bdate_range("2020-01-01", periods=n),
        lambda n: pd.period_range("2020", periods=n, freq="Y"),
        lambda n: pd.to_timedelta(np.arange(n) * 15, "min"),
    ],
)
def test_dates_and_fractions_are_evenly_spaced_times(times):
    rows = chain(60)
    wanted, found = (
        pb.fit(own.drop(30), CHAIN, time="t") for own in (rows, rows.assign(t=times(60)))
    )
    np.testing.assert_array_equal(
        found.record.statistics["x"].table, wanted.record.statistics["x"].table
    )


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 2, 3, 4, 5], "same time in 't': 2. If there are several sequences"),
        ([0, 1, 2.5, 3.5, 4.5, 5.5], "irregular: 1.0 and 2.5"),
        ([0, 1, 30, 61, 95, 120], "irregular: the shortest step is 1"),
        ([1, 2, 3, 4, 5, 60000], "59,995 steps apart"),
        ([1, 2, None, 4, 5, 6], "empty in 1 of the rows"),
        (list("abcdef"), "must hold numbers, or dates"),
    ],
)
def test_duplicate_and_irregular_times_are_refused(times, message):
    with pytest.raises(pb.DataError, match=message):
        pb.fit(chain(6).assign(t=times), CHAIN, time="t")


@pytest.mark.parametrize(
    ("dag", "options", "message"),
    [
        (CHAIN, {"time": None}, "the rows need an order"),
        ([("x", lag("x"))], {}, "backward in time"),
        ([("x", "y")], {}, "no arc from an earlier slice"),
        ([*CHAIN, ("x", "k")], {}, "'k' is constant within every sequence"),
        ([(lag("x", 2), "x")], {"lags": 1}, "reaches 2 slices back"),
        (CHAIN, {"lags": 4}, "No sequence has more than 4 slices"),
        (CHAIN, {"censored": {"y": {"x": True}}}, "not both"),
    ],
)
def test_what_has_no_place_in_time_is_refused(dag, options, message):
    rows = people(30, 4).assign(k=lambda own: own["id"] % 2)
    with pytest.raises(pb.PgmBayesError, match=message):
        pb.fit(rows, dag, **IN_TIME | options)


def test_the_first_slice_has_its_own_distribution_and_short_sequences_count():
    parts = [chain(1 + seed % 12, 0.5, seed).assign(id=seed) for seed in range(120)]
    rows = pd.concat(parts).assign(x=lambda own: own["x"].mask(own["t"] == 0, "a"))
    posterior = pb.fit(rows, CHAIN, **IN_TIME, prior=UNIFORM).posterior()
    assert posterior.parameters(lag("x")).alpha[1].tolist() == [121, 1]
    unrolled = posterior.unroll(4)
    assert list(unrolled.schema) == [("x", t) for t in range(4)]
    assert unrolled.query(("x", 0))["a"] > 0.98 > 0.6 > unrolled.query(("x", 3))["a"]


def test_one_sequence_is_not_taken_for_independent_rows():
    """The share of time in a state of this chain has a standard error of 0.5 * sqrt(9 / n)."""
    estimate = (
        pb.fit(chain(4000, 0.9), CHAIN, time="t", misfit=False).posterior().probability({"x": "a"})
    )
    assert estimate.draws.std() == pytest.approx(0.5 * (9 / 4000) ** 0.5, rel=0.3)


def test_learn_finds_the_arcs_within_and_between_slices():
    parents = {
        "k": [],
        lag("a"): [],
        lag("Y"): [],
        "a": [lag("a"), "k"],
        "b": ["a"],
        "Y": [lag("Y"), "b"],
    }
    truth = random_network(parents, seed=3)
    model = pb.learn(sequences(truth, 400, 8), **IN_TIME)
    assert model.schema.timeline.constant == ("k",)
    assert {n: set(model.dag.pred[n]) for n in "abY"} == {n: set(parents[n]) for n in "abY"}
    assert pb.check(model.conjugate(draws=500)).passed


@pytest.fixture(scope="module")
def mixed():
    rows = sequences(random_network(STRUCTURES["switching"]), 40, 6)
    arcs = [(lag("a"), "a"), (lag("X"), "X"), ("a", "X"), ("X", "Y")]
    return rows, pb.fit(rows, arcs, **IN_TIME, transform=None, misfit=False).posterior(draws=300)


@pytest.mark.parametrize("past_only", [False, True])
def test_all_slices_share_each_draw_as_in_the_unrolled_posterior(mixed, past_only):
    (rows, posterior), unrolled = mixed, mixed[1].unroll(8)
    one = blanked(rows[rows["id"] == 3], 0.2)
    asked = {"data": one.drop(columns="a"), "variable": "a", "past_only": past_only}
    found, ends = posterior.predict_proba(**asked), posterior.predict_interval(**asked)
    for t in range(6):
        answer = unrolled.query(("a", t), evidence(posterior, one, t if past_only else 9, "a"))
        np.testing.assert_allclose(found.iloc[t], [answer[s] for s in found], atol=1e-9, rtol=0)
        wanted = answer.draws.quantile([0.03, 0.97])
        np.testing.assert_allclose([end.iloc[t] for end in ends], wanted, atol=1e-9, rtol=0)
    mean = unrolled.expectation(("Y", 7), evidence(posterior, one)).mean
    assert posterior.forecast(one, "Y", 2).loc[(3, 2), "mean"] == pytest.approx(mean, abs=1e-9)


def test_many_sequences_in_any_order_get_the_answers_of_each_alone(mixed):
    rows, posterior = mixed
    rows = rows.drop([2, 11, 17, 18]).sample(frac=1, random_state=0).assign(a=None)
    found = posterior.predict_proba(rows, variable="a")
    assert found.index.equals(rows.index)
    for _, one in rows[rows["id"] < 5].groupby("id"):
        np.testing.assert_allclose(found.loc[one.index], posterior.predict_proba(one, variable="a"))


def test_an_unrolled_posterior_takes_do_and_is_saved_with_its_rows(mixed, tmp_path):
    unrolled = mixed[1].unroll(3)
    before = unrolled.query(("a", 0))
    assert unrolled.query(("a", 0), do={("a", 1): "x"})["x"] == pytest.approx(before["x"])
    assert unrolled.query(("a", 0), {("a", 1): "x"})["x"] != pytest.approx(before["x"], abs=0.01)
    unrolled.save(tmp_path / "unrolled.pgmb", rows=True)
    assert pb.load(tmp_path / "unrolled.pgmb").query(("a", 0))["x"] == before["x"]


@pytest.fixture(scope="module", params=["learn", "analyze"])
def remembering(request):
    rows = people(150, 8)
    if request.param == "analyze":
        return pb.analyze(rows, **IN_TIME, draws=200)
    return pb.learn(rows, **IN_TIME).posterior(draws=200)


def test_a_forecast_learns_from_the_whole_past(remembering):
    past = {"t": range(6), "y": [2, 2, 2, 2, 2, 0.0], "x": [False] * 5 + [True]}
    rows = pd.concat([pd.DataFrame(past).assign(id=0), pd.DataFrame(past).assign(id=1, x=True)])
    rows.loc[rows["id"] == 1, "y"] *= -1
    means, chances = remembering.forecast(rows, "y")["mean"], remembering.forecast(rows, "x")[True]
    # The right forecasts are 1.55 and -1.55. The last row alone would give 0 for both.
    assert means.tolist() == pytest.approx([1.55, -1.55], abs=0.45)
    assert chances.iloc[1] > chances.iloc[0] + 0.2
    lower, upper = remembering.forecast_interval(rows, "x")
    assert ((lower[True] < chances) & (chances < upper[True])).all()
    unrolled, given = remembering.unroll(8), evidence(remembering, rows[rows["id"] == 0])
    tolerance = 0.05 if remembering.record.adaptive else 1e-8
    later = remembering.forecast(rows, "y", 2).loc[(0, 2), "mean"]
    assert unrolled.expectation(("y", 7), given).mean == pytest.approx(later, abs=tolerance)
    later = remembering.forecast(rows, "x", 2).loc[(0, 2), True]
    assert unrolled.query(("x", 7), given)[True] == pytest.approx(later, abs=tolerance)


def test_intervals_allow_for_a_past_that_the_lags_omit():
    rows = people(1000, 6)
    wide = rows.pivot(index="id", columns="t", values="x")
    posterior = pb.fit(rows, CHAIN, **IN_TIME).posterior(draws=500)
    found = posterior.unroll(6).probability({("x", 3): True}, {("x", 0): True})
    assert found.mean + 0.1 < wide[3][wide[0]].mean() < found.upper


def test_a_saved_model_forecasts_alike_and_names_no_sequence(remembering, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pb.PgmBayesWarning)
        remembering.save(tmp_path / "model.pgmb")
        loaded = pb.load(tmp_path / "model.pgmb")
    assert loaded.schema.timeline.ends is None
    with pytest.raises(pb.PgmBayesError, match="sums up the whole past"):
        loaded.mean().write(tmp_path / "model.xdsl")
    rows = people(2, 5, seed=1)
    np.testing.assert_allclose(
        loaded.forecast(rows, "y"), remembering.forecast(rows, "y"), atol=0.02
    )


@pytest.mark.parametrize("count", [1, 30])
def test_an_update_counts_each_step_once(count):
    rows = pd.concat([chain(600 // count, seed=seed).assign(id=seed) for seed in range(count)])
    cut = 300 // count
    old = pb.fit(rows[(rows["t"] <= cut) & (rows["id"] < 25)], CHAIN, **IN_TIME)
    whole = pb.fit(rows, CHAIN, **IN_TIME).record.statistics
    for new in (rows, rows[(rows["t"] >= cut) | (rows["id"] >= 25)]):
        found = old.update(new).record.statistics
        for name in ("x", lag("x"), FIRST):
            np.testing.assert_array_equal(found[name].table, whole[name].table)
    with pytest.warns(pb.PgmBayesWarning, match="must bring its last 1 of the old rows"):
        old.update(rows[rows["t"] > cut])


def test_filtering_needs_no_more_memory_for_a_longer_sequence():
    rows = chain(8000).assign(y=lambda own: own["x"].where(own["t"] % 5 > 0, "a"))
    posterior = pb.fit(rows[:300], [*CHAIN, ("x", "y")], time="t").posterior(draws=1000)
    peaks = []
    for length in (300, 4000, 8000):
        tracemalloc.start()
        posterior.predict_proba(rows[:length], variable="x", past_only=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.05 * peaks[1]


def test_a_number_that_changes_slowly_is_not_cut_into_groups():
    rng, rows = np.random.default_rng(0), people(200, 5)
    rows["y"] = rng.standard_t(3, 200)[rows["id"]] + 0.05 * rng.normal(size=1000)
    rows["age"] = rng.integers(20, 40, 200)[rows["id"]] + rows["t"]
    model = pb.learn(rows, **IN_TIME)
    assert list(model.dag.pred["age"]) == [lag("age")]
    posterior, last = model.posterior(draws=200), rows.groupby("id").last()
    np.testing.assert_allclose(posterior.forecast(rows, "age")["mean"], last["age"] + 1, atol=1e-3)
    found = posterior.forecast(rows, "y")
    assert (found["upper"] - found["lower"]).median() < 0.35
