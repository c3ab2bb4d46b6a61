"""Tables of answers, averages over a population, and arithmetic on estimates."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.inference import population

DAG = {"region": ["age"], "income": ["age", "region"], "vote": ["region", "age"], "age": []}


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    old = rng.random(900) < 0.7
    north = rng.random(900) < np.where(old, 0.3, 0.6)
    income = 30 + 10 * old + 6 * north + rng.normal(0, 5, 900)
    chance = 1 / (1 + np.exp(1 - 1.5 * old + north - (income - 40) / 8))
    return pd.DataFrame(
        {
            "age": np.where(old, "old", "young"),
            "region": np.where(north, "north", "south"),
            "income": income,
            "vote": np.where(rng.random(900) < chance, "yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def posterior(survey):
    return pb.fit(survey, DAG, transform=None, misfit=False).conjugate(draws=500)


@pytest.fixture
def census():
    return pd.DataFrame(
        {
            "age": ["old", "young", "old", "young"],
            "region": ["north", "north", "south", "south"],
            "n": [10, 50, 15, 25],
        }
    )


def by_hand(ask, census):
    shares = census["n"] / census["n"].sum()
    cells = census.drop(columns="n").to_dict("records")
    return sum(share * ask(cell) for share, cell in zip(shares, cells, strict=True))


def assert_same(found, expected):
    assert found.mean == pytest.approx(expected.mean, abs=1e-9)
    np.testing.assert_allclose(found.draws, expected.draws, atol=1e-9)


def test_each_subgroup_is_its_own_question(posterior):
    table = posterior.probability({"vote": "yes"}, by=["age", "region"], prob=0.8)
    assert list(table) == ["mean", "lower", "upper"]
    assert table.index.names == ["age", "region"]
    one = posterior.probability({"vote": "yes"}, {"age": "young", "region": "north"}, prob=0.8)
    assert table.loc["young", "north"].tolist() == [one.mean, one.lower, one.upper]
    means = posterior.expectation("income", {"age": "old"}, by="region")
    assert means["mean"].round().to_dict() == {"north": 46, "south": 40}


def test_a_number_is_split_by_the_ranges_that_are_listed(posterior):
    table = posterior.probability({"age": "old"}, by={"income": [pb.below(35), pb.at_least(35)]})
    assert list(table.index) == ["income < 35", "income >= 35"]
    assert table["mean"].iloc[0] < 0.5 < table["mean"].iloc[1]


@pytest.mark.parametrize(
    "by", ["income", {"income": [35, 45]}, {"income": [pb.below(35)]}, {"region": ["north"]}]
)
def test_by_makes_the_same_subgroups_for_an_answer_and_for_an_effect(posterior, survey, by):
    table = posterior.probability({"vote": "yes"}, by=by)
    labels = [f"region = {own}" if "region" in by else own for own in table.index]
    found = pb.effect(survey, {"vote": "yes"}, "age", adjust=[], by=by, draws=100)
    assert list(found.subgroups) == labels
    assert len(labels) == (3 if by in ("income", {"income": [35, 45]}) else 1)


def test_cuts_are_refused_for_states_and_needed_without_rows(posterior, tmp_path):
    with pytest.raises(pb.DataError, match="read as states"):
        posterior.probability({"vote": "yes"}, by={"region": [40, 60]})
    posterior.save(tmp_path / "model.pgmb")
    with pytest.raises(pb.DataError, match="Give its cuts"):
        pb.load(tmp_path / "model.pgmb").probability({"vote": "yes"}, by="income")


def test_a_school_is_listed_only_in_its_own_district(tmp_path):
    school = np.repeat(np.arange(6), 12)
    score = np.random.default_rng(0).normal(size=72)
    rows = pd.DataFrame({"school": school, "district": school // 3, "score": score})
    dag = {"score": ["school"], "district": []}
    fitted = pb.fit(rows, dag, discrete=["school"], clusters=False).posterior(draws=50)
    fitted.save(tmp_path / "model.pgmb")
    for own in (fitted, pb.load(tmp_path / "model.pgmb")):
        table = own.expectation("score", by=["district", "school"])
        assert list(table.index) == [(code // 3, code) for code in range(6)]
        assert list(own.expectation("score", {"district": 1}, by="school").index) == [3, 4, 5]


def test_impossible_subgroups_are_left_out():
    states = {"a": [0, 1], "b": [0, 1]}
    network = pb.Network.from_tables(states, {"b": ["a"]}, {"a": [1, 0], "b": [[0.3, 0.7]] * 2})
    assert network.expectation("b", by="a").to_dict() == {"mean": {0: 0.7}}


@pytest.mark.parametrize("columns", [["age", "region", "n"], ["region", "n"]])
@pytest.mark.parametrize("event", [{"vote": "yes"}, {"income": pb.above(40), "vote": "no"}, None])
def test_a_population_equals_the_loop_over_its_cells(posterior, census, columns, event):
    def ask(given=None, **more):
        if event is None:
            return posterior.expectation("income", given, **more)
        return posterior.probability(event, given, **more)

    exact = ask(population=census[columns], counts="n")
    assert_same(exact, by_hand(ask, census[columns]))
    assert exact.observed is None
    assert exact.method == "exact"
    simulated = ask(population=census[columns], counts="n", engine="simulation")
    assert abs(simulated.mean - exact.mean) < 4 * simulated.mcse + 0.1 * exact.draws.std()
    assert (simulated - exact).draws.std() < 0.3 * exact.draws.std()


def test_evidence_selects_rows_or_holds_in_all_of_them(posterior, census):
    def ask(given=None, **more):
        return posterior.probability({"vote": "yes"}, given, **more)

    north = census[census["region"] == "north"]
    assert_same(ask({"region": "north"}, population=census, counts="n"), by_hand(ask, north))
    ages = census[["age", "n"]]
    standardised = by_hand(ask, ages.assign(region="north"))
    assert_same(ask({"region": "north"}, population=ages, counts="n"), standardised)
    assert_same(ask(do={"region": "north"}, population=census, counts="n"), standardised)
    areas = ask(by="county", population=census.assign(county=list("aabb")), counts="n")
    assert areas["mean"]["a"] == pytest.approx(by_hand(ask, north).mean)
    gaps = census.assign(age=["old", None, "old", "young"])
    assert_same(ask(population=gaps, counts="n"), by_hand(ask, gaps))


def test_many_rows_keep_their_estimate_when_the_draws_take_only_some(survey, monkeypatch):
    posterior = pb.learn(survey, "vote", transform=None, misfit=False).conjugate(draws=300)
    whole = posterior.probability({"vote": "yes"}, population=survey)
    assert whole.mean == pytest.approx(posterior.predict_proba(survey)["yes"].mean())
    monkeypatch.setattr(population, "MOST_ROWS", 200)
    some = posterior.probability({"vote": "yes"}, population=survey)
    assert abs(some.mean - whole.mean) < 0.02 * whole.draws.std()
    assert (some - whole).draws.std() < 0.2 * whole.draws.std()


def test_an_analysis_is_post_stratified_through_the_columns_that_the_census_lacks(survey, census):
    posterior = pb.analyze(survey, "vote")
    found = posterior.probability({"vote": "yes"}, population=census, counts="n")
    expected = by_hand(lambda cell: posterior.probability({"vote": "yes"}, cell), census)
    assert abs(found.mean - expected.mean) < 4 * np.hypot(found.mcse, expected.mcse)
    assert found.draws.std() == pytest.approx(expected.draws.std(), rel=0.15)
    assert found.upper < posterior.probability({"vote": "yes"}).lower


def test_a_population_has_the_misfit_of_its_conditions(survey, census):
    posterior = pb.fit(survey, {"vote": [], "age": [], "region": []}).conjugate()
    found = posterior.probability({"vote": "yes"}, population=census, counts="n")
    shares = (survey["vote"] == "yes").groupby([survey["age"], survey["region"]]).mean()
    truth = by_hand(lambda cell: shares[cell["age"], cell["region"]], census)
    assert found.widening > 2
    assert found.lower < truth < found.upper


def test_a_population_that_could_be_misread_is_refused(posterior, census):
    event = {"vote": "yes"}
    with pytest.raises(pb.DataError, match="counts='n'"):
        posterior.probability(event, population=census)
    with pytest.raises(pb.DataError, match="no column 'count'"):
        posterior.probability(event, population=census, counts="count")
    with pytest.raises(pb.DataError, match="a part of the event"):
        posterior.probability(event | {"age": "old"}, population=census, counts="n")
    with pytest.raises(pb.DataError, match="fixes 'region'"):
        posterior.probability(event, do={"age": "old"}, population=census, counts="n")
    with pytest.raises(pb.ImpossibleEvidence, match="No row of the population"):
        posterior.probability(event, {"age": "old"}, population=census[1::2], counts="n")


def test_arithmetic_goes_draw_by_draw(posterior, survey):
    old, young = (posterior.probability({"vote": "yes"}, {"age": age}) for age in ("old", "young"))
    ratio = (old - young) / young
    assert ratio.mean == pytest.approx(old.mean / young.mean - 1)
    assert ratio.lower == pytest.approx(np.quantile(old.draws / young.draws - 1, 0.03))
    assert ratio.title.startswith("(P(vote = yes | age = old) - P(")
    assert (old - old).upper == 0
    assert (1 - old).lower == pytest.approx(1 - old.upper)
    assert (np.float64(2) * old).upper == (-2 * -old).upper == 2 * old.upper
    assert (pickle.loads(pickle.dumps(old)) - young).lower == (old - young).lower
    other = pb.fit(survey, DAG).conjugate(draws=500).probability({"vote": "yes"})
    with pytest.raises(pb.PgmBayesError, match="different posteriors"):
        old - other
    with pytest.raises(TypeError):
        old + "a"


def test_a_state_that_the_sample_lacks_is_as_uncertain_as_the_known_ones_differ():
    rng, town = np.random.default_rng(0), np.repeat(np.arange(20), 50)
    rows = pd.DataFrame({"town": [f"t{own}" for own in town], "y": town + rng.normal(size=1000)})
    model = pb.fit(rows, {"y": ["town"]}, transform=None, misfit=False, clusters=False)
    posterior, census = model.conjugate(), {"town": ["t3", "far", "farther"]}
    with pytest.warns(pb.PgmBayesWarning, match="new group"):
        one = posterior.expectation("y", {"town": "far"}, population=census)
    with pytest.warns(pb.PgmBayesWarning, match="new group"):
        table = posterior.expectation("y", by="town", population=census)
    assert "town = far" in one.title
    assert one.draws.std() == pytest.approx(town.std(), rel=0.2)
    assert list(table.index) == census["town"]
    assert table.loc["far"].tolist() == [one.mean, one.lower, one.upper]
