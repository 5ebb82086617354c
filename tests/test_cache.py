"""Corrupt cache entries are rebuilt, and a build uses the design's board."""

import os

import pytest

import loopwright as lw
from loopwright.cache import CHECKSUMS_FILE, ensure_entry
from loopwright.files import write_file_atomically

CORRUPTIONS = {
    "deleted": lambda path: path.unlink(),
    "empty": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "other JSON": lambda path: path.write_text("{}"),
}


@pytest.mark.parametrize("name", ["program", CHECKSUMS_FILE])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_entry_is_created_again_only_if_corrupt(tmp_path, name, corruption):
    calls = []

    def create_files(directory):
        calls.append(directory)
        return [write_file_atomically(directory / "program", "content")]

    ensure_entry(tmp_path, create_files)
    ensure_entry(tmp_path, create_files)
    assert len(calls) == 1
    CORRUPTIONS[corruption](tmp_path / name)
    assert (ensure_entry(tmp_path, create_files) / "program").read_text() == "content"
    assert len(calls) == 2


def test_corrupt_image_is_rebuilt_for_the_designs_board(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_CACHE", str(tmp_path))
    design = lw.Design(lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=2), board="nucleo-f446re")
    image = lw.build(lw.generate(design))
    assert image.board.name == "nucleo-f446re"
    expected = image.bin.read_bytes()
    image.bin.write_bytes(expected[:-1] + bytes([expected[-1] ^ 1]))
    assert lw.build(design) == image
    assert image.bin.read_bytes() == expected
