"""The textual IR of the RLX compiler, lowered to ONNX ops."""
