import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.data.coding import code_table
from pgmbayes.inference.engines import forest
from pgmbayes.posterior import predictions
from tests.inference.drawn import DrawsOnly, network_of
from tests.inference.oracle import random_network
from tests.tables import UNIFORM


@pytest.fixture(scope="module")
def penguins():
    return pb.load_example("penguins")


@pytest.fixture(scope="module")
def posterior(penguins):
    return pb.learn(penguins, "species", prior=UNIFORM).conjugate(200)


@pytest.mark.filterwarnings("ignore:This posterior's CPDs depend")
@pytest.mark.parametrize("target", ["d0", "d2"], ids=["forest", "any DAG"])
@pytest.mark.parametrize("kind", ["closed", "independent", "dependent"])
def test_each_row_is_answered_as_its_query_is(monkeypatch, target, kind):
    rng = np.random.default_rng(3)
    truth = random_network(rng, discrete=4, continuous=4, forest=target == "d0")
    posterior = pb.fit(truth.simulate(300, seed=0), truth.dag, target=target).conjugate(20)
    if kind != "closed":
        posterior = DrawsOnly(posterior, kind == "independent")
    frame = truth.simulate(10, seed=1).astype(object)
    frame = frame.mask(rng.random(frame.shape) < np.linspace(0, 1, 10)[:, None])
    monkeypatch.setattr(predictions, "INTERVAL_CELLS", 200)
    found = [posterior.predict_proba(frame), *posterior.predict_interval(frame, 0.8)]
    joint = predictions.class_log_joint(posterior, code_table(frame, posterior.schema))
    for place, row in frame.drop(columns=target).iterrows():
        answer = posterior.query(target, row, prob=0.8)
        np.testing.assert_allclose([part.loc[place] for part in found], answer.table.T, rtol=1e-8)
        assert np.logaddexp.reduce(joint[place]) == pytest.approx(answer.log_evidence, abs=1e-9)


def test_joints_by_draw_are_in_the_users_units(posterior, penguins):
    rows = code_table(penguins[:2], posterior.schema)
    joint = predictions._drawn(posterior, rows, posterior.schema["species"], True).T
    assert joint.shape == (200, 2, 3)
    row = penguins.iloc[1].to_dict() | {"species": "Gentoo"}
    assert joint[7, 1, 2] == pytest.approx(network_of(posterior, 7).log_evidence(row))


def test_rows_come_back_on_the_callers_index_whatever_the_columns(posterior, penguins):
    expected = posterior.predict_proba(penguins)
    assert list(expected.columns) == ["Adelie", "Chinstrap", "Gentoo"]
    order = [300, 3, 300, 17]
    muddled = penguins.loc[order, penguins.columns[::-1]].assign(species="Emperor", extra=1)
    with warnings.catch_warnings(action="error"):
        pd.testing.assert_frame_equal(posterior.predict_proba(muddled), expected.loc[order])
    assert list(posterior.predict_interval(muddled)[1].index) == order
    assert posterior.predict_proba(penguins[:0]).shape == (0, 3)
    assert posterior.predict_interval(penguins[:0])[0].shape == (0, 3)


def test_a_wholly_empty_row_gets_the_class_prior(posterior, penguins):
    found = posterior.predict_proba(dict.fromkeys(penguins.columns))
    np.testing.assert_allclose(found.iloc[0], np.array([153, 69, 125]) / 347)


def test_an_unseen_state_counts_as_empty_with_one_warning(posterior, penguins):
    with pytest.warns(pb.PgmBayesWarning, match="'Atlantis' in column 'island'") as caught:
        found = posterior.predict_proba(penguins.assign(island="Atlantis"))
    assert len(caught) == 1
    pd.testing.assert_frame_equal(found, posterior.predict_proba(penguins.drop(columns="island")))


def test_integers_that_became_floats_are_the_same_states(posterior, penguins):
    floats = penguins.assign(year=penguins["year"].astype(float).mask(penguins.index == 0))
    expected = posterior.predict_proba(penguins)[1:]
    pd.testing.assert_frame_equal(posterior.predict_proba(floats)[1:], expected)


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0.0), (1.0, 1e9)])
def test_units_and_origin_change_no_probability(posterior, penguins, factor, shift):
    def changed(frame):
        return frame.assign(flipper_length_mm=frame["flipper_length_mm"] * factor + shift)

    other, rows = (
        pb.learn(changed(penguins), "species", prior=UNIFORM).conjugate(),
        penguins.assign(body_mass_g=None),
    )
    np.testing.assert_allclose(
        other.predict_proba(changed(rows)), posterior.predict_proba(rows), atol=1e-6
    )


