"""Each kind of model, clicked in Chromium and held against Python's answers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgmbayes as pb
from pgmbayes.explorer import formulas, members
from pgmbayes.families.cpd import Parametric
from pgmbayes.posterior.nodewise import NodewisePosterior
from tests.analysis.long_tables import customers
from tests.analysis.test_long_tables import shrink
from tests.dynamic.test_fitting import people
from tests.explorer.agreement import assert_close, assert_equal
from tests.families.regression.cases import table
from tests.families.small import FixedDispersion, Weibull
from tests.posterior.test_misfit import population
from tests.survival.trials import CENSORED, cohort

pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")

BIRDS = ["species", "sex", "flipper_length_mm", "body_mass_g"]


def test_a_closed_form_with_tables_and_gaussians(explore, penguins):
    posterior = pb.learn(penguins, "species").conjugate(draws=300)
    reader = explore(posterior)
    reader.click("sex", "male")
    reader.type("flipper_length_mm", 205)
    reader.type("bill_depth_mm", "17.5")
    given = {"sex": "male", "flipper_length_mm": 205, "bill_depth_mm": 17.5}
    assert_equal(reader, posterior, given)

    reader.type("body_mass_g", "> 4,500")
    reader.click("island", "Dream")
    reader.click("island", "Biscoe", modifiers=["Shift"])
    given |= {"body_mass_g": pb.above(4500), "island": ["Dream", "Biscoe"]}
    assert_equal(reader, posterior, given, names=["species", "bill_length_mm"])


@pytest.mark.parametrize("family", [pb.Hazards(), pb.Adaptive()])
def test_a_censored_duration_has_its_mean_within_the_follow_up(explore, family):
    options = {"censored": CENSORED, "families": {"days": family}, "misfit": False}
    model = pb.fit(cohort(400), {"days": ["age", "smoker"]}, **options)
    reader = explore(posterior := model.posterior(draws=100))
    reader.click("smoker", "yes")
    reader.type("age", 70)
    assert_close(reader, posterior, {"smoker": "yes", "age": 70})
    reader.type("days", "> 5000")
    assert "follow-up" in reader.card("days").locator("input").evaluate("e => e.validationMessage")


def test_the_comparison_rejects_other_draws(explore, clinic):
    model = clinic.as_prior(20)
    reader = explore(model.conjugate(draws=200, seed=1))
    assert_equal(reader, model.conjugate(draws=200, seed=1))
    with pytest.raises(AssertionError):
        assert_equal(reader, model.conjugate(draws=200, seed=2))


def test_two_ranges_are_simulated_and_say_so(explore, penguins):
    posterior = pb.learn(penguins[BIRDS], "species").conjugate(draws=100)
    reader = explore(posterior)
    reader.type("flipper_length_mm", "190 to 205")
    reader.type("body_mass_g", "< 4000")
    given = {"flipper_length_mm": pb.between(190, 205), "body_mass_g": pb.below(4000)}
    assert_close(reader, posterior, given)
    assert "Simulated with" in reader.text("#status")
    assert "Monte Carlo error: up to ±" in reader.text("#status")


def test_cpds_that_depend_on_each_other_weight_their_draws(explore, clinic):
    record = clinic.as_prior(4).record
    posterior = NodewisePosterior(record, 300, coupled=True)
    reader = explore(posterior)
    reader.click("cough", "yes")
    assert_equal(reader, posterior, {"cough": "yes"})


def test_an_average_over_structures(explore, penguins):
    rows = penguins.dropna().sample(25, random_state=0)
    average = pb.learn(rows, "species").average(forests=20, draws=400)
    assert len(average._members) > 2
    reader = explore(average, small_cells=True)
    reader.click("island", "Dream")
    reader.type("body_mass_g", 3900)
    # A hidden Gaussian is averaged over the few draws of each structure, not over fixed points.
    assert_equal(
        reader, average, {"island": "Dream", "body_mass_g": 3900}, names=BIRDS, of_spread=0.2
    )


def test_transformed_and_grouped_numbers(explore):
    rng = np.random.default_rng(0)
    group = rng.random(400) < 0.4
    rows = pd.DataFrame({"group": np.where(group, "b", "a")})
    rows["income"] = np.exp(rng.normal(3 + group, 0.9))
    rows["spent"] = np.where(rng.random(400) < 0.3 + 0.3 * group, 0, rng.gamma(2, 30, 400))
    arcs = [("group", "income"), ("group", "spent")]
    posterior = pb.fit(rows, arcs, transform="auto").conjugate(draws=200)
    assert posterior.schema["income"].transform
    assert posterior.schema["spent"].groups
    reader = explore(posterior)
    reader.type("spent", "> 45")
    assert_equal(reader, posterior, {"spent": pb.above(45)}, of_spread=0.05)
    reader.type("spent", "")
    reader.type("income", 60)
    assert_equal(reader, posterior, {"income": 60})


@pytest.fixture(scope="module")
def regressions():
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=300), rng.integers(3, size=300)
    signal = 0.6 * x + 0.4 * kind
    rows = pd.DataFrame({"x": 10 + 2 * x, "kind": np.array(list("abc"))[kind]})
    rows["choice"] = np.array(list("pqr"))[np.digitize(signal + rng.normal(size=300), [0, 1])]
    rows["grade"] = np.digitize(signal + rng.logistic(size=300), [-1, 0, 1])
    rows["visits"] = rng.poisson(np.exp(1 + signal / 2)) * (rng.random(300) < 0.8)
    rows["heavy"] = signal + rng.standard_t(5, 300)
    rows["cost"], rows["size"] = np.exp(signal / 2) * rng.gamma(4, size=(2, 300))
    families = {
        "choice": pb.Logistic(smooth=["x"], interactions=[("x", "kind")]),
        "grade": pb.Ordinal(asinh=["x"]),
        "visits": pb.Count(extra_zeros=True),
        "heavy": pb.Linear(errors="student"),
        "cost": pb.Linear(errors="gamma", log=True),
        "size": pb.Linear(log=True),
    }
    parents = {"x": [], "kind": [], **{name: ["x", "kind"] for name in families}}
    return pb.fit(rows, parents, families=families, continuous=["visits"]).posterior(draws=50)


def test_regressions_are_exact_given_their_numeric_parents(explore, regressions):
    reader = explore(regressions)
    reader.type("x", 11.5)
    assert_equal(reader, regressions, {"x": 11.5})
    given = {"x": 11.5, "visits": 0, "heavy": 2.5, "cost": 7, "size": 3}
    for name, value in given.items():
        reader.type(name, value)
    assert_equal(reader, regressions, given)
    reader.type("visits", 1.5)
    assert "visits is 1.5 cannot occur" in reader.text("#problem")


def test_random_intercepts_and_an_offset_are_exact(explore):
    families = {
        "kind": pb.Logistic(groups="region"),
        "hours": pb.Count(groups="region", offset="dose", extra_zeros="varying"),
    }
    dag = {"kind": ["region"], "hours": ["dose", "region"]}
    posterior = pb.fit(table(), dag, families=families, misfit=False).posterior(draws=50)
    reader = explore(posterior, small_cells=True)
    reader.type("dose", 11.5)
    reader.type("hours", 3)
    assert_equal(reader, posterior, {"dose": 11.5, "hours": 3})


def test_regressions_are_simulated_given_ranges(explore, regressions):
    reader = explore(regressions)
    for name, text in {"visits": ">= 3", "heavy": "0 to 2", "cost": "> 4", "size": "< 6"}.items():
        reader.type(name, text)
    given = {"visits": pb.at_least(3), "heavy": pb.between(0, 2)}
    given |= {"cost": pb.above(4), "size": pb.below(6)}
    assert_close(reader, regressions, given, names=["x", "kind"])
    assert "tabulated" not in reader.text("#status")


def test_an_analysis(explore, penguins):
    posterior = pb.analyze(penguins[[*BIRDS, "island"]], "species", draws=100)
    reader = explore(posterior)
    reader.click("sex", "female")
    reader.type("body_mass_g", "3500 to 4400")
    given = {"sex": "female", "body_mass_g": pb.at_least(3500) & pb.at_most(4400)}
    assert_close(reader, posterior, given)

    given = {"sex": "female", "body_mass_g": 3700, "flipper_length_mm": 197}
    reader.type("body_mass_g", 3700)
    reader.type("flipper_length_mm", 197)
    assert_equal(reader, posterior, given)


def long_tailed(size=1500):
    """Return counts of which most are zero and a few are in the hundreds."""
    rng = np.random.default_rng(0)
    ill = rng.random(size) < 0.3
    need = rng.lognormal(ill - 1.0, 1.5)
    counts = {"calls": rng.poisson(need), "visits": rng.poisson(2 * need**0.5 + 2 * ill)}
    return pd.DataFrame({"ill": np.where(ill, "yes", "no"), **counts})


def test_the_mean_of_a_long_tail_has_pythons_interval(explore):
    posterior = pb.analyze(long_tailed(), "visits", draws=200)
    reader = explore(posterior, small_cells=True)
    for text, given in {"": {}, "> 10": {"visits": pb.above(10)}}.items():
        reader.type("visits", text)
        assert_close(reader, posterior, given)
        own, true = reader.estimates()["calls"][0], posterior.expectation("calls", given)
        width = true.upper - true.lower
        assert own["upper"] - own["lower"] == pytest.approx(width, rel=0.25)
        assert own["endError"] < width / 6


def test_a_long_tail_has_the_interval_of_each_draws_own_answer(explore):
    """With few rows the draws' tails are far apart, and a lognormal's mean is known exactly."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=25), "cost": rng.lognormal(0, 1.3, 25)})
    rows["bill"] = np.log(rows["cost"]) + rng.normal(size=25)
    families = {"cost": pb.Linear(log=True), "bill": pb.Linear()}
    dag = {"x": [], "cost": [], "bill": ["cost"]}
    posterior = pb.fit(rows, dag, families=families, misfit=False).posterior(draws=200)
    reader = explore(posterior, small_cells=True)
    reader.type("bill", "> -1000")
    assert "Simulated" in reader.text("#status")
    own, true = reader.estimates()["cost"][0], posterior.expectation("cost")
    assert true.method != "simulation"
    ends = pytest.approx((true.lower, true.upper), abs=2 * own["endError"])
    assert (own["lower"], own["upper"]) == ends
    assert own["endError"] < (true.upper - true.lower) / 6


