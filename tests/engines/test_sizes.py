"""Sizes that depend on each other, and what a decoder is given along with its cache."""

import numpy as np
import pytest
from support.command import nanlint
from support.files import shared
from support.made_up import sets_of, text_of
from support.running import by_onnxruntime

from nanlint_server.formats.files import read_source

CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64[1] start = {0}, int64[1] along = {1}>"
# Each way in which a graph shows that `valid` is as long as `kv`.
USES = {
    "broadcast": "y = Mul(kv, valid)",
    "gather": "n = Squeeze(s) r = Range(zero, n, one) m = Gather<axis = 1>(valid, r) y = Mul(kv, m)",
    "slice": "m = Slice(valid, start, s, along) y = Mul(kv, m)",
    "reshape": "whole = Shape(kv) m = Reshape(valid, whole) y = Mul(kv, m)",
    "expand": "whole = Shape(kv) y = Expand(valid, whole)",
    "product": "t = Transpose(valid) y = MatMul(kv, t)",
    "call": "y = local.Scale(kv, valid)",
}
SCALE = '<domain: "local", opset_import: ["" : 23]> Scale (a, b) => (c) { c = Mul(a, b) }'


def decoder(use="gather", names=("seq", "total", "past"), more=""):
    new, total, past = names
    return f"""g (float[2,{new}] new, float[2,{total}] valid, float[2,{past}] cache{more}) => (y)
        {CONSTANTS} {{ kv = Concat<axis = 1>(cache, new)  s = Shape<start = 1>(kv)
        {USES.get(use, use)} }} {SCALE}"""


def lengths(inputs):
    return tuple(inputs.feeds[name].shape[1] for name in ("new", "valid", "cache"))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("names", [("seq", "total", "past"), ("c", "a", "b"), ("?", "?", "?")])
def test_the_total_is_the_past_and_the_new_tokens(use, names):
    (inputs,) = sets_of(decoder(use, names))
    new, total, past = lengths(inputs)
    assert total == past + new
    assert len({1, new, past}) == 3
    assert by_onnxruntime(text_of(decoder(use, names)), inputs.feeds)[0].size


@pytest.mark.parametrize(
    "pinned",
    [
        {"a": 40},
        {"a": 4},
        {"a": 2},
        {"a": 1},
        {"b": 0},
        {"c": 1},
        {"a": 9, "b": 6},
        {"a": 3, "c": 3},
        {"b": 9},
    ],
)
def test_the_dims_that_are_left_follow_the_pinned_ones(pinned):
    (inputs,) = sets_of(decoder(names="cab"), dims=pinned)
    new, total, past = lengths(inputs)
    assert pinned.items() <= inputs.dims.items()
    assert total == past + new
    assert new >= 1


def test_pinned_sizes_that_break_a_relation_are_kept():
    assert lengths(sets_of(decoder(), dims={"seq": 2, "total": 9, "past": 3})[0]) == (2, 9, 3)


@pytest.mark.parametrize(
    ("names", "pinned", "new"),
    [
        (("1", '"past + 1"', "past"), {}, 1),
        (("seq", '"past + 1"', "past"), {}, 1),
        (("seq", '"past + 1"', "past"), {"seq": 3}, 3),
        (("3", "a", "b"), {}, 3),
        (("a", "12", "b"), {}, 5),
    ],
)
def test_formulas_and_fixed_sizes_take_part(names, pinned, new):
    found, total, past = lengths(sets_of(decoder(names=names), dims=pinned)[0])
    assert (found, total) == (new, past + new)
    assert past > 1


@pytest.mark.parametrize("names", [("seq", "total", "past"), ("len", "total_len", "past_len")])
def test_names_serve_where_the_graph_shows_nothing(names):
    new, total, past = lengths(sets_of(decoder("y = Neg(kv)", names))[0])
    assert total == past + new


