"""Fixtures that run one test on SIL, an emulated board or a port, as pytest's options select.

pytest loads this module for every project on the computer, so it imports nothing heavy until a fixture is used.
"""

from __future__ import annotations

import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

import loopwright as lw

_RUN_PATHS = pytest.StashKey[list[Path]]()
_HAS_FAILED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("loopwright", "Loopwright closed-loop tests")
    group.addoption(
        "--lw-on", action="append", metavar="BOARD", help="sil (the default), host, or a board to emulate; repeatable"
    )
    group.addoption(
        "--lw-port", metavar="PORT", help="the serial port or pyserial URL of a board that runs the design's firmware"
    )
    group.addoption("--lw-baud", type=int, metavar="N", help="the port's speed")
    group.addoption(
        "--lw-real-time", action="store_true", help="run the plant on the wall clock, and the board on its timer"
    )
    group.addoption(
        "--lw-runs",
        type=Path,
        metavar="DIRECTORY",
        help="keep every run there; by default only a failed test's are kept",
    )


def pytest_configure(config: pytest.Config) -> None:
    # A test must not pass on a design that differs from the one that `build` compiles.
    config.addinivalue_line("filterwarnings", "error::loopwright.errors.UntunedWarning")
    if config.getoption("lw_port"):
        if config.getoption("numprocesses", None):
            raise pytest.UsageError("Only one test at a time can use --lw-port. Omit -n.")
        if len(config.getoption("lw_on") or []) > 1:
            raise pytest.UsageError("There is one board on --lw-port, so give --lw-on once at most.")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    boards = metafunc.config.getoption("lw_on") or []
    if "lw_on" in metafunc.fixturenames and len(boards) > 1:
        metafunc.parametrize("lw_on", boards, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (run_paths := item.stash.get(_RUN_PATHS, [])):
        item.stash[_HAS_FAILED] = True
        lines = [f"Data:   {path}\nReport: {_write_report(path)}" for path in run_paths if path.exists()]
        if lines:
            report.sections.append(("Loopwright runs", "\n".join(lines)))
    return report


def _write_report(path: Path) -> str:
    try:
        return str(lw.Run.load(path).report(path.with_suffix(".html")))
    except (lw.LoopwrightError, OSError) as error:
        return f"none. {error}"


@pytest.fixture
def lw_on(request: pytest.FixtureRequest) -> str:
    """The target of this test: "sil", "host" or a board."""
    return str(getattr(request, "param", None) or (request.config.getoption("lw_on") or ["sil"])[0])


@pytest.fixture
def lw_options(request: pytest.FixtureRequest, lw_on: str) -> Iterator[Callable[[], dict[str, Any]]]:
    """A function that returns the keywords of lw.simulate for pytest's options, with a new `save` path each time."""
    get_option = request.config.getoption
    run_paths = request.node.stash.setdefault(_RUN_PATHS, [])
    directory = get_option("lw_runs") or Path(tempfile.mkdtemp(prefix="loopwright-runs-"))
    stem = re.sub(r"[^\w.-]+", "_", request.node.name).strip("_")[:80]

    def create_options() -> dict[str, Any]:
        directory.mkdir(parents=True, exist_ok=True)
        paths = (directory.absolute() / f"{stem}-{number}.csv" for number in itertools.count(1))
        run_paths.append(next(path for path in paths if path not in run_paths and not path.exists()))
        options = {name: get_option(f"lw_{name}") for name in ("port", "baud", "real_time")}
        return {"on": lw_on, "save": run_paths[-1]} | {
            name: value for name, value in options.items() if value is not None
        }

    yield create_options
    if not (get_option("lw_runs") or request.node.stash.get(_HAS_FAILED, False) or request.session.exitstatus):
        shutil.rmtree(directory)


@pytest.fixture
def simulate(lw_options: Callable[[], dict[str, Any]]) -> Callable[..., lw.Run]:
    """simulate(design, scenario): lw.simulate, on the target that pytest's options select."""
    return lambda design, scenario, **changes: lw.simulate(design, scenario, **lw_options() | changes)


@pytest.fixture
def run(request: pytest.FixtureRequest, simulate: Callable[..., lw.Run]) -> lw.Run:
    """The run of `design` against `scenario`, which are your fixtures or names in the test's module."""
    return simulate(*_get_design_and_scenario(request))


@pytest.fixture
def bench(request: pytest.FixtureRequest, lw_options: Callable[[], dict[str, Any]]) -> Iterator[lw.Bench]:
    """An lw.Bench of `design` and `scenario`, for the test to advance. It is disarmed when the test ends."""
    with lw.Bench(*_get_design_and_scenario(request), **lw_options()) as connected_bench:
        yield connected_bench


def _get_design_and_scenario(request: pytest.FixtureRequest) -> tuple[lw.Design, lw.Scenario]:
    def get_value(name: str, kind: type) -> Any:
        module_value = getattr(request.module, name, None)
        is_argument = name in getattr(getattr(request.node, "callspec", None), "params", {})
        return module_value if isinstance(module_value, kind) and not is_argument else request.getfixturevalue(name)

    return get_value("design", lw.Design), get_value("scenario", lw.Scenario)
