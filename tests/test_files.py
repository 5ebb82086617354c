"""Atomic output."""

import os
import stat

import pytest

from loopwright.files import check_writable, write_file_atomically, write_files_atomically


def test_replacing_keeps_permissions(tmp_path):
    path = write_file_atomically(tmp_path / "private", "old", mode=0o600)
    assert stat.S_IMODE(write_file_atomically(path, "new").stat().st_mode) == 0o600


def test_read_only_file_is_not_replaced(tmp_path):
    path = write_file_atomically(tmp_path / "model.onnx", "old", mode=0o444)
    with pytest.raises(PermissionError, match="read-only"):
        check_writable(path)
    with pytest.raises(PermissionError, match="read-only"):
        write_file_atomically(path, "new")
    assert path.read_text() == "old"


def test_exclusive_write_keeps_an_existing_file(tmp_path):
    path = write_file_atomically(tmp_path / "design.py", "old", replace=False)
    with pytest.raises(FileExistsError):
        write_file_atomically(path, "new", replace=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_group_of_files_is_unchanged_if_one_cannot_be_written(tmp_path):
    elf_path = write_file_atomically(tmp_path / "image.elf", "old")
    (tmp_path / "image.bin").mkdir()
    with pytest.raises(OSError, match=r"image\.bin"):
        write_files_atomically({elf_path: "new", tmp_path / "image.bin": "new"})
    assert elf_path.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def test_writing_follows_a_symlink_and_rejects_special_files(tmp_path):
    (tmp_path / "latest").symlink_to(write_file_atomically(tmp_path / "first", "old"))
    write_file_atomically(tmp_path / "latest", "new")
    assert (tmp_path / "latest").is_symlink()
    assert (tmp_path / "first").read_text() == "new"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="directory or a device"):
        write_file_atomically(tmp_path / "pipe", "text")
    with pytest.raises(NotADirectoryError):
        check_writable(tmp_path / "first/below")
    assert len(list(tmp_path.iterdir())) == 3