def test_a_relation_in_the_second_graph_counts_whatever_it_calls_the_dims():
    new, total, past = lengths(sets_of(decoder("y = Neg(kv)", "cab"), decoder("gather", "xyz"))[0])
    assert total == past + new


def test_a_dim_can_be_pinned_by_its_name_in_the_second_graph():
    assert lengths(sets_of(decoder(names="cab"), decoder(names="xyz"), dims={"x": 2, "z": 9})[0]) == (
        2,
        11,
        9,
    )


def test_a_mask_covers_a_cache_of_fixed_size():
    (inputs,) = sets_of(decoder(names=("4", "t", "8")).replace("valid", "mask"))
    assert inputs.dims == {"t": 12}


def test_values_are_not_made_positive_to_suit_the_second_graph():
    (inputs,) = sets_of(*(f"g (float[40] x) => (y) {{ y = {op}(x) }}" for op in ("Relu", "Sqrt")))
    assert inputs.feeds["x"].min() < 0


def test_sizes_are_not_made_equal_to_suit_the_second_graph():
    declared = "g (float[n] a, float[m] b) => (y)"
    (inputs,) = sets_of(f"{declared} {{ y = Concat<axis = 0>(a, b) }}", f"{declared} {{ y = Add(a, b) }}")
    assert inputs.dims["n"] != inputs.dims["m"]


def test_a_table_is_not_cut_down_to_its_lookups():
    (inputs,) = sets_of("g (float[rows,4] t, int64[b,s] ids) => (y) { y = Gather(t, ids) }")
    assert len(set(inputs.dims.values())) == 3


def test_only_the_dims_that_must_be_equal_are():
    (inputs,) = sets_of("g (float[n,h] a, float[m,w] b) => (y) { y = Concat<axis = 1>(a, b) }")
    assert inputs.dims["n"] == inputs.dims["m"]
    assert len(set(inputs.dims.values())) == 3


@pytest.mark.parametrize("names", [("c", "a", "b"), ("?", "?", "?")])
def test_positions_count_on_from_the_cache(names):
    (inputs,) = sets_of(decoder(names=names, more=f", int64[2,{names[0]}] position_ids"))
    new, total, past = lengths(inputs)
    assert inputs.feeds["position_ids"].tolist() == [list(range(past, total))] * 2
    assert new > 1


def test_positions_follow_a_cache_of_fixed_size():
    body = """g (float[1,2,7,4] old, float[1,2,1,4] new, int64[1,1] position_ids) => (y) {
        y = Concat<axis = 2>(old, new) }"""
    assert sets_of(body)[0].feeds["position_ids"].tolist() == [[7]]


def test_positions_keep_to_a_declared_range():
    (inputs,) = sets_of(decoder(more=", int64[2,seq] position_ids"), ranges={"position_ids": (100, 200)})
    assert inputs.feeds["position_ids"].min() >= 100


def test_the_cached_tokens_are_never_padding():
    for seed in range(8):
        (inputs,) = sets_of(decoder().replace("valid", "mask"), seed=seed, dims={"past": 20, "seq": 3})
        assert inputs.feeds["mask"][:, :21].all()
        assert not inputs.feeds["mask"].all()


