"""Networks and models as ONNX files: those that Loopwright saves, and those that other tools export."""
