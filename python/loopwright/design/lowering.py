"""Lowering: the pure step from a design's arguments to the objects from which its C is generated."""

import math
import re
from dataclasses import dataclass, replace

from loopwright.analysis.operating_point import Matrix
from loopwright.control.controller import Controller
from loopwright.design.arguments import C_PREFIX_PATTERN, DesignArguments, ParentValues, SolverTuning
from loopwright.design.budget import should_fuse
from loopwright.design.fallback import compute_reference_map, inherit_input_bounds
from loopwright.design.layout import SignalLayout, create_signal_layout, select_measurements
from loopwright.design.supervision import Supervision, lower_supervision, require_fault_output
from loopwright.design.tasks import ControlTask, compute_delay, lower_tasks
from loopwright.errors import DesignError
from loopwright.estimation.filter_lowering import Filter
from loopwright.signals import get_names


@dataclass(frozen=True, eq=False)
class LoweredDesign:
    """Everything that is derived from `arguments`."""

    arguments: DesignArguments
    name: str
    fused: bool
    layout: SignalLayout
    filter: Filter | None
    control_task: ControlTask
    supervision: Supervision
    fallback: "LoweredFallback | None" = None


@dataclass(frozen=True, eq=False)
class LoweredFallback:
    """The supervisor's fallback. Its references are `reference_matrix` @ the parent's + `reference_offset`."""

    design: LoweredDesign
    reference_matrix: Matrix
    reference_offset: Matrix


def lower_design(arguments: DesignArguments) -> LoweredDesign:
    """Raises DesignError if the parts of `arguments` do not fit together."""
    name = _select_name(arguments)
    fused = should_fuse(arguments.board) if arguments.fused is None else bool(arguments.fused)
    delay = compute_delay(arguments)
    measurements = select_measurements(arguments, bool(delay))
    if arguments.camera:
        arguments.camera.check_design(arguments.controller, measurements, bool(arguments.estimator or delay))
    if arguments.camera and arguments.standalone:
        raise DesignError("A standalone image reads no camera. Use the generated library, or images over the link.")
    lowered_filter, control_task = lower_tasks(arguments, measurements, delay, fused)
    layout = create_signal_layout(arguments, control_task.controller, measurements)
    if arguments.standalone:
        require_fault_output(arguments, name)
    supervision = lower_supervision(arguments, layout, control_task.update_steps)
    lowered = LoweredDesign(arguments, name, fused, layout, lowered_filter, control_task, supervision)
    if arguments.supervisor and arguments.supervisor.fallback:
        lowered = replace(lowered, fallback=_lower_fallback(arguments.supervisor.fallback, lowered))
    return apply_solver_tuning(lowered, arguments.tuning) if arguments.tuning else lowered


def apply_solver_tuning(lowered: LoweredDesign, tuning: SolverTuning) -> LoweredDesign:
    """The last stage of lowering. The filter and the fallback do not depend on it, and no budget is derived."""
    return replace(
        lowered,
        arguments=replace(lowered.arguments, tuning=tuning),
        fused=tuning.fused,
        layout=create_signal_layout(lowered.arguments, tuning.controller, lowered.layout.measurements),
        control_task=replace(lowered.control_task, controller=tuning.controller),
    )


def _select_name(arguments: DesignArguments) -> str:
    if arguments.parent:
        return arguments.parent.name
    if arguments.name:
        return arguments.name
    model_name = re.sub(r"[\s-]+", "_", arguments.controller.model.name.strip().lower())
    return model_name if C_PREFIX_PATTERN.fullmatch(model_name) else "design"


def _lower_fallback(fallback: Controller, parent: LoweredDesign) -> LoweredFallback:
    """Lower `fallback` as a design of its own, which has an estimator only if it needs more than is measured."""
    arguments = parent.arguments
    controller = arguments.controller
    _check_fallback(fallback, controller)
    model = fallback.model
    compensates_delay = fallback.model_based and (arguments.delay or model.delay)
    required_names = [*get_names(model.states if compensates_delay else fallback.observed), *model.disturbances]
    missing_names = [name for name in required_names if name not in get_names(parent.layout.measurements)]
    if missing_names and not arguments.estimator:
        raise DesignError(f"The fallback needs {missing_names[0]!r}, which the design does not measure. Add an lw.EKF.")
    fallback_arguments = DesignArguments(
        controller=inherit_input_bounds(fallback, controller),
        estimator=arguments.estimator if missing_names else None,
        delay=arguments.delay if missing_names or compensates_delay else 0.0,
        inherited_integrator=arguments.inherited_integrator,
        parent=ParentValues(
            name=f"{parent.name}_fallback",
            ride_through=parent.supervision.ride_through,
            fault_output=parent.supervision.fault_output,
            camera=arguments.camera,
            sample_steps=parent.control_task.sample_steps,
        ),
    )
    design = lower_design(fallback_arguments)
    return LoweredFallback(design, *compute_reference_map(fallback_arguments.controller, controller))


def _check_fallback(fallback: Controller, controller: Controller) -> None:
    fallback_inputs = get_names(fallback.model.inputs)
    controller_inputs = get_names(controller.model.inputs)
    if fallback_inputs != controller_inputs or not math.isclose(fallback.dt, controller.dt):
        raise DesignError(
            f"The fallback computes {fallback_inputs} every {fallback.dt:g} s, but the controller computes "
            f"{controller_inputs} every {controller.dt:g} s. Give both the same inputs and dt."
        )
    if fallback.backend != "native":
        raise DesignError(f"A fallback cannot use the {fallback.backend} back end. Use backend='native'.")
