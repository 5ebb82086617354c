"""The code on the pages about models and controllers runs as printed."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "contributing",
        "models",
        "port-names",
        "angles",
        "mpc",
        "controllers",
        "estimation",
        "planning",
        "acados",
        "adaptive",
        "flight",
        "simulation",
        "bench",
        "campaigns",
        "vision",
        "imitation",
    ],
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = DOCS.parent / "CONTRIBUTING.md" if page == "contributing" else next(DOCS.glob(f"*/{page}.md"))
    blocks = re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    namespace = {}
    exec("\n".join(blocks), namespace)
    if "run" in namespace:
        assert set(namespace["run"].statuses) == {"solved"}
