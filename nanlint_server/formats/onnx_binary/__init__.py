"""ONNX binaries. Only the modules that touch protobuf import onnx."""
