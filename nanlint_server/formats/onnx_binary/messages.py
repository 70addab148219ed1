"""ONNX's protobuf classes, without the rest of its package.

`import onnx` takes about a second, which is half of comparing two small models, and files need none of it.
Protobuf keeps one class for each message, so these are the very classes that `onnx` gives later.
"""

import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = ["AttributeProto", "ModelProto", "NodeProto", "TensorProto", "TypeProto"]

if TYPE_CHECKING:
    from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, TypeProto
else:
    _generated = runpy.run_path(str(Path(find_spec("onnx").origin).with_name("onnx_ml_pb2.py")))
    AttributeProto, ModelProto, NodeProto, TensorProto, TypeProto = (_generated[name] for name in __all__)
