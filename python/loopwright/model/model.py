"""A continuous or discrete model with named states, inputs, parameters and outputs."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca
from numpy.typing import ArrayLike

from loopwright.checks import validate_finite
from loopwright.errors import ModelError, suggest_name
from loopwright.expressions.affine import extract_affine_coefficients, is_affine_function
from loopwright.interrupts import interruptible
from loopwright.model.definition import ModelDefinition, ModelSignals
from loopwright.model.derived import add_disturbance, add_outputs, inline_parameters, replace_equations
from loopwright.model.disturbances import Constant, Disturbance
from loopwright.model.importers.casadi_function import get_model_arguments
from loopwright.model.importers.linear_system import convert_matrices, convert_system
from loopwright.model.integrators import MAX_SUBSTEPS, RK4, Exact, Integrator
from loopwright.model.tracing import Equations, create_model_function, trace_model
from loopwright.signals import (
    ParameterSpec,
    Signal,
    SignalSpec,
    check_names,
    declare_parameters,
    declare_signals,
    stack_column,
)


class Model(ModelDefinition):
    """A state-space model: dx/dt = dynamics(x, u, p), or with `dt`, x[k+1]; and y = observe(x, u, p).

    A model is immutable. Two models with the same signals and traced equations are equal.

    Parameters
    ----------
    states, inputs : mapping of name to unit, or sequence of names
        The signals of x and u.
    dynamics : callable or casadi.Function
        A Python function of the named variables that returns {state: expression} or a vector, or a CasADi function
        of (x, u) or (x, u, p).
    parameters : mapping of name to default or to (default, unit), optional
        The signals of p: constants that can be set, estimated or previewed at run time.
    outputs : mapping of name to unit, or sequence of names, optional
        The signals of y. A state can be measured and tracked without being an output.
    observe : callable or casadi.Function, optional
        The output equations, in the same forms as `dynamics`.
    nominal : mapping of str to float, optional
        The operating point of the states and inputs, zero where absent. It is the default initial state, reference
        and initial guess.
    angles : sequence of str, optional
        The states and outputs, in rad, that are equivalent modulo a turn.
    quaternions : sequence of four names each, optional
        The groups of states or outputs that are unit quaternions.
    dt : float, optional
        The sample time of a discrete model, in seconds.
    delay : float, default 0
        The dead time in seconds: the equations' u is the input of that long ago.
    name : str, default "model"
        Used in messages, and as the default prefix of the generated C.

    Examples
    --------
    >>> cart = lw.Model(states={"speed": "m/s"}, inputs={"force": "N"}, dynamics=lambda v: [v.force - v.speed])
    >>> float(cart.dynamics(1.0, 3.0, []))
    2.0
    """

    @interruptible
    def __init__(
        self,
        *,
        states: SignalSpec,
        inputs: SignalSpec,
        dynamics: Equations,
        parameters: ParameterSpec | None = None,
        outputs: SignalSpec = (),
        observe: Equations | None = None,
        nominal: Mapping[str, float] | None = None,
        angles: Sequence[str] = (),
        quaternions: Sequence[Sequence[str]] = (),
        dt: float | None = None,
        delay: float = 0.0,
        name: str = "model",
    ) -> None:
        state_signals = declare_signals(states, "states")
        input_signals = declare_signals(inputs, "inputs")
        nominal = nominal or {}
        check_names(nominal, "nominal", state_signals + input_signals, "not a state or input", ModelError)
        signals = ModelSignals(
            name=name,
            dt=dt,
            delay=delay,
            states=[_apply_nominal(signal, nominal) for signal in state_signals],
            inputs=[_apply_nominal(signal, nominal) for signal in input_signals],
            parameters=declare_parameters(parameters or {}),
            outputs=declare_signals(outputs, "outputs"),
        )
        super().__init__(**trace_model(signals, dynamics, observe, angles, quaternions).get_fields())

    @classmethod
    def from_function(cls, function: ca.Function, **options: Any) -> "Model":
        """Return a model from f(x, u) or f(x, u, p). `options` are the arguments of `Model`.

        Signals that `options` does not name are x0, x1, ..., u0, ..., p0, ...
        """
        return cls(**get_model_arguments(function, options))

    @staticmethod
    def from_matrices(
        a: ArrayLike, b: ArrayLike, c: ArrayLike | None = None, d: ArrayLike = 0, **options: Any
    ) -> "Model":
        """Return the model dx/dt = a x + b u, or with `dt`, x[k+1]; and y = c x + d u.

        `options` are the arguments of `Model`. Signals that it does not name are x0, ..., u0, ..., y0, ...
        """
        return Model(**convert_matrices(a, b, c, d, options))

    @staticmethod
    def from_system(system: Any, **options: Any) -> "Model":
        """Return a model from a python-control or scipy.signal system, with its signal names and sample time."""
        return Model(**convert_system(system, options))

    def extend(self, *, outputs: Mapping[str, Any] | None = None, parameters: ParameterSpec | None = None) -> "Model":
        """Return this model with more outputs, as {name: function of the variables} or {name: (unit, function)}.

        Weight one to make it a residual (its reference is zero by default), or bound it to make it a constraint.
        """
        return _create_model(add_outputs(self, outputs or {}, parameters or {}))

    def with_disturbance(self, signal: str, kind: Disturbance | None = None) -> "Model":
        """Return this model with an unmeasured ``SIGNAL_disturbance``, constant by default, for an EKF to estimate.

        It adds to an input, a parameter or an output, or to a state's equation.
        """
        return _create_model(add_disturbance(self, signal, kind or Constant()))

    def with_constants(self, *, keep: Sequence[str] = ()) -> "Model":
        """Return this model with its parameters as constants, except those in `keep` and its disturbances.

        Terms that are then zero vanish, which makes the C smaller and faster.
        """
        return _create_model(inline_parameters(self, keep))

    def with_equations(self, dynamics: Equations, observe: Equations, *, states: Sequence[Signal] = ()) -> "Model":
        """Internal: return this model with other equations, and with `states` after its own."""
        return _create_model(replace_equations(self, dynamics, observe, states=states))

    def replace(self, **fields: Any) -> "Model":
        """Internal: return a Model with other `fields` of `ModelDefinition`. The equations are not traced again."""
        return _create_model(self, **fields)

    def select(self, signal_names: Sequence[str]) -> ca.Function:
        """Return the function (x, u, p) -> the named signals."""
        symbols = self.create_symbols()
        values = ca.vertcat(*symbols, self.observe(*symbols))
        indices = {name: index for index, name in enumerate(self.signals)}
        for name in signal_names:
            if name not in indices:
                raise ModelError(f"Model {self.name!r} has no signal {name!r}. {suggest_name(name, indices)}")
        return create_model_function("select", symbols, stack_column(values[indices[name]] for name in signal_names))

    def step(self, dt: float, integrator: Integrator | None = None) -> ca.Function:
        """Return the function (x, u, p) -> the state `dt` seconds later, with a zero-order hold of u and p.

        The default integrator is exact for a linear model, and otherwise one RK4 step.
        """
        symbols = self.create_symbols()
        x, u, p = symbols
        is_linear = is_affine_function(self.dynamics)
        if self.dt is None:
            integrator = integrator or (Exact() if is_linear else RK4())
            x = integrator.advance(lambda state: self.dynamics(state, u, p), x, float(dt))
        else:
            for _ in range(self._count_steps(self.dt, dt)):
                x = self.dynamics(x, u, p)
        if is_linear:
            matrix, offset = extract_affine_coefficients(x, ca.vertcat(*symbols))
            x = ca.sparsify(ca.DM(matrix)) @ ca.vertcat(*symbols) + offset
        return create_model_function("step", symbols, x)

    def __repr__(self) -> str:
        timing = "continuous" if self.dt is None else f"discrete, dt = {self.dt:g} s"
        if self.delay:
            timing += f", delay = {self.delay:g} s"
        lines = [f"Model {self.name!r} ({timing})"]
        for group in ("states", "inputs", "parameters", "outputs"):
            if signals := getattr(self, group):
                lines.append(f"  {group}: {', '.join(signal.label for signal in signals)}")
        return "\n".join(lines)

    def _count_steps(self, sample_time: float, duration: float) -> int:
        step_count = round(duration / sample_time)
        if not 1 <= step_count <= MAX_SUBSTEPS or not math.isclose(step_count * sample_time, duration, rel_tol=1e-4):
            raise ModelError(
                f"Model {self.name!r} is discrete with a step of {sample_time:g} s, so it cannot advance by "
                f"{duration:g} s. Use a whole multiple of {sample_time:g} s, up to {MAX_SUBSTEPS} times."
            )
        return step_count


def _create_model(definition: ModelDefinition, **fields: Any) -> Model:
    return Model._create(ModelDefinition.__init__, **definition.get_fields() | fields)


def _apply_nominal(signal: Signal, nominal: Mapping[str, float]) -> Signal:
    value = validate_finite(nominal.get(signal.name, 0.0), f"The nominal value of {signal.name!r}", ModelError)
    return dataclasses.replace(signal, nominal=value)
