"""A network as a controller that replaces its teacher, with out-of-range detection and a fallback."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import Any, Literal

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from loopwright.checks import convert_to_name_list, is_unordered, validate_finite
from loopwright.control.controller import Controller
from loopwright.control.law import Law, Symbols
from loopwright.control.tunables.bounds import parse_bounds
from loopwright.control.tunables.settings import Tunable
from loopwright.design.specification import Design
from loopwright.errors import DesignError
from loopwright.imitation.features import (
    Features,
    adjust_law_memory,
    call_law,
    compute_initial_inputs,
    format_preview_name,
    list_bound_names,
)
from loopwright.imitation.metrics import IterationMetrics
from loopwright.imitation.storage import ImitationRecord, read_imitation, write_imitation
from loopwright.nn.network import Network
from loopwright.protocol import Status
from loopwright.results.run import Run
from loopwright.signals import Variables, get_names

_DEFAULT_MARGIN = 0.05
_DEFAULT_HOLD_STEPS = 50
_FALLBACK_PREFIX = "fallback."
# The memory entry that is above zero while the network is out of range: the remaining hold time, in seconds.
_HOLD_TIMER = "network.hold_timer"
# A feature that was constant in training may still differ by this relative float32 rounding error.
_ROUNDING_TOLERANCE = 1e-5


class Imitation(Law):
    """A neural network controller that replaces a teacher, with out-of-distribution detection.

    `imitate` returns one. Construct one directly to deploy a network that was trained elsewhere.

    Parameters
    ----------
    teacher : Controller or Design
        Supplies the model, the period, the references, the memory and the input bounds.
    network : Network
        Maps the features to the teacher's inputs, in their units. Its result is clipped to the teacher's bounds.
    sees : list of str
        The names of the features, in the order of the network's inputs.
    ranges : dict, optional
        The training range (low, high) of each feature that is monitored.
    fallback : PID, LQR, Law, "auto" or None
        Controls the plant while a feature is out of range, and for `network.hold` seconds more. Its memory is reset
        each time, unless it is the teacher. "auto" is the teacher, unless that is an MPC. Without a fallback, the
        supervisor counts such steps as unusable.
    lessons : list, optional
        The metrics of each DAgger iteration: `examples`, `error`, `strayed` and `excess_cost`.

    Examples
    --------
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10, ki=30, bounds={"voltage": (-24, 24)})
    >>> network = lw.Network([lw.Layer([[10, 1]], [0])])
    >>> student = lw.Imitation(pid, network, ["speed.error", "pid.integral"], ranges={"speed.error": (-2, 2)})
    >>> student.fallback is pid
    True
    """

    def __init__(
        self,
        teacher: Controller,
        network: Network,
        sees: Sequence[str],
        *,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        fallback: Law | Literal["auto"] | None = "auto",
        lessons: Sequence[IterationMetrics] = (),
    ) -> None:
        teacher = _get_controller(teacher)
        self.teacher = teacher
        self.network = network
        self.lessons = tuple(lessons)
        if is_unordered(sees):
            raise DesignError("sees must be a list in the order of the network's inputs, not a set.")
        self.sees = tuple(convert_to_name_list(sees, "sees", DesignError))
        self.ranges = _validate_ranges(ranges)
        if fallback == "auto":
            fallback = _choose_default_fallback(teacher) if self.ranges else None
        self.fallback: Law | None = fallback
        if self.ranges:
            self.flag = _HOLD_TIMER, Status.HANDED_OVER if fallback else Status.UNTRAINED
        self._features = Features(teacher, [*self.ranges, *self.sees])
        self._check_network()
        self._check_fallback()
        super().__init__(
            teacher.model,
            dt=teacher.dt,
            step=self._compute_step,
            references=teacher.references,
            gains={tunable.name: tunable for tunable in self._list_gains()},
            memory=self._create_memory(),
            bounds={name: teacher.bounds[name] for name in get_names(teacher.model.inputs)},
            horizon=teacher.horizon,
        )
        # Only the input bounds are enforced. The others are kept so that a run reports their violation.
        self.bounds = teacher.bounds
        self.integrates = teacher.integrates
        self.model_based = teacher.model_based
        self.uncompensated = getattr(teacher, "uncompensated", ())

    @property
    def _separate_fallback(self) -> Law | None:
        """The fallback, if it needs its own gains and memory. The teacher shares the network's."""
        return None if self.fallback is self.teacher else self.fallback

    @property
    def tracking_weight(self) -> np.ndarray:
        """The teacher's weight on the tracking errors, by which a run is scored."""
        return self.teacher.tracking_weight

    def outside(self, run: Run) -> dict[str, NDArray[np.bool_]]:
        """Return a mask of the out-of-range steps, for each feature that left its training range in `run`."""
        inputs = np.column_stack([run[name] for name in get_names(self.model.inputs)])
        margin = ca.DM(run.tunables.get("network.margin", np.full(len(run), _DEFAULT_MARGIN))).T
        violations = self._compute_range_violations(ca.DM(self._features.compute_table(run, inputs).T), margin).full()
        return {name: mask for name, mask in zip(self.ranges, violations > 0, strict=False) if mask.any()}

    def with_fallback(self, fallback: Law | None) -> "Imitation":
        """Return a copy that switches to `fallback` outside its training ranges, or with None never switches."""
        return Imitation(
            self.teacher, self.network, self.sees, ranges=self.ranges, fallback=fallback, lessons=self.lessons
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an ONNX graph from the features to the inputs, for `load_imitation`. The fallback is not stored."""
        return write_imitation(path, ImitationRecord(self.network, self.sees, self.ranges, self.lessons), self.teacher)

    def adjust_memory(self, previous: Symbols, settings: Symbols, values: Symbols) -> dict[str, ca.SX]:
        """Return the teacher's and the fallback's memory after the tunables change from `previous` to `settings`."""
        adjusted = self._features.adjust_memory(previous, settings, values)
        if self._separate_fallback is None:
            return adjusted
        # The fallback has its own bounds, whatever the network's are.
        inputs = {name: values[name] for name in get_names(self.model.inputs)}
        fallback_adjusted = adjust_law_memory(
            self._separate_fallback,
            _select_fallback_symbols(previous),
            _select_fallback_symbols(settings),
            inputs | _select_fallback_symbols(values),
        )
        return adjusted | {_FALLBACK_PREFIX + name: value for name, value in fallback_adjusted.items()}

    def __repr__(self) -> str:
        fallback = f", fallback={self.fallback!r}" if self.fallback else ""
        return f"Imitation({self.network!r} of {self.teacher!r}{fallback})"

    def _check_network(self) -> None:
        input_count = len(self.teacher.model.inputs)
        sizes = self.network.sizes if isinstance(self.network, Network) else (0,)
        if (sizes[0], sizes[-1]) != (len(self.sees), input_count):
            raise DesignError(
                f"network must be an lw.Network from the {len(self.sees)} features in sees to the teacher's "
                f"{input_count} input(s), got {self.network!r:.80}."
            )

    def _check_fallback(self) -> None:
        fallback = self.fallback
        if fallback is None:
            return
        if not isinstance(fallback, Law) or fallback.horizon > self.teacher.horizon:
            raise DesignError(
                f"fallback must be an lw.PID, LQR or Law whose horizon is at most the teacher's, got "
                f"{fallback!r:.80}. For an MPC, use lw.Supervisor(envelope=..., fallback=...)."
            )
        if fallback.learners and fallback is not self.teacher:
            raise DesignError(
                "fallback must not be an adaptive law, which cannot adapt inside a network's step. Use "
                "lw.Supervisor(envelope=..., fallback=...)."
            )
        input_names = get_names(self.teacher.model.inputs)
        fallback_input_names = get_names(fallback.model.inputs)
        if input_names != fallback_input_names or not isclose(fallback.dt, self.teacher.dt):
            raise DesignError(
                f"fallback computes {fallback_input_names} every {fallback.dt:g} s, but the network computes "
                f"{input_names} every {self.teacher.dt:g} s. They must have the same inputs and dt."
            )
        if not self.ranges:
            raise DesignError("fallback is used outside the training ranges, but there are none. Give ranges.")

    def _list_gains(self) -> list[Tunable]:
        declared_names = {*self.teacher.model.signals, *list_bound_names(self.teacher)}
        free_names = get_names(self._features.settings)
        gains = [
            replace(tunable, below=tunable.below if tunable.below in free_names else "")
            for tunable in self._features.settings
            if tunable.name not in declared_names
        ]
        gains.append(Tunable("network.gain", "", 1.0))
        gains.append(Tunable("network.margin", "", _DEFAULT_MARGIN, least=0))
        if self.fallback:
            gains.append(Tunable("network.hold", "s", _DEFAULT_HOLD_STEPS * self.teacher.dt, least=0))
        for tunable in self._separate_fallback.settings.tunables if self._separate_fallback else ():
            if tunable.name not in declared_names:
                upper_name = tunable.below and _FALLBACK_PREFIX + tunable.below
                gains.append(replace(tunable, name=_FALLBACK_PREFIX + tunable.name, below=upper_name))
        return gains

    def _create_memory(self) -> dict[str, float]:
        memory = self._features.memory | {_HOLD_TIMER: 0.0}
        for name, value in zip(get_names(self.teacher.model.inputs), compute_initial_inputs(self.teacher), strict=True):
            if name in self._features.last_inputs:
                memory[f"{name}.last"] = value
        if self._separate_fallback:
            memory |= {_FALLBACK_PREFIX + name: value for name, value in self._separate_fallback.memory.items()}
        return memory

    def _compute_step(self, v: Variables, reference: Variables) -> dict[str, Any]:
        features = self._features
        input_names = get_names(self.model.inputs)
        arguments = ca.vertcat(
            v[get_names(self.teacher.observed)],
            reference[[name for row in features.previews for name in row]],
            v[[*get_names(features.settings), *(f"{name}.last" for name in features.last_inputs)]],
        )
        next_memory, values, fallback_inputs = features.function(v[list(features.memory)], arguments)
        nominal = self.model.operating_point[1]
        network_inputs = values[[features.names.index(name) for name in self.sees]]
        command = nominal + v["network.gain"] * (self.network(network_inputs) - nominal)

        is_outside = ca.mmax(ca.vertcat(0, self._compute_range_violations(values, v["network.margin"]))) > 0
        hold_time = v["network.hold"] if self.fallback else 0
        timer = ca.if_else(is_outside, hold_time + self.dt / 2, ca.fmax(v[_HOLD_TIMER] - self.dt, 0))
        result = dict(zip(features.memory, ca.vertsplit(next_memory), strict=False)) | {_HOLD_TIMER: timer}
        if self._separate_fallback:
            fallback_inputs, fallback_memory = self._call_fallback(self._separate_fallback, v, reference, timer > 0)
            result |= fallback_memory
        if self.fallback:
            low, high = np.array([self.fallback.bounds[name] for name in input_names]).T
            command = ca.if_else(timer > 0, _clip_keeping_nan(fallback_inputs, low, high), command)
        result |= dict(zip(input_names, ca.vertsplit(command), strict=True))
        for name in features.last_inputs:
            result[f"{name}.last"] = _clip_keeping_nan(result[name], v[f"{name}.low"], v[f"{name}.high"])
        return result

    def _call_fallback(
        self, law: Law, v: Variables, reference: Variables, is_active: ca.SX
    ) -> tuple[ca.SX, dict[str, ca.SX]]:
        """Return the fallback's inputs and next memory. A reference that only it has stays at its nominal value."""
        reference_names = get_names(self.references)
        input_count = len(law.model.inputs)
        references = [
            reference[format_preview_name(signal.name, step)] if signal.name in reference_names else signal.nominal
            for step in range(law.horizon + 1)
            for signal in law.references
        ]
        symbols = {name: v[name] for name in get_names(self.model.parameters)}
        for name in get_names(self.settings.tunables):
            if name.startswith(_FALLBACK_PREFIX):
                symbols[name.removeprefix(_FALLBACK_PREFIX)] = v[name]
        settings = [symbols.get(tunable.name, tunable.nominal) for tunable in law.settings.tunables]
        memory_names = [_FALLBACK_PREFIX + name for name in law.memory]
        result = call_law(law, [v[get_names(law.observed)]], references, settings, [v[memory_names]])
        entries = zip(memory_names, result[input_count:], law.memory.values(), strict=True)
        next_memory = {name: ca.if_else(is_active, value, initial) for name, value, initial in entries}
        return ca.vertcat(*result[:input_count]), next_memory

    def _compute_range_violations(self, values: Any, margin: Any) -> Any:
        """Return how far each feature is outside its range. `values` and `margin` have a column for each step."""
        low, high = np.reshape(list(self.ranges.values()), (-1, 2)).T
        centre = ca.DM((low + high) / 2)
        radius = ca.DM(high - low) @ (0.5 + margin) + _ROUNDING_TOLERANCE * ca.fabs(centre)
        return ca.fabs(values[: len(low), :] - centre) - radius


def load_imitation(path: str | os.PathLike[str], teacher: Design | Controller) -> Imitation:
    """Read an imitating network that `Imitation.save` wrote.

    Parameters
    ----------
    path : str or Path
        The ONNX file.
    teacher : Design or Controller
        Supplies the model, the bounds and the memory's update. Its inputs, period, horizon, gains and weights must be
        those that the network was trained on.

    Returns
    -------
    Imitation
        The controller, with the default fallback.

    Examples
    --------
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10)
    >>> path = lw.Imitation(pid, lw.Network([lw.Layer([[10]], [0])]), ["speed.error"]).save("speed.onnx")
    >>> lw.load_imitation(path, pid).sees
    ('speed.error',)
    """
    controller = _get_controller(teacher)
    record = read_imitation(path, controller)
    return Imitation(controller, record.network, record.feature_names, ranges=record.ranges, lessons=record.iterations)


def _select_fallback_symbols(symbols: Symbols) -> dict[str, ca.SX]:
    prefix = _FALLBACK_PREFIX
    return {name.removeprefix(prefix): symbol for name, symbol in symbols.items() if name.startswith(prefix)}


def _get_controller(teacher: Design | Controller) -> Controller:
    controller = teacher.controller if isinstance(teacher, Design) else teacher
    if not isinstance(controller, Controller):
        raise DesignError(f"teacher must be an lw.Design or its controller, got {type(teacher).__name__}.")
    return controller


def _choose_default_fallback(teacher: Controller) -> Law | None:
    """An MPC or a network would cost the time that imitation saves, and an MPC's LQR ignores its constraints."""
    if isinstance(teacher, Imitation):
        return teacher.fallback
    return teacher if isinstance(teacher, Law) else None


def _validate_ranges(ranges: Any) -> dict[str, tuple[float, float]]:
    result = {}
    for name, bound in parse_bounds(ranges, "ranges", list(ranges) if isinstance(ranges, Mapping) else []).items():
        low, high = bound.widest_range
        label = f"ranges[{name!r}]"
        result[name] = (
            validate_finite(low, f"{label}[0]", DesignError),
            validate_finite(high, f"{label}[1]", DesignError),
        )
    return result


def _clip_keeping_nan(value: Any, low: Any, high: Any) -> Any:
    """fmin and fmax would turn NaN into a bound, and so a failure into a saturated input."""
    return ca.if_else(value < low, low, ca.if_else(value > high, high, value))
