"""Sizes as exporters compute them, held against the shapes that onnxruntime produces."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support.linting import check, complete, lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dims
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings

FRAME = """
    g (float[batch,2,t] x) => (float[?,?,?] y) <
      int64 four = {{4}}, float stride = {{4}}, int64[5] before = {{0, 0, 0, 0, 0}},
      int64[1] axis = {{0}}, int64 two = {{2}}, float[2,1] gain = {{1, 2}}
    > {{
      shape = Shape(x)
      length = Gather(shape, two)
      {}
      y = Mul(z, gain)  # expect: broadcast-needs-expand
    }}
"""
PADDED = "listed = Unsqueeze(extra, axis) pads = Concat<axis = 0>(before, listed) z = Pad(x, pads)"
RESIZED = {
    "remainder": f"r = Mod(length, four) d = Sub(four, r) extra = Mod(d, four) {PADDED}",
    "ceiling": "f = Cast<to = 1>(length) q = Div(f, stride) c = Ceil(q) m = Mul(c, stride) "
    f"whole = Cast<to = 7>(m) extra = Sub(whole, length) {PADDED}",
    "scaled_shape": "f = Cast<to = 1>(shape) k = Constant<value_floats = [1.0, 1.0, 0.6]>() m = Mul(f, k) "
    'r = Floor(m) sizes = Cast<to = 7>(r) z = Resize(x, "", "", sizes)',
    "windows": "q = Div(length, two) listed = Unsqueeze(q, axis) head = Constant<value_ints = [-1, 2]>() "
    "one = Constant<value_ints = [1]>() n = Max(listed, one) twice = Add(n, n) "
    "cut = Constant<value_ints = [2]>() even = Slice(x, axis, twice, cut) "
    "target = Concat<axis = 0>(head, n) z = Reshape(even, target)",
    "odd_scale": 'k = Constant<value_floats = [1.0, 1.0, 0.6]>() z = Resize(x, "", k)',
}


def output_shape(text, *shape):
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    return session.run(None, {"x": np.ones(shape, np.float32)})[0].shape


@pytest.mark.parametrize("name", RESIZED)
def test_a_size_that_follows_the_input_is_not_taken_for_1(name):
    report = check(FRAME.format(RESIZED[name]))
    batch, channels, length = report.analyses[0].root.facts["z"].shape
    assert dims.source_of(batch) is dims.Source.INPUT
    for size in (7, 8, 21):
        _, real_channels, real_length = output_shape(report.parsed.text, 3, 2, size)
        assert channels == real_channels
        assert max(dims.low(length), 2) <= real_length <= dims.high(length)


@pytest.mark.parametrize("signal", ["2,99", "2,99,1"])
def test_stft_takes_a_signal_without_its_last_axis(signal):
    report = check(f"""
        g (float[{signal}] x) => (float[?,?,?,?] y) <int64 step = {{4}}, int64 size = {{16}}> {{
          y = STFT(x, step, "", size)
        }}
    """)
    real = output_shape(report.parsed.text, *map(int, signal.split(",")))
    assert report.analyses[0].root.facts["y"].shape == real


def test_a_fix_counts_when_it_leaves_a_hint_on_the_same_node():
    text = complete("g (float[1,T,T] a, float[B,1,T] b) => (float[B,T,T] y) { y = Add(a, b) }")
    after = fix_text(text, ONNX_TEXT, Settings(), unsafe=False)
    assert after.count == 1
    assert [finding.severity for finding in after.report.findings] == ["hint"]


@pytest.mark.parametrize(("second", "is_same"), [("mask", True), ("other", False)])
def test_two_selections_by_one_mask_have_one_size(second, is_same):
    text = f"""
        g (bool[n] mask, bool[n] other) => (int64[?,?] a, int64[?,?] b) {{
          a = NonZero(mask)
          b = NonZero({second})
        }}
    """
    root = check(text).analyses[0].root
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(complete(text)).SerializeToString())
    a, b = session.run(None, {"mask": np.array([1, 0, 1], bool), "other": np.array([1, 0, 0], bool)})
    assert (root.fact("a").shape == root.fact("b").shape) == (a.shape == b.shape) == is_same


def test_a_kept_selection_sees_numbers_that_round_to_zero_for_another():
    text = """
        g (float[n] x) => (int64[?,?] wide, int64[?,?] a, int64[?,?] b) {
          small = Exp(x)
          wide = NonZero(small)
          a = NonZero(small)
          b = NonZero(small)
        }
    """
    root = lint(text, precision="f16", keep=("small", "wide")).analyses[0].root
    assert root.fact("wide").shape != root.fact("a").shape == root.fact("b").shape


def test_a_name_in_another_call_or_round_is_another_mask():
    text = """
        <ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (float[4] x, float[4] y, int64 m) => (int64[?,?] a, int64[?,?] b, int64[?,?] c, int64[?,?] d) {
          a = NonZero(x)
          b = local.Places(x)
          c = local.Places(y)
          d, last = Loop <body = round (int64 i, bool on, int64[?,?] before, float[4] x)
              => (bool more, int64[?,?] now, float[4] next) {
            more = Identity(on)
            now = NonZero(x)
            next = Floor(x)
          }> (m, "", a, y)
        }
        <domain: "local", opset_import: ["" : 21]>
        Places (x) => (found) { found = NonZero(x) }
    """
    root = check(text).analyses[0].root
    body = root.children[-1]
    facts = [*map(root.fact, "abc"), *map(body.fact, ["before", "now"])]
    assert len({known.shape[1] for known in facts}) == len(facts)
