"""The shapes of an op's results. Ops without a rule here go to ONNX's own inference."""

from nanlint_server.ops.shapes import (  # noqa: F401 (importing a family registers its rules)
    creation,
    elementwise,
    indexing,
    linear,
    movement,
    reductions,
    windows,
)
from nanlint_server.ops.shapes.registry import SHAPE_RULES, Draft

__all__ = ["SHAPE_RULES", "Draft"]
