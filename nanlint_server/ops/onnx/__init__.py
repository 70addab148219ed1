"""ONNX's standard ops, one file a family."""
