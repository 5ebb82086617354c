"""A control law as one step function, from signals, references and its memory to inputs and its next memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import casadi as ca

from loopwright.checks import convert_to_name_list, validate_finite, validate_integer
from loopwright.control.controller import MAX_HORIZON, Controller
from loopwright.control.rbf import RBF
from loopwright.control.tunables.bounds import OPEN, declare_input_bounds, parse_bounds
from loopwright.control.tunables.settings import Settings, Tunable
from loopwright.errors import DesignError, suggest_name
from loopwright.expressions.rewriting import rewrite_exponentials
from loopwright.immutable import FrozenDict
from loopwright.model import Model
from loopwright.model.equations import convert_to_vector, evaluate_equations
from loopwright.primitives.recovery import convert_to_scalar_graph
from loopwright.protocol import Status
from loopwright.signals import Signal, Variables, get_names, stack_column

# The memory whose names start with this is for bookkeeping, and is no default feature of an imitation.
RESERVED_PREFIX = "law."
# Entries of the memory to which the firmware adds 1 for each period without a step. A step resets them to 1.
ELAPSED_STEPS = "law.elapsed_steps"
HELD_STEPS = "law.held_steps"
_COUNTERS = (ELAPSED_STEPS, HELD_STEPS)
Symbols = Mapping[str, ca.SX]
Step = Callable[[Variables, Variables], Any]


class Law(Controller):
    """A control law given by its step function: the base of PID, LQR and every controller that does not iterate.

    A period without a sample has no step. v["law.elapsed_steps"] is the number of periods since the last step, for
    derivatives. v["law.held_steps"], for integrals, is the same, but 1 if the last input was replaced in between.

    Parameters
    ----------
    model : Model
        Names the signals. Its equations are not used.
    dt : float, optional
        The control period in seconds. The default is that of a discrete model.
    step : callable
        `step(v, reference)` returns {name: expression} for every input and every entry of `memory`. `v` has the
        model's states, outputs and parameters, the gains, the memory, and each input's bounds as v["voltage.low"] and
        v["voltage.high"]. `reference` has the references, with angles and quaternions nearest to the state.
    references : sequence of str or Signal, optional
        The signals that have a reference. One that is no signal of the model is given as a Signal.
    gains : mapping of str to float, optional
        The initial values of the gains, which are tunable at run time.
    memory : mapping of str to float, optional
        The initial values of the controller's state.
    bounds : mapping of str to (low, high), optional
        The range to which each input is clipped. None leaves a side open.
    horizon : int, default 0
        The steps of reference preview: reference["speed[3]"] is the reference three steps ahead.
    learners : mapping of str to RBF, optional
        Internal: layers that learn online. Each has its outputs in `v`, and `step` returns its `WeightUpdate` under
        the same name. Its features may depend on the outputs of those before it.

    Examples
    --------
    >>> law = lw.Law(
    ...     lw.plants.dc_motor(),
    ...     dt=0.01,
    ...     step=lambda v, reference: {"voltage": v.kp * (reference.speed - v.speed)},
    ...     references=["speed"],
    ...     gains={"kp": 8},
    ... )
    """

    model_based = False
    # Whether an output's reference is wrapped to the measured output, which makes that output a measurement.
    aligns_output_references = True
    # An entry of the memory, and the status that a step has while that is above zero.
    flag: tuple[str, Status] | None = None
    # Entries of the memory that can look like sums, but do not accumulate, so that they need no compensation.
    uncompensated: tuple[str, ...] = ()
    # The (low, high) within which each of these signals keeps its origin, even if it is an odometer.
    absolute_ranges: Mapping[str, tuple[float, ...]] = FrozenDict()

    def __init__(
        self,
        model: Model,
        *,
        dt: float | None = None,
        step: Step,
        references: Sequence[str | Signal] = (),
        gains: Mapping[str, float | Tunable] | None = None,
        memory: Mapping[str, float] | None = None,
        bounds: Mapping[str, Any] | None = None,
        horizon: int = 0,
        learners: Mapping[str, RBF] | None = None,
    ) -> None:
        super().__init__(model, dt)
        self.horizon = validate_integer(horizon, "horizon", MAX_HORIZON) if horizon else 0
        self.references = _parse_references(references, model)
        for parameter_name, values in (("gains", gains), ("memory", memory)):
            if not isinstance(values or {}, Mapping):
                raise DesignError(
                    f'{parameter_name} must give initial values by name, as {{"name": 0.0}}, got {values!r:.80}.'
                )
        input_names = get_names(model.inputs)
        input_bounds = parse_bounds(bounds, "bounds", input_names)
        for name, bound in input_bounds.items():
            if bound.soft or len(bound.low) > 1:
                raise DesignError(f"Only MPC has soft bounds and stages. Give {name!r} a plain (low, high).")
        self.settings = Settings(model)
        self.input_bounds = declare_input_bounds(self.settings, model.inputs, input_bounds, input_bounds)
        self.bounds = {name: input_bounds.get(name, OPEN).widest_range for name in input_names}
        self.memory = {
            name: validate_finite(value, f"memory[{name!r}]", DesignError) for name, value in (memory or {}).items()
        }
        self.learners = dict(learners or {})
        self._trace_step(step, self._declare_settings(gains or {}))

    def _declare_settings(self, gains: Mapping[str, float | Tunable]) -> dict[str, ca.SX]:
        """Add `gains` to the settings, and return the symbols of the parameters, bounds and gains by name."""
        symbols = dict(zip(get_names(self.model.parameters), self.settings.parameters, strict=True))
        for side, vector in zip(("low", "high"), self.input_bounds, strict=True):
            symbols |= {f"{name}.{side}": vector[index] for index, name in enumerate(get_names(self.model.inputs))}
        used_names = {*self.model.signals, *symbols}
        for name in [*gains, *self.memory]:
            if name in used_names:
                raise DesignError(f"The name {name!r} is used twice. Give each gain and memory a name of its own.")
            used_names.add(name)
        for name, gain in gains.items():
            if not isinstance(gain, Tunable):
                gain = Tunable(name, "", validate_finite(gain, f"gains[{name!r}]", DesignError))
            symbols[name] = self.settings.add(gain)
        return symbols

    def _trace_step(self, step: Step, settings: Symbols) -> None:
        """Set `function`, `features` and `observed`, and add the step counters that `step` reads to `memory`."""
        model = self.model
        measurable = (*model.states, *model.outputs)
        signals = _create_symbols(get_names(measurable))
        memory = _create_symbols(self.memory)
        reference_rows = [_create_symbols(get_names(self.references)) for _ in range(self.horizon + 1)]
        counters = {name: ca.SX.sym("counter") for name in _COUNTERS if name not in {*settings, *memory}}
        learned = {name: ca.SX.sym("recalled", learner.outputs) for name, learner in self.learners.items()}

        nominal = {signal.name: signal.nominal for signal in measurable}
        wrapped = model.rotations.normalise_quaternions(model.rotations.wrap_to_nearest(signals, nominal))
        references = Variables(self._align_references(reference_rows, wrapped))
        variables = Variables({**wrapped, **settings, **memory, **counters, **learned})
        values = evaluate_equations(lambda v: step(v, references), variables, "step")
        weight_updates = [values.pop(name) for name in self.learners]
        result = convert_to_vector(values, "step", [*get_names(model.inputs), *memory], "input or memory")
        updates = [weight_update.update for weight_update in weight_updates]
        features = [weight_update.features for weight_update in weight_updates]

        all_results = ca.vertcat(result, *updates, *features)
        counters = {name: symbol for name, symbol in counters.items() if ca.depends_on(all_results, symbol)}
        self.memory |= dict.fromkeys(counters, 1.0)
        used_signals = tuple(signal for signal in measurable if ca.depends_on(all_results, signals[signal.name]))
        self.uses_measurements = bool(used_signals)
        self.observed = self._select_observed(used_signals)
        arguments = [
            stack_column(signals[signal.name] for signal in self.observed),
            stack_column(symbol for row in reference_rows for symbol in row.values()),
            self.settings.shared,
            stack_column([*memory.values(), *counters.values(), *learned.values()]),
        ]
        self.function = _create_function(arguments, ca.vertcat(result, ca.SX.ones(len(counters)), *updates))
        self.features = [_create_function(arguments, feature) for feature in features]

    def _align_references(self, rows: Sequence[Symbols], signals: Symbols) -> dict[str, ca.SX]:
        """Return the references of each step ahead by name, with the rotations nearest to `signals`."""
        if not self.aligns_output_references:
            signals = {name: signals[name] for name in get_names(self.model.states)}
        references: dict[str, ca.SX] = {}
        for steps_ahead, row in enumerate(rows):
            suffix = f"[{steps_ahead}]" if steps_ahead else ""
            references |= {
                name + suffix: value for name, value in self.model.rotations.wrap_to_nearest(row, signals).items()
            }
        return references

    def adjust_memory(self, previous: Symbols, settings: Symbols, values: Symbols) -> dict[str, ca.SX]:
        """Return the entries of the memory that change when the tunables go from `previous` to `settings`.

        `values` has the memory and the last inputs. This runs when a tunable is set, and so costs a step nothing.
        """
        return {}

    @staticmethod
    def get_bounds(settings: Symbols, input_name: str) -> tuple[ca.SX, ca.SX]:
        """Return an input's (low, high) under `settings`. An open side is no tunable, and is infinite."""
        return settings.get(f"{input_name}.low", ca.SX(-ca.inf)), settings.get(f"{input_name}.high", ca.SX(ca.inf))

    def _select_observed(self, used_signals: tuple[Signal, ...]) -> tuple[Signal, ...]:
        if not used_signals:
            raise DesignError("step reads no state or output, so it closes no loop. Read one, or use lw.OpenLoop.")
        return used_signals

    def __repr__(self) -> str:
        tracked = f"; tracks {', '.join(get_names(self.references))}" if self.references else ""
        return f"{type(self).__name__}({self.model.name!r}, dt={self.dt:g}{tracked})"