def test_evidence_that_too_few_particles_agree_with_is_refused_as_in_python(explore):
    tables = {"x": pb.LinearGaussian(0, 1), "y": pb.LinearGaussian([0, 1], 0.05)}
    tables["z"] = pb.LinearGaussian([0, 1], 1)
    network = pb.Network.from_tables({}, {"y": ["x"], "z": ["x"]}, tables)
    reader = explore(network)
    reader.type("z", "> -9")
    reader.type("y", "> 2")
    assert_close(reader, network, {"z": pb.above(-9), "y": pb.above(2)}, names=["x"])
    reader.type("y", "> 5.5")
    assert "Too few simulated cases" in reader.text("#problem")
    with pytest.raises(pb.ImpossibleEvidence, match="Too few simulated cases"):
        network.query("z", {"y": pb.above(5.5)}, engine="simulation")


def test_thinned_draws_of_an_imputed_analysis_are_pythons_own(explore, penguins, monkeypatch):
    posterior = pb.analyze(penguins[BIRDS].mask(np.eye(344, len(BIRDS), -5) > 0), draws=250)
    assert posterior.approximations["species"].details["imputations"] > 1
    monkeypatch.setattr(members, "USUAL_BYTES", 0)
    reader, kept = explore(posterior), members.kept_draws(posterior)
    given = {"sex": "female", "body_mass_g": 3700, "flipper_length_mm": 197}
    reader.click("sex", "female")
    reader.type("body_mass_g", 3700)
    reader.type("flipper_length_mm", 197)
    own = reader.estimates()["species"][0]
    draws = posterior.probability({"species": "Adelie"}, given).draws[kept]
    assert len(kept) == members.FEWEST_DRAWS
    assert (own["lower"], own["upper"]) == pytest.approx(np.quantile(draws, [0.03, 0.97]), rel=1e-4)


