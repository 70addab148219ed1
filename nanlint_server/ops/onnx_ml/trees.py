"""Tree ensembles. A feature only chooses a leaf, and a NaN or Inf chooses one like any other value."""

import numpy as np

from nanlint_server.facts.bounds import Bounds, add, hull, magnitude, multiply, point, rounded_sum
from nanlint_server.facts.cells import certain
from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.attribute_faults import anywhere
from nanlint_server.ops.common.flows import Flow
from nanlint_server.ops.onnx_ml.attributes import check_range, first_given, integers, length, wrong_length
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
    transform_of,
)
from nanlint_server.ops.onnx_ml.tree_checks import (
    BRANCHES,
    check_listed_nodes,
    check_numbered_nodes,
    is_branch,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

# In the order of their numbers, which the newest op has in place of their names.
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# Each is stored as a list or, in the next slot, as a tensor.
_WEIGHTS, _BASE = 1, 3


def _given(op: OpContext, slot: int) -> Fact:
    return op[slot + 1] if op[slot] is ABSENT else op[slot]


def _aggregate(op: OpContext) -> str:
    stated = op.get("aggregate_function", "SUM")
    return stated if isinstance(stated, str) else _AGGREGATES[int(stated)]


def _prefix(op: OpContext) -> str:
    return "class" if label_count(op) else "target"


def _targets(op: OpContext) -> int:
    count = label_count(op) or int(op.get("n_targets", 0))
    if count < 1:
        raise op.bad_attribute("n_targets", f"`{op.spelling}` needs `n_targets` of at least 1")
    return count


def _is_binary(op: OpContext) -> bool:
    return 0 < label_count(op) <= 2


def _has_one_sum(op: OpContext) -> bool:
    """Whether a classifier of two classes has the usual form, where leaves hold weights for the first."""
    return not any(op.get("class_ids", ()))


def _ending(op: OpContext) -> Ending:
    if not _is_binary(op):
        return ending_of(op, _targets(op), _targets(op))
    transform = transform_of(op)
    return Ending(transform, transform == "LOGISTIC" and label_count(op) == 2 and _has_one_sum(op), True)


def _listed_shape(op: OpContext) -> list[PartialShape]:
    (rows, features), targets = rows_and_features(op, least_rank=2), _targets(op)
    check_listed_nodes(op, _prefix(op), targets, features)
    allowed = (0, 1, 2) if _is_binary(op) else (0, targets)
    for name in ("base_values", "base_values_as_tensor"):
        if length(op, name) not in allowed:
            raise wrong_length(op, name, f"{targets:,}, one for each score")
    return result_shapes(op, rows, targets)


def _classifier_shape(op: OpContext) -> list[PartialShape]:
    first_given(op, "classlabels_strings", "classlabels_int64s")
    return _listed_shape(op)


def _numbered_shape(op: OpContext) -> list[PartialShape]:
    (rows, features), targets = rows_and_features(op, least_rank=2), _targets(op)
    for name, choices in (("aggregate_function", _AGGREGATES), ("post_transform", TRANSFORMS)):
        check_range(op, name, np.array([op.get(name)]), len(choices), "its choices")
    check_numbered_nodes(op, targets, features)
    return result_shapes(op, rows, targets)


def _starts(*columns: Array) -> Array:
    """Where each run of equal rows starts."""
    return np.flatnonzero(np.logical_or.reduce([np.diff(each, prepend=each[:1] - 1) for each in columns]))


def _sum_of_leaves(op: OpContext, weights: Array) -> tuple[Bounds, int]:
    """The lowest and the highest leaf of each tree, added up for each score, and the number of trees.

    A leaf may have no weight for a score, or several.
    """
    columns = [integers(op, f"{_prefix(op)}_{name}") for name in ("nodeids", "treeids", "ids")]
    order = np.lexsort(columns)
    nodes, trees, scores = (column[order] for column in columns)
    leaves = _starts(nodes, trees, scores)
    groups = _starts(trees[leaves], scores[leaves])
    totals = _starts(scores[leaves][groups])

    def peak(values: Array) -> float:
        each_leaf = np.add.reduceat(np.maximum(values, 0), leaves)
        return float(np.add.reduceat(np.maximum.reduceat(each_leaf, groups), totals).max())

    wide = weights[order].astype(np.float64)
    with np.errstate(over="ignore"):
        return Bounds(-peak(-wide), peak(wide), False), np.unique(trees).size


def _rounded(op: OpContext, sums: Bounds, trees: int, base: Bounds) -> list[Bounds | None]:
    """The results, given the exact sums over all trees."""
    size, dtype = sums.high - sums.low + magnitude(base), op.environment.effective(op.dtypes[-1])
    terms = hull([sums, base])
    if _aggregate(op) == "AVERAGE":
        sums = multiply(sums, point(1 / max(trees, 1)))
    rounded = rounded_sum(add(sums, base), terms, size, trees + 1, dtype or dtypes.FLOAT16, False)
    return result_bounds(op, rounded, _ending(op))


def _adds_each_base(op: OpContext) -> bool:
    """onnxruntime may leave one out for two classes, and for a score that no leaf has a weight for."""
    if _is_binary(op):
        return _has_one_sum(op) and _given(op, _BASE).shape == (1,)
    return _aggregate(op) in ("SUM", "AVERAGE")


def _listed_bounds(op: OpContext) -> list[Bounds | None] | None:
    weights, base = _given(op, _WEIGHTS), _given(op, _BASE)
    if weights.value is None or not weights.value.size or not weights.bounds.finite:
        return None
    if weights.dtype not in dtypes.FLOATS or weights.value.size != length(op, f"{_prefix(op)}_ids"):
        return None
    start = point(0) if base is ABSENT else base.bounds
    return _rounded(
        op, *_sum_of_leaves(op, weights.value), start if _adds_each_base(op) else hull([start, point(0)])
    )


def _numbered_bounds(op: OpContext) -> list[Bounds | None] | None:
    weights, trees = op[_WEIGHTS].bounds, length(op, "tree_roots")
    if not weights.finite:
        return None
    return _rounded(op, multiply(hull([weights, point(0)]), point(trees)), trees, point(0))


def _spoils_a_whole_tree(flow: Flow) -> bool:
    """Whether some tree has only spoiled leaves, so that it does not matter which the features choose."""
    op, is_spoiled = flow.op, certain(flow.cells)
    if "tree_roots" in op.attributes.values:
        return bool(is_spoiled.all() and length(op, "tree_roots"))
    trees, nodes = (integers(op, f"{_prefix(op)}_{name}") for name in ("treeids", "nodeids"))
    if is_spoiled.size not in (1, trees.size):
        return False
    is_leaf = ~is_branch(op)
    leaves = zip(integers(op, "nodes_treeids")[is_leaf], integers(op, "nodes_nodeids")[is_leaf], strict=True)
    unweighted = {tree for tree, _ in set(leaves) - set(zip(trees, nodes, strict=True))}
    return bool(set(trees) - unweighted - set(trees[~np.broadcast_to(is_spoiled, trees.shape)]))


def _flow(flow: Flow) -> Taint | None:
    op = flow.op
    if flow.operand == 0:
        return None
    if flow.operand >= _BASE:
        return flow.taint if _adds_each_base(op) else flow.undecided()
    is_summed = _has_one_sum(op) if _is_binary(op) else _aggregate(op) in ("SUM", "AVERAGE")
    return flow.somewhere() if is_summed and _spoils_a_whole_tree(flow) else flow.undecided()


def _harmless_thresholds(op: OpContext, values: Array) -> Array:
    """An Inf parts the missing values from all others. A leaf and a test against a set read no threshold."""
    modes = op.get("nodes_modes", ())
    if isinstance(modes, tuple):
        unread = ~is_branch(op)
    else:
        unread = np.asarray(modes.array() == BRANCHES.index("BRANCH_MEMBER"))
    return np.isinf(values) | (unread.reshape(values.shape) if unread.size == values.size else False)


_ENSEMBLE = define(
    like=MODEL,
    choices={"post_transform": TRANSFORMS, "aggregate_function": _AGGREGATES},
    by_design={
        **dict.fromkeys(("nodes_values", "nodes_values_as_tensor", "nodes_splits"), _harmless_thresholds),
        # A NaN ends each set of members. Hit rates are only for speed.
        **dict.fromkeys(("membership_values", "nodes_hitrates", "nodes_hitrates_as_tensor"), anywhere),
    },
    bounds=_listed_bounds,
    flow=through_scores(_flow, _ending),
)


def _two_stumps(prefix: str, ids: str, more: str) -> str:
    return f"""<nodes_treeids = [0, 0, 0, 1, 1, 1], nodes_nodeids = [0, 1, 2, 0, 1, 2],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF"],
        nodes_featureids = [0, 0, 0, 1, 0, 0], nodes_values = [0.5, 0.0, 0.0, 0.0, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0, 1, 0, 0], nodes_falsenodeids = [2, 0, 0, 2, 0, 0],
        {prefix}_treeids = [0, 0, 1, 1], {prefix}_nodeids = [1, 2, 1, 2], {prefix}_ids = [{ids}],
        {prefix}_weights = [0.25, 3.0, -2.0, 0.5], {more}>([3,2])"""


define(
    "TreeEnsembleRegressor",
    like=_ENSEMBLE,
    stored=("target_weights", "target_weights_as_tensor", "base_values", "base_values_as_tensor"),
    shape=_listed_shape,
    examples=[
        f"TreeEnsembleRegressor{_two_stumps('target', ids, more)}"
        for ids, more in [
            ("0, 0, 0, 0", "n_targets = 1, base_values = [10.0]"),
            ("0, 0, 0, 0", 'n_targets = 1, aggregate_function = "AVERAGE", post_transform = "LOGISTIC"'),
            ("0, 1, 0, 0", 'n_targets = 2, aggregate_function = "MIN", base_values = [5.0, 6.0]'),
        ]
    ],
)
define(
    "TreeEnsembleClassifier",
    like=_ENSEMBLE,
    stored=("class_weights", "class_weights_as_tensor", "base_values", "base_values_as_tensor"),
    shape=_classifier_shape,
    examples=[
        f"label, y = TreeEnsembleClassifier{_two_stumps('class', ids, more)}"
        for ids, more in [
            ("0, 0, 0, 0", "classlabels_int64s = [4, 7]"),
            ("0, 0, 0, 0", 'classlabels_int64s = [4, 7], base_values = [1.0], post_transform = "LOGISTIC"'),
            ("0, 1, 2, 0", 'classlabels_strings = ["a", "b", "c"], post_transform = "SOFTMAX"'),
        ]
    ],
)
define(
    "TreeEnsemble",
    like=_ENSEMBLE,
    since=5,
    fixed_types=False,
    choices={},
    stored=("leaf_weights",),
    shape=_numbered_shape,
    bounds=_numbered_bounds,
    examples=[
        f"""TreeEnsemble<n_targets = 2, tree_roots = [0, 1], nodes_featureids = [0, 1],
        nodes_modes = uint8[2] {{0, 3}}, nodes_splits = float[2] {{0.5, 0}}, nodes_trueleafs = [1, 1],
        nodes_falseleafs = [1, 1], nodes_truenodeids = [0, 2], nodes_falsenodeids = [1, 3],
        leaf_targetids = [0, 1, 0, 0], leaf_weights = float[4] {{0.25, 3, -2, 0.5}}, {more}>([3,2])"""
        for more in ("aggregate_function = 0", "aggregate_function = 1", "post_transform = 1")
    ],
)
