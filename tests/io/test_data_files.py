import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
import rdata

from recovery import DataError
from recovery.io.data_files import read_table

FIXTURE_DIRECTORY = Path(__file__).with_name("data")
CLEAN = "id,kind,y\n1,a,0.5\n2,b,-1.25\n3,None,\n"
EXPECTED = pd.DataFrame({"id": [1, 2, 3], "kind": ["a", "b", "None"], "y": [0.5, -1.25, np.nan]})


def read_text(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(tmp_path / "data.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "Results of the pilot\n\n" + CLEAN,
        "Results,,\n,,\n" + CLEAN + ",,\n\n",
        CLEAN.replace("\n2", "\n\n2"),
        CLEAN.replace("None,", "None,N/A"),
        '"","id","kind","y"\n"1",1,"a",0.5\n"2",2,"b",-1.25\n"3",3,"None",NA\n',
    ],
)
def test_text_variants_give_the_clean_table(tmp_path, text):
    pd.testing.assert_frame_equal(read_text(tmp_path, text), EXPECTED, check_dtype=False)


def test_parquet_gives_the_same_table(tmp_path):
    EXPECTED.set_index("id").to_parquet(tmp_path / "data.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "data.parquet"), EXPECTED)


def test_distinct_ids_stay_distinct(tmp_path):
    table = read_text(tmp_path, "a,b\n007,12345678901234567891\n7,12345678901234567892\n")
    assert table.nunique().tolist() == [2, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,y\n1,"1,234"\n2,"2,500"\n', "ambiguous"),
        ("id;y\n1;0,5\n2;0.7\n", "ambiguous"),
        ("id,y,y\n1,2,3\n", "several columns named 'y'"),
        (CLEAN + "4,a,1,9\n", "Expected 3 columns"),
        ("id,y\n", "header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_files_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_text(tmp_path, text)


def test_excel_stata_spss_and_r_files_give_the_same_table(tmp_path):
    EXPECTED.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1, index=False)
    workbook = openpyxl.load_workbook(tmp_path / "a.xlsx")
    workbook.active["A1"] = "Results of the pilot"
    workbook.save(tmp_path / "a.xlsx")
    EXPECTED.to_stata(tmp_path / "a.dta", write_index=False)
    coded, labels = EXPECTED.assign(kind=[1, 2, 3]), {"kind": {1: "a", 2: "b", 3: "None"}}
    pyreadstat.write_sav(coded, tmp_path / "a.sav", variable_value_labels=labels)
    rdata.write_rds(tmp_path / "a.rds", EXPECTED.astype({"kind": object}))
    for suffix in ("xlsx", "dta", "sav", "rds"):
        table = read_table(tmp_path / f"a.{suffix}").astype({"kind": str, "y": float})
        pd.testing.assert_frame_equal(table, EXPECTED, check_dtype=False)
        (tmp_path / f"b.{suffix}").write_text(CLEAN)
        with pytest.raises(DataError, match="Cannot read"):
            read_table(tmp_path / f"b.{suffix}")


def test_a_missing_code_or_a_second_sheet_is_refused(tmp_path):
    labels = {"y": {1: "never", 99: "refused"}}
    pyreadstat.write_sav(
        pd.DataFrame({"y": [1, 2, 3, 99]}), tmp_path / "a.sav", variable_value_labels=labels
    )
    with pytest.raises(DataError, match="99, labelled 'refused'"):
        read_table(tmp_path / "a.sav")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        for name in ("first", "second"):
            EXPECTED.to_excel(workbook, sheet_name=name)
    with pytest.raises(DataError, match="first, second"):
        read_table(tmp_path / "a.xlsx")


def test_a_stata_factor_with_a_missing_value_stays_a_factor(tmp_path):
    pd.DataFrame({"arm": pd.Categorical(["low", None, "high"], ["low", "high"])}).to_stata(
        tmp_path / "a.dta", write_index=False
    )
    assert read_table(tmp_path / "a.dta")["arm"].cat.codes.tolist() == [0, -1, 1]


def test_a_title_of_two_cells_is_skipped_and_a_total_is_refused(tmp_path):
    assert list(read_text(tmp_path, "Pilot,2026,\n" + CLEAN).columns) == ["id", "kind", "y"]
    with pytest.raises(DataError, match="'Total'"):
        read_text(tmp_path, CLEAN + "Total,,-0.75\n")


def test_a_total_under_text_ids_is_refused_and_a_method_named_mean_is_not(tmp_path):
    with pytest.raises(DataError, match="'Total'"):
        read_text(tmp_path, "id,y\na,1\nb,2\nc,4\nTotal,7\n")
    table = read_text(tmp_path, "method,truth,y\nmedian,1,1\nmode,1,2\nmean,1,4\n")
    assert table["y"].tolist() == [1, 2, 4]


@pytest.mark.parametrize("marker", ["N/A", "#N/A", "n/a", "n.a.", "NaN", "nan", "<NA>", "\\N"])
def test_missing_markers_are_missing_in_every_column(tmp_path, marker):
    table = read_text(tmp_path, f"arm,flag,y,row\na,TRUE,1,1\n{marker},{marker},{marker},2\n")
    assert table.iloc[1].isna().tolist() == [True, True, True, False]
    assert table.dtypes.astype(str).tolist() == ["str", "boolean", "float64", "int64"]


def test_empty_rows_leave_integers_as_integers(tmp_path):
    assert read_text(tmp_path, "n,y\n10,1\n,\n20,2\n")["n"].astype(str).tolist() == ["10", "20"]


def test_composed_and_decomposed_accents_are_one_label(tmp_path):
    assert read_text(tmp_path, "id,y\nJos\u00e9,1\nJose\u0301,2\n")["id"].nunique() == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n2.787,1\n1.200,2\n", [2.787, 1.2]),
        ("x,y\n2.787,1\n3,2\n", [2.787, 3]),
        ("x\ty\n2.787\t1\n1.200\t2\n", [2.787, 1.2]),
        ("x;y\n2.787;0.5\n1.200;2\n", [2.787, 1.2]),
        ("x;y\n2,787;1\n1,200;2\n", [2.787, 1.2]),
        ("x,y\n1.1,1\n1.10,2\n", [1.1, 1.1]),
        ("x,y\n-0,1\n0,2\n", [0, 0]),
        ("x;y\n2 787;1\n950;2\n", [2787, 950]),
        ("x;y\n2\u202f787,5;1\n950;2\n", [2787.5, 950]),
        ("x;y\n2'787.5;1\n1\u2019200;2\n", [2787.5, 1200]),
        ("x;y\n2.787;1\n1.200.000;2\n", [2787, 1200000]),
        ("x;y\n2.787,5;1\n950;2\n", [2787.5, 950]),
        ('x,y\n"2,787.5",1\n950.25,2\n', [2787.5, 950.25]),
    ],
)
def test_unambiguous_numbers_are_read(tmp_path, text, expected):
    assert read_text(tmp_path, text)["x"].tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "x;y\n2.787;1\n1.234;2\n",
        "x;y\n2.787;0,5\n1.234;2\n",
        "x;y\n2.787;0.5\n950;2\n",
        "x;y\n2,787;1\n950;2\n",
        "x,y\n2.787,1\n950,2\n",
        "x,y\n2.787,1\n950,2\n120.500,3\n",
        "x\ty\n2.787\t1.200.000\n1.234\t2\n",
    ],
)
def test_a_possible_thousands_mark_is_refused(tmp_path, text):
    with pytest.raises(DataError, match=r"'2[.,]787' in the column 'x'"):
        read_text(tmp_path, text)


