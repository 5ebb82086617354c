"""Offline trajectory optimisation of an MPC's optimal control problem, with IPOPT."""

from loopwright.planner.planning import plan
from loopwright.planner.result import Plan

__all__ = ["Plan", "plan"]
