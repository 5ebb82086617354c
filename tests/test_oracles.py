import pytest

from benchmarks.oracles.case import Family, check_close
from benchmarks.oracles.runner import load_families


@pytest.mark.parametrize("family", load_families(), ids=lambda family: family.name)
def test_quick_cases_match_their_oracle(family):
    outcomes = [family.evaluate_case(number) for number in range(family.quick_count)]
    assert [outcome for outcome in outcomes if outcome.status != "match"] == []


@pytest.mark.parametrize("actual", [[1.0, 1.2], [1.0, float("nan")], [1.0]])
def test_wrong_result_is_a_mismatch(actual):
    family = Family("planted", lambda _: check_close(actual, [1.0, 1.0], 0.1, "value"), case_count=1)
    assert family.evaluate_case(0).status == "mismatch"