def write_workbook(path, sheets, hidden=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    workbook.create_chartsheet("chart").add_chart(openpyxl.chart.BarChart())
    workbook.save(path)
    return path


def replace_in_archive(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


DATA_ROWS = [["id", "y"], [1, 2.787], [2, 950], [3, "#N/A"]]


@pytest.mark.parametrize(
    ("title", "rows"),
    [
        ("Sheet2", [["Collected in the pilot"], ["Do not edit"]]),
        ("Variables", [["name", "meaning"], ["id", "the subject"], ["y", "the score"]]),
        ("Notes", [["version", 2], ["subjects", 3], ["total", "=1/0"]]),
        ("backup", [["id", "y"], [7, 8], [9, 10]]),
    ],
)
def test_sheets_without_the_data_are_skipped(tmp_path, title, rows):
    path = write_workbook(tmp_path / "a.xlsx", {title: rows, "data": DATA_ROWS}, hidden=["backup"])
    np.testing.assert_array_equal(read_table(path)["y"], [2.787, 950, np.nan])


def test_a_second_sheet_with_the_same_header_is_refused(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"a": DATA_ROWS, "b": [["id", "y"], [4, 1]]})
    with pytest.raises(DataError, match="a, b"):
        read_table(path)


@pytest.mark.parametrize(
    ("value", "message"),
    [("=A2*2", "B3 .* formula"), ("#DIV/0!", "B3 .* #DIV/0!"), ("2.787", "thousands")],
)
def test_a_cell_without_a_definite_value_is_refused(tmp_path, value, message):
    path = write_workbook(tmp_path / "a.xlsx", {"data": [["id", "y"], [1, 5], [2, value]]})
    with pytest.raises(DataError, match=message):
        read_table(path)


def test_stored_formula_values_are_read_unless_they_are_placeholders(tmp_path):
    def write_formula(cell_xml):
        path = write_workbook(tmp_path / "a.xlsx", {"data": [["id", "y"], [1, 5], [2, 77]]})
        replace_in_archive(path, b'<c r="B3" t="n"><v>77</v></c>', cell_xml)
        return path

    assert read_table(write_formula(b'<c r="B3"><f>A3*2</f><v>4</v></c>'))["y"].tolist() == [5, 4]
    path = write_formula(b'<c r="B3"><f>A3*0</f><v>0</v></c>')
    with pytest.raises(DataError, match=r"B3 .* formula"):
        read_table(path)
    replace_in_archive(path, b'fullCalcOnLoad="1"', b"")
    assert read_table(path)["y"].tolist() == [5, 0]
    path = write_formula(b'<c r="B3" t="str"><f>""</f><v></v></c>')
    replace_in_archive(path, b'fullCalcOnLoad="1"', b"")
    np.testing.assert_array_equal(read_table(path)["y"], [5, np.nan])


def test_haven_and_bit64_columns_are_read_by_their_class():
    expected = pd.DataFrame(
        {
            "arm": pd.Categorical.from_codes([1, 0, -1, 2], ["low", "medium", "high"], True),
            "integer_arm": pd.Categorical.from_codes([1, 0, -1, 1], ["no", "yes"], True),
            "score": [1, 2, np.nan, 5],
            "declared": pd.Categorical.from_codes([0, 1, -1, -1], ["no", "yes"], True),
            "site": ["a", None, None, None],
            "unlabelled": [1.5, 2, 3, 4],
            "count": [-3, 0, np.nan, 2787],
            "complete_count": [1, 2, 3, 5_000_000_000],
            "id": pd.array([2**53 + 1, 2**53, None, -1]),
        }
    )
    table = read_table(FIXTURE_DIRECTORY / "classed_columns.rds").drop(columns="row")
    pd.testing.assert_frame_equal(table, expected, check_exact=True)
    with pytest.raises(DataError, match="99, labelled 'refused'"):
        read_table(FIXTURE_DIRECTORY / "missing_code.rds")


def test_long_parquet_ids_with_a_missing_value_stay_distinct(tmp_path):
    columns = {"id": [2**53 + 1, 2**53, None], "y": [1, None, 3]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    assert table["id"].dropna().tolist() == [2**53 + 1, 2**53]
    np.testing.assert_array_equal(table["y"], [1, np.nan, 3])


def test_spss_text_markers_are_missing_and_a_negative_code_is_refused(tmp_path):
    table = pd.DataFrame({"arm": ["a", "N/A", " a"], "age": [30, -1, 41]})
    pyreadstat.write_sav(table, tmp_path / "a.sav")
    assert read_table(tmp_path / "a.sav")["arm"].fillna("").tolist() == ["a", "", "a"]
    pyreadstat.write_sav(table, tmp_path / "a.sav", variable_value_labels={"age": {-1: "refused"}})
    with pytest.raises(DataError, match="-1, labelled 'refused'"):
        read_table(tmp_path / "a.sav")
