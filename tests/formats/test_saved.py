import datetime as dt
import enum
import io
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import fields
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pgmbayes as pb
from pgmbayes.formats import archive
from pgmbayes.formats.archive import decode_label, encode_label
from tests.formats import later_cases, saved_cases
from tests.formats.saved_cases import answers

VERSION_1 = Path(__file__).parent / "version-1"
KINDS = ["model", "closed-form", "sampled", "average"]


@pytest.fixture(scope="module")
def model():
    return saved_cases.model(pb.Prior(2, nodes={"mass": pb.NormalInverseGamma(12, 1, 2, 1)}))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pgmb"


def reloaded(result, path, **options):
    result.save(path, **options)
    return pb.load(path)


def rewrite(path, change):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    document = json.loads(members["model.json"])
    change(document, members)
    with zipfile.ZipFile(path, "w") as new:
        for name, content in (members | {"model.json": json.dumps(document)}).items():
            new.writestr(name, content)


def test_a_loaded_model_says_and_does_the_same(model, path):
    loaded, table = reloaded(model, path), saved_cases.table()
    assert repr(loaded) == repr(model)
    assert repr(loaded.prior) == repr(model.prior)
    assert (loaded.schema, loaded.record.search) == (model.schema, model.record.search)
    assert loaded.schema.marks == {"mass": (-9,)}
    assert answers(loaded) == answers(model)
    updated = model.update(table)
    found, expected = (own.conjugate().summary() for own in (loaded.update(table), updated))
    assert_frame_equal(found, expected, check_exact=True)
    # The misfit is estimated again from the rows, so the intervals agree where those were kept.
    assert answers(reloaded(model, path, rows=True).update(table)) == answers(updated)
    assert_frame_equal(loaded.arc_probabilities(), model.arc_probabilities(), check_exact=True)


def test_no_field_of_the_record_is_forgotten(model, path):
    loaded = reloaded(model, path, rows=True).record
    absent = [field.name for field in fields(loaded) if getattr(loaded, field.name) is None]
    # This model has no clusters. The other three hold rows, and are never written.
    assert absent == ["sample", "checkpoint", "design", "subsample"]


@pytest.mark.parametrize("kind", ["closed-form", "sampled", "average"])
def test_a_loaded_posterior_gives_identical_answers_and_intervals(model, path, kind):
    make = {
        "closed-form": lambda: model.conjugate(300, seed=5),
        "sampled": lambda: model.sample(50, chains=2, seed=1),
        "average": lambda: model.average(10, seed=5, draws=100),
    }
    posterior, rows = make[kind](), saved_cases.table()[:20]
    loaded = reloaded(posterior, path)
    assert repr(loaded) == repr(posterior)
    assert answers(loaded) == answers(posterior)
    for found, expected in zip(
        loaded.predict_interval(rows), posterior.predict_interval(rows), strict=True
    ):
        assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_files_give_the_answers_that_they_gave_when_written(path, kind):
    expected = json.loads((VERSION_1 / "answers.json").read_text())[kind]
    loaded = pb.load(VERSION_1 / f"{kind}.pgmb")
    assert answers(loaded) == pytest.approx(expected, rel=1e-12)
    assert answers(reloaded(loaded, path)) == answers(loaded)


@pytest.mark.parametrize(
    ("version", "kind"), [(n, kind) for n, kinds in later_cases.KINDS.items() for kind in kinds]
)
def test_later_files_give_the_answers_that_they_gave_when_written(path, version, kind):
    folder = VERSION_1.with_name(f"version-{version}")
    with zipfile.ZipFile(folder / f"{kind}.pgmb") as members:
        assert json.loads(members.read("model.json"))["version"] == version
    loaded = pb.load(folder / f"{kind}.pgmb")
    found = later_cases.answers(loaded)
    # Single precision serves inside some families.
    assert found == pytest.approx(json.loads((folder / "answers.json").read_text())[kind], rel=1e-5)
    assert later_cases.answers(reloaded(loaded, path)) == found


def test_rows_are_saved_only_on_request(model, path):
    assert reloaded(model, path).record.rows is None
    with np.load(path) as members:
        assert not [n for n in members.files if n != "model.json" and 150 in members[n].shape]
    with pytest.raises(pb.DataError, match="keeps no rows"):
        pb.load(path).save(path, rows=True)
    rows = reloaded(model, path, rows=True).record.rows
    assert_frame_equal(rows.to_frame(), model.record.rows.to_frame())
    np.testing.assert_array_equal(rows.weights, model.record.rows.weights)


