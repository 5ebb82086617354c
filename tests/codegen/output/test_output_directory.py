"""Generating into a directory that already has files."""

import re
import zipfile
from pathlib import Path

import pytest

import loopwright as lw
from loopwright.codegen.output.directory import write_library
from loopwright.errors import DesignError

MANIFEST = "loopwright-files.txt"
FIRST = {"pump_controller.h": "one\n", "pump_old.c": "old\n", "firmware/lw_design.h": "a\n", "CMakeLists.txt": "x\n"}
SECOND = {"pump_controller.h": "two\n", "pump_new.c": "new\n", "firmware/lw_design.h": "a\n", "CMakeLists.txt": "y\n"}
VERSION_1_CMAKE = (Path(__file__).parent / "version_1_cmake.txt").read_text()


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def write_version_1_library(directory, files):
    for name, text in (files | {MANIFEST: "".join(f"{name}\n" for name in files)}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_regenerating_replaces_only_outdated_generated_files(tmp_path):
    write_library(tmp_path, FIRST)
    (tmp_path / "notes.txt").write_text("mine")
    inode = (tmp_path / "firmware/lw_design.h").stat().st_ino
    write_library(tmp_path, SECOND)
    assert read_tree(tmp_path) == SECOND | {"notes.txt": "mine"}
    assert (tmp_path / "firmware/lw_design.h").stat().st_ino == inode


@pytest.mark.parametrize("name", FIRST)
def test_edited_file_is_kept_until_the_user_deletes_it(tmp_path, name):
    write_library(tmp_path, FIRST)
    (tmp_path / name).write_text("edited")
    with pytest.raises(DesignError, match=f"edits to {re.escape(name)}"):
        write_library(tmp_path, SECOND)
    assert read_tree(tmp_path) == FIRST | {name: "edited"}
    (tmp_path / name).unlink()
    assert read_tree(write_library(tmp_path, SECOND)) == SECOND


def test_converted_line_endings_are_not_edits(tmp_path):
    write_library(tmp_path, FIRST)
    for name in (*FIRST, MANIFEST):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"\n", b"\r\n"))
    assert read_tree(write_library(tmp_path, SECOND)) == SECOND


def test_library_of_another_design_is_kept(tmp_path):
    controller = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=1)
    bundle = lw.generate(lw.Design(controller, name="fan"))
    bundle.write(tmp_path)
    with pytest.raises(DesignError, match=r"design 'fan'.*'fan_controller'"):
        lw.generate(lw.Design(controller, name="fan_controller")).write(tmp_path)
    assert read_tree(tmp_path) == bundle.files


@pytest.mark.parametrize("rename_count", range(5))
@pytest.mark.parametrize("error_type", [SystemExit, KeyboardInterrupt])
def test_aborted_generation_can_be_repeated(tmp_path, monkeypatch, rename_count, error_type):
    write_library(tmp_path, FIRST)
    calls = iter(range(100))
    rename = Path.replace

    def abort_rename(source, target):
        if next(calls) == rename_count:
            raise error_type
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", abort_rename)
    with pytest.raises(error_type):
        write_library(tmp_path, SECOND)
    if error_type is KeyboardInterrupt:
        assert SECOND.items() <= read_tree(tmp_path).items()
    third = dict.fromkeys(("pump_controller.h", "CMakeLists.txt"), "third")
    assert read_tree(write_library(tmp_path, third)) == third


def test_version_1_library_is_backed_up_and_migrated(tmp_path):
    files = FIRST | {"CMakeLists.txt": VERSION_1_CMAKE}
    write_version_1_library(tmp_path / "pump", files)
    (tmp_path / "pump.backup-1.zip").write_text("mine")
    assert read_tree(write_library(tmp_path / "pump", SECOND)) == SECOND
    with zipfile.ZipFile(tmp_path / "pump.backup-2.zip") as archive:
        backup = {name: archive.read(name).decode() for name in archive.namelist()}
    assert backup | {"firmware/lw_design.h": "a\n"} == files
    write_library(tmp_path / "pump", FIRST)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pump", "pump.backup-1.zip", "pump.backup-2.zip"]


def test_edited_version_1_cmake_file_is_kept(tmp_path):
    files = FIRST | {"CMakeLists.txt": VERSION_1_CMAKE + "add_executable(app main.c)\n"}
    write_version_1_library(tmp_path, files)
    with pytest.raises(DesignError, match="edits to CMakeLists"):
        write_library(tmp_path, SECOND)
    assert read_tree(tmp_path) == files


def test_manifest_cannot_delete_outside_its_directory(tmp_path):
    write_version_1_library(tmp_path / "pump", {"pump_controller.h": "one", "../main.c": "mine"})
    write_library(tmp_path / "pump", SECOND)
    assert (tmp_path / "main.c").read_text() == "mine"


def test_newer_manifest_version_is_rejected(tmp_path):
    (tmp_path / MANIFEST).write_text("# loopwright manifest format 3\n")
    with pytest.raises(DesignError, match="version 3"):
        write_library(tmp_path, FIRST)
