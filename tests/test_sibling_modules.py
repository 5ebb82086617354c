"""Each design file imports the current source of the modules beside it."""

import os
import pickle
import py_compile
import sys

import cloudpickle
import pytest

from loopwright import design_file


@pytest.fixture(autouse=True)
def restore_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def load_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return design_file.load_design_file(directory / "design.py").namespace


@pytest.mark.parametrize(
    "files",
    [
        {"design.py": "from limits import LIMIT", "limits.py": "LIMIT = {}"},
        {"design.py": "from rig import LIMIT", "rig.py": "from limits import LIMIT", "limits.py": "LIMIT = {}"},
        {"design.py": "from rig import LIMIT", "rig/__init__.py": "from .a import LIMIT", "rig/a.py": "LIMIT = {}"},
        {"design.py": "from rig.limits import LIMIT", "rig/limits.py": "LIMIT = {}"},
        {"design.py": "import importlib; LIMIT = importlib.import_module('limits').LIMIT", "limits.py": "LIMIT = {}"},
        {
            "design.py": "import sys; sys.path.append(__file__.replace('design.py', 'lib')); from limits import LIMIT",
            "lib/limits.py": "LIMIT = {}",
        },
    ],
)
def test_design_files_of_the_same_name_have_separate_modules(tmp_path, files):
    for limit in (1, 2):
        variables = load_files(tmp_path / str(limit), {name: text.format(limit) for name, text in files.items()})
        assert variables["LIMIT"] == limit


def test_edit_is_seen_despite_matching_bytecode(tmp_path):
    assert load_files(tmp_path, {"design.py": "from limits import LIMIT", "limits.py": "LIMIT = 1"})["LIMIT"] == 1
    path = tmp_path / "limits.py"
    py_compile.compile(path)
    status = path.stat()
    path.write_text("LIMIT = 2")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load_files(tmp_path, {})["LIMIT"] == 2


def test_module_of_another_design_is_not_found(tmp_path):
    load_files(tmp_path / "first", {"design.py": "import limits", "limits.py": ""})
    with pytest.raises(ModuleNotFoundError):
        load_files(tmp_path / "second", {"design.py": "import limits"})


def test_callers_module_is_neither_used_nor_replaced(tmp_path, monkeypatch):
    (tmp_path / "limits.py").write_text("LIMIT = 1")
    sys.path.insert(0, str(tmp_path))
    monkeypatch.setitem(sys.modules, "limits", os)
    assert load_files(tmp_path / "a", {"design.py": "from limits import LIMIT", "limits.py": "LIMIT = 2"})["LIMIT"] == 2
    assert sys.modules["limits"] is os


def test_installed_packages_are_not_shadowed(tmp_path):
    variables = load_files(tmp_path, {"design.py": "import json, cloudpickle", "json.py": "", "cloudpickle.py": ""})
    assert variables["cloudpickle"] is cloudpickle
    assert variables["json"] is sys.modules["json"]


def test_functions_keep_their_modules_after_another_load_and_when_pickled(tmp_path):
    source = "import limits\nget_limit = lambda: limits.LIMIT\ndef get_gain():\n import gains\n return gains.GAIN"
    first, second = (
        load_files(tmp_path / str(n), {"design.py": source, "limits.py": f"LIMIT = {n}", "gains.py": f"GAIN = {n}"})
        for n in (1, 2)
    )
    assert [first["get_gain"](), second["get_gain"]()] == [1, 2]
    assert [pickle.loads(cloudpickle.dumps(variables["get_limit"]))() for variables in (first, second)] == [1, 2]
