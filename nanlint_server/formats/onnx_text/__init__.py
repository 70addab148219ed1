"""ONNX text: a recovering, incremental parser, a printer, and fixes as text edits."""
