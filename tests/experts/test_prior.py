import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgmbayes as pb
from pgmbayes.cli import main
from tests.experts.networks import YES_NO, alarm

pytestmark = pytest.mark.filterwarnings("error::pgmbayes.errors.PgmBayesWarning")


def ends(estimate):
    return [estimate.lower, estimate.upper]


def test_with_no_rows_the_mean_is_the_network_and_the_interval_is_the_betas():
    network = alarm()
    posterior = network.as_prior(10).posterior(draws=20_000)
    for name, answer in network.marginals({"sound": "soft"}).items():
        ours = posterior.query(name, {"sound": "soft"}).table["probability"]
        np.testing.assert_allclose(ours, answer.table["probability"], atol=1e-12)
    fire = posterior.probability({"fire": "yes"})
    assert ends(fire) == pytest.approx(stats.beta(3, 7).interval(0.94), abs=0.01)


def test_cases_add_to_the_pseudo_counts_in_any_batches():
    model, cases = alarm().as_prior({"fire": 20}, default=5), alarm().simulate(30, 0)
    whole, parts = model.update(cases), model.update(cases[:9]).update(cases[9:])
    fires = (cases["fire"] == "yes").sum()
    assert whole.conjugate().query("fire")["yes"] == pytest.approx((6 + fires) / 50)
    pd.testing.assert_frame_equal(whole.conjugate().summary(), parts.conjugate().summary())


def test_confidence_by_row_is_matched_by_label():
    model = alarm().as_prior({"sound": {"no": 5, "yes": 100}}, default=1)
    np.testing.assert_allclose(model.prior.nodes["sound"].alpha, [[70, 30, 0], [0, 1, 4]])
    assert "'sound': each row is worth 5 to 100 cases" in repr(model)


@pytest.mark.parametrize(
    ("confidence", "message"),
    [
        (None, "probabilities of 'fire', 'fault', 'sound' are worth"),
        ({"fire": 3}, "of 'fault', 'sound' are worth"),
        ({"fier": 3}, "Did you mean 'fire'"),
        (0, "above 0"),
        ("10", "above 0"),
        (np.nan, "finite"),
        (np.inf, "pass 1e6"),
        ([1, 2], "one number"),
        ({"sound": {"yes": 1}}, "no number for either = 'no'"),
    ],
)
def test_bad_confidence_is_refused(confidence, message):
    with pytest.raises(pb.PgmBayesError, match=message):
        alarm().as_prior(confidence)


@pytest.mark.parametrize("stated", [(0.5, 0.2, 0.8), (0.02, 0.005, 0.06), (0.9, 0.899, 0.901)])
def test_a_guess_has_its_mean_and_the_width_of_its_range(stated):
    best, low, high = stated
    cases = pb.guess(*stated, prob=0.8).cases
    lower, upper = stats.beta(best * cases, (1 - best) * cases).interval(0.8)
    assert upper - lower == pytest.approx(high - low)


def test_a_range_that_no_beta_has_is_reported():
    with pytest.warns(pb.PgmBayesWarning, match="No Beta distribution has the mean 0.001"):
        pb.guess(0.001, 0.0005, 0.3)
    with pytest.raises(pb.DataError, match="low < best < high"):
        pb.guess(0.1, 0.3, 0.5)


def test_guesses_in_tables_say_what_their_rows_are_worth(tmp_path):
    sure, vague = pb.guess(0.9, 0.85, 0.94), pb.guess(0.3, 0.1, 0.6)
    tables = {
        "a": pd.Series({"no": 0.7, "yes": vague}),
        "b": {"no": {"no": 0.5, "yes": 0.5}, "yes": {"no": sure}},
    }
    network = pb.Network.from_tables(dict.fromkeys("ab", YES_NO), {"b": ["a"]}, tables)
    np.testing.assert_allclose(network.cpd("b"), [[0.1, 0.9], [0.5, 0.5]])
    network.write(tmp_path / "a.net")
    for own in (network, pb.read_network(tmp_path / "a.net")):
        nodes = own.as_prior(default=4).prior.nodes
        assert nodes["a"].alpha.sum() == pytest.approx(vague.cases)
        np.testing.assert_allclose(nodes["b"].alpha.sum(axis=1), [sure.cases, 4])
    with pytest.warns(pb.PgmBayesWarning, match="replaces the ranges .* 'a', 'b'"):
        assert network.as_prior(4).prior.nodes["a"].alpha.sum() == pytest.approx(4)


