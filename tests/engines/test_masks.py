"""Made-up masks, and other tensors of two values."""

import numpy as np
import pytest
from support.made_up import sets_of, text_of
from support.running import by_onnxruntime


def drawn(declared, body="y = Identity(m)", **options):
    name = declared.split()[-1]
    (inputs,) = sets_of(f"g ({declared}) => (y) {{ m = Identity({name}) {body} }}", **options)
    return inputs.feeds[name].astype(np.float64)


def assert_padded_on_the_right(rows):
    assert (np.diff(rows) <= 0).all()
    assert (rows[..., 0] == 1).all()
    assert set(rows.ravel()) == {0, 1}


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8", "bool", "float", "float16"])
@pytest.mark.parametrize("shape", ["[1,2]", "[1,s]", "[b,s]", "[9,16]", "[s]", "[b,1,1,s]", "[b,s,s]"])
def test_a_mask_is_ones_and_then_zeros(dtype, shape):
    for seed in range(5):
        assert_padded_on_the_right(drawn(f"{dtype}{shape} attention_mask", seed=seed))


def test_heads_and_queries_share_the_length_of_their_batch_entry():
    lengths = drawn("bool[8,2,6,6] mask").sum(-1).reshape(8, -1)
    assert (lengths == lengths[:, :1]).all()
    assert len(set(lengths[:, 0])) > 1


def test_a_mask_over_features_is_padded_along_the_tokens():
    assert_padded_on_the_right(drawn("float[3,8,1] mask")[..., 0])


def test_a_single_token_is_never_padding():
    assert drawn("int64[b,s] attention_mask", dims={"s": 1}).all()


def test_a_mask_that_is_added_hides_with_its_lowest_value():
    assert_padded_on_the_right(drawn("float[2,1,1,8] mask", ranges={"mask": (-1e4, 0)}) / 1e4 + 1)


@pytest.mark.parametrize(
    ("declared", "body"),
    [
        ("int64[4,16] second", "y = Neg(m)"),
        ("bool[4,16] valid", "c = Cast<to = 7>(m) y = ReduceSum(c)"),
    ],
)
def test_a_mask_is_known_without_its_name(declared, body):
    assert_padded_on_the_right(drawn(declared, body))


def test_a_mask_is_known_by_its_use_in_the_second_graph():
    declared = "g (float[4,16,8] x, bool[4,16] v) => (y)"
    fused = "k = Cast<to = 6>(v) y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, , k)"
    (inputs,) = sets_of(f"{declared} {{ y = Not(v) }}", f"{declared} {{ {fused} }}")
    assert_padded_on_the_right(inputs.feeds["v"].astype(int))


def test_a_mask_where_true_hides_leaves_each_row_a_key():
    body = """g (float[4,6] x, bool[4,6] mask) => (float[4,6] y) <float low = {-inf}> {
        s = Where(mask, low, x)  y = Softmax(s) }"""
    assert np.isfinite(by_onnxruntime(text_of(body), sets_of(body)[0].feeds)[0]).all()


@pytest.mark.parametrize("shape", ["[2]", "[4,1]", "[1,2]", "[3,1,1]", "[5,5]"])
def test_other_booleans_hold_both_values(shape):
    for seed in range(5):
        assert set(drawn(f"bool{shape} picks", seed=seed).ravel()) == {0, 1}


def test_other_booleans_are_in_no_order():
    assert (np.diff(drawn("bool[4,32] picks")) > 0).any()


@pytest.mark.parametrize("value", [0, 1])
def test_a_range_pins_a_boolean(value):
    assert (drawn("bool[3,4] mask", ranges={"mask": (value, value)}) == value).all()


@pytest.mark.parametrize("batch", [1, 3])
def test_fused_attention_may_take_a_mask_for_its_lengths(batch):
    declared = f"g (float[{batch},s,8] x, int32[{batch},s] mask) => (y) <int64[1] last = {{1}}>"
    attend = "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, , {})".format
    whole = f"{declared} {{ {attend('mask')} }}"
    counted = f"{declared} {{ n = ReduceSum<keepdims = 0>(mask, last) {attend('n')} }}"
    for seed in range(4):
        (inputs,) = sets_of(whole, counted, seed=seed, dims={"s": 16})
        first, second = (by_onnxruntime(text_of(each), inputs.feeds)[0] for each in (whole, counted))
        np.testing.assert_allclose(first, second, atol=1e-6)