def get_bound_vectors(v: Variables, input_names: Sequence[str]) -> tuple[ca.SX, ca.SX]:
    """Return the current (low, high) of the named inputs, from the variables of a step."""
    return v[[f"{name}.low" for name in input_names]], v[[f"{name}.high" for name in input_names]]


def _create_function(arguments: list[ca.SX], result: ca.SX) -> ca.Function:
    function = ca.Function("step", arguments, [ca.cse(ca.densify(result))], {"allow_free": True})
    if function.has_free():
        raise DesignError(
            f"step uses the symbol {function.get_free()[0]!r}, which is none of its variables. Make it a gain."
        )
    return rewrite_exponentials(convert_to_scalar_graph(function))


def _create_symbols(symbol_names: Iterable[str]) -> dict[str, ca.SX]:
    return {name: ca.SX.sym("symbol") for name in symbol_names}


def _parse_references(references: Sequence[str | Signal], model: Model) -> tuple[Signal, ...]:
    signals = model.signals
    entries = convert_to_name_list(references, "references", DesignError)
    for name in entries:
        if not isinstance(name, Signal) and name not in signals:
            raise DesignError(f"references names {name!r}, which the model lacks. {suggest_name(name, signals)}")
    return tuple(entry if isinstance(entry, Signal) else signals[entry] for entry in dict.fromkeys(entries))
