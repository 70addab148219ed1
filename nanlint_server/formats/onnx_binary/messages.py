"""ONNX's protobuf classes, without the rest of its package.

`import onnx` takes about a second, which is half of comparing two small models, and reading needs none of it.
Protobuf keeps one class for each message, so these are the very classes that `onnx` gives later.
"""

import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = ["AttributeProto", "ModelProto", "TensorProto"]

if TYPE_CHECKING:
    from onnx import AttributeProto, ModelProto, TensorProto
else:
    _generated = runpy.run_path(str(Path(find_spec("onnx").origin).with_name("onnx_ml_pb2.py")))
    AttributeProto, ModelProto, TensorProto = (_generated[name] for name in __all__)
