"""Lowers an MPC's bounds, rate bounds and terminal state to path constraints."""

import math
from collections.abc import Iterator, Mapping, Sequence

import casadi as ca

from loopwright.checks import validate_finite
from loopwright.control.mpc.stage_signals import StageSignals
from loopwright.control.ocp import PathConstraint
from loopwright.control.tunables.bounds import Bound
from loopwright.control.tunables.settings import Tunable
from loopwright.errors import DesignError
from loopwright.model import Model
from loopwright.model.rotations import normalise_quaternion, wrap_angle
from loopwright.signals import get_names


class Constraints:
    """`clipped_input` is the solver's input as the model's, within its bounds and its rate bounds from `last_input`."""

    def __init__(self, signals: StageSignals) -> None:
        inputs = signals.inputs
        self._signals = signals
        self.last_input = ca.SX.sym("last_input", len(signals.input_names))
        self._input_low = ca.SX(inputs.bounds[0])
        self._input_high = ca.SX(inputs.bounds[1])
        self.path_constraints = [*self._lower_bounds(), *self._lower_terminal_state(), *self._lower_rate_bounds()]
        low, high = inputs.convert_bounds(self._input_low, self._input_high)
        self.clipped_input = inputs.to_model_inputs(ca.fmin(ca.fmax(inputs.symbols, low), high))

    def _create_constraint(
        self, label: str, value: ca.SX, bound: Bound, sides: list[ca.SX], has_feedthrough: bool
    ) -> PathConstraint:
        stages = self._signals.stages
        weight = stages.get_quadrature_weight(has_feedthrough)
        low, high = (side if side.is_constant() else side * weight for side in sides)
        first_stage = 0 if has_feedthrough else 1
        last_stage = first_stage + stages.horizon - 1
        penalty = bound.penalty or 0.0
        return PathConstraint(
            label, value * weight, low, high, first_stage, last_stage, not bound.soft, penalty, bound.size
        )

    def _lower_bounds(self) -> Iterator[PathConstraint]:
        signals = self._signals
        # The states are wrapped once, at the start of a step. An output may wrap at any stage.
        outputs = {name: signals.value[name] for name in get_names(signals.model.outputs)}
        values = signals.value | signals.alignment.wrap_signals(outputs)
        for name, bound in signals.bounds.items():
            if name not in signals.input_box:
                sides = signals.declare_sides(name)
                yield self._create_constraint(repr(name), values[name], bound, sides, name in signals.feedthrough_names)
            elif len(bound.low) > 1 and not signals.is_input_free.is_one():
                # The last free input must also satisfy the bounds of the stages past the control horizon.
                sides = [side[signals.input_names.index(name)] for side in signals.inputs.bounds]
                yield self._create_constraint(repr(name), signals.value[name], bound, sides, has_feedthrough=True)

    def _lower_terminal_state(self) -> Iterator[PathConstraint]:
        signals = self._signals
        terminal_state = signals.formulation.terminal_state
        rotations = signals.model.rotations
        values = {name: signals.value[name] for name in signals.terminal_state_names}
        # The states' references arrive aligned with the state, but numbers and the outputs' references do not.
        if isinstance(terminal_state, Mapping):
            targets = {}
            for name in values:
                number = validate_finite(terminal_state[name], f"terminal_state[{name!r}]", DesignError)
                unit = signals.model.signals[name].unit
                targets[name] = signals.settings.add(Tunable(f"terminal.{name}", unit, number))
            unaligned = set(values)
        else:
            targets = dict(signals.reference)
            unaligned = set(values) & set(get_names(signals.model.outputs))
        values |= {name: wrap_angle(values[name], targets[name]) for name in rotations.select(unaligned).angles}
        for group in rotations.quaternions:
            if constrained := [name for name in group if name in values]:
                known = {name: targets[name] for name in group if name in targets}
                errors = rotations.compute_errors(signals.value, _complete_quaternion(known, group, signals.model))
                values |= {name: errors[name] for name in constrained}
                targets |= dict.fromkeys(constrained, ca.SX(0))
        stage = signals.stages.horizon
        for name, value in values.items():
            yield PathConstraint(
                f"the terminal {name!r}", value, targets[name], targets[name], stage, stage, True, 0.0, 0.0
            )

    def _lower_rate_bounds(self) -> Iterator[PathConstraint]:
        """Yield the constraints, and narrow the applied input's bounds by those that are hard."""
        signals = self._signals
        for name, bound in signals.rate_bounds.items():
            if (bound.low > 0).any() or (bound.high < 0).any():
                raise DesignError(f"The rate bound on {name!r} must include zero, so that the input can be constant.")
            unit = signals.model.signals[name].unit
            sides = bound.declare_tunables(signals.settings, f"{name}.rate_", unit and f"{unit}/step")
            label = f"the rate of {name!r}"
            yield self._create_constraint(label, signals.rate[name], bound, sides, has_feedthrough=True)
            if not bound.soft:
                index = signals.input_names.index(name)
                low = self._input_low[index]
                high = self._input_high[index]
                self._input_low[index] = ca.fmin(ca.fmax(self.last_input[index] + sides[0], low), high)
                self._input_high[index] = ca.fmin(ca.fmax(self.last_input[index] + sides[1], low), high)


def _complete_quaternion(known: Mapping[str, ca.SX], group: Sequence[str], model: Model) -> dict[str, ca.SX]:
    """Return a unit quaternion with the `known` components. The others are scaled from their nominal values."""
    missing = {name: model.signals[name].nominal for name in group if name not in known}
    if missing and not any(missing.values()):
        missing[next(iter(missing))] = 1.0
    missing_norm = ca.sqrt(ca.fmax(1 - sum(value**2 for value in known.values()), 0))
    components = {name: value / math.hypot(*missing.values()) * missing_norm for name, value in missing.items()}
    components |= known
    return dict(zip(group, normalise_quaternion([components[name] for name in group]), strict=True))
