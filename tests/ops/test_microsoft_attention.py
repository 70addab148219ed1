"""onnxruntime's attention ops: what they refuse, their symbolic shapes, and what a NaN or Inf does in them.

Nodes are written as `tests/support/examples.py` describes.
"""

import numpy as np
import onnx
import pytest
from support.examples import Example, runtime_for
from support.linting import check, lint
from support.refusals import errors_in, twins
from support.soundness import contradiction

from nanlint_server.engines.inputs import input_sets
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.engines.options import InputOptions
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.facts.bounds import ANYTHING
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import shape_text
from nanlint_server.ops.entry import Entry
from nanlint_server.ops.events import LostOrigins, Skipped
from nanlint_server.ops.schemas import MICROSOFT

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
NAN, INF = np.nan, np.inf


def example_of(source):
    return Example(Entry(domain=MICROSOFT), source, 1)


def results_of(example, feeds):
    """What onnxruntime gives, or None if it refuses."""
    run = runtime_for(onnx.parser.parse_model(example.text()))
    try:
        return run and run(feeds)
    except Exception:
        return None


def attention(operands="x, [4,12], [12]", attributes=""):
    return f"y, present = Attention<num_heads = 2{attributes}>({operands})"


def quantized(operands):
    return f"QAttention<num_heads = 2>(uint8[2,3,4], int8[4,12], [12], {operands})"


def multi_head(operands, attributes=""):
    return f"y, keys, values = MultiHeadAttention<num_heads = 2{attributes}>({operands})"


def grouped(rest="", attributes="", qkv="[1,3,32], [1,3,16], [1,3,16]", past=",", lengths=None):
    operands = f"{qkv}, {past}, {lengths or 'int32[1] {2}, int32[] {3}'}{rest}"
    return f"y, keys, values = GroupQueryAttention<num_heads = 2, kv_num_heads = 1{attributes}>({operands})"


def rotary(operands="[2,3,8], int64[2,3], [5,2], [5,2]", attributes=""):
    return f"RotaryEmbedding{attributes and f'<{attributes}>'}({operands})"