@pytest.mark.parametrize(
    "label",
    [
        *("1", 1, 1.0, True, 2**70, -np.inf, b"\xff", ("a", (1, None)), Decimal("1.10")),
        *(dt.date(2020, 2, 29), dt.time(8, 30), dt.datetime(2020, 1, 2, 3), dt.timedelta(1, 2)),
        *(pd.Timestamp("2020-06-01", tz="Europe/Oslo"), pd.Timedelta(5), pd.Period("2020Q1")),
        pd.Interval(0.5, np.inf, "left"),
    ],
    ids=repr,
)
def test_a_label_keeps_its_type(label):
    found = decode_label(json.loads(json.dumps(encode_label(label), allow_nan=False)))
    assert (type(found), repr(found)) == (type(label), repr(label))


def test_a_label_that_cannot_be_saved_leaves_the_old_file(path):
    colour = enum.Enum("Colour", "red blue")
    frame = pd.DataFrame({"c": ["a", "b"] * 5, "x": pd.Categorical([colour.red, colour.blue] * 5)})
    path.write_text("old")
    with pytest.raises(pb.DataError, match="type Colour, which cannot be saved"):
        pb.learn(frame, "c").save(path)
    assert path.read_text() == "old"


def test_loading_and_querying_do_not_import_pymc():
    code = f"""import sys, pgmbayes as pb
for kind in ("closed-form", "sampled"):
    pb.load({str(VERSION_1)!r} + f"/{{kind}}.pgmb").query("ill", {{"size": 3}}).table
print(sorted({{"pymc", "pytensor", "arviz"}} & set(sys.modules)))"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout == "[]\n"


def test_a_newer_file_asks_for_an_upgrade(model, path):
    model.save(path)
    rewrite(path, lambda document, _: document.update(version=4, nodes="unlike today's"))
    with pytest.raises(pb.DataError, match=r"version 4, from a newer pgmbayes.*upgrade"):
        pb.load(path)


def pickled(document, members):
    np.save(buffer := io.BytesIO(), np.array([{}]), allow_pickle=True)
    members["arrays/0.npy"] = buffer.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        pickled,
        lambda document, members: members.pop("arrays/1.npy"),
        lambda document, members: document.pop("prior"),
        lambda document, members: document.update(kind="other"),
        lambda document, members: document["nodes"][1]["states"].pop(),
        lambda document, members: document["nodes"][0].update(parents=["size"]),
    ],
)
def test_wrong_contents_are_refused(model, path, change):
    model.save(path)
    rewrite(path, change)
    with pytest.raises(pb.DataError, match="is damaged"):
        pb.load(path)


def test_a_cut_or_a_changed_byte_is_refused_or_harmless(model, path):
    model.save(path)
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), len(whole) // 60):
        path.write_bytes(whole[:place])
        with pytest.raises(pb.DataError, match="is damaged"):
            pb.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        try:
            loaded = pb.load(path)
        except pb.PgmBayesError:
            refused += 1
        else:
            assert answers(loaded) == answers(model)
    assert refused > 30


def test_a_file_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(archive, "total_memory", lambda: 1000)
    with pytest.raises(pb.TooLarge, match="half of this machine's memory"):
        pb.load(VERSION_1 / "model.pgmb")


def test_a_users_class_is_saved_by_name_and_asked_for_on_loading(path):
    class Wary(pb.Dirichlet):
        pass

    rows = pd.DataFrame({"a": ["x", "y", "y"]})
    pb.fit(rows, {"a": []}, families={"a": Wary(2)}).save(path)
    assert pb.load(path).conjugate().query("a")["y"] == pytest.approx(4 / 7)
    del Wary.by_kind[Wary.kind]
    with pytest.raises(pb.DataError, match="needs the class Wary.*Define that class"):
        pb.load(path)


def test_a_new_process_finds_every_kind_that_the_package_saves():
    sources = "".join(path.read_text("utf-8") for path in Path(pb.__file__).parent.rglob("*.py"))
    kinds = re.findall(r'^class \w+\(.*kind="([^"]+)"\)', sources, re.MULTILINE)
    assert "logistic" in kinds
    code = f"""import pgmbayes.formats.saved, pgmbayes.formats.archive as parts
for kind in {kinds}:
    parts._class_of(kind)"""
    subprocess.run([sys.executable, "-c", code], check=True)
