"""Loopwright's own ONNX files: a float32 graph that any runtime executes, with a JSON description in its metadata."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from loopwright.errors import ModelError
from loopwright.files import validate_path, write_file_atomically
from loopwright.nn.network import Network
from loopwright.onnx_files.builder import GraphBuilder
from loopwright.onnx_files.migrations import Description, Migrations
from loopwright.onnx_files.opsets import SAVED_IR_VERSION, SAVED_OPSET
from loopwright.onnx_files.symbolic_reader import read_network

MAX_FILE_BYTES = 2**28
_DESCRIPTION_KEY = "loopwright.network"
_CHECKSUM_KEY = "loopwright.network.sha256"


@dataclass(frozen=True)
class NetworkFormat:
    """One `kind` of file, such as "fitted model", which is stored in the file and shown in error messages.

    It is written at `version`. A description of an earlier version is upgraded by `migrations` when it is loaded.
    """

    kind: str
    version: int
    migrations: Migrations = field(default_factory=dict)

    def save_network(self, path: str | os.PathLike[str], network: Network, description: Mapping[str, Any]) -> Path:
        """`description` must be serialisable as JSON. The weights are rounded to float32."""
        builder = GraphBuilder()
        value = builder.add_input("input", ["batch", network.sizes[0]])
        if network.input_offset.any():
            value = builder.add_node("Sub", value, builder.add_constant(network.input_offset))
        builder.add_output("output", network.write_onnx(builder, value), ["batch", network.sizes[-1]])
        return self.save_graph(path, builder.build_graph("network"), description)

    def load_network(self, path: str | os.PathLike[str]) -> tuple[Network, Description]:
        graph, description = self.load_graph(path)
        return read_network(graph), description

    def save_graph(self, path: str | os.PathLike[str], graph: onnx.GraphProto, description: Mapping[str, Any]) -> Path:
        """Like `save`, for a graph that is not a single Network."""
        opsets = [helper.make_opsetid("", SAVED_OPSET)]
        model = helper.make_model(
            graph, producer_name=_DESCRIPTION_KEY, opset_imports=opsets, ir_version=SAVED_IR_VERSION
        )
        text = json.dumps({"kind": self.kind, "format_version": self.version, "description": dict(description)})
        helper.set_model_props(model, {_DESCRIPTION_KEY: text, _CHECKSUM_KEY: _compute_checksum(model, text)})
        return write_file_atomically(path, model.SerializeToString())

    def load_graph(self, path: str | os.PathLike[str]) -> tuple[onnx.GraphProto, Description]:
        model = parse_model(validate_path(path))
        text = _get_metadata(model, _DESCRIPTION_KEY)
        if text is None:
            raise ModelError(
                f"{path} is an ONNX file, but no {self.kind} that Loopwright saved. Read an exported network with "
                "lw.load_network, or name its signals: lw.load_model(path, states=[...], inputs=[...])."
            )
        if not isinstance(text, str) or _get_metadata(model, _CHECKSUM_KEY) != _compute_checksum(model, text):
            raise ModelError(f"{path} was damaged or edited after it was saved. Restore it, or train it again.")
        stored = json.loads(text)
        if stored["kind"] != self.kind:
            raise ModelError(f"{path} is of the kind {stored['kind']!r}, not {self.kind!r}. Give the right file.")
        version = stored["format_version"]
        if version not in (self.version, *self.migrations):
            raise ModelError(
                f"{path} has format version {version}, but this Loopwright reads version {self.version}. "
                "Use the release that wrote it, or train it again."
            )
        description = stored["description"]
        for source_version in range(version, self.version):
            description = self.migrations[source_version](description)
        return model.graph, description

    def matches_model(self, model: onnx.ModelProto) -> bool:
        """Return whether the metadata, which may be corrupt, declares this kind."""
        prefix = json.dumps({"kind": self.kind})[:-1]
        return str(_get_metadata(model, _DESCRIPTION_KEY)).startswith(prefix)


def parse_model(path: Path) -> onnx.ModelProto:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB. Use a smaller network.")
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error.strerror}. Give an ONNX file.") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise ModelError(f"{path} is damaged or is not an ONNX file. Restore it, or save the model again.")
    return model


def has_description(model: onnx.ModelProto) -> bool:
    return _get_metadata(model, _DESCRIPTION_KEY) is not None


def _get_metadata(model: onnx.ModelProto, key: str) -> str | bytes | None:
    """A value that is not valid UTF-8 is returned as bytes."""
    return {entry.key: entry.value for entry in model.metadata_props}.get(key)


def _compute_checksum(model: onnx.ModelProto, description: str) -> str:
    return hashlib.sha256(model.graph.SerializeToString() + description.encode()).hexdigest()
