"""An effect as text, as HTML, in pictures and on the command line."""

import json

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.cli import main
from tests.effects.test_effect import ROWS, effect


@pytest.fixture(autouse=True)
def _closing_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_the_sentence_and_the_table_round_the_same_figures():
    found = effect(by="sex")
    mean, lower, upper = (f"{getattr(found.difference, n):.2f}" for n in ("mean", "lower", "upper"))
    assert found.sentence.startswith("Adjusted for age and sex, the mean of score was")
    assert f"of {mean} (94% credible interval {lower} to {upper}). The diff" in found.sentence
    assert found.sentence.endswith("where sex = male (test of interaction, p < 0.001).")
    assert list(found.summary()["interaction"]) == ["", "", "p < 0.001", "", "", ""]
    assert found.summary().loc[("all", "yes"), "difference"] == f"{mean} ({lower} to {upper})"
    assert all(assumed in " ".join(str(found).split()) for assumed in found.assumptions)


def test_names_stay_text_in_the_view_and_the_pictures():
    name = "<b>$a_^$</b>"
    found = effect(ROWS.rename(columns={"treated": name}), exposure=name, by="sex")
    assert "&lt;b&gt;" in found._repr_html_()
    assert name not in found._repr_html_()
    for kind in ("effect", "means", "overlap"):
        found.plot(kind).figure.canvas.draw()


def test_a_forest_plot_shows_each_subgroups_interval():
    found = effect(outcome="died", by="sex")
    ax = found.plot(measure="ratio", title=False)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["all", *found.subgroups]
    male = found.subgroups["sex = male"].ratio
    assert [male.lower, male.upper] in [list(line.get_xdata()) for line in ax.lines]
    assert (ax.get_xscale(), ax.get_title("left")) == ("log", "")
    with pytest.raises(pb.PgmBayesError, match="no measure 'odds_ratio'"):
        effect().plot(measure="odds_ratio")


def test_a_dose_is_drawn_as_a_curve_with_its_band():
    found = effect(outcome="response", exposure="dose")
    ax = found.plot()
    assert list(ax.lines[0].get_ydata()) == list(found.table["mean"])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == found.table["upper"].max()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("study.csv", index=False)

    def run(line, status=0):
        assert main(["effect", *line.split()]) == status
        return capsys.readouterr()

    return run


def test_the_command_gives_the_librarys_figures_and_files(command, tmp_path):
    question = "study.csv --outcome score>4 --exposure treated --adjust age --by sex age=40"
    printed = json.loads(command(f"{question} --given 25<age<=75 --out result --json").out)
    found = effect(
        outcome={"score": pb.above(4)},
        adjust=["age"],
        by={"sex": None, "age": [40]},
        given={"age": pb.between(25, 75)},
    )
    assert printed["sentence"] == found.sentence
    assert list(printed["subgroups"]) == list(found.subgroups)
    table = pd.read_csv("result/effect.csv")
    assert table["odds_ratio"][1] == pytest.approx(found.odds_ratio.mean)
    assert (tmp_path / "result" / "effect.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "result" / "effect.html").read_text("utf-8").count("<figure") == 2


def test_the_command_takes_a_dag_or_a_saved_model(command):
    dag, question = "[age][dose|age][response|dose:age]", "--outcome response --exposure dose"
    assert "Adjusted for age" in command(f"study.csv {question} --dag {dag} --values 1 4").out
    posterior = pb.fit(ROWS, dag, continuous=["age", "dose", "response"]).posterior()
    posterior.save("model.pgmb")
    printed = json.loads(command(f"model.pgmb {question} --values 1 4 --json").out)
    expected = posterior.effect("response", "dose", [1, 4]).difference.mean
    assert printed["difference"]["mean"] == pytest.approx(expected)


def test_the_commands_advice_is_in_flags(command):
    assert "--adjust" in command("study.csv --outcome score --exposure treated").err
    assert "--outcome sex=male" in command("study.csv --outcome sex --exposure treated", 2).err
    assert "Did you mean 'score'" in command("study.csv --outcome scor>1 --exposure sex", 2).err
