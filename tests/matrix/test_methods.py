"""Every member of ``Posterior``, and every function that takes one, on every kind of posterior.

A function below is a row of the matrix, and has the name of what it tests.
"""

import inspect

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from tests.matrix.kinds import (
    ANALYSES,
    AVERAGES,
    CLASSIFIERS,
    DRAWS,
    DURATIONS,
    DYNAMIC,
    EVERY,
    KINDS,
    STUDY,
    UTILITIES,
    WITHOUT_ROWS,
    Refusal,
    Rows,
    case,
    run_cell,
)

row = Rows()
SHARES = (STUDY.ill == "yes").groupby(STUDY.arm).mean()
MEANS = STUDY.score.groupby(STUDY.arm).mean()
CHAINS = {"sampled", "imported", "hidden classes", "hidden Markov"}


def covers(table, truth):
    return bool(((table["lower"] < truth) & (truth < table["upper"])).all())


NO_DURATION = Refusal(EVERY - DURATIONS, "Name one in censored=", "censored")
NO_TIME = Refusal(EVERY - DYNAMIC, "Fit the model with time=", "dynamic")
SHARED = Refusal({"unrolled"}, "the posterior that it came from", "dynamic")
NO_NETWORK = Refusal(AVERAGES, r"take model.posterior\(\).mean\(\)", "classifier")
LINKED = Refusal({"hidden Markov"}, "Compare its forecasts", lambda c: forecast(c))


@row()
def query(c):
    assert covers(c.answer.table.loc[["yes"]], SHARES["b"])
    low, high = c.posterior.query(c.score, c.given).mean_interval
    assert low < MEANS["b"] < high


@row()
def probability(c):
    table = c.posterior.probability({c.ill: "yes"}, by=[c.arm])
    assert covers(table, SHARES)
    assert table["mean"]["b"] == c.near(c.answer["yes"])


@row()
def expectation(c):
    census = pd.DataFrame({"arm": ["a", "b"], "n": [1, 3]})
    census = census.set_axis(pd.Index([c.arm, "n"], tupleize_cols=False), axis="columns")
    found = c.posterior.expectation(c.score, population=census, counts="n")
    assert found.lower < MEANS @ [0.25, 0.75] < found.upper


@row()
def marginals(c):
    found = c.posterior.marginals(c.given)
    assert set(found) == set(c.posterior.schema) - {c.arm}
    assert found[c.ill]["yes"] == c.near(c.answer["yes"])


@row()
def log_evidence(c):
    both, one = (c.posterior.log_evidence(own) for own in (c.given | {c.ill: "yes"}, c.given))
    assert np.exp(both - one) == c.near(c.answer["yes"])


@row()
def most_probable(c):
    found = c.posterior.most_probable(c.given, variables=[c.ill])
    assert (found.assignment, found.probability) == ({c.ill: "yes"}, c.near(c.answer["yes"]))


@row()
def choose(c):
    found = c.posterior.choose(c.ill, UTILITIES, c.given)
    assert found.best == "treat"
    assert (found.table["expected_utility"]["treat"] + 2) / 5 == c.near(c.answer["yes"])
    assert found.value_of_observing(c.ill) / 2 == c.near(c.answer["no"])
    if c.kind == "censored":  # It depends on the arm alone.
        assert found.value_of_observing("days") == pytest.approx(0, abs=1e-6)


@row(Refusal(EVERY - {"expert"}, r"use choose\(variable, utilities\)", lambda c: _chosen(c)))
def decide(c):
    found = c.posterior.decide(c.given)
    assert found.policy == {"act": "treat"}
    assert (found.expected_utility.mean + 2) / 5 == c.near(c.answer["yes"])


def _chosen(c):
    assert c.posterior.choose(c.ill, UTILITIES, c.given).best == "treat"


@row(SHARED)
def variance_by_cpd(c):
    found = c.posterior.variance_by_cpd(c.arm, "b")
    assert found["share"].sum() == pytest.approx(1)
    assert 0.2 < found["variance"].sum() / c.posterior.query(c.arm).draws["b"].var() < 5


NO_TABLES = Refusal(ANALYSES | {"regressions"}, r"use variance_by_cpd\(\)", variance_by_cpd)


