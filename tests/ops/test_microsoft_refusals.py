"""What onnxruntime refuses in its own ops is an error, and the healthy twin of each such node runs."""

import numpy as np
import pytest
from support.examples import Example
from support.refusals import errors_in, runs, twins

from nanlint_server.ops.entry import Entry
from nanlint_server.ops.schemas import MICROSOFT

N_BITS = "MatMulNBits<K = 32, N = 3, block_size = 16>"
PACKED = f"{N_BITS}([2,32], uint8[3,2,8]"
EMBED = "y, lengths = EmbedLayerNormalization"
TABLES = "[5,4], [3,4], [2,4], [4], [4]"
Q_EMBED = (
    "y, lengths = QEmbedLayerNormalization"
    "(int32[2,3], int32[2,3], int8[5,4], int8[3,4], int8[2,4], int8[4], int8[4], "
)
GATHER = "GatherBlockQuantized<block_size = 16"
TO_FLOAT = "MatMulIntegerToFloat(uint8[2,3], int8[3,4]"
Q_GEMM = "QGemm(uint8[2,3], [], uint8[], uint8[3,4]"
Q_CONV = "QLinearConv<channels_last = 1>(uint8[1,5,5,2], [], uint8[], uint8[3,2,2,2]"


def one_too_wide(head, operands, slots, wrong):
    """A case for each of these scales and zero points, with the shape `wrong` in place of a scalar's."""
    for slot in slots:
        changed = [
            each.replace("[]", f"[«{wrong}|»]") if i == slot else each for i, each in enumerate(operands)
        ]
        yield f"{head}({', '.join(changed)})", f"`in{slot}` [{wrong}] must be a scalar"