CROSS = "x, [2,5,4], [2,5,4]"
ROTARY = ", do_rotary = 1"
# Each node has a healthy and a faulty spelling, as «healthy|faulty», and some words of the message.
REFUSALS = [
    ("Attention<num_heads = «2|0»>(x, [4,12], [12])", "at least 1"),
    ("Attention<num_heads = «2|3»>(x, [4,12], [12])", "do not split into 9 heads"),
    (attention("«x|[3,4]», [4,12], [12]"), "[batch, sequence, hidden]"),
    (attention("x, [«4|5»,12], [12]"), "[hidden, columns] = [4,?]"),
    (attention("x, [4,12], [«12|11»]"), "[columns] = [12]"),
    (attention(attributes=", qkv_hidden_sizes = [«4, 4, 4|4, 8»]"), "three multiples"),
    (attention(attributes=", qkv_hidden_sizes = [«4, 4, 4|2, 4, 6»]"), "the first two equal"),
    (attention(attributes=", qkv_hidden_sizes = [«4, 4, 4|3, 3, 6»]"), "multiples of the 2 heads"),
    (attention(attributes=", qkv_hidden_sizes = [«4, 4, 4|0, 0, 12»]"), "below 1"),
    (attention(attributes=", qkv_hidden_sizes = [«4, 4, 4|2, 2, 2»]"), "adds up to 6"),
    (attention("x, [4,12], [12], , [2,2,2,5,2]", ", qkv_hidden_sizes = [4, 4, «4|6»]"), "adds up to 14"),
    (attention("x, [4,10], [10], , «|[2,2,2,5,2]»", ", qkv_hidden_sizes = [4, 4, 2]"), "as wide as keys"),
    (attention("x, [4,12], [12], int32[«4|3»]"), "[2 * batch] = [4]"),
    (attention("x, [4,12], [12], int32[«1,1|1,3»]"), "[batch, all keys] = [2,3]"),
    (attention("x, [4,12], [12], int32[2,«3|1»,3]"), "[batch, sequence, all keys] = [2,3,3]"),
    (attention("x, [4,12], [12], int32[«2,3|2,2,3,3»]"), "[batch, 1, longest, longest]"),
    (attention("x, [4,12], [12], int32[2,«8|3»], [2,2,2,5,2]"), "[batch, all keys] = [2,8]"),
    (attention("x, [4,12], [12], , [2,2,2,5,«2|3»]"), "[2,2,2,?,2]"),
    (attention("x, [4,12], [12], , [2,2,2,5,2], «|[1,1,3,8]»"), "not both"),
    (attention("x, [4,12], [12], , [2,2,2,5,2]", ", past_present_share_buffer = «0|1»"), "needs the operand"),
    (attention("x, [4,12], [12], , , [1,«2|3»,3,3]"), "heads or 1"),
    (attention("x, [4,12], [12], , , [1,1,«3|1»,3]"), "sequence, all keys]"),
    (quantized("[«1|2»], []"), "must be a scalar"),
    (quantized("[], [«12|5»]"), "[columns] = [12]"),
    (quantized("[], [], , uint8[«|2»]"), "must be a scalar"),
    (quantized("[], [], , uint8[], int8[«12|5»]"), "[columns] = [12]"),
    (multi_head("[2,3,«4|5»], [2,5,«4|5»], [2,5,4]"), "do not split into 2 heads"),
    (multi_head("x, [2,5,4], [2,5,«6|5»]"), "do not split into 2 heads"),
    (multi_head("x, [2,5,«4|6»], [2,5,4]"), "[batch, keys, hidden] = [2,?,4]"),
    (multi_head("x, [2,5,4], [2,«5|4»,4]"), "[2,5,?]"),
    (multi_head("x, «[2,5,4]|», [2,5,4]"), "without `key`"),
    (multi_head("x, [2,5,4], «[2,5,4]|»"), "heads, 2, head size"),
    (multi_head("x«, x, x|»"), "heads, 3, head size"),
    (multi_head("x, [2,2,5,2], [2,2,5,«2|3»]"), "[2,2,5,2]"),
    (multi_head(f"{CROSS}, [«12|13»]"), "= [12]"),
    (multi_head(f"{CROSS}, , int32[«2|4»]"), "[batch] = [2]"),
    (multi_head(f"{CROSS}, , int32[2,«5|1»]"), "[2,5]"),
    (multi_head(f"{CROSS}, , , [«2|3»,1,3,5]"), "batch or 1"),
    (multi_head(f"{CROSS}, , , , [2,2,4,2], «[2,2,4,2]|»"), "together"),
    (multi_head(f"{CROSS}, , , , [2,«2|1»,4,2], [2,2,4,2]"), "[2,2,?,2]"),
    (multi_head(f"{CROSS}, , , , [2,2,4,2], [2,2,«4|3»,2]"), "[2,2,4,2]"),
    (grouped().replace("kv_num_heads = 1", "kv_num_heads = «1|3»"), "3 groups"),
    (grouped().replace("kv_num_heads = 1", "kv_num_heads = «1|0»"), "at least 1"),
    (grouped(attributes=", causal = «0|2»"), "0 or 1"),
    (grouped(attributes=", causal = «1|0», local_window_size = 2"), "local window"),
    (grouped(attributes=', k_quant_type = "«none|never»"'), "PER_TENSOR"),
    (grouped(qkv="[1,3,«64|65»], ,"), "do not split into 4 heads"),
    (grouped(qkv="[1,3,«32|16»], ,"), "multiple of 8"),
    (grouped(qkv="[1,3,32], [1,3,«16|32»], [1,3,«16|32»]"), "[1,3,16]"),
    (grouped(qkv="[1,3,32], [1,«3|4»,16], [1,«3|4»,16]"), "[1,3,16]"),
    (grouped(qkv="[1,3,32], [1,3,16], «[1,3,16]|»"), "together"),
    (grouped(past="[1,1,5,16], «[1,1,5,16]|»"), "together"),
    (grouped(qkv="[1,3,32], [1,«3|2»,16], [1,«3|2»,16]", past="[1,1,5,16], [1,1,5,16]"), "a key for each"),
    (grouped(lengths="int32[1] {«2|3»}, int32[] {3}"), "holds 3, which is no position"),
    (grouped(past="[1,1,5,16], [1,1,5,16]", lengths="int32[1] {«4|-1»}, int32[] {3}"), "holds -1"),
    (grouped(past="[1,«1|2»,5,16], [1,«1|2»,5,16]"), "[1,1,?,16]"),
    (grouped(past="[1,1,5,16], [1,1,«5|6»,16]"), "[1,1,5,16]"),
    (grouped(lengths="«int32[1,1] {2}|int32[2] {2, 2}», int32[] {3}"), "one length for each"),
    (grouped(lengths="int32[1] {2}, «int32[1] {3}|int32[2] {3, 3}»"), "must be a scalar"),
    (grouped("«, [4,8], [4,8]|»", ROTARY), "needs the operands"),
    (grouped(", [4,8]«, [4,8]|»"), "together"),
    (grouped(", [4,8], [«4|5»,8]", ROTARY), "[4,8]"),
    (grouped(", [4,«8|4»], [4,«8|4»]", ROTARY), "multiple of 8 columns"),
    (grouped(", [4,«8|16»], [4,«8|16»]", ROTARY), "at most half"),
    (grouped(", [«3|2»,8], [«3|2»,8]", ROTARY), "each of the 3 positions"),
    (grouped(", [4,8], [4,8]", ROTARY, qkv="[1,3,«64|96»], ,"), "multiple of 16"),
    (grouped(", [4,8], [4,8], int64[1,«3|1»]", ROTARY), "a position for each token"),
    (grouped(", , , , [1,1,3,«3|5»]"), "[?,?,3,3]"),
    (grouped(", , , , , [«2|3»]"), "[heads] = [2]"),
    (rotary("[«2,|»3,8], int64[], [5,2], [5,2]"), "rank 3 to 4"),
    (rotary(attributes="num_heads = «2|3»"), "do not split into 3 heads"),
    (rotary(attributes="num_heads = «2|-2»"), "negative"),
    (rotary(attributes="rotary_embedding_dim = 4«, num_heads = 2|»"), "needs `num_heads`"),
    (rotary(attributes="rotary_embedding_dim = «4|6», num_heads = 2"), "a head has 4"),
    (rotary("[2,3,8], int64[], [5,«2|3»], [5,«2|3»]"), "heads of size 6"),
    (rotary("[2,2,3,4], int64[], [5,«2|1»], [5,«2|1»]"), "needs 2 columns"),
    (rotary("[2,3,8], int64[], [5,2], [«5|6»,2]"), "[5,2]"),
    (rotary("[2,3,8], int64[«2|1»,3], [5,2], [5,2]"), "[batch, sequence] = [2,3]"),
    (rotary("[2,3,8], int64[2,3], [«3|2»,2], [«3|2»,2]"), "each of the 3 positions"),
    (rotary("[2,3,8], {«2|3»}, [5,2], [5,2]"), "reaches position 5"),
    (rotary("[1,2,8], int64[1,2] {«0|-1», 4}, [5,2], [5,2]"), "reaches position -1"),
]