@row(SHARED, NO_TABLES, Refusal(AVERAGES, r"Ask model.conjugate\(\)", "classifier"))
def tornado(c):
    ends = c.posterior.tornado(c.ill, "yes", c.given, top=1).table[["at_low", "at_high"]].iloc[0]
    assert ends.min() < c.answer["yes"] < ends.max()


@row(SHARED, NO_TABLES)
def derivatives(c):
    found = c.posterior.derivatives(c.ill, "yes", c.given)
    largest = found.loc[found["derivative"].abs().idxmax()]
    assert largest["lower"] - 1e-9 <= largest["derivative"] <= largest["upper"] + 1e-9
    assert abs(largest["derivative"]) > 0.2


@row()
def expected_information(c):
    joint = pd.crosstab(STUDY.arm, STUDY.ill, normalize=True).to_numpy()
    truth = (joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))).sum()
    assert covers(c.posterior.expected_information(c.ill, candidates=[c.arm]), truth)


@row(NO_DURATION)
def survival(c):
    table = c.posterior.survival(by="arm").at([15])
    assert covers(table, (STUDY.days > 15).groupby(STUDY.arm).mean().to_numpy())


@row(NO_DURATION)
def predict_risk(c):
    found = c.posterior.predict_risk(pd.DataFrame({"arm": ["a", "b"]}), 15)
    assert covers(found, (STUDY.days <= 15).groupby(STUDY.arm).mean().to_numpy())


@row(NO_TIME)
def forecast(c):
    found = c.posterior.forecast(c.rows, c.score, steps=2)
    assert found.index.tolist() == [(ward, step) for ward in range(10) for step in (1, 2)]
    assert covers(found, STUDY.score.mean())


@row(NO_TIME)
def forecast_interval(c):
    lower, upper = c.posterior.forecast_interval(c.rows.head(12), c.ill)
    found = c.posterior.forecast(c.rows.head(12), c.ill)
    assert ((lower < found) & (found < upper)).all(axis=None)


@row(NO_TIME)
def unroll(c):
    found = c.posterior.unroll(2).probability({("ill", 1): "yes"}, {("arm", 1): "b"})
    assert found.lower < SHARES["b"] < found.upper


@row()
def predict(c):
    found, scores = c.posterior.predict(c.rows, c.score), c.rows[c.score].dropna()
    assert scores.between(*(found[end][scores.index] for end in ("lower", "upper"))).mean() > 0.8
    assert (found["mean"] - scores).std() < 0.7 * scores.std()


@row()
def predict_proba(c):
    found = c.posterior.predict_proba(c.rows, variable=c.ill)
    np.testing.assert_allclose(found.sum(axis="columns"), 1)
    assert (found.idxmax(axis="columns") == c.rows[c.ill]).mean() > 0.8


@row()
def predict_interval(c):
    rows = c.rows.drop(columns=c.score).head(6)
    lower, upper = c.posterior.predict_interval(rows, variable=c.ill)
    found = c.posterior.predict_proba(rows, variable=c.ill)
    assert ((lower < found) & (found < upper)).all(axis=None)
    assert (upper - lower)["yes"].mean() < 0.5


@row(Refusal(DYNAMIC, "predict gives each empty cell's distribution", predict_proba))
def impute(c):
    rows = c.rows.copy()
    rows[c.ill] = rows[c.ill].mask(rows.index % 2 == 0)
    for table in c.posterior.impute(rows, 2):
        assert table[rows.columns].notna().all(axis=None)
        assert (table[c.ill] == c.rows[c.ill]).mean() > 0.85


def _from_the_table(c):
    found = pb.effect(c.table[["arm", "score"]], "score", "arm", adjust=[], draws=100).difference
    assert found.lower < MEANS["b"] - MEANS["a"] < found.upper


@row(Refusal(ANALYSES, r"Use pb.effect\(table", _from_the_table))
def effect(c):
    found = c.posterior.effect(c.score, c.arm)
    means = [c.posterior.expectation(c.score, do={c.arm: arm}).mean for arm in "ab"]
    assert found.difference.mean == pytest.approx(means[1] - means[0])
    if c.kind not in CLASSIFIERS | {"dags"}:  # Their arcs are not causal, and they warn of that.
        assert found.difference.lower < MEANS["b"] - MEANS["a"] < found.difference.upper


