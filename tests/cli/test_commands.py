import io
import json
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.cli import main
from pgmbayes.cli.parser import COMMANDS, build_parser

FIT = "fit penguins.csv --target species --closed-form --no-report"
GIVEN = {"bill_length_mm": 45.0, "island": "Dream"}


def run(line):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(shlex.split(line))
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def result(line):
    done = run(f"{line} --json")
    assert done.status == 0, done.err
    return json.loads(done.out)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("cli")):
        pb.load_example("penguins").to_csv("penguins.csv", index=False)
        assert run(f"{FIT} --out exact").status == 0
        states = {"a=b": [">=7", "1,5:x"], "c": [0, 1]}
        tables = {"a=b": [0.2, 0.8], "c": [[0.9, 0.1], [0.3, 0.7]]}
        pb.Network.from_tables(states, {"c": ["a=b"]}, tables).write("two.xmlbif")
        Path("stray.csv").write_text(
            "c,age\n" + "".join(f"{i % 2},{i}.5\n" for i in range(40)) + "1,[red]x\n"
        )
        yield


@pytest.fixture(scope="module")
def sampled(folder):
    return result("fit penguins.csv --target species --out sampled --seed 1")


def test_fit_samples_checks_and_writes_both_files(sampled):
    assert sampled["check"]["passed"]
    assert (sampled["seed"], pb.load("sampled/model.pgmb").size) == (1, 4000)
    assert sorted(path.name for path in Path("sampled").iterdir()) == ["model.pgmb", "report.html"]
    assert "Gentoo" in Path("sampled/report.html").read_text(encoding="utf-8")
    assert result("check sampled")["comparisons"] == [
        row for row in sampled["check"]["comparisons"] if row["check"] != "rows"
    ]


def test_a_failed_check_has_status_1(sampled):
    posterior = pb.load("sampled/model.pgmb")
    other = pb.learn("penguins.csv", "species", prior=pb.Prior(alpha=30))
    type(posterior)(other.record, posterior.values, posterior.stats, posterior.settings).save(
        "wrong.pgmb"
    )
    done = run("check wrong.pgmb --json")
    assert (done.status, json.loads(done.out)["passed"]) == (1, False)


def test_the_demo_credits_its_data_and_prints_the_answer():
    done = run("demo")
    assert done.status == 0
    assert all(word in done.out for word in ("Horst, Hill and Gorman", "CC0", "Chinstrap", "94%"))


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        (
            "--method tan --root island --ignore year",
            {"method": "tan", "root": "island", "ignore": "year"},
        ),
        (
            "--score bayes --alpha 0.5 --pooling backoff --bins auto",
            {"score": "bayes", "prior": pb.Prior(0.5, pooling="backoff"), "bins": "auto"},
        ),
        (
            "--bins body_mass_g=4 bill_depth_mm=15,18.5 year=2008,",
            {"bins": {"body_mass_g": 4, "bill_depth_mm": [15, 18.5], "year": [2008]}},
        ),
        (
            "--require sex year --forbid sex body_mass_g",
            {"require": [("sex", "year")], "forbid": [("sex", "body_mass_g")]},
        ),
        (
            "--levels year=2009,2008,2007,2006 --empty-as-state sex",
            {"levels": {"year": [2009, 2008, 2007, 2006]}, "empty_as_state": "sex"},
        ),
        ("--empty Dream year=2007", {"empty": {"island": "Dream", "year": 2007}}),
        (
            "--prior 'sex=Dirichlet([1, 9])' "
            "--continuous-prior 'NormalInverseGamma(0, 1, 2, beta=3)'",
            {
                "prior": pb.Prior(
                    nodes={"sex": pb.Dirichlet([1, 9])},
                    continuous=pb.NormalInverseGamma(0, 1, 2, 3),
                )
            },
        ),
    ],
)
def test_flags_give_the_model_of_the_same_keywords(flags, keywords):
    assert run(f"{FIT} --out flags {flags}").status == 0
    expected = pb.learn("penguins.csv", "species", **keywords).conjugate().summary()
    pd.testing.assert_frame_equal(pb.load("flags/model.pgmb").summary(), expected)


