"""What onnxruntime refuses in the lists of a tree ensemble. A forest has millions of nodes, so none loops."""

import numpy as np

from nanlint_server.ir.dims import Dim
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.onnx_ml.attributes import (
    check_range,
    check_same_length,
    first_given,
    integers,
    length,
)
from nanlint_server.ops.op_context import OpContext

# In the order of their numbers, which the newest op has in place of their names.
BRANCHES = tuple(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))


def is_branch(op: OpContext) -> Array:
    return np.asarray(np.array(op.get("nodes_modes", ()), object) != "LEAF", bool)


def _is_among(values: Array, known: Array) -> Array:
    """As `np.isin`, which takes seconds on a million numbers that lie far apart."""
    ordered = np.sort(known)
    return np.asarray(np.searchsorted(ordered, values, "left") < np.searchsorted(ordered, values, "right"))


def _check_features(op: OpContext, read: Array, features: Dim | None) -> None:
    if isinstance(features, int):
        check_range(op, "nodes_featureids", read, features, f"the features of {op.shaped(0)}")


def _keys(trees: Array, nodes: Array) -> Array:
    """One number for a node of a tree. Two nodes may share one, which only hides a fault."""
    return np.asarray(trees * 2**32 + nodes)


def _check_nodes_exist(op: OpContext, name: str, trees: Array, nodes: Array, known: Array) -> None:
    missing = np.flatnonzero(~_is_among(_keys(trees, nodes), known))
    if missing.size:
        at = missing[0]
        raise op.bad_attribute(name, f"`{name}` holds {nodes[at]}, but tree {trees[at]} has no such node")


def check_listed_nodes(op: OpContext, prefix: str, targets: int, features: Dim | None) -> None:
    """For the older ops, where a leaf is a node too, and has weights in lists that start with `prefix`."""
    children = "nodes_truenodeids", "nodes_falsenodeids"
    check_same_length(op, "nodes_nodeids", "nodes_treeids", "nodes_modes", "nodes_featureids", *children)
    check_same_length(op, f"{prefix}_ids", f"{prefix}_nodeids", f"{prefix}_treeids")
    for ids, name in (("nodes_nodeids", "nodes_values"), (f"{prefix}_ids", f"{prefix}_weights")):
        if length(op, ids):
            check_same_length(op, ids, first_given(op, name, f"{name}_as_tensor"))
    if unknown := set(op.get("nodes_modes", ())) - {"LEAF", *BRANCHES}:
        listed = ", ".join(f"`{mode}`" for mode in ("LEAF", *BRANCHES))
        raise op.bad_attribute("nodes_modes", f"the mode `{min(unknown)[:60]}` is not one of {listed}")
    check_range(op, f"{prefix}_ids", integers(op, f"{prefix}_ids"), targets, "the scores")
    trees, branches = integers(op, "nodes_treeids"), is_branch(op)
    known = _keys(trees, integers(op, "nodes_nodeids"))
    name = f"{prefix}_nodeids"
    _check_nodes_exist(op, name, integers(op, f"{prefix}_treeids"), integers(op, name), known)
    is_root = np.diff(trees, prepend=trees[:1] - 1) != 0
    reached = [known[is_root]]
    for name in children:
        nodes = integers(op, name)[branches]
        _check_nodes_exist(op, name, trees[branches], nodes, known)
        reached.append(_keys(trees[branches], nodes))
    # onnxruntime does not look at the feature of a node that nothing leads to.
    if _is_among(known, np.concatenate(reached)).all():
        _check_features(op, integers(op, "nodes_featureids")[branches], features)


def check_numbered_nodes(op: OpContext, targets: int, features: Dim | None) -> None:
    """For the newest op, where a branch's child is an index into the branches or into the leaves."""
    sides = [(f"nodes_{side}nodeids", f"nodes_{side}leafs") for side in ("true", "false")]
    check_same_length(op, "nodes_featureids", "nodes_modes", "nodes_splits", *sides[0], *sides[1])
    check_same_length(op, "leaf_targetids", "leaf_weights")
    ids, is_leaf = (np.concatenate([integers(op, side[part]) for side in sides]) for part in (0, 1))
    reached = np.concatenate([integers(op, "tree_roots"), ids[is_leaf == 0]])
    # onnxruntime does not look at a node that nothing leads to.
    if not _is_among(np.arange(length(op, "nodes_featureids")), reached).all():
        return
    modes = op.get("nodes_modes").array()
    # It takes the number after the last mode for a leaf, which reads no feature and has no children.
    if modes is None or modes.dtype != np.uint8 or (modes == len(BRANCHES)).any():
        return
    check_range(op, "nodes_modes", modes, len(BRANCHES), "the modes")
    _check_features(op, integers(op, "nodes_featureids"), features)
    leaves = integers(op, "leaf_targetids")
    used = _is_among(np.arange(leaves.size), ids[is_leaf != 0])
    check_range(op, "leaf_targetids", leaves[used], targets, "the scores")
