"""Images that use part of a 16-bit file's range."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import loopwright as lw
from loopwright.errors import DataError
from loopwright.vision import training
from loopwright.vision.dataset import LabelTable, load_images

RAMP = np.linspace(0, 1, 24).reshape(4, 6)


def save_ramp(path, max_sample):
    Image.fromarray(np.rint(RAMP * max_sample).astype(np.uint16)).save(path)
    return path


def save_colour_png(path, samples):
    """Pillow cannot write 16-bit colour."""
    rows, columns, _ = samples.shape
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", columns, rows, 16, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)),
        b"IEND": b"",
    }
    encoded = [struct.pack(">I", len(d)) + k + d + struct.pack(">I", zlib.crc32(k + d)) for k, d in chunks.items()]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded))
    return path


def test_inferred_depth_warns_and_explicit_depth_does_not(tmp_path, recwarn):
    path = save_ramp(tmp_path / "dark.png", 900)
    assert lw.read_picture(path, bit_depth=12) == pytest.approx(RAMP * 900 / 4095 * 255, abs=0.6)
    assert not recwarn
    with pytest.warns(UserWarning, match="bit_depth=10"):
        assert lw.read_picture(path) == pytest.approx(RAMP * 900 / 1023 * 255, abs=0.7)
    with pytest.warns(UserWarning, match="clips to white"):
        assert lw.read_picture(path, bit_depth=8).max() == 255


def test_colour_samples_keep_their_low_bytes(tmp_path):
    path = save_colour_png(tmp_path / "colour.png", np.rint(RAMP[..., None] * [1023, 500, 0]))
    expected = RAMP * (0.299 * 1023 + 0.587 * 500) / 1023 * 255
    assert lw.read_picture(path, bit_depth=10) == pytest.approx(expected, abs=0.8)


def test_training_and_inference_use_the_same_depth(tmp_path, monkeypatch):
    maxima = np.linspace(200, 4000, 20)
    labels = {"file": [save_ramp(tmp_path / f"{peak:.0f}.png", peak).name for peak in maxima], "light": maxima}
    pixels, _ = load_images(tmp_path, LabelTable(labels, "light"), None, None)
    assert pixels.max(axis=(1, 2, 3)) == pytest.approx(maxima / 4095 * 255, abs=0.5)

    monkeypatch.setattr(training.Trainer, "train_layers", lambda *_: ([lw.Layer(np.ones((1, 24)), [0])], None))
    trained = lw.fit_pictures(tmp_path, labels, values="light", progress=False)
    network = lw.load_picture_network(trained.save(tmp_path / "network.onnx"), ["brightness"])
    assert network.bit_depth == 12
    assert np.array_equal(lw.read_picture(tmp_path / "200.png", network.shape), pixels[0, ..., 0])
    with pytest.raises(DataError, match="samples up to 4000"):
        lw.fit_pictures(tmp_path, labels, values="light", bit_depth=10)
