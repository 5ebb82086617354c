import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# A shell starts background jobs with Ctrl-C ignored, and the tests that send it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Environment variables under which Loopwright is a wheel of this tree, installed in a path with a space."""
    site = tmp_path_factory.mktemp("installed") / "site packages"
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", site, Path(__file__).parents[1]]
    subprocess.run([sys.executable, *install], check=True)
    path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PYTHONPATH": str(site), "PATH": path}
    code = "import importlib.util as u; print(*(u.find_spec(n).origin for n in ('loopwright', 'loopwright_hil')))"
    origins = subprocess.check_output([sys.executable, "-c", code], env=variables, cwd=site.parent, text=True)
    assert origins.count(str(site)) == 2
    return variables
