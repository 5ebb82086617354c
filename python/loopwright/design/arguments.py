"""The arguments of a Design, as the user specified them. Nothing here is derived."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from loopwright.boards import Board
from loopwright.control.controller import Controller
from loopwright.design.standalone import Standalone
from loopwright.design.supervisor import Supervisor
from loopwright.errors import DesignError
from loopwright.estimation.camera import Camera
from loopwright.estimation.ekf import EKF
from loopwright.model import Integrator

C_PREFIX_PATTERN = re.compile(r"(?!lw(_|$))[a-z][a-z0-9_]{0,39}")


@dataclass(frozen=True)
class SolverTuning:
    """What `tune` selected: the design's MPC with other solver options, and whether multiply-adds are fused."""

    controller: Controller
    fused: bool


@dataclass(frozen=True, kw_only=True)
class ParentValues:
    """What a design that is part of another, such as a fallback, takes from that parent. None keeps the default.

    `camera` only sets the filter's sample times. With `has_exact_state`, the parent supplies the state after the
    delay, and the disturbances.
    """

    name: str
    ride_through: int
    fault_output: tuple[float, ...] | None = None
    sample_steps: Mapping[str, int] | None = None
    camera: Camera | None = None
    has_exact_state: bool = False


@dataclass(frozen=True, kw_only=True)
class DesignArguments:
    """The arguments of `Design`, with their types validated. `lower_design` validates how they fit together.

    `inherited_integrator` is the stiff integrator of an MPC that `controller` replaced, which the EKF still needs.
    """

    controller: Controller
    estimator: EKF | None = None
    camera: Camera | None = None
    delay: float = 0.0
    sample_time: float | None = None
    supervisor: Supervisor | None = None
    standalone: Standalone | None = None
    board: Board | None = None
    fused: bool | None = None
    name: str | None = None
    tuning: SolverTuning | None = None
    parent: ParentValues | None = None
    inherited_integrator: Integrator | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.controller, Controller):
            raise DesignError(f"controller must be an lw.MPC, LQR, PID or Law, got {type(self.controller).__name__}.")
        part_types = {"estimator": EKF, "camera": Camera, "supervisor": Supervisor, "standalone": Standalone}
        for parameter_name, part_type in part_types.items():
            part = getattr(self, parameter_name)
            if part is not None and not isinstance(part, part_type):
                raise DesignError(
                    f"{parameter_name} must be an lw.{part_type.__name__} or None, got {type(part).__name__}."
                )
        if self.name is not None and not (isinstance(self.name, str) and C_PREFIX_PATTERN.fullmatch(self.name)):
            raise DesignError(
                "name prefixes C symbols and files, so it must have up to 40 lower-case letters, digits and "
                f"underscores, and start with a letter but not with lw_, got {self.name!r}."
            )
        if self.board and not self.board.is_chip:
            raise DesignError(f"board must be a microcontroller board such as 'stm32f405', got {self.board.name!r}.")
