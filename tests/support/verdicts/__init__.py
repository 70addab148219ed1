"""Holds what nanlint says of generated graphs against onnxruntime and ONNX's reference evaluator."""