def test_an_analysis_whose_draws_were_not_rounded(explore, penguins, monkeypatch):
    monkeypatch.setattr("pgmbayes.fitting.imputing.rounded", lambda found, *_: found)
    posterior = pb.analyze(penguins[["species", "body_mass_g"]], draws=100)
    reader = explore(posterior)
    reader.type("body_mass_g", 3700)
    # The page keeps 16 bits of each of its coefficients.
    assert_equal(reader, posterior, {"body_mass_g": 3700}, rel=2e-4)


def test_an_analysis_with_a_trend_and_a_bounded_tail(explore):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"dose": rng.gamma(2, 3, 200), "kind": rng.choice(["a", "b"], 200)})
    rows["cost"] = (5 * rows.dose + 9 * (rows.kind == "b") + rng.random(200)).round(1)
    posterior = pb.analyze(rows, "cost", draws=100)
    assert posterior.record.families["cost"].form.trend
    reader = explore(posterior)
    assert_close(reader, posterior)
    reader.type("dose", 0.05)
    assert_equal(reader, posterior, {"dose": 0.05}, rel=2e-4)
    reader.type("cost", "> 0.7")
    assert_close(reader, posterior, {"dose": 0.05, "cost": pb.above(0.7)}, names=["kind"])


def test_an_analysis_of_a_long_table_with_a_hurdle(explore, monkeypatch, tmp_path):
    shrink(monkeypatch)
    customers(6000)[["region", "member", "pay"]].to_csv(tmp_path / "long.csv", index=False)
    posterior = pb.analyze(tmp_path / "long.csv", "pay", stream=True, draws=100)
    assert posterior.record.long
    assert posterior.record.families["pay"].form.loadings[0] == 0
    reader = explore(posterior, small_cells=True)
    assert_equal(reader, posterior, rel=2e-4)


