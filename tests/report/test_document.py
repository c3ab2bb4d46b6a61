import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import pgmbayes as pb
from pgmbayes.report.pictures.columns import group_averages
from tests.explorer.browsing import launched
from tests.report.names import CLASS, COLUMNS, IMAGE
from tests.report.pages import MEASURES, Parsed

SECTIONS = ["Findings", "Checks", "Data", "Network", "Method", "For the analyst"]
CODE = re.compile(r"\w\(\)|\bpb\.|\bmodel\.\w|\w=|\(first\)|lag\(|past\(")
PAIR = [("species", "sex"), ("sex", "body_mass_g")]


def written(posterior, folder, **options):
    posterior.write_report(folder / "report.html", **options)
    return Parsed((folder / "report.html").read_text("utf-8"))


def story(page):
    """Return what is written for the lay reader."""
    return page.text.rpartition("For the analyst")[0]


def test_in_a_browser_markup_stays_text_and_everything_fits(odd, tmp_path):
    path = tmp_path / "report.html"
    odd.write_report(path)
    links = re.findall(r'<\w+ [^<>]*?(?:src|href)="([^"]*)', path.read_text("utf-8"))
    assert {link[:5] for link in links} == {"#part"}
    with sync_playwright() as playwright:
        tab = launched(playwright).new_page()
        for width in (360, 768, 1280):
            tab.set_viewport_size({"width": width, "height": 800})
            tab.goto(path.as_uri())
            page = tab.evaluate(f"() => {{{MEASURES}}}")
            assert (page["overflow"], page["scrolled"], page["cut"]) == (0, 0, 0)
            assert page["narrowest"] > 60
    assert page["title"] == f"What goes with {CLASS}"
    assert page["headings"] == SECTIONS
    assert all(str(name) in page["text"] for name in [*COLUMNS.values(), IMAGE])
    assert not {"script", "b", "img"} & set(page["tags"])
    assert "left out here" not in page["text"]
    assert "The traces have the largest R-hat" in page["text"]
    assert re.search(rf"seed\s+1\s.*numpy {np.__version__}", page["text"], re.S)


def test_an_analysis_describes_only_what_was_run_and_has_no_code(analysis, tmp_path):
    page = written(analysis, tmp_path)
    assert not re.search("sampler|closed form|exact formulas|R-hat|not run", page.text)
    assert not CODE.search(story(page))
    compared = [row[0] for row in page.rows if row[-1] == "yes" and not row[0].endswith("?")]
    assert len(compared) > 10
    assert all(re.search("species|sex|body_mass_g", quantity) for quantity in compared)


def test_the_advice_after_a_misfit_has_no_code(penguins, tmp_path):
    posterior = pb.learn(penguins, "species", method="naive").posterior(draws=200)
    fit = pb.check_fit(posterior)
    assert CODE.search(" ".join(fit.remedies))
    page = written(posterior, tmp_path, fit=fit)
    assert "; the model says" in story(page)
    assert not CODE.search(story(page))


def test_a_panel_has_forecasts_and_no_labels_of_lags(tmp_path):
    levels = np.random.default_rng(0).normal(size=(40, 6)).cumsum(axis=1)
    rows = pd.DataFrame(
        {"who": np.repeat(range(40), 6), "t": [*range(6)] * 40, "y": levels.ravel()}
    )
    page = written(pb.learn(rows, time="t", clusters="who").posterior(draws=200), tmp_path)
    assert "where the previous y is above" in page.text
    assert "What goes with who" not in page.text
    assert "Forecasts of y" in page.text
    assert "1 variable, from 240 rows" in page.text
    assert not CODE.search(story(page))
    assert not re.search(r"\(first\)|lag\(", page.text)


