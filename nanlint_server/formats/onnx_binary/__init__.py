"""ONNX binaries."""