def test_an_analysis_with_random_intercepts(explore):
    rng = np.random.default_rng(0)
    code, effect = rng.integers(90, size=900), rng.normal(size=90)
    rows = pd.DataFrame({"code": [f"c{k}" for k in code]})
    rows["kind"] = np.array(list("pqr"))[(code + (rng.random(900) < 0.1)) % 3]
    rows["score"] = effect[code] + rng.normal(size=900)
    posterior = pb.analyze(rows, "score", draws=60, clusters=False)
    reader = explore(posterior)
    reader.click("code", "c1")
    reader.type("score", 0.4)
    assert_equal(reader, posterior, {"code": "c1", "score": 0.4}, rel=2e-4)


@pytest.mark.parametrize("kind", ["clusters", "window", "unrolled"])
def test_clusters_and_time(explore, kind):
    rows, options = people(40, 5), {"clusters": "id", "draws": 100}
    if kind == "clusters":
        posterior, given = pb.analyze(rows.drop(columns="t"), "y", **options), {"x": True}
    else:
        posterior, given = pb.analyze(rows, "y", time="t", **options), {pb.lag("x"): True}
    if kind == "unrolled":
        dag = {"x": [pb.lag("x")], "y": [pb.lag("y"), "x"]}
        posterior = pb.fit(rows, dag, time="t", clusters="id").posterior(draws=100).unroll(3)
        given = {("x", 1): True}
    reader = explore(posterior, view="list", small_cells=True)
    reader.click(*given, True)
    assert_close(reader, posterior, given, names=[("y", 2)] if kind == "unrolled" else ["y"])


def test_a_noisy_or_with_too_many_causes_for_a_table(explore):
    causes = [f"cause {place}" for place in range(30)]
    effects = {name: 0.1 + place / 40 for place, name in enumerate(causes)}
    tables = {**{name: [0.96, 0.04] for name in causes}, "fever": pb.NoisyMax(effects, leak=0.02)}
    states = {name: ["no", "yes"] for name in tables}
    network = pb.Network.from_tables(states, {"fever": causes}, tables)
    for source in network, network.as_prior(30).posterior(draws=150):
        reader = explore(source)
        reader.click("fever", "yes")
        assert_equal(reader, source, {"fever": "yes"}, names=causes[::14])


def test_thinning_is_stated_with_its_error(explore, clinic, monkeypatch):
    monkeypatch.setattr(members, "USUAL_BYTES", 4 * 30 * 250)
    posterior = clinic.as_prior(50).conjugate(draws=1000)
    reader = explore(posterior)
    reader.click("cough", "yes")
    assert_close(reader, posterior, {"cough": "yes"})
    assert "Intervals from 250 of the 1,000 posterior draws. Monte Carlo" in reader.text("#status")


