"""The outcome that a scenario expects of each check of a run."""

from collections.abc import Mapping

from loopwright.checks import validate_mapping
from loopwright.errors import DesignError, suggest_name
from loopwright.protocol import Fault

CHECK_NAMES = ("completion", "stability", "tracking", "constraints", "deadlines", "faults")
OUTCOMES = ("pass", "fail", "any")
FAULT_CAUSES = tuple(fault.name.lower() for fault in Fault if fault)


def validate_expectations(expect: Mapping[str, str] | None) -> dict[str, str]:
    """Return a copy of `expect`, which maps a check's name to an outcome, or "faults" to a fault's cause."""
    if not isinstance(expect, Mapping | None):
        raise DesignError(f'expect must map check names to outcomes, such as {{"tracking": "fail"}}, got {expect!r}.')
    expectations = dict(validate_mapping(expect, "expect"))
    for name, outcome in expectations.items():
        if name not in CHECK_NAMES:
            raise DesignError(f"expect has the key {name!r}, which is not a check. {suggest_name(name, CHECK_NAMES)}")
        allowed = OUTCOMES + FAULT_CAUSES if name == "faults" else OUTCOMES
        if not isinstance(outcome, str) or outcome not in allowed:
            raise DesignError(f"expect[{name!r}] must be one of {', '.join(map(repr, allowed))}, got {outcome!r}.")
    return expectations
