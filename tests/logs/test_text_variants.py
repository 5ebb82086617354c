"""Text files as spreadsheets and Windows editors write them."""

import pytest

import loopwright as lw
from loopwright.errors import DataError
from loopwright.logs.cells import parse_numbers
from loopwright.logs.table import read_marked_table


def read_rows(tmp_path, rows):
    (tmp_path / "log.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return lw.read_log(tmp_path / "log.csv")


def test_thousands_are_not_read_as_decimals(tmp_path):
    log = read_rows(
        tmp_path, ["time;power;flow;level", *(f"{step};1.05{step};2\xa0000;-4,3{step}" for step in range(5))]
    )
    assert log["level"][1] == -4.31
    assert log["flow"][1] == 2000
    with pytest.raises(DataError, match=r"'1\.050'"):
        log["power"]


@pytest.mark.parametrize("step_hours", [1, 3, 12])
def test_spreadsheet_dates_are_not_read_as_seconds(tmp_path, step_hours):
    rows = [f"{45400 + hour / 24:.6f},{hour}" for hour in range(0, 9 * step_hours, step_hours)]
    assert read_rows(tmp_path, ["time [days],level", *rows]).dt == pytest.approx(3600 * step_hours, rel=1e-4)
    with pytest.raises(DataError, match="spreadsheet's date"):
        read_rows(tmp_path, ["time,level", *rows])


def test_unit_row_may_end_in_an_empty_cell(tmp_path):
    log = read_rows(tmp_path, ["time,level,count", "ms,m,", *(f"{10 * step},0.5,{step}" for step in range(5))])
    assert log.dt == 0.01
    assert [signal.label for signal in log.signals] == ["time [ms]", "level [m]", "count"]


def test_ambiguous_marks_are_noted_or_rejected(tmp_path):
    assert "1.985" in read_rows(tmp_path, ["time [s];speed", "0;1.985", "1;1.004", "2;1.017"]).notes[0]
    with pytest.raises(DataError, match=r"1\.004 in line 3"):
        read_rows(tmp_path, ["time [s];speed", "0;985", "1;1.004", "2;1.017"])
    with pytest.raises(DataError, match="'1,004'"):
        read_rows(tmp_path, ["time [s],speed", "0,985", '1,"1,004"', '2,"1,017"'])["speed"]


@pytest.mark.parametrize("ending", ["", "0,3;4"])
def test_marked_table_keeps_labels_text_and_exact_numbers(tmp_path, ending):
    rows = ["Title", '"a;\n""b""";A;a;MARK 2', "[s];[m];[m];", '0,30000000000000004;1.500;inf;"[1.5, 2.5, 3.5]"', ";;;"]
    path = tmp_path / "run.csv"
    path.write_text("\n".join([*rows, "0,2;7;;", ending]))
    frame = read_marked_table(path, "mark ")
    assert list(frame.columns) == ['a;\n"b"', "A", "a", "MARK 2"]
    assert frame.iloc[0, 3] == "[1.5, 2.5, 3.5]"
    assert parse_numbers(frame, 0).tolist() == [0.1 + 0.2, 0.2]
    assert parse_numbers(frame, 1, is_integer=True).tolist() == [1500, 7]
    assert read_marked_table(path, "other ") is None
