"""Error-controlled integration in float64, on the PC: the ground truth of simulations and plans."""

from loopwright.model.ode.solver import IntegrationError, OdeSolver, integrate_trajectory

__all__ = ["IntegrationError", "OdeSolver", "integrate_trajectory"]