@pytest.mark.parametrize(("case", "words"), REFUSALS)
def test_what_onnxruntime_refuses_is_an_error_and_its_twin_is_not(case, words):
    healthy, faulty = map(example_of, twins(case))
    generator = np.random.default_rng(0)
    assert results_of(healthy, healthy.feeds(generator)) is not None
    assert errors_in(healthy.text()) == []
    assert results_of(faulty, faulty.feeds(generator)) is None
    (message,) = errors_in(faulty.text())
    assert words in message


def shapes_in(example, inputs=None):
    report = lint(example.text(inputs))
    assert report.findings == []
    return [shape_text(report.analyses[0].root.facts[name].shape) for name in example.results]


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("MultiHeadAttention<num_heads = 2>([2,3,2,3,4])", ["[2,3,8]"]),
        ("MultiHeadAttention<num_heads = 2>(x, [2,5,2,2,2])", ["[2,3,4]"]),
        (attention("x, [4,12], [12], int32[2,1,8,8]"), ["[2,3,4]", "[2,2,2,3,2]"]),
        (attention(attributes=ROTARY), ["[2,3,4]", "[2,2,2,3,2]"]),
        (
            attention(
                "x, [4,12], [12], int32[2,4], [2,2,2,9,2], , int32[1]", ", past_present_share_buffer = 1"
            ),
            ["[2,3,4]", "[2,2,2,9,2]"],
        ),
    ],
)
def test_a_form_that_only_other_providers_run_is_no_error(source, shapes):
    assert shapes_in(example_of(source)) == shapes


