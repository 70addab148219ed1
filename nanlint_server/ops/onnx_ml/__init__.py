"""The ops of `ai.onnx.ml`, which scikit-learn's and the boosting libraries' converters write."""
