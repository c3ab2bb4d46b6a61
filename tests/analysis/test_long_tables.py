"""Tables that are longer than their sample, which is made small here so that they are quick."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import pgmbayes as pb
from pgmbayes.cli.run import main
from pgmbayes.data import frames, subsample
from pgmbayes.disclosure.cells import SmallCells
from tests.analysis.long_tables import RARE, customers
from tests.tables import killing

ROWS, SAMPLE = 12_000, 1000
ORDER = {"require": [("region", "member"), ("member", "left"), ("left", "age")]}
QUESTIONS = [
    lambda own: own.probability({"region": "west"}),
    lambda own: own.probability({"left": "yes"}),
    lambda own: own.probability({"left": "yes"}, {"region": "north", "member": "yes"}),
    lambda own: own.expectation("age"),
    lambda own: own.expectation("age", {"member": "no"}),
]


def shrink(patch):
    patch.setattr(frames, "MOST_ROWS", SAMPLE)
    patch.setattr(frames, "LEAST_ROWS", SAMPLE)
    patch.setattr(subsample, "MOST_CELLS", 0)


class SmallSample(WorkerPlugin):
    def setup(self, worker):
        frames.MOST_ROWS = frames.LEAST_ROWS = SAMPLE


@pytest.fixture
def short(monkeypatch):
    shrink(monkeypatch)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def table():
    return customers(ROWS)[["region", "member", "left", "age"]]


@pytest.fixture(scope="module")
def in_memory(table):
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        return pb.analyze(table, **ORDER)


def written(table, folder):
    folder.mkdir()
    for number, start in enumerate(range(0, len(table), 5000)):
        table[start : start + 5000].to_csv(folder / f"{number}.csv", index=False)
    return folder


def assert_alike(first, second, questions=QUESTIONS, shift=0.1, widths=0.2):
    """``shift`` is a part of the interval's width, which is about four standard deviations."""
    for question in questions:
        one, other = question(first), question(second)
        assert one.mean == pytest.approx(other.mean, abs=shift * (other.upper - other.lower))
        assert one.draws.std() == pytest.approx(other.draws.std(), rel=widths)


def whole_and_spread(table, **options):
    """Return the analysis of all the rows at once, and that of a sample and the rest on Dask."""
    whole = pb.analyze(table, draws=1000, **options)
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="synchronous"):
        shrink(patch)
        spread = pb.analyze(dd.from_pandas(table, npartitions=3), draws=1000, **options)
    assert whole.record.long is None
    assert len(spread.record.subsample.rows) < len(table) / 4
    assert spread.record.size == pytest.approx(whole.record.size)
    return spread, whole


def test_a_sample_and_the_other_rows_give_the_analysis_of_them_all(table, in_memory):
    assert f"fitted to all {ROWS:,}" in " ".join(in_memory.notes)
    assert_alike(in_memory, pb.analyze(table, **ORDER))


def test_the_chunks_change_nothing(short, table, in_memory, tmp_path):
    streamed = pb.analyze(written(table, tmp_path / "parts"), **ORDER)
    assert streamed.record.rows is None
    assert streamed.notes == in_memory.notes
    assert_alike(streamed, in_memory, shift=0.01, widths=0.02)
    assert_alike(pickle.loads(pickle.dumps(streamed)).model.posterior(seed=1), in_memory)
    (tmp_path / "parts" / "0.csv").unlink()
    with pytest.raises(pb.DataError, match="when it was read again"):
        streamed.model.posterior()


def test_a_worker_that_dies_changes_nothing(short, table, in_memory, tmp_path):
    # The first visits count, type and sample the rows. The sixth is a pass of the fit.
    fragile = killing(dd.from_pandas(table, npartitions=2), ROWS // 2, 5, tmp_path)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        client.register_plugin(SmallSample())
        found = pb.analyze(fragile, **ORDER)
    assert (tmp_path / "5").read_text() != (tmp_path / "6").read_text()
    assert_alike(found, in_memory, shift=0.01, widths=0.02)


@pytest.mark.filterwarnings("ignore:These values stand far")
def test_what_a_plain_sample_would_miss_is_right(short):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.choice(list("pqr"), 30_000), "x": rng.random(30_000).round(2)})
    rows["b"] = np.where((rows.a != "r") | (rng.random(len(rows)) < 0.5), "no", "yes")
    rows.loc[rows.index[rows.a == "q"][-12:], "b"] = "yes"
    rows.loc[:19, ["a", "x"]] = "rare", -40 - rng.random()
    found = pb.analyze(dd.from_pandas(rows, npartitions=2), require=[("a", "b")])
    for estimate, own in [
        (found.probability({"a": "rare"}), 20 / len(rows)),
        (found.probability({"x": pb.below(-30)}), 20 / len(rows)),
        (found.expectation("x"), rows.x.mean()),
        (found.probability({"b": "yes"}, {"a": "q"}), (rows.b[rows.a == "q"] == "yes").mean()),
    ]:
        assert estimate.lower < own < estimate.upper
    assert found.probability({"b": "yes"}, {"a": "p"}).upper < 5e-4


