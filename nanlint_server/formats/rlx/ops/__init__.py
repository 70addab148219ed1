"""What each RLX op means: its result's type, and the ONNX nodes that compute it."""

from nanlint_server.formats.rlx.ops import (
    attention,
    elementwise,
    linear,
    movement,
    norms,
    quantization,
    reductions,
    regions,
    rope,
)
from nanlint_server.formats.rlx.ops.table import OPS

__all__ = [
    "OPS",
    "attention",
    "elementwise",
    "linear",
    "movement",
    "norms",
    "quantization",
    "reductions",
    "regions",
    "rope",
]
