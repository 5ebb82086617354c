"""The signals that cross the interface of a design's C, in the order of its arrays."""

from dataclasses import dataclass

from loopwright.control.controller import Controller
from loopwright.control.tunables.settings import Tunable
from loopwright.design.arguments import DesignArguments
from loopwright.signals import Signal, get_names


@dataclass(frozen=True)
class SettingsLayout:
    """The controller's settings array, partitioned by who writes each entry.

    The user writes the entries at `tunable_indices`, the estimator those at `estimated_indices`, and the reference
    preview those at `previewed_indices`. Each tuple is in the order of its writer's own vector.
    """

    entries: tuple[Tunable, ...]
    tunable_indices: tuple[int, ...]
    estimated_indices: tuple[int, ...]
    previewed_indices: tuple[int, ...]


@dataclass(frozen=True)
class SignalLayout:
    """Each group of signals. The properties of `Design` with the same names describe them."""

    measurements: tuple[Signal, ...]
    camera_measurements: tuple[Signal, ...]
    sensed: tuple[Signal, ...]
    inputs: tuple[Signal, ...]
    references: tuple[Signal, ...]
    estimates: tuple[Signal, ...]
    parameters: tuple[Signal, ...]
    tunables: tuple[Tunable, ...]
    settings: SettingsLayout


def select_measurements(arguments: DesignArguments, has_delay: bool) -> tuple[Signal, ...]:
    """Return the signals that a step takes. Delay compensation without an estimator needs the whole state."""
    if arguments.estimator:
        signals = arguments.estimator.model.signals
        return tuple(signals[name] for name in arguments.estimator.measured)
    return arguments.controller.model.states if has_delay else arguments.controller.observed


def create_signal_layout(
    arguments: DesignArguments, controller: Controller, measurements: tuple[Signal, ...]
) -> SignalLayout:
    """`controller` is the lowered one, whose tunables have the solver's final options."""
    model = controller.model
    estimates = arguments.estimator.estimates if arguments.estimator else ()
    camera_names = get_names(arguments.camera.signals) if arguments.camera else []
    standalone = arguments.standalone
    settings = _create_settings_layout(controller, estimates)
    parameter_count = len(model.parameters)
    return SignalLayout(
        measurements=measurements,
        camera_measurements=tuple(signal for signal in measurements if signal.name in camera_names),
        sensed=standalone.list_sensed_signals(model, measurements) if standalone else measurements,
        inputs=model.inputs,
        references=controller.references,
        estimates=estimates,
        parameters=tuple(model.parameters[index] for index in settings.tunable_indices if index < parameter_count),
        tunables=tuple(settings.entries[index] for index in settings.tunable_indices),
        settings=settings,
    )


def _create_settings_layout(controller: Controller, estimates: tuple[Signal, ...]) -> SettingsLayout:
    entries = tuple(controller.settings.tunables)
    # The array starts with the model's parameters.
    parameter_indices = {name: index for index, name in enumerate(get_names(controller.model.parameters))}
    estimated = tuple(parameter_indices[name] for name in get_names(estimates) if name in parameter_indices)
    previewed = tuple(parameter_indices[name] for name in get_names(controller.references) if name in parameter_indices)
    tunable = tuple(index for index in range(len(entries)) if index not in estimated + previewed)
    return SettingsLayout(entries, tunable, estimated, previewed)