@dataclass(frozen=True)
class Wave(pb.Family):
    """A logistic distribution about a wave in the parent."""

    frequency: float = 1.0

    def parameters(self, parent_set):
        return [pb.Parameter("height")]

    def distribution(self, parent_set, values, parents):
        return stats.logistic(values["height"] * np.sin(self.frequency * parents["x"][:, None]))

    draw_prior = pymc_prior = pymc_distribution = None


def with_wave(frequency):
    tables = {"x": pb.LinearGaussian(0, 1), "y": pb.LinearGaussian([0, 1], 1)}
    network = pb.Network.from_tables({}, {"y": ["x"]}, tables)
    wave = Parametric(Wave(frequency), network.parent_sets["y"], {"height": np.array(1.5)})
    return pb.Network(network.schema, network.parent_sets, {**network.cpds, "y": wave})


def test_a_family_of_the_users_own_is_tabulated_or_refused(explore):
    network = with_wave(0.7)
    reader = explore(network)
    reader.type("y", 1.2)
    true = network.expectation("x", {"y": 1.2}).mean
    assert reader.estimates()["x"][0]["value"] == pytest.approx(true, abs=0.02)
    assert "A tabulated distribution errs by up to" in reader.text("#status")
    with pytest.raises(pb.TooLarge, match="cannot run Wave, the family of 'y'.*built-in family"):
        explore(with_wave(12))


@pytest.mark.parametrize(
    ("family", "node", "value"), [(Weibull(), "cost", 40), (FixedDispersion(), "visits", 0)]
)
def test_a_new_regression_is_tabulated_along_its_predictor(
    explore, monkeypatch, family, node, value
):
    monkeypatch.setattr(formulas, "FUNCTIONS", formulas.FUNCTIONS - {"betaln"})
    numbers = ["age", "dose", "height", "gain"]
    dag, families = (
        {node: [*numbers, "region"], "yes": [node]},
        {node: family, "yes": pb.Logistic()},
    )
    posterior = pb.fit(table(), dag, families=families, misfit=False).posterior(draws=200)
    reader = explore(posterior, small_cells=True)
    assert_close(reader, posterior, names=[node, "yes"])
    reader.type(node, value)
    assert_close(reader, posterior, {node: value}, names=["region", "dose"])
    reader.type(node, "> 6")
    assert_close(reader, posterior, {node: pb.above(6)}, names=["region", "dose", "yes"])


def test_a_new_regression_in_plain_numpy_is_exact(explore):
    families = {"visits": FixedDispersion()}
    model = pb.fit(table(), {"visits": ["region"]}, families=families, misfit=False)
    posterior = model.posterior(draws=50)
    reader = explore(posterior, small_cells=True)
    reader.type("visits", 4)
    assert_equal(reader, posterior, {"visits": 4})
    assert "tabulated" not in reader.text("#status")


def test_intervals_and_changes_include_the_misfit(explore):
    rows = population(2000)
    rows["spent"] = np.exp(rows["x"] / 3) * (rows["e"] == "yes")
    posterior = pb.learn(rows, "class").conjugate(draws=1000)
    reader = explore(posterior, small_cells=True)
    assert "allow for how far this network misses" in reader.text("#status")
    reader.click("c", "yes")
    assert_equal(reader, posterior, {"c": "yes"}, names=["a", "b", "d", "class"])
    reader.type("spent", "> 0.5")
    reader.press("Pin")
    reader.click("c", "no")
    given = {"c": "no", "spent": pb.above(0.5)}
    assert posterior.query("b", given).widening > 1.5
    assert_equal(reader, posterior, given, names=["a", "b", "d", "class"])
    assert_close(reader, posterior, given, names=["x"])
    change = reader.estimates()["b"][1]["change"]
    true = posterior.query("b", given).contrast(posterior.query("b", given | {"c": "yes"}))
    width = true.loc["yes", "difference_upper"] - true.loc["yes", "difference_lower"]
    assert change["upper"] - change["lower"] == pytest.approx(width, rel=0.15)