def test_groups_show_how_much_they_differ_and_no_single_one(tmp_path):
    rng, school = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    score = np.append(rng.normal(size=59), 4)[school] + rng.normal(size=360)
    rows = pd.DataFrame({"school": school, "score": score, "coin": rng.choice(["h", "t"], 360)})
    posterior = pb.fit(rows, {"score": [], "coin": []}, clusters="school").posterior(draws=200)
    page = written(posterior, tmp_path)
    assert "60 groups of school" in page.text
    strengths = re.search(
        r"What goes with school.*scorecoin\s*(0\.\d\d)(0\.\d\d)", page.text, re.S
    ).groups()
    within = rows.groupby("school")["score"].var().mean()
    assert float(strengths[0]) == pytest.approx((1 - within / score.var()) ** 0.5, abs=0.03)
    assert float(strengths[1]) < 0.35
    (bars,) = group_averages(posterior.record.rows, "school", "score").marks
    groups = 60 * bars.y * np.diff(bars.x)
    assert groups[groups > 0].min() > 4.999
    assert bars.x[-1] < score[-6:].mean() - 1


def test_a_report_loads_neither_matplotlib_nor_scipys_statistics(tmp_path):
    code = (
        "import sys, pgmbayes as pb; table = pb.load_example('penguins').dropna()[::8];"
        "pb.learn(table, 'species').posterior(draws=100).write_report('report.html');"
        "assert not {'matplotlib', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_check_made_already_is_the_one_reported(sampled, failed, tmp_path):
    page = written(sampled, tmp_path, check=failed)
    assert re.search(r"right\?\s+Check FAILED: \d+ of \d+ comparisons, at 'island'", page.text)
    assert page.text.index("these findings may be wrong") < page.text.index("goes most with")


def test_a_loaded_closed_form_with_bins_and_no_target(penguins, tmp_path):
    with pytest.warns(pb.PgmBayesWarning, match="'id'"):
        model = pb.learn(
            penguins.assign(id=range(344)), method="hill-climb", bins={"body_mass_g": 3}
        )
    model.conjugate(seed=7).save(tmp_path / "model.pgmb")
    page = written(pb.load(tmp_path / "model.pgmb"), tmp_path)
    assert "Fit not checked: the model keeps no rows" in page.text
    assert "Rows: not run" in page.text
    assert ["body_mass_g", "binned, 3 states"] in [row[:2] for row in page.rows]
    assert "id" in [row[0] for row in page.rows]
    assert ["seed", "7"] in page.rows
    assert "left out here" not in page.text


def test_a_given_forest_saved_without_rows_says_what_it_cannot_show(penguins, tmp_path):
    arcs = [("species", "sex"), ("species", "island")]
    pb.fit(penguins, arcs, target="species").conjugate().save(tmp_path / "model.pgmb")
    assert "keeps no rows" in written(pb.load(tmp_path / "model.pgmb"), tmp_path).text


@pytest.mark.parametrize(
    ("prior", "missing", "expected"),
    [
        (pb.Prior(pooling="hierarchical"), "available", "concentration(sex)"),
        (None, "marginalize", "empty cells were marginalized"),
    ],
)
def test_with_no_closed_form_the_checks_not_run_are_named(
    penguins, tmp_path, prior, missing, expected
):
    sampled = pb.fit(penguins, PAIR, prior=prior).sample(300, seed=1, missing=missing)
    check = pb.check(sampled)
    page = written(sampled, tmp_path, check=check)
    assert check.skipped
    assert all(own.replace("'", "") in page.text.replace("'", "") for own in check.skipped)
    assert expected in page.text


def test_soybean_large_stays_under_5_mb_with_every_estimate(shared_table, tmp_path):
    with pytest.warns(pb.PgmBayesWarning, match="is a function of"):
        model = pb.learn(*shared_table("soybean_large"))
    sampled = model.sample(150, chains=2, tune=150, seed=1)
    page = written(sampled, tmp_path, small_cells=True)
    assert (tmp_path / "report.html").stat().st_size < 5e6
    assert len(re.findall(r"\d\.\d{3}–\d\.\d{3}", page.text)) == len(sampled.diagnostics)


def test_a_refusal_leaves_the_old_report(model, failed, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(pb.PgmBayesError, match="of this posterior"):
        model.conjugate().write_report(path, check=failed)
    assert path.read_text() == "old"
    with pytest.raises(pb.DataError, match="no folder"):
        model.conjugate().write_report(tmp_path / "absent" / "report.html")
