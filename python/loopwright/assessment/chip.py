"""The cost of a model on a Cortex-M4F, estimated without compiling."""

from loopwright.boards import find_board
from loopwright.codegen import generate
from loopwright.control.mpc.specification import MPC
from loopwright.design.specification import Design
from loopwright.errors import LoopwrightError
from loopwright.estimation.ekf import EKF
from loopwright.identification import LearnedModel
from loopwright.signals import get_names

BOARD = "stm32f405"
HORIZON = 10


def describe_chip_cost(model: LearnedModel) -> dict[str, str]:
    """Return rows of text on the fastest solve of an MPC, with an EKF, that tracks the logged outputs."""
    rows = {"states": str(len(model.states)), "trained numbers": f"{model.weights:,} ({4 * model.weights:,} bytes)"}
    ranges = {name: high - low for name, (low, high) in model.covered.items()}
    try:
        controller = MPC(
            model,
            dt=model.dt or model.metadata.training_step,
            horizon=HORIZON,
            weights={name: 1 / width**2 for name, width in ranges.items()},
            bounds={name: model.covered[name] for name in get_names(model.inputs)},
        )
        estimator = EKF(model, measured={name: 0.01 * ranges[name] for name in get_names(model.measured)})
        cycles = generate(Design(controller, estimator, fused=False)).cycles
    except LoopwrightError as error:
        return rows | {"MPC": f"refused: {error}"}
    assert cycles is not None
    seconds = cycles.min_cycles / find_board(BOARD).core_hz
    load = f"{seconds / controller.dt:.1%} of a step of {controller.dt:.3g} s"
    label = f"MPC of horizon {HORIZON} with an EKF, one iteration"
    return rows | {
        label: f"{cycles.min_cycles:,.0f} cycles, {1e3 * seconds:.3g} ms on an STM32F405 (estimated), {load}"
    }
