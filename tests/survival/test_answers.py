"""What may be asked of a censored duration, and what is refused."""

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from tests.survival.trials import CENSORED, END, cohort, kaplan_meier, trial, true_curve

ROWS = trial(1200)


@pytest.fixture(scope="module", params=["analyze", "learn"])
def posterior(request):
    if request.param == "analyze":
        return pb.analyze(ROWS, censored=CENSORED)
    return pb.learn(ROWS, "days", censored=CENSORED).conjugate(500)


def test_a_curve_is_the_ordinary_probability_at_each_time(posterior):
    table = posterior.survival("days", by="arm").table
    assert (table.index.names, list(table)) == (["arm", "days"], ["mean", "lower", "upper"])
    curve = table.loc["drug"]
    assert (curve.index[0], curve.index[-1]) == (0, END)
    assert (curve.diff().dropna() <= 1e-12).all(axis=None)
    for days in curve.index[[3, 17, -1]]:
        own = posterior.probability({"days": pb.above(days)}, {"arm": "drug"})
        assert list(curve.loc[days]) == pytest.approx([own.mean, own.lower, own.upper], abs=2e-3)


def test_a_curve_may_start_from_a_time_that_was_outlasted(posterior):
    given = {"arm": "placebo", "days": pb.above(333)}
    curve = posterior.survival(given=given).at([333, 700])["mean"]
    later = posterior.probability({"days": pb.above(700)}, given)
    assert curve.tolist() == pytest.approx([1, later.mean], abs=3e-3)
    rows = ROWS.query("arm == 'placebo'")
    assert later.observed.mean == pytest.approx(
        kaplan_meier(rows, 700)[0] / kaplan_meier(rows, 333)[0]
    )


def test_the_restricted_mean_is_the_area_under_the_curve(posterior):
    found = posterior.expectation("days", {"arm": "placebo"}, up_to=731)
    curve = posterior.survival("days", {"arm": "placebo"}).at(np.arange(731))
    assert found.mean == pytest.approx(curve["mean"].sum(), rel=1e-4)
    assert found.lower < true_curve(np.arange(731), "placebo").sum() < found.upper
    own = np.append(1, kaplan_meier(ROWS.query("arm == 'placebo'"), np.arange(1, 731))[0])
    first = ROWS.query("arm == 'placebo' and died == 1")["days"].min()
    assert found.observed.mean == pytest.approx(first + own[int(first) :].sum())
    by_arm = posterior.expectation("days", by="arm", up_to=731)
    assert by_arm.loc["placebo", "mean"] == found.mean
    assert (found - posterior.expectation("days", {"arm": "drug"}, up_to=731)).lower > 0


def test_a_quantile_that_the_curve_does_not_reach_gets_bounds(posterior):
    curves = posterior.survival(by="arm")
    time, lower, upper = curves.median.loc["placebo"]
    assert lower < 600 * np.log(2) ** (1 / 1.8) < upper
    assert curves.at(time).loc["placebo", "mean"].item() == pytest.approx(0.5, abs=2e-3)
    assert posterior.query("days", {"arm": "placebo"}).quantile(0.5) == pytest.approx(time, abs=2)
    time, lower, upper = curves.quantile(0.95).loc["drug"]
    assert (np.isnan(time), lower, upper) == (True, END, np.inf)


@pytest.mark.parametrize(
    "question",
    [
        lambda own: own.expectation("days"),
        lambda own: own.expectation("days", up_to=END + 1),
        lambda own: own.probability({"days": pb.above(END + 1)}),
        lambda own: own.probability({"days": pb.between(10, 2 * END)}),
        lambda own: own.query("arm", {"days": 2 * END}),
        lambda own: own.query("days").mean,
        lambda own: own.query("days").sd,
        lambda own: own.query("days").draws,
        lambda own: own.query("days").cdf(2 * END),
        lambda own: own.query("days").quantile(0.99),
        lambda own: own.survival().at([END + 1]),
        lambda own: own.predict_risk(ROWS, END + 1),
        lambda own: own.mean().expectation("days"),
    ],
)
def test_nothing_is_claimed_beyond_the_follow_up(posterior, question):
    with pytest.raises(pb.DataError, match=r"follow-up .*at 1000"):
        question(posterior)


