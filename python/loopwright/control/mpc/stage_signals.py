"""The signals of one stage of an MPC, in terms of the solver's variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca

from loopwright.analysis import operating_point
from loopwright.checks import validate_integer
from loopwright.control.alignment import Alignment
from loopwright.control.mpc.formulation import Formulation
from loopwright.control.mpc.inputs import Inputs
from loopwright.control.mpc.stages import Stages
from loopwright.control.tunables.bounds import parse_bounds
from loopwright.control.tunables.settings import Settings
from loopwright.control.tunables.weights import list_weighted_names
from loopwright.errors import DesignError, suggest_name
from loopwright.model import Model
from loopwright.signals import get_names, stack_column


class StageSignals:
    """`value`, `rate` and `reference` map a signal's name to its expression. `arguments` are the model's [x, u, p].

    The solver's state is the model's, then `input_states`: the previous value of each input whose rate is needed.
    `effective_input` is the solver's input where `is_input_free` is 1, and `previous_input` past the control horizon.
    """

    def __init__(self, model: Model, horizon: int, stages: Stages, formulation: Formulation) -> None:
        self.model = model
        self.stages = stages
        self.formulation = formulation
        self.settings = Settings(model, stages.steps, horizon)
        self.input_names = get_names(model.inputs)
        self.names = get_names((*model.states, *model.outputs, *model.inputs))
        self.feedthrough_names = operating_point.find_feedthrough_signals(model)
        # At the last stage there is no input.
        self._terminal_names = [name for name in self.names if name not in self.feedthrough_names]
        self.bounds = parse_bounds(formulation.bounds, "bounds", self.names)
        self.rate_bounds = parse_bounds(formulation.rate_bounds, "rate_bounds", self.input_names)
        self.input_box = {
            name: bound for name, bound in self.bounds.items() if name in self.input_names and not bound.soft
        }
        self.inputs = Inputs(model, self.settings, self.input_box, formulation.exclusive)
        self.terminal_state_names = validate_names(formulation.terminal_state, "terminal_state", self._terminal_names)
        self.rate_weighted_names = list_weighted_names(formulation.rate_weights or {}, "rate_weights", self.input_names)
        self.reference = {name: ca.SX.sym("reference") for name in self._find_reference_names()}

        control_horizon = horizon if formulation.control_horizon is None else formulation.control_horizon
        validate_integer(control_horizon, "control_horizon", horizon)
        is_free = [step < control_horizon for step in stages.steps[:-1]]
        self.is_input_free = stages.declare_constant([*is_free, is_free[-1]])
        stored_names = [*self.rate_weighted_names, *self.rate_bounds] if all(is_free) else self.input_names
        stored_indices = {self.inputs.get_solver_index(name) for name in stored_names}
        self.input_states = {index: ca.SX.sym("previous") for index in sorted(stored_indices)}
        solver_inputs = self.inputs.symbols
        self.previous_input = stack_column(
            self.input_states.get(index, symbol) for index, symbol in enumerate(ca.vertsplit(solver_inputs))
        )
        self.effective_input = self.is_input_free * solver_inputs + (1 - self.is_input_free) * self.previous_input
        applied_input = self.inputs.to_model_inputs(self.effective_input)
        input_change = applied_input - self.inputs.to_model_inputs(self.previous_input)
        rates = input_change / (stages.get_previous_length() * stages.time_scale)
        self.rate = dict(zip(self.input_names, ca.vertsplit(rates), strict=True))

        parameter_settings = zip(get_names(model.parameters), self.settings.parameters, strict=True)
        parameters = stack_column(self.reference.get(name, symbol) for name, symbol in parameter_settings)
        self.arguments = [ca.SX.sym("x", len(model.states)), applied_input, parameters]
        self.value = dict(zip(self.names, ca.vertsplit(model.select(self.names)(*self.arguments)), strict=True))
        self._sides: dict[str, list[ca.SX]] = {}
        rotation_names = [*model.rotations.angles, *model.rotations.components]
        rotation_bounds = {name: self._get_common_sides(name) for name in rotation_names if name in self.bounds}
        self.alignment = Alignment(model, rotation_bounds)

    def declare_sides(self, name: str) -> list[ca.SX]:
        """Return the [low, high] of a signal's bound. The first call adds them to the settings."""
        if name not in self._sides:
            self._sides[name] = self.bounds[name].declare_tunables(
                self.settings, f"{name}.", self.model.signals[name].unit
            )
        return self._sides[name]

    def _get_common_sides(self, name: str) -> list[ca.SX]:
        """Return sides that hold for all stages."""
        bound = self.bounds[name]
        return self.declare_sides(name) if len(bound.low) == 1 else [ca.SX(side) for side in bound.widest_range]

    def _find_reference_names(self) -> list[str]:
        """Return the signals that have a reference, then the previewed parameters."""
        formulation = self.formulation
        terminal_weights = formulation.terminal_weights
        if isinstance(terminal_weights, str) and terminal_weights.lower() != "riccati":
            raise DesignError(f'terminal_weights must be weights by name or "riccati", got {terminal_weights!r}.')
        tracked = list_weighted_names(formulation.weights or {}, "weights", self.names)
        if not isinstance(terminal_weights, str):
            tracked += list_weighted_names(terminal_weights or {}, "terminal_weights", self._terminal_names)
        if not isinstance(formulation.terminal_state, Mapping):
            tracked += self.terminal_state_names
        # Choosing a quaternion's sign needs all four components.
        for group in self.model.rotations.quaternions:
            if set(group) & set(tracked):
                tracked += group
        previewed = validate_names(formulation.preview, "preview", get_names(self.model.parameters))
        return [name for name in self.names if name in tracked] + previewed


def validate_names(value: Any, parameter_name: str, allowed: list[str], needs_mapping: bool = False) -> list[str]:
    """Return the distinct names in `value`. Raises DesignError if one is not in `allowed`."""
    if not isinstance(value, Mapping if needs_mapping else Mapping | Sequence):
        raise DesignError(f"Give {parameter_name} by name, not as {value!r}.")
    distinct_names = list(dict.fromkeys([value] if isinstance(value, str) else value))
    for name in distinct_names:
        if name not in allowed:
            raise DesignError(
                f"{parameter_name} names {name!r}, which cannot be used there. {suggest_name(name, allowed)}"
            )
    return distinct_names
