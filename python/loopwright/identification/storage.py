"""The file format of a fitted model: an ONNX graph, with what training adds to it in the file's description.

Every key and value name is a literal in this module, so no Python identifier is part of the format. The version is
that of `model_file.FORMAT`. Version 1 is the only one so far; a migration belongs in `decode_model`.
"""

import base64
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from loopwright.model import Integrator, Model
from loopwright.model.integrators import RK3, RK4, Euler, Midpoint
from loopwright.onnx_files import model_file

INTEGRATORS = {"Euler": Euler, "Midpoint": Midpoint, "RK3": RK3, "RK4": RK4}


@dataclass(frozen=True, kw_only=True)
class FitMetadata:
    """What training determined, beyond the equations.

    `state_deviations` is each state's typical distance from its nominal value. Training took steps of `training_step`
    seconds, for a continuous model with `integrator`. Without an `observer_gain`, an initial state is estimated.
    """

    structure_name: str
    measured_names: list[str]
    state_deviations: list[float]
    sample_time: float
    integrator: Integrator | None
    training_step: float
    observer_gain: list[list[float]] | None
    weight_count: int
    validation_rmse: dict[str, float] = field(default_factory=dict)
    training_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_interrupted: bool = False


class StoredModel(NamedTuple):
    model: Model
    metadata: FitMetadata
    baseline: "StoredModel | None"


def write_model(path: str | os.PathLike[str], stored: StoredModel) -> Path:
    return model_file.FORMAT.save_graph(path, *encode_model(stored))


def read_model(path: str | os.PathLike[str]) -> StoredModel:
    return decode_model(*model_file.FORMAT.load_graph(path))


def encode_model(stored: StoredModel) -> tuple[onnx.GraphProto, dict[str, Any]]:
    graph, description = model_file.encode_model(stored.model, stored.metadata.measured_names)
    if stored.baseline:
        baseline_graph, baseline_description = encode_model(stored.baseline)
        description["baseline"] = [base64.b64encode(baseline_graph.SerializeToString()).decode(), baseline_description]
    return graph, description | {"origin": _encode_metadata(stored.metadata)}


def decode_model(graph: onnx.GraphProto, description: dict[str, Any]) -> StoredModel:
    metadata = _decode_metadata(description["origin"])
    baseline = None
    if "baseline" in description:
        graph_text, baseline_description = description["baseline"]
        baseline = decode_model(onnx.GraphProto.FromString(base64.b64decode(graph_text)), baseline_description)
    return StoredModel(model_file.decode_model(graph, description, metadata.measured_names), metadata, baseline)


def _encode_metadata(metadata: FitMetadata) -> dict[str, Any]:
    integrator = metadata.integrator
    return {
        "structure": metadata.structure_name,
        "measured": metadata.measured_names,
        "spread": metadata.state_deviations,
        "sample_time": metadata.sample_time,
        "integrator": next((name for name, method in INTEGRATORS.items() if isinstance(integrator, method)), None),
        "training_step": metadata.training_step,
        "substeps": integrator.substeps if integrator else 1,
        "encoder": metadata.observer_gain,
        "weights": metadata.weight_count,
        "validation_rmse": metadata.validation_rmse,
        "covered": metadata.training_ranges,
        "notes": metadata.notes,
        "interrupted": metadata.is_interrupted,
    }


def _decode_metadata(entries: dict[str, Any]) -> FitMetadata:
    return FitMetadata(
        structure_name=entries["structure"],
        measured_names=entries["measured"],
        state_deviations=entries["spread"],
        sample_time=entries["sample_time"],
        integrator=INTEGRATORS[entries["integrator"]](entries["substeps"]) if entries["integrator"] else None,
        training_step=entries["training_step"],
        observer_gain=entries["encoder"],
        weight_count=entries["weights"],
        validation_rmse=entries["validation_rmse"],
        training_ranges={name: (low, high) for name, (low, high) in entries["covered"].items()},
        notes=entries["notes"],
        is_interrupted=entries["interrupted"],
    )