def test_an_answer_and_a_prediction_give_bounds(posterior):
    answer = posterior.marginals({"arm": "drug", "site": "north"})["days"]
    assert list(answer.table) == ["median", "lower", "upper"]
    assert answer.interval()[1] == np.inf
    assert "follow-up" in repr(answer)
    found = posterior.predict(pd.DataFrame({"arm": ["drug", None], "site": "north"}), "days")
    assert found.loc[0, "median"] == pytest.approx(answer.quantile(0.5), abs=5)
    assert (found["upper"] == np.inf).all()


def test_a_rows_risk_is_the_probability_given_its_cells(posterior):
    rows = pd.DataFrame({"arm": ["drug", "placebo", None], "site": "north", "days": 5, "died": 1})
    found = posterior.predict_risk(rows, 200)
    for (_, row), arm in zip(found.iterrows(), ["drug", "placebo", None], strict=True):
        own = posterior.probability({"days": pb.at_most(200)}, {"arm": arm, "site": "north"})
        assert list(row) == pytest.approx([own.mean, own.lower, own.upper], abs=4e-3)


@pytest.mark.filterwarnings("ignore:Some numbers lie far outside")
def test_a_censored_row_is_scored_and_used_by_its_bound(posterior):
    network, given = posterior.mean(), {"arm": "drug", "site": "north"}
    rows = pd.DataFrame(given | {"days": [300, 300, 5000], "died": [1, 0, 1]})
    evidence = [300, pb.above(300), pb.above(END)]
    for place, days in enumerate(evidence):
        own = network.log_evidence(given | {"days": days})
        assert network.log_likelihood(rows[place:][:1]) == pytest.approx(own, abs=1e-6)
    chances = posterior.predict_proba(rows.assign(days=40)[:2], variable="arm")["drug"]
    for chance, days in zip(chances, [40, pb.above(40)], strict=True):
        own = posterior.query("arm", {"site": "north", "days": days})["drug"]
        assert chance == pytest.approx(own, abs=0.02)


def test_the_observed_figure_is_kaplan_and_meiers(posterior):
    found = posterior.probability({"days": pb.at_most(500)}, {"arm": "drug"}).observed
    own, error = kaplan_meier(ROWS.query("arm == 'drug'"), 500)
    assert found.mean == pytest.approx(1 - own)
    assert found.upper - found.lower == pytest.approx(2 * 1.881 * error, rel=0.03)
    assert posterior.probability({"arm": "drug"}, {"days": pb.above(500)}).observed is None


def test_simulated_rows_are_censored_where_the_follow_up_ends(posterior):
    rows = posterior.mean().simulate(2000, seed=0)
    assert rows["days"].max() == END
    assert set(rows.loc[rows["died"] == 0, "days"]) == {END}
    own = posterior.probability({"days": pb.above(END)}).mean
    assert (rows["died"] == 0).mean() == pytest.approx(own, abs=0.03)


def test_the_status_is_no_variable(posterior):
    with pytest.raises(pb.DataError, match="'died' only marks the rows"):
        posterior.probability({"died": 1})
    with pytest.raises(pb.DataError, match="'arm' is no duration"):
        posterior.survival("arm")


def test_two_durations_are_asked_about_one_at_a_time():
    rows = cohort(200).assign(weeks=lambda rows: rows["days"] / 9, left=lambda rows: rows["died"])
    posterior = pb.analyze(rows, censored=CENSORED | {"weeks": {"left": 0}}, draws=100)
    first, second = (posterior.survival(name).median["time"].item() for name in ("days", "weeks"))
    assert first == pytest.approx(9 * second, rel=0.1)
    with pytest.raises(pb.DataError, match="one at a time"):
        posterior.probability({"days": pb.above(90)}, {"weeks": pb.above(10)})