def test_fit_without_a_target_and_on_a_given_structure():
    climbed = result(
        "fit penguins.csv --method hill-climb --max-parents 1 --closed-form --no-report --out free"
    )
    children = [child for _, child in climbed["arcs"]]
    assert 0 < len(children) == len(set(children))
    assert result("fit penguins.csv --dag free --closed-form")["arcs"] == climbed["arcs"]
    assert "no class to predict" in run("predict free penguins.csv").err


def test_query_gives_the_librarys_answer():
    posterior = pb.load("exact/model.pgmb")
    line = (
        "query exact species --given bill_length_mm=45 island=dream --given year=2008.0 --prob 0.5"
    )
    answer = posterior.query("species", GIVEN | {"year": 2008}, prob=0.5)
    found = pd.DataFrame(result(line)["states"]).set_index("state")
    assert found.to_dict() == answer.table.to_dict()
    assert run(line).out == f"{answer}\n"
    mass = posterior.query("body_mass_g")
    found = result("query exact body_mass_g")
    assert [found[key] for key in ("mean", "lower", "upper")] == [mass.mean, *mass.interval(0.94)]


@pytest.mark.parametrize(
    ("arguments", "state", "probability"),
    [
        ("c --given 'a=b=>=7'", "0", 0.9),
        ("a=b --do c=1", ">=7", 0.2),
        ("c --soft 'a=b=>=7:0.8,1,5:x:0.2'", "0", 0.6),
        ("a=b c", [">=7", "0"], 0.18),
    ],
)
def test_query_on_a_network_file(arguments, state, probability):
    first = result(f"query two.xmlbif {arguments}")["states"][0]
    assert first == {"state": state, "probability": pytest.approx(probability)}


def test_predict_keeps_every_row_in_its_place():
    Path("new.csv").write_text("Title\nid;bill_length_mm;island\n007;45,0;Dream\n;;\n=A1;39,5;\n")
    table = pd.read_csv(
        io.StringIO(run("predict exact new.csv --intervals --keep id").out), dtype={"id": str}
    )
    posterior = pb.load("exact/model.pgmb")
    assert table["id"].fillna("").tolist() == ["007", "", "'=A1"]
    assert table["predicted"].tolist() == ["Chinstrap", "Adelie", "Adelie"]
    for row, given in enumerate([GIVEN, {}, {"bill_length_mm": 39.5}]):
        found = table.loc[row, ["Adelie", "Adelie_lower", "Adelie_upper"]].to_numpy(float)
        np.testing.assert_allclose(found, posterior.query("species", given).table.loc["Adelie"])
    assert "no column 'bill_depth_mm'" in run("predict exact new.csv").err
    shifted = result("predict exact new.csv --class-prior Adelie=0.1 Chinstrap=0.1 Gentoo=0.8")
    assert shifted[1]["Gentoo"] == pytest.approx(0.8)


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers():
    Path("formulas.csv").write_text("c,x\n" + "=1+1,a\n-1,b\n@x,c\n" * 9)
    run("fit formulas.csv --target c --closed-form --no-report --out formulas")
    assert run("predict formulas formulas.csv --out out.csv").out == ""
    table = pd.read_csv("out.csv")
    assert list(table) == ["-1", "'=1+1", "'@x", "predicted"]
    assert table["predicted"][:3].tolist() == ["'=1+1", "-1", "'@x"]


