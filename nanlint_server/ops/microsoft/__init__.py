"""onnxruntime's own ops, which its optimisers and quantisers write. It is the oracle for their values."""
