"""The description of a processor core, which converts operation counts to cycles."""

from collections.abc import Mapping
from dataclasses import dataclass


class OperationCounts(dict[str, float]):
    """How often each operation runs, by its name in `Core.cycle_costs`. Counts can be added and scaled."""

    def __add__(self, other: Mapping[str, float]) -> "OperationCounts":
        return OperationCounts({name: self.get(name, 0) + other.get(name, 0) for name in {**self, **other}})

    def __rmul__(self, factor: float) -> "OperationCounts":
        return OperationCounts({name: factor * count for name, count in self.items()})


@dataclass(frozen=True)
class Core:
    """`cycle_costs` has the cycles of each operation. `constant_qualifier` is the C qualifier of a table in flash."""

    cycle_costs: Mapping[str, float]
    has_fused_multiply_add: bool = True
    constant_qualifier: str = "const"

    def estimate_cycles(self, counts: Mapping[str, float]) -> float:
        return sum(self.cycle_costs[name] * count for name, count in counts.items())


# The reference core, in whose cycles every budget is specified. The costs are fitted, slightly high, to traces of
# firmware that runs from flash (`./run bench budget`).
CORTEX_M4F = Core(
    {
        # One cycle of indexing, branching or other work that is not counted separately.
        "overhead": 1,
        # Straight-line code.
        "load": 2,
        "store": 2,
        "constant": 3.5,
        "spill": 2.3,
        "neg": 0,
        "add": 1.5,
        "sub": 1.5,
        "mul": 1.5,
        "fabs": 1.5,
        "multiply_add": 3.3,
        "select": 6,
        "div": 15,
        "sqrt": 15,
        # The slowest branch of each function in numerics/math, with its call, for quotients below 2^32.
        "copysign": 15,
        "floor": 35,
        "ceil": 35,
        "exp": 55,
        "tanh": 65,
        "hypot": 65,
        "sincos": 80,
        "asin": 105,
        "acos": 105,
        "log": 120,
        "expm1": 130,
        "atan": 130,
        "log1p": 135,
        "cosh": 135,
        "sinh": 145,
        "fmod": 160,
        "atan2": 170,
        "erf": 180,
        "acosh": 185,
        "atanh": 185,
        "tan": 215,
        "asinh": 220,
        "remainder": 220,
        "pow": 320,
        "constpow": 320,
        # A multiply-add with its loads and stores, by the kind of loop.
        "register_multiply_add": 2.6,
        "matrix_multiply_add": 4.6,
        "vector_multiply_add": 5.5,
        "layer_multiply_add": 5.6,
        "sparse_multiply_add": 6.3,
        "table_multiply_add": 7,
        "covariance_multiply_add": 13,
        # The solvers' work on one item.
        "table_fetch": 1.3,
        "inequality_check": 4,
        "row_scan": 42,
        "slack_update": 60,
        "barrier_update": 290,
        "barrier_code_fetch": 450,
    }
)
