"""The finite bounds on a stage's rows, which are its inputs and then its path constraints."""

import math
from dataclasses import replace
from typing import NamedTuple

import casadi as ca

from loopwright.codegen.ir import c_syntax
from loopwright.control.mpc.scales import compute_scales, compute_side_sizes
from loopwright.control.ocp import Ocp, PathConstraint, is_open


class Inequality(NamedTuple):
    """sign * (row - bound) <= 0. The first seven members are those of lw_inequality_t."""

    row: int
    first_stage: int
    last_stage: int
    sign: float
    size: float
    penalty: float
    sensitivity: float
    bound: ca.SX
    label: str

    @property
    def is_soft(self) -> bool:
        """Only the bound of an input has an infinite penalty."""
        return math.isfinite(self.penalty)


def list_rows(ocp: Ocp) -> list[PathConstraint]:
    """Return the inputs' bounds as constraints, then the path constraints."""
    scales = compute_scales(ocp)
    rows = []
    for index, name in enumerate(ocp.input_names):
        half_range = scales.input_half_range[index]
        sensitivity = scales.sensitivity[:, index].max()
        natural_size = math.sqrt(sensitivity * scales.cost_unit)
        size = half_range if 0 < half_range < math.inf else natural_size or 1.0
        low = ocp.input_low[index]
        high = ocp.input_high[index]
        row = PathConstraint(
            repr(name), ocp.u[index], low, high, 0, ocp.horizon - 1, True, math.inf, size, sensitivity or 1.0
        )
        rows.append(replace(row, side_sizes=compute_side_sizes(ocp, low, high, size, natural_size or size)))
    return [*rows, *ocp.path_constraints]


def list_inequalities(rows: list[PathConstraint]) -> list[Inequality]:
    # Before an input can reach a row, its bound could only slow the solver down.
    return [
        Inequality(
            index, row.first_reachable_stage, row.last_stage, sign, size, row.penalty, row.sensitivity, bound, row.label
        )
        for index, row in enumerate(rows)
        for sign, bound, size in zip((-1.0, 1.0), (row.low, row.high), row.side_sizes, strict=True)
        if not is_open(bound)
    ]


def format_inequality_table(inequalities: list[Inequality], qualifier: str) -> str:
    # Two constraints can have the same label, as a fuel cost and a bound do.
    rows = {
        f"{index}: {item.label}": [*item[:3], *map(c_syntax.format_float, item[3:7])]
        for index, item in enumerate(inequalities)
    }
    return c_syntax.format_struct_table("lw_inequalities", "lw_inequality_t", rows, qualifier=qualifier)
