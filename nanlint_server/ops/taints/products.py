"""Sums of products, which never turn a NaN or Inf back into a number."""

from nanlint_server.ops.facts import NAN, POS_INF, Taint
from nanlint_server.ops.taints.cells import Flow, loose, spread

# Every element of every float operand has a part in some element of the first result.
ABSORBING = frozenset(
    {"CumSum", "DequantizeLinear", "GroupNormalization", "LRN", "MeanVarianceNormalization", "DFT"}
    | {"LpNormalization"}
)


def absorbed(flow: Flow) -> Taint | None:
    if flow.use.get("exclusive"):
        return loose(flow.taint, 0, flow.mixed_kinds)
    return flow.somewhere() if flow.cells.ndim else flow.in_place()


def matrix_product(flow: Flow) -> Taint | None:
    use, operand = flow.use, flow.operand
    if 0 in (use.get("alpha"), use.get("beta")):
        return loose(flow.taint, 0, flow.mixed_kinds)
    if operand == 2:
        return flow.in_place()
    if any(len(use[index].shape or ()) < 2 for index in (0, 1)):
        return absorbed(flow)
    cells = flow.full_cells.swapaxes(-1, -2) if use.get("trans" + "AB"[operand]) else flow.full_cells
    # An element on the left spoils its row, and one on the right its column.
    return flow.placed(spread(cells, (-1 - operand,), flow.mixed_kinds))


def einsum(flow: Flow) -> Taint | None:
    letters = flow.use.get("equation").partition("->")[0].split(",")[flow.operand].replace(".", "")
    reads_diagonal = len(set(letters)) < len(letters)
    return flow.undecided() if reads_diagonal else absorbed(flow)


def rotation(flow: Flow) -> Taint | None:
    return flow.undecided() if flow.operand else absorbed(flow)


def batch_norm(flow: Flow) -> Taint | None:
    is_variance, kinds = flow.operand == 4, flow.taint.kinds
    if is_variance and kinds & POS_INF:
        # An infinite variance gives zeros.
        return None if kinds == POS_INF else loose(flow.taint, 0, NAN)
    if flow.operand == 0:
        return flow.in_place() if len(flow.use.dtypes) == 1 else absorbed(flow)
    return per_channel(flow) if flow.full_cells.ndim == 1 else absorbed(flow)


def per_channel(flow: Flow) -> Taint | None:
    """For an operand whose first axis is the result's second."""
    if not flow.result or len(flow.result) < 2 or not flow.use[flow.operand].shape:
        return absorbed(flow)
    cells = flow.full_cells
    channels = spread(cells, tuple(range(1, cells.ndim)), flow.mixed_kinds)
    return flow.placed(channels.reshape(-1, *[1] * (len(flow.result) - 2)))
