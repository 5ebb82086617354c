"""The outcome of each check of a run, and the result that they add up to."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

PASS = "pass"
FAIL = "fail"
SKIP = "skip"
ANY = "any"


class Finding(NamedTuple):
    """What a check observed, before it is compared with the scenario's expectation."""

    outcome: str
    evidence: str


@dataclass(frozen=True)
class Check:
    """`outcome` is "pass", "fail", or "skip" if the run cannot show it. `passed` is whether it meets `expected`."""

    outcome: str
    expected: str
    passed: bool
    evidence: str

    @property
    def label(self) -> str:
        if not self.passed:
            return "FAIL"
        return "expected" if self.outcome == FAIL else self.outcome

    def __str__(self) -> str:
        return f"{self.label}: {self.evidence}"


@dataclass(frozen=True, repr=False)
class Result:
    """The checks of a run by name. It is true if every check met the scenario's expectation."""

    checks: Mapping[str, Check]

    @property
    def failures(self) -> list[str]:
        """The names of the checks that did not meet their expectation."""
        return [name for name, check in self.checks.items() if not check.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def headline(self) -> str:
        if self.failures:
            return f"FAIL ({', '.join(self.failures)})"
        expected_failures = [name for name, check in self.checks.items() if check.outcome == FAIL]
        return f"PASS (expected failure: {', '.join(expected_failures)})" if expected_failures else "PASS"

    def to_dict(self) -> dict[str, Any]:
        checks = {name: asdict(check) for name, check in self.checks.items()}
        return {"passed": self.passed, "failures": self.failures, "checks": checks}

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        name_width = max(map(len, self.checks))
        label_width = max(len(check.label) for check in self.checks.values())
        lines = [
            f"  {name:{name_width}}  {check.label:{label_width}}  {check.evidence}"
            for name, check in self.checks.items()
        ]
        return "\n".join([f"Result: {self.headline}", *lines])


def merge_findings(findings: list[Finding], default: Finding) -> Finding:
    """Return the worst outcome of `findings`, with the evidence of the first few that have it."""
    for outcome in (FAIL, PASS, SKIP):
        evidence = [finding.evidence for finding in findings if finding.outcome == outcome]
        if evidence:
            remainder = [f"and {len(evidence) - 3} more"] if len(evidence) > 3 else []
            return Finding(outcome, "; ".join(evidence[:3] + remainder))
    return default
