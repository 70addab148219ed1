"""Fourier transforms and their filters."""

from nanlint_server.facts.cells import certain
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dims
from nanlint_server.ops.common.flows import Flow, per_taint
from nanlint_server.ops.entry import Summing
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _stft_shape(op: OpContext) -> PartialShape:
    # PyTorch exports a real signal without its last axis. ONNX's inference refuses that; runtimes run it.
    signal, window = op.ranked(0, 2, 3), op.ranked(2, 1, 1)
    step, length = ((op.items(index) or [None])[0] for index in (1, 3))
    length = window[0] if window else length
    frames = None
    if signal and length is not None and isinstance(step, int) and step > 0:
        frames = dims.maximum(dims.floor_div(signal[1] - length, step) + 1, 0)
    bins = dims.floor_div(length, 2) + 1 if length is not None and op.get("onesided") else length
    return signal[0] if signal else None, frames, bins, 2


def _frames_cover_signal(op: OpContext) -> bool:
    signal, (step, *_) = op[0].shape, op.ints(1) or (0,)
    length, *_ = op[2].shape or op.ints(3) or (0,)
    if not signal or not isinstance(length, int) or not 0 < step <= length:
        return False
    return dims.modulo(signal[1] - length, step) == 0


def _stft_flow(flow: Flow) -> Taint | None:
    """Every frame reads the whole window, but the end of the signal may be in no frame."""
    op = flow.op
    if flow.operand:
        return flow.somewhere() if flow.operand == 2 else flow.undecided()
    is_real = op[0].shape is not None and op[0].shape[2:] in ((), (1,))
    is_read = is_real and (
        _frames_cover_signal(op) or (flow.full_cells.shape[1] == 1 and certain(flow.cells).any())
    )
    return flow.somewhere() if is_read else flow.maybe_somewhere()


def _dft_flow(flow: Flow) -> Taint | None:
    """A length may cut the signal short, and the inverse of half a spectrum skips some imaginary parts."""
    op = flow.op
    skips = op.given(1) or (op.get("inverse") and op.get("onesided"))
    return flow.undecided() if flow.operand or skips else flow.somewhere()


# Where a bin is exactly 0, onnxruntime's transform may leave a rounding error, so neither is folded.
_FOURIER = define(foldable=lambda op: False, summing=Summing(), hazards=[Overflow()])

define(
    "STFT",
    like=_FOURIER,
    shape=_stft_shape,
    flow=per_taint(_stft_flow),
    examples=["STFT([1,8,1], 2, [4])", "STFT<onesided = 0>([2,8,1], 3, , 3)"],
)
define(
    "DFT",
    like=_FOURIER,
    flow=per_taint(_dft_flow),
    onnx_mended_in=lambda op: "1.21" if op.get("inverse") and op.get("onesided") else None,
    examples=["DFT([1,4,1])", "DFT([1,5,2], 3)"],
)
define("MelWeightMatrix", fixed_types=True)
