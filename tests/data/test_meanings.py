"""A file means what its maker meant: its weights, labels, missing values and layout are kept."""

import struct

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata
from odf import opendocument, table, text

import pgmbayes as pb
from pgmbayes.data.reading.files import stream
from pgmbayes.data.reading.options import Options

pytestmark = pytest.mark.filterwarnings("error::pgmbayes.errors.PgmBayesWarning")


def weighted_sav(path, weights):
    """Write a table that SPSS weights by its last column, below text of several records."""
    cells = {"town": ["Great Snoring by the sea"] * 4, "smokes": list("yynn"), "age": [1, 1, 1, 1]}
    frame = pd.DataFrame(cells | {"ill": list("ynyn"), "n": weights})
    pyreadstat.write_sav(
        frame, str(path), column_labels={"age": "Years"}, missing_ranges={"age": [8, 9]}
    )
    content = bytearray(path.read_bytes())
    struct.pack_into("<i", content, 76, 7)
    path.write_bytes(content)
    return path


def counts(model):
    return np.ravel(model.record.statistics["ill"].table).tolist()


DAG = "[smokes][ill|smokes]"


@pytest.mark.parametrize("opened", [str, pb.read_table])
def test_the_weight_of_an_spss_file_is_used(tmp_path, opened):
    data = opened(weighted_sav(tmp_path / "t.sav", [90, 10, 20, np.nan]))
    assert counts(pb.fit(data, DAG)) == [0, 20, 10, 90]
    unweighted = pb.fit(data, DAG, ignore="n")
    assert counts(unweighted) == [1, 1, 1, 1]
    assert counts(unweighted.update(data)) == [1, 21, 11, 91]


def test_a_streamed_spss_file_keeps_its_weight(tmp_path):
    path = weighted_sav(tmp_path / "t.sav", [90, 10, 20, 80])
    assert counts(pb.fit(path, DAG, stream=True)) == [80, 20, 10, 90]


def test_fractional_spss_weights_are_a_surveys(tmp_path):
    model = pb.fit(weighted_sav(tmp_path / "t.sav", [1.5, 0.5, 0.5, 1.5]), DAG)
    assert counts(model) == pytest.approx([1.2, 0.4, 0.4, 1.2])


def test_large_spss_weights_are_refused_until_their_kind_is_named(tmp_path):
    path = weighted_sav(tmp_path / "t.sav", [3000, 1000, 1000, 3000])
    with pytest.raises(pb.DataError, match="weights its rows by 'n'") as caught:
        pb.fit(path, "[ill]")
    model = pb.fit(path, "[ill]", **caught.value.advice[0].keywords)
    assert sum(counts(model)) == pytest.approx(3.2)


def test_numcases_is_an_ordinary_column_outside_a_case_file(tmp_path):
    frame = pd.DataFrame({"ill": list("ynnnn"), "NumCases": [46, 1, 1, 1, 1]})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    assert counts(pb.fit(frame, "[ill]")) == counts(pb.fit(path, "[ill]")) == [4, 1]
    path.write_text("// ~->[CASE-1]->~\n" + path.read_text())
    assert counts(pb.fit(pb.read_table(path), "[ill]")) == [4, 46]


def labelled(path, values, labels, measure=None):
    frame, named = pd.DataFrame({"q": values}), {"variable_value_labels": {"q": labels}}
    if measure is None:
        pyreadstat.write_dta(frame, str(path := path / "t.dta"), **named)
    else:
        path = path / "t.sav"
        pyreadstat.write_sav(frame, str(path), variable_measure={"q": measure}, **named)
    return path


SCALE = {1: "low", 2: "fair", 3: "high"}


@pytest.mark.parametrize(
    "other", [{9: "Refused"}, {4: "Don't know"}, {0: "NAP"}, {99: "Weiß nicht"}, {-1: "Ei tietoa"}]
)
def test_a_code_for_no_answer_is_no_place_on_a_scale(tmp_path, other):
    path = labelled(tmp_path, [1, 2, 3, *other], SCALE | other, "ordinal")
    with pytest.warns(pb.PgmBayesWarning, match="read as empty"):
        column = pb.read_table(path)["q"]
    assert (column.max(), column.count()) == ("high", 3)
    kept = pb.read_table(path, text="q")["q"]
    assert (kept.count(), kept.cat.ordered) == (4, False)


