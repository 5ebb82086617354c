"""Model predictive control, specified once for both back ends."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from loopwright.analysis import operating_point
from loopwright.checks import copy_arguments, validate_integer
from loopwright.control.controller import MAX_HORIZON, Controller
from loopwright.control.mpc.formulation import Formulation
from loopwright.control.mpc.lowering import Lowering
from loopwright.control.mpc.options import SolverOptions
from loopwright.control.tunables.settings import ByStage, Tunable
from loopwright.control.tunables.weights import Weights
from loopwright.errors import DesignError
from loopwright.model import Integrator, Model
from loopwright.signals import get_names

MAX_STATES = 100
MAX_INPUTS = 32
NO_BUDGET = 1e30


class _DefaultBudget(float):
    """A `budget` that was derived from a board, and so is not recorded in the options."""


class MPC(Controller):
    """Model predictive control (MPC): each period, minimise a cost over a horizon and apply the first input.

    Signals are identified by name, and a rate is an input's change per step. Any weight, price or side of a bound
    may be an `lw.ByStage`.

    Parameters
    ----------
    model : Model
        The prediction model.
    dt : float, optional
        The control period in seconds. Defaults to that of a discrete model.
    horizon : int
        The prediction horizon in control periods.
    weights : dict, optional
        Quadratic weights on the tracking errors of states, inputs and outputs, as ``{"speed": 100}`` or
        ``{("x", "y"): matrix}``.
    terminal_weights : dict or "riccati", optional
        The weights at the last stage, or the infinite-horizon LQR cost at the operating point.
    rate_weights : dict, optional
        Quadratic weights on the inputs' rates.
    prices : dict, optional
        Linear cost coefficients, per unit of a signal per stage.
    fuel : dict, optional
        L1 cost coefficients, per unit of an input's absolute value per stage.
    bounds, rate_bounds : dict, optional
        ``(low, high)`` or `lw.Soft` for a signal or an input's rate, in its own unit. None leaves a side open.
    terminal_state : dict or list of str, optional
        Terminal equality constraints, as ``{name: value}``, or the names that must end at their references.
    exclusive : list of (str, str), optional
        Complementarity constraints: pairs of inputs of which at most one is non-zero.
    control_horizon : int, optional
        The number of steps after which the inputs stay constant.
    preview : list of str, optional
        The parameters whose future values are known, and are supplied like references.
    integrator : Integrator, optional
        The method that integrates one stage. By default it is chosen from the model's time constants.
    grid : list of int, optional
        The length of each stage in control periods (move blocking). By default each is 1.
    backend : {"native", "acados"}
        The solver.
    linearisations : int
        The maximum number of SQP iterations in a step.
    iterations : int, optional
        The maximum number of QP iterations in an SQP iteration: by default 8, or 60 for a linear model.
    tolerance : float
        A step ends once the predicted cost reduction is below this fraction of the cost.
    trust : float or None
        The SQP step is shortened until the linearisation error is at most this fraction of the cost. None disables
        step length control.
    budget : float, optional
        The maximum estimated Cortex-M4F cycles in a step. By default it follows from the design's board, if any.

    Attributes
    ----------
    formulation : Formulation
        The costs and constraints as specified.
    options : SolverOptions
        The solver options as specified. The attributes `integrator`, `grid`, `iterations` and `budget` have the
        values in effect.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> mpc = lw.MPC(motor, dt=0.01, horizon=20, weights={"speed": 100, "voltage": 1e-3}, bounds={"voltage": (-24, 24)})
    >>> mpc.replace(grid=[1, 4, 15]).grid
    (1, 4, 15)
    """

    def __init__(
        self,
        model: Model,
        *,
        dt: float | None = None,
        horizon: int,
        weights: Weights | None = None,
        terminal_weights: Weights | str | None = None,
        rate_weights: Weights | None = None,
        prices: Mapping[str, float | ByStage] | None = None,
        fuel: Mapping[str, float] | None = None,
        bounds: Mapping[str, Any] | None = None,
        rate_bounds: Mapping[str, Any] | None = None,
        terminal_state: Mapping[str, float] | Sequence[str] = (),
        exclusive: Sequence[tuple[str, str]] = (),
        control_horizon: int | None = None,
        preview: Sequence[str] = (),
        integrator: Integrator | None = None,
        grid: Sequence[int] | None = None,
        backend: str = "native",
        linearisations: int = 20,
        iterations: int | None = None,
        tolerance: float = 1e-3,
        trust: float | None = 0.1,
        budget: float | None = None,
    ) -> None:
        super().__init__(model, dt)
        if len(model.states) > MAX_STATES or len(model.inputs) > MAX_INPUTS:
            raise DesignError(
                f"Model {model.name!r} has {len(model.states)} states and {len(model.inputs)} inputs; "
                f"MPC takes at most {MAX_STATES} and {MAX_INPUTS}. Reduce the model."
            )
        self._specified_dt = dt
        self.horizon = validate_integer(horizon, "horizon", MAX_HORIZON)
        self.formulation = Formulation(
            weights=weights,
            terminal_weights=terminal_weights,
            rate_weights=rate_weights,
            prices=prices,
            fuel=fuel,
            bounds=bounds,
            rate_bounds=rate_bounds,
            terminal_state=terminal_state,
            exclusive=exclusive,
            control_horizon=control_horizon,
            preview=preview,
        )
        self.options = SolverOptions(
            integrator=integrator,
            grid=copy_arguments({"grid": grid})["grid"],
            backend=backend,
            linearisations=linearisations,
            iterations=iterations,
            tolerance=tolerance,
            trust=trust,
            budget=None if isinstance(budget, _DefaultBudget) else budget,
        )
        self.backend = backend
        self.grid = self.options.get_grid(self.horizon)
        self.iterations = self.options.get_max_qp_iterations(model)
        self.budget = NO_BUDGET if budget is None else float(budget)
        # A specified integrator need only be stable over one period: distant stages may be inaccurate.
        stable_duration = self.dt * (1 if integrator else max(self.grid))
        self.integrator = operating_point.choose_integrator(model, stable_duration, integrator)
        operating_point.check_finite(model, model.observe, get_names(model.outputs), "output")

        lowering = Lowering(model, self.dt, self.horizon, self.grid, self.integrator, self.formulation)
        # The upper limits keep a step within the cycle bound that the build reports.
        lowering.settings.add(Tunable("solver.iterations", "", self.iterations, 1, self.iterations))
        lowering.settings.add(Tunable("solver.tolerance", "", float(tolerance), 0, 1))
        lowering.settings.add(Tunable("solver.trust", "", float(trust) if trust else 0, 0, math.inf if trust else 0))
        lowering.settings.add(Tunable("solver.budget", "cycles", self.budget, 0, self.budget))
        self.ocp = lowering.build_ocp()
        self.settings = lowering.settings
        self.observed = model.states
        self.references = lowering.references
        self.input_bounds = lowering.inputs.bounds
        self.bounds = lowering.widest_bounds

    @cached_property
    def tracking_weight(self) -> np.ndarray:
        """The weight matrix on the errors from `references` at the first stage."""
        reference_count = len(self.references)
        weight = self.ocp.create_function(self.ocp.stage.weight)(0, 0, self.ocp.get_default_data(0)).full()
        weight.flags.writeable = False
        return weight[:reference_count, :reference_count]

    def get_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that construct this controller."""
        arguments = {"model": self.model, "dt": self._specified_dt, "horizon": self.horizon}
        return arguments | vars(self.formulation) | vars(self.options)

    def replace(self, **changes: Any) -> "MPC":
        """Return a new controller with the arguments in `changes` replaced."""
        return MPC(**self.get_arguments() | changes)

    def with_backend(self, backend: str) -> "MPC":
        """Return this controller on `backend`. Only the native back end keeps the `budget`."""
        return self.replace(backend=backend, budget=self.options.budget if backend == "native" else None)

    def with_default_budget(self, cycles: float | None) -> "MPC":
        """Return this controller with a budget of `cycles`, or with none, unless its options specify one.

        The result has the same `options`, so `replace` discards the default.
        """
        if self.backend != "native" or self.options.budget is not None or self.budget == (cycles or NO_BUDGET):
            return self
        return self.replace(budget=None if cycles is None else _DefaultBudget(cycles))

    def __repr__(self) -> str:
        tracked = f"; tracks {', '.join(get_names(self.references))}" if self.references else ""
        return f"MPC({self.model.name!r}, dt={self.dt:g}, horizon={self.horizon}, {self.backend}{tracked})"
