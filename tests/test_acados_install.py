"""Finding and installing acados. pip reads a local directory instead of an index."""

import hashlib
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopwright import acados_install
from loopwright.errors import ToolError
from loopwright.toolchain import acados

STEM = "comma_deps_acados-0.2.2.post92"
INSTALLED = ("include/acados_c/ocp_nlp_interface.h", "lib/libacados.so", "bin/t_renderer")


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """A wheel laid out like the real one, in a fresh cache."""
    monkeypatch.delenv("ACADOS_SOURCE_DIR", raising=False)
    monkeypatch.delenv("TERA_PATH", raising=False)
    monkeypatch.setenv("LOOPWRIGHT_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    path = tmp_path / f"{STEM}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("casadi/__init__.py", "acados/acados_template/__init__.py"):
            archive.writestr(f"{STEM}.data/purelib/{name}", "")
        for name in INSTALLED:
            archive.writestr(f"{STEM}.data/purelib/acados/install/{name}", "")
        archive.writestr(f"{STEM}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        archive.writestr(
            f"{STEM}.dist-info/METADATA", "Metadata-Version: 2.1\nName: comma-deps-acados\nVersion: 0.2.2.post92\n"
        )
    return path


def test_installs_once_and_takes_only_acados(wheel, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(acados_install, "_SHA256", [hashlib.sha256(wheel.read_bytes()).hexdigest()])
    assert not acados.check_acados().found
    assert not (tmp_path / "the cache").exists()
    with ThreadPoolExecutor(3) as pool:
        (installation,) = set(pool.map(lambda _: acados_install.ensure_acados(), range(3)))
    captured = capfd.readouterr()
    assert (captured.out, captured.err.count("Installing comma.ai's build")) == ("", 1)
    assert os.access(installation.renderer, os.X_OK)
    assert not list(tmp_path.rglob("casadi"))
    assert acados.cmake_options() == [f"-DACADOS_INSTALL_DIR={installation.prefix}"]
    assert "comma.ai" in acados.check_acados().version

    installation.renderer.unlink()
    assert acados_install.ensure_acados().renderer.is_file()
    (installation.prefix / "lib/libacados.so").write_text("corrupt")
    assert (acados_install.ensure_acados().prefix / "lib/libacados.so").read_text() == ""


def test_wheel_with_a_wrong_hash_installs_nothing(wheel, tmp_path):
    with pytest.raises(ToolError, match=r"(?s)Cannot download.*ACADOS_SOURCE_DIR.*Got"):
        acados_install.ensure_acados()
    assert {path.name for path in (tmp_path / "the cache/acados").iterdir()} <= {"lock"}


def test_user_installation_has_priority_and_its_missing_files_are_named(wheel, tmp_path, monkeypatch):
    user_directory = tmp_path / "my acados"
    monkeypatch.setenv("ACADOS_SOURCE_DIR", str(user_directory))
    for name in ("interfaces/acados_template/acados_template/__init__.py", *INSTALLED):
        with pytest.raises(ToolError, match=name):
            acados_install.ensure_acados()
        assert name in acados.check_acados().fix
        (user_directory / name).parent.mkdir(parents=True)
        (user_directory / name).touch()
    assert acados.cmake_options() == [f"-DACADOS_INSTALL_DIR={user_directory}"]
    assert not (tmp_path / "the cache").exists()
