"""What a table's times say without being asked: its panel, its series, its trends and seasons."""

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes import lag
from pgmbayes.disclosure.cells import SmallCells
from pgmbayes.disclosure.posteriors import withheld


def countries(count=30, years=20):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(count), years)
    names = np.array([a + b for a in "abcdef" for b in "uvwxyz"])[who]
    y = 3 * rng.normal(size=count)[who] + rng.normal(size=len(who))
    return pd.DataFrame(
        {"country": names, "year": np.tile(range(2000, 2000 + years), count), "y": y}
    )


def monthly(length=96):
    dates, t = pd.date_range("2000-01-01", periods=length, freq="MS"), np.arange(length)
    mean = 50 + 0.5 * t + 8 * np.sin(2 * np.pi * t / 12)
    y = mean + np.random.default_rng(0).normal(size=length)
    return pd.DataFrame({"date": dates, "t": t, "month": dates.month, "y": y}), mean


def test_a_panel_without_time_counts_its_countries():
    table = countries()
    found = pb.fit(table, {"y": []}, transform=None).posterior().expectation("y")
    assert found.upper - found.lower > 3 * table.groupby("country")["y"].mean().sem()


@pytest.mark.parametrize("heading", ["year", "score"])
def test_a_category_is_no_panel_unless_it_has_one_row_at_each_time(heading):
    table = countries().rename(columns={"year": heading})
    if heading == "year":
        table["year"] = np.random.default_rng(0).permutation(table["year"])
    assert pb.fit(table, {"y": []}).record.design is None


def walks(count):
    table = countries(count, 100)
    return table.assign(y=np.random.default_rng(0).normal(size=len(table)).cumsum())


@pytest.mark.parametrize("count", [1, 4])
def test_a_few_series_without_time_count_stretches_of_time(count):
    def width(table, **options):
        found = pb.fit(table, {"y": []}, misfit=False, **options).posterior().expectation("y")
        return found.upper - found.lower

    shuffled = walks(count).sample(frac=1, random_state=0)
    assert width(shuffled) > 1.5 * width(shuffled, clusters=False)
    assert "follow each other in 'year'" in repr(pb.fit(shuffled, {"y": []}))
    table = countries(count, 100)
    assert pb.fit(table, {"y": []}).record.design is None
    cycle = table.assign(y=table.index % 3)
    assert pb.fit(cycle, {"year": []}, continuous=["year"]).record.design is None


def test_a_placebo_in_a_series_has_no_effect():
    rng, found = np.random.default_rng(0), {None: [], False: []}
    for _ in range(25):
        y = pd.Series(rng.normal(size=400)).ewm(alpha=0.1, adjust=False).mean()
        on = (rng.random(400) < 0.05).cumsum() % 2
        table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=400), "on": on, "y": y})
        for clusters, held in found.items():
            own = pb.effect(table, "y", "on", adjust=[], draws=400, clusters=clusters).difference
            held.append(own.lower < 0 < own.upper)
    assert sum(found[None]) >= 20 > sum(found[False])


def test_a_series_keeps_its_stretches_through_a_file_and_more_rows(tmp_path):
    table = walks(1)[["year", "y"]].assign(high=lambda own: own["y"] > own["y"].median())
    pb.fit(table[:60], [("high", "y")]).save(tmp_path / "a.pgmb", rows=True)
    model = pb.load(tmp_path / "a.pgmb")
    assert model.update(table[60:]).record.design.count == 20 > model.record.design.count
    with pytest.raises(pb.DataError, match="lack the column 'year'"):
        model.update(table[60:].drop(columns="year"))


@pytest.mark.parametrize("named", [False, True])
def test_a_forecast_carries_on_a_trend_and_a_season_that_have_no_arcs(named, tmp_path):
    table, mean = monthly()
    table["month"] = table["date"].dt.month_name() if named else table["month"]
    past = table[:84].drop(40)
    pb.fit(past, {"y": [lag("y"), "t", "month"]}, time="date").save(
        tmp_path / "m.pgmb", small_cells=True
    )
    found = pb.load(tmp_path / "m.pgmb").posterior(draws=200).forecast(past[-2:], "y", 12)
    assert abs(found["mean"].to_numpy() - mean[84:]).mean() < 1.5
    assert (found["upper"] - found["lower"]).mean() < 12


def test_a_trend_is_no_identifier_and_stops_when_new_rows_break_it():
    table = monthly()[0]
    model = pb.learn(table[:84], time="date")
    assert "t" in model.schema
    assert set(model.update(table[83:]).schema.timeline.clocks) == {"t", "month"}
    assert set(model.update(table[83:].assign(t=83)).schema.timeline.clocks) == {"month"}


def test_the_years_of_a_short_panel_go_on_beyond_those_seen():
    table = countries(30, 5).assign(since=lambda own: own["year"] - 2000)
    table = table.assign(y=table["y"] / 3 + 2 * table["since"], high=table["y"] > 0)
    dag = {"y": [lag("y"), "since"], "high": [lag("high")]}
    posterior = pb.fit(table, dag, time="year", clusters="country").posterior(draws=200)
    found = posterior.forecast(table, "y", 3)["mean"].groupby("step").mean()
    np.testing.assert_allclose(found - table["y"].mean(), [6, 8, 10], atol=1.5)


def test_a_series_does_not_count_twice_in_its_own_forecast():
    table = monthly(16)[0][["date", "y"]]
    posterior = pb.fit(table, {"y": [lag("y")]}, time="date", transform=None).posterior(draws=1000)
    whole, last = (posterior.forecast(rows, "y", 3) for rows in (table, table[-1:]))
    np.testing.assert_allclose(whole["upper"] - whole["lower"], last["upper"] - last["lower"], 0.04)


def test_the_fit_check_does_not_judge_the_spread_of_an_age():
    table = countries(30, 8).assign(age=lambda own: own["year"] - 1950 - own.index // 8)
    found = pb.check_fit(pb.learn(table, time="year", clusters="country").posterior(draws=100))
    assert "'age'" not in str(found)


@pytest.mark.parametrize("on_page", [False, True])
def test_one_persons_many_rows_are_still_too_few_to_hand_over(on_page):
    table = countries().assign(job=lambda own: np.where(own.index < 20, "chief", "staff"))
    table["y"] += 100 * (table["job"] == "chief")
    model = pb.fit(table, {"y": ["job", lag("y")]}, time="year", clusters="country", transform=None)
    kept = withheld(SmallCells(model.posterior(draws=50), on_page)).result.record
    assert kept.statistics["y"].count[0] == 0
    assert kept.baselines["y"].count.sum() == kept.statistics["y"].count[1]


def test_a_column_of_lists_is_no_time_whatever_its_heading():
    table = countries().drop(columns="year").assign(week=[1, *[[1]] * 599])
    assert pb.fit(table, {"y": []}).record.design is None


def test_a_regression_hands_over_nothing_that_one_person_taught_it():
    table = countries().assign(job=lambda own: np.where(own.index < 20, "chief", "staff"))
    table["y"] += 100 * (table["job"] == "chief")
    dag, families = {"y": ["job", lag("y")]}, {"y": pb.Linear()}
    model = pb.fit(table, dag, families=families, time="year", clusters="country")
    posterior, given = model.posterior(draws=100), {"job": "chief", lag("y"): 1}
    kept = withheld(SmallCells(posterior, on_page=False)).result
    assert kept.expectation("y", given).mean < posterior.expectation("y", given).mean / 3
