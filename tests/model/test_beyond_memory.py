import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import pgmbayes as pb
from pgmbayes.data.sources import Dataset, Streamed
from tests.tables import assert_same_model, generated, killing

OPTIONS = [
    {},
    {"bins": "auto", "score": "bayes", "prior": pb.Prior(pooling="backoff")},
    {"method": "naive"},
]


@pytest.fixture(scope="module")
def table():
    """Its last rows bring a new state, a new class, a number's first values and its fractions."""
    frame = generated(0, (2, 0, 3, 0), rows=1200, empty=0.1)
    frame.loc[1150:, ["x0", "c"]] = ["a late state", "a late class"]
    frame.loc[1100:1149, "x0"] = "a late state"
    frame.loc[:500, "x1"] = np.nan
    frame.loc[:800, "x3"] = frame["x3"].round()
    return frame


def chunked(table):
    return [table[start : start + 300] for start in range(0, len(table), 300)]


@pytest.fixture(scope="module", params=["csv", "parquet"])
def folder(request, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    for number, part in enumerate(chunked(table)):
        getattr(part, f"to_{request.param}")(folder / f"{number}.{request.param}", index=False)
    return folder


@pytest.mark.parametrize("options", OPTIONS)
def test_a_folder_of_files_gives_the_model_of_the_whole_table(folder, table, options):
    streamed = pb.learn(folder, "c", **options)
    assert streamed.record.rows is None
    assert_same_model(streamed, pb.learn(table, "c", **options))


@pytest.mark.parametrize("options", OPTIONS)
def test_chunks_give_the_model_of_the_whole_table(monkeypatch, table, options):
    whole = pb.learn(table, "c", **options)
    source = Streamed(lambda: ((part, 0.5) for part in chunked(table)))
    surveyed = Dataset.surveyed
    monkeypatch.setattr(Dataset, "surveyed", lambda _, *given: surveyed(source, *given))
    assert_same_model(pb.learn(table, "c", **options), whole)


def test_a_streamed_model_takes_rows_when_it_needs_them(folder, table):
    model = pb.learn(folder, "c", method="naive")
    with pytest.raises(pb.DataError, match="data="):
        model.arc_probabilities()
    expected = pb.learn(table, "c").arc_probabilities()
    pd.testing.assert_frame_equal(model.arc_probabilities(data=folder), expected)
    assert model.update(folder).record.size == 2 * len(table)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_cluster_gives_the_model_and_predictions_of_one_machine(client, table):
    spread = dd.from_pandas(table, npartitions=5)
    model = pb.learn(table, "c", bins={"x1": 4})
    assert_same_model(pb.learn(spread, "c", bins={"x1": 4}), model)
    assert_same_model(pb.fit(spread, model.dag, target="c", bins={"x1": 4}), model)
    posterior = model.conjugate(200)
    pd.testing.assert_frame_equal(
        posterior.predict_proba(spread).compute(), posterior.predict_proba(table)
    )
    with pytest.raises(pb.DataError, match="in memory"):
        pb.learn(spread, method="hill-climb")


def test_a_worker_that_dies_midway_changes_nothing(client, table, tmp_path):
    # The first pass finds the states, so the worker dies while the rows are being counted.
    fragile = killing(dd.from_pandas(table, npartitions=5), 720, 1, tmp_path)
    assert_same_model(pb.learn(fragile, "c"), pb.learn(table, "c"))
    assert (tmp_path / "1").read_text() != (tmp_path / "2").read_text()


SPELLED = pd.DataFrame(
    {
        "c": list("ab") * 60,
        "ages": np.repeat(np.arange(20, 60), 3).astype(str),
        "codes": [f"{n:02}" for n in np.repeat(np.arange(1, 21), 6)],
        "marked": ["x", *np.arange(119) // 4],
        "cased": pd.Categorical(list("AaB") * 40, list("aBA")),
    }
).astype({"marked": str})


@pytest.mark.filterwarnings("ignore:In these rows")
def test_types_do_not_depend_on_the_chunks(tmp_path):
    whole = pb.learn(SPELLED, "c", empty=["x"])
    assert [variable.name for variable in whole.schema.continuous] == ["ages", "marked"]
    with dask.config.set(scheduler="synchronous"):
        assert_same_model(pb.learn(dd.from_pandas(SPELLED, npartitions=9), "c", empty=["x"]), whole)
    SPELLED.to_parquet(path := tmp_path / "table.parquet")
    for stream in (False, True):
        assert_same_model(pb.learn(path, "c", empty=["x"], stream=stream), whole)
        kept = pb.learn(path, "c", empty=["x"], stream=stream, reading={"text": ["ages"]})
        assert len(kept.schema["ages"]) == 40
