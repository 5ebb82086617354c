"""Checks that a design and a scenario are compatible."""

import re
from collections.abc import Mapping

from loopwright.design.specification import Design, check_design
from loopwright.errors import DesignError, suggest_name
from loopwright.schedules.base import find_first_sample
from loopwright.signals import check_names, get_names
from loopwright.sim.scenario.specification import Scenario

# A run is kept in memory, at 8 bytes a number.
_MAX_RECORDED_VALUES = 250_000_000


def check_scenario(scenario: Scenario) -> None:
    if not isinstance(scenario, Scenario):
        raise DesignError(f"Expected an lw.Scenario, got {type(scenario).__name__}. Give lw.Scenario(plant, ...).")


def check_wiring(design: Design, scenario: Scenario) -> None:
    check_design(design)
    check_scenario(scenario)
    plant = scenario.plant
    for verb, required, kind, available in (
        ("drives", design.inputs, "input", get_names(plant.inputs)),
        ("measures", design.measurements, "state or output", get_names((*plant.signals, *design.seen))),
    ):
        for name in get_names(required):
            if name not in available:
                raise DesignError(
                    f"The design {verb} {name!r}, which is no {kind} of the plant {plant.name!r}. Signals are matched "
                    f"by name. {suggest_name(name, available)}"
                )
    for name in get_names(plant.inputs):
        if name not in get_names(design.inputs):
            raise DesignError(
                f"The plant {plant.name!r} has the input {name!r}, which the design does not drive. "
                "Add it to the controller's model, or make it a parameter of the plant."
            )
    plant_units = {signal.name: signal.unit for signal in (*plant.signals, *plant.inputs, *plant.parameters)}
    check_units(design, plant_units, f"the plant {plant.name!r}")
    check_names(scenario.reference, "reference", design.references, "not among the controller's references")
    check_names(
        scenario.tunables,
        "tunables",
        design.tunables,
        "nothing that the design lets you set (an estimated or previewed parameter cannot be)",
    )
    _check_sample_times(design, scenario)


def _check_sample_times(design: Design, scenario: Scenario) -> None:
    """Reject a sensor so slow that the fault output would replace the controller's between its samples."""
    # An open loop needs no sample to compute its inputs.
    if design.estimator or design.supervisor or not design.controller.uses_measurements:
        return
    lowered = design.lowered
    max_sample_time = (lowered.control_task.update_steps + lowered.supervision.ride_through_steps) * design.dt
    for name in get_names(design.measurements):
        sample_time = scenario.sample_time.get(name, 0)
        if sample_time > max_sample_time * (1 + 1e-9):
            raise DesignError(
                f"sample_time[{name!r}] is {sample_time:g} s, but the design holds its inputs for at most "
                f"{max_sample_time:g} s without a sample. Declare it with lw.Design(sample_time={sample_time:g})."
            )


def check_units(design: Design, units: Mapping[str, str], source_label: str) -> None:
    for signal in (*design.controller.model.signals.values(), *design.measurements):
        unit = units.get(signal.name)
        if unit and signal.unit and unit != signal.unit and _normalise_unit(unit) != _normalise_unit(signal.unit):
            raise DesignError(
                f"{signal.name!r} is in {signal.unit} in the design, but in {unit} in {source_label}. "
                "Nothing is converted: give both the same unit."
            )


def _normalise_unit(unit: str) -> str:
    """Return the same text for "N m", "N*m" and "Nm"."""
    return re.sub(r"[\s*·]", "", unit)


def count_steps(design: Design, scenario: Scenario) -> int:
    plant = scenario.plant
    groups = (plant.signals, plant.inputs, plant.parameters, design.references, design.parameters)
    # The 6 are the time and the integer columns.
    column_count = sum(map(len, (*groups, design.measurements, design.estimates, scenario.tunables))) + 6
    max_step_count = _MAX_RECORDED_VALUES // column_count
    step_count = find_first_sample(scenario.duration, design.dt)
    if step_count > max_step_count:
        raise DesignError(
            f"A duration of {scenario.duration:g} s is {step_count:.3g} steps of {design.dt:g} s, and a run of this "
            f"design holds at most {max_step_count:,}. Give a duration of up to {int(max_step_count * design.dt):,} s."
        )
    return max(1, int(step_count))
