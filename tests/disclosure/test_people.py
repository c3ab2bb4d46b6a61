"""The limits count people, where each has many rows."""

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.disclosure.pages import Shown

DAG = {"pressure": ["diagnosis"]}
LAGGED = DAG | {"mood": [pb.lag("mood")]}
CHAIN = {"phase": [pb.lag("phase")], "mood": ["phase"]}
LUPUS = {"diagnosis": "lupus"}


def visits(ill, people=40, column="patient"):
    """Return 10 visits of each person. The first few have lupus, and a pressure near 180."""
    rng, person = np.random.default_rng(0), np.repeat(np.arange(people), 10)
    columns = {
        column: person,
        "visit": np.tile(np.arange(10), people),
        "diagnosis": np.where(person < ill, "lupus", "flu"),
        "pressure": rng.normal(120, 3, len(person)) + 60 * (person < ill),
        "mood": rng.choice(["low", "high"], len(person)),
    }
    return pd.DataFrame(columns)


def fitted(rows, dag, **keywords):
    model = pb.fit(rows, dag, transform=None, clusters=rows.columns[0], **keywords)
    return model.posterior(draws=200)


KINDS = {
    "patients": lambda ill: fitted(visits(ill), DAG),
    "unnamed clusters": lambda ill: fitted(visits(ill, column="unit"), DAG),
    "panel": lambda ill: fitted(visits(ill), LAGGED, time="visit"),
    "small panel": lambda ill: fitted(visits(ill, 12), LAGGED, time="visit"),
    "hidden Markov": lambda ill: fitted(
        visits(ill, 12), DAG | CHAIN, time="visit", hidden={"phase": 2}
    ),
}


def gives_their_pressure(posterior, given=LUPUS):
    return 170 < posterior.expectation("pressure", given).mean < 190


def reloaded(posterior, folder):
    posterior.save(folder / "model.pgmb")
    return pb.load(folder / "model.pgmb")


pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("ill", "saved", "shown"), [(2, False, False), (4, True, False), (5, True, True)]
)
def test_a_file_needs_three_people_and_a_page_five(kind, ill, saved, shown, tmp_path):
    posterior = KINDS[kind](ill)
    assert gives_their_pressure(posterior)
    loaded = reloaded(posterior, tmp_path)
    assert gives_their_pressure(loaded) == saved
    for own in (posterior, loaded):
        assert gives_their_pressure(Shown.of(own, small_cells=False).posterior) == shown


@pytest.mark.parametrize("ill", [1, 6])
@pytest.mark.parametrize("in_time", [False, True])
def test_a_hidden_state_that_is_one_person_is_withheld(ill, in_time, tmp_path):
    dag = {"pressure": ["kind"], "kind": [pb.lag("kind")] * in_time}
    posterior = fitted(visits(ill, 14), dag, hidden={"kind": 2}, time="visit" if in_time else None)
    states = [{"kind": state} for state in posterior.schema["kind"].states]
    (given,) = (own for own in states if gives_their_pressure(posterior, own))
    for own in (reloaded(posterior, tmp_path), Shown.of(posterior, small_cells=False).posterior):
        assert gives_their_pressure(own, given) == (ill == 6)


def test_schools_are_not_people():
    posterior = fitted(visits(1, column="school"), DAG)
    assert gives_their_pressure(Shown.of(posterior, small_cells=False).posterior)


def test_the_pages_of_three_patients_name_no_diagnosis_of_one(tmp_path):
    rows = visits(1, 3).assign(diagnosis=np.repeat(["lupus", "gaucher", "fabry"], 10))
    posterior = fitted(rows, LAGGED, time="visit")
    posterior.write_explorer(tmp_path / "explorer.html")
    posterior.write_report(tmp_path / "report.html")
    assert not any("gaucher" in page.read_text("utf-8") for page in tmp_path.iterdir())
