"""Every family of differential tests, and their quick cases on the first release. See docs/performance.md."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.oracles.runner import evaluate_families

BASELINE_COMMIT = "c40b8be"
# The last version of the cases that imports that release's internal modules by their names.
BASELINE_ORACLES_COMMIT = "14fa06d"
ROOT = Path(__file__).parents[2]


def sum_counts(families: dict[str, dict[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for counts in families.values():
        total.update(counts)
    return dict(total)


def evaluate_baseline() -> dict[str, Any]:
    """Run the quick cases of BASELINE_ORACLES_COMMIT in a process that imports Loopwright from BASELINE_COMMIT."""
    sources = {BASELINE_COMMIT: ["python", "hil", "firmware"], BASELINE_ORACLES_COMMIT: ["benchmarks"]}
    with tempfile.TemporaryDirectory() as directory:
        for commit, paths in sources.items():
            archive = subprocess.run(["git", "archive", commit, *paths], cwd=ROOT, capture_output=True)
            if archive.returncode:
                return {"commit": BASELINE_COMMIT, "error": archive.stderr.decode()}
            subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
        search_path = os.pathsep.join([f"{directory}/python", f"{directory}/hil", directory])
        command = [sys.executable, "-P", "-m", "benchmarks.oracles.runner", "--quick"]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": search_path})
    return {"commit": BASELINE_COMMIT} | sum_counts(json.loads(output))


def run(_data: Path | None) -> dict[str, Any]:
    families = evaluate_families()
    print(f"The quick cases on {BASELINE_COMMIT}:", file=sys.stderr)
    return sum_counts(families) | {"families": families, "baseline": evaluate_baseline()}
