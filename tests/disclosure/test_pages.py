"""A report and an explorer name nobody, and show nothing that comes from a few rows."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.disclosure.pages import Shown, shown_effect
from pgmbayes.report.views import effect_page
from tests.disclosure.planted import (
    DAG,
    HER,
    PLAIN,
    holds,
    in_every_unit,
    numbers_in,
    payload_of,
    printed_numbers,
    staff,
    text_of,
)

pytestmark = pytest.mark.filterwarnings("ignore::pgmbayes.PgmBayesWarning")

NAMES = [f"{first} {last}" for first in ("Ann", "Bob", "Eve") for last in ("Ames", "Cole", "Dahl")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "page.html"


def shown(posterior):
    return Shown.of(posterior, small_cells=False).posterior


def visits(times):
    rng = np.random.default_rng(2)
    hiv = np.repeat(np.where(np.arange(len(NAMES)) % 3, "negative", "positive"), times)
    columns = {"patient_name": np.repeat(NAMES, times), "hiv": hiv}
    return pd.DataFrame(columns | {"cd4": rng.normal(800 - 300 * (hiv == "positive"), 90).round(1)})


def test_the_report_shows_neither_her_cell_nor_a_total_that_has_it(path):
    table = staff()
    posterior = pb.fit(table, DAG, target="left", **PLAIN).posterior()
    posterior.write_report(path)
    # Her class is not shown either, as it would be if the other class had a count of 0.
    assert len(re.findall(r"director\s+–\s+–\s+withheld", text_of(path))) == 2
    assert "fewer than 5 rows" in text_of(path)
    hers = posterior.query("pay", {"role": "director", "left": "no"}).mean
    for value in (hers, HER["pay"], HER["bonus"], table["pay"].mean()):
        assert not holds(printed_numbers(path), value, 2e-4)


@pytest.mark.parametrize("options", [PLAIN, {"transform": "auto"}], ids=["plain", "auto"])
def test_the_explorer_holds_no_rows_own_number(path, options):
    table = staff()
    posterior = pb.learn(table, "left", **options).posterior(draws=200)
    posterior.write_explorer(path)
    scales = map(vars, shown(posterior).schema.continuous)
    description, members, exact = payload_of(path)
    held = numbers_in([description["variables"], description["formulas"], members, exact])
    held = np.r_[in_every_unit(held, scales), printed_numbers(path)]
    for name in ("pay", "bonus"):
        assert not [own for own in table[name] if own % 1 and holds(held, own, 1e-9)]
    assert not holds(held, HER["pay"], 1e-3)


def test_the_explorers_numbers_do_not_depend_on_her_pay(path):
    def exported(pay):
        dag = {"role": ["left"], "pay": ["left", "role"]}
        pb.fit(staff(pay=pay), dag, target="left", **PLAIN).posterior(draws=200).write_explorer(
            path
        )
        description, _, exact = payload_of(path)
        return numbers_in(
            [description[key] for key in ("variables", "formulas", "drivers")] + exact
        )

    assert exported(400_000) == pytest.approx(exported(900_000), abs=1e-6)


def chain(her):
    """Return a chain of states below a role that only the last row has."""
    rng = np.random.default_rng(3)
    role = rng.choice(["clerk", "engineer"], 200)
    table = pd.DataFrame(rng.choice(["no", "yes"], (200, 4)), columns=["sex", "hiv", "ill", "off"])
    row = pd.DataFrame([her | {"role": "director"}])
    return pd.concat([table.assign(role=role), row], ignore_index=True)


CHAIN = [("sex", "role"), ("role", "hiv"), ("hiv", "ill"), ("ill", "off")]


def test_no_table_differs_from_its_neighbours_by_her_row():
    table = chain(dict.fromkeys(["sex", "hiv", "ill", "off"], "yes"))
    counts = shown(pb.fit(table, CHAIN).posterior()).record.statistics
    assert not counts["hiv"].table[1].any()
    assert counts["ill"].count == pytest.approx(counts["hiv"].table.sum(axis=0))
    assert counts["off"].count == pytest.approx(counts["ill"].table.sum(axis=0))
    roles = counts["role"]
    assert roles.count == pytest.approx(counts["sex"].table)
    assert roles.table[:, 1] / roles.count == pytest.approx([1 / 201] * 2)


@pytest.mark.parametrize("kind", ["hierarchical", "logistic", "average"])
def test_her_status_is_withheld_from_every_kind_of_posterior(kind):
    def answer(hiv):
        table = chain({"sex": "yes", "hiv": hiv, "ill": "no", "off": "no"})
        if kind == "average":
            posterior = pb.learn(table, "sex", require=[("role", "hiv")]).average(10)
        elif kind == "logistic":
            posterior = pb.fit(table, CHAIN, families={"hiv": pb.Logistic()}).posterior()
        else:
            posterior = pb.fit(table, CHAIN, prior=pb.Prior(pooling=kind)).sample(seed=0)
        return shown(posterior).query("hiv", {"role": "director", "sex": "yes"})["yes"]

    assert answer("yes") == pytest.approx(answer("no"), abs=1e-6)


def test_a_survey_respondent_is_one_row_whatever_her_weight():
    table = staff().assign(w=[1.0] * 300 + [20.0])
    posterior = pb.fit(table, DAG, target="left", sampling_weights="w", **PLAIN).posterior()
    assert not shown(posterior).record.statistics["pay"].count[:, 1].any()


@pytest.mark.parametrize(("route", "times"), [(pb.analyze, 12), (pb.learn, 4), (pb.learn, 12)])
def test_people_who_are_kept_as_states_are_neither_named_nor_told_apart(path, route, times):
    posterior = route(visits(times), "hiv", discrete=["patient_name"])
    posterior = posterior if route is pb.analyze else posterior.posterior(draws=200)
    posterior.write_explorer(path)
    assert "Ames" not in path.read_text("utf-8") + str(payload_of(path)[1])
    page = shown(posterior)._at_means()
    chances = [
        page.query("hiv", {"patient_name": own})["positive"]
        for own in page.schema["patient_name"].states
    ]
    assert np.ptp(chances) < 0.15


def test_the_report_names_nobody_unless_it_is_told_to(path):
    posterior = pb.fit(visits(6), [("patient_name", "hiv")]).posterior(draws=200)
    posterior.write_report(path)
    assert "Ames" not in text_of(path)
    posterior.write_report(path, small_cells=True)
    assert "Ames" in text_of(path)


def test_a_model_with_no_small_cell_is_shown_as_it_is():
    posterior = pb.learn(pb.load_example("penguins"), "species", misfit=False).posterior()
    assert shown(posterior) is posterior


def test_the_page_of_an_earlier_releases_analysis_has_other_knots_and_the_same_answers():
    loaded = pb.load(Path(__file__).parents[1] / "formats" / "version-2" / "analyze.pgmb")
    page, moved = shown(loaded), []
    for name, family in loaded.record.families.items():
        bases = zip(
            family.form.terms.bases, page.record.families[name].form.terms.bases, strict=True
        )
        moved += [
            np.isin(old.knots, new.knots).mean() for old, new in bases if old.knots is not None
        ]
    assert min(moved) == 0
    for name in (variable.name for variable in loaded.schema.continuous):
        old, new = loaded.expectation(name), page.expectation(name)
        assert new.mean == pytest.approx(old.mean, abs=(old.upper - old.lower) / 8)


def test_the_fit_check_on_a_page_shows_no_subgroup_that_is_everyone_but_her():
    table = staff()
    table["role"] = table["role"].where(table["role"] == "director", "staff")
    posterior = pb.fit(table, {"role": [], "pay": [], "left": []}, transform=None).posterior()
    fit = pb.check_fit(posterior)
    assert (fit.table["rows"] == 300).any()
    page = Shown.of(posterior, small_cells=False).fit(fit)
    assert not (page.table["rows"] == 300).any()
    assert page.verdict == fit.verdict
    assert not [text for text in page.table["quantity"] if "412345" in text]


def test_the_page_of_an_effect_leaves_out_her_group_and_a_sibling(path):
    table = staff().assign(course=["no", "yes"] * 150 + ["no"])
    found = pb.effect(table, "age", "course", adjust=["left"], by="role")
    path.write_text(effect_page(found), "utf-8")
    assert "director" in effect_page(found, small_cells=True)
    assert "director" not in text_of(path)
    assert ("role = clerk" in text_of(path)) != ("role = engineer" in text_of(path))
    assert "unadjusted" not in text_of(path).replace("left unadjusted", "")


def test_the_page_of_an_effect_does_not_compare_with_one_row(path):
    found = pb.effect(staff(), "pay", "role", values=["clerk", "director", "engineer"], adjust=[])
    assert shown_effect(found).values == ("clerk", "engineer")
    assert "director" not in effect_page(found)
    alone = pb.effect(staff(), "pay", "role", values=["clerk", "director"], adjust=[])
    assert "No comparison is left" in effect_page(alone)


def test_the_pictures_of_overlap_draw_no_single_row():
    table = staff().assign(course=lambda t: np.where(t["age"] + t.index % 15 > 47, "yes", "no"))
    ax = pb.effect(table, "bonus", "pay", adjust=["age"]).plot("overlap")
    (mesh,) = ax.collections
    assert mesh.get_array().min() >= 5
    assert ax.get_ylim()[1] < HER["pay"] / 2
    found = pb.effect(table, "bonus", "course", adjust=["age"])
    for place, bars in zip((1, 0), found.plot("overlap").patches, strict=True):
        rows = np.histogram(
            found.overlap.score[found.overlap.exposure == place], bars.get_data().edges
        )[0]
        assert rows[rows > 0].min() >= 5


def test_a_rare_state_among_very_many_loses_its_own_intercept():
    rng = np.random.default_rng(4)
    school = np.r_[np.repeat(np.arange(90), 8), np.repeat(np.arange(90, 110), 3)]
    level = rng.choice([-2.0, 2.0], 110)
    table = pd.DataFrame({"school": school, "score": rng.normal(level[school])})
    posterior = pb.analyze(table, "score", discrete=["school"], draws=200)
    page = shown(posterior)

    def agreement(source, codes):
        states = source.schema["school"].states
        means = [source.expectation("score", {"school": states[code]}).mean for code in codes]
        return np.mean(means * level[codes]) / 4

    assert agreement(posterior, np.arange(90, 110)) > 0.5
    assert abs(agreement(page, np.arange(90, 110))) < 0.2
    assert agreement(page, np.arange(5)) == pytest.approx(agreement(posterior, np.arange(5)), 0.01)


def test_the_mean_of_the_top_five_does_not_give_an_outlier_among_them():
    def top(pay):
        posterior = pb.fit(staff(pay=pay), {"pay": []}, transform="auto").posterior()
        return shown(posterior).schema["pay"].groups.means[-1]

    assert top(400_000) == top(410_000)


def test_a_number_that_is_one_rows_state_is_not_shown():
    table = pd.DataFrame({"pay": [30_000, 50_000] * 20 + [412_345], "children": [0, 1] * 20 + [7]})
    page = shown(pb.fit(table, [("pay", "children")]).posterior())
    assert page.schema["pay"].states == (30_000, 50_000, "(rare 1)")
    assert page.schema["children"].states == (0, 1, 7)


@pytest.mark.parametrize("families", [None, {"age": pb.Linear()}])
def test_what_is_handed_over_keeps_the_widening_for_misfit(tmp_path, families):
    dag = {"age": ["role"], "pay": ["role"], "bonus": []}
    posterior = pb.fit(staff(), dag, families=families, misfit=True, **PLAIN).posterior(draws=500)
    posterior.save(tmp_path / "model.pgmb")
    for own in (posterior, shown(posterior), pb.load(tmp_path / "model.pgmb")):
        assert own.probability({"bonus": pb.above(5000)}, {"role": "clerk"}).widening > 2
