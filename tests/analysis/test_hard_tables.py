"""Tables on which a histogram, or a regression with few terms, gives a narrow and wrong answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import pgmbayes as pb

pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")


def holds(estimate, truth):
    return estimate.lower <= truth <= estimate.upper


@pytest.mark.parametrize("population", [stats.gamma(2), stats.gamma(9), stats.norm()])
def test_the_outer_hundredth_of_a_population_is_covered(population):
    events = pb.below(population.ppf(0.01)), pb.above(population.ppf(0.99))
    held = []
    for seed in range(25):
        found = pb.analyze(pd.DataFrame({"x": population.rvs(40, random_state=seed)}), draws=200)
        held.append([holds(found.probability({"x": event}), 0.01) for event in events])
    assert (np.mean(held, axis=0) >= 0.8).all()


RNG = np.random.default_rng(0)
UNSEEN = {
    "above a tied maximum": (RNG.normal(90, 10, 80).clip(max=100), pb.above(100)),
    "below a tied minimum": (RNG.integers(10, 60, 80).clip(min=18), pb.below(18)),
    "beside a point mass": (np.r_[np.zeros(40), RNG.normal(50, 5, 40)], pb.between(0, 30)),
    "between two point masses": (np.repeat([0, 1, 2, 4], 20), pb.between(2, 3)),
    "between two clusters": (RNG.normal(np.repeat([0, 100], 40)), pb.between(10, 90)),
    "an odd count": (np.repeat([0, 2, 4], 27), pb.between(0, 1)),
}


@pytest.mark.parametrize("case", UNSEEN)
def test_what_no_row_shows_is_rare_but_possible(case):
    values, event = UNSEEN[case]
    found = pb.analyze(pd.DataFrame({"x": values}), continuous=["x"], draws=1000)
    estimate = found.probability({"x": event})
    assert estimate.mean < 0.01
    assert 0.005 < estimate.upper < 0.05
    if values.min() == 0 or values.dtype.kind == "i":
        assert found.probability({"x": pb.below(0)}).upper == 0


@pytest.mark.parametrize("span", [119, 10_000])
def test_a_tight_line_keeps_its_own_noise_and_the_uncertainty_of_its_slope(span):
    x = np.linspace(0, span, 120)
    frame = pd.DataFrame({"x": x, "y": 2 * x + np.random.default_rng(1).normal(size=120)})
    found = pb.analyze(frame, "y", continuous=["x", "y"])
    line = stats.linregress(frame.x, frame.y)
    for at in span * np.array([0.1, 0.5, 0.9]):
        assert found.query("y", {"x": at}).sd == pytest.approx(1, abs=0.2)
        estimate = found.expectation("y", {"x": at})
        assert holds(estimate, line.intercept + line.slope * at)
        least = line.stderr * np.hypot(x.std(), at - x.mean())
        assert 0.9 < estimate.draws.std() / least < 2.2


def test_distant_groups_keep_their_own_spread_and_uncertainty():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(20), 25)
    frame = pd.DataFrame({"group": group.astype(str), "y": rng.normal(size=20)[group] * 100})
    found = pb.analyze(frame.assign(y=frame.y + rng.normal(size=500)), discrete=["group"])
    assert found.query("y", {"group": "3"}).sd == pytest.approx(1, abs=0.25)
    assert 0.18 < found.expectation("y", {"group": "3"}).draws.std() < 0.4


@pytest.mark.parametrize("decimals", [0, 2, 9])
def test_a_total_is_exact(decimals):
    frame = pd.DataFrame(np.random.default_rng(0).gamma(2, 30, (300, 3)), columns=["a", "b", "c"])
    frame = frame.round(decimals).assign(total=lambda rows: rows.sum(axis=1))
    found = pb.analyze(frame, "total", draws=100)
    near = pb.between(159.999, 160.001)
    assert found.probability({"total": near}, {"a": 10, "b": 50, "c": 100}).mean > 0.99
    assert found.expectation("a", {"total": 160, "b": 50, "c": 100}).mean == pytest.approx(10, 0.03)


def test_empty_cells_do_not_blur_a_total():
    frame = pd.DataFrame(np.random.default_rng(0).gamma(2, 30, (200, 2)), columns=["a", "b"])
    frame = frame.assign(total=frame.a + frame.b, a=frame.a.mask(frame.index % 5 == 0))
    found = pb.analyze(frame, "total", draws=40)
    assert found.probability({"total": pb.between(59.9, 60.1)}, {"a": 10, "b": 50}).mean > 0.98


@pytest.mark.parametrize("weights", [None, "w"])
def test_no_edge_or_knot_is_a_value_that_few_rows_have(weights):
    rng = np.random.default_rng(0)
    salary = np.r_[rng.lognormal(10.5, 0.5, 26).round(2), [30_000.5] * 4]
    frame = pd.DataFrame({"salary": salary, "bonus": (salary / 9 + rng.normal(0, 40, 30)).round(2)})
    frame["age"], frame["left"] = rng.permutation(45)[:30] + 20, rng.random(30) < 0.5
    frame = frame.assign(w=rng.uniform(1, 99, 30)) if weights else frame
    found = pb.analyze(frame, "left", draws=4, sampling_weights=weights)
    for name, family in found.record.families.items():
        form, shown = family.form, []
        if form.cells and not form.trend:
            shown += [(name, form.cells.edges), (name, form.cells.atoms)]
            assert form.cells.grid[0] == 0
        for terms in [form.terms, *([form.trend.terms] if form.trend else [])]:
            pairs = zip(found.record.parent_sets[name].parents, terms.bases, strict=True)
            shown += [(parent.name, basis.knots) for parent, basis in pairs]
        for column, numbers in shown:
            numbers = found.schema[column].decode(numbers)
            assert not (np.abs(numbers[:, None] - frame[column].to_numpy()) < 0.004).any()
            assert len(numbers) < 12


@pytest.mark.parametrize(
    ("states", "kind"), [(30, "discrete"), (84, "discrete"), (84, "continuous")]
)
def test_a_code_that_is_mostly_copied_is_predicted_for_every_code(states, kind):
    rng = np.random.default_rng(0)
    old = rng.integers(states, size=35 * states)
    new = np.where(rng.random(len(old)) < 0.9, old, rng.integers(states, size=len(old)))
    found = pb.analyze(pd.DataFrame({"old": old, "new": new}), **{kind: ["old", "new"]}, draws=200)
    estimates = [found.probability({"new": k}, {"old": k}) for k in range(0, states, 6)]
    assert np.mean([estimate.mean for estimate in estimates]) == pytest.approx(0.9, abs=0.04)
    assert np.mean([holds(estimate, 0.9) for estimate in estimates]) > 0.8


@pytest.mark.parametrize("spread", [0.5, 5])
def test_each_of_many_groups_has_its_own_partly_pooled_mean(spread):
    rng = np.random.default_rng(0)
    means, group = spread * rng.normal(size=150), rng.integers(150, size=1500)
    frame = pd.DataFrame({"school": group, "score": means[group] + rng.normal(size=1500)})
    found = pb.analyze(frame, discrete=["school"], draws=200)
    smallest = frame.groupby("school").score.agg(["size", "mean"]).nsmallest(80, "size")
    estimates = [found.expectation("score", {"school": school}) for school in smallest.index]
    truths = means[smallest.index]
    assert np.mean(list(map(holds, estimates, truths))) > 0.87
    errors = np.array([estimate.mean for estimate in estimates]) - truths
    assert errors.std() < (0.9 if spread < 1 else 1.15) * (smallest["mean"] - truths).std()
    assert found.expectation("score").draws.std() == pytest.approx(frame.score.sem(), rel=0.2)


@pytest.mark.parametrize("groups", [30, 120])
def test_one_group_that_is_unlike_the_rest_is_not_pulled_in(groups):
    school = np.repeat(np.arange(groups), 30)
    boy = (np.random.default_rng(0).random(len(school)) < 0.5) | (school == 7)
    found = pb.analyze(pd.DataFrame({"school": school, "boy": boy}), "boy", discrete=["school"])
    assert found.probability({"boy": True}, {"school": 7}).upper > 0.97


def test_a_target_with_many_states_has_a_probability_for_each_rare_one():
    rng = np.random.default_rng(0)
    town = rng.choice(100, 2500, p=np.repeat([2, 1], 50) / 150)
    frame = pd.DataFrame({"town": town, "coast": (town % 2 == 0) ^ (rng.random(2500) < 0.05)})
    found = pb.analyze(frame, "town", discrete=["town"], draws=100).query("town", {"coast": True})
    assert (
        sum(found[k] for k in range(51, 100, 2))
        < 0.1
        < 0.25
        < sum(found[k] for k in range(50, 100, 2))
    )


@pytest.mark.parametrize("size", [3, 5, 8, 12])
def test_a_mean_of_a_handful_of_values_is_covered(size):
    samples = np.random.default_rng(0).normal(size=(40, size))
    found = (pb.analyze(pd.DataFrame({"x": x}), draws=200).expectation("x") for x in samples)
    assert np.mean([holds(estimate, 0) for estimate in found]) >= 0.8


def test_a_number_that_is_a_code_is_named_and_fails_the_fit_check():
    rng = np.random.default_rng(0)
    shop, effect = rng.integers(84, size=2500), rng.normal(size=84)
    frame = pd.DataFrame({"shop": shop, "sales": 2 * effect[shop] + rng.normal(size=2500)})
    with pytest.warns(pb.PgmBayesWarning, match=r"discrete=\['shop'\]"):
        smoothed = pb.analyze(frame, "sales", clusters=False, draws=40)
    assert pb.check_fit(smoothed).verdicts["subgroups"] == "failed"
    assert pb.check_fit(pb.analyze(frame, "sales", discrete=["shop"], draws=40)).passed


def test_intervals_hold_where_every_subgroup_has_a_quirk_that_no_term_finds():
    # Without the widening for what the regressions miss, 82% of these intervals hold.
    held, shape = [], (3, 3, 3, 3)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        mains = np.tensordot(rng.normal(0, 0.5, 4), np.indices(shape) - 1, 1)
        chance = expit(mains + rng.normal(0, 0.25, shape))
        codes = rng.integers(3, size=(3000, 4))
        frame = pd.DataFrame(codes, columns=list("abcd"))
        found = pb.analyze(frame.assign(y=rng.random(3000) < chance[*codes.T]), "y", draws=200)
        for row in codes[:20]:
            states = row[: rng.integers(2, 5)]
            estimate = found.probability({"y": True}, dict(zip("abcd", states, strict=False)))
            held.append(holds(estimate, chance[*states].mean()))
    assert 0.88 < np.mean(held) < 0.98


def test_a_small_count_may_exceed_its_largest_value():
    held = []
    for seed in range(25):
        visits = np.random.default_rng(seed).poisson(1.5, 100)
        found = pb.analyze(pd.DataFrame({"visits": visits}), draws=400)
        estimate = found.probability({"visits": pb.above(visits.max())})
        held.append(holds(estimate, stats.poisson(1.5).sf(visits.max())))
    assert np.mean(held) >= 0.8
    assert found.probability({"visits": pb.below(0)}).upper == 0
    declared = pb.analyze(pd.DataFrame({"visits": pd.Categorical(visits)}), draws=4)
    assert declared.schema["visits"].states[-1] == visits.max()


@pytest.mark.parametrize("how", ["update", "data"])
def test_new_rows_below_the_old_minimum_get_cells_of_their_own(how):
    rng = np.random.default_rng(0)
    old = pd.DataFrame({"x": 5 + rng.gamma(2, size=200)})
    new = pd.DataFrame({"x": np.r_[5 + rng.gamma(2, size=168), rng.normal(-3, 0.5, 32)]})
    model = pb.analyze(old, draws=4).model
    both = pd.concat([old, new])
    found = model.update(new).posterior() if how == "update" else model.posterior(data=both)
    for bound in (old.x.min(), 0, -3):
        share = (both.x < bound).mean()
        assert found.probability({"x": pb.below(bound)}).mean == pytest.approx(share, abs=0.015)


def test_a_range_beyond_the_states_that_the_rows_gave_is_refused():
    frame = pd.DataFrame({"rooms": np.arange(100) % 4 + 1})
    with pytest.raises(pb.DataError, match=r"continuous=\['rooms'\]"):
        pb.analyze(frame, draws=4).probability({"rooms": pb.above(4)})
    assert pb.analyze(frame, continuous=["rooms"]).probability({"rooms": pb.above(4)}).upper > 0.005
    stated = pb.analyze(frame, draws=4, levels={"rooms": [1, 2, 3, 4]})
    assert stated.probability({"rooms": pb.above(4)}).upper == 0


def test_the_model_of_an_analysis_imputes_its_empty_cells_without_nuts():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=150), "b": rng.normal(size=150)})
    frame["total"] = frame.a + frame.b
    holed = frame.assign(a=frame.a.mask((frame.total > 0) & (rng.random(150) < 0.5)))
    found = pb.analyze(holed, "total", draws=10).model.posterior(draws=100)
    assert {own.method for own in found.approximations.values()} <= {
        "multiple imputation",
        "expectation propagation",
    }
    assert holds(found.expectation("a"), frame.a.mean())
    assert found.probability({"total": pb.between(0.99, 1.01)}, {"a": 0.5, "b": 0.5}).mean > 0.97


@pytest.fixture(scope="module")
def diamonds(shared_data):
    """Analyses of two samples, of which the second has one stone of 5 carats."""
    rows = pd.read_csv(shared_data / "populations" / "diamonds.csv.gz")
    picks = (np.random.default_rng([300, seed]).integers(len(rows), size=300) for seed in (0, 1))
    return [pb.analyze(rows.take(own).reset_index(drop=True)) for own in picks]


@pytest.mark.parametrize("given", [{"depth": pb.above(70)}, {"price": 40_000}, {"table": 90}])
def test_evidence_far_in_a_tail_does_not_carry_the_interval_from_its_estimate(diamonds, given):
    estimate = diamonds[0].expectation("y", given)
    assert 0.2 < np.mean(estimate.draws < estimate.mean) < 0.8


def test_a_rare_event_far_in_a_tail_has_draws_about_its_estimate(diamonds):
    estimate = diamonds[0].probability({"price": pb.below(450)}, {"depth": 75})
    assert estimate.draws.mean() == pytest.approx(estimate.mean, rel=0.25)


def test_one_huge_stone_does_not_upset_a_trend(diamonds):
    assert holds(diamonds[1].expectation("table", {"carat": pb.above(1)}), 57.85)
    assert diamonds[1].probability({"z": pb.below(1)}).mean < 0.001


def test_an_answer_that_rests_on_a_few_particles_is_refused():
    tables = {"level": pb.LinearGaussian([0], 1), "reading": pb.LinearGaussian([0, 1], 1e-4)}
    network = pb.Network.from_tables({}, {"reading": ["level"]}, tables)
    with pytest.raises(pb.ImpossibleEvidence, match="too unlikely to simulate"):
        network.expectation("level", {"reading": 6.0}, engine="simulation")


def test_a_simulated_state_that_no_row_has_keeps_its_interval():
    """Its chance varies over orders of magnitude, so it is far from linear in the draws."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(600, 5)).cumsum(axis=1)
    rows = pd.DataFrame(numbers).add_prefix("x").assign(stays=rng.poisson(0.5, 600).clip(0, 3))
    posterior = pb.analyze(rows, "x4", require=[("stays", "x0")])
    exact = posterior.probability({"stays": 4})
    simulated = posterior.probability({"stays": 4}, {"x4": pb.above(-20)})
    assert (exact.method, simulated.method) == ("exact", "simulation")
    assert simulated.upper == pytest.approx(exact.upper, rel=0.3)


def test_a_few_zeros_do_not_drag_down_a_small_group_of_large_amounts():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"town": rng.choice(list("abcd"), 20_000)})
    rows.loc[:39, "town"] = "rich"
    rich = rows.town == "rich"
    amounts = np.exp(3 + 4.5 * rich + 0.8 * rng.standard_normal(len(rows)))
    rows["pay"] = (amounts * (rows.index % 10 > 0)).round(2)
    posterior, own = pb.analyze(rows, draws=200), rows.pay[rich]
    assert holds(posterior.expectation("pay", {"town": "rich"}), own.mean())
    large = posterior.probability({"pay": pb.above(600)}, {"town": "rich"})
    assert holds(large, (own > 600).mean())


def test_a_rare_outcome_with_many_terms_keeps_its_count():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(15_000, 4)), columns=list("abcd"))
    rows["ill"] = rng.random(len(rows)) < 0.003 * np.exp(rows.a)
    expected = pb.analyze(rows, "ill", draws=200).predict_proba(rows).iloc[:, 1].sum()
    assert expected == pytest.approx(rows.ill.sum(), rel=0.04)