def test_a_rare_outcome_keeps_its_rate():
    rows = pd.DataFrame({"a": list("ppqq"), "b": ["no", "yes"] * 2, "n": [2e7, 200, 2e7, 800]})
    found = pb.analyze(rows, weights="n", require=[("a", "b")])
    assert found.probability({"b": "yes"}, {"a": "p"}).mean == pytest.approx(1e-5, rel=0.05)


@pytest.mark.filterwarnings("ignore:The model and its rows")
def test_intervals_allow_for_the_bias_that_many_rows_show(short):
    rng = np.random.default_rng(0)
    few = pd.DataFrame(rng.integers(3, size=(400, 5)), columns=list("abcde")).map("xyz".__getitem__)
    rows = few.sample(60_000, replace=True, random_state=0)
    found, held = pb.analyze(rows, "e"), []
    for given, own in rows.groupby(list("abc"))["e"]:
        estimate = found.probability({"e": "x"}, dict(zip("abc", given, strict=True)))
        held.append(estimate.lower < (own == "x").mean() < estimate.upper)
    assert np.mean(held) > 0.8


def test_empty_cells_are_imputed_in_every_chunk(table):
    chances = np.where(table.age > 45, 0.06, 0.005) * (table.region != "isle")
    rows = table.assign(member=table.member.mask(np.random.default_rng(1).random(ROWS) < chances))
    spread, whole = whole_and_spread(rows, **ORDER)
    assert_alike(spread, whole, [*QUESTIONS, lambda own: own.probability({"member": "yes"})])
    assert f"The {rows.member.isna().sum():,} empty cells" in " ".join(spread.notes)


@pytest.mark.parametrize("kind", ["weights", "sampling_weights"])
@pytest.mark.filterwarnings("ignore:Other columns jump")
def test_weights_count_as_they_do_in_memory(table, kind):
    weights = np.where(table.left == "yes", 1, 3) * np.random.default_rng(1).integers(0, 3, ROWS)
    assert_alike(*whole_and_spread(table.assign(w=weights), **{kind: "w"}, **ORDER))


@pytest.mark.parametrize("count", [25, 2000])
def test_clusters_count_as_they_do_in_memory(table, count):
    rng = np.random.default_rng(1)
    group = rng.integers(count, size=ROWS)
    age = table.age + 2 * rng.integers(-9, 10, count)[group]
    rows = table[["member"]].assign(age=age, shop=group)
    spread, whole = whole_and_spread(rows, clusters="shop")
    assert_alike(spread, whole, QUESTIONS[3:])
    if count < 100:
        assert_alike(spread, whole, [lambda own: own.expectation("age", {"shop": 3})], 0.2, 0.3)


def test_censored_times_count_as_they_do_in_memory(table, monkeypatch):
    rng = np.random.default_rng(1)
    times, stops = rng.weibull(1.3, ROWS) * (7 + 5 * (table.member == "no")), 25 * rng.random(ROWS)
    rows = table[["member"]].assign(days=np.minimum(times, stops), ended=(times < stops) * 1)
    options = {"censored": {"days": {"ended": 0}}}
    spread, whole = whole_and_spread(rows.sort_values("days", ignore_index=True), **options)
    assert spread.schema["days"].censoring == whole.schema["days"].censoring
    later = [{"days": pb.above(days)} for days in (2, 8, 18)]
    questions = [lambda own, e=e: own.probability(e, {"member": "yes"}) for e in later]
    assert_alike(spread, whole, questions, shift=0.25, widths=0.3)
    rows.loc[ROWS - 1, "ended"] = 2
    shrink(monkeypatch)
    with pytest.raises(pb.DataError, match="competing"):
        pb.analyze(dd.from_pandas(rows, npartitions=2), **options)


@pytest.mark.parametrize("options", [{"strata": "region"}, {"time": "day"}, {}])
@pytest.mark.filterwarnings("ignore:Left out")
def test_what_needs_the_rows_in_memory_is_refused(short, table, options):
    walk = np.random.default_rng(0).normal(size=ROWS).cumsum()
    rows = table.assign(day=pd.date_range("1990-01-01", periods=ROWS), level=walk)
    with pytest.raises(pb.DataError, match="the rows in memory"):
        pb.analyze(dd.from_pandas(rows, npartitions=2), **options)


def test_a_short_table_is_read_whole(table):
    found = pb.analyze(dd.from_pandas(table[-300:], npartitions=3), draws=20)
    assert len(found.record.rows) == 300


def test_the_command_streams_and_its_files_withhold_rare_states(short, table, tmp_path, capsys):
    rows = table[["region", "left"]].copy()
    rows.loc[:1, "region"] = "atoll"
    assert main(["analyze", str(written(rows, tmp_path / "in")), "--out", str(tmp_path)]) == 0
    assert "fitted to all" in (tmp_path / "report.html").read_text()
    loaded = pb.load(tmp_path / "model.pgmb")
    assert loaded.probability({"region": "isle"}).mean == pytest.approx(RARE / ROWS, rel=0.05)
    rare = SmallCells(loaded, on_page=True).rare["region"]
    assert np.array(loaded.schema["region"].states)[rare].tolist() == ["atoll"]