def test_a_noisy_node_keeps_its_few_parameters_and_their_ranges(tmp_path):
    effect = pb.guess(0.8, 0.6, 0.95)
    tables = {"a": [0.5, 0.5], "b": [0.5, 0.5], "y": pb.NoisyMax({"a": effect, "b": 0.4})}
    network = pb.Network.from_tables(dict.fromkeys("aby", YES_NO), {"y": ["a", "b"]}, tables)
    network.as_prior(default=5).save(tmp_path / "prior.pgmb")
    model = pb.load(tmp_path / "prior.pgmb")
    expected = [[0.8 * effect.cases, 0.2 * effect.cases], [2, 3], [0, 5]]
    np.testing.assert_allclose(model.prior.nodes["y"].alpha, expected)
    cases = pd.DataFrame({"a": "no", "b": "yes", "y": ["yes"] * 10})
    posterior = model.update(cases).posterior()
    found = posterior.probability({"y": "yes"}, {"a": "no", "b": "yes"})
    assert ends(found) == pytest.approx(stats.beta(12, 3).interval(0.94), abs=0.02)
    assert posterior.probability({"y": "yes"}, {"a": "no", "b": "no"}).upper == 0


def test_a_gaussian_node_is_worth_its_cases_in_any_units():
    tables = {"x": pb.LinearGaussian(1e5, 4), "y": pb.LinearGaussian([1, 2], 9)}
    model = pb.Network.from_tables({}, {"y": ["x"]}, tables).as_prior(10)
    mean = model.conjugate().mean()
    np.testing.assert_allclose(mean.cpd("y").table.iloc[0], [1, 2, 9], rtol=1e-5)
    summary = model.conjugate().summary()
    # Ten cases know a mean to sd / sqrt(10), and a slope to sd / (sd of x * sqrt(10)).
    assert summary["sd"].iloc[[0, 3]].tolist() == pytest.approx([2, 1.5] / np.sqrt(10), rel=0.03)
    taught = model.update(pd.DataFrame({"x": np.full(10, 1e5 + 2), "y": 2e5 + 5}))
    assert taught.conjugate().query("x").mean == pytest.approx(1e5 + 1, abs=1e-6)


@pytest.mark.filterwarnings("error:This answer takes the decision")
def test_a_diagram_keeps_its_decisions_and_its_layout(tmp_path):
    network = pb.Network.from_tables(
        {"rain": YES_NO, "go": ["walk", "bus"]}, {"joy": ["go", "rain"]}, {"rain": [0.5, 0.5]},
        decisions=["go"], utilities={"joy": [[-9, 2], [0, 0]]},
    )  # fmt: skip
    network.write(tmp_path / "go.xdsl")
    network = pb.read_network(tmp_path / "go.xdsl")
    model = network.as_prior({"rain": 2})
    assert model.posterior().decide().policy == {"go": "bus"}
    model.update(pd.DataFrame({"rain": ["no"] * 8})).save(tmp_path / "go.pgmb")
    posterior = pb.load(tmp_path / "go.pgmb").posterior()
    assert posterior.decide().expected_utility.mean == pytest.approx(-0.9 + 1.8)
    assert posterior.mean().diagram.positions == network.diagram.positions
    posterior.write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<span>go</span>" in page
    assert "<span>walk</span>" in page
    assert "as made at random" in page
    with pytest.raises(pb.StructureError, match="from as_prior"):
        model.arc_probabilities(over="dags")


def test_zeros_are_exact_in_every_draw_and_after_saving(tmp_path):
    alarm().as_prior(0.01).update(alarm().simulate(20, 0)).conjugate().save(tmp_path / "a.pgmb")
    posterior = pb.load(tmp_path / "a.pgmb")
    assert not posterior.probability({"sound": "off"}, {"fire": "yes"}).draws.any()
    assert posterior.summary().loc["P(sound=loud | either=no)"].tolist() == [0, 0, 0, 0]
    assert posterior.record.free_parameters == 4
    assert pb.check(posterior).passed
    with pytest.raises(pb.ImpossibleEvidence):
        posterior.query("fault", {"fire": "yes", "sound": "off"})


def test_a_stated_zero_serves_in_fit(tmp_path):
    prior = pb.Prior(nodes={"a": pb.Dirichlet({"x": 1, "y": 3, "z": 0})})
    options = {"prior": prior, "levels": {"a": ["x", "y", "z"]}}
    model = pb.fit(pd.DataFrame({"a": ["x", "y"]}), {"a": []}, **options)
    assert model.log_marginal_likelihood == pytest.approx(np.log(1 / 4 * 3 / 5))
    model.save(tmp_path / "a.pgmb", small_cells=True)
    with zipfile.ZipFile(tmp_path / "a.pgmb") as archive:
        assert json.loads(archive.read("model.json"))["version"] == 3
    with pytest.raises(pb.DataError, match="row 1: a = z"):
        pb.fit(pd.DataFrame({"a": ["x", "z"]}), {"a": []}, **options)
    (tmp_path / "a.csv").write_text("a\nx\nz\n")
    with pytest.raises(pb.DataError, match="pseudo-count is 0"):
        pb.fit(tmp_path / "a.csv", {"a": []}, stream=True, **options).conjugate().query("a")


