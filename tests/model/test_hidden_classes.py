import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pgmbayes as pb
from pgmbayes.cli import main
from pgmbayes.fitting import modes
from pgmbayes.fitting.gaps import observed_data
from pgmbayes.fitting.modes import relabelled
from pgmbayes.fitting.packed.circuit import Completer
from pgmbayes.posterior.inference_data import container, groups_of

pytestmark = pytest.mark.filterwarnings("error::pgmbayes.errors.PgmBayesWarning")

PATTERN = np.array([[1] * 8, [0] * 8, [1] * 4 + [0] * 4])


def answers(size=600, seed=0):
    """Return eight answers of each person, and the class: a half, 30% and 20% of them."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(3, size, p=[0.5, 0.3, 0.2])
    agrees = rng.random((size, 8)) < np.where(PATTERN, 0.87, 0.13)[kinds]
    return pd.DataFrame(np.where(agrees, "yes", "no")).add_prefix("q"), kinds


def classes_of(rows, states, **keywords):
    return pb.fit(rows, {name: ["h"] for name in rows}, hidden={"h": states}, **keywords)


@pytest.fixture(scope="module")
def model():
    return classes_of(answers()[0], range(1, 6))


@pytest.fixture(scope="module")
def posterior(model):
    return model.posterior()


@pytest.fixture(scope="module")
def mixed():
    """Two classes with a regression inside each, a category, and empty cells."""
    rng = np.random.default_rng(1)
    kinds = rng.random(400) < 0.35
    x = rng.normal(4 * kinds, 1)
    rows = pd.DataFrame({"x": x, "y": rng.normal(x - 8 * kinds, 0.5), "z": rng.normal(3 * kinds)})
    rows["flag"] = np.where(rng.random(400) < 0.2 + 0.6 * kinds, "yes", "no")
    return pb.learn(rows.mask(rng.random(rows.shape) < 0.1), hidden={"h": range(1, 4)}), kinds


def test_the_number_of_states_is_chosen_and_the_comparison_shown(model):
    table = model.hidden.comparison
    assert model.hidden.states == {"h": 3} == {"h": table["probability"].idxmax()}
    assert list(table["parameters"]) == [8, 17, 26, 35, 44]
    assert "log_marginal_likelihood" in repr(model)
    assert model.log_marginal_likelihood == table.loc[3, "log_marginal_likelihood"]
    exact = pb.fit(answers()[0], {f"q{i}": [] for i in range(8)}, prior=pb.Prior(alpha=1))
    one = classes_of(answers()[0], 1, prior=pb.Prior(alpha=1))
    assert one.log_marginal_likelihood == pytest.approx(exact.log_marginal_likelihood)


def test_classes_that_are_alike_do_not_count_as_further_modes():
    noise = pd.DataFrame(np.random.default_rng(0).choice(list("xyz"), (10, 5))).add_prefix("q")
    assert classes_of(noise, [1, 12]).hidden.states == {"h": 1}


def test_the_users_own_chains_are_aligned(model, posterior):
    draws = groups_of(posterior.idata)["posterior"]
    switched = draws.where(draws["chain"] < 2, draws.roll(h=1))
    found = model.posterior_from(container({"posterior": switched}))
    np.testing.assert_allclose(found.idata.posterior["p_h"], draws["p_h"])


def test_pymc_models_that_need_the_hidden_node_are_refused(model):
    with pytest.raises(pb.PgmBayesError, match="sum over the hidden 'h'"):
        model.to_pymc(without="h")
    with pytest.raises(pb.DataError, match="Leave out observed=True"):
        model.to_pymc(observed=True)


def test_a_number_as_the_parent_of_a_hidden_node_gets_advice_that_works():
    rows = answers(100)[0].iloc[:, :4].assign(x=np.random.default_rng(0).normal(size=100))
    dag = {name: ["h"] for name in rows if name != "x"} | {"h": ["x"]}
    with pytest.raises(pb.PgmBayesError, match="Reverse the arc, or pass bins"):
        pb.fit(rows, dag, hidden={"h": 2})
    assert pb.fit(rows, dag, hidden={"h": 2}, bins={"x": 5}).dag.has_edge("x", "h")


def test_more_draws_lengthen_a_run_that_has_not_mixed(model, monkeypatch):
    sweeps, run = [], modes.Augmenter.run
    monkeypatch.setattr(modes.Augmenter, "run", lambda *a: sweeps.append(a[2]) or run(*a))
    monkeypatch.setattr(modes, "least_effective_size", lambda values: 0)
    for name, value in {"FIRST_SWEEPS": 100, "MOST_SWEEPS": 100, "USUAL_DRAWS": 400}.items():
        monkeypatch.setattr(modes, name, value)
    model.posterior(draws=400)
    usual = sum(sweeps)
    model.posterior(draws=1600)
    assert sum(sweeps) - usual > 3 * usual


def test_a_small_tables_answer_is_that_of_all_its_completions():
    rows, size = answers(12)[0].iloc[:, :4], 12
    model = classes_of(rows, 2, prior=pb.Prior(alpha=1))
    second = (np.arange(2**size)[:, None] >> np.arange(size)) & 1
    yes, logs, both = (rows == "yes").to_numpy(), 0, 0
    for inside in (second, 1 - second):
        count, said = inside.sum(axis=1, keepdims=True), inside @ yes
        logs += special.betaln(1 + said, 1 + count - said).sum(1) + special.gammaln(1 + count[:, 0])
        both += (1 + count[:, 0]) / (2 + size) * ((1 + said) / (2 + count))[:, :2].prod(axis=1)
    found = model.posterior().probability({"q0": "yes", "q1": "yes"})
    assert found.mean == pytest.approx(special.softmax(logs) @ both, abs=0.01)
    # The approximation to the marginal likelihood is a lower bound.
    exact = special.logsumexp(logs) - special.gammaln(2 + size)
    assert exact - 3 < model.log_marginal_likelihood < exact


def test_rows_get_their_classes_with_intervals(posterior):
    rows, kinds = answers()
    found = posterior.predict(rows, "h")
    assert (found["state"] == kinds).mean() > 0.9
    assert (found["lower"] <= found["upper"]).all()
    unsure = posterior.predict({"q0": ["yes"], "q7": ["no"]}, "h").iloc[0]
    assert unsure["lower"] + 0.03 < unsure["probability"] < unsure["upper"] - 0.03
    shares = posterior.predict_proba(rows, variable="h").mean()
    assert list(shares) == pytest.approx(list(posterior.query("h").table["probability"]), abs=0.003)
    row = rows.loc[found["probability"].idxmin()]
    draws = posterior.query("h", row).draws
    assert found["probability"].min() == pytest.approx(draws.mean().max())
    shares, true = posterior.query("h").table, np.bincount(kinds) / len(kinds)
    assert ((shares["lower"] < true) & (true < shares["upper"])).all()


def test_arviz_diagnoses_the_chains_and_picks_three_classes(posterior):
    import arviz as az

    assert float(az.rhat(posterior.idata)["p_h"].max()) < 1.02
    fits = {str(k): classes_of(answers()[0], k).posterior(draws=400) for k in (2, 3, 4)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ranked = az.compare({k: pb.with_log_likelihood(own) for k, own in fits.items()})
    assert ranked.index[0] == "3"


def test_the_check_passes_and_rejects_draws_that_are_too_narrow(posterior):
    assert pb.check(posterior).verdicts["closed form"] == "passed"
    assert pb.check(posterior).passed
    logs = posterior.values["h"]["log_p"]
    narrow = special.log_softmax((logs + logs.mean(axis=(0, 1))) / 2, axis=-1)
    wrong = replace(posterior, values={**posterior.values, "h": {"log_p": narrow}})
    assert pb.check(wrong).failed_nodes == ["h"]


def test_labels_are_aligned_beyond_six_states():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(10 * rng.integers(8, size=400))})
    posterior = classes_of(rows, 8, transform=None).posterior(draws=400)
    means = posterior.summary().filter(like="mean(x", axis=0)["mean"]
    np.testing.assert_allclose(np.sort(means), 10 * np.arange(8), atol=0.6)
    order = rng.permuted(np.tile(np.arange(8), (4, 100, 1)), axis=-1)
    place = (*np.indices((4, 100, 1))[:2], order)
    mixed = {n: {key: a[place] for key, a in own.items()} for n, own in posterior.values.items()}
    record = posterior.record
    found = relabelled(record, observed_data(record, "marginalize"), mixed, 0)[0]
    np.testing.assert_array_equal(found["x"]["coef"], posterior.values["x"]["coef"])


def test_two_modes_that_fit_equally_are_both_reported_and_both_drawn():
    # Four equal groups, which two classes can divide by the first four answers or by the last.
    rng = np.random.default_rng(0)
    half = rng.random((200, 8)) < np.where(rng.integers(2, size=(200, 2)), 0.95, 0.05).repeat(4, 1)
    rows = pd.DataFrame(np.vstack([half, np.roll(half, 4, axis=1)])).add_prefix("q")
    model = classes_of(rows, 2)
    assert list(model.hidden.modes["share"][:2]) == pytest.approx([0.5, 0.5], abs=0.02)
    assert "2 fit about as well" in repr(model)
    chances = model.posterior().idata.posterior["p_q0"].values[..., 0]
    assert (np.ptp(chances, axis=-1) > 0.5).mean() == pytest.approx(0.5, abs=0.05)


def test_an_abn_is_learned_with_its_class_hidden(mixed):
    model, kinds = mixed
    assert (model.target, model.hidden.states) == ("h", {"h": 2})
    assert [{*arc} for arc in model.dag.edges if "h" not in arc] == [{"x", "y"}]
    posterior = model.posterior(draws=1000)
    assert (posterior.predict(model.record.rows.to_frame())["state"] == kinds).mean() > 0.97
    assert model.candidate_arcs()["chosen"].sum() == 1
    assert pb.check_fit(posterior).verdicts["prediction"] == "passed"


def test_the_form_that_starts_nuts_at_a_mode_has_the_same_likelihood(mixed):
    record = mixed[0].record
    plain = observed_data(record, "marginalize")
    centred = modes.centred_on(record, plain, modes._indexed(mixed[0].hidden.centres, [0]))
    rng = np.random.default_rng(0)
    values = {
        n: record.families[n].draw_prior(own, 3, rng) for n, own in record.parent_sets.items()
    }

    def log_likelihood(observed):
        completer = Completer(observed.gaps)
        logs = [completer.circuit(theta)[0] for theta in completer.theta(values)]
        return logs + sum(modes._log_likelihood(observed.statistics[n], values[n]) for n in values)

    np.testing.assert_allclose(log_likelihood(centred), log_likelihood(plain), rtol=1e-9)


def test_nuts_agrees_with_data_augmentation(model):
    assert pb.check(model.sample(500, seed=1)).passed


def test_skew_is_not_taken_for_classes_nor_classes_for_skew():
    rng = np.random.default_rng(0)
    skewed = classes_of(pd.DataFrame({"x": rng.lognormal(size=300)}), range(1, 4))
    assert (skewed.hidden.states["h"], skewed.schema["x"].curved) == (1, True)
    two = classes_of(pd.DataFrame({"x": np.r_[rng.normal(6, 2, 400), rng.normal(40, 3, 60)]}), 2)
    assert [variable.curved for variable in two.schema.continuous] == [False]


def test_a_tight_class_keeps_its_own_variance():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": np.r_[rng.normal(0, 0.05, 200), rng.normal(20, 5, 100)]})
    found = classes_of(rows, 2, transform=None).posterior(draws=400).summary()
    assert found.loc["variance(x | h=0)", "mean"] == pytest.approx(0.05**2, rel=0.25)


def test_a_prior_names_the_states():
    prior = pb.Prior(nodes={"h": pb.Dirichlet({"some": 20, "all": 50, "none": 30})})
    posterior = classes_of(answers()[0], ["some", "all", "none"], prior=prior).posterior(draws=400)
    assert posterior.query("q7", {"h": "all"})["yes"] > 0.8


def test_update_keeps_the_names_and_a_file_keeps_the_findings(model, posterior, tmp_path):
    rows, kinds = answers(900, 1)
    model.save(tmp_path / "a.pgmb", rows=True)
    more = pb.load(tmp_path / "a.pgmb").update(rows[kinds > 0]).posterior(draws=400)
    assert more.query("h")[0] < more.query("h")[1]
    assert more.query("q7", {"h": 0})["yes"] > 0.8
    posterior.save(tmp_path / "b.pgmb")
    loaded = pb.load(tmp_path / "b.pgmb")
    pd.testing.assert_frame_equal(loaded.model.hidden.comparison, model.hidden.comparison)
    pd.testing.assert_frame_equal(loaded.query("h").table, posterior.query("h").table)
    with pytest.raises(pb.DataError, match="needs the rows"):
        loaded.model.update(rows)
    with pytest.raises(pb.DataError, match="'h' is hidden"):
        model.update(rows.assign(h=kinds))


def test_a_file_does_not_give_back_a_row_that_is_a_class_of_its_own(tmp_path):
    rows = pd.DataFrame({"pay": np.append(np.random.default_rng(0).normal(50, 5, 200), 987.0)})
    with pytest.warns(pb.PgmBayesWarning, match="stand far from the rest"):
        posterior = classes_of(rows, 2, transform=None).posterior(draws=400)
    assert posterior.summary()["mean"]["mean(pay | h=1)"] > 800
    with pytest.warns(pb.PgmBayesWarning, match="one or two rows"):
        posterior.save(tmp_path / "a.pgmb")
    with pytest.warns(pb.PgmBayesWarning, match="To protect individuals"):
        loaded = pb.load(tmp_path / "a.pgmb")
    assert not loaded.model.hidden.centres
    assert loaded.summary()["mean"]["mean(pay | h=1)"] < 100


def test_the_command_line_and_the_report(tmp_path, capsys):
    answers(300)[0].iloc[:, 1:7].to_csv(table := tmp_path / "a.csv", index=False)
    assert main(["fit", str(table), "--hidden", "h=2..4", "--out", str(tmp_path), "--json"]) == 0
    assert [row["h"] for row in json.loads(capsys.readouterr().out)["hidden"]["comparison"]] == [
        2,
        3,
        4,
    ]
    page = (tmp_path / "report.html").read_text()
    assert "chosen by marginal likelihood" in page
    assert "left out here" not in page


def test_doubtful_classes_come_with_a_warning():
    rows = answers()[0]
    with pytest.warns(pb.PgmBayesWarning, match="2 states, the most that were tried"):
        classes_of(rows, [1, 2])
    with pytest.warns(pb.PgmBayesWarning, match="not identified"):
        classes_of(rows.iloc[:, :2], 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: classes_of(d, 0), "a number of states from 1"),
        (lambda d: classes_of(d, 2.5), "a number of states from 1"),
        (lambda d: pb.learn(d, hidden="h"), "Write it as hidden="),
        (lambda d: pb.learn(d, hidden={"q0": 2}), "is a column of the table"),
        (lambda d: pb.learn(d, hidden={"h": 2, "g": 2}), "one hidden node"),
        (lambda d: pb.learn(d, hidden={"h": 2}, method="pc"), "no score"),
        (lambda d: pb.fit(d, [("q0", "h")], hidden={"h": 2}), "parent of no node"),
        (lambda d: pb.fit(d, [("h", "q0")]), "pass hidden="),
        (lambda d: classes_of(d, 2, families={"q0": pb.Logistic()}), "That of 'q0' is not"),
        (lambda d: classes_of(d, 2).posterior(missing="available"), "must be summed out"),
        (lambda d: pb.learn(d, hidden={"h": 2}).average(), "'h' is hidden"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(call, message):
    with pytest.raises(pb.PgmBayesError, match=message):
        call(answers(100)[0])


def test_a_real_questionnaire_is_predicted_better_than_by_em(shared_data):
    items = pd.read_csv(shared_data / "studies" / "bfi.csv.gz").iloc[:, :25]
    model = classes_of(items[:400], 3, levels=dict.fromkeys(items, range(1, 7)))
    test, maximum = items[2000:2400], model.mle()
    ours = pb.with_log_likelihood(model.posterior(draws=400), test).log_likelihood["row"].values
    assert (special.logsumexp(ours, (0, 1)) - np.log(400)).sum() > maximum.log_likelihood(test)
