"""Every command, on the saved file of every kind of posterior.

A function below is a row of the matrix, and has the name of its command. The files hold no rows,
as by default, except that of the kind "loaded with rows".
"""

import io
import json
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from functools import cache

import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.cli import main
from pgmbayes.cli.parser import COMMANDS
from tests.matrix.kinds import (
    ANALYSES,
    AVERAGES,
    DURATIONS,
    DYNAMIC,
    EVERY,
    HIDDEN_STATES,
    KINDS,
    STUDY,
    UTILITIES,
    Refusal,
    RefusedError,
    Rows,
    case,
    run_cell,
)

row = Rows()
TAKE_NO_MODEL = {"demo", "analyze"}
PYTHON = re.compile(
    r"\b(pb|pgmbayes|model|posterior)\.(?!pgmb)\w|\w\(\)|\b[a-z_]+=(True|False|[\[{'\"]|[ .,])"
)


def file(c):
    return c.file(rows=c.kind == "loaded with rows")


@cache
def loaded(path):
    return pb.load(path)


def run(line, *words):
    """Return a command's JSON. Whatever it says to its user must have no Python in it."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([line, *map(str, words), "--json"])
    assert not PYTHON.search(err.getvalue()), err.getvalue()
    if status == 2:
        raise RefusedError(err.getvalue())
    return json.loads(out.getvalue())


def written(c, rows):
    rows.to_csv(path := c.path("rows.csv"), index=False)
    return path


@row()
def query(c):
    found = run("query", file(c), f"{c.ill}=yes", "--given", f"{c.arm}=b")
    assert found["mean"] == c.near(c.answer["yes"])


@row(Refusal(EVERY - DURATIONS, "Name one in --censored", "censored"))
def survival(c):
    found = run("survival", file(c), "--given", f"{c.arm}=b", "--at", 15)[0]
    assert found["lower"] < (STUDY.days[STUDY.arm == "b"] > 15).mean() < found["upper"]


@row()
def predict(c):
    found = pd.DataFrame(run("predict", file(c), written(c, c.rows), "--variable", c.ill))
    expected = loaded(file(c)).predict_proba(c.rows, variable=c.ill)["yes"]
    assert found["yes"].to_numpy() == pytest.approx(expected.to_numpy())


@row(Refusal(EVERY - DYNAMIC, "Fit the model with --time", "dynamic"))
def forecast(c):
    found = run("forecast", file(c), written(c, c.rows.head(12)), c.ill, "--intervals")
    expected = c.posterior.forecast(c.rows.head(12), c.ill)["yes"]
    assert [own["yes"] for own in found] == pytest.approx(expected.tolist(), abs=0.03)
    assert all(own["yes_lower"] < own["yes"] < own["yes_upper"] for own in found)


@row(Refusal(DYNAMIC, "predict gives each empty cell's distribution", predict))
def impute(c):
    rows = c.rows.dropna().reset_index(drop=True)
    truth = rows[c.ill].copy()
    rows[c.ill] = rows[c.ill].mask(rows.index % 2 == 0)
    found = pd.DataFrame(run("impute", file(c), written(c, rows), "--draws", 1))
    assert (found[str(c.ill)] == truth).mean() > 0.85


def _from_the_table(c):
    words = shlex.split("--outcome score --exposure arm --adjust --draws 100")
    found = run("effect", written(c, STUDY[["arm", "score"]]), *words)["difference"]
    assert found["lower"] < STUDY.groupby("arm").score.mean().diff()["b"] < found["upper"]


@row(Refusal(ANALYSES, "Run pgmbayes effect on the table", _from_the_table))
def effect(c):
    found = run("effect", file(c), "--outcome", c.score, "--exposure", c.arm)["difference"]
    assert found["mean"] == pytest.approx(c.posterior.effect(c.score, c.arm).difference.mean)


def _with_utilities(c):
    pd.DataFrame(UTILITIES).T.to_csv(path := c.path("utilities.csv"), index_label="action")
    found = run("decide", file(c), "--about", c.ill, "--utilities", path, "--given", f"{c.arm}=b")
    assert (found["actions"][0]["expected_utility"] + 2) / 5 == c.near(c.answer["yes"])


@row(Refusal(EVERY - {"expert"}, "--about", _with_utilities))
def decide(c):
    found = run("decide", file(c), "--given", f"{c.arm}=b")
    assert (found["expected_utility"]["mean"] + 2) / 5 == c.near(c.answer["yes"])


def _flags(c):
    """Return the flags that say what a kind's further columns are."""
    words = ["--censored", "days", "died=0"] * ("died" in c.table)
    words += ["--time", "visit"] * ("visit" in c.table) + ["--clusters", "ward"] * (
        "ward" in c.table
    )
    return words + ["--sampling-weights", "weight"] * ("weight" in c.table)


@cache
def _learned(table, *words):
    """Return the folder of a model that the fit command learns from the table of a kind."""
    folder = table.with_name(f"{table.stem} {len(words)}")
    run("fit", table, *words, "--out", folder, "--no-report", "--closed-form", "--draws", 100)
    return folder


def _joins_ill_and_score(model, table, *words):
    found = run("arcs", model, "--data", table, "--least", 0.9, *words)
    assert {"ill", "score"} in [{own["from"], own["to"]} for own in found]