@pytest.mark.parametrize(
    "labels",
    [
        {1: "no", 2: "don't know", 3: "yes"},
        {-2: "bad", -1: "poor", 1: "good", 2: "fine"},
        {1: "least", 5: "middling", 7: "much", 10: "most"},
        {1: "least", 7: "most"},
    ],
)
def test_a_whole_scale_is_kept(tmp_path, labels):
    column = pb.read_table(labelled(tmp_path, list(labels), labels, "ordinal"))["q"]
    assert column.tolist() == list(column.cat.categories) == list(labels.values())


def test_stata_labels_have_no_order_and_unused_non_answers_are_no_states(tmp_path):
    labels = {-9: "Refused", -7: "Proxy", 1: "North", 2: "South", 3: "West", 8: "Don't know"}
    column = pb.read_table(labelled(tmp_path, [1, 2, 8], labels))["q"]
    assert list(column.cat.categories) == ["North", "South", "West", "Don't know"]
    assert not column.cat.ordered


@pytest.mark.parametrize("numbers", [range(4), range(18, 91)])
@pytest.mark.parametrize("code", [{99: "Refused"}, {99: "Keine Angabe"}, {-2: "Sans objet"}])
def test_a_labelled_code_beyond_the_numbers_is_empty(tmp_path, numbers, code):
    with pytest.warns(pb.PgmBayesWarning, match="read as empty"):
        column = pb.read_table(labelled(tmp_path, [*numbers, *code], code))["q"]
    assert column.mean() == np.mean(numbers)


def test_a_labelled_top_value_stays_a_number(tmp_path):
    path = labelled(tmp_path, [*range(18, 91), 99], {99: "99 or older"})
    with pytest.warns(pb.PgmBayesWarning, match="read as numbers"):
        assert pb.read_table(path)["q"].max() == 99


def test_parquet_keeps_its_text_and_its_named_index(tmp_path):
    frame = pd.DataFrame(
        {"region": ["NA", "EU", None], "boxes": ["1,10", "2", "NA"], "dose": ["1.5", "NA", "2"]},
        pd.Index(list("fmf"), name="sex"),
    )
    frame.to_parquet(path := tmp_path / "t.parquet")
    found = pb.read_table(path)
    assert found["region"].dropna().tolist() == ["NA", "EU"]
    assert found["boxes"].tolist() == ["1,10", "2", "NA"]
    assert found["dose"].dropna().tolist() == [1.5, 2]
    assert found["sex"].tolist() == list("fmf")


def test_a_partition_named_na_is_a_value(tmp_path):
    frame = pd.DataFrame({"region": ["NA", "EU", None], "x": [1, 2, 3]})
    frame.to_parquet(tmp_path / "t", partition_cols=["region"])
    for found in (
        pb.read_table(tmp_path / "t"),
        pd.concat(f for f, _ in stream(tmp_path, Options())),
    ):
        assert sorted(found["region"].dropna()) == ["EU", "NA"]


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("folder", [".", "t", "t/year=2020"])
def test_a_table_with_a_transaction_log_is_refused(tmp_path, log, folder):
    for file in (tmp_path / "t" / log, tmp_path / "t/year=2020/part.csv"):
        file.parent.mkdir(parents=True)
        file.write_text("x\n1\n")
    with pytest.raises(pb.DataError, match="since changed or removed"):
        pb.read_table(tmp_path / folder)


ARMS = [["Trial"], ["arm", "x", "y"], ["A", 1, "u"], [None, 2, "v"], ["B", 3, "u"], [None, 4, "v"]]


def test_merged_cells_hold_their_value_in_every_row(tmp_path):
    book = openpyxl.Workbook()
    for row in [*ARMS, ["Source: a ledger"]]:
        book.active.append(row)
    for cells in ("A1:C1", "A3:A4", "A7:C8"):
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "t.xlsx")
    with pytest.warns(pb.PgmBayesWarning, match="notes below"):
        assert pb.read_table(path)["arm"].fillna("").tolist() == ["A", "A", "B", ""]


