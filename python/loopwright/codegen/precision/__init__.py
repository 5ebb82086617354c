"""Compares a design's float32 arithmetic with float64 before anything is compiled, and rejects what disagrees."""

from loopwright.codegen.precision.equations import check_equations
from loopwright.codegen.precision.matrices import check_matrices
from loopwright.design.specification import Design


def check_precision(design: Design) -> None:
    """Raise DesignError, naming the signal, if float32 changes the meaning of the design or of its fallback."""
    envelope = design.supervisor.envelope if design.supervisor else {}
    for part in (design, design.fallback) if design.fallback else (design,):
        check_matrices(part)
        check_equations(part, envelope)
