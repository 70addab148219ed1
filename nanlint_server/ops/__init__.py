"""All that is known of each op: one entry an op, in `onnx`, `onnx_ml` and `microsoft`."""