def test_another_class_prior_replaces_the_models(posterior, penguins):
    shares, rows = {"Gentoo": 1, "Adelie": 1, "Chinstrap": 2}, penguins[["bill_length_mm"]]
    expected = posterior.predict_proba(rows) * [1, 2, 1] / [153, 69, 125]
    found = posterior.predict_proba(rows, class_prior=shares)
    np.testing.assert_allclose(found, expected.div(expected.sum(axis=1), axis=0))
    for end in posterior.predict_interval({"island": None}, class_prior=[1, 0, 1]):
        np.testing.assert_allclose(end.iloc[0], [0.5, 0.0, 0.5])


@pytest.mark.parametrize("shares", [{"Adelie": 1}, [1, 1], [1, -1, 1], [0, 0, 0], "flat"])
def test_a_bad_class_prior_names_the_classes(posterior, penguins, shares):
    with pytest.raises(pb.DataError, match="a share for each of 'Adelie'"):
        posterior.predict_proba(penguins, class_prior=shares)


def test_dependent_draws_report_their_effective_size(posterior, penguins):
    weighted = DrawsOnly(posterior, _independent=False)
    with warnings.catch_warnings(action="error"):
        assert 150 < weighted.predict_proba({"island": "Dream"}).attrs["ess"] < 200
    with pytest.warns(pb.PgmBayesWarning, match="worst of these 2 rows"):
        assert weighted.predict_proba({"bill_length_mm": [40.0, 90.0]}).attrs["ess"] < 100


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("column", ["bill_length_mm", "flipper_length_mm"])
def test_an_absurd_number_is_refused_and_gives_no_nan(posterior, column):
    for asked in (posterior, DrawsOnly(posterior)):
        with pytest.raises(pb.ImpossibleEvidence, match="Row 2 "):
            asked.predict_proba({column: [40.0, 1e200]})
        with pytest.raises(pb.ImpossibleEvidence, match=f"{column} = 1e"):
            asked.query("species", {column: 1e200})


def test_rows_split_for_their_empty_parents_keep_their_answers(monkeypatch, posterior, penguins):
    rows = penguins[:40].assign(body_mass_g=penguins["body_mass_g"].where(penguins.index < 20))
    expected = posterior.predict_proba(rows)
    monkeypatch.setattr(forest, "CACHED_CELLS", 2000)
    pd.testing.assert_frame_equal(posterior.predict_proba(rows), expected, rtol=1e-10)


def test_a_model_without_a_target_cannot_predict(penguins):
    with pytest.raises(pb.PgmBayesError, match="no target"):
        pb.fit(penguins, [("species", "island")]).conjugate().predict_proba(penguins)


def test_a_dask_frame_is_predicted_by_partition(posterior, penguins):
    found = posterior.predict_proba(dd.from_pandas(penguins, npartitions=3))
    np.testing.assert_allclose(found.compute(scheduler="sync"), posterior.predict_proba(penguins))


@pytest.mark.parametrize("missing", ["available", "marginalize"])
@pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning", "ignore::RuntimeWarning")
def test_an_empty_class_under_a_very_vague_prior_makes_no_row_impossible(missing):
    birds = pb.load_example("penguins")[["species", "flipper_length_mm", "body_mass_g"]]
    birds.loc[::5, "body_mass_g"] = birds.loc[1::5, "flipper_length_mm"] = np.nan
    levels = {"species": ["Adelie", "Chinstrap", "Gentoo", "Emperor"]}
    prior = pb.Prior(continuous=pb.NormalInverseGamma(0, 1e-3, 1e-3, 1e-3))
    model = pb.learn(birds, "species", prior=prior, levels=levels)
    posterior = model.posterior(missing=missing, draws=100, seed=1)
    assert posterior.predict_proba(birds)["Emperor"].max() < 0.01
    assert posterior.predict_interval(birds)[1]["Emperor"].max() < 0.1
    assert posterior.query("species", {"body_mass_g": 5500})["Gentoo"] > 0.9
