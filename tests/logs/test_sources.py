import datetime
import struct

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

import loopwright as lw
from loopwright.errors import DataError

K = np.arange(40)
TIME = K / 100
VOLTAGE = K % 3 - 1.5
SPEED = K * 0.125


def format_lines(head, template):
    rows = [template.format(k=k, ms=10 * k, t=TIME[k], u=VOLTAGE[k], y=SPEED[k]) for k in K]
    return "\r\n".join([*head, *rows, ""])


def read_text_log(tmp_path, text):
    (tmp_path / "log.txt").write_bytes(text.encode())
    return lw.read_log(tmp_path / "log.txt")


def assert_log_matches(log, column="speed"):
    assert log.dt == pytest.approx(0.01)
    assert log[column] == pytest.approx(SPEED)


MONITORS = {
    "labelled": format_lines(["ed:3.1", "Motor ready"], "millis:{ms},voltage:{u},speed:{y}"),
    "labelled with spaces": format_lines([], "time_ms={ms} voltage={u} speed={y}"),
    "labelled with units": format_lines([], "Time: {ms} ms  Voltage: {u} V | Speed: {y} rad/s"),
    "labelled and stamped": format_lines([], "12:00:00.{ms:03} -> voltage:{u}\tspeed:{y}"),
    "stamped": format_lines(
        ["11:59:59.000 -> Ready", "11:59:59.000 -> voltage, speed"], "12:00:00.{ms:03} -> {u}, {y}"
    ),
    "stamped, board clock": format_lines(["12:00:00.000 -> millis voltage speed"], "12:00:00.033 -> {ms} {u} {y}"),
    "messages": format_lines(["millis,voltage,speed"], "{ms},{u},{y}").replace("\n100,", "\nLimit 2 reached\r\n100,"),
}
SCOPES = {
    "rigol": format_lines(["X,CH1,CH2,Start,Increment,", "Sequence,Volt,Volt,-6.0e-02,1.0e-02"], "{k},{u:e},{y:e},"),
    "keysight": format_lines(["x-axis,1,2", "second,Volt,Volt"], "{t:+E},{u:+E},{y:+E}"),
    "siglent": format_lines(["Record Length,Analog:40", "Source,CH1,CH2", "Second,Volt,Volt"], "{t},{u},{y}"),
    "picoscope": format_lines(["Time,CH1,CH2", "(ms),(V),(V)", ""], "{ms},{u},{y}"),
    "tektronix": format_lines([], ",,,  {t:.6f},  {y:.5f},")
    .replace(",,,  0.000000", "Record Length,4.0e+01,,  0.000000")
    .replace(",,,  0.060000", "Source,CH2,,  0.060000")
    .replace(",,,  0.070000", "Vertical Units,Volts,,  0.070000"),
}
SCOPES["rigol, saved again"] = SCOPES["rigol"].replace(",", ";").replace(".", ",").upper()


@pytest.mark.parametrize("kind", MONITORS)
def test_serial_monitor_text_is_read(tmp_path, kind):
    log = read_text_log(tmp_path, MONITORS[kind])
    assert_log_matches(log)
    assert log["voltage"] == pytest.approx(VOLTAGE)
    assert bool(log.notes) == (kind in ("labelled", "stamped", "messages"))
    assert log.signal("speed").unit == "rad/s" * ("units" in kind)


@pytest.mark.parametrize("kind", SCOPES)
def test_oscilloscope_file_is_read(tmp_path, kind):
    log = read_text_log(tmp_path, SCOPES[kind])
    assert_log_matches(log, "CH2")
    assert (log.signal("CH2").unit, log.notes) == ("V", [])


def test_invalid_monitor_value_is_reported_with_its_line_number(tmp_path):
    with pytest.raises(DataError, match=r"'ovf'.*line 8"):
        read_text_log(tmp_path, MONITORS["labelled"].replace("0.625", "ovf"))["speed"]


