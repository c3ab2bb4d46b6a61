"""A censored duration in the checks, in PyMC, in files, on pages and on the command line."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.cli import main
from pgmbayes.report import document
from tests.fitting.networks import log_density_gaps
from tests.survival.trials import CENSORED, END, cohort, trial

ROWS = trial(600)
FAMILIES = {"hazards": pb.Hazards(), "adaptive": pb.Adaptive()}


def fitted(family, rows=ROWS):
    return pb.fit(rows, [("arm", "days")], censored=CENSORED, families={"days": FAMILIES[family]})


@pytest.fixture(scope="module", params=FAMILIES)
def model(request):
    return fitted(request.param)


def test_the_check_passes(model):
    assert pb.check(model.posterior(draws=1000)).passed


def test_the_check_sees_life_tables_that_differ_from_the_marks():
    posterior = fitted("hazards").conjugate(100)
    rows = replace(posterior.record.rows, censored={})
    wrong = replace(posterior, record=replace(posterior.record, rows=rows))
    assert pb.check(wrong).verdicts["rows"] == "failed"


def test_nuts_agrees_with_the_closed_form():
    assert pb.check(fitted("hazards").sample(seed=0)).verdicts["closed form"] == "passed"


def test_the_pymc_node_is_censored(model):
    import pymc as pm

    made, posterior = model.to_pymc(observed=True), model.posterior(draws=2)
    assert "Censored" in type(made["days"].owner.op).__name__
    parameters, network = model.record.parameters("days"), posterior._batch.take(slice(1))
    drawn = posterior._draws_of("days")
    values = {f"{p.name}_days": p.in_user_units(drawn[p.key][0]) for p in parameters}
    made = pm.model.transform.conditioning.remove_value_transforms(made)
    logs = made.logp([made["days"]], sum=False)[0]
    found = logs.eval(
        {made.rvs_to_values[made[k]]: v for k, v in values.items()}, mode="FAST_COMPILE"
    )
    rows, family = model.record.rows, model.record.families["days"]
    own, x = network.distribution("days", rows.columns), rows.columns["days"][:, None]
    events = own.logpdf(x)[:, 0] - np.log(model.schema["days"].scale)
    bounds = np.log1p(-own.cdf(family.outlasted(x))[:, 0])
    assert found == pytest.approx(np.where(ROWS["died"], events, bounds), abs=1e-7)


def test_both_pymc_forms_count_a_censored_row_whose_parent_is_empty():
    rows = ROWS[:60].assign(arm=ROWS["arm"][:50])
    model, options = fitted("hazards", rows), {"missing": "marginalize"}
    made = model.to_pymc(observed=False, **options)
    assert np.ptp(log_density_gaps(model.to_pymc(observed=True, **options), made)) < 1e-6
    died = rows.assign(died=rows["died"].mask(rows["arm"].isna(), 1))
    other = replace(model, record=model.record.with_rows(model.record.rows_for("This", died)))
    assert np.ptp(log_density_gaps(other.to_pymc(observed=True, **options), made)) > 0.1


def test_the_fit_check_compares_curves_by_kaplan_and_meier():
    rows = trial(3000)
    assert pb.check_fit(fitted("hazards", rows).conjugate()).passed
    apart = pb.fit(rows, {"arm": [], "days": []}, censored=CENSORED, misfit=False).conjugate()
    worst = pb.check_fit(apart).table.iloc[0]
    assert (worst["passed"], worst["column"], worst["subgroup"][:3]) == (False, "days", "arm")


def test_misfit_widens_a_curve_whose_parent_is_left_out():
    apart = pb.fit(trial(3000), {"arm": [], "days": []}, censored=CENSORED).conjugate(1000)
    found = apart.probability({"days": pb.above(100)}, {"arm": "drug"})
    assert found.lower < found.observed.mean < found.upper
    curve = apart.survival(given={"arm": "drug"}).at(100)
    assert curve["lower"].item() == pytest.approx(found.lower, abs=0.03)
    assert apart.expectation("days", {"arm": "drug"}, up_to=300).widening > 3


def test_a_column_that_is_no_parent_gets_no_narrower_interval_than_its_own_rows_give():
    posterior = pb.learn(trial(300)[["site", "days", "died"]], censored=CENSORED).conjugate()
    found = posterior.probability({"days": pb.above(200)}, {"site": "north"})
    assert not posterior.dag.edges
    assert found.upper - found.lower > 0.85 * (found.observed.upper - found.observed.lower)


def test_a_loaded_posterior_gives_the_same_curves(model, tmp_path):
    posterior = model.posterior(draws=200)
    posterior.save(tmp_path / "trial.pgmb")
    loaded = pb.load(tmp_path / "trial.pgmb")
    pd.testing.assert_frame_equal(*(own.survival(by="arm").table for own in (loaded, posterior)))
    with pytest.raises(pb.DataError, match="follow-up"):
        loaded.expectation("days")


def test_life_tables_are_updated_without_their_rows(tmp_path):
    model = fitted("hazards")
    model.save(tmp_path / "trial.pgmb")
    new = trial(400, seed=1)
    found = (own.update(new).conjugate(100) for own in (pb.load(tmp_path / "trial.pgmb"), model))
    pd.testing.assert_frame_equal(*(own.survival(by="arm").table for own in found))


def test_a_file_holds_no_time_of_a_rare_group(tmp_path):
    def saved(days):
        lone = pd.DataFrame({"arm": ["other"], "site": "north", "days": days, "died": 1})
        with pytest.warns(pb.PgmBayesWarning, match="one or two rows"):
            fitted("hazards", pd.concat([ROWS, lone])).conjugate().save(tmp_path / "trial.pgmb")
        with pytest.warns(pb.PgmBayesWarning, match="saved without"):
            return pb.load(tmp_path / "trial.pgmb").record

    record = saved(777)
    place = record.schema["arm"].code("other")
    table = record.statistics["days"].counts.table
    assert not table[place].any()
    # The prior is centred on the rows that are kept, so no subtraction gives the other back.
    family = record.families["days"]
    assert family.alpha == pytest.approx(family.centred_on(table).alpha)
    assert record.prior.nodes["days"].alpha == pytest.approx(family.alpha)


def test_the_longest_time_is_not_kept():
    rows = cohort(200)
    last = pb.learn(rows, censored=CENSORED).schema.durations["days"].last
    assert np.sort(rows["days"])[-2] < last < rows["days"].max()


def test_the_picture_has_a_band_and_a_row_at_risk_for_each_arm(model):
    ax = model.posterior(draws=200).survival(by="arm").plot()
    assert [text.get_text() for text in ax.get_legend().texts] == ["arm = drug", "arm = placebo"]
    assert len(ax.collections) == 2
    assert {str(count) for count in ROWS["arm"].value_counts()} < {t.get_text() for t in ax.texts}


def test_the_command_line_fits_reports_and_gives_curves(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("trial.csv", index=False)
    assert (
        main(
            ["fit", "trial.csv", "--censored", "days", "died=0", "--closed-form", "--out", "trial"]
        )
        == 0
    )
    report = (tmp_path / "trial" / "report.html").read_text("utf-8")
    assert "Survival curves of days" in report
    assert "days is at most" in report
    capsys.readouterr()
    assert (
        main(["survival", "trial", "--by", "arm", "--at", "100", "--json", "--plot", "curves.svg"])
        == 0
    )
    drug, placebo = json.loads(capsys.readouterr().out)
    assert drug["upper"] < placebo["lower"]
    assert (tmp_path / "curves.svg").read_text().count("<svg") == 1
    assert main(f"query trial days --mean --up-to {END}".split()) == 0
    assert main(["predict", "trial", "trial.csv", "--risk-by", "100"]) == 0
    assert "risk,lower,upper" in capsys.readouterr().out
    assert main(["query", "trial", "days", "--mean"]) != 0
    assert "--up-to 1000" in capsys.readouterr().err


@pytest.mark.parametrize("names", [("days", "died"), ("futime", "status"), ("tenure", "churn")])
def test_a_duration_beside_its_status_gets_a_message(names):
    rows = ROWS.rename(columns=dict(zip(("days", "died"), names, strict=True)))
    with pytest.warns(pb.PgmBayesWarning) as caught:
        pb.learn(rows, "arm")
    assert f"censored={{{names[0]!r}: {{{names[1]!r}: 0}}}}" in str(caught[0].message)
    pb.learn(rows, "arm", censored=False)


@pytest.mark.parametrize("names", [("hours", "marital_status"), ("income", "died")])
def test_other_columns_get_no_message(names, recwarn):
    pb.learn(ROWS.rename(columns=dict(zip(("days", "died"), names, strict=True))), "arm")
    assert not recwarn.list


@pytest.mark.parametrize("small_cells", [False, True])
def test_a_report_draws_the_rows_own_times_only_on_request(tmp_path, monkeypatch, small_cells):
    pictures = []
    monkeypatch.setattr(document, "markup", pictures.append)
    posterior = fitted("hazards").posterior(draws=100)
    posterior.write_report(tmp_path / "report.html", small_cells=small_cells)
    drawn = [mark.x for picture in pictures for mark in getattr(picture, "marks", ())]
    assert any(np.isin(ROWS["days"], times).mean() > 0.5 for times in drawn) == small_cells
