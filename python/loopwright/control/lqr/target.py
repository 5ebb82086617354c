"""The steady-state target of an LQR: the deviations that it feeds back, and the inputs that it feeds forward."""

from collections.abc import Mapping

import casadi as ca
import numpy as np

from loopwright.analysis import operating_point as local
from loopwright.analysis.heading import compute_state_deviations
from loopwright.analysis.operating_point import Matrix
from loopwright.analysis.regulator import Regulator
from loopwright.analysis.steady_state import SteadyState
from loopwright.control.law import RESERVED_PREFIX
from loopwright.control.lqr.allocation import Allocation
from loopwright.control.tunables.bounds import Bound
from loopwright.model.rotations import wrap_angle
from loopwright.numerics.linear_algebra import matmul, round_significand, solve
from loopwright.signals import Variables, get_names, stack_column

# The load estimate is this much slower than the closed loop, so that the two do not interact.
_LOAD_RATE_FRACTION = 0.5


class Target:
    """`steady_state`, kept within `bounds`. `input_scales` times the inputs have comparable costs."""

    def __init__(
        self, linear: Regulator, steady_state: SteadyState, bounds: Mapping[str, Bound], input_scales: Matrix
    ) -> None:
        self._model = linear.model
        self._steady_state = steady_state
        self._state_names = [linear.model.states[index].name for index in linear.steered]
        self._allocation = None
        self.memory: dict[str, float] = {}
        self._input_scales = input_scales
        self._load_names: list[str] = []
        if self._needs_allocation(bounds):
            self._state_response, hessian, self._redundancy = steady_state.compute_input_response(input_scales)
            self._allocation = Allocation(get_names(self._model.inputs), hessian)
            self.memory = dict(self._allocation.memory)
        self._direct = steady_state.find_direct_references(self._state_response if self._allocation else None)
        self._motions = steady_state.compute_motions(steady_state.find_direct_references(None))

    def enable_load_estimate(self, closed_loop: Matrix, gain: Matrix, projection: Matrix) -> None:
        """Allocate also the inputs that the feedback adds under an unknown load, if some inputs are redundant.

        `closed_loop` and `gain` are on `projection` @ (steered states, integrals).
        """
        if not self._allocation or not self._redundancy.any():
            return
        decay_rates = 1 - np.abs(np.linalg.eigvals(closed_loop))
        decay_rate = float(round_significand(decay_rates[decay_rates > 1e-12].min(initial=1), 1))
        # A moving target excites the feedback, which moves the estimate. That loop's gain must stay below 1.
        shifts = matmul(projection[:, : len(self._state_names)], self._state_response, self._redundancy)
        response = matmul(gain, solve((1 + decay_rate) * np.eye(len(closed_loop)) - closed_loop, shifts))
        loop_gain = np.abs(self._input_scales[:, None] * response / self._input_scales).sum(axis=1).max()
        self._load_rate = _LOAD_RATE_FRACTION / max(1 / decay_rate, loop_gain)
        self._load_names = [f"{RESERVED_PREFIX}load.{name}" for name in get_names(self._model.inputs)]
        self.memory |= dict.fromkeys(self._load_names, 0.0)

    def update_load_estimate(self, v: Variables, steady_inputs: ca.SX, applied: ca.SX) -> dict[str, ca.SX]:
        """Return the next load estimate, in the inputs' units. It rests when `applied` equals the allocated inputs."""
        return {
            name: v[name] + self._load_rate * (applied[index] - (steady_inputs[index] + v[name]))
            for index, name in enumerate(self._load_names)
        }

    def _needs_allocation(self, bounds: Mapping[str, Bound]) -> bool:
        """A single input that saturates is already optimal. A multirotor's steady inputs never reach a bound."""
        inputs = get_names(self._model.inputs)
        if len(inputs) == 1:
            return False
        gains = self._steady_state.reference_gain[-len(inputs) :]
        values = self._steady_state.constant[-len(inputs) :]
        return any(
            gain.any() or not bounds[name].widest_range[0] < value < bounds[name].widest_range[1]
            for name, gain, value in zip(inputs, gains, values, strict=True)
            if name in bounds
        )

    def compute_deviations(
        self, v: Variables, references: Mapping[str, ca.SX]
    ) -> tuple[ca.SX, ca.SX, dict[str, ca.SX]]:
        """Return the steered states' deviations, the steady inputs, and the next values of `memory`."""
        model = self._model
        state = {name: v[name] for name in get_names(model.states)}
        references = self._align_outputs(v, references)
        # The steady state is that at the nominal attitude. Deviations are then taken from the reference attitude.
        attitude = {name: references[name] for name in model.rotations.select(state).select(references).components}
        nominal_attitude = {name: model.signals[name].nominal for name in attitude}
        operating_values = stack_column(
            [*(state | nominal_attitude).values(), model.operating_point[1], v[get_names(model.parameters)]]
        )
        target = self._steady_state.compute_target(references | nominal_attitude, operating_values)
        motion = self._compute_motion(references, attitude)
        target += motion
        states, inputs = ca.vertsplit(target, [0, len(self._state_names), target.numel()])
        memory: dict[str, ca.SX] = {}
        if self._allocation:
            load = v[self._load_names] if self._load_names else ca.SX.zeros(inputs.numel())
            redundant_load = ca.sparsify(ca.DM(self._redundancy)) @ load
            changes, memory = self._allocation.compute_changes(v, inputs + load - redundant_load)
            # The feedback supplies the load itself, so the target only moves it between the inputs.
            changes -= redundant_load
            states += ca.sparsify(ca.DM(self._state_response)) @ changes
            inputs += changes

        targets = dict(zip(self._state_names, ca.vertsplit(states), strict=True))
        attitude_offsets = {name: targets[name] - nominal_attitude[name] for name in attitude if name in targets}
        for name in self._direct:
            offset = motion[self._state_names.index(name)]
            if offset.is_zero() or name in self._motions or name in attitude:
                targets[name] = references[name]
            else:
                # Without a reference of its own, a state such as a motor's current takes the value of the motion.
                is_specified = references[name] != model.signals[name].nominal
                targets[name] = ca.if_else(is_specified, references[name], targets[name])
        self._follow_drift(state, targets)
        # An angle is within half a turn of its own reference and of its nominal value already.
        for name in model.rotations.select(targets.keys() - self._direct).angles:
            if not (targets[name].is_constant() and float(targets[name]) == model.signals[name].nominal):
                targets[name] = wrap_angle(targets[name], state[name])
        deviations = compute_state_deviations(model, state, targets | attitude, references)
        result = stack_column(deviations[name] - attitude_offsets.get(name, 0) for name in self._state_names)
        return result, inputs, memory

    def _compute_motion(self, references: Mapping[str, ca.SX], attitude: Mapping[str, ca.SX]) -> ca.SX:
        """Return the offsets of the steered states and the inputs that sustain the references of rates."""
        model = self._model
        motion = ca.SX.zeros(len(self._state_names) + len(model.inputs))
        if self._motions:
            nominal = {name: ca.SX(model.signals[name].nominal) for name in self._motions}
            rates = compute_state_deviations(model, references, nominal | dict(attitude), references)
            for name, column in self._motions.items():
                motion += ca.DM(column) * rates[name]
        return motion

    def _align_outputs(self, v: Variables, references: Mapping[str, ca.SX]) -> dict[str, ca.SX]:
        """Return `references`, with those of outputs that are rotations nearest to the linearised outputs."""
        model = self._model
        outputs = [name for name in get_names(model.outputs) if name in references]
        if not model.rotations.select(outputs):
            return dict(references)
        select = model.select(outputs)
        jacobian = ca.sparsify(ca.DM(local.compute_jacobians(select, model.operating_point)[0]))
        values = select(*model.operating_point) + jacobian @ (v[get_names(model.states)] - model.operating_point[0])
        return model.rotations.wrap_to_nearest(references, dict(zip(outputs, ca.vertsplit(values), strict=True)))

    def _follow_drift(self, state: Mapping[str, ca.SX], targets: dict[str, ca.SX]) -> None:
        """Move `targets` with states that drift together, such as a flexible shaft's two angles.

        The gain then multiplies their small difference, and not two large values.
        """
        kept, projection = self._steady_state.compute_projection()
        for index, name in enumerate(self._state_names):
            if index not in kept and projection[:, index].any():
                distance = state[name] - targets[name]
                for row in np.flatnonzero(projection[:, index]):
                    targets[self._state_names[kept[row]]] -= projection[row, index] * distance
                targets[name] = state[name]
