"""The response of a design to faults, with the defaults of its supervisor resolved."""

from dataclasses import dataclass

import numpy as np

from loopwright.design.arguments import DesignArguments
from loopwright.design.layout import SignalLayout
from loopwright.design.supervisor import Supervisor
from loopwright.errors import DesignError
from loopwright.signals import get_names

_MIN_RIDE_THROUGH = 3
_MAX_UINT32 = 2**32 - 1
_MIN_DEFAULT_LINK_TIMEOUT = 0.5
_DEFAULT_LINK_TIMEOUT_PERIODS = 5


@dataclass(frozen=True)
class Supervision:
    """Every design has these values, with or without a supervisor.

    `fault_output` has the inputs while disarmed and after a fault: the specified ones, or else the nominal ones
    clipped to their bounds. The last input is held for `ride_through` missing samples or failed solves, which are
    `ride_through_steps` control steps. A board with its own clock stops after `link_timeout` seconds without a frame.
    """

    fault_output: tuple[float, ...]
    ride_through: int
    ride_through_steps: int
    link_timeout: float


def lower_supervision(arguments: DesignArguments, layout: SignalLayout, update_steps: int) -> Supervision:
    controller = arguments.controller
    supervisor = arguments.supervisor or Supervisor()
    input_bounds = {name: controller.bounds[name] for name in get_names(layout.inputs)}
    supervisor.check_signals(controller.dt, input_bounds, get_names(layout.sensed), get_names(layout.estimates))
    if arguments.standalone:
        arguments.standalone.check_signals(input_bounds, get_names(layout.references), supervisor.envelope)
    fault_output = tuple(
        supervisor.fault_output.get(signal.name, float(np.clip(signal.nominal, *input_bounds[signal.name])))
        for signal in layout.inputs
    )
    ride_through = max(_MIN_RIDE_THROUGH, supervisor.ride_through)
    if arguments.parent:
        fault_output = arguments.parent.fault_output or fault_output
        ride_through = arguments.parent.ride_through
    default_link_timeout = max(_MIN_DEFAULT_LINK_TIMEOUT, _DEFAULT_LINK_TIMEOUT_PERIODS * controller.dt)
    return Supervision(
        fault_output=fault_output,
        ride_through=ride_through,
        ride_through_steps=min(ride_through * update_steps, _MAX_UINT32),
        link_timeout=supervisor.link_timeout or default_link_timeout,
    )


def require_fault_output(arguments: DesignArguments, design_name: str) -> None:
    """Raise DesignError unless the user specified the fault output, as real hardware requires."""
    if not (arguments.supervisor and arguments.supervisor.fault_output):
        example = ", ".join(f"{name!r}: ..." for name in get_names(arguments.controller.model.inputs))
        raise DesignError(
            f"The design {design_name!r} does not specify which output is safe after a fault, and zero is not safe "
            f"for every plant. Give it supervisor=lw.Supervisor(fault_output={{{example}}})."
        )