@row(Refusal(EVERY - CLASSIFIERS - ANALYSES, "fit it with target=", "classifier"))
def weight_of_evidence(c):
    total = c.posterior.weight_of_evidence(c.given, "yes", "no")["weight"].sum()
    assert 1 / (1 + np.exp(-total)) == c.near(c.answer["yes"])


@row(Refusal(EVERY - {"clustered analysis"}, "analyze with clusters=", "clustered analysis"))
def by_group(c):
    found = c.posterior.by_group.expectation("score", {"ward": 3})
    assert found.mean == c.posterior.expectation("score", {"ward": 3}).mean
    assert found.lower < STUDY.score[STUDY.ward == 3].mean() < found.upper


@row(
    Refusal(
        EVERY - {"clustered analysis", "group term"},
        "nalyze the table with clusters=",
        "clustered analysis",
    )
)
def between_groups(c):
    found = c.posterior.between_groups("ward" if c.kind == "group term" else None).loc["score"]
    assert found["sd_lower"] < 0.7 < found["sd_upper"]


@row()
def summary(c):
    table = c.posterior.summary()
    assert table[["mean", "sd", "lower", "upper"]].notna().all(axis=None)
    assert table["mean"].between(table["lower"], table["upper"]).mean() > 0.9
    assert any("ill" in label for label in table.index)


DRAWN = CHAINS | ANALYSES | {"empty cells", "regressions"}


@row(Refusal(DRAWN, r"Use its summary\(\) or idata", summary))
def parameters(c):
    counted = c.posterior.parameters(c.ill).alpha.sum()
    assert 60 < counted < len(STUDY) + 10  # Weights and clusters make the rows worth fewer.


@row()
def idata(c):
    sizes = c.posterior.idata["posterior"].sizes
    assert sizes["chain"] * sizes["draw"] == c.posterior.size


@row(NO_NETWORK)
def mean(c):
    found = c.posterior.mean().query(c.ill, c.given)
    assert found["yes"] == pytest.approx(c.answer["yes"], abs=0.03)


def _with_numbers_given(c):
    numbers = {variable.name: 12 for variable in c.posterior.schema.continuous}
    tree = c.posterior.junction_tree(numbers)
    expected = c.posterior.mean().query(c.ill, numbers)["yes"]
    assert tree.potential([c.ill])["yes"] == pytest.approx(expected, abs=0.02)


@row(NO_NETWORK, Refusal(ANALYSES, "Put it in given", _with_numbers_given))
def junction_tree(c):
    tree = c.posterior.junction_tree(c.given)
    assert tree.potential([c.ill])["yes"] == pytest.approx(c.answer["yes"], abs=0.03)
    assert str(c.ill) in repr(tree)


@row(Refusal(AVERAGES, "the model that was averaged", "classifier"))
def model(c):
    arcs = c.posterior.model.dag.edges
    assert set(arcs) == set(case("dynamic" if c.kind == "unrolled" else c.kind).posterior.dag.edges)


@row()
def save(c):
    loaded = pb.load(c.file())
    assert loaded.query(c.ill, c.given).table.to_numpy() == pytest.approx(
        c.answer.table.to_numpy(), abs=0.01 if c.kind in ANALYSES else 1e-12
    )
    if c.kind in WITHOUT_ROWS:
        with pytest.raises(pb.DataError, match="Leave out rows=True"):
            c.file(rows=True)


@row()
def write_report(c):
    c.posterior.write_report(path := c.path("report.html"), **c.verdicts)
    assert all(word in path.read_text("utf-8") for word in ("ill", "score", "yes"))


@row()
def write_explorer(c):
    c.posterior.write_explorer(path := c.path("explorer.html"), **c.verdicts)
    assert all(word in path.read_text("utf-8") for word in ("ill", "score", "yes"))


