"""What is proven of a NaN that meets a standard op. `test_examples` holds each proof against an oracle."""

import numpy as np
import onnx
import pytest
from support.examples import Example, runtime_for
from support.linting import complete, lint

from nanlint_server.ops.entry import Entry
from nanlint_server.ops.events import Skipped


def verdict(opset, node, slot, constant=False, where=0):
    """The severity of one NaN in an operand. The others are inputs, or with `constant` all ones."""
    example = Example(Entry(), node, opset)
    inputs, stored = [], []
    for operand in example.random:
        array = np.ones(operand.shape, np.float32 if operand.is_float else np.int64)
        if operand is example.slots[slot]:
            array.flat[where] = np.nan
        if constant or operand is example.slots[slot]:
            stored.append(operand.stored(array))
        else:
            inputs.append(operand.declared())
    report = lint(example.text(inputs, stored))
    assert not [each for each in report.analyses[0].root.events if isinstance(each.event, Skipped)]
    (finding,) = [finding for finding in report.findings if "non-finite" in finding.rule]
    return finding.severity


@pytest.mark.parametrize(
    ("opset", "node", "slot", "severity"),
    [
        (21, "RNN<hidden_size = 2>(x, [1,2,4], [1,2,2], [1,4])", 0, "error"),
        (21, "GRU<hidden_size = 2>(x, [1,6,4], [1,6,2])", 1, "error"),
        (21, "LSTM<hidden_size = 2>(x, [1,8,4], [1,8,2])", 2, "error"),
        # With a bias, onnxruntime makes a number of the NaN.
        (21, "LSTM<hidden_size = 2>(x, [1,8,4], [1,8,2], [1,16])", 0, "warning"),
        (21, "LSTM<hidden_size = 2>(x, [1,8,4], [1,8,2], , int32[3])", 0, "warning"),
        (21, "GridSample([1,2,3,3], [1,2,2,2])", 0, "warning"),
        (21, 'GridSample<padding_mode = "border">([1,2,1,1], [1,2,2,2])', 0, "error"),
        (21, "RoiAlign([1,1,4,4], [1,4], {0})", 0, "warning"),
        (21, "STFT([1,8,1], 2, [4])", 0, "error"),
        (21, "STFT([1,9,1], 2, [4])", 2, "error"),
        (21, "ReverseSequence(x, int64[3])", 0, "error"),
        (21, "CenterCropPad<axes = [2]>(x, {6})", 0, "error"),
        (21, "CenterCropPad<axes = [2]>([2,3,4], int64[1])", 0, "warning"),
        (21, "Col2Im([1,4,4], {3, 3}, {2, 2})", 0, "error"),
        (21, "MaxUnpool<kernel_shape = [2]>([1,1,2], int64[1,1,2] {0, 2})", 0, "error"),
        (21, "MaxUnpool<kernel_shape = [2]>([1,1,2], int64[1,1,2])", 0, "warning"),
        (21, "AffineGrid([2,2,3], {2, 1, 3, 3})", 0, "error"),
        (22, "DeformConv([1,2,3,3], [2,2,2,2], [1,8,2,2])", 1, "error"),
        (24, "TensorScatter(x, [2,1,4], int64[2])", 1, "error"),
        (24, "TensorScatter(x, [2,1,4], int64[2])", 0, "warning"),
        (24, "TensorScatter(x, [2,1,4])", 0, "hint"),
        (21, 'ScatterND<reduction = "add">([3,2], int64[2,1], [2,2])', 0, "error"),
        (21, 'ScatterND<reduction = "add">([3,2], int64[2,1], [2,2])', 2, "error"),
        # A later update may write over the NaN.
        (21, "ScatterND([3,2], int64[2,1], [2,2])", 2, "warning"),
        (28, "SwiGLU(x, x)", 0, "error"),
        (29, "GeGLU(x, x)", 1, "error"),
        (21, "ConvTranspose<pads = [1, 1]>([1,2,3], [2,2,3])", 1, "error"),
        (21, "ConvTranspose<pads = [1, 1]>([1,2,1], [2,2,3])", 1, "warning"),
    ],
)
def test_a_nan_is_proven_to_pass_unless_runtime_values_decide(opset, node, slot, severity):
    assert verdict(opset, node, slot) == severity


@pytest.mark.parametrize(
    ("node", "slot"),
    [
        ("Attention<is_causal = 1>([1,2,2,4], [1,2,5,4], [1,2,5,2])", 1),
        ("Attention<is_causal = 1>([1,2,2,4], [1,2,5,4], [1,2,5,2])", 2),
        ("RotaryEmbedding([1,2,3,4], [5,2], [5,2], int64[1,3])", 1),
        ("ScatterND([3,2], int64[2,1], [2,2])", 2),
        ("ScatterElements([3,2], int64[2,2], [2,2])", 2),
    ],
)
def test_a_nan_in_every_element_passes_whichever_are_chosen(node, slot):
    assert verdict(23, node, slot) == "warning"
    assert verdict(23, node, slot, where=slice(None)) == "error"


@pytest.mark.parametrize(
    ("node", "severity"),
    [
        ("ArgMax(x)", "warning"),
        ("Hardmax(x)", "warning"),
        ("y, i = TopK(x, {1})", "warning"),
        ("QuantizeLinear(x, 0.5)", "warning"),
        ("GlobalMaxPool(x)", "warning"),
        ("LRN<size = 3>([1,4,2,2])", "error"),
        ("DFT([1,4,1])", "error"),
        ("InstanceNormalization(x, [3], [3])", "error"),
        ('Resize<mode = "linear">([1,1,2,2], , , {1, 1, 4, 4})', "error"),
    ],
)
def test_a_constant_nan_that_is_not_folded_is_still_followed(node, severity):
    assert verdict(21, node, 0, constant=True) == severity


@pytest.mark.parametrize(
    ("node", "x"),
    [
        ("Tanh(x)", np.linspace(-12, 12, 200_000).reshape(-1, 4)),
        ("Sigmoid(x)", np.linspace(10, 24, 200_000).reshape(-1, 4)),
        (
            "LayerNormalization <epsilon = 1e-12> (x, gain)",
            [[np.nextafter(np.float32(1e4), np.float32(1e5)), 1e4, 1e4, 1e4]],
        ),
    ],
)
def test_bounds_hold_where_onnxruntime_strays_from_the_exact_function(node, x):
    text = complete(f"g (float[N,4] x) => (y) <float[4] gain = {{1, 1, 1, 1}}> {{ y = {node} }}")
    low, high, _ = lint(text, ranges={"x": (-2e4, 2e4)}).analyses[0].root.facts["y"].bounds
    (y,) = runtime_for(onnx.parser.parse_model(text))({"x": np.array(x, np.float32)})
    assert low <= y.min() <= y.max() <= high
