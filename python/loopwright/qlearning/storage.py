"""The file format of a Q-learning policy: writing and reading. It has had one version, so it has no migration."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from loopwright.model.rotation_declaration import declare_rotations
from loopwright.nn.network import Network
from loopwright.onnx_files.network_file import NetworkFormat
from loopwright.qlearning.interface import Interface
from loopwright.qlearning.metrics import TrainingMetrics
from loopwright.signals import Signal

_FORMAT = NetworkFormat("Q-learning policy", 1)


class PolicyRecord(NamedTuple):
    """The contents of a file."""

    network: Network
    interface: Interface
    history_length: int
    metrics: TrainingMetrics


def write_policy(path: str | os.PathLike[str], record: PolicyRecord) -> Path:
    network, interface, history_length, metrics = record
    description = {
        "interface": {
            "dt": interface.dt,
            "sensed": _encode_signals(interface.measurements),
            "parameters": _encode_signals(interface.parameters),
            "inputs": _encode_signals(interface.inputs),
            "actions": interface.actions,
            "rotations": {"angles": interface.rotations.angles, "quaternions": interface.rotations.quaternions},
        },
        "history": history_length,
        "training": {
            "curve": metrics.curve,
            "dynamics_error": metrics.dynamics_error,
            "interrupted": metrics.interrupted,
        },
    }
    return _FORMAT.save_network(path, network, description)


def read_policy(path: str | os.PathLike[str]) -> PolicyRecord:
    network, description = _FORMAT.load_network(path)
    fields = description["interface"]
    measurements = _decode_signals(fields["sensed"])
    interface = Interface(
        dt=fields["dt"],
        measurements=measurements,
        parameters=_decode_signals(fields["parameters"]),
        inputs=_decode_signals(fields["inputs"]),
        actions=tuple(map(tuple, fields["actions"])),
        rotations=declare_rotations(fields["rotations"]["angles"], fields["rotations"]["quaternions"], measurements),
    )
    training = description["training"]
    metrics = TrainingMetrics(tuple(map(tuple, training["curve"])), training["dynamics_error"], training["interrupted"])
    return PolicyRecord(network, interface, description["history"], metrics)


def _encode_signals(signals: Iterable[Signal]) -> list[dict[str, Any]]:
    return [{"name": signal.name, "unit": signal.unit, "nominal": signal.nominal} for signal in signals]


def _decode_signals(entries: Iterable[dict[str, Any]]) -> tuple[Signal, ...]:
    return tuple(Signal(entry["name"], entry["unit"], entry["nominal"]) for entry in entries)