@row()
def plot(c):
    texts = [text.get_text() for text in c.posterior.plot().texts]
    assert any("ill" in text for text in texts)
    if c.kind == "unrolled":  # Its parameters are those of the window.
        assert np.size(c.posterior.plot("parameters")) == np.size(
            case("dynamic").posterior.plot("parameters")
        )


@row()
def schema(c):
    assert c.posterior.schema[c.ill].states == ("no", "yes")


@row()
def dag(c):
    assert set(c.posterior.dag) == set(c.posterior.schema)
    assert nx.has_path(c.posterior.dag.to_undirected(), c.arm, c.ill)


@row()
def target(c):
    assert c.posterior.target == ("ill" if c.kind in CLASSIFIERS | ANALYSES else None)


@row()
def size(c):
    assert c.posterior.size == len(c.answer.draws) >= DRAWS


@row()
def missing(c):
    summed_out = c.kind in (
        "empty cells",
        "imputed censored analysis",
        "hidden classes",
        "hidden Markov",
    )
    assert c.posterior.missing == ("marginalize" if summed_out else "available")


@row()
def caveats(c):
    assert set(c.posterior.caveats) <= set(c.answer.caveats)


@row()
def notes(c):
    printed = " ".join(repr(c.posterior).split())
    assert all(note in printed for note in c.posterior.notes)
    assert c.posterior.notes or c.kind not in ANALYSES


@row()
def approximations(c):
    assert (c.ill in c.posterior.approximations) == (c.kind in DRAWN - CHAINS)


@row()
def check(c):
    table = c.verdicts["check"].table
    assert len(table)
    # So few draws fail only the limits on their number.
    assert table["passed"][table["check"] != "convergence"].all()


def _with_data(cell):
    return Refusal(WITHOUT_ROWS, "Pass the table as data=", lambda c: cell(c, c.table))


def check_fit(c, data=None):
    assert (
        pb.check_fit(c.posterior, data).verdicts[
            "prediction" if c.posterior.target else "subgroups"
        ]
        == "passed"
    )


def predictive_check(c, data=None):
    table = pb.predictive_check(c.posterior, data, columns=["ill"], replicates=100).table
    assert covers(table, table["observed"])


def with_log_likelihood(c, data=None):
    logs = pb.with_log_likelihood(c.posterior, data)["log_likelihood"]["row"]
    assert logs.size / c.posterior.size in (len(STUDY), len(STUDY) - 30)
    assert -10 < float(logs.mean()) < -2


row(LINKED, _with_data(check_fit))(check_fit)
row(LINKED, _with_data(predictive_check))(predictive_check)
UNEQUAL = Refusal({"survey"}, "fit them without the weights", "closed form")
row(LINKED, UNEQUAL, _with_data(with_log_likelihood))(with_log_likelihood)


@row(Refusal(EVERY - CHAINS, r"the result of model.sample\(\)", "sampled"))
def compare(c):
    table = pb.compare(c.posterior)
    assert list(table.index) == list(c.posterior.summary().index)


@row()
def prior_sensitivity(c):
    found = pb.prior_sensitivity(c.posterior, c.ill, c.given)
    assert found["probability"]["as fitted"]["yes"] == pytest.approx(c.answer["yes"], abs=0.02)
    assert 0 < found["shift"].abs().max() < 0.1


@pytest.mark.parametrize("name", row)
@pytest.mark.parametrize("kind", KINDS)
def test_it_works_or_its_way_out_does(kind, name):
    run_cell(*row[name], kind)


@pytest.mark.parametrize("kind", ["regressions", "empty cells"])
def test_other_priors_need_the_rows_of_some_loaded_posteriors(kind):
    with pytest.raises(pb.DataError, match="save it with rows=True"):
        pb.prior_sensitivity(pb.load(case(kind).file()), "ill")
    assert len(pb.prior_sensitivity(pb.load(case(kind).file(rows=True)), "ill")) == 6


def test_all_that_a_posterior_can_be_asked_has_a_row():
    members = {name for name in dir(pb.Posterior) if not name.startswith("_")}
    functions = {
        name
        for name in pb.__all__
        if inspect.isfunction(function := getattr(pb, name))
        and next(iter(inspect.signature(function).parameters)) in ("posterior", "sampled", "source")
    }
    assert members | functions == set(row)
