"""The CSV format of a run: round trips, its stable keys, spreadsheet variants and corrupt files."""

import csv
import dataclasses
import json
import re

import numpy as np
import pandas as pd
import pytest

import loopwright as lw
from loopwright.errors import DataError
from loopwright.protocol import Fault, Mode, Status


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("fixture_name", ["motor_run", "special_names_run"])
def test_a_saved_run_loads_exactly(fixture_name, request, tmp_path):
    saved = request.getfixturevalue(fixture_name)
    loaded = lw.Run.load(saved.save(tmp_path / "run.csv"))
    np.testing.assert_equal(dataclasses.asdict(loaded), dataclasses.asdict(saved))


def test_run_resaved_by_a_spreadsheet_loads_exactly(motor_run, tmp_path):
    header, *rows = read_rows(motor_run.save(tmp_path / "run.csv"))
    rows = [[*(cell.replace(".", ",") for cell in row[:-1]), row[-1]] for row in rows]
    table = [[label.upper() for label in header], ["[m/s^2]"] * len(header), *rows[:9], [""] * len(header), *rows[9:]]
    with (tmp_path / "again.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Monday's run"], [], *(row[::-1] for row in table)])
    np.testing.assert_equal(dataclasses.asdict(lw.Run.load(tmp_path / "again.csv")), dataclasses.asdict(motor_run))


def test_saved_run_is_readable_by_pandas_and_as_a_log(motor_run, tmp_path):
    path = motor_run.save(tmp_path / "run.csv")
    table = pd.read_csv(path)
    log = lw.read_log(path)
    assert list(table)[:4] == ["time [s]", "speed [rad/s]", "current [A]", "voltage [V]"]
    np.testing.assert_allclose(table["speed measured [rad/s]"], motor_run.measurements["speed"])
    assert (len(log), log.dt, log.signal("voltage").unit) == (1000, pytest.approx(0.01), "V")
    np.testing.assert_allclose(log["speed"], motor_run["speed"], atol=1e-12)


@pytest.mark.parametrize("separator", ",;\t")
def test_no_name_becomes_a_formula(special_names_run, tmp_path, separator):
    with special_names_run.save(tmp_path / "run.csv").open(encoding="utf-8", newline="") as file:
        cells = [cell.strip() for row in csv.reader(file, delimiter=separator) for cell in row]
    text_cells = [cell for cell in cells if not re.fullmatch(r"[-+\d.e]+", cell)]
    assert [cell for cell in text_cells if cell.startswith(("=", "+", "@", "-"))] == []


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "\n".join(text.splitlines()[:-1]), "999 rows"),
        (lambda text: text.replace("\n0.05,", "\n0.09,"), "time of step 5"),
        (lambda text: text.replace("format 2", "format 3"), "format 3"),
        (lambda text: "time,speed\n0,1\n", "not written by Run.save"),
        (lambda text: "", "not written by Run.save"),
    ],
)
def test_corrupt_file_raises_data_error(motor_run, tmp_path, corrupt, message):
    path = motor_run.save(tmp_path / "run.csv")
    path.write_text(corrupt(path.read_text()))
    with pytest.raises(DataError, match=message):
        lw.Run.load(path)


def test_format_2_has_fixed_keys(motor_run, tmp_path):
    """A change to any of these needs a new format version and a migration."""
    header, first_row, *_ = read_rows(motor_run.save(tmp_path / "run.csv"))
    assert header[-7:] == [
        "status",
        "iterations",
        "ticks [nanoseconds]",
        "mode",
        "fault",
        "cost",
        "loopwright run format 2",
    ]
    metadata = json.loads(first_row[-1])
    assert metadata.pop("steps") == 1000
    assert {section: " ".join(entries) for section, entries in metadata.items()} == {
        "facts": "target clock dt flash_bytes ram_bytes stopped",
        "groups": "signals inputs applied parameters references measurements estimates tunables timing",
        "setup": "design controller backend plant units bounds covered commanded tuned previewed rotations weights "
        "preview foreseen events replayed culprit link flash_capacity ram_capacity expect injected_faults soft_bounds "
        "period_cycles rotation_nominals",
    }


def test_stored_codes_keep_their_keys(motor_run):
    codes = np.arange(len(Status))
    run = dataclasses.replace(motor_run, status=codes, mode=np.arange(len(Mode)))
    assert list(run.statuses) == [
        "solved",
        "stopped at the iteration cap",
        "bad measurement",
        "the solver failed",
        "the hard limits could not all hold",
        "the network handed over to its fallback",
        "the network was outside its trained range",
        "no controller ran",
    ]
    assert list(run.modes) == ["disarmed", "armed", "on the fallback controller", "stopped at the fault output"]
    causes = [Fault(code).name.lower() for code in range(8)]
    assert causes == ["none", "sensor", "solver", "deadline", "link", "envelope", "cpu", "watchdog"]


def test_data_frame_equals_the_numeric_columns_of_the_file(motor_run, tmp_path):
    table = pd.read_csv(motor_run.save(tmp_path / "run.csv"))
    pd.testing.assert_frame_equal(motor_run.to_frame(), table.iloc[:, :-1], check_exact=True)


def test_thousands_separator_is_accepted_only_if_it_is_unambiguous(motor_run, tmp_path):
    path = motor_run.save(tmp_path / "run.csv")
    rows = read_rows(path)

    def load_with_speed(cell):
        rows[3][1] = cell
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return lw.Run.load(path)

    assert load_with_speed("-1,500.5")["speed"][2] == -1500.5
    with pytest.raises(DataError, match=r"decimal mark '\.' for step 2, got '1,500'"):
        load_with_speed("1,500")
