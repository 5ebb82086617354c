"""Fixed steps across chatter that has infinitely many events, such as that of a relay which holds a position."""

import math

import casadi as ca
import numpy as np

from loopwright.model.integrators import RK4
from loopwright.model.ode.buffers import BoundFunction
from loopwright.model.ode.switches import SwitchedSystem
from loopwright.signals import Array

_BLOCK_STEP_COUNT = 250
# A call costs as much as a small model's step, so each takes several.
_STEPS_PER_CALL = 10


def create_block_function(system: SwitchedSystem) -> ca.Function:
    """Return [state, constants, step size] -> the same after a block of RK4 steps on the equations as written."""
    rate = ca.Function("rate", [system.state, system.constants], [system.original_rate])
    step_size = ca.SX.sym("step_size")
    next_state = RK4(_STEPS_PER_CALL).advance(
        lambda state: rate(state, system.constants), system.state, _STEPS_PER_CALL * step_size
    )
    memory = ca.vertcat(system.state, system.constants, step_size)
    step = ca.Function("step", [memory], [ca.vertcat(next_state, system.constants, step_size)])
    return step.fold(_BLOCK_STEP_COUNT // _STEPS_PER_CALL)


def integrate_fixed_steps(
    block_function: ca.Function, state: Array, constants: Array, duration: float, min_step_count: float
) -> Array:
    block_count = max(1, math.ceil(min_step_count / _BLOCK_STEP_COUNT))
    memory = np.concatenate([state, constants, [duration / (block_count * _BLOCK_STEP_COUNT)]])
    block = BoundFunction(block_function, [memory])
    for _ in range(block_count):
        block.evaluate()
        memory[:] = block.results[0]
    return memory[: len(state)]
