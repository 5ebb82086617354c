"""The CasADi functions of one system of equations. Tracing takes longer than most runs, so they are cached."""

from functools import cache, cached_property, lru_cache

import casadi as ca

from loopwright.model.ode.fixed_step import create_block_function
from loopwright.model.ode.linear import create_linear_propagator
from loopwright.model.ode.step_control import create_step_function
from loopwright.model.ode.switches import SwitchedSystem
from loopwright.model.ode.vector_field import VectorField
from loopwright.nn.network import is_network_function

# A lookup table can hide a narrow feature from the error estimate, so it is sampled this often in an interval.
_LOOKUP_STEP_COUNT = 10


class TracedSystem:
    def __init__(self, dynamics: ca.Function) -> None:
        self.system = SwitchedSystem(dynamics)
        self.linear = create_linear_propagator(self.system)
        has_lookup = not all(map(is_network_function, dynamics.find_functions(0)))
        self.min_step_count = _LOOKUP_STEP_COUNT if has_lookup else 1
        self.get_field = cache(self._create_field)
        self.get_step_function = cache(self._create_step_function)
        self.is_clocked = cache(self.system.is_clocked)

    @cached_property
    def block_function(self) -> ca.Function:
        return create_block_function(self.system)

    def _create_field(self, sliding: tuple[int, ...]) -> VectorField:
        return VectorField(self.system, sliding)

    def _create_step_function(self, sliding: tuple[int, ...], is_implicit: bool) -> ca.Function:
        return create_step_function(self.get_field(sliding), is_implicit)


@lru_cache(maxsize=16)
def get_traced_system(dynamics: ca.Function) -> TracedSystem:
    return TracedSystem(dynamics)