@pytest.mark.parametrize("seed", range(6))
def test_a_counter_that_overflows_is_unwrapped(seed):
    size = 2 ** (16, 24, 32)[seed % 3]
    signed = seed // 3
    ticks = 10_000 * K - np.random.default_rng(seed).integers(1, 300_000)
    log = lw.read_log({"micros": ticks % size - signed * size // 2, "speed": SPEED})
    assert_log_matches(log)
    assert log.time == pytest.approx(TIME)
    assert "Unwrapped" in log.notes[0]


def test_truncated_last_monitor_number_is_dropped(tmp_path):
    assert_log_matches(
        read_text_log(
            tmp_path, format_lines([], "12:00:00.{ms:03} -> u:{u},speed:{y:.3f}") + "12:00:00.400 -> u:1,speed:5"
        )
    )


def test_spreadsheet_serial_dates_are_not_read_as_seconds():
    days = 45364.5 + TIME / 86400
    with pytest.raises(DataError, match=r"'time \[days\]'"):
        lw.read_log({"time": days, "speed": SPEED})
    assert lw.read_log({"time [days]": days, "speed": SPEED}).dt == pytest.approx(0.01, rel=1e-5)


def test_restart_is_not_unwrapped():
    with pytest.raises(DataError, match="backwards in row 20"):
        lw.read_log({"millis": np.where(K < 20, 50_000 + 10 * K, 10 * K), "speed": SPEED})


def write_workbook(path, get_time, sheets=("run",)):
    book = openpyxl.Workbook()
    book.active.append(["Gain", 3])
    for name in sheets:
        sheet = book.create_sheet(name)
        for row in [["Motor test"], [], ["Time", "Voltage\n(V)", "Speed (rad/s)"]]:
            sheet.append([None, *row])
        for k in K.tolist():
            sheet.append([None, get_time(k), VOLTAGE[k], SPEED[k]])
    book.save(path)
    return path


@pytest.mark.parametrize(
    "get_time",
    [
        lambda k: k / 100,
        lambda k: datetime.datetime(2024, 3, 1, 12, 0, 0, 10_000 * k),
        lambda k: datetime.time(12, 0, 0, 10_000 * k),
        lambda k: datetime.timedelta(milliseconds=10 * k),
    ],
)
def test_spreadsheet_is_read(tmp_path, get_time):
    log = lw.read_log(write_workbook(tmp_path / "a log.XLSX", get_time))
    assert_log_matches(log)
    assert (log.signal("voltage").unit, log.notes) == ("V", ["Read the sheet 'run'."])


def test_only_text_cells_of_a_spreadsheet_are_ambiguous(tmp_path):
    def read_speeds(*speeds):
        rows = [["time [s]", "speed"], *enumerate(speeds), ["Mean", 1]]
        pd.DataFrame(rows).to_excel(tmp_path / "log.xlsx", header=False, index=False)
        return lw.read_log(tmp_path / "log.xlsx")["speed"].tolist()

    assert read_speeds(985, 1.004, 1.017) == [985, 1.004, 1.017]
    assert read_speeds(2, "1,5", "0,25") == [2, 1.5, 0.25]
    with pytest.raises(DataError, match="may separate thousands"):
        read_speeds(985, "1.004", "1.017")


def test_two_tables_in_a_spreadsheet_require_sheet(tmp_path):
    path = write_workbook(tmp_path / "log.xlsx", lambda k: k / 100, ("slow", "fast"))
    with pytest.raises(DataError, match=r"'slow', 'fast'.*sheet="):
        lw.read_log(path)
    assert_log_matches(lw.read_log(path, sheet="fast"))


@pytest.mark.parametrize(
    ("variables", "column"),
    [
        ({"t": TIME[:, None], "speed": SPEED, "gain": 3.0, "spectrum": np.ones(500), "who": "me"}, "speed"),
        ({"run": {"time": TIME, "speed": SPEED}}, "speed"),
        ({"tout": TIME, "yout": np.column_stack([VOLTAGE, SPEED])}, "yout[1]"),
        ({n: {"time": TIME, "signals": {"values": v}} for n, v in (("u", VOLTAGE), ("y", SPEED))}, "y.signals.values"),
    ],
)
def test_matlab_file_is_read(tmp_path, variables, column):
    savemat(tmp_path / "log.mat", variables)
    assert_log_matches(lw.read_log(tmp_path / "log.mat"), column)


def write_ulog(path, **topics):
    """Write a ULog of {topic: (seconds, values)}, each with the one field `value`."""
    messages = [(b"F", f"{name}:uint64_t timestamp;float value;".encode()) for name in topics]
    for number, (name, (times, values)) in enumerate(topics.items()):
        messages.append((b"A", struct.pack("<BH", 0, number) + name.encode()))
        messages += [(b"D", struct.pack("<HQf", number, round(1e6 * t), v)) for t, v in zip(times, values, strict=True)]
    body = b"".join(struct.pack("<Hc", len(content), kind) + content for kind, content in messages)
    path.write_bytes(b"ULog\x01\x12\x35\x01" + bytes(8) + body)
    return path


def test_ulog_topics_are_resampled_to_the_slowest(tmp_path):
    fast = np.arange(0.9985, 1.395, 0.003)
    slow = (1 + np.arange(-5, 45) / 100, np.ones(50))
    path = write_ulog(tmp_path / "log.ulg", motor=slow, gyro=(fast, 12.5 * (fast - 1)))
    log = lw.read_log(path, columns=["motor", "gyro.value"])
    assert (log.dt, log["gyro.value"]) == (pytest.approx(0.01), pytest.approx(SPEED, abs=1e-5))
    assert "Dropped 10 samples" in log.notes[1]
    for columns, message in [((), "columns=.*gyro, motor"), ("giro", "mean 'gyro'"), ("gyro.valeu", "mean 'value'")]:
        with pytest.raises(DataError, match=message):
            lw.read_log(path, columns=columns)


@pytest.mark.parametrize("suffix", ["xlsx", "mat", "ulg"])
@pytest.mark.parametrize("content", [b"", b"time,speed\n" * 50])
def test_damaged_file_raises_data_error(tmp_path, suffix, content):
    (tmp_path / f"log.{suffix}").write_bytes(content)
    with pytest.raises(DataError, match=rf"log\.{suffix} is damaged"):
        lw.read_log(tmp_path / f"log.{suffix}")


@pytest.mark.parametrize(
    "index",
    [pd.Index(TIME, name="t"), pd.to_timedelta(10 * K, unit="ms"), pd.date_range("2024", periods=40, freq="10ms")],
)
def test_data_frame_index_is_the_time_axis(index):
    assert_log_matches(lw.read_log(pd.DataFrame({"speed": SPEED}, index=index)))


@pytest.mark.slow
def test_fit_takes_a_run_and_files_of_several_kinds_and_rates(tmp_path):
    lag = lw.Model.from_matrices([[-5]], [[10]], states=["gyro.value"], inputs=["motor.value"])
    law = lw.Law(
        lag,
        dt=0.01,
        step=lambda v, r: [r["gyro.value"] - 0.1 * v["gyro.value"]],
        references="gyro.value",
        bounds={"motor.value": (-9, 9)},
    )
    levels = np.random.default_rng(0).normal(size=20)
    run = lw.simulate(lw.Design(law), lw.Scenario(lag, duration=2, reference={"gyro.value": np.repeat(levels, 10)}))
    u = run["motor.value"]
    y = run["gyro.value"]
    assert lw.read_log(run).signals == lw.read_log(run.save(tmp_path / "run.csv")).signals[:-1]
    savemat(tmp_path / "log.mat", {"t": run.time[::2], "motor": {"value": u[::2]}, "gyro": {"value": y[::2]}})
    flight = write_ulog(tmp_path / "log.ulg", motor=(run.time, u), gyro=(run.time, y))
    logs = [run, tmp_path / "run.csv", tmp_path / "log.mat", flight]
    model = lw.fit(logs, inputs="motor.value", outputs="gyro.value", structure="linear", hidden_states=0)
    assert sum("slowest log's 0.02 s" in note for note in model.notes) == 3
    assert model.score(flight, warmup=5)["gyro.value"] < 0.01 * y.std()
