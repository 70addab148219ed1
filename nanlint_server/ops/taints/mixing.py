"""Where NaN and Inf go in ops that combine many elements into each result: one rule for each op."""

from collections.abc import Callable, Iterator

from nanlint_server.ir.dims import Shape
from nanlint_server.ops.facts import NAN, NEG_INF, NON_FINITE, POS_INF, Taint
from nanlint_server.ops.families import GLOBAL_POOLS, NORMS, REDUCTIONS
from nanlint_server.ops.taints import products, rows, windows
from nanlint_server.ops.taints.cells import Flow, all_along, is_set, loose
from nanlint_server.ops.use import Use


def _position(flow: Flow) -> Taint | None:
    """An Inf has its place in the order, and a NaN has none."""
    return loose(flow.taint, 0, NAN) if flow.taint.kinds & NAN else None


def _dropout(flow: Flow) -> Taint | None:
    use = flow.use
    at_rest = use.version >= 7 and (not use.given(2) or use[2].bounds.high == 0)
    return flow.taint if at_rest and flow.operand == 0 else flow.undecided()


def _loss(flow: Flow) -> Taint | None:
    counts = flow.operand == 0 and flow.use.get("ignore_index") is None
    return flow.somewhere() if counts and flow.taint.some == NAN else flow.undecided()


def _attention(flow: Flow) -> Taint | None:
    """Kernels differ on what they read of hidden keys, and on a row that is wholly hidden."""
    use, some = flow.use, flow.taint.some
    query, key, value, mask = (flow.operand == index for index in range(4))
    if use.given(6) or any("window" in name for name in use.node.attributes.values):
        return flow.undecided()
    unmasked = not use.given(3) or (use[3].dtype == use[0].dtype and use[3].bounds.finite)
    all_keys = not use.get("is_causal")
    if mask and all_keys and flow.taint.kinds == NEG_INF and len(use[3].taints) == 1 and use[3].shape:
        hides_row = all_along(is_set(flow.full_cells, NEG_INF), (-1,)).any()
        return flow.undecided() if hides_row else None
    sure = (
        (query and unmasked and some == NAN)
        or (key and unmasked and all_keys and some == NAN)
        or (value and unmasked and all_keys and some)
        or (mask and all_keys and some and not some & ~(NAN | POS_INF) and not use.get("softcap"))
    )
    if not sure:
        return flow.undecided()
    return Taint(flow.taint.origin, NON_FINITE, NON_FINITE if value else NAN)


_RULES: dict[str, Callable[[Flow], Taint | None]] = {
    **dict.fromkeys(REDUCTIONS | GLOBAL_POOLS, rows.reduction),
    **dict.fromkeys(rows.PEAKS, rows.peak),
    **dict.fromkeys(NORMS - {"GroupNormalization"}, rows.norm),
    **dict.fromkeys(("Softmax", "LogSoftmax"), rows.softmax),
    **dict.fromkeys(("ArgMax", "ArgMin", "Hardmax"), _position),
    **dict.fromkeys(("MatMul", "Gemm"), products.matrix_product),
    **dict.fromkeys(("Conv", "ConvTranspose", "AveragePool", "LpPool"), windows.sliding_sum),
    **dict.fromkeys(("Resize", "Upsample"), windows.resize),
    **dict.fromkeys(products.ABSORBING, products.absorbed),
    "BatchNormalization": products.batch_norm,
    "Einsum": products.einsum,
    "RotaryEmbedding": products.rotation,
    "MaxPool": windows.max_pool,
    "Dropout": _dropout,
    "SoftmaxCrossEntropyLoss": _loss,
    "Attention": _attention,
}


def through_mixing(use: Use, result: Shape | None) -> Iterator[Taint | None]:
    """The taints of the first result. An op with no rule may pass anything on, or nothing."""
    rule = _RULES.get(use.op, Flow.undecided)
    for index, operand in enumerate(use.operands):
        for taint in operand.taints:
            yield rule(Flow(use, index, taint, result))
