"""One small study, every kind of posterior that can be made of it, and the test of one cell."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb

DRAWS = 120
COLUMNS = ["arm", "ill", "score"]
DAG = {"ill": ["arm"], "score": ["ill", "arm"]}
HIDDEN = DAG | {"kind": ["arm"], "ill": ["kind"], "score": ["kind", "arm"]}
PANEL = {"time": "visit", "clusters": "ward"}
CENSORED = {"censored": {"days": {"died": 0}}}
UTILITIES = {"treat": {"no": -2, "yes": 3}, "wait": {"no": 0, "yes": 0}}
FOLDER = TemporaryDirectory()


def _study():
    """Return 6 visits to each of 30 wards. Being ill follows the arm and the visit before."""
    rng, shape = np.random.default_rng(0), (30, 6)
    arm = rng.random(shape) < 0.5
    ill = np.zeros(shape, bool)
    for visit in range(6):
        ill[:, visit] = rng.random(30) < 0.1 + 0.55 * arm[:, visit] + 0.15 * ill[:, visit - 1]
    times, ends = rng.exponential(np.where(arm, 20, 50)), rng.uniform(20, 90, shape)
    columns = {
        "ward": np.indices(shape)[0],
        "visit": np.indices(shape)[1],
        "arm": np.where(arm, "b", "a"),
        "ill": np.where(ill, "yes", "no"),
        "score": (rng.normal(10 + 4 * ill + arm) + rng.normal(0, 0.7, (30, 1))).round(2),
        "days": np.minimum(times, ends).round(1) + 0.1,
        "died": (times < ends).astype(int),
        "weight": rng.uniform(1, 2, shape).round(2),
        "site": np.where(rng.random(shape) < 0.4 + 0.2 * arm, "east", "west"),
    }
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()})


STUDY = _study()
PLAIN = STUDY[COLUMNS]
SITES, SURVEY, WARDS = (STUDY[[*COLUMNS, name]] for name in ("site", "weight", "ward"))
TRIAL, VISITS = STUDY[[*COLUMNS, "days", "died"]], STUDY[[*COLUMNS, "ward", "visit"]]


def _with_gaps(rows):
    arm, score = rows.arm.mask(rows.index % 9 == 1), rows.score.mask(rows.index % 11 == 2)
    return rows.assign(arm=arm, score=score)


def _fit(dag, missing="auto", **keywords):
    return lambda rows: pb.fit(rows, dag, **keywords).posterior(draws=DRAWS, missing=missing)


def _analyze(**keywords):
    return lambda rows: pb.analyze(rows, "ill", draws=DRAWS, **keywords)


def _sampled(rows):
    return pb.fit(rows, DAG).sample(500, chains=2, tune=200, seed=1, cores=1)


def _imported(rows):
    return pb.fit(rows, DAG).posterior_from(case("sampled").posterior.idata)


def _streamed(rows):
    return _fit(DAG, stream=True)(case("closed form").csv)


def _taught(rows):
    """Teach an expert's influence diagram, which has a decision to treat."""
    states = {"arm": ["a", "b"], "ill": ["no", "yes"]}
    tables = {"arm": [0.5, 0.5], "ill": [[0.7, 0.3], [0.4, 0.6]]}
    network = pb.Network.from_tables(
        states | {"act": ["treat", "wait"]},
        DAG | {"gain": ["act", "ill"]},
        tables | {"score": pb.LinearGaussian([[10, 11], [14, 15]], [[1, 1], [1, 1]])},
        decisions=["act"],
        utilities={"gain": [list(own.values()) for own in UTILITIES.values()]},
    )
    return network.as_prior(default=2).update(rows).posterior(draws=DRAWS)


def _classifier(rows):
    return pb.learn(rows, "ill", require=[("arm", "score")])


def _forests(rows):
    return _classifier(rows).average(12, draws=DRAWS)


def _dags(rows):
    return pb.learn(rows, method="hill-climb", require=[("arm", "score")]).average(
        12, over="dags", draws=DRAWS
    )


