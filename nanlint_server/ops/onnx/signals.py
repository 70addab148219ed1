"""Fourier transforms and their filters."""

from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dims
from nanlint_server.ops.common.flows import absorbed, per_taint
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


define("STFT", shape=_stft_shape, hazards=[Overflow()], examples=["STFT([1,8,1], 2, [4])"])
define("DFT", flow=per_taint(absorbed), hazards=[Overflow()], examples=["DFT([1,4,1])"])
define("MelWeightMatrix", fixed_types=True)
