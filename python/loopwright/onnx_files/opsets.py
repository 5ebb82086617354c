"""The opset of saved files, and the upgrade of exported models to the opset that the reader expects."""

import onnx
import onnx.inliner
import onnx.version_converter

from loopwright.errors import ModelError

# From this opset on, every supported operator has the inputs and attributes that the reader expects.
MIN_OPSET = 15
# Old enough for every runtime in use.
SAVED_OPSET = 13
SAVED_IR_VERSION = 7


def list_opsets(model: onnx.ModelProto) -> dict[str, int]:
    return {entry.domain: entry.version for entry in model.opset_import}


def get_opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    return max(versions, default=MIN_OPSET)


def upgrade_model(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy without local functions, at MIN_OPSET or later. Its weights must have been loaded."""
    inlined = onnx.inliner.inline_local_functions(model)
    for entry in inlined.opset_import:
        entry.domain = "" if entry.domain == "ai.onnx" else entry.domain
    if get_opset(model) >= MIN_OPSET:
        return inlined
    for node in inlined.graph.node:
        _remove_unused_attributes(node)
    try:
        return onnx.version_converter.convert_version(inlined, MIN_OPSET)
    except Exception as error:  # The converter's errors have no common class.
        raise ModelError(
            f"its opset {get_opset(model)} cannot be converted ({str(error)[-200:]}). "
            f"Export it with opset {MIN_OPSET} or later."
        ) from None


def _remove_unused_attributes(node: onnx.NodeProto) -> None:
    """Remove the attributes that have no effect, but that the converter rejects or leaves on the upgraded node."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    # The shapes of the statistics determine the same.
    if node.op_type == "BatchNormalization" and "spatial" in attributes:
        node.attribute.remove(attributes["spatial"])
    has_no_fill_value = "mode" in attributes and attributes["mode"].s != b"constant"
    if node.op_type == "Pad" and has_no_fill_value and "value" in attributes:
        node.attribute.remove(attributes["value"])