KINDS = {
    "closed form": (PLAIN, _fit(DAG)),
    "classifier": (PLAIN, lambda rows: _classifier(rows).conjugate(DRAWS)),
    "sampled": (PLAIN, _sampled),
    "imported": (PLAIN, _imported),
    "empty cells": (_with_gaps(PLAIN), _fit(DAG, "marginalize")),
    "regressions": (PLAIN, _fit(DAG, families={"ill": pb.Logistic(), "score": pb.Linear()})),
    "survey": (SURVEY, _fit(DAG, sampling_weights="weight")),
    "streamed": (PLAIN, _streamed),
    "expert": (PLAIN, _taught),
    "forests": (SITES, _forests),
    "dags": (SITES, _dags),
    "clusters": (WARDS, _fit(DAG, clusters="ward")),
    "clustered analysis": (WARDS, _analyze(clusters="ward")),
    "group term": (
        WARDS,
        _fit(DAG | {"score": ["ill", "arm", "ward"]}, families={"score": pb.Linear(groups="ward")}),
    ),
    "censored": (TRIAL, _fit(DAG | {"days": ["arm"]}, **CENSORED)),
    "imputed censored analysis": (_with_gaps(TRIAL), _analyze(**CENSORED)),
    "hidden classes": (PLAIN, _fit(HIDDEN, hidden={"kind": 2})),
    "dynamic": (VISITS, _fit(DAG | {"ill": ["arm", pb.lag("ill")]}, **PANEL)),
    "dynamic analysis": (VISITS, _analyze(**PANEL)),
    "hidden Markov": (
        VISITS,
        _fit(HIDDEN | {"kind": [pb.lag("kind"), "arm"]}, hidden={"kind": 2}, **PANEL),
    ),
    "unrolled": (VISITS, lambda rows: case("dynamic").posterior.unroll(3)),
    "loaded": (PLAIN, lambda rows: pb.load(case("classifier").file())),
    "loaded with rows": (PLAIN, lambda rows: pb.load(case("classifier").file(rows=True))),
}
"""Each kind's table, and the function from that table to its posterior."""

EVERY = set(KINDS)
ANALYSES = {kind for kind in KINDS if kind.endswith("analysis")}
AVERAGES = {"forests", "dags"}
DURATIONS = {"censored", "imputed censored analysis"}
DYNAMIC = {"dynamic", "dynamic analysis", "hidden Markov"}
HIDDEN_STATES = {"hidden classes", "hidden Markov"}
CLASSIFIERS = {"classifier", "forests", "loaded", "loaded with rows"}
WITHOUT_ROWS = {"streamed", "loaded"}


@dataclass(frozen=True)
class Case:
    """A kind's posterior, the table that it was fitted to, and its labels of the columns."""

    kind: str
    posterior: pb.Posterior
    table: pd.DataFrame

    def label(self, column):
        return (column, 2) if self.kind == "unrolled" else column

    arm, ill, score = (property(lambda self, n=name: self.label(n)) for name in COLUMNS)

    @property
    def given(self):
        return {self.arm: "b"}

    @cached_property
    def answer(self):
        """The answer that most others are compared with."""
        return self.posterior.query(self.ill, self.given)

    @cached_property
    def verdicts(self):
        """The checks, as the pages take them."""
        has_none = self.kind in {*WITHOUT_ROWS, "hidden Markov"}
        fit = None if has_none else pb.check_fit(self.posterior)
        return {"check": pb.check(self.posterior), "fit": fit}

    def near(self, expected):
        """Allow for the Monte Carlo error of a simulated answer, and otherwise for rounding."""
        return pytest.approx(expected, abs=0.02 if self.answer.mcse else 1e-6)

    @property
    def rows(self):
        """Ten wards' rows, under the posterior's labels."""
        rows = self.table.head(60)
        return rows[COLUMNS].rename(columns=self.label) if self.kind == "unrolled" else rows

    def path(self, name):
        return Path(FOLDER.name, f"{self.kind} {name}")

    @cached_property
    def csv(self):
        self.table.to_csv(path := self.path("table.csv"), index=False)
        return path

    def file(self, rows=False):
        """Return the saved posterior."""
        if not (path := self.path(f"{rows}.pgmb")).exists():
            self.posterior.save(path, rows=rows)
        return path


@cache
def case(kind):
    table, make = KINDS[kind]
    return Case(kind, make(table), table)


@dataclass(frozen=True)
class Refusal:
    """Some kinds are refused with these ``words``, which name a way out.

    That is a function of the case which follows it, or the kind that it tells the user to make.
    """

    kinds: Collection[str]
    words: str
    way_out: Callable | str


class Rows(dict):
    """The rows of a matrix by name. Calling it adds one, with the kinds that it is refused for."""

    def __call__(self, *refusals):
        def add(cell):
            self[cell.__name__] = cell, refusals
            return cell

        return add


class RefusedError(Exception):
    """A command has ended with the status of bad input, and this message."""


def run_cell(cell, refusals, kind):
    """Run a cell or, where it is to be refused, read the refusal and follow its way out."""
    refusal = next((own for own in refusals if kind in own.kinds), None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pb.PgmBayesWarning)
        if refusal is None:
            _passes(cell, kind)
            return
        with pytest.raises((pb.PgmBayesError, RefusedError), match=refusal.words):
            cell(case(kind))
        if isinstance(refusal.way_out, str):
            _passes(cell, refusal.way_out)
        else:
            refusal.way_out(case(kind))


@cache
def _passes(cell, kind):
    cell(case(kind))
