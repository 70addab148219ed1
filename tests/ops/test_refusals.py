"""What onnxruntime refuses for every input is an error, and the mended node is none.

A row is an opset, a node as `support.examples` writes them, and a part of the message.
In the node, `«wrong|right»` stands for what differs between the two.
"""

import numpy as np
import pytest
from support.examples import Example
from support.linting import complete, lint
from support.refusals import runs, twins

from nanlint_server.ops.entry import Entry

LSTM = "x, [1,8,4], [1,8,2]"
GRU = "x, [1,6,4], [1,6,2]"
HEADS = "[2,2,3,4], [2,2,5,4], [2,2,5,4]"
PACKED = "Attention<q_num_heads = 2, kv_num_heads = 2>"
IMAGE = "uint8[1,2,3,3]"
DOUBLED = "([1,1,2,2], , float[4] {1, 1, 2, 2})"

RECURRENT = [
    (18, "LSTM<hidden_size = 2>([2,1,3], [1,8,«4|3»], [1,8,2])", "needs the shape [1,8,3]"),
    (21, "GRU<hidden_size = 2>(x, [1,6,4], [1,«8|6»,2])", "needs the shape [1,6,2]"),
    (21, "RNN<hidden_size = «3|2»>(x, [1,2,4], [1,2,2])", "needs the shape [1,3,4]"),
    (21, "RNN«|<hidden_size = 2>»(x, [1,2,4], [1,2,2])", "needs the attribute `hidden_size`"),
    (21, f"LSTM<hidden_size = 2>({LSTM}, [1,«8|16»])", "8 * hidden_size"),
    (21, f"LSTM<hidden_size = 2>({LSTM}, , int32[«2|3»])", "(batch)"),
    (21, f"LSTM<hidden_size = 2>({LSTM}, , int32[3] {{1, 0, «3|2»}})", "length 3"),
    (21, f"LSTM<hidden_size = 2>({LSTM}, , , [1,«1|3»,2])", "needs the shape [1,3,2]"),
    (21, f"LSTM<hidden_size = 2>({LSTM}, , , , [«3,1|1,3»,2])", "needs the shape [1,3,2]"),
    (21, f"LSTM<hidden_size = 2>({LSTM}, , , , , [1,«8|6»])", "3 * hidden_size"),
    (21, f"LSTM<hidden_size = 2, layout = «2|0»>({LSTM})", "`layout`"),
    (21, f"LSTM<hidden_size = 2, clip = «0.0|1.0»>({LSTM})", "`clip`"),
    (21, f'GRU<hidden_size = 2, direction = "«bidirectional|reverse»">({GRU})', "needs the shape [2,6,4]"),
    (21, f'GRU<hidden_size = 2, direction = "«backward|reverse»">({GRU})', "`backward`"),
    (21, f'GRU<hidden_size = 2, activations = ["Sigmoid", "«Gelu|TANH»"]>({GRU})', "`Gelu`"),
    (21, f'GRU<hidden_size = 2, activations = ["Sigmoid"«|, "Relu"»]>({GRU})', "2 for each direction"),
    (21, 'RNN<hidden_size = 2, activations = ["«tanh|Tanh»"]>(x, [1,2,4], [1,2,2])', "`tanh`"),
]
ATTENTION = [
    (23, "Attention([1,2,3,4], [1,2,3,«5|4»], [1,2,3,5])", "head size 4"),
    (23, "Attention([1,«3|4»,3,4], [1,2,5,4], [1,2,5,4])", "3 heads"),
    (23, "Attention([1,2,3,4], [1,2,5,4], [1,«1|2»,5,4])", "head count"),
    (23, "Attention([1,2,3,4], [1,2,5,4], [1,2,«6|5»,4])", "length 5"),
    (23, "Attention([«2|1»,2,3,4], [1,2,5,4], [1,2,5,4])", "batch size"),
    (23, f"Attention<kv_num_heads = «1|2»>({HEADS})", "`kv_num_heads` is 1"),
    (23, f"{PACKED}([1,3,8], [«1,2,5,4|1,5,8»], [1,5,8])", "needs rank 3"),
    (23, f"{PACKED}([1,3,8], [1,5,8], [1,5,«9|6»])", "9 features"),
    (23, "Attention<q_num_heads = 2«|, kv_num_heads = 2»>(x, x, x)", "`kv_num_heads`"),
    (23, f"Attention({HEADS}, [«4|3»,5])", "does not broadcast"),
    (23, f"Attention({HEADS}, [3,«4|5»])", "does not broadcast"),
    (24, f"Attention({HEADS}, bool[3,«6|5»])", "does not broadcast"),
    (24, f"Attention({HEADS}, , , , {{1, «6|5»}})", "count 6"),
    (23, f"y, k, v = Attention({HEADS}, , [2,2,1,4]«|, [2,2,1,4]»)", "together"),
    (23, f"y, k, v = Attention({HEADS}, , [2,2,1,4], [2,2,«2|1»,4])", "past length"),
    (23, f"y, k, v = Attention({HEADS}, [3,«5|6»], [2,2,1,4], [2,2,1,4])", "does not broadcast"),
    (23, "RotaryEmbedding([2,2,3,4], [5,«4|2»], [5,«4|2»], int64[2,3])", "half the rotated size"),
    (23, "RotaryEmbedding([2,2,3,4], [5,2], [5,2], int64[«1|2»,3])", "batch, length"),
    (23, "RotaryEmbedding([1,2,2,4], [5,2], [5,2], int64[1,2] {0, «5|4»})", "position 5"),
    (23, "RotaryEmbedding<num_heads = «3|2»>([2,3,8], [2,3,2], [2,3,2])", "3 heads"),
    (23, "RotaryEmbedding<rotary_embedding_dim = «6|4»>([2,2,3,4], [2,3,2], [2,3,2])", "head size"),
]
SCALES = [
    (18, "DequantizeLinear(int8[2,3], [«2|3»])", "along axis 1"),
    (21, "DequantizeLinear<axis = 5>(int8[2,3], [«3|1»])", "axis 5"),
    (21, "QuantizeLinear([2,3], [3], int8[«|3»])", "the shape of the scale"),
    (21, "QuantizeLinear<output_dtype = «3|2»>([2,3], [], uint8[])", "`output_dtype`"),
    (21, "DequantizeLinear<block_size = 2>(int8[2,5], [2,«2|3»])", "each block of 2"),
    (21, "QuantizeLinear<block_size = 2>([2,5], [«|2,3»])", "each block of 2"),
    (21, "MatMulInteger(uint8[2,3], uint8[3,4], uint8[«3|1»])", "each row"),
    (21, "MatMulInteger(uint8[2,3], uint8[2,3,4], uint8[], uint8[«4|2,1,4»])", "each column"),
    (21, "QLinearMatMul(uint8[2,3], [], uint8[], uint8[3,4], [«3|4»], uint8[4], [], uint8[])", "each column"),
    (21, f"ConvInteger({IMAGE}, uint8[3,2,2,2], uint8[«2|»])", "must be a scalar"),
    (21, f"QLinearConv({IMAGE}, [], uint8[], uint8[3,2,2,2], [«2|3»], uint8[], [], uint8[])", "each filter"),
]
GROUPS = [
    (18, "Conv<group = 2>([1,4,4], [«3|4»,2,1])", "3 filters"),
    (21, "ConvTranspose<group = 2>([1,«3|4»,3], [«3|4»,1,2])", "3 channels"),
    (21, f"ConvInteger<group = 2>({IMAGE}, uint8[«3|2»,1,2,2])", "3 filters"),
    (22, "DeformConv<group = 2>([1,2,3,3], [«3|2»,1,2,2], [1,8,2,2])", "3 filters"),
    (22, "DeformConv<offset_group = 3>([1,«2|3»,3,3], [2,«2|3»,2,2], [1,24,2,2])", "offset groups"),
    (22, "DeformConv([1,2,3,3], [2,2,2,2], [1,«6|8»,2,2])", "an offset for each"),
    (18, "GroupNormalization<num_groups = 2>([2,4,3], [«4|2»], [2])", "each group"),
    (21, "GroupNormalization<num_groups = 2>([2,4,3], [«2|4,1»], [1])", "each channel"),
]
INDICES = [
    (18, "GatherND([3], int64[1,1] {«3|2»})", "index 3"),
    (21, "GatherND<batch_dims = 1>([2,3], int64[2,1] {0, «-4|-3»})", "outside axis 1"),
    (21, "GatherND<batch_dims = 1>([2,3], int64[«3|2»,1])", "batch axes"),
    (21, "GatherElements([2,3], int64[5,«4|3»])", "along axis 1"),
    (18, "ScatterElements([3], {0}, [«2|1»])", "an update for each index"),
    (21, "ScatterND([2,3], int64[1,2] {1, «3|2»}, [1])", "index 3"),
    (21, "ScatterND([2,3], int64[1,«3|2»], [1])", "indexes 3 axes"),
    (21, "NegativeLogLikelihoodLoss<ignore_index = «6|7»>([2,3], {-1, 7})", "label 7"),
    (21, "SoftmaxCrossEntropyLoss([2,3], {0, «-100|2»})", "label -100"),
    (21, "SoftmaxCrossEntropyLoss([2,3], int64[«3|2»])", "needs the shape [2]"),
    (21, "RoiAlign([1,1,4,4], [1,4], {«1|0»})", "index 1"),
    (21, "ReverseSequence([2,3], {1, 0, «3|2»})", "length 3"),
    (21, "MaxUnpool<kernel_shape = [2]>([1,1,2], int64[1,1,2] {0, «3|2»})", "index 3"),
    (21, "Col2Im([1,4,«5|4»], {3, 3}, {2, 2})", "blocks in the image"),
    (24, "TensorScatter([2,4,3], [2,2,3], {0, «3|2»})", "position 3"),
    (24, "TensorScatter([2,4,3], [2,«5|4»,3])", "longer than the cache"),
]
MODES = [
    (18, f'Resize<coordinate_transformation_mode = "«halfpixel|half_pixel»">{DOUBLED}', "`halfpixel`"),
    (21, f'Resize<nearest_mode = "round", mode = "«nearest|linear»">{DOUBLED}', "`round`"),
    (21, "Resize([1,1,2,2], , , {1, 1, 2, «-1|4»})", "negative size"),
    (21, "Resize([1,1,2,2], , float[4] {1, 1, 2, «0|2»})", "above 0"),
    (21, f'Resize<keep_aspect_ratio_policy = "«fit|stretch»">{DOUBLED}', "`fit`"),
    (9, 'Upsample<mode = "«bilinear|linear»">([1,1,2,2], float[4] {1, 1, 2, 2})', "`bilinear`"),
    (16, 'GridSample<mode = "«linear|bilinear»">([1,1,2,2], [1,2,2,2])', "`linear`"),
    (20, 'GridSample<mode = "«bilinear|linear»">([1,1,2,2], [1,2,2,2])', "`bilinear`"),
    (20, 'GridSample<padding_mode = "«zero|zeros»">([1,1,2,2], [1,2,2,2])', "`zero`"),
    (21, 'RoiAlign<mode = "«mean|AVG»">([1,1,4,4], [1,4], {0})', "`mean`"),
    (24, 'TensorScatter<mode = "«ring|circular»">([2,4,3], [2,1,3])', "`ring`"),
    (24, 'Cast<to = 10, round_mode = "«even|up»">(x)', "`even`"),
    (21, 'StringNormalizer<case_change_action = "«none|NONE»">(string[2])', "`none`"),
    (21, "LpNormalization<p = «3|2»>(x)", "`p`"),
]