def test_batch_sequence_and_past_stay_symbolic():
    inputs = ["float[B,S,4] in0", "float[4,12] in1", "float[12] in2", "float[2,B,2,P,H] in4"]
    assert shapes_in(example_of(attention("x, [4,12], [12], , [1]")), inputs) == ["[B,S,4]", "[2,B,2,P+S,2]"]
    inputs = ["float[B,S,4] in0", "float[B,L,4] in1", "float[B,L,4] in2"]
    inputs += ["float[B,2,P,2] in6", "float[B,2,P,2] in7"]
    shapes = shapes_in(example_of(multi_head("x, x, x, , , , x, x")), inputs)
    assert shapes == ["[B,S,4]", "[B,2,L+P,2]", "[B,2,L+P,2]"]


DECODER = """
    g (float[B,S,64] qkv, int32[B,T] mask, float[B,1,P,H] past, float[9,8] cos, float[9,8] sin) => (z)
    <int64[1] one = {1}, int32 one32 = {1}, float zero = {0}> {
      counts = ReduceSum<keepdims = 0>(mask, one)
      lengths = Sub(counts, one32)
      size = Shape<start = 1>(mask)
      total = Cast<to = 6>(size)
      FAULT
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
        packed, "", "", past, past, lengths, total, cos, sin)
      z = Identity(y)
    }
"""


def test_a_grouped_cache_is_as_long_as_its_past_or_all_tokens():
    facts = check(HEADER + DECODER.replace("FAULT", "packed = Identity(qkv)")).analyses[0].root.facts
    assert [shape_text(facts[name].shape) for name in ("y", "keys")] == ["[B,S,32]", "[B,1,max(P,T),16]"]


def test_log_of_zero_in_a_packed_query_is_an_error():
    fault = "bad = Log(zero)  # expect: non-finite-fold\n packed = Add(qkv, bad)"
    check(HEADER + DECODER.replace("FAULT", fault))