def test_merged_cells_in_opendocument(tmp_path):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Data")
    for values in ARMS:
        sheet.addElement(row := table.TableRow())
        for value in values:
            spanned = 2 if value == "B" else 1
            row.addElement(cell := table.TableCell(numberrowsspanned=spanned, valuetype="string"))
            cell.addElement(text.P(text=value or ""))
    book.spreadsheet.addElement(sheet)
    book.save(path := tmp_path / "t.ods")
    assert pb.read_table(path)["arm"].fillna("").tolist() == ["A", "", "B", "B"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_text(content)
        return pb.read_table(tmp_path / name, **options)

    return read


def test_remarks_right_below_the_rows_are_left_out_and_sparse_rows_are_not(read):
    rows = "site,kind,depth,wet\ns1,a,10,y\ns2,b,13,n\ns3,a,,\n"
    with pytest.warns(pb.PgmBayesWarning, match="notes below the table, from 'Signed'"):
        assert len(read(rows + "Signed,,,\n,,ask the,warden\n")) == 3
    assert len(read(rows + "s4,a new kind,,\ns5,,,\n")) == 5


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (
            'Id,Q1,Q2\nId,Why?,How?\n"{""ImportId"":1}","{""ImportId"":2}","{""ImportId"":3}"',
            ["Id", "Q1", "Q2"],
        ),
        ("ResponseId,Q1,Q2\nResponse ID,Why?,How?", ["ResponseId", "Q1", "Q2"]),
        ("Respondent ID,Why?,Pets\n,Response,Cat", ["Respondent ID", "Why?", "Pets Cat"]),
    ],
)
def test_a_survey_tools_header_rows_are_no_respondents(read, header, names):
    found = read(f"{header}\nr1,fun,a\nr2,work,a\nr3,fun,b\n")
    assert (list(found), len(found)) == (names, 3)


@pytest.mark.parametrize("lists", [["1", "1,3", "1,10"], ["2", "1,2", "2,1"]])
def test_lists_of_choices_are_not_taken_for_decimals(read, lists):
    content = "boxes,n\n" + "".join(f'"{cell}",4\n' for cell in lists)
    with pytest.raises(pb.DataError, match="lists of choices") as caught:
        read(content)
    as_lists, as_numbers, in_reading = (advice.keywords for advice in caught.value.advice)
    assert in_reading == {"reading": as_lists}
    assert read(content, **as_lists)["boxes"].tolist() == lists
    assert read(content, **as_numbers)["boxes"][1] == float(lists[1].replace(",", "."))


def test_other_cells_may_settle_whether_commas_make_lists(read):
    assert read('a,b\n"1,3",2.5\n2,3.5\n')["a"].tolist() == ["1,3", "2"]
    assert read('a,b\n"1,3",2\n"1,2,4",3\n2,4\n')["a"].tolist() == ["1,3", "1,2,4", "2"]
    assert read("a;b\n1,5;2\n2;3\n")["a"].tolist() == [1.5, 2]


@pytest.mark.parametrize("kind", ["integer", "INTEGER [0,10]", "real [0.5, 3)"])
def test_wekas_numbers_are_one_type(read, kind):
    found = read(f"@relation r\n@attribute x {kind}\n@data\n0.9\n2\n", "t.arff")
    assert found["x"].tolist() == [0.9, 2]


def test_total_is_a_value_unless_its_row_sums_up_the_others(read):
    rows = "surgery,age,bmi\n" + "Partial,60,25\nPartial,70,28\n"
    assert len(read(rows + "Total,65,31\n")) == 3
    countries = "country,rate,rank\n" + "".join(f"c{n},{n % 5},{n}\n" for n in range(12))
    for content, size in ((rows + "Total,130,53\n", 2), (countries + "Total,2,\n", 12)):
        with pytest.warns(pb.PgmBayesWarning, match="sums up"):
            assert len(read(content)) == size


def test_an_r_data_frame_keeps_its_factors_and_its_text(tmp_path):
    size = pd.Categorical(["S", "S", "L"], ["S", "M", "L"])
    frame = pd.DataFrame({"size": size, "region": pd.array(["NA", "EU", None], "string")})
    rdata.write_rds(path := tmp_path / "t.rds", frame.astype({"region": object}).assign(x=1.5))
    found = pb.read_table(path)
    assert list(found["size"].cat.categories) == ["S", "M", "L"]
    assert found.count().tolist() == [3, 2, 3]
    rdata.write_rds(path, np.arange(3.0))
    with pytest.raises(pb.DataError, match="no data frame"):
        pb.read_table(path)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(pb.DataError, match="cannot be read as R data"):
        pb.read_table(path)
