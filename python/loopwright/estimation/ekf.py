"""The extended Kalman filter, as the user specifies it."""

from collections.abc import Mapping, Sequence

from loopwright.checks import convert_to_name_list, validate_finite
from loopwright.errors import DesignError, suggest_name
from loopwright.immutable.specification import Specification
from loopwright.model import Disturbance, Integrator, Model
from loopwright.model.disturbances import check_disturbance
from loopwright.signals import get_names

MAX_SAMPLE_STEPS = 100_000


class EKF(Specification):
    """An extended Kalman filter that estimates a model's states, disturbances and selected parameters.

    Parameters
    ----------
    model : Model
        The plant's equations.
    measured : mapping of str to float
        Each sensor's state or output, with the standard deviation of its noise in that signal's unit. A sample that is
        NaN is missing.
    estimate : sequence of str
        Parameters to estimate. The model's disturbances are always estimated.
    process_noise : mapping of str to float, optional
        Standard deviations per step, in place of the defaults. More makes an estimate faster and noisier.
    initial_error : mapping of str to float, optional
        Initial standard deviations of the estimates about their nominal values.
    sample_time : mapping of str to float, optional
        Seconds between the samples of sensors that are slower than the controller.
    sensor_errors : mapping of str to Disturbance, optional
        A sensor's bias or coloured noise. ``{"rate": lw.Constant()}`` is estimated as ``"rate_error"``.
    integrator : Integrator, optional
        The method of the prediction step.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> ekf = lw.EKF(motor, measured={"speed": 0.02}, estimate=["load"])
    """

    # Whether a controller with integral action makes it estimate constant disturbances too.
    is_made_offset_free = True

    def __init__(
        self,
        model: Model,
        *,
        measured: Mapping[str, float],
        estimate: Sequence[str] = (),
        process_noise: Mapping[str, float] | None = None,
        initial_error: Mapping[str, float] | None = None,
        sample_time: Mapping[str, float] | None = None,
        sensor_errors: Mapping[str, Disturbance] | None = None,
        integrator: Integrator | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise DesignError(f"EKF needs an lw.Model, not {type(model).__name__}.")
        self.model = model
        self.integrator = integrator
        parameters = get_names(model.parameters)
        requested = convert_to_name_list(estimate, "estimate", DesignError)
        disturbances = [name for name in model.disturbances if name in parameters]
        self.estimate = tuple(dict.fromkeys(requested + disturbances))
        _check_names(self.estimate, "estimate", parameters)
        self.measured = _validate_magnitudes(measured, "measured", get_names((*model.states, *model.outputs)))
        if not self.measured or 0 in self.measured.values():
            raise DesignError(
                "measured needs at least one sensor, each with a noise above zero, such as its resolution."
            )
        self.sample_time = _validate_magnitudes(sample_time or {}, "sample_time", list(self.measured), "seconds")
        self.sensor_errors = dict(sensor_errors or {})
        _check_names(self.sensor_errors, "sensor_errors", list(self.measured))
        self.estimates = (*model.states, *(model.signals[name] for name in self.estimate))
        for name, kind in self.sensor_errors.items():
            check_disturbance(kind)
            self.estimates += tuple(kind.declare_states(f"{name}_error", model.signals[name].unit))
        self.process_noise = _validate_magnitudes(process_noise or {}, "process_noise", get_names(self.estimates))
        self.initial_error = _validate_magnitudes(initial_error or {}, "initial_error", get_names(self.estimates))

    def __repr__(self) -> str:
        extra = f"; estimates {', '.join(self.estimate)}" if self.estimate else ""
        return f"{type(self).__name__}({self.model.name!r}; measures {', '.join(self.measured)}{extra})"

    def get_sample_steps(self, name: str, dt: float) -> int:
        """Return the control steps from one sample of the sensor `name` to the next."""
        sample_time = self.sample_time.get(name, dt)
        if sample_time > MAX_SAMPLE_STEPS * dt:
            raise DesignError(
                f"sample_time[{name!r}] is {sample_time:g} s, and the limit is {MAX_SAMPLE_STEPS:,} control periods "
                f"({MAX_SAMPLE_STEPS * dt:g} s). Give it in seconds, or lengthen dt."
            )
        return max(1, round(sample_time / dt))

    def get_process_noise(self, dt: float) -> dict[str, float]:
        """Return the standard deviations per step that replace the default ones."""
        return self.process_noise


def _check_names(values: Sequence[str] | Mapping[str, object], parameter_name: str, allowed: list[str]) -> None:
    for name in values:
        if name not in allowed:
            raise DesignError(f"{parameter_name} has the invalid name {name!r}. {suggest_name(name, allowed)}")


def _validate_magnitudes(
    values: Mapping[str, float], parameter_name: str, allowed: list[str], quantity: str = "standard deviation"
) -> dict[str, float]:
    if not isinstance(values, Mapping):
        raise DesignError(f'{parameter_name} must be a mapping {{"name": {quantity}}}, got {values!r}.')
    _check_names(values, parameter_name, allowed)
    for name, value in values.items():
        if validate_finite(value, f"{parameter_name}[{name!r}]", DesignError) < 0:
            raise DesignError(f"{parameter_name}[{name!r}] cannot be negative, got {value!r}.")
    return {name: float(value) for name, value in values.items()}
