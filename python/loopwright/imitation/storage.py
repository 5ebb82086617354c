"""The file format of an imitation: writing, reading, migration, and the check of its teacher."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from loopwright.control.controller import Controller
from loopwright.errors import ModelError
from loopwright.imitation.metrics import IterationMetrics
from loopwright.nn.network import Network
from loopwright.onnx_files.network_file import NetworkFormat


class ImitationRecord(NamedTuple):
    """The contents of a file, apart from the description of the teacher."""

    network: Network
    feature_names: Sequence[str]
    ranges: Mapping[str, tuple[float, float]]
    iterations: Sequence[IterationMetrics]


def _migrate_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had the teacher's class name, and its tunables among its other properties."""
    tunables = dict(description["teacher"])
    del tunables["kind"]
    teacher = {"dt": tunables.pop("dt"), "horizon": tunables.pop("horizon"), "inputs": tunables.pop("list of inputs")}
    return {
        "teacher": teacher | {"tunables": tunables},
        "features": description["sees"],
        "ranges": description["ranges"],
        "iterations": [
            {
                "example_count": entry["examples"],
                "rms_errors": entry["error"],
                "failure_count": entry["strayed"],
                "excess_cost": entry["excess_cost"],
            }
            for entry in description["lessons"]
        ],
    }


_FORMAT = NetworkFormat("imitation of a controller", 2, migrations={1: _migrate_version_1})


def write_imitation(path: str | os.PathLike[str], record: ImitationRecord, teacher: Controller) -> Path:
    description = {
        "teacher": _describe_teacher(teacher),
        "features": record.feature_names,
        "ranges": record.ranges,
        "iterations": [
            {
                "example_count": metrics.examples,
                "rms_errors": metrics.error,
                "failure_count": metrics.strayed,
                "excess_cost": metrics.excess_cost,
            }
            for metrics in record.iterations
        ],
    }
    return _FORMAT.save_network(path, record.network, description)


def read_imitation(path: str | os.PathLike[str], teacher: Controller) -> ImitationRecord:
    """Raise ModelError if the file's network was trained on a controller that differs from `teacher`."""
    network, description = _FORMAT.load_network(path)
    _check_teacher(path, description["teacher"], teacher)
    iterations = [
        IterationMetrics(entry["example_count"], entry["rms_errors"], entry["failure_count"], entry["excess_cost"])
        for entry in description["iterations"]
    ]
    return ImitationRecord(network, description["features"], description["ranges"], iterations)


def _describe_teacher(teacher: Controller) -> dict[str, Any]:
    """Numbers have six digits, since computed gains differ slightly between computers. Solver settings are omitted."""
    tunables = [tunable for tunable in teacher.settings.tunables if not tunable.name.startswith("solver.")]
    return {
        "dt": f"{teacher.dt:.6g}",
        "horizon": str(teacher.horizon),
        "inputs": ", ".join(signal.label for signal in teacher.model.inputs),
        "tunables": {tunable.name: f"{tunable.nominal:.6g}" for tunable in tunables},
    }


def _check_teacher(path: str | os.PathLike[str], stored: dict[str, Any], teacher: Controller) -> None:
    """Every stored value must match. A tunable that is not stored is accepted, since a later release may add one.

    The exception is one that is named after a signal, such as a weight or a bound: the user added that.
    """
    actual = _describe_teacher(teacher)
    signal_tunables = [name for name in actual["tunables"] if teacher.model.signals.keys() & name.split(".")]
    comparisons = [(key, stored[key], actual[key]) for key in ("inputs", "dt", "horizon")]
    for name in [*stored["tunables"], *signal_tunables]:
        comparisons.append((name, stored["tunables"].get(name, "absent"), actual["tunables"].get(name, "absent")))
    for name, stored_value, actual_value in comparisons:
        if stored_value != actual_value:
            raise ModelError(
                f"{path} imitates a teacher whose {name} is {stored_value}, but this one's is {actual_value}. "
                "Pass the original teacher, or train the network again."
            )