def faults(text):
    return [f for f in lint(text).findings if f.severity == "error" or f.rule == "not-analysed"]


@pytest.mark.parametrize(
    ("opset", "node", "said"), RECURRENT + ATTENTION + SCALES + GROUPS + INDICES + MODES, ids=str
)
def test_a_node_that_onnxruntime_refuses_is_an_error(opset, node, said):
    broken, healthy = (Example(Entry(), source, opset) for source in twins(node))
    assert not runs(broken.text(), broken.feeds(np.random.default_rng(0)))
    assert runs(healthy.text(), healthy.feeds(np.random.default_rng(0)))
    (fault,) = faults(broken.text())
    assert fault.severity == "error"
    assert said in fault.message
    assert faults(healthy.text()) == []
    # Each size has a name of its own, so that no two are known to be equal.
    named = [
        operand.declared(sizes=[f"{operand.name}_{axis}" for axis in range(len(operand.shape))])
        for operand in healthy.random
    ]
    assert faults(healthy.text(named)) == []


BRANCHES = """<
    then_branch = a () => (float[2] p) { p = Identity(x) }, else_branch = b () => (float[2] q) { q = Neg(x) }
>"""
BODY = """<
    body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) { on = Identity(go)  w = Neg(v) }
>"""


@pytest.mark.parametrize(
    ("kind", "node"),
    [("bool", f"If(c){BRANCHES}"), ("int64", f"Loop(c, , x){BODY}"), ("bool", f"Loop(two, c, x){BODY}")],
    ids=["If", "trip count", "condition"],
)
@pytest.mark.parametrize("size", [0, 1, 2])
def test_a_condition_or_a_trip_count_is_one_element(kind, node, size):
    text = complete(f"g (float[2] x, {kind}[{size}] c) => (y) <int64 two = {{2}}> {{ y = {node} }}", 18)
    text = text.replace("bool go", "bool[1] go").replace("bool on", "bool[1] on")
    assert runs(text, {"x": np.ones(2, np.float32), "c": np.ones(size, kind)}) == (size == 1)
    assert ["exactly one element" in fault.message for fault in faults(text)] == [True] * (size != 1)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (13, f'Resize<coordinate_transformation_mode = "half_pixel_symmetric">{DOUBLED}'),
        (21, "GatherND<batch_dims = 1>([2,3], int64[4,1])"),
    ],
)
def test_what_only_onnxruntime_accepts_is_no_error(opset, node):
    example = Example(Entry(), node, opset)
    assert runs(example.text(), example.feeds(np.random.default_rng(0)))
    assert faults(example.text()) == []


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (21, f"LSTM<hidden_size = 2, layout = 1>({LSTM}, , , [2,1,2])"),
        (23, f"Attention({HEADS}, [1,5])"),
        (24, f"Attention({HEADS}, [3,4])"),
        (21, "MatMulInteger(uint8[2,3], uint8[3,4], uint8[2])"),
        (21, f"ConvInteger({IMAGE}, uint8[3,2,2,2], uint8[], uint8[3])"),
    ],
)
def test_what_onnx_defines_and_onnxruntime_lacks_is_no_error(opset, node):
    assert faults(Example(Entry(), node, opset).text()) == []


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (21, 'SoftmaxCrossEntropyLoss<reduction = "avg">([2,3], {0, 1})'),
        (21, 'ScatterND<reduction = "sum">([2,3], int64[1,2], [1])'),
        (21, 'RoiAlign<coordinate_transformation_mode = "corner">([1,1,4,4], [1,4], {0})'),
    ],
)
def test_a_misspelt_mode_that_onnxruntime_runs_is_a_warning(opset, node):
    example = Example(Entry(), node, opset)
    assert runs(example.text(), example.feeds(np.random.default_rng(0)))
    assert [(fault.rule, fault.severity) for fault in lint(example.text()).findings] == [
        ("bad-attribute", "warning")
    ]
