"""The two periodic tasks of a design, estimation and control, and the intervals at which they get samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from loopwright.analysis import operating_point
from loopwright.checks import validate_positive
from loopwright.control.controller import Controller
from loopwright.control.mpc.specification import MPC
from loopwright.design.arguments import DesignArguments
from loopwright.design.budget import compute_cycle_budget
from loopwright.errors import DesignError
from loopwright.estimation.delay import MAX_STEPS, Delay
from loopwright.estimation.ekf import EKF, MAX_SAMPLE_STEPS
from loopwright.estimation.filter_lowering import Filter, lower_filter
from loopwright.estimation.linear_controller import LinearController, linearise_controller
from loopwright.immutable import freeze
from loopwright.model import Integrator
from loopwright.signals import Signal, get_names


@dataclass(frozen=True)
class ControlTask:
    """The control law with its delay compensation.

    `controller` is the user's, with the board's cycle budget or the tuning's solver options. `linear_controller`
    exists if an estimator, a delay or a supervisor needs it. With `corrects_prediction`, the state predicted across
    `delay` is corrected by the errors of past predictions. `sample_steps` has the control steps between two samples
    of each measurement, and `update_steps` those between two updates of the state.
    """

    controller: Controller
    linear_controller: LinearController | None
    delay: Delay
    corrects_prediction: bool
    sample_steps: Mapping[str, int]
    update_steps: int


def compute_delay(arguments: DesignArguments) -> Delay:
    """Return the specified delay, plus the model's dead time wherever the model's equations are used."""
    controller = arguments.controller
    delay = Delay.from_seconds(arguments.delay, controller.dt)
    if dead_time := _get_dead_time(arguments):
        delay = Delay.from_seconds(arguments.delay + dead_time, controller.dt)
    if delay.remainder:
        # A discrete model raises an error here, since it cannot advance by a fraction of its step.
        controller.model.step(delay.remainder)
    return delay


def lower_tasks(
    arguments: DesignArguments, measurements: tuple[Signal, ...], delay: Delay, fused: bool
) -> tuple[Filter | None, ControlTask]:
    """Return the estimator's filter, if there is an estimator, and the control task."""
    controller = arguments.controller
    disturbances = controller.model.disturbances
    if disturbances and not arguments.estimator and not _has_exact_state(arguments):
        raise DesignError(f"{disturbances[0]!r} is not measured, so the design needs an lw.EKF to estimate it.")
    linear_controller = None
    lowered_filter = None
    corrects_prediction = False
    if arguments.estimator or delay or arguments.supervisor:
        linear_controller = linearise_controller(controller)
        if arguments.estimator:
            lowered_filter = _lower_estimator(arguments, arguments.estimator, linear_controller, delay)
        has_integrator = controller.integrates or linear_controller.has_integrator
        # The integral of an uncorrected prediction would leave an offset, unless the prediction includes the load.
        corrects_prediction = bool(delay) and has_integrator and not _is_load_predicted(controller, lowered_filter)
    sample_steps = _count_sample_steps(arguments, get_names(measurements), lowered_filter)
    # An estimator needs any one sample, and a controller needs all at once.
    update_steps = lowered_filter.max_sample_interval if lowered_filter else math.lcm(*sample_steps.values())
    return lowered_filter, ControlTask(
        controller=_apply_board_budget(arguments, fused),
        linear_controller=linear_controller,
        delay=delay,
        corrects_prediction=corrects_prediction,
        sample_steps=freeze(sample_steps),
        update_steps=update_steps,
    )


def get_stiff_integrator(arguments: DesignArguments) -> Integrator | None:
    """Return the MPC's integrator if its model is too stiff for the default one, since the EKF then needs it too."""
    controller = arguments.controller
    if isinstance(controller, MPC) and operating_point.is_stiff(controller.model, controller.dt):
        return controller.integrator
    return arguments.inherited_integrator


