import re

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.inference.events import Range
from pgmbayes.report.findings import Associations, associations, findings
from tests.report.test_document import written


@pytest.fixture(scope="module")
def study():
    """Smoking raises the risk much, exercise lowers it less, and the coin does nothing."""
    rng, rows = np.random.default_rng(0), 2000
    smokes, coin, exercise = rng.random(rows) < 0.4, rng.random(rows) < 0.5, rng.normal(5, 2, rows)
    ill = rng.random(rows) < 1 / (1 + np.exp(1 - 2 * smokes + 0.25 * exercise))
    words = {"smokes": smokes, "coin": coin, "ill": ill}
    return pd.DataFrame({k: np.where(v, "yes", "no") for k, v in words.items()}).assign(
        exercise=exercise
    )


def test_findings_come_strongest_first_with_their_direction(study):
    posterior = pb.learn(study, "ill").conjugate()
    smokes, exercise, coin = findings(posterior)
    assert (smokes.variable, exercise.variable, coin.variable) == ("smokes", "exercise", "coin")
    assert smokes.groups == ("smokes is no", "smokes is yes")
    shares = study.groupby("smokes")["ill"].apply(lambda ill: (ill == "yes").mean())
    assert [own.mean for own in smokes.estimates] == pytest.approx(list(shares), abs=0.005)
    assert smokes.sentence.startswith(f"ill is yes in {shares['yes']:.0%} of cases where smokes")
    assert re.fullmatch(r"exercise is above [\d.]+", exercise.groups[0])
    assert exercise.sentence.endswith("almost certain.")
    assert not coin.sentence.endswith("almost certain.")


def test_without_a_target_the_findings_follow_the_arcs(study):
    (found,) = findings(pb.fit(study, [("ill", "exercise")]).conjugate())
    assert found.sentence.startswith("The mean of exercise is")
    assert found.groups == ("ill is yes", "ill is no")


def test_a_model_that_does_not_suit_its_rows_says_so_before_its_findings(penguins, tmp_path):
    model = pb.learn(penguins, "species", method="naive", misfit=False)
    page = written(model.conjugate(), tmp_path)
    assert page.text.index("does not suit the data, so") < page.text.index("species goes most with")
    assert "Check passed" in page.text
    assert "Fit check FAILED" in page.text


def test_strength_is_the_size_of_the_correlation_and_zero_for_none():
    x, noise, other = np.random.default_rng(0).normal(size=(3, 4000))
    table = pd.DataFrame({"x": x, "y": 0.6 * x + 0.8 * noise, "other": other})
    simulated = associations(pb.fit(table, {"y": ["x"], "other": []}, transform=None).posterior())
    assert simulated.strength("x", "y") == pytest.approx(0.6, abs=0.03)
    assert simulated.strength("other", "y") < 0.03


def test_an_analysis_has_one_measure_of_strength_throughout(study, tmp_path):
    posterior = pb.analyze(study, "ill")
    page = written(posterior, tmp_path)
    for found in findings(posterior)[:2]:
        assert [found.variable, f"strength {found.strength:.2f}", found.sentence] in page.rows
        assert [found.variable, "ill", f"{found.strength:.2f}"] in page.rows
    assert posterior.notes[0].replace("'ill'", "ill") in page.text
    assert "strongest arcs" not in page.text
    assert "Fit check passed" in page.text


@pytest.mark.parametrize("target", ["ill", "exercise"])
def test_findings_that_share_particles_agree_with_single_questions(study, target):
    rows = study.head(300).assign(rare=["a"] * 285 + ["b"] * 15)
    posterior, shared = pb.analyze(rows, target), []
    for found in findings(posterior):
        for event, own in zip(found.events, found.estimates, strict=True):
            given = {found.variable: event}
            if found.state is None:
                alone = posterior.expectation(target, given)
            else:
                alone = posterior.probability({target: found.state}, given)
            ends = pytest.approx([alone.mean, alone.lower, alone.upper], abs=alone.draws.std() / 2)
            assert [own.mean, own.lower, own.upper] == ends
            assert own.draws.std() == pytest.approx(alone.draws.std(), rel=0.1)
            shared.append(not own.title)
    assert shared.count(False) == 1  # The rare group gets particles of its own.


@pytest.mark.parametrize(
    ("values", "cuts", "names"),
    [
        ([0, 1, 2, 9], [0, 1, 3], ["0", "1", "2 to 3", "4 or more"]),
        ([-2, 0, 5], [-1], ["at most −1", "0 or more"]),
        ([0, 0.5, 7.25], [0, 2], ["0", "above 0 and at most 2", "above 2"]),
        ([2700, 6300], [4500], ["at most 4,500", "above 4,500"]),
    ],
)
def test_a_numbers_groups_are_named_by_the_values_that_they_hold(values, cuts, names):
    simulated = Associations(pd.DataFrame({"x": values}), {})
    groups = map(Range, [-np.inf, *cuts], [*cuts, np.inf])
    assert [simulated.group_name("x", group) for group in groups] == names
