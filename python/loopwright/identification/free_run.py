"""Free-run simulation of a model on logged inputs, from a state that is estimated from the first outputs."""

from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np

from loopwright.model import Model
from loopwright.model.rotations import Rotations
from loopwright.signals import Array, get_names

_MAX_ITERATIONS = 12
_CHUNK_LENGTH = 2**15
# The minimum noise of an output, as a fraction of the effect that typical state deviations have on it.
_MIN_RELATIVE_NOISE = 1e-6


def unwrap_rotations(outputs: Array, measured_names: Sequence[str], rotations: Rotations) -> Array:
    """Return `outputs` with angles unwrapped, and quaternions without changes of sign."""
    if not rotations:
        return outputs
    columns = dict(zip(measured_names, outputs.T, strict=True))
    return np.column_stack(list(rotations.unwrap(columns).values()))


class FreeRunSimulator:
    """Simulates `model` by the function `step`. Arrays are indexed by run, sample and signal.

    During the warm-up an observer with `observer_gain` corrects the state. Without one, the initial state is
    estimated, with `state_deviations` as the prior's standard deviations around the nominal state.
    """

    def __init__(
        self,
        model: Model,
        step: ca.Function,
        measured_names: Sequence[str],
        state_deviations: Sequence[float],
        observer_gain: Any,
    ) -> None:
        x, u, _ = model.create_symbols()
        nx = x.numel()
        self._nominal, _, parameters = model.operating_point
        self._deviations = np.array(state_deviations)
        self._output_by_state = {
            index: measured_names.index(name)
            for index, name in enumerate(get_names(model.states))
            if name in measured_names
        }
        next_state = step(x, u, parameters)
        y = model.select(measured_names)(x, u, parameters)
        self._step = ca.Function("step", [x, u], [next_state, y])
        self._observer_step = None
        if observer_gain is not None:
            measurements = ca.SX.sym("measurements", len(measured_names))
            corrected_state = x + ca.DM(observer_gain) @ (measurements - y)
            self._observer_step = ca.Function("observer", [x, u, measurements], self._step(corrected_state, u))
            return
        sensitivity = ca.SX.sym("sensitivity", nx, nx)
        propagated = ca.jacobian(ca.vertcat(next_state, y), x) @ sensitivity
        self._sensitivity_step = ca.Function(
            "sensitivity_step",
            [ca.vertcat(x, ca.vec(sensitivity)), u],
            [ca.vertcat(next_state, ca.vec(propagated[:nx, :])), ca.densify(ca.horzcat(y, propagated[nx:, :]))],
        )

    def simulate_outputs(self, inputs: Array, warmup_outputs: Array) -> Array:
        warmup = warmup_outputs.shape[1]
        states = self.estimate_initial_states(inputs[:, :warmup], warmup_outputs)
        chunks = []
        if warmup and self._observer_step:
            states, outputs = _run_steps(self._observer_step, states, inputs[:, :warmup], warmup_outputs)
            chunks.append(outputs)
            inputs = inputs[:, warmup:]
        for start in range(0, inputs.shape[1], _CHUNK_LENGTH):
            states, outputs = _run_steps(self._step, states, inputs[:, start : start + _CHUNK_LENGTH])
            chunks.append(outputs)
        return np.concatenate(chunks, axis=1)

    def estimate_initial_states(self, inputs: Array, outputs: Array) -> Array:
        """Return the state at the start of each warm-up."""
        states = np.tile(self._nominal, (len(inputs), 1))
        if not outputs.size:
            return states
        for state_index, output_index in self._output_by_state.items():
            states[:, state_index] = outputs[:, 0, output_index]
        return states if self._observer_step else self._maximise_posterior(states, inputs, outputs)

    def _maximise_posterior(self, initial_states: Array, inputs: Array, outputs: Array) -> Array:
        """Return the most probable initial states, by damped Gauss-Newton, with the noise variance unknown."""
        run_count, length, ny = outputs.shape
        nx = len(self._deviations)
        rollout = self._sensitivity_step.mapaccum(length).map(run_count)
        input_matrix = ca.DM(inputs.reshape(run_count * length, -1).T)
        initial_sensitivities = np.tile(np.diag(self._deviations).ravel(), (run_count, 1))

        def linearise_errors(scaled_states: Array) -> tuple[Array, Array]:
            start = np.hstack([self._nominal + scaled_states * self._deviations, initial_sensitivities])
            result = rollout(start.T, input_matrix)[1].full().T.reshape(run_count, length, nx + 1, ny)
            result = np.clip(np.nan_to_num(result, nan=1e50), -1e50, 1e50)
            return result[:, :, 0] - outputs, result[:, :, 1:]

        estimate = (initial_states - self._nominal) / self._deviations
        errors, jacobian = linearise_errors(estimate)
        min_variance = _MIN_RELATIVE_NOISE**2 * (jacobian[:, 0] ** 2).sum(axis=1) + 1e-100

        def compute_variance(errors: Array) -> Array:
            return (errors**2).mean(axis=1) + min_variance

        def compute_cost(scaled_states: Array, errors: Array) -> Array:
            return length * np.log(compute_variance(errors)).sum(axis=1) + (scaled_states**2).sum(axis=1)

        step_lengths = np.ones(run_count)
        for _ in range(_MAX_ITERATIONS):
            weighted_jacobian = jacobian / compute_variance(errors)[:, None, None]
            hessian = np.einsum("rtiy,rtjy->rij", weighted_jacobian, jacobian) + np.eye(nx)
            gradient = np.einsum("rtiy,rty->ri", weighted_jacobian, errors) + estimate
            step = (np.linalg.pinv(hessian, rcond=1e-14, hermitian=True) @ gradient[..., None])[..., 0]
            if (step_lengths * (step * gradient).sum(axis=1)).max() < 0.05:
                break
            trial = estimate - step_lengths[:, None] * step
            trial_errors, trial_jacobian = linearise_errors(trial)
            is_accepted = compute_cost(trial, trial_errors) < compute_cost(estimate, errors)
            estimate[is_accepted] = trial[is_accepted]
            errors[is_accepted] = trial_errors[is_accepted]
            jacobian[is_accepted] = trial_jacobian[is_accepted]
            step_lengths = np.where(is_accepted, 1, step_lengths / 4)
        return self._nominal + estimate * self._deviations


def _run_steps(step: ca.Function, initial_states: Array, *signals: Array) -> tuple[Array, Array]:
    """Return the final state of each run, and its outputs."""
    run_count, length, _ = signals[0].shape
    arguments = [signal.reshape(run_count * length, -1).T for signal in signals]
    states, outputs = step.mapaccum(length).map(run_count)(initial_states.T, *arguments)
    return states[:, length - 1 :: length].full().T, outputs.full().T.reshape(run_count, length, -1)
