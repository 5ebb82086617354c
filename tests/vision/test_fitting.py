"""Training from labelled images, and the reading of their files."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import loopwright as lw
from benchmarks.studies.vision import create_camera_test, evaluate_digits
from loopwright.errors import DataError
from loopwright.vision.dataset import LabelTable
from loopwright.vision.fitting import split_sequences


def render_spots(positions):
    """Return a row of pixels with a bright spot, for each of `positions`."""
    return np.exp(-((np.arange(8) - np.asarray(positions)[..., None, None]) ** 2))


@pytest.mark.slow
def test_real_digits_are_read_on_the_chip_as_by_onnx_runtime():
    metrics = evaluate_digits(steps=100, test_count=100)
    assert metrics["digits_accuracy"] >= 0.95
    assert metrics["digits_onnx_runtime_difference"] < 1e-5  # float32 sums in another order


@pytest.mark.slow
def test_the_command_learns_values_and_angles_from_a_spreadsheet(tmp_path):
    positions = np.random.default_rng(0).uniform(1, 6, 100)
    lines = ["Bench 2;;;", "File;Side;x [mm];Turn (deg)"]
    (tmp_path / "my shots").mkdir()
    for number, position in enumerate(positions):
        Image.fromarray(np.uint8(255 * render_spots(position)).repeat(3, 1)).save(tmp_path / f"my shots/{number}.png")
        x = f"{10 * position:.2f}".replace(".", ",") if number % 5 else ""
        lines.append(f"my shots\\{number}.png;{'NA' if position < 3.5 else 'far right'};{x};{60 * position:.0f}")
    (tmp_path / "labels.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    line = "fit-pictures . labels.csv --classes side --values x --angles turn --size 1 8 --steps 300 -o n.onnx --json"
    process = subprocess.run([sys.executable, "-m", "loopwright", *line.split()], cwd=tmp_path, capture_output=True)
    result = json.loads(process.stdout)
    assert result["outputs"] == ["side_NA", "side_far right", "x", "turn_cos", "turn_sin"]
    assert result["held_out"]["pictures"] == 10
    network = lw.load_picture_network(tmp_path / "n.onnx")
    outputs = network(render_spots([2, 5]))
    assert network.outputs[2].unit == "mm"
    assert network.held_out == result["held_out"]
    assert network.image_statistics.max_brightness == pytest.approx(255 * np.sqrt(np.pi) / 8, rel=0.05)
    assert outputs["side_NA"] == pytest.approx([1, 0], abs=0.05)
    assert outputs["x"] == pytest.approx([20, 50], abs=1.5)
    assert np.degrees(np.arctan2(outputs["turn_sin"], outputs["turn_cos"])) == pytest.approx([120, -60], abs=8)


@pytest.mark.slow
def test_gru_learns_a_speed_from_an_image_sequence():
    random = np.random.default_rng(0)
    speeds = random.uniform(-0.6, 0.6, (300, 1))
    positions = random.uniform(2.5, 4.5, (300, 1)) + speeds * np.arange(-2, 2)
    labels = {"film": np.arange(300).repeat(4), "speed": (speeds * [np.nan, 1, 1, 1]).ravel()}
    options = {"filters": [lw.Filters(4)], "width": 16, "memory": 12, "steps": 800}
    network = lw.fit_pictures(render_spots(positions.ravel()), labels, values="speed", film="film", **options)
    assert network.held_out["rmse"]["speed"] < 0.2 * speeds.std()
    both_ways = [network(render_spots(sequence))["speed"][-1] for sequence in ([2, 2.5, 3, 3.5], [5, 4.5, 4, 3.5])]
    assert both_ways == pytest.approx([0.5, -0.5], abs=0.1)
    run = lw.simulate(*create_camera_test(network, render_spots(positions[0])))
    assert run.measurements["speed"] == pytest.approx(network(render_spots(positions[0]))["speed"], abs=1e-5)


@pytest.mark.parametrize("segment_length", [1, 3])
def test_interleaved_sequences_are_split_whole_and_in_order(segment_length):
    sequence_ids = np.tile(np.arange(10), 3)
    training, held_out = split_sequences(
        LabelTable({"film": sequence_ids}, "film"), "film", segment_length, np.random.default_rng(0)
    )
    assert len(set(sequence_ids[held_out.ravel()])) == 1 and not set(sequence_ids[held_out.ravel()]) & set(
        sequence_ids[training.ravel()]
    )
    assert training.shape[1] == segment_length and (np.diff(training) == 10).all()


@pytest.mark.parametrize(
    "kind", ["grey.pgm", "colour.bmp", "palette.gif", "deep.png", "float.tif", "clear.png", "turned.jpg"]
)
def test_a_file_is_read_as_a_viewer_shows_it(kind, tmp_path):
    expected = np.uint8([[0, 51, 102], [153, 204, 255]])
    large = expected.repeat(8, 0).repeat(8, 1)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    saved = {
        "colour": np.dstack([large] * 3),
        "deep": np.uint16(large) * 257,
        "float": np.float32(large / 255),
        "clear": np.dstack([0 * large, 255 - large]),
        "turned": np.rot90(large),
    }.get(kind.split(".")[0], large)
    Image.fromarray(saved).save(tmp_path / kind, **{"exif": exif, "quality": 100} if "turned" in kind else {})
    assert np.array_equal(lw.read_picture(tmp_path / kind, (2, 3)), expected)


def test_a_large_image_keeps_its_aspect_ratio(tmp_path):
    Image.new("RGB", (1600, 1200), (90, 90, 90)).save(tmp_path / "photo.jpg")
    assert np.array_equal(lw.read_picture(tmp_path / "photo.jpg"), np.full((24, 32), 90))


@pytest.mark.parametrize("separator", ",;\t")
def test_labels_need_no_numbers_and_stay_as_typed(separator, tmp_path):
    rows = ["Pads", "", "pad,file", "None,a.png", " ", " 007 ,b.png", 'pad,"c d.png"', "#2,e.png"]
    (tmp_path / "labels.csv").write_text("\n".join(rows).replace(",", separator))
    assert LabelTable(tmp_path / "labels.csv", "pad").read_strings("pad").tolist() == ["None", "007", "pad", "#2"]
    (tmp_path / "labels.csv").write_text("")
    with pytest.raises(DataError, match="is empty"):
        LabelTable(tmp_path / "labels.csv", "pad")


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ("gone.png,a,1", {"classes": "kind"}, "gone.png: No such file.*line 26"),
        ("broken.png,a,1", {"classes": "kind"}, "broken.png: it is damaged.*line 26"),
        ("p.png,,1", {"classes": "kind"}, "instead of a name in line 26"),
        ("p.png,A,1", {"classes": "kind"}, "Only one image has the kind 'A'"),
        ("p.png,a,1 cm", {"values": "x"}, "'1 cm' instead of a number in line 26"),
        ("p.png,a,1", {"angles": "x"}, r"Head it 'x \[deg\]'"),
        ("p.png,a,1", {"classes": "knid"}, "no column 'knid'.*'kind'"),
        ("p.png,a,1", {"values": ["x", "x"]}, "one name twice"),
        ("p.png,a,1", {"values": "x", "memory": 8}, "memory needs film="),
        ("p.png,a,1", {}, "Name the columns"),
    ],
)
def test_invalid_arguments_raise_data_error_before_training(last, options, message, tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "p.png")
    (tmp_path / "broken.png").write_bytes((tmp_path / "p.png").read_bytes()[:45])
    rows = ["file,kind,x", *(f"p.png,{'ab'[n % 2]},{n}" for n in range(24)), last]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    with pytest.raises(DataError, match=message):
        lw.fit_pictures(tmp_path, tmp_path / "labels.csv", **options)
