"""Runs families of cases: python -m benchmarks.oracles.runner [FAMILY_PREFIX ...] prints each count as JSON."""

import argparse
import json
import pkgutil
import sys
from collections import Counter
from collections.abc import Sequence
from importlib import import_module

from joblib import Parallel, delayed

from benchmarks.oracles import families
from benchmarks.oracles.case import Family, Outcome


def load_families(prefixes: Sequence[str] = ()) -> list[Family]:
    modules = [import_module(f"{families.__name__}.{item.name}") for item in pkgutil.iter_modules(families.__path__)]
    all_families = [family for module in modules for family in module.FAMILIES]
    return [family for family in all_families if family.name.startswith(tuple(prefixes) or "")]


def evaluate_group(family: Family, numbers: range, seed: int) -> list[Outcome]:
    return [family.evaluate_case(number, seed) for number in numbers]


def count_outcomes(family: Family, case_count: int, seed: int, job_count: int) -> dict[str, int]:
    """Print every case that does not match, and the family's counts, to standard error."""
    starts = range(0, case_count, family.group_size)
    groups = [range(start, min(start + family.group_size, case_count)) for start in starts]
    results = Parallel(n_jobs=job_count)(delayed(evaluate_group)(family, numbers, seed) for numbers in groups)
    outcomes = [outcome for group in results for outcome in group]
    for number, outcome in enumerate(outcomes):
        if outcome.status != "match":
            print(f"{family.name}, case {number}: {outcome.status}: {outcome.message}", file=sys.stderr)
    statuses = Counter(outcome.status for outcome in outcomes)
    counts = {"case_count": case_count, "mismatch_count": statuses["mismatch"], "rejected_count": statuses["rejected"]}
    print(f"{family.name}: {counts}", file=sys.stderr)
    return counts


def evaluate_families(
    prefixes: Sequence[str] = (), *, is_quick: bool = False, seed: int = 0, job_count: int = -1
) -> dict[str, dict[str, int]]:
    return {
        family.name: count_outcomes(family, family.quick_count if is_quick else family.case_count, seed, job_count)
        for family in load_families(prefixes)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="Run only the families whose names start with one of these.")
    parser.add_argument("--quick", action="store_true", help="Run only the cases of ./run test.")
    parser.add_argument("--seed", type=int, default=0, help="Another seed draws other cases.")
    parser.add_argument("--jobs", type=int, default=1, help="The number of processes; -1 is one for each core.")
    arguments = parser.parse_args()
    counts = evaluate_families(
        arguments.prefixes, is_quick=arguments.quick, seed=arguments.seed, job_count=arguments.jobs
    )
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