SCALED = ["[]", "uint8[]"]
ROWS = ["uint8[2,3,4]", *SCALED]
# In a case, `«a|b»` is `a` in the faulty node and `b` in its twin.
CASES = [
    (f"{N_BITS}([2,«31|32»], uint8[3,2,8], [6])", "the last axis of `in0` [2,31] must have the size `K`, 32"),
    (f"{N_BITS}([«|32»], uint8[3,2,8], [6])", "needs rank 1 or more"),
    (f"{N_BITS}([2,32], uint8[«4|3»,2,8], [6])", "needs the shape [3,2,8] here (32 by 3 weights"),
    (f"{N_BITS}([2,32], uint8[3,«16|2,8»], [6])", "needs the shape [3,2,8]"),
    (f"{PACKED}, [«2,3|3,2»])", "`in2` [2,3] needs the shape [3,2] or [6] here (a scale"),
    (f"{PACKED}, [6], uint8[«6|3»])", "needs the shape [3,1] or [3] here (a zero point"),
    (f"{PACKED}, [6], [«3|6»])", "needs the shape [3,2] or [6] here (a zero point"),
    (f"{PACKED}, [6], , int32[«31|32»])", "the block of each row"),
    (f"{PACKED}, [6], , int32[32] {{{'0, ' * 31}«2|1»}})", "holds 2, but the blocks are numbered 0 to 1"),
    (f"{PACKED}, [6], , , [«1,3|3»])", "a bias for each column"),
    ("MatMulNBits<K = 8, N = 1, block_size = «8|16»>([8], uint8[1,1,«4|8»], [1])", "a power of 2 from 16 up"),
    ("MatMulNBits<K = 8, N = 1, block_size = «24|32»>([8], uint8[1,1,«12|16»], [1])", "not 24"),
    ("MatMulNBits<K = 8, N = 1, block_size = 16, bits = «3|2»>([8], uint8[1,1,«6|4»], [1])", "2, 4 or 8"),
    ("MatMulNBits<K = 8, N = «-1|1», block_size = 16>([8], uint8[1,1,8], [1])", "`N` is a size"),
    ("SkipLayerNormalization([«1,|»2,3,4], x, [4])", "needs rank 2 to 3"),
    ("SkipLayerNormalization(x, [2,«1|3»,4], [4])", "[?,3,4] or [3,4] here (a residual"),
    ("SkipLayerNormalization([3,4], [«1,|»3,4], [4])", "needs the shape [3,4]"),
    ("SkipLayerNormalization(x, x, [«1|4»])", "`in2` [1] needs the shape [4]"),
    ("SkipLayerNormalization(x, x, [4], [«1,|»4])", "`in3` [1,4] needs the shape [4]"),
    ("SkipLayerNormalization(x, x, [4], , [«5|4»])", "`in4` [5] needs the shape [4]"),
    ("SkipSimplifiedLayerNormalization(x, x, [4], [«5|4»])", "`in3` [5] needs the shape [4]"),
    ("SkipSimplifiedLayerNormalization<epsilon = «-1.0|1.0»>(x, x, [4])", "`epsilon` must be 0 or more"),
    (f"{EMBED}<epsilon = «-1.0|1.0»>(int32[2,3], , {TABLES})", "`epsilon` must be 0 or more"),
    (f"{EMBED}(int32[«|2,»3], , {TABLES})", "needs rank 2"),
    (f"{EMBED}(int32[2,«4|3»], , {TABLES})", "has 4 positions, more than the rows of `in3` [3,4]"),
    (f"{EMBED}(int32[1,2] {{0, «5|4»}}, , {TABLES})", "`in0` holds 5, which is no row of `in2` [5,4]"),
    (f"{EMBED}(int32[1,2] {{0, «-1|1»}}, , {TABLES})", "`in0` holds -1"),
    (f"{EMBED}(int32[1,2], int32[1,2] {{0, «2|1»}}, {TABLES})", "`in1` holds 2, which is no row of `in4`"),
    (
        f"{EMBED}(int32[1,2], , {TABLES}, , int32[1,2] {{0, «3|2»}})",
        "`in8` holds 3, which is no row of `in3`",
    ),
    (f"{EMBED}(int32[2,3], int32[«1|2»,3], {TABLES})", "a number for each token"),
    (f"{EMBED}(int32[2,3], , {TABLES}, int32[2,«4|3»])", "a number for each token"),
    (f"{EMBED}(int32[2,4], , {TABLES}, , int32[«3|1»,4])", "a position for each token"),
    (f"{EMBED}(int32[2,3], int32[2,3], [5,4], [3,4], «|[2,4]», [4], [4])", "`segment_embedding`"),
    (f"{EMBED}(int32[2,3], , [5,4], [3,«5|4»], , [4], [4])", "rows as wide as those of the words"),
    (f"{EMBED}(int32[2,3], , [5,4], [3,4], [2,«5|4»], [4], [4])", "rows as wide as those of the words"),
    (f"{EMBED}(int32[2,3], , [5,4], [3,4], , [«5|4»], [4])", "`in5` [5] needs the shape [4]"),
    (f"{Q_EMBED}, [], [], «|[]», [], []{', int8[]' * 5})", "`segment_embedding_scale`"),
    (f"{Q_EMBED}, [«4|1»], [], [], [], []{', int8[]' * 5})", "must be a scalar"),
    (f"{Q_EMBED}{', []' * 5}{', int8[]' * 4}, int8[«4|1»])", "must be a scalar"),
    ("BiasGelu(x, [«1|4»])", "`in1` [1] needs the shape [4]"),
    ("FastGelu(x, [«1,|»4])", "`in1` [1,4] needs the shape [4]"),
    ("FastGelu([«|1»])", "needs rank 1 or more"),
    ("FusedMatMul<transB = «1|0»>(x, [4,2])", "`in0` [2,3,4] and `in1` [4,2] cannot be multiplied"),
    ("FusedMatMul<transBatchA = 1>(x, [«2|3»,4,5])", "the batch axes"),
    ("FusedMatMul<transBatchA = 1>(x, [«|1,»4,5])", "needs rank 3 or more"),
    ("FusedMatMul<transBatchA = 1>(x, [«1,|»1,4,5])", "needs rank 3, but"),
    ('FusedGemm«|<activation = "Relu">»([2,3], [3,4])', "needs the attribute `activation`"),
    ('FusedGemm<activation = "«relu|Relu»">([2,3], [3,4])', "cannot be `relu`"),
    ('FusedGemm<activation = "Elu"«|, activation_alpha = 1.0»>([2,3], [3,4])', "`activation_alpha`"),
    ('FusedGemm<activation = "Relu">([2,3], [«4|3»,4])', "the inner sizes are 3 and 4"),
    ('FusedConv<activation = "«Elu|Relu»">(x, [2,3,2])', "cannot be `Elu`"),
    ('FusedConv<activation = "Clip", activation_params = [0.0«|, 6.0»]>(x, [2,3,2])', "= [min, max]"),
    ("FusedConv(x, [2,3,2], , [«1|2»,2,3])", "`in3` [1,2,3] needs the shape [2,2,3]"),
    ("FusedConv(x, [2,«4|3»,2])", "has 3 channels"),
    ("FusedConv<group = 3>(x, [«2|3»,1,2])", "groups"),
    (f"{GATHER}>(uint8[3,16], 1, [«1|3»,2])", "`in2` [1,2] needs the shape [3,2]"),
    (f"{GATHER}>(uint8[3,16], 1, [3,2], uint8[3,«2|1»])", "needs the shape [3,1]"),
    (f"{GATHER}, bits = «3|4»>(uint8[3,8], 1, [3,1])", "`bits` must be 2, 4 or 8"),
    (f"{GATHER}, bits = «8|4»>(int4[2,2] {{1, 2}}, 1, [2,1])", "`bits` must be 4"),
    (f"{GATHER}, gather_axis = «1|-2»>(uint8[3,8], 1, [3,1])", "`gather_axis` must be 0"),
    (f"{GATHER}, quantize_axis = «1|2»>(uint8[3,1,8], 1, [3,1,1])", "`quantize_axis` must be the last"),
    (f"{GATHER}, quantize_axis = «2|-1»>(uint8[3,8], 1, [3,1])", "axis 2 is outside"),
    (f"{GATHER}, quantize_axis = -1>(uint8[«|3,»8], 1, [«|3,»1])", "needs rank 2 or more"),
    ("GatherBlockQuantized<block_size = «0|16»>(uint8[3,8], 1, [3,1])", "a power of 2 from 16 up"),
    (f"{TO_FLOAT}, [], [«3|4»])", "one for each of 4 columns"),
    (f"{TO_FLOAT}, [«3|1»], [])", "one for each of 4 columns"),
    (f"{TO_FLOAT}, [], [], uint8[«2|1»])", "must be a scalar"),
    (f"{TO_FLOAT}, [], [], , int8[«3|4»])", "one value for each channel"),
    (f"{TO_FLOAT}, [], [], , , [«1|1,4»])", "a bias for each of 4 columns"),
    ("DynamicQuantizeMatMul(x, int8[«3|4»,5], [])", "the inner sizes are 4 and 3"),
    ("DynamicQuantizeMatMul(x, int8[4,5], [«4|5»])", "one for each of 5 columns"),
    ("DynamicQuantizeMatMul(x, int8[4,5], [], int8[«4|5»])", "one value for each channel"),
    (f"{Q_GEMM}, [«3|4»], uint8[«3|4»])", "one value for each channel"),
    (f"{Q_GEMM}, [4], uint8[«|4»])", "a zero point for each scale"),
    (f"{Q_GEMM}, [], uint8[], int32[«3|4»])", "`in6` [3] does not broadcast"),
    *one_too_wide("QGemm", ["uint8[2,3]", *SCALED, "uint8[3,4]", *SCALED, "", *SCALED], (1, 2, 7, 8), 2),
    (
        "QLinearAdd(uint8[2,3], [], uint8[], uint8[«2|3»], [], uint8[], [], uint8[])",
        "`in3` [2] do not broadcast",
    ),
    *one_too_wide("QLinearAdd", [*ROWS, *ROWS, *SCALED], (1, 2, 4, 5, 6, 7), 1),
    *one_too_wide("QLinearMul", [*ROWS, *ROWS, *SCALED], (1, 2, 4, 5, 6, 7), 1),
    *one_too_wide("QLinearSigmoid", [*ROWS, *SCALED], (1, 2, 3, 4), 3),
    *one_too_wide("QLinearLeakyRelu", [*ROWS, *SCALED], (1, 2, 3, 4), 3),
    *one_too_wide("QLinearAveragePool<kernel_shape = [2]>", [*ROWS, *SCALED], (1, 2, 3, 4), 1),
    *one_too_wide("QLinearGlobalAveragePool", [*ROWS, *SCALED], (1, 2, 3, 4), 3),
    *one_too_wide("QLinearConv", [*ROWS, "uint8[2,3,1]", *SCALED, *SCALED], (1, 2, 6, 7), 3),
    ("QLinearGlobalAveragePool(uint8[2,«|3,»4], [], uint8[], [], uint8[])", "needs rank 3 or more"),
    ("QLinearSoftmax<opset = 13, axis = «2|1»>(uint8[2,3], 0.5, , 0.5, uint8[])", "axis 2 is outside"),
    ("QLinearConcat<axis = 0>([], uint8[], uint8[2], [], uint8[], uint8[2]«|, [], uint8[]»)", "6 operands"),
    (
        "QLinearConcat<axis = «0|1»>([], uint8[], uint8[2,3], [], uint8[], uint8[2,4], [], uint8[])",
        "`in2` [2,3] and `in5` [2,4] cannot be joined",
    ),
    (
        "QLinearWhere(bool[«2|3»], uint8[3], [], uint8[], uint8[3], [], uint8[], [], uint8[])",
        "do not broadcast",
    ),
    (f"{Q_CONV}, [«2|3»], uint8[], [], uint8[])", "one value for each channel"),
    (f"{Q_CONV}, [3], uint8[«2|1»], [], uint8[])", "one value for each channel"),
    (f"{Q_CONV}, [], uint8[], [], uint8[], int32[«2|3»])", "the bias `in8` [2]"),
    (
        "QLinearConv<channels_last = «0|1»>"
        "(uint8[1,5,2], [], uint8[], uint8[3,2,2], [], uint8[], [], uint8[])",
        "`in0` [1,5,2] has 5 channels",
    ),
    (
        "QLinearConv<group = 3>(uint8[1,3,2], [], uint8[], uint8[«2|3»,1,2], [], uint8[], [], uint8[])",
        "groups",
    ),
    ('NhwcMaxPool<kernel_shape = [2], auto_pad = "«SAME|SAME_UPPER»">(uint8[1,4,3])', "cannot be `SAME`"),
    ("QuantizeLinear(x, [«4|3»])", "one value for each channel"),
    ("QuantizeLinear<axis = 2>(x, [4], int8[«|4»])", "a zero point for each scale"),
    ("QuantizeLinear(x, [], int8[«3|1»])", "must be a scalar"),
    ("DequantizeLinear<axis = «2|0»>(int8[2,3], [2])", "axis 2 is outside"),
]


@pytest.mark.parametrize(("case", "message"), CASES, ids=[case for case, _ in CASES])
def test_what_onnxruntime_refuses_is_an_error(case, message):
    faulty, healthy = (Example(Entry(domain=MICROSOFT), source, 1) for source in twins(case))
    ran = tuple(runs(each.text(), each.feeds(np.random.default_rng(0))) for each in (faulty, healthy))
    assert ran == (False, True)
    (found,) = errors_in(faulty.text())
    assert message in found
    assert errors_in(healthy.text()) == []