EVERY = slice(None)
PADDED = grouped(qkv="[1,3,64], ,", lengths="int32[1] {1}, int32[] {3}")
DECODING = {"qkv": "[1,1,32], [1,1,16], [1,1,16]", "past": "[1,1,2,16], [1,1,2,16]"}
CAUSAL = ", unidirectional = 1"
# A node, the slot and elements to spoil, what with, and for each result: proven, undecided or clean.
FLOWS = [
    (attention("x, [4,12], [12], int32[2,3]"), 0, (0, 1, 2), -INF, "PP"),
    (attention("x, [4,12], [12], int32[2]"), 1, (0, 0), INF, "P-"),
    (attention("x, [4,12], [12], int32[2]"), 1, (0, 4), NAN, "PP"),
    (attention(), 1, (0, 4), INF, "?P"),
    (attention(), 2, 11, INF, "PP"),
    (attention("x, [4,12], [12], , [2,2,2,5,2]"), 4, (0, 0, 0, 0, 0), NAN, "PP"),
    (attention("x, [4,12], [12], int32[2,8], [2,2,2,5,2]"), 4, (0, 0, 0, 0, 0), NAN, "?P"),
    (quantized("[], [12], int32[2]"), 3, (), NAN, "P"),
    (quantized("[], [12], int32[2]"), 4, 5, NAN, "P"),
    (multi_head(f"{CROSS}, , int32[2,5]"), 0, (0, 2, 0), INF, "P--"),
    (multi_head(CROSS), 1, (0, 4, 0), NAN, "PP-"),
    (multi_head(CROSS), 1, (0, 4, 0), INF, "?P-"),
    (multi_head(f"{CROSS}, , int32[2,5]"), 1, (0, 4, 0), NAN, "?P-"),
    (multi_head(f"{CROSS}, , int32[2,5]"), 1, (0, EVERY, 0), NAN, "PP-"),
    (multi_head(CROSS, CAUSAL), 2, (0, 4, 0), INF, "?-P"),
    (multi_head(CROSS, CAUSAL), 2, (0, EVERY, 0), INF, "P-P"),
    (multi_head(f"{CROSS}, [12]"), 3, 11, NAN, "P-P"),
    (multi_head("x, [2,2,5,2], [2,2,5,2], [12]"), 3, 11, NAN, "?-?"),
    (multi_head(f"{CROSS}, , , [1,1,3,5]"), 5, (0, 0, 1, 1), INF, "P--"),
    (multi_head(f"{CROSS}, , , [1,1,3,5]"), 5, (0, 0, 1), -INF, "P--"),
    (multi_head(f"{CROSS}, , , [1,1,3,5]"), 5, (0, 0, EVERY, 0), -INF, "---"),
    (multi_head("x, x, x, , , [1,1,3,3]", CAUSAL), 5, (0, 0, 1, 0), -INF, "---"),
    (multi_head("x, x, x, , , [1,1,3,3]", CAUSAL), 5, (0, 0, EVERY, 0), -INF, "?--"),
    (grouped(), 0, (0, 0, 0), NAN, "?--"),
    (grouped(), 0, (0, EVERY, 0), NAN, "P--"),
    (grouped(attributes=", local_window_size = 1"), 0, (0, EVERY, 0), NAN, "P--"),
    (grouped(), 0, EVERY, -INF, "?--"),
    (grouped(", [4,8], [4,8]", ROTARY), 0, EVERY, -INF, "P--"),
    (grouped(", [4,8], [4,8]", ROTARY), 7, EVERY, NAN, "PP-"),
    (grouped(", [4,8], [4,8]", ROTARY), 7, 3, NAN, "??-"),
    (PADDED, 0, (0, EVERY, 32), NAN, "PP-"),
    (PADDED, 0, (0, EVERY, 48), INF, "P-P"),
    (PADDED, 0, (0, 2, 48), NAN, "?-?"),
    (grouped(**DECODING), 2, EVERY, NAN, "P-P"),
    (grouped(", , , , [1,1,1,3]", **DECODING), 2, EVERY, NAN, "?-P"),
    (grouped(past="[1,1,5,16], [1,1,5,16]"), 4, EVERY, NAN, "?-?"),
    (grouped(", , , , [1,1,3,3]"), 10, EVERY, NAN, "P--"),
    (grouped(", , , , [1,1,3,3]"), 10, EVERY, -INF, "?--"),
    (grouped(", , , , [1,1,3,3]"), 10, (0, 0, EVERY, 2), -INF, "---"),
    (grouped(", , , , , [2]"), 11, 0, INF, "P--"),
    (grouped(", , , , , [2]"), 11, 0, -INF, "---"),
    (rotary(), 0, (0, 0, 0), INF, "P"),
    (rotary(), 2, EVERY, NAN, "P"),
    (rotary(), 2, 4, NAN, "?"),
]


