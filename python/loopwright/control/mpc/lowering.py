"""Lowers the formulation of an MPC to the standard form of ocp.py, once for both back ends."""

from collections.abc import Sequence
from dataclasses import replace

import casadi as ca
import numpy as np

from loopwright.control.mpc.constraints import Constraints
from loopwright.control.mpc.costs import Costs, check_linear_costs_bounded
from loopwright.control.mpc.formulation import Formulation
from loopwright.control.mpc.scales import scale_constraints
from loopwright.control.mpc.stage_signals import StageSignals
from loopwright.control.mpc.stages import Stages
from loopwright.control.ocp import Ocp
from loopwright.control.tunables.bounds import OPEN
from loopwright.errors import DesignError, suggest_name
from loopwright.model import Integrator, Model
from loopwright.model.operation_count import check_jacobian_size, check_step_size
from loopwright.signals import get_names, stack_column


class Lowering:
    """Builds an Ocp. With `is_duration_free`, its first fixed datum multiplies the duration of every stage."""

    def __init__(
        self,
        model: Model,
        dt: float,
        horizon: int,
        grid: Sequence[int],
        integrator: Integrator,
        formulation: Formulation,
        is_duration_free: bool = False,
    ) -> None:
        check_step_size(model, dt * max(grid), integrator)
        signals = StageSignals(model, horizon, Stages(grid, is_duration_free), formulation)
        self._dt = dt
        self._integrator = integrator
        self._signals = signals
        self.settings = signals.settings
        self.inputs = signals.inputs
        self.references = tuple(model.signals[name] for name in signals.reference)
        # The firmware clips inputs to these, so an input's soft bound is not among them.
        boxes = {name: signals.input_box.get(name, OPEN) for name in signals.input_names}
        self.widest_bounds = {name: bound.widest_range for name, bound in (boxes | signals.bounds | boxes).items()}

    def build_ocp(self) -> Ocp:
        signals = self._signals
        inputs = self.inputs
        model = signals.model
        stages = signals.stages
        costs = Costs(signals, self._dt, self._integrator)
        constraints = Constraints(signals)
        if costs.is_empty and not constraints.path_constraints:
            raise DesignError(
                f"No signal has a weight, so there is nothing to control. {suggest_name('', signals.names)}"
            )
        next_model_state = stages.integrate_stage(model, self._dt, self._integrator, signals.arguments)
        input_reference = stack_column(signals.reference.get(signal.name, signal.nominal) for signal in model.inputs)
        state_reference = stack_column(signals.reference.get(signal.name, 0) for signal in model.states)
        low, high = inputs.convert_bounds(*inputs.bounds)
        state = ca.SX.sym("state", len(model.states))
        last_input = constraints.last_input
        last_solver_input = inputs.to_solver_inputs(last_input)
        initial_state = ca.vertcat(state, *(last_solver_input[index] for index in signals.input_states))
        input_names = tuple(" - ".join(model.inputs[i].name for i in group) for group in inputs.groups)
        ocp = Ocp(
            model=model,
            steps=stages.steps,
            x=ca.vertcat(signals.arguments[0], *signals.input_states.values()),
            u=inputs.symbols,
            state_names=(*get_names(model.states), *(f"previous {input_names[i]}" for i in signals.input_states)),
            input_names=input_names,
            reference=stack_column(signals.reference.values()),
            reference_names=tuple(signals.reference),
            nominal_reference=np.array([signal.nominal for signal in self.references]),
            settings=self.settings,
            fixed=stages.symbols,
            fixed_values=stages.values,
            next_state=ca.vertcat(next_model_state, *(signals.effective_input[i] for i in signals.input_states)),
            residual=costs.residual,
            stage=costs.stage,
            terminal=costs.terminal,
            input_low=low,
            input_high=high,
            path_constraints=(*costs.fuel_constraints, *constraints.path_constraints),
            input_guess=ca.fmin(ca.fmax(inputs.to_solver_inputs(ca.SX(input_reference)), low), high),
            state_reference=ca.vertcat(state_reference, ca.SX(len(signals.input_states), 1)),
            initial_state=ca.Function("initial_state", [state, last_input], [initial_state]),
            applied_input=signals.arguments[1],
            solver_input=ca.Function("solver_input", [last_input], [last_solver_input]),
            clip_input=ca.Function(),
            alignment=signals.alignment,
        )
        clip_input = ca.Function("clip_input", [ocp.u, last_input, ocp.data], [constraints.clipped_input])
        ocp = replace(ocp, clip_input=clip_input)
        check_jacobian_size(ca.vertcat(ocp.residual, ocp.constraint_values), ca.vertcat(ocp.u, ocp.x))
        check_linear_costs_bounded(ocp, signals)
        return replace(ocp, path_constraints=scale_constraints(ocp)) if ocp.path_constraints else ocp
