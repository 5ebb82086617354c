"""The options that say how an MPC is solved, as opposed to what it minimises."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.checks import validate_finite, validate_integer
from loopwright.errors import DesignError, suggest_name
from loopwright.expressions.affine import is_affine_function
from loopwright.model import Integrator, Model

BACKENDS = ("native", "acados")
MAX_ITERATIONS = 10_000
# Beyond this many QP iterations, a new linearisation reduces the cost more. A linear model has only one linearisation.
_DEFAULT_QP_ITERATIONS = 8
_DEFAULT_LINEAR_QP_ITERATIONS = 60


@dataclass(frozen=True)
class SolverOptions:
    """The solver keywords of `MPC`, validated. Except for `trust`, None means that the value is derived."""

    integrator: Integrator | None = None
    grid: Sequence[int] | None = None
    backend: str = "native"
    linearisations: int = 20
    iterations: int | None = None
    tolerance: float = 1e-3
    trust: float | None = 0.1
    budget: float | None = None

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise DesignError(f"There is no back end {self.backend!r}. {suggest_name(self.backend, BACKENDS)}")
        if self.grid is not None:
            if not isinstance(self.grid, list | tuple):
                raise DesignError(f"grid must list the stage lengths in steps, such as [1, 3, 4], got {self.grid!r}.")
            object.__setattr__(
                self, "grid", tuple(validate_integer(length, "Each length in grid") for length in self.grid)
            )
        validate_integer(self.linearisations, "linearisations", MAX_ITERATIONS)
        if self.iterations is not None:
            validate_integer(self.iterations, "iterations", MAX_ITERATIONS)
        if not 0 <= validate_finite(self.tolerance, "tolerance", DesignError) < 1:
            raise DesignError(f"tolerance must be a fraction of the cost, from 0 to below 1, got {self.tolerance!r}.")
        if self.trust is not None and validate_finite(self.trust, "trust", DesignError) <= 0:
            raise DesignError(
                f"trust must be greater than 0, or None to disable step length control, got {self.trust!r}."
            )
        if self.budget is not None and validate_finite(self.budget, "budget", DesignError) <= 0:
            raise DesignError(f"budget must be a number of cycles greater than 0, got {self.budget!r}.")
        if self.budget is not None and self.backend != "native":
            raise DesignError(f"The {self.backend} back end cannot keep to a budget. Omit budget, or use native.")

    def get_grid(self, horizon: int) -> tuple[int, ...]:
        """Return the length of each stage in steps. Raises DesignError if the stages do not fit in `horizon`."""
        if self.grid is None:
            return (1,) * horizon
        if not 0 < sum(self.grid) <= horizon:
            raise DesignError(f"grid covers {sum(self.grid)} steps. It must cover from 1 to the horizon of {horizon}.")
        return tuple(self.grid)

    def get_max_qp_iterations(self, model: Model) -> int:
        """Return `iterations`, or its default for `model`."""
        if self.iterations is not None:
            return int(self.iterations)
        return _DEFAULT_LINEAR_QP_ITERATIONS if is_affine_function(model.dynamics, 2) else _DEFAULT_QP_ITERATIONS
