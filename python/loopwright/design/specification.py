"""The Design: the immutable specification of everything that the firmware computes."""

import inspect
import traceback
from dataclasses import replace
from functools import cached_property
from typing import Any

from loopwright.boards import Board, find_board
from loopwright.control.controller import Controller
from loopwright.control.mpc.specification import MPC
from loopwright.control.tunables.settings import Tunable
from loopwright.design.arguments import DesignArguments, ParentValues, SolverTuning
from loopwright.design.lowering import LoweredDesign, apply_solver_tuning, lower_design
from loopwright.design.odometers import Odometer, find_odometers, find_wrapped_angles
from loopwright.design.standalone import Standalone
from loopwright.design.supervision import require_fault_output
from loopwright.design.supervisor import Supervisor
from loopwright.design.tasks import get_stiff_integrator
from loopwright.errors import DesignError
from loopwright.estimation.camera import Camera
from loopwright.estimation.delay import Delay
from loopwright.estimation.ekf import EKF
from loopwright.estimation.filter_lowering import Filter
from loopwright.immutable.specification import Specification
from loopwright.signals import Signal


class Design(Specification):
    """A controller with its estimator and supervisor: everything that the firmware computes.

    A design is immutable and validated on construction. Two designs with equal arguments are equal.

    Parameters
    ----------
    controller : MPC, LQR, PID or Law
        The control law. Its `dt` is the control period.
    estimator : EKF, optional
        Required unless every signal that the controller reads is measured.
    camera : Camera, optional
        Supplies the measurements that it names.
    delay : float, default 0
        Seconds from a measurement until the input computed from it acts: computation, link and actuator together.
        The model's dead time adds to it, if the EKF or the controller uses the model's equations. The controller
        acts on the state predicted for that moment (delay compensation).
    sample_time : float, optional
        Seconds between samples of sensors that are slower than the controller, for a design without an estimator.
        The inputs are held in between.
    supervisor : Supervisor, optional
        Fault detection and the response to a fault. A design without one is for simulation only.
    standalone : Standalone, optional
        The wiring of a board that drives a motor itself.
    board : str, optional
        The name or path of a board description. MPC gets a cycle budget that fits the period on that board.
    fused : bool, optional
        Whether a multiply-add is one instruction. The default is True, except on a Cortex-M4, where two instructions
        take fewer cycles, and on a board without an FPU.
    name : str, optional
        The prefix of the generated C. The default is the model's name.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> design = lw.Design(lw.PID(motor, dt=0.01, track="speed", kp=0.1, ki=1))
    >>> [signal.name for signal in design.measurements]
    ['speed']
    """

    def __init__(
        self,
        controller: Controller,
        estimator: EKF | None = None,
        *,
        camera: Camera | None = None,
        delay: float = 0.0,
        sample_time: float | None = None,
        supervisor: Supervisor | None = None,
        standalone: Standalone | None = None,
        board: str | None = None,
        fused: bool | None = None,
        name: str | None = None,
    ) -> None:
        arguments = DesignArguments(
            controller=controller,
            estimator=estimator,
            camera=camera,
            delay=delay,
            sample_time=sample_time,
            supervisor=supervisor,
            standalone=standalone,
            board=None if board is None else find_board(board),
            fused=fused,
            name=name,
        )
        self._initialize(lower_design(arguments), _list_executing_modules())

    def _initialize(
        self, lowered: LoweredDesign, defining_modules: tuple[str, ...] = (), is_optimised: bool = True
    ) -> None:
        self.is_optimised = is_optimised
        self.arguments = lowered.arguments
        self.lowered = lowered
        # One of the modules whose top-level code constructed this design may be a design file with a tuning.
        self.defining_modules = defining_modules

    @classmethod
    def from_lowered(cls, lowered: LoweredDesign) -> "Design":
        """Internal: return the design whose lowering is `lowered`. It belongs to no design file."""
        return cls._create(cls._initialize, lowered)

    def get_content(self) -> dict[str, Any]:
        """Return what equality and the hash cover: the arguments, from which all else is derived."""
        return {"arguments": self.arguments, "is_optimised": self.is_optimised}

    def check_for_hardware(self, standalone: bool = False) -> None:
        """Raise DesignError unless the design may run on a real board and, with `standalone`, drive its pins."""
        require_fault_output(self.arguments, self.name)
        if standalone and not self.standalone:
            raise DesignError(
                f"The design {self.name!r} does not specify how its motor is wired. Give it "
                "standalone=lw.Standalone(bridge=lw.Bridge(...), encoder=lw.Encoder(...))."
            )

    def with_backend(self, backend: str) -> "Design":
        """Return this design with its MPC on another back end, "native" or "acados"."""
        if not isinstance(self.controller, MPC):
            raise DesignError(f"Only MPC has back ends, and this design's controller is {self.controller!r}.")
        return self.with_controller(self.controller.with_backend(backend))

    def with_controller(self, controller: Controller) -> "Design":
        """Return this design with another controller, validated as a new design is."""
        arguments = self.arguments
        if arguments.tuning:
            arguments = replace(arguments, controller=self.controller, fused=self.fused, tuning=None)
        integrator = get_stiff_integrator(arguments) if arguments.estimator else None
        if arguments.parent or (isinstance(controller, Controller) and controller.model.name != self.name):
            # The prefix of the C stays the same, although its default would change.
            arguments = replace(arguments, name=self.name, parent=None)
        arguments = replace(arguments, controller=controller, inherited_integrator=integrator)
        return Design._create(Design._initialize, lower_design(arguments), _list_executing_modules())

    def with_tuning(self, controller: MPC, fused: bool | None = None) -> "Design":
        """Internal: return this design with an MPC that differs only in its solver options."""
        tuning = SolverTuning(controller, self.fused if fused is None else fused)
        return Design.from_lowered(apply_solver_tuning(self.lowered, tuning))

    def without_tuning(self) -> "Design":
        """Return this design as it was specified, before a tuning was applied."""
        return Design.from_lowered(lower_design(replace(self.arguments, tuning=None))) if self.tuned else self

    def without_optimisation(self) -> "Design":
        """Internal: return this design for an unoptimised build, which compiles faster and gives the same bits."""
        return Design._create(Design._initialize, self.lowered, is_optimised=False)

    def get_default_reference(self, signal: Signal) -> float:
        """Return a standalone image's reference for `signal` until one is set.

        It is zero, or for an input the fault output, since the nominal value may be that of a running motor.
        """
        if signal in self.controller.model.parameters:
            return signal.nominal
        return dict(zip(self.inputs, self.lowered.supervision.fault_output, strict=True)).get(signal, 0.0)

    def isolate_controller(self) -> "Design":
        """Internal: return a design of the controller alone, which is given the predicted state and disturbances."""
        ride_through = self.lowered.supervision.ride_through_steps
        parent = ParentValues(name=self.name, ride_through=ride_through, has_exact_state=True)
        arguments = DesignArguments(controller=self.controller, fused=self.fused, parent=parent)
        return Design.from_lowered(lower_design(arguments))

    @property
    def name(self) -> str:
        """The prefix of the generated C."""
        return self.lowered.name

    @property
    def controller(self) -> Controller:
        """The controller as it runs: an MPC has the board's cycle budget, or the tuning's solver options."""
        return self.lowered.control_task.controller

    @property
    def estimator(self) -> EKF | None:
        """The `estimator` argument."""
        return self.arguments.estimator

    @property
    def filter(self) -> Filter | None:
        """The estimator's discretised equations and noise covariances."""
        return self.lowered.filter

    @property
    def camera(self) -> Camera | None:
        """The `camera` argument."""
        return self.arguments.camera

    @property
    def supervisor(self) -> Supervisor | None:
        """The `supervisor` argument."""
        return self.arguments.supervisor

    @property
    def standalone(self) -> Standalone | None:
        """The `standalone` argument."""
        return self.arguments.standalone

    @property
    def board(self) -> Board | None:
        """The description of the board."""
        return self.arguments.board

    @property
    def fused(self) -> bool:
        """Whether a multiply-add is one instruction."""
        return self.lowered.fused

    @property
    def tuned(self) -> bool:
        """Whether `tune` selected the solver options."""
        return self.arguments.tuning is not None

    @cached_property
    def fallback(self) -> "Design | None":
        """The supervisor's fallback controller, as a design of its own."""
        return Design.from_lowered(self.lowered.fallback.design) if self.lowered.fallback else None

    @property
    def dt(self) -> float:
        """The control period in seconds."""
        return self.controller.dt

    @property
    def delay(self) -> Delay:
        """The compensated delay, including the model's dead time."""
        return self.lowered.control_task.delay

    @property
    def preview(self) -> int:
        """The number of steps for which the controller reads the references ahead."""
        return self.controller.horizon + self.delay.nearest_steps

    @property
    def measurements(self) -> tuple[Signal, ...]:
        """The signals that a step takes, in order."""
        return self.lowered.layout.measurements

    @property
    def seen(self) -> tuple[Signal, ...]:
        """The measurements that the camera supplies."""
        return self.lowered.layout.camera_measurements

    @property
    def sensed(self) -> tuple[Signal, ...]:
        """The signals that a standalone board reads: the measurements, then a current that only the supervisor uses."""
        return self.lowered.layout.sensed

    @property
    def inputs(self) -> tuple[Signal, ...]:
        """The signals that a step returns, in order."""
        return self.lowered.layout.inputs

    @property
    def references(self) -> tuple[Signal, ...]:
        """The signals that track a reference, then the previewed parameters. Each starts at its nominal value."""
        return self.lowered.layout.references

    @property
    def parameters(self) -> tuple[Signal, ...]:
        """The parameters that can be set at run time: those that are neither estimated nor previewed."""
        return self.lowered.layout.parameters

    @property
    def tunables(self) -> tuple[Tunable, ...]:
        """Everything that can be set at run time: `parameters`, weights, bounds and gains."""
        return self.lowered.layout.tunables

    @property
    def estimates(self) -> tuple[Signal, ...]:
        """The estimated states, parameters and sensor errors. Empty without an estimator."""
        return self.lowered.layout.estimates

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The widest (low, high) of every input and every other bounded signal. An open side is infinite."""
        return self.controller.bounds

    @cached_property
    def odometers(self) -> tuple[Odometer, ...]:
        """The measurements that may grow without bound, because the design is invariant to their origin."""
        return find_odometers(self.lowered)

    @property
    def wrapped_angles(self) -> tuple[str, ...]:
        """The angles whose full turns every part of the design ignores."""
        return find_wrapped_angles(self.lowered)

    def __repr__(self) -> str:
        return f"Design({self.name!r}, {self.controller!r}, {self.estimator!r})"


def check_design(design: object) -> None:
    if not isinstance(design, Design):
        raise DesignError(f"Expected an lw.Design, got {type(design).__name__}. Wrap a controller in lw.Design(...).")


def _list_executing_modules() -> tuple[str, ...]:
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    return tuple(frame.f_globals.get("__name__", "") for frame in frames if frame.f_code.co_name == "<module>")
