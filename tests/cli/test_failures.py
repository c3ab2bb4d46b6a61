"""Output that cannot be written, files that cannot be read, and flags that cannot be used."""

import os
import resource
import shlex
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

import pgmbayes as pb
from pgmbayes.cli import main

FIT = "fit t.csv --target species"
ROOT = str(Path(pb.__file__).parent.parent)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("failures")):
        pb.load_example("penguins").to_csv("t.csv", index=False)
        pb.learn("t.csv", "species").conjugate(draws=200, seed=0).save("m.pgmb")
        pb.Network.from_tables({"a": ["x", "y"]}, {}, {"a": [0.2, 0.8]}).write("n.bif")
        yield


def process(line, unbuffered="1", **streams):
    # Without -B, a limit on the size of files would leave truncated bytecode behind.
    return subprocess.run(
        [sys.executable, "-B", "-m", "pgmbayes", *shlex.split(line)],
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONPATH": ROOT},
        text=True,
        **{"stderr": subprocess.PIPE} | streams,
    )


def test_output_that_is_cut_short_is_an_error():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    with open("cut.csv", "w") as file:
        done = process("predict m.pgmb t.csv", stdout=file, preexec_fn=limit)
    assert (done.returncode, os.path.getsize("cut.csv")) == (2, 4096)
    assert "Error: Cannot write to standard output: File too large" in done.stderr


@pytest.mark.parametrize(
    ("line", "unbuffered"), [("query n.bif a", ""), ("--help", "1"), ("fit --help", "")]
)
def test_a_full_disk_gets_one_message(line, unbuffered):
    with open("/dev/full", "w") as full:
        done = process(line, unbuffered, stdout=full)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "standard output: No space left" in message


def test_the_status_survives_when_the_message_cannot_be_written():
    with open("/dev/full", "w") as full:
        assert process("fit --help", "", stdout=full, stderr=full).returncode == 2


def test_closed_output_is_an_error():
    assert process("fit --help", preexec_fn=lambda: os.close(1)).returncode == 2


@contextmanager
def without_privileges():
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(
    "line",
    [
        "fit {0}/t.csv --target c",
        "query {0}/m.pgmb a",
        "predict {0}/m.pgmb t.csv",
        "check {0}/m",
        "show {0}/n.bif",
        "convert {0}/n.bif n.net",
    ],
)
def test_a_file_in_an_unreadable_folder(line, tmp_path, capsys):
    # The package's own folder may be unreadable too, so the first run does the imports.
    main(shlex.split(line.format(tmp_path / "absent")))
    (tmp_path / "locked").mkdir(mode=0)
    with without_privileges():
        status = main(shlex.split(line.format(tmp_path / "locked")))
    (tmp_path / "locked").rmdir()
    assert status == 2
    assert "Permission denied" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("query n.bif a --prob 0.5", "--prob"),
        ("query m.pgmb sex --encoding cp1252", "--encoding"),
        ("predict m.pgmb t.csv --prob 0.5", "--prob"),
        ("show m.pgmb --prob 0.5", "--prob"),
        (f"{FIT} --closed-form --prob 0.5", "--prob"),
        (f"{FIT} --closed-form --rows", "--rows"),
    ],
)
def test_a_flag_that_cannot_be_used_says_so(line, flag, capsys):
    assert main(line.split()) == 0
    assert f"Warning: {flag} has no effect" in capsys.readouterr().err
    assert main(line.partition(flag)[0].split()) == 0
    assert "no effect" not in capsys.readouterr().err


def test_prob_sets_the_intervals_of_the_parameters(capsys):
    assert main(["show", "m.pgmb", "--parameters", "--prob", "0.5"]) == 0
    expected = pb.load("m.pgmb").summary(0.5)
    assert expected.to_string(float_format="{:.4g}".format) in capsys.readouterr().out


def test_the_samplers_flags_reach_it(monkeypatch):
    seen = {}

    def sample(self, **options):
        seen.update(options)
        raise KeyboardInterrupt

    monkeypatch.setattr(pb.Model, "sample", sample)
    assert main(f"{FIT} --cores 1 --max-treedepth 7".split()) == 130
    assert seen == {"cores": 1, "max_treedepth": 7}


def test_the_notice_of_a_long_run_names_a_flag(monkeypatch, capsys):
    monkeypatch.setattr("pgmbayes.fitting.sampler._seconds", lambda *_: 600.0)
    main(shlex.split(f"{FIT} --draws 20 --tune 20 --chains 1"))
    assert "about 10 minutes more. --closed-form is quicker.\n" in capsys.readouterr().err


def test_a_misspelt_column_gets_one_warning(capsys):
    Path("misspelt.csv").write_text(Path("t.csv").read_text().replace("island", "Island", 1))
    assert main(["predict", "m.pgmb", "misspelt.csv", "--intervals"]) == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert "'Island'" in warning
