"""Every recorded cell counts: the posterior is right when cells are missing at random."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import betaln, expit, softmax

import pgmbayes as pb
from pgmbayes.fitting import gaps
from pgmbayes.fitting.packed.circuit import Completer

ARC = [("smokes", "ill")]
CHAIN = [("kind", "x"), ("x", "y"), ("kind", "y")]
FLAT = pb.Prior(alpha=1)


def smokers(size=20_000, seed=0, lost=0.15):
    """Return a table in which only the ill fail to say if they smoke, and the whole table."""
    rng = np.random.default_rng(seed)
    smokes = rng.random(size) < 0.3
    ill = rng.random(size) < np.where(smokes, 0.6, 0.2)
    whole = pd.DataFrame({"smokes": smokes, "ill": ill}).map({True: "yes", False: "no"}.get)
    return whole.assign(smokes=whole["smokes"].mask(ill & (rng.random(size) < lost))), whole


def numbers(size=1_500, seed=0):
    """Return a table whose number and class are empty more often where ``y`` is high."""
    rng = np.random.default_rng(seed)
    kind = rng.random(size) < 0.4
    x = rng.normal(kind, 1)
    y = rng.normal(x + kind, 1)
    whole = pd.DataFrame({"kind": np.where(kind, "a", "b"), "x": x, "y": y})
    lost = {name: rng.random(size) < 0.7 * expit(2 * y - 3) for name in ("kind", "x")}
    return whole.assign(**{name: whole[name].mask(own) for name, own in lost.items()}), whole


def share(posterior, name, state="yes"):
    return posterior.query(name).table.loc[state]


@pytest.fixture(scope="module")
def sampled():
    return pb.fit(numbers(400)[0], CHAIN, target="kind").sample(seed=1)


@pytest.mark.parametrize(
    ("route", "target"), [("conjugate", None), ("posterior", "smokes"), ("sample", "smokes")]
)
def test_a_column_that_is_never_empty_keeps_its_own_share(route, target):
    frame, whole = smokers()
    posterior = getattr(pb.fit(frame, ARC, target=target), route)(seed=1)
    for name in ("ill", "smokes"):
        found = share(posterior, name)
        assert found["lower"] < (whole[name] == "yes").mean() < found["upper"]
    assert share(posterior, "ill").iloc[0] == pytest.approx(
        (whole["ill"] == "yes").mean(), abs=5e-4
    )


def test_the_available_rows_stay_within_reach():
    frame = smokers()[0]
    posterior = pb.fit(frame, ARC, prior=FLAT).conjugate(missing="available")
    assert posterior.parameters("ill").alpha.sum() == 4 + len(frame.dropna())


def test_the_mixture_is_that_over_all_completions():
    cells = [("yes", "yes")] * 3 + [("no", "no")] * 2 + [(None, "yes")] * 9 + [(None, "no")] * 4
    model = pb.fit(pd.DataFrame(cells, columns=["smokes", "ill"]), ARC, prior=FLAT)
    logs, means = [], []
    for hidden in product([0, 1], repeat=13):
        a, b = 3 + sum(hidden[:9]), sum(hidden[9:])
        c, d = 12 - a, 6 - b
        logs.append(betaln(1 + a + b, 1 + c + d) + betaln(1 + a, 1 + b) + betaln(1 + c, 1 + d))
        means.append([(1 + a + b) / 20, (1 + a) / (2 + a + b), (1 + c) / (2 + c + d)])
    labels = ["P(smokes=yes)", "P(ill=yes | smokes=yes)", "P(ill=yes | smokes=no)"]
    found = model.conjugate(8000).summary().loc[labels, "mean"]
    assert found.to_numpy() == pytest.approx(softmax(logs) @ np.array(means), abs=0.015)


def test_numbers_and_a_class_that_are_empty_where_a_child_is_high():
    frame, whole = numbers()
    model = pb.fit(frame, CHAIN, target="kind")
    for missing, holds in (("auto", True), ("available", False)):
        found = model.posterior(missing=missing).summary()
        truth = pb.fit(whole, CHAIN).conjugate().summary()["mean"]
        assert ((found["mean"] - truth).abs() < 3 * found["sd"]).all() == holds


@pytest.mark.parametrize("rule", ["spread", "interaction", "change"])
def test_emptiness_that_leaves_the_mean_of_the_child_alone_is_found(rule):
    rng = np.random.default_rng(0)
    w = rng.normal(size=3000)
    x = rng.normal(w)
    y = rng.normal(x)
    lost = {"spread": np.abs(y) > 2, "interaction": w * y > 0, "change": w - y / 3 > 0.5}[rule]
    frame = pd.DataFrame(
        {"w": w, "x": np.where(lost & (rng.random(3000) < 0.3), np.nan, x), "y": y}
    )
    assert pb.fit(frame, [("w", "x"), ("x", "y")]).posterior(draws=10).missing == "marginalize"


def test_a_state_that_only_rows_without_a_class_have_is_kept():
    frame = smokers(60)[1]
    frame.loc[:5, ["smokes", "ill"]] = [None, "dead"]
    model = pb.fit(frame, ARC, target="smokes", prior=FLAT)
    found = share(model.posterior(missing="marginalize"), "ill", "dead")
    assert found["lower"] < 0.1 < found["upper"]


def test_rows_without_a_class_teach_the_nodes_above_it():
    frame, whole = smokers(2000)
    frame = whole.assign(ill=whole["ill"].mask((whole["smokes"] == "yes") & (frame.index % 2 == 0)))
    model = pb.fit(frame, ARC, target="ill")
    expected = (whole["smokes"] == "yes").mean()
    assert share(model.conjugate(), "smokes").iloc[0] == pytest.approx(expected, abs=0.002)
    report = pb.check(model.sample(seed=1))
    assert report.passed
    assert "smokes" in set(report.table.query("test == 'location'")["node"])


def test_few_cells_that_are_empty_by_chance_keep_the_closed_form():
    assert pb.learn(pb.load_example("penguins"), "species").posterior().parameters("sex")
    kept = 0
    for seed in range(20):
        frame = smokers(3000, seed)[1]
        frame["smokes"] = frame["smokes"].mask(np.random.default_rng(99 + seed).random(3000) < 0.05)
        kept += pb.fit(frame, ARC).posterior().missing == "available"
    assert kept >= 17


def test_vote_keeps_the_closed_form(shared_table):
    assert pb.learn(*shared_table("vote")).posterior().missing == "available"


@pytest.mark.filterwarnings("ignore:The weights")
def test_weighted_rows_count_as_often_as_they_occur():
    frame = smokers(2000, lost=0.5)[0]
    tables = pd.concat([frame] * 3).assign(n=1), frame.assign(n=3), frame.assign(n=3.001)
    first, *others = (pb.fit(t, ARC, weights="n", prior=FLAT).conjugate().summary() for t in tables)
    for other in others:
        assert ((first["mean"] - other["mean"]).abs() < 0.15 * first["sd"]).all()
        assert other["sd"].to_numpy() == pytest.approx(first["sd"], rel=0.1)


def test_an_update_counts_the_old_and_the_new_incomplete_rows():
    frame = smokers()[0]
    model = pb.fit(frame[:300], ARC, target="smokes").update(frame[300:])
    expected = (frame["ill"] == "yes").mean()
    assert share(model.posterior(), "ill").iloc[0] == pytest.approx(expected, abs=5e-4)


def test_a_class_that_is_no_column_is_summed_out():
    rng = np.random.default_rng(0)
    kind = rng.random(600) < 0.3
    signs = {name: rng.random(600) < np.where(kind, 0.9, 0.1) for name in "abcd"}
    whole = pd.DataFrame({"kind": kind, **signs}).map({True: "yes", False: "no"}.get)
    network = pb.fit(whole, [("kind", name) for name in signs]).mle()
    with pytest.warns(pb.PgmBayesWarning):
        posterior = pb.fit(whole[list(signs)], network).conjugate()
    expected = (whole["b"][whole["a"] == "yes"] == "yes").mean()
    assert posterior.query("b", {"a": "yes"})["yes"] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("target", [None, "smokes"])
@pytest.mark.parametrize("how", ["streamed", "saved", "updated"])
def test_a_model_without_rows_is_refused_with_ways_out_that_work(tmp_path, how, target):
    (frame, whole), table, file = smokers(), tmp_path / "t.csv", tmp_path / "m.pgmb"
    frame.to_csv(table, index=False)
    if how == "saved":
        with pytest.warns(pb.PgmBayesWarning, match="rows=True"):
            pb.fit(frame, ARC, target=target).save(file)
    elif how == "streamed":
        pb.fit(table, ARC, target=target, stream=True).save(file)
    else:
        pb.fit(whole[:100], ARC, target=target).update(table, stream=True).save(file)
    model = pb.load(file)
    for route in (model.conjugate, model.posterior, model.sample, model.to_pymc):
        with pytest.raises(pb.DataError, match=r"'ill'.*data=.*missing='available'"):
            route()
    assert share(model.conjugate(missing="available"), "ill").iloc[0] < 0.3
    assert share(model.conjugate(200, data=table), "ill").iloc[0] > 0.31


def test_a_streamed_table_whose_unused_rows_are_like_the_rest_keeps_the_closed_form(tmp_path):
    frame = smokers()[1]
    frame.assign(smokes=frame["smokes"].mask(frame.index % 50 == 0)).to_csv(tmp_path / "t.csv")
    model = pb.fit(tmp_path / "t.csv", ARC, target="smokes", stream=True)
    assert model.posterior().parameters("ill")


def test_an_average_is_refused_where_the_cells_matter():
    model = pb.learn(smokers()[0], "smokes")
    with pytest.raises(pb.DataError, match=r"model\.posterior\(\)"):
        model.average()
    assert share(model.average(missing="available"), "ill").iloc[0] < 0.3


def test_the_mixture_is_checked_saved_and_shown(tmp_path):
    frame = numbers(400)[0]
    posterior = pb.fit(frame, CHAIN, target="kind").posterior()
    report = pb.check(posterior)
    assert report.passed
    assert report.verdicts["convergence"] == "passed"
    posterior.save(tmp_path / "p.pgmb")
    loaded = pb.load(tmp_path / "p.pgmb")
    assert "summed out" in repr(loaded)
    pd.testing.assert_frame_equal(loaded.predict_proba(frame), posterior.predict_proba(frame))
    posterior.write_explorer(tmp_path / "explorer.html", check=report)


def test_nuts_agrees_with_the_mixture(sampled):
    report = pb.check(sampled)
    assert report.passed
    assert set(report.table.query("check == 'closed form'")["node"]) == {"kind", "x", "y"}
    assert pb.compare(sampled)["gap"].abs().max(skipna=False) < 4
    assert pb.check(sampled, against=sampled.model.conjugate()).passed
    assert not pb.check(sampled, against=sampled.model.conjugate(missing="available")).passed


@pytest.mark.parametrize("fault", ["shifted", "narrow"])
def test_the_check_rejects_draws_that_are_not_from_the_mixture(sampled, fault):
    own = sampled.values["x"]["coef"]
    mean, sd = own.mean(axis=(0, 1)), own.std(axis=(0, 1))
    wrong = own + 0.4 * sd if fault == "shifted" else mean + 0.7 * (own - mean)
    values = {**sampled.values, "x": {**sampled.values["x"], "coef": wrong}}
    report = pb.check(replace(sampled, values=values))
    assert report.verdicts["closed form"] == "failed"
    assert report.failed_nodes == ["x"]


def test_the_check_rejects_a_fault_that_nuts_and_the_mixture_share(sampled, monkeypatch):
    right = gaps._gaps
    monkeypatch.setattr(gaps, "_gaps", lambda *arguments: list(right(*arguments))[1:])
    assert pb.check(sampled.model.posterior()).verdicts["rows"] == "failed"


def test_completions_have_the_expected_statistics(sampled):
    completer = Completer(gaps.observed_data(sampled.record, "marginalize", False).gaps)
    one = {n: {k: a[:1] for k, a in sampled._draws_of(n).items()} for n in sampled.schema}
    many = {n: {k: a.repeat(2000, 0) for k, a in own.items()} for n, own in one.items()}
    exact = completer.statistics(one, None)["y"]
    drawn = completer.statistics(many, np.random.default_rng(0))["y"].pooled((0,))
    assert drawn.count / 2000 == pytest.approx(exact.count, rel=0.01)
    assert drawn.mean == pytest.approx(exact.mean, abs=0.01)
    assert drawn.scatter / 2000 == pytest.approx(exact.scatter, rel=0.02)


def test_predictions_from_the_mixture_are_those_of_its_queries():
    frame = numbers(400)[0]
    posterior = pb.fit(frame, CHAIN, target="kind").posterior()
    rows = frame[["x", "y"]][:8]
    asked = [posterior.query("kind", row.dropna())["a"] for _, row in rows.iterrows()]
    assert posterior.predict_proba(rows)["a"].to_numpy() == pytest.approx(asked, abs=0.005)


def test_a_regression_whose_parents_are_empty_where_its_outcome_is_yes():
    rng = np.random.default_rng(0)
    x, s = rng.normal(size=2000), rng.random(2000) < 0.5
    y = rng.random(2000) < expit(x + s - 1)
    z = np.where(rng.random(2000) < 0.3, np.nan, rng.normal(x))
    frame = pd.DataFrame(
        {"x": x, "s": np.where(s, "u", "v"), "y": np.where(y, "yes", "no"), "z": z}
    )
    frame[["x", "s"]] = frame[["x", "s"]].mask(y[:, None] & (rng.random((2000, 2)) < 0.35))
    model = pb.fit(frame, {"y": ["x", "s"], "z": ["x"]}, families={"y": pb.Logistic()})
    posterior = model.posterior(draws=1000)
    assert "Multiple imputation" in repr(posterior)
    found, error = share(posterior, "y"), np.sqrt(y.var() / 2000)
    assert found.iloc[0] == pytest.approx(y.mean(), abs=0.3 * error)
    assert found["upper"] - found["lower"] == pytest.approx(2 * 1.881 * error, rel=0.15)


def test_skewed_and_grouped_numbers_are_summed_out_on_their_own_scales():
    rng = np.random.default_rng(0)
    income = rng.lognormal(size=3000)
    spent = np.where(rng.random(3000) < 0.4, 0, income * rng.lognormal(size=3000))
    tax = income * rng.lognormal(0, 0.5, 3000)
    frame = pd.DataFrame({"income": income, "spent": spent, "tax": tax})
    frame["ill"] = np.where(rng.random(3000) < np.where(spent > 0, 0.6, 0.1), "yes", "no")
    lost = rng.random((2, 3000)) < 0.5
    frame["income"] = frame["income"].mask(lost[0] & (tax > 1))
    frame["spent"] = frame["spent"].mask(lost[1] & (frame["ill"] == "yes"))
    scales = {"income": "log", "tax": "log", "spent": "groups"}
    posterior = pb.fit(frame, [("income", "tax"), ("spent", "ill")], transform=scales).posterior()
    for name, values, cut in (("income", income, 1), ("spent", spent, 0)):
        found = posterior.probability({name: pb.above(cut)})
        assert found.lower < (values > cut).mean() < found.upper


def test_the_maximum_likelihood_fit_is_that_of_the_factored_likelihood():
    frame = smokers()[0]
    ill = (frame["ill"] == "yes").mean()
    assert pb.fit(frame, ARC).mle().query("ill")["yes"] == pytest.approx(ill, abs=1e-6)
    frame = numbers()[0]
    network = pb.fit(frame, [("x", "y")], transform=None).mle()
    slope, intercept = np.polyfit(*frame[["y", "x"]].dropna().to_numpy().T, 1)
    assert network.query("x").mean == pytest.approx(intercept + slope * frame["y"].mean(), abs=1e-5)


def test_predictions_for_a_class_that_never_records_a_parent():
    rng = np.random.default_rng(0)
    kind = np.repeat(["asked", "skipped"], [400, 60])
    cause = np.where(kind == "asked", rng.choice(list("abcde"), 460), None)
    sign = rng.random(460) < np.where(kind == "asked", 0.3, 0.95)
    frame = pd.DataFrame({"kind": kind, "cause": cause, "sign": np.where(sign, "yes", "no")})
    dag = {"cause": ["kind"], "sign": ["kind", "cause"]}
    posterior = pb.fit(frame, dag, target="kind", prior=FLAT).posterior()
    found = posterior.predict_proba(pd.DataFrame({"sign": ["yes", "no"]}))["skipped"]
    assert found[1] == pytest.approx(posterior.query("kind", {"sign": "no"})["skipped"], rel=0.02)
    assert found[0] == pytest.approx((kind[sign] == "skipped").mean(), abs=0.03)


def test_the_checks_of_fit_pass_a_right_model_and_fail_a_wrong_one():
    frame = numbers(600)[0]
    right = pb.fit(frame, CHAIN, target="kind").posterior()
    assert pb.check_fit(right).passed
    assert pb.predictive_check(right, replicates=100).passed
    wrong = pb.fit(frame, [("kind", "x"), ("kind", "y")], target="kind").posterior()
    assert not pb.check_fit(wrong).passed


def test_an_update_refuses_a_new_state_in_a_row_without_a_class():
    model = pb.fit(smokers(100)[1], ARC, target="smokes")
    with pytest.raises(pb.DataError, match="not among the model's states"):
        model.update(pd.DataFrame({"smokes": [None], "ill": ["dead"]}))
