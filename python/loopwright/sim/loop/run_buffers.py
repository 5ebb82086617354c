"""The arrays that a loop fills, and their conversion to a Run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loopwright.control.controller import Controller
from loopwright.control.mpc.specification import MPC
from loopwright.control.tunables.bounds import Soft
from loopwright.design.specification import Design
from loopwright.hil import Counts, StepResult, Target
from loopwright.model import Model
from loopwright.results.run import Run
from loopwright.results.setup import Setup, list_injected_faults
from loopwright.signals import Array, Signal, get_names
from loopwright.sim.loop.command_schedule import CommandSchedule, list_previewed_parameters
from loopwright.sim.loop.real_time import RealTimeStepper
from loopwright.sim.rig.base import Rig


class RunBuffers:
    def __init__(self, design: Design, rig: Rig, commands: CommandSchedule) -> None:
        self._design = design
        self._rig = rig
        self._commands = commands
        self._step_count = len(rig.inputs)
        self._estimates = np.empty((self._step_count, len(design.estimates)))
        # The columns are status, iterations, ticks, mode and fault.
        self._integers = np.empty((self._step_count, 5), dtype=np.int64)
        self._weights = _list_weights(design.controller)
        self._fault_signal: str | None = None

    def set_target(self, target: Target, stepper: RealTimeStepper | None) -> None:
        self._target_name = target.name
        self._clock = target.clock
        self._stepper = stepper
        self._image = target.image if target.image and target.image.board.is_chip else None
        board = self._design.board
        self._period_cycles = round(self._design.dt * board.core_hz) if board and board.name == target.board else None

    def store_result(self, step: int, result: StepResult) -> None:
        self._estimates[step] = result.estimate
        self._integers[step] = (result.status, result.iterations, result.ticks, result.mode, result.fault)

    def query_fault_signal(self, target: Target) -> None:
        """Read the signal that caused the first fault from the target, once."""
        if self._fault_signal is None:
            self._fault_signal = target.state().signal or ""

    def create_run(self, start: int, end: int, stopped: str = "") -> Run:
        run = self.create_view().select_steps(start, end)
        setup = replace(run.setup, reference_previews=self._commands.list_previews(end))
        estimates = run.estimates | _compute_missing_outputs(self._design.controller.model, run)
        return replace(run, setup=setup, stopped=stopped, estimates=estimates)

    def create_view(self, has_all_tunables: bool = False) -> Run:
        """Return a view of all rows, including those that are not filled yet."""
        design = self._design
        rig = self._rig
        image = self._image

        def split_columns(signals: Sequence[Signal], table: Array) -> dict[str, Array]:
            return dict(zip(get_names(signals), table[: self._step_count].T, strict=True))

        tunables = self._commands.tunables
        if has_all_tunables:
            defaults = {tunable.name: np.broadcast_to(tunable.nominal, self._step_count) for tunable in design.tunables}
            tunables = defaults | tunables
        applied = split_columns(rig.plant_inputs, rig.applied)
        status, iterations, ticks, mode, fault = self._integers.T
        return Run(
            setup=self._create_setup(),
            target=self._target_name,
            clock=self._clock,
            dt=design.dt,
            flash_bytes=image.flash_bytes if image else None,
            ram_bytes=image.ram_bytes if image else None,
            stopped="",
            signals=split_columns(rig.plant_signals, rig.signals),
            inputs=split_columns(rig.plant_inputs, rig.inputs),
            applied={name: applied[name] for name in rig.imperfect_inputs},
            parameters=split_columns(rig.plant_parameters, rig.parameters),
            references=split_columns(design.references, self._commands.references),
            measurements=split_columns(design.measurements, rig.measurements),
            estimates=split_columns(design.estimates, self._estimates),
            tunables=tunables,
            timing=self._stepper.timing if self._stepper else {},
            status=status,
            iterations=iterations,
            ticks=ticks,
            mode=mode,
            fault=fault,
        )

    def _create_setup(self) -> Setup:
        design = self._design
        rig = self._rig
        image = self._image
        commands = self._commands
        model = design.controller.model
        design_signals = (*design.tunables, *design.estimates, *model.signals.values(), *design.measurements)
        signals = (*design_signals, *rig.plant_signals, *rig.plant_inputs, *rig.plant_parameters)
        sensor_faults = tuple((step, "sensor") for step in rig.failure_steps)
        rotation_names = (*model.rotations.angles, *model.rotations.components)
        return Setup(
            design=design.name,
            controller=type(design.controller).__name__,
            backend=design.controller.backend,
            plant=rig.plant_name,
            units={signal.name: signal.unit for signal in signals if signal.unit},
            bounds=design.bounds,
            soft_bounds=_list_soft_bounds(design.controller),
            training_ranges=_get_training_ranges(model),
            commanded=tuple(commands.commanded_names),
            tuned=tuple(commands.tuned_names),
            previewed=tuple(list_previewed_parameters(design)),
            rotations=model.rotations,
            rotation_nominals={name: model.signals[name].nominal for name in rotation_names},
            weights=self._weights,
            preview=commands.preview_count,
            reference_previews=(),
            events=tuple(commands.events),
            replayed=rig.is_replay,
            fault_signal=self._fault_signal or "",
            link_counts=_convert_link_counts(self._stepper.board.counts) if self._stepper else {},
            flash_capacity=image.board.flash_bytes if image else None,
            ram_capacity=image.board.ram_bytes if image else None,
            expect=dict(rig.expect),
            injected_faults=list_injected_faults(commands.events) + sensor_faults,
            period_cycles=self._period_cycles,
        )


def _convert_link_counts(counts: Counts) -> dict[str, int]:
    """The keys are those of `run.real_time`, and of a saved run."""
    return {
        "frames_sent": counts.frames_sent,
        "frames_lost": counts.frames_lost,
        "starved_steps": counts.starved_steps,
        "overruns": counts.overruns,
        "overflows": counts.overflows,
        "reports": counts.reports,
        "reports_lost": counts.reports_lost,
    }


def _compute_missing_outputs(model: Model, run: Run) -> dict[str, Array]:
    """Evaluate, with the controller's model, the tracked or bounded outputs that the plant does not have."""
    required_names = {*run.references, *run.setup.bounds} - {*run.signals, *run.parameters}
    missing_names = [name for name in get_names(model.outputs) if name in required_names]
    arrays = run.references | run.tunables | run.estimates | run.signals | run.inputs
    if not missing_names or not all(name in arrays for name in get_names(model.states)):
        return {}
    arguments = []
    for group in (model.states, model.inputs, model.parameters):
        arguments.append(np.array([arrays[name] for name in get_names(group)]).reshape(len(group), len(run)))
    return dict(zip(missing_names, model.select(missing_names)(*arguments).full(), strict=True))


def _get_training_ranges(model: Model) -> dict[str, tuple[float, float]]:
    """Omit the states on which the dynamics do not depend, such as a free position: any value of them is valid."""
    if not model.covered:
        return {}
    used_indices = set(model.dynamics.jac_sparsity(0, 0).get_col())
    unused_names = [signal.name for index, signal in enumerate(model.states) if index not in used_indices]
    return {name: interval for name, interval in model.covered.items() if name not in unused_names}


def _list_soft_bounds(controller: Controller) -> tuple[str, ...]:
    # An imitating network has the bounds of its teacher.
    source = getattr(controller, "teacher", controller)
    bounds = source.formulation.bounds if isinstance(source, MPC) else None
    return tuple(name for name, bound in (bounds or {}).items() if isinstance(bound, Soft))


def _list_weights(controller: Controller) -> tuple[tuple[str, str, float], ...]:
    matrix = controller.tracking_weight
    reference_names = get_names(controller.references)
    return tuple(
        (reference_names[row], reference_names[column], float(matrix[row, column]))
        for row, column in np.argwhere(matrix)
    )