def _lower_estimator(arguments: DesignArguments, ekf: EKF, linear_controller: LinearController, delay: Delay) -> Filter:
    controller = arguments.controller
    _check_same_signals(controller, ekf)
    for name in get_names(controller.references):
        if name in ekf.estimate:
            raise DesignError(f"{name!r} is both previewed and estimated. Remove it from preview or from estimate.")
    camera = arguments.parent.camera if arguments.parent else arguments.camera
    envelope = arguments.supervisor.envelope if arguments.supervisor else {}
    integrator = get_stiff_integrator(arguments)
    return lower_filter(ekf, controller, linear_controller, delay, integrator, envelope, camera)


def _is_load_predicted(controller: Controller, lowered_filter: Filter | None) -> bool:
    """The prediction uses the estimated parameters, but not the disturbances that the filter adds by itself."""
    if lowered_filter is None or lowered_filter.disturbed_signals:
        return False
    return len(lowered_filter.estimates) > len(controller.model.states) or bool(controller.model.disturbances)


def _count_sample_steps(
    arguments: DesignArguments, measured_names: list[str], lowered_filter: Filter | None
) -> dict[str, int]:
    dt = arguments.controller.dt
    sample_time = arguments.sample_time
    if arguments.parent and arguments.parent.sample_steps:
        return {name: arguments.parent.sample_steps[name] for name in measured_names}
    if lowered_filter and sample_time is not None:
        raise DesignError(
            f"sample_time={sample_time!r} is for a design without an estimator. "
            f"Pass it as lw.EKF(sample_time={{{measured_names[0]!r}: {sample_time!r}}})."
        )
    if lowered_filter:
        return dict(lowered_filter.sample_steps)
    step_count = 1.0 if sample_time is None else validate_positive(sample_time, "sample_time", DesignError) / dt
    if step_count > MAX_SAMPLE_STEPS:
        raise DesignError(
            f"sample_time must be at most {MAX_SAMPLE_STEPS:,} control periods ({MAX_SAMPLE_STEPS * dt:g} s), "
            f"got {sample_time!r}."
        )
    return dict.fromkeys(measured_names, math.ceil(step_count * (1 - 1e-9)))


def _apply_board_budget(arguments: DesignArguments, fused: bool) -> Controller:
    """Give MPC the board's cycle budget as its default."""
    controller = arguments.controller
    if not isinstance(controller, MPC):
        return controller
    board = arguments.board
    budget = compute_cycle_budget(board, controller.dt, arguments.standalone, fused) if board else None
    return controller.with_default_budget(budget)


def _has_exact_state(arguments: DesignArguments) -> bool:
    return arguments.parent is not None and arguments.parent.has_exact_state


def _get_dead_time(arguments: DesignArguments) -> float:
    controller = arguments.controller
    estimator = arguments.estimator
    model = controller.model
    if estimator and not math.isclose(estimator.model.delay, model.delay):
        raise DesignError(
            f"The controller's model has a delay of {model.delay:g} s, but the estimator's has "
            f"{estimator.model.delay:g} s. Give both the same delay."
        )
    if _has_exact_state(arguments) or not (estimator or controller.model_based):
        return 0.0
    if model.delay > MAX_STEPS * controller.dt:
        raise DesignError(
            f"Model {model.name!r} has a delay of {model.delay:g} s, and a design compensates at most {MAX_STEPS:,} "
            f"periods. Use a dt above {model.delay / MAX_STEPS:g} s."
        )
    return model.delay


def _check_same_signals(controller: Controller, estimator: EKF) -> None:
    for group in ("states", "inputs", "parameters"):
        controller_names = get_names(getattr(controller.model, group))
        estimator_names = get_names(getattr(estimator.model, group))
        if controller_names != estimator_names:
            raise DesignError(
                f"The controller's model has the {group} {controller_names}, but the estimator's has "
                f"{estimator_names}. Give both the same model, or models with the same names in the same order."
            )