def test_show_and_convert():
    shown = result("show exact --parameters")
    assert (shown["target"], shown["rows"]) == ("species", 344)
    assert len(shown["parameters"]) == len(pb.load("exact/model.pgmb").summary())
    assert "bill_length_mm" in run("show exact").out
    run(f"{FIT} --bins 3 --out binned")
    assert result("convert binned binned.net.gz") == {"files": ["binned.net.gz"]}
    assert result("show binned.net.gz")["arcs"] == result("show binned")["arcs"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv --target c", "no file none.csv"),
        ("fit penguins.csv", "Pass --target, or --method hill-climb"),
        ("fit penguins.csv --target specie", "Did you mean 'species'"),
        ("fit stray.csv --target c", "Pass --empty 'age=[red]x', or --discrete age."),
        (f"{FIT} --out penguins.csv", "Cannot make the folder"),
        (f"{FIT} --chains 2", "--chains would have no effect with --closed-form"),
        (f"{FIT} --pooling hierarchical", "Leave out --closed-form"),
        (f"{FIT} --prior 'sex=print(1)'", "is no prior"),
        (f"{FIT} --bins some", "--bins needs a number"),
        ("query exact species --given island", "a name, '=' and a value"),
        ("query exact species --given island=Dreem", "Did you mean 'Dream'"),
        ("query exact species --given sex=male sex=female", "two different values"),
        ("query exact species --given body_mass_g=4,5", "needs a number"),
        ("query exact species --soft sex=male", "a likelihood per state"),
        ("query penguins.csv species", "not a saved pgmbayes model"),
        ("predict exact penguins.csv --keep nothing", "--keep names 'nothing'"),
        ("predict exact stray.csv", "none of the model's columns"),
        ("check two.xmlbif", "a network with fixed numbers"),
        ("convert exact out.bif", "with --bins"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(line, message):
    done = run(line)
    assert done.status == 2
    assert done.err.count("Error: ") == 1
    assert message in done.err.splitlines()[-1]


def test_ctrl_c_leaves_the_old_model(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = Path("exact/model.pgmb").read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    assert run(f"{FIT} --alpha 3 --out exact").status == 130
    assert [path.read_bytes() for path in Path("exact").iterdir()] == [before]


@pytest.mark.parametrize("example", [line for own in COMMANDS.values() for line in own.examples])
def test_the_examples_in_the_help_parse(example):
    assert (
        build_parser().parse_args(shlex.split(example.partition(" > ")[0])).command
        == example.split()[0]
    )


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "pgmbayes", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "examples:" in done.stdout
    assert "numpy" not in done.stderr


def test_predict_reads_states_and_kept_columns_as_written():
    Path("regions.csv").write_text("y,region\n" + "a,NA\nb,EU\n" * 9)
    Path("cases.csv").write_text("id,region\n1.10,NA\nNA,EU\n")
    assert (
        run(
            "fit regions.csv --target y --text region --alpha 1 --closed-form --no-report --out r"
        ).status
        == 0
    )
    rows = result("predict r cases.csv --keep id")
    assert [row["id"] for row in rows] == ["1.10", "NA"]
    assert [row["a"] for row in rows] == pytest.approx([10 / 11, 1 / 11])
    refused = run("predict r cases.csv --out r/model.pgmb")
    assert (refused.status, pb.load("r/model.pgmb").target) == (2, "y")


def test_every_route_of_fit_sums_out_the_empty_cells_that_matter():
    cells = [("yes", "yes")] * 100 + [("no", "no")] * 200 + [(None, "yes")] * 100
    pd.DataFrame(cells, columns=["smokes", "ill"]).to_csv("gaps.csv", index=False)
    line = "fit gaps.csv --dag [smokes][ill|smokes] --closed-form --no-report --out gaps"
    for flags, expected in (("", 1 / 2), ("--missing available", 1 / 3)):
        assert run(f"{line} {flags}").status == 0
        assert pb.load("gaps/model.pgmb").query("ill")["yes"] == pytest.approx(expected, abs=0.01)
    assert "--missing available" in run("update gaps gaps.csv").err
    assert run("update gaps gaps.csv --missing available").status == 0
