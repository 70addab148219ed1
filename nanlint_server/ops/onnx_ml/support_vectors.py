"""Support vector machines. One that has no vectors is a linear model."""

import numpy as np

from nanlint_server.facts.bounds import ANYTHING, Bounds, add, magnitude, widened
from nanlint_server.facts.cells import aligned, certain, spread
from nanlint_server.facts.classes import NAN
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, from_cells, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ops.common.flows import Flow
from nanlint_server.ops.onnx_ml.attributes import (
    check_at_least,
    check_same_length,
    first_given,
    length,
    wrong_length,
)
from nanlint_server.ops.onnx_ml.linear import COEFFICIENTS, linear_bounds, linear_flow
from nanlint_server.ops.onnx_ml.scores import (
    MODEL,
    TRANSFORMS,
    Ending,
    ending_of,
    label_count,
    result_bounds,
    result_shapes,
    rows_and_features,
    through_scores,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

_RHO, _VECTORS, _PARAMETERS = 2, 3, 4
_FLOAT = dtypes.FLOATS[dtypes.FLOAT]
# Probabilities come from an iteration, whose roundings are not bounded one by one.
_PROBABILITY = Bounds(-0.001, 1.001, False)


def _vectors(op: OpContext) -> int:
    return max(int(op.get("n_supports", sum(op.get("vectors_per_class", ())))), 0)


def _classes(op: OpContext) -> int:
    """1 for a regressor."""
    return label_count(op) or 1


def _sums(op: OpContext) -> int:
    """With vectors, a classifier has one for each pair of classes."""
    classes = _classes(op)
    return max(classes * (classes - 1) // 2, 1) if _vectors(op) else classes


def _gives_probabilities(op: OpContext) -> bool:
    return bool(_vectors(op) and length(op, "prob_a"))


def _width(op: OpContext) -> int:
    return _classes(op) if _gives_probabilities(op) else max(_sums(op), min(_classes(op), 2))


def _ending(op: OpContext) -> Ending:
    return ending_of(op, _width(op) if _gives_probabilities(op) else _sums(op), _width(op))


def _coefficients_used(op: OpContext) -> int:
    return _vectors(op) * max(_classes(op) - 1, 1)


def _shape(op: OpContext) -> list[PartialShape]:
    (rows, features), vectors = rows_and_features(op), _vectors(op)
    if "kernel_params" not in op.attributes.values or length(op, "kernel_params") not in (0, 3):
        raise wrong_length(op, "kernel_params", "3: gamma, coef0 and the degree")
    check_at_least(op, "rho", _sums(op) if vectors else 1)
    check_at_least(op, "coefficients", max(_coefficients_used(op), 1))
    if vectors and length(op, "support_vectors") % vectors:
        raise wrong_length(op, "support_vectors", f"the same number for each of {vectors:,} vectors")
    name, count = ("support_vectors", vectors) if vectors else ("coefficients", _classes(op))
    if differ(features, wanted := length(op, name) // count):
        raise op.mismatch(f"{op.shaped(0)} has {features} features, but `{name}` is for {wanted:,}", 0)
    return result_shapes(op, rows, _width(op))


def _is_ill_formed(op: OpContext) -> bool:
    """Whether this is a classifier with vectors, but with no pair of classes or a class that has none."""
    counts = op.get("vectors_per_class", ())
    return bool(_vectors(op) and counts and (len(counts) < 2 or min(counts) < 1))


def _classifier_shape(op: OpContext) -> list[PartialShape]:
    labels = first_given(op, "classlabels_strings", "classlabels_ints")
    check_same_length(op, "prob_a", "prob_b")
    if _vectors(op):
        check_same_length(op, labels, "vectors_per_class")
    if _is_ill_formed(op):
        return result_shapes(op, rows_and_features(op)[0], None)
    if _gives_probabilities(op):
        check_at_least(op, "prob_a", _sums(op), "one for each pair of classes")
    return _shape(op)


def _kernel_bounds(op: OpContext) -> Bounds:
    """The sums of a kernel that stays between -1 and 1."""
    kind, x, parameters = op.get("kernel_type"), op[0].bounds, op[_PARAMETERS]
    if parameters.value is None or not all(op[slot].bounds.finite for slot in range(1, _PARAMETERS + 1)):
        return ANYTHING
    gamma = float(parameters.value[0])
    dots = magnitude(x) * magnitude(op[_VECTORS].bounds) * length(op, "support_vectors") * max(abs(gamma), 1)
    if kind == "RBF" and gamma > 0:
        nan = x.nan
    elif kind == "SIGMOID":
        nan = x.nan or not max(dots, magnitude(x)) < _FLOAT.largest / 2
    else:
        return ANYTHING
    size = float(np.abs(np.asarray(op[COEFFICIENTS].value)).sum(dtype=np.float64))
    sums = add(Bounds(-size, size, nan), op[_RHO].bounds)
    return widened(sums, 0, magnitude(sums) * (_vectors(op) + 16) * _FLOAT.epsilon)


def _bounds(op: OpContext) -> list[Bounds | None] | None:
    if _is_ill_formed(op):
        return None
    if op.get("one_class"):
        return [Bounds(-1, 1, False)]
    sums = _kernel_bounds(op) if _vectors(op) else linear_bounds(op, _classes(op), op[_RHO].bounds)
    if _gives_probabilities(op):
        sums = _PROBABILITY._replace(nan=not sums.finite or op.is_spoiled)
    return result_bounds(op, sums, _ending(op))


def _into_kernel(flow: Flow) -> Taint | None:
    """Of the features, the vectors or gamma. Every kernel passes a NaN on, and only a power an Inf."""
    kind, taint = flow.op.get("kernel_type"), flow.taint
    gamma, _, degree = flow.op.get("kernel_params") or (0, 0, 0)
    if kind != "LINEAR" and (gamma == 0 or (kind == "POLY" and not degree > 0)):
        return flow.undecided()
    if kind in ("RBF", "SIGMOID") and taint.kinds != NAN:
        return scattered(taint, NAN if taint.proven == NAN else 0, NAN)
    if flow.operand:
        return flow.somewhere()
    return flow.placed(spread(aligned(flow.cells, 2), (1,), flow.mixed_kinds))


def _flow(flow: Flow) -> Taint | None:
    op, slot, origin = flow.op, flow.operand, flow.taint.origin
    # onnxruntime turns a NaN into a class, or into equal probabilities.
    if op.get("one_class") or _gives_probabilities(op) or _is_ill_formed(op):
        return flow.undecided()
    if slot == _RHO:
        return from_cells(origin, flow.cells.reshape(-1)[: _sums(op) if _vectors(op) else 1])
    if not _vectors(op):
        return linear_flow(flow, _classes(op)) if slot <= COEFFICIENTS else None
    if slot == COEFFICIENTS:
        used = flow.cells.reshape(-1)[: _coefficients_used(op)]
        if not certain(used).any():
            return None
        return scattered(flow.taint, NAN if (used == NAN).any() else flow.mixed_kinds, flow.mixed_kinds)
    if slot == _PARAMETERS and op.get("kernel_type") == "LINEAR":
        return None
    if slot in (0, _VECTORS) or (slot == _PARAMETERS and flow.cells.flat[0] == NAN):
        return _into_kernel(flow)
    return flow.undecided()


_KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
_MACHINE = define(
    like=MODEL,
    choices={"post_transform": TRANSFORMS, "kernel_type": _KERNELS},
    stored=("coefficients", "rho", "support_vectors", "kernel_params", "prob_a", "prob_b"),
    bounds=_bounds,
    flow=through_scores(_flow, _ending),
)
_SHARED = "kernel_params = [0.5, 1.0, 3.0], support_vectors = [1.0, 2.0, -1.0, 0.5, 0.0, 1.0]"
_REGRESSOR = f"SVMRegressor<{_SHARED}, rho = [0.5], coefficients = [1.0, -2.0, 0.5]"
_TWO_CLASSES = (
    f"label, y = SVMClassifier<{_SHARED}, rho = [0.5], coefficients = [1.0, -2.0, 0.5], "
    "vectors_per_class = [1, 2], classlabels_ints = [4, 7]"
)
_THREE_CLASSES = (
    f"label, y = SVMClassifier<{_SHARED}, rho = [0.5, 0.0, -1.0], "
    'coefficients = [1.0, -2.0, 0.5, 1.0, 1.0, -1.0], classlabels_strings = ["a", "b", "c"]'
)

define(
    "SVMRegressor",
    like=_MACHINE,
    shape=_shape,
    examples=[
        *(f'{_REGRESSOR}, n_supports = 3, kernel_type = "{kernel}">([3,2])' for kernel in _KERNELS),
        f"{_REGRESSOR}, n_supports = 3, one_class = 1>([3,2])",
        f'{_REGRESSOR}, post_transform = "LOGISTIC">([3])',
    ],
)
define(
    "SVMClassifier",
    like=_MACHINE,
    shape=_classifier_shape,
    examples=[
        *(f'{_TWO_CLASSES}, kernel_type = "{kernel}">([3,2])' for kernel in _KERNELS),
        f'{_TWO_CLASSES}, post_transform = "LOGISTIC">([3,2])',
        f'{_TWO_CLASSES}, kernel_type = "RBF", prob_a = [-2.0], prob_b = [0.1]>([3,2])',
        f'{_THREE_CLASSES}, vectors_per_class = [1, 1, 1], post_transform = "SOFTMAX">([3,2])',
        f"{_THREE_CLASSES}>([2])",
    ],
)