CACHED = "g (float[b,s,16] x, float[b,2,p,d] k, float[b,2,p,d] v, int32[b,t] m) => (y, keys, values)"
ATTENTION = {
    "standard": """g (float[?,2,s,8] x, float[?,2,?,?] k, float[?,2,?,?] v, bool[?,1,s,?] m)
        => (y, keys, values) { y, keys, values = Attention(x, x, x, m, k, v) }""",
    "multi-head": f"""{CACHED} {{
        y, keys, values = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, , m, , k, v) }}""",
    "grouped": CACHED
    + """
        <int64[1] last = {1}, int32 one = {1}> {
        n = ReduceSum<keepdims = 0>(m, last)  ends = Sub(n, one)
        t = Shape<start = 1>(m)  all = Cast<to = 6>(t)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
            x, x, x, k, v, ends, all) }""",
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_ops_say_how_their_cache_grows(name):
    feeds = sets_of(ATTENTION[name])[0].feeds
    _, keys, _ = by_onnxruntime(text_of(ATTENTION[name]), feeds)
    past = feeds["k"].shape[2]
    assert keys.shape[2] == feeds["m"].shape[-1] == past + feeds["x"].shape[-2]
    assert np.array_equal(keys[:, :, :past], feeds["k"])
    assert np.abs(keys).sum(-1).all()
    assert feeds["x"].shape[-2] > 1


def test_a_batch_is_continued_by_one_token_where_the_op_needs_that():
    (inputs,) = sets_of(ATTENTION["grouped"], dims={"b": 3})
    assert by_onnxruntime(text_of(ATTENTION["grouped"]), inputs.feeds)[0].shape == (3, 1, 16)


def test_inputs_that_count_the_tokens_agree_with_the_cache():
    body = """g (float[1,s,16] x, float[1,2,p,8] k, int32[1] ends, int32 all) => (y, keys, values) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
            x, x, x, k, k, ends, all) }"""
    (inputs,) = sets_of(body)
    _, keys, _ = by_onnxruntime(text_of(body), inputs.feeds)
    assert keys.shape[2] == inputs.dims["p"] + inputs.dims["s"]
    assert np.abs(keys).sum(-1).all()


def test_a_large_graph_whose_shapes_are_settled_is_not_run():
    steps = []
    body = 'g (float[n,512] x) => (y) <float[512,512] w = ["location": "absent"]> { y = MatMul(x, w) }'
    assert sets_of(body, on_step=lambda: steps.append(1))[0].dims == {"n": 2}
    assert steps == []


def test_a_large_graph_that_refuses_the_first_sizes_still_gets_others():
    body = 'g (float[n,3,h,w] x) => (y) <float[128,3,16,16] k = ["location": "absent"]> { y = Conv(x, k) }'
    assert min(sets_of(body)[0].feeds["x"].shape[2:]) >= 16


def shipped(name):
    return read_source(shared(f"shipped/{name}.onnxtxt")).parse().models[0]


def test_a_merged_decoder_gets_sizes_for_each_branch():
    cached, prompt = sets_of(shipped("smollm2_merged"))
    assert (cached.label, prompt.label) == ("`use_cache_branch` = true", "`use_cache_branch` = false")
    assert cached.dims["past"] > 1
    assert prompt.dims["past"] == 0
    for inputs in (cached, prompt):
        past, seq, total = (inputs.dims[name] for name in ("past", "seq", "total"))
        assert total == past + seq > past + 1
        assert inputs.feeds["position_ids"][0].tolist() == list(range(past, total))
        assert inputs.feeds["input_ids"].max() > 1


@pytest.mark.parametrize("name", ["smollm2_merged", "smollm2_genai_int4"])
def test_a_shipped_decoder_passes_parity_without_dims(name):
    assert nanlint("parity", shared(f"shipped/{name}.onnxtxt")).status == 0


@pytest.mark.parametrize(
    ("names", "pinned", "sizes"),
    [
        (["h*32"], {}, [160]),
        (["h*32"], {"h": 2}, [64]),
        (["?0*2+1", "?0*4"], {}, [11, 20]),
        (["h*2", "h*w*4"], {"h*2": 6, "w": 2}, [6, 24]),
        (["n", "(n)/4+1", "(n*2-1)/3"], {"n": 22}, [22, 6, 14]),
        (["batch-size", "a*b"], {}, [5, 7]),
    ],
)
def test_a_formula_gets_only_sizes_that_it_can_have(names, pinned, sizes):
    declared = ", ".join(f'float[1,"{name}"] x{index}' for index, name in enumerate(names))
    (inputs,) = sets_of(f"g ({declared}) => (y) {{ y = Neg(x0) }}", dims=pinned)
    assert [array.shape[1] for array in inputs.feeds.values()] == sizes
