"""Every public Python name, C function and command is documented, and the manual builds as a site."""

import doctest
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import loopwright as lw
import loopwright_hil
from loopwright.cli import app

DOCS = Path(__file__).parents[2] / "docs"
PUBLIC_NAMES = {
    f"{module.__name__}.{name}": (module, name) for module in (lw, lw.plants, loopwright_hil) for name in module.__all__
}
del PUBLIC_NAMES["loopwright.plants"]


@pytest.mark.parametrize("qualified_name", PUBLIC_NAMES)
def test_public_name_documents_its_parameters_and_members(qualified_name):
    definition = getattr(*PUBLIC_NAMES[qualified_name])
    docstring = definition.__doc__ or ""
    assert ">>>" in docstring
    # An exception has no signature, and a class without this section is only ever returned.
    if inspect.isfunction(definition) or ("Parameters\n" in docstring and not issubclass(definition, Exception)):
        parameter_names = inspect.signature(definition).parameters
        assert [name for name in parameter_names if not re.search(rf"\b{name}\b", docstring)] == []
    undocumented = [
        name
        for name, member in inspect.getmembers_static(definition)
        if not name.startswith("_")
        and (inspect.isroutine(member) or isinstance(member, property))
        and not inspect.getdoc(getattr(definition, name))
    ]
    assert undocumented == []


@pytest.mark.slow
@pytest.mark.parametrize("qualified_name", PUBLIC_NAMES)
def test_example_runs(qualified_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = getattr(*PUBLIC_NAMES[qualified_name]).__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {"lw": lw}, qualified_name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0


def test_c_functions_document_their_parameters_and_results():
    extension = runpy.run_path(str(DOCS / "_extensions/reference.py"))
    functions = extension["read_c_functions"]()
    declared_names = re.findall(r"^\w[\w *]*?(\w+)\(", extension["HEADER_PATH"].read_text("utf-8"), re.MULTILINE)
    assert [re.search(r"(\w+)\(", declaration)[1] for declaration in functions] == declared_names != []
    for declaration, description in functions.items():
        parameter_names = set(re.findall(r"(\w+)[,)]", declaration)) - {"void", "state"}
        assert parameter_names <= set(re.findall(r":param (\w+):", description)), declaration
        assert (":return:" in description) != declaration.startswith("void "), declaration


def test_commands_document_their_options():
    for name, command in typer.main.get_command(app).commands.items():
        assert command.help
        assert f"loopwright {name} " in command.epilog
        assert [parameter.name for parameter in command.params if not parameter.help] == []


@pytest.mark.slow
def test_site_builds_without_warnings_and_indexes_the_reference(tmp_path):
    subprocess.run([sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", DOCS, tmp_path], check=True)
    page = (tmp_path / "reference/python-api.html").read_text("utf-8")
    assert [name for name in PUBLIC_NAMES if f'id="{name}"' not in page] == []
    search_index = (tmp_path / "searchindex.js").read_text("utf-8")
    assert [term for term in ("dc_motor_run_step", "innov", "windup") if term not in search_index] == []
