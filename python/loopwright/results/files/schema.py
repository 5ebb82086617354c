"""The keys and the columns of a saved run. A change to either needs a new VERSION and a migration.

The file is one CSV table. Its last header has the format version, and that column's first cells have JSON metadata.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from loopwright.model.rotations import Rotations
from loopwright.results.files.spreadsheet import escape_formula
from loopwright.results.record import RunRecord
from loopwright.results.setup import Setup

VERSION = 2
FORMAT_PREFIX = "loopwright run format "
# Starts each cell of the metadata after the first.
CONTINUATION_PREFIX = "..."
Metadata = dict[str, Any]


class Group(NamedTuple):
    """A dictionary of signals: its `attribute` in RunRecord, and the `suffix` of its signals' headers."""

    attribute: str
    suffix: str = ""
    allows_nan: bool = False


# By key in the metadata, in the order of the columns.
GROUPS = {
    "signals": Group("signals"),
    "inputs": Group("inputs"),
    "applied": Group("applied", " applied"),
    "parameters": Group("parameters"),
    "references": Group("references", " reference"),
    "measurements": Group("measurements", " measured", allows_nan=True),
    "estimates": Group("estimates", " estimate", allows_nan=True),
    "tunables": Group("tunables", " in controller"),
    "timing": Group("timing", allows_nan=True),
}
# The attribute in RunRecord of each integer column's header.
INTEGER_COLUMNS = {"status": "status", "iterations": "iterations", "ticks": "ticks", "mode": "mode", "fault": "fault"}


def build_headers(units: Mapping[str, str], signal_names: Mapping[str, Sequence[str]], clock: str) -> list[str]:
    """Return the unique header of each numeric column. `signal_names` has the names for each key of GROUPS."""
    columns = [("time", "s")]
    for key, group in GROUPS.items():
        for name in signal_names[key]:
            columns.append((name + group.suffix, "s" if key == "timing" else units.get(name, "")))
    columns += [(name, clock if name == "ticks" else "") for name in (*INTEGER_COLUMNS, "cost")]
    headers: dict[str, str] = {}
    for name, unit in columns:
        while name in headers:
            name += "_"
        headers[name] = escape_formula(f"{name} [{unit}]" if unit else name)
    return list(headers.values())


def list_signal_names(run: RunRecord) -> dict[str, list[str]]:
    return {key: list(getattr(run, group.attribute)) for key, group in GROUPS.items()}


def encode_metadata(run: RunRecord, is_complete: bool) -> Metadata:
    """Return everything but the arrays. The step count of an incomplete run is None."""
    setup = run.setup
    return {
        "steps": len(run) if is_complete else None,
        "facts": {
            "target": run.target,
            "clock": run.clock,
            "dt": run.dt,
            "flash_bytes": run.flash_bytes,
            "ram_bytes": run.ram_bytes,
            "stopped": run.stopped,
        },
        "groups": list_signal_names(run),
        "setup": {
            "design": setup.design,
            "controller": setup.controller,
            "backend": setup.backend,
            "plant": setup.plant,
            "units": setup.units,
            "bounds": setup.bounds,
            "covered": setup.training_ranges,
            "commanded": setup.commanded,
            "tuned": setup.tuned,
            "previewed": setup.previewed,
            "rotations": {"angles": setup.rotations.angles, "quaternions": setup.rotations.quaternions},
            "weights": setup.weights,
            "preview": setup.preview,
            "foreseen": setup.reference_previews,
            "events": setup.events,
            "replayed": setup.replayed,
            "culprit": setup.fault_signal,
            "link": setup.link_counts,
            "flash_capacity": setup.flash_capacity,
            "ram_capacity": setup.ram_capacity,
            "expect": setup.expect,
            "injected_faults": setup.injected_faults,
            "soft_bounds": setup.soft_bounds,
            "period_cycles": setup.period_cycles,
            "rotation_nominals": setup.rotation_nominals,
        },
    }


def decode_metadata(metadata: Metadata) -> dict[str, Any]:
    """Return the arguments of RunRecord that are not arrays."""
    facts = metadata["facts"]
    return {
        "setup": _decode_setup(_convert_lists_to_tuples(metadata["setup"])),
        "target": facts["target"],
        "clock": facts["clock"],
        "dt": facts["dt"],
        "flash_bytes": facts["flash_bytes"],
        "ram_bytes": facts["ram_bytes"],
        "stopped": "The program ended before the run did." if metadata["steps"] is None else facts["stopped"],
    }


def _decode_setup(entries: Metadata) -> Setup:
    return Setup(
        design=entries["design"],
        controller=entries["controller"],
        backend=entries["backend"],
        plant=entries["plant"],
        units=entries["units"],
        bounds=entries["bounds"],
        training_ranges=entries["covered"],
        commanded=entries["commanded"],
        tuned=entries["tuned"],
        previewed=entries["previewed"],
        rotations=Rotations(entries["rotations"]["angles"], entries["rotations"]["quaternions"]),
        weights=entries["weights"],
        preview=entries["preview"],
        reference_previews=entries["foreseen"],
        events=entries["events"],
        replayed=entries["replayed"],
        fault_signal=entries["culprit"],
        link_counts=entries["link"],
        flash_capacity=entries["flash_capacity"],
        ram_capacity=entries["ram_capacity"],
        expect=entries["expect"],
        injected_faults=entries["injected_faults"],
        soft_bounds=entries["soft_bounds"],
        period_cycles=entries["period_cycles"],
        rotation_nominals=entries["rotation_nominals"],
    )


def _convert_lists_to_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_lists_to_tuples(item) for key, item in value.items()}
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value
