- id: nanlint
  name: nanlint
  description: Find NaN, Inf and broadcast faults in ONNX and RLX graphs.
  entry: nanlint check
  language: python
  files: '(?i)\.(onnxtxt|onnxtext|rlx|rlxmodel|onnx|onnxjson)$'
  # nanlint spreads the files over the cores itself, and prints one summary.
  require_serial: true
- id: nanlint-fix
  name: nanlint --fix
  description: Apply the fixes that change no result, then report what is left.
  entry: nanlint check --fix
  language: python
  files: '(?i)\.(onnxtxt|onnxtext|rlx|rlxmodel|onnx|onnxjson)$'
  require_serial: true
