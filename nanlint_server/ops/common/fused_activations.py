"""Runs the activation that an op names in an attribute."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Node
from nanlint_server.ops.kernels import evaluate

Activation = Callable[[Array], Any]


def activation(name: str, values: Mapping[str, float]) -> Activation:
    alpha, beta = values.get("alpha", 1.0), values.get("beta", 0.0)
    if name == "Affine":
        return lambda x: alpha * x + beta
    if name == "ScaledTanh":
        return lambda x: alpha * np.tanh(beta * x)
    if name == "ParametricSoftplus":
        return lambda x: alpha * np.logaddexp(0, beta * x)
    if "min" in values:
        return lambda x: np.clip(x, values["min"], values["max"])
    node = Node(name, ("x",), ("y",), Attributes.of(**values))
    return lambda x: evaluate(node, {}, [x])[0]