@pytest.mark.parametrize(("source", "slot", "where", "fault", "verdicts"), FLOWS)
def test_a_fault_is_proven_undecided_or_dropped(source, slot, where, fault, verdicts):
    example = example_of(source)
    feeds, spoiled = example.feeds(np.random.default_rng(0)), example.slots[slot]
    feeds[spoiled.name][where] = fault
    inputs = [operand.declared() for operand in example.random if operand is not spoiled]
    root = lint(example.text(inputs, [spoiled.stored(feeds[spoiled.name])])).analyses[0].root
    lost = any(isinstance(each.event, LostOrigins) for each in root.events)
    found = ""
    for name, array in zip(example.results, results_of(example, feeds), strict=True):
        fact = root.facts[name]
        assert contradiction(fact, array) is None
        found += "P" if any(taint.proven for taint in fact.taints) else "?" if fact.taints else "-"
        assert found[-1] != "-" or lost or np.isfinite(array).all()
    # An Inf that was written out is no longer followed once nothing can be proven of it.
    assert found == (verdicts.replace("?", "-") if lost else verdicts)
    assert not lost or "?" in verdicts


def test_onnxruntime_hides_a_nan_query_in_the_first_row_of_grouped_attention():
    example = example_of(grouped())
    feeds = example.feeds(np.random.default_rng(0))
    feeds["in0"][0, 0] = NAN
    assert (results_of(example, feeds)[0][0, 0] == 0).all()


def output_bounds(source, **ranges):
    comments = [f"# nanlint: range {name} {low} {high}" for name, (low, high) in ranges.items()]
    return lint(example_of(source).text(comments=comments)).analyses[0].root.facts["y"].bounds


def test_the_output_keeps_the_bounds_of_the_values():
    ranges = {"in0": (-9, 9), "in1": (-9, 9), "in2": (2, 3)}
    assert output_bounds(multi_head(CROSS), **ranges) == pytest.approx((2, 3, False), abs=1e-4)
    assert output_bounds(grouped(), **ranges) == pytest.approx((0, 3, False), abs=1e-4)


def test_scores_that_may_overflow_may_give_nan():
    assert output_bounds(multi_head(CROSS), in2=(2, 3)) == pytest.approx((2, 3, True), abs=1e-4)


@pytest.mark.parametrize(
    "source",
    [
        grouped(", , , , , , , , [16], [16]"),
        grouped(
            attributes=", sliding_window_cache = 1, local_window_size = 2", past="[1,1,2,16], [1,1,2,16]"
        ),
        grouped(attributes=', k_quant_type = "PER_TENSOR"', past="int8[1,1,5,8], int8[1,1,5,8]"),
        rotary("[2,3,8], int64[], [5,1], [5,1]", "num_heads = 2, rotary_embedding_dim = 3"),
    ],
)
def test_a_form_that_is_not_modelled_is_counted_and_proves_nothing(source):
    example = example_of(source)
    query, *others = example.random
    text = example.text([each.declared() for each in others], [query.stored(np.full(query.shape, NAN, "f"))])
    root = lint(text).analyses[0].root
    assert [each.event.what for each in root.events if isinstance(each.event, Skipped)] == ["op"]
    for fact in map(root.facts.get, example.results):
        assert fact.bounds == ANYTHING or fact.dtype in dtypes.INTEGERS
        assert [taint.proven for taint in fact.taints] == [0]


def test_made_up_weights_and_positions_suit_the_ops():
    text = """
        g (float[2,3,400] x, int64[1] first) => (z) <
          float[400,48] w = ["location": "absent"], float[6,4] turn = ["location": "absent"]
        > {
          y = com.microsoft.Attention<num_heads = 2>(x, w)
          z = com.microsoft.RotaryEmbedding(y, first, turn, turn)
        }
    """
    stand_ins = StandIns()
    model = stand_ins.supply(ONNX_TEXT.parse(HEADER + text).models[0])
    assert abs(model.graph.initializers["w"].array()).max() == pytest.approx(400**-0.5, rel=0.01)
    inputs = input_sets([model], InputOptions(), stand_ins)[0]
    assert [(spec.low, spec.high) for spec in inputs.specs if spec.name == "first"] == [(0, 3)]
    assert np.isfinite(NumpyEngine().run(model, inputs.feeds)[0]).all()