def test_a_contradiction_is_reported_by_row_even_through_an_empty_cell():
    cases = pd.DataFrame(
        [["no", "no", "no", "off"], ["no", "no", "yes", "soft"], ["yes", "no", None, "off"]],
        ["first", "second", "third"],
        ["fire", "fault", "either", "sound"],
    )
    with pytest.raises(pb.DataError, match="rules out 2 of the rows") as caught:
        alarm().as_prior(10).update(cases)
    assert str(caught.value).splitlines()[1:3] == [
        "  row 'second': fire = no, fault = no, either = yes",
        "  row 'third': fire = yes, sound = off",
    ]


def test_derivatives_by_a_zero_are_those_of_finite_differences():
    def loud(step):
        network = alarm()
        tables = {name: np.array(network.cpd(name)) for name in network.schema}
        tables["either"][1, 1] = step, 1 - step
        states = {name: variable.states for name, variable in network.schema.items()}
        parents = {name: list(network.dag.pred[name]) for name in states}
        return pb.Network.from_tables(states, parents, tables).query("sound")["loud"]

    found = alarm().derivatives("sound", "loud")["derivative"]
    assert found["P(either=yes | fire=no, fault=no)"] == pytest.approx((loud(0.1) - loud(0)) / 0.1)
    assert np.isfinite(found).all()


def test_refitting_insurance_under_the_default_prior_covers_its_marginals(shared_data):
    network = pb.read_network(shared_data / "networks" / "insurance.bif")
    truth, covered = network.marginals(), []
    for seed in range(3):
        model = pb.fit(network.simulate(200, seed), network, misfit=False)
        for name, answer in model.conjugate(400).marginals().items():
            table = answer.table
            covered += list(truth[name].table["probability"].between(table.lower, table.upper))
    assert np.mean(covered) >= 0.88


def test_the_command_line_takes_a_network_as_a_prior(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    alarm().write("alarm.net")
    pd.DataFrame({"fire": ["yes"] * 10, "fault": "no"}).to_csv("cases.csv", index=False)
    assert main(["update", "alarm.net", "cases.csv"]) == 2
    assert "--confidence 10" in capsys.readouterr().err
    line = "update alarm.net cases.csv --confidence 10 --out taught --no-report"
    assert main(line.split()) == 0
    for asked, mean in (("alarm.net fire=yes --confidence 10", 0.3), ("taught fire=yes", 0.65)):
        capsys.readouterr()
        assert main(f"query {asked} --json".split()) == 0
        found = json.loads(capsys.readouterr().out)
        assert found["lower"] < found["mean"] == pytest.approx(mean)


def test_a_closed_form_posterior_draws_its_own_parameters():
    tables = {"a": [0.2, 0.8], "x": pb.LinearGaussian(10, 4)}
    posterior = pb.Network.from_tables({"a": YES_NO}, {}, tables).as_prior(100).conjugate()
    a, x = (posterior.parameters(name).draw(2000, np.random.default_rng(0)) for name in "ax")
    assert a.probabilities.mean(axis=0) == pytest.approx([0.2, 0.8], abs=0.005)
    assert [x.coefficients.mean(), x.variance.mean()] == pytest.approx([10, 4], abs=0.06)


def test_a_prior_that_cannot_be_scaled_is_not_passed_off_as_harmless():
    model = pb.analyze(pb.load_example("penguins")[["sex"]]).model
    with pytest.warns(pb.PgmBayesWarning, match="shifts of 0 show nothing"):
        pb.prior_sensitivity(model, "sex")


def test_the_fit_check_takes_past_decisions_as_they_were_made():
    states = dict.fromkeys(["sign", "act", "harm"], YES_NO)
    parents = {"act": ["sign"], "harm": ["act", "sign"], "loss": ["harm"]}
    tables = {"sign": [0.4, 0.6], "harm": [[[0.1, 0.9]] * 2, [[0.8, 0.2], [0.1, 0.9]]]}
    diagram = pb.Network.from_tables(
        states, parents, tables, decisions=["act"], utilities={"loss": [-1, 0]}
    )
    del parents["loss"]
    world = pb.Network.from_tables(states, parents, tables | {"act": [[0.9, 0.1], [0.05, 0.95]]})
    cases = world.simulate(300, 0)
    assert pb.check_fit(diagram.as_prior(10).update(cases).posterior()).passed
    cases["harm"] = cases["sign"]
    assert not pb.check_fit(diagram.as_prior(1e4).update(cases).posterior()).passed
