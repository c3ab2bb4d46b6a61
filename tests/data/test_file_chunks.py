import gzip

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pgmbayes as pb
from pgmbayes.data.reading import delimited, typed
from pgmbayes.data.reading.files import stream, table_bytes
from pgmbayes.data.reading.options import Options


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(typed, "_BATCH_CELLS", 1000)


@pytest.fixture
def table():
    """Its later rows bring a new state, a first value, and text that looks like numbers."""
    random, late = np.random.default_rng(0), np.arange(2000) >= 1500
    return pd.DataFrame(
        {
            "kind": np.where(late, "new", random.choice(["a", "b"], 2000)),
            "size": np.where(late, random.normal(size=2000).round(2), np.nan),
            "doors": np.where(late, "2", random.choice(["4", "more"], 2000)),
            "count": random.integers(9, size=2000),
        }
    )


def chunks_of(path, **options):
    return list(stream(path, Options(**options), chunk_bytes=2**13))


def joined(chunks):
    frames = [frame for frame, _ in chunks]
    return pd.concat(f.astype(dict.fromkeys(f.select_dtypes("category"), str)) for f in frames)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_chunks_add_up_to_the_whole_table(tmp_path, table, name):
    path = tmp_path / name
    if name.endswith("parquet"):
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False, sep=";", decimal=",", na_rep="?")
    chunks = chunks_of(path)
    shares = [done for _, done in chunks]
    rows = np.cumsum([len(frame) for frame, _ in chunks])
    assert len(chunks) > 3
    assert shares[-1] == 1
    np.testing.assert_allclose(shares, rows / 2000, atol=0.15)
    assert_frame_equal(joined(chunks), table)
    assert_frame_equal(pb.read_table(path), table)


def test_a_word_in_a_late_chunk_of_numbers_names_both_ways_out(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("age,k\n" + "31,a\n" * 5000 + "unknown,a\n")
    with pytest.raises(pb.DataError, match=r"empty=\{'age': \['unknown'\]\}, or text=\['age'\]"):
        chunks_of(path)
    assert joined(chunks_of(path, empty="unknown"))["age"].sum() == 31 * 5000
    assert set(joined(chunks_of(path, text=("age",)))["age"]) == {"31", "unknown"}


def test_numbers_after_a_chunk_of_nothing_but_null_are_not_taken_for_text(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("age,k\n" + "null,a\n" * 5000 + "31,a\n")
    with pytest.raises(pb.DataError, match=r"empty=\{'age': \['null'\]\}"):
        chunks_of(path)


def test_a_folder_is_one_table_whatever_the_order_of_its_columns(tmp_path, table):
    table[:1500].to_csv(tmp_path / "1.csv", index=False)
    table[1500:].iloc[:, ::-1].to_csv(tmp_path / "2.csv", index=False)
    (tmp_path / "_SUCCESS").touch()
    assert_frame_equal(joined(stream(tmp_path, Options())), table)
    assert_frame_equal(pb.read_table(tmp_path), table)
    table.drop(columns="size").to_csv(tmp_path / "3.csv", index=False)
    with pytest.raises(
        pb.DataError, match=r"3\.csv: Only part of the table has the columns 'size'"
    ):
        list(stream(tmp_path, Options()))


def test_partition_folders_give_their_column(tmp_path, table):
    table.to_parquet(tmp_path, partition_cols=["count"])
    expected = table.sort_values("count", kind="stable", ignore_index=True)
    assert_frame_equal(joined(stream(tmp_path, Options())), expected)


def test_the_size_of_a_gzipped_table_is_estimated(tmp_path):
    text = pd.DataFrame(np.random.default_rng(0).integers(9, size=(200_000, 4))).to_csv(index=False)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode(), 1))
    assert table_bytes(tmp_path / "t.csv.gz") == pytest.approx(len(text), rel=0.25)