def test_a_subgroup_that_was_followed_for_less_time_says_so():
    rows = ROWS[(ROWS["arm"] == "placebo") | (ROWS["days"] < 300) | (ROWS["died"] == 1)]
    rows = rows.assign(died=rows["died"].mask((rows["arm"] == "drug") & (rows["days"] > 300), 0))
    rows["days"] = rows["days"].mask(rows["arm"] == "drug", rows["days"].clip(upper=300))
    posterior, late = pb.analyze(rows, censored=CENSORED), {"days": pb.above(800)}
    found = posterior.probability(late, {"arm": "drug"})
    assert found.observed is None
    said = "No row with arm = drug was followed as far as 800"
    assert said in repr(found)
    assert said in repr(posterior.expectation("days", {"arm": "drug"}, up_to=800))
    assert not posterior.expectation("days", {"arm": "drug"}, up_to=300).caveats
    causal = pb.fit(rows, [("arm", "days")], censored=CENSORED).conjugate(200)
    assert said in causal.effect(late, "arm").sentence


def test_an_intervention_compares_restricted_means():
    posterior = pb.fit(ROWS, [("arm", "days")], censored=CENSORED).conjugate(200)
    found = posterior.effect("days", "arm", up_to=300)
    truths = [true_curve(np.arange(300), arm).sum() for arm in ("drug", "placebo")]
    assert found.difference.lower < truths[1] - truths[0] < found.difference.upper
    assert "restricted mean of days up to 300" in found.sentence
    with pytest.raises(pb.DataError, match="Leave one out"):
        posterior.effect({"days": pb.above(90)}, "arm", up_to=300)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_rare_periods_do_not_spoil_a_simulated_average_over_a_population(shared_data):
    rows = pd.read_csv(shared_data / "dependent" / "rotterdam.csv.gz")
    rows = rows[["age", "size", "nodes", "hormon", "grade", "dtime", "death"]]
    posterior = pb.analyze(rows, censored={"dtime": {"death": 0}})
    census = rows.loc[rows["size"] == "<=20", ["size", "hormon"]]
    found = posterior.expectation("dtime", up_to=3652, population=census)
    own = posterior.expectation("dtime", {"size": "<=20"}, up_to=3652)
    assert own.lower < found.mean < own.upper


def test_a_population_may_hold_the_status_but_no_censored_time_is_evidence(posterior):
    late = {"days": pb.above(300)}
    plain = posterior.probability(late, population=ROWS[["arm", "site"]])
    assert posterior.probability(late, population=ROWS).mean == plain.mean
    with pytest.raises(pb.DataError, match="are censored"):
        posterior.probability({"arm": "drug"}, population=ROWS)


def test_a_single_group_has_its_own_curve():
    rows = ROWS.assign(centre=np.arange(len(ROWS)) % 20)
    rows["days"] = rows["days"].mask(rows["centre"] < 5, np.ceil(rows["days"] / 4))
    posterior = pb.analyze(rows, censored=CENSORED, clusters="centre")
    curves = posterior.survival("days", by={"centre": [0, 10]}).at(150)
    own = posterior.probability({"days": pb.above(150)}, {"centre": 0})
    assert curves["mean"].iloc[0] == pytest.approx(own.mean, abs=0.01)
    assert curves["upper"].iloc[0] < curves["lower"].iloc[1]


def test_curves_by_subgroup_take_a_condition_that_only_the_population_has():
    rows = pd.DataFrame({"arm": ["a", "b"] * 30, "days": range(60), "died": [1, 1, 0] * 20})
    posterior = pb.fit(rows, {"days": ["arm"]}, censored={"days": {"died": 0}}).posterior(draws=50)
    census = pd.DataFrame({"arm": ["a", "b", "a"], "county": ["x", "x", "y"]})
    curves = posterior.survival(given={"county": "y"}, by="arm", population=census)
    assert (curves.condition, list(curves.curves)) == ("county = y", ["a"])
    expected = posterior.survival(given={"arm": "a"}).at([20])["mean"]
    np.testing.assert_allclose(curves.at([20])["mean"], expected)
