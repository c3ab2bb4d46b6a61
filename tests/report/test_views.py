import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import pgmbayes as pb
from pgmbayes.display import Displayed
from tests.report.names import CLASS, DOLLARS, IMAGE, SCRIPT
from tests.report.pages import Parsed
from tests.tables import generated

VIEWS = {
    "model": lambda model, _: model,
    "closed form": lambda model, _: model.conjugate(),
    "sampled": lambda _, sampled: sampled,
    "network": lambda model, _: model.mle(),
    "states": lambda _, sampled: sampled.query(CLASS, {SCRIPT: "Dream"}),
    "joint": lambda model, _: model.mle().query([CLASS, SCRIPT]),
    "density": lambda _, sampled: sampled.query(DOLLARS, {SCRIPT: "Dream"}),
    "table": lambda model, _: model.mle().cpd(SCRIPT),
    "tree": lambda model, _: model.mle().junction_tree(),
}


@pytest.mark.parametrize("name", VIEWS)
def test_markup_stays_text(name, odd_model, odd):
    html = VIEWS[name](odd_model, odd)._repr_html_()
    page = Parsed(html)
    assert SCRIPT in page.text
    assert not {"script", "img"} & set(page.tags)
    assert "mathjax_ignore" in html


def test_an_answer_shows_its_table(sampled):
    answer = sampled.query("sex", {"body_mass_g": 4000})
    row = ["male", *(f"{value:.4f}" for value in answer.table.loc["male"])]
    assert row in Parsed(answer._repr_html_()).rows


def test_estimates_lie_in_their_cells(odd_model):
    """A regression is the hard case: its variances come after all its coefficients."""
    posterior = odd_model.conjugate()
    summary, rows = posterior.summary(), Parsed(posterior._repr_html_()).rows
    (row,) = [row for row in rows if row[0] == IMAGE and len(row) == 8 and " to " in row[2]]
    own = summary.filter(like="(How long", axis="index").filter(like=IMAGE, axis="index")
    assert [float(text) for text in row[1:7:2]] == pytest.approx(list(own["mean"]), rel=0.01)
    ends = [float(end) for text in row[2:7:2] for end in text.split(" to ")]
    assert ends == pytest.approx(own[["lower", "upper"]].to_numpy().ravel(), rel=0.01)
    assert row[-1] == "68"


def test_the_marginals_of_a_regression_are_scipys(model):
    node = "body_mass_g"
    slopes, variances = model.conjugate()._exact(node).marginals(model.record.parent_sets[node])
    theirs = [stats.t(slopes.dof, slopes.location, slopes.scale)]
    theirs.append(stats.invgamma(variances.alpha, scale=variances.beta))
    for own, true in zip((slopes, variances), theirs, strict=True):
        found = [own.mean(), own.std(), own.ppf(0.03), own.cdf(true.mean())]
        np.testing.assert_allclose(
            found, [true.mean(), true.std(), true.ppf(0.03), true.cdf(true.mean())]
        )


def test_a_cpd_marks_the_rows_that_were_never_seen(penguins):
    cpd = pb.fit(penguins, [("species", "sex"), ("island", "sex")]).mle().cpd("sex")
    marked = [tuple(row[:2]) for row in Parsed(cpd._repr_html_()).rows if row[-1] == "unseen"]
    assert marked == cpd.unseen
    assert len(marked) == 4


def test_a_check_gives_its_verdict_and_after_a_failure_advice(sampled, failed):
    assert "Check passed" in Parsed(pb.check(sampled)._repr_html_()).text
    page = Parsed(failed._repr_html_())
    assert "at 'island'" in page.text
    assert "not from this prior" in page.text
    assert ["closed form", "failed"] in [row[:2] for row in page.rows]


def test_a_predictive_check_gives_its_findings(model):
    check = pb.predictive_check(model.conjugate(), replicates=100)
    assert check.findings[0] in Parsed(check._repr_html_()).text


def test_views_of_a_wide_model_are_short_and_say_so():
    model = pb.learn(generated(0, [6] * 70), "c", method="tan")
    for result in (model, model.conjugate(), model.mle(), model.mle().junction_tree()):
        html = result._repr_html_()
        assert len(html) < 100_000
        assert "These are the first" in html


def test_a_result_without_a_view_of_its_own_shows_its_text():
    class Other(Displayed):
        def __repr__(self):
            return "<other>"

    assert "<other>" in Parsed(Other()._repr_html_()).text
    with pytest.raises(pb.PgmBayesError, match="no picture"):
        Other().plot()


def test_a_view_loads_no_matplotlib():
    code = (
        "import sys, pgmbayes as pb;"
        "pb.learn(pb.load_example('penguins'), 'species')._repr_html_();"
        "sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