def _after_hill_climbing(c):
    table = case("closed form").csv
    _joins_ill_and_score(_learned(table, "--method", "hill-climb"), table)


def _by_bootstrap(c):
    table = case(
        "censored" if c.kind in DURATIONS else "dynamic" if "visit" in c.table else "clusters"
    )
    model = _learned(table.csv, "--method", "hill-climb", *_flags(table))
    _joins_ill_and_score(model, table.csv, "--bootstrap", 2)


def _by_description_length(c):
    assert run("show", file(c))["description_length"] > 0


@row(
    Refusal(DURATIONS | {"clusters", "dynamic", "unrolled"}, "arcs --bootstrap", _by_bootstrap),
    Refusal(ANALYSES | {"expert"}, "--method hill-climb", _after_hill_climbing),
    Refusal(HIDDEN_STATES, "compare description lengths", _by_description_length),
)
def arcs(c):
    _joins_ill_and_score(file(c), c.csv)


@row(Refusal({"hidden Markov"}, "Compare its forecasts", forecast))
def check(c):
    found = run("check", file(c), "--data", c.csv)
    assert all(own["passed"] for own in found["comparisons"] if own["check"] != "convergence")
    assert found["fit"]["comparisons"]


@row()
def show(c):
    page = c.path("shown.html")
    found = run("show", file(c), "--parameters", "--explorer", page)
    assert len(found["arcs"]) == len(c.posterior.dag.edges)
    assert [own["parameter"] for own in found["parameters"]] == list(c.posterior.summary().index)
    assert "score" in page.read_text("utf-8")


def _with_bins(c):
    model = _learned(case("closed form").csv, "--target", "ill", "--bins", "auto", "--seed", "0")
    run("convert", model, path := c.path("binned.net"))
    assert len(pb.read_network(path).schema["score"].states) > 2


def _as_plate(c):
    dynamic = case("dynamic")
    model = _learned(
        dynamic.csv, *_flags(dynamic), "--dag", "lag(ill) -> ill -> score", "--bins", "auto"
    )
    run("convert", model, path := c.path("plate.xdsl"))
    assert (pb.lag("ill"), "ill") in pb.read_network(path).dag.edges


@row(
    Refusal(AVERAGES, "fit the model without --average", "classifier"),
    Refusal(DYNAMIC, "End the name in .xdsl, and fit any numbers with --bins", _as_plate),
    Refusal(DURATIONS, "Keep it as a saved model", query),
    Refusal(ANALYSES | {"regressions", "group term"}, "With --bins auto", _with_bins),
)
def convert(c):
    run("convert", file(c), path := c.path("network.net"))
    found = pb.read_network(path).query(str(c.ill), {str(c.arm): "b"})
    assert found["yes"] == pytest.approx(c.answer["yes"], abs=0.03)


def update(c, rows=False):
    more = (
        c.table.head(60).assign(ward=c.table.ward + 30) if "ward" in c.table else c.table.head(60)
    )
    found = run("update", c.file(rows=True) if rows else file(c), written(c, more), "--draws", 100)
    assert found["rows"] == pytest.approx(4 / 3 * c.posterior.record.size, rel=0.02)


def _averaged_again(c):
    assert run("fit", c.csv, "--target", "ill", "--average", "forests")["check"]["passed"]


NEED_ROWS = {
    *ANALYSES,
    *DYNAMIC,
    *HIDDEN_STATES,
    "regressions",
    "clusters",
    "group term",
    "unrolled",
}
row(
    Refusal(AVERAGES, "Run fit with --average", _averaged_again),
    Refusal(NEED_ROWS, "with --rows", lambda c: update(c, rows=True)),
)(update)


def fit(c, *words):
    words = [*words, *(["--time", "visit"] if words and "visit" in c.table else [])]
    others = [word for word in _flags(c) if word not in ("--time", "visit")]
    model = case("dynamic").posterior if c.kind == "unrolled" else c.posterior
    found = run("fit", c.csv, "--dag", file(c), *words, *others, "--quick", "--draws", 100)
    assert {tuple(arc) for arc in found["arcs"]} == set(model.dag.edges)


def _with_actions(c):
    rows = c.table.assign(act=["treat", "wait"] * 90)
    found = run("fit", written(c, rows), "--dag", file(c), "--quick", "--draws", 100)
    assert "act" in [variable["name"] for variable in found["variables"]]


row(
    Refusal({"expert"}, "has no column 'act'", _with_actions),
    Refusal({"dynamic analysis"}, "with --time", lambda c: fit(c, "--families", "auto")),
    Refusal(DYNAMIC | {"unrolled"}, "with --time", lambda c: fit(c, "--seed", 0)),
    Refusal(ANALYSES, "Pass --families auto", lambda c: fit(c, "--families", "auto")),
)(fit)


@pytest.mark.parametrize("name", row)
@pytest.mark.parametrize("kind", KINDS)
def test_it_works_or_its_way_out_does(kind, name):
    run_cell(*row[name], kind)


def test_every_command_has_a_row():
    assert set(COMMANDS) == {*row, *TAKE_NO_MODEL}
