"""Each transform on graphs with subgraphs, functions, dynamic dims and old opsets."""

import numpy as np
import onnx
import pytest
from support.transformed import assert_same_bits, check, ops_of, outputs_of, valid_model

from nanlint_server.engines.inputs import input_sets
from nanlint_server.engines.options import InputOptions
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.proto import from_proto, to_proto
from nanlint_server.ir import dtypes
from nanlint_server.transforms import TRANSFORMS, apply
from nanlint_server.transforms.inline import inline

FUNCTION = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
GRAPHS = {
    "loop": """
        g (float[N,3,4] x, float[N,1,4] gate) => (float[N,3,4] y, float[3,N,3,4] all)
          <int64 n = {3}, bool go = {1}, float two = {2}, float[3,1] column = {1, 2, 3}> {
          a = Relu(x)
          b = Relu(x)
          y, all = Loop(n, go, b) <body = body (int64 i, bool c, float[N,3,4] a)
                                            => (bool more, float[N,3,4] next, float[N,3,4] each) {
            more = Identity(c)
            scaled = Div(column, two)
            dead = Exp(a)
            gated = Mul(a, gate)
            is_first = Less(i, n)
            each = If(is_first) <
              then_branch = yes () => (float[N,3,4] t) { s = Add(gated, scaled) t = Softmax(s) },
              else_branch = no () => (float[N,3,4] e) { e = Sub(gated, gate) }>
            next = Add(each, b)
          }>
        }""",
    "functions": f"""
        g (float[2,3,4] x, float[2,1,4] p, float[4] q) => (float[2,3,4] y, float[2,3,4] z, float[4] same) {{
          y = local.Outer <k = 0.5> (x, q)
          z, , same = local.Gate (x, p, q)
        }}
        {FUNCTION} Outer <k> (a, b) => (c) {{ c, d, e = local.Gate <k: float = @k> (a, b, b) }}
        {FUNCTION} Gate <k: float = 2.0> (a, b, through) => (c, m, through_out) {{
          k = Constant <value_float: float = @k> ()
          half = Constant <value_float = 0.5> ()
          quarter = Mul(half, half)
          m = Mul(a, b)
          n = Mul(a, b)
          s = Sum(m, n, k, quarter)
          c = Softmax(s)
          through_out = Identity(through)
        }}
        {FUNCTION} Unused (a) => (b) {{ b = Neg(a) }}""",
    "dynamic": """
        g (float[B,?,4] x, float[B,1,1] s, bool[B,1,4] m) => (float[B,?,4] y) {
          w = Where(m, x, s)
          d = Max(w, s, x)
          y = LogSoftmax <axis = 1> (d)
        }""",
    "opset 7": """
        g (float[2,3,4] x, float[3,1] w, float[1] k, float[1] unread) => (float[2,3,4] y)
          <float[3,1] w = {1, 2, 3}, float[1] k = {2}, float[1] unread = {0}> {
          v = Mul(w, k)
          s = Add(x, v)
          y = Softmax(s)
        }""",
    "opset 11": """
        g (float[2,3,3,3] x) => (float[2,3,9,9] y)
          <float[0] roi = {}, float[4] scales = {1, 1, 3.0001, 3.0001}, float[3] c = {1, 2, 3}> {
          n = InstanceNormalization(x, c, c)
          b = BatchNormalization(n, c, c, c, c)
          s = Softmax <axis = 2> (b)
          y = Resize(s, roi, scales)
        }""",
    "sequences": """
        g (float[2,3] x, float[2,1] k) => (float[4,3] y) {
          s = SequenceConstruct(x, x)
          t = SequenceMap(s) <body = body (float[2,3] e) => (float[2,3] r) { r = Mul(e, k) }>
          y = ConcatFromSequence <axis = 0> (t)
        }""",
}


def example(name):
    return valid_model(GRAPHS[name], int(name.removeprefix("opset ")) if name.startswith("opset") else 20)


def feeds_for(model):
    return input_sets([model], InputOptions(), StandIns())[0].feeds


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("graph", GRAPHS)
def test_the_result_is_valid_and_computes_the_same(graph, name):
    model = example(graph)
    untouched, feeds = to_proto(model), feeds_for(model)
    result = apply(name, model).model
    check(result)
    assert to_proto(model) == untouched
    expected = outputs_of(model, feeds)
    actual = outputs_of(result, feeds, "modulo" if name == "legalize" else "numpy")[: len(expected)]
    if bound := {"decompose": 1e-5, "f16": 0.01, "bf16": 0.06}.get(name):
        for a, b in zip(expected, actual, strict=True):
            np.testing.assert_allclose(b.astype(np.float32), a, rtol=bound, atol=bound, strict=True)
    else:
        assert_same_bits(expected, actual)
    if name not in dtypes.PRECISIONS:
        for a, b in zip(expected, outputs_of(result, feeds, "onnxruntime"), strict=False):
            np.testing.assert_allclose(b, a, atol=1e-5)


@pytest.mark.parametrize(
    ("graph", "name", "changed"),
    [
        ("loop", "legalize", 3),
        ("loop", "fold", 1),
        ("loop", "dce", 2),
        ("loop", "decompose", 1),
        ("functions", "legalize", 2),
        ("functions", "fold", 1),
        ("functions", "cse", 1),
        ("functions", "dce", 1),
        ("functions", "decompose", 2),
        ("opset 7", "fold", 1),
        ("opset 11", "decompose", 3),
    ],
)
def test_transforms_reach_into_subgraphs_and_functions(graph, name, changed):
    assert apply(name, example(graph)).changed == changed


def test_inlining_keeps_the_bits_and_names_values_after_their_call():
    model = example("functions")
    flat, feeds = inline(model), feeds_for(model)
    check(flat)
    assert not flat.functions
    assert {"y/d", "z/n", "y", "z"} <= {node.value for node in flat.graph.nodes}
    assert_same_bits(outputs_of(model, feeds), outputs_of(flat, feeds))


@pytest.mark.parametrize(
    ("shape", "expands"), [("[4,8]", 0), ("[8]", 0), ("[1,1]", 0), ("", 0), ("[1,8]", 1), ("[4,1]", 1)]
)
def test_legalize_expands_only_what_needs_it(shape, expands):
    model = valid_model(f"g (float[4,8] x, float{shape} b) => (float[4,8] y) {{ y = Add(x, b) }}")
    done = apply("legalize", model)
    assert ops_of(done.model).count("Expand") == expands
    assert done.values == {"x": "x", "b": "b", "y": "y"}
    assert apply("legalize", done.model).changed == 0


def test_fold_takes_fixed_shapes_and_leaves_defaults_random_ops_and_large_fills():
    model = valid_model("""
        g (float[N,6] x, float[1] default = {2}) => (int64 width, float[1] a, float[1] b, float[4096,4096] c)
          <int64 one = {1}, float[1] k = {1}, int64[2] large = {4096, 4096}> {
          s = Shape(x)
          width = Gather(s, one)
          a = Neg(default)
          b = RandomUniformLike(k)
          c = ConstantOfShape(large)
        }""")
    result = apply("fold", model).model
    assert ops_of(result) == ["Constant", "Neg", "RandomUniformLike", "ConstantOfShape"]
    assert result.graph.nodes[0].attributes.values["value"].array() == 6


def test_fold_reads_external_weights_only_when_they_are_there():
    model = valid_model("g () => (float[2] y) <float[2] w = {0, 0}> { y = Neg(w) }")
    model.graph.values[0].tensor.__init__(dtypes.FLOAT, (2,), external={"location": "w.data"})
    assert apply("fold", model, lambda _: None).changed == 0
    folded = apply("fold", model, lambda _: np.array([1, 2], np.float32)).model
    assert not folded.graph.initializers
    assert outputs_of(folded, {})[0].tolist() == [-1, -2]


def test_cse_tells_apart_signed_zeros_attributes_and_random_draws():
    done = apply(
        "cse",
        valid_model("""
        g (float[2] x) => (float[2] y) <float p = {0}, float q = {-0}, float r = {0}> {
          a = Div(x, p)  b = Div(x, q)  c = Div(x, r)
          d = LeakyRelu <alpha = 0.0> (x)  e = LeakyRelu <alpha = -0.0> (x)
          f = RandomNormalLike(x)  h = RandomNormalLike(x)
          y = Sum(a, b, c, d, e, f, h)
        }"""),
    )
    assert done.merged == {"r": "p", "c": "a"}
    assert done.values["c"] == "a"


def test_stats_appends_the_minimum_maximum_and_mean():
    model = valid_model("g (float16[3] x) => (float16[3] y) { i = Shape(x) y = Neg(x) }")
    result = apply("stats", model).model
    assert [value.name for value in result.graph.outputs] == ["y", "y_min", "y_max", "y_mean"]
    found = outputs_of(result, {"x": np.array([60000, 60000, -30000], np.float16)}, "onnxruntime")
    assert [x.item() for x in found[1:]] == pytest.approx([-60000, 30000, -30000], rel=1e-3)


def test_expose_makes_an_output_of_every_op():
    model = valid_model("""
        g (float[N,3] x) => (float[?,3] y) {
          n = Neg(x)  s = SequenceConstruct(x, n)  y = ConcatFromSequence <axis = 0> (s)
        }""")
    result = apply("expose", model).model
    check(result)
    assert [value.name for value in result.graph.outputs] == ["y", "n", "s"]


def test_halving_rounds_and_says_what_overflowed():
    done = apply("f16", valid_model("g (float[2] x) => (float[2] y) <float big = {1e9}> { y = Add(x, big) }"))
    assert done.model.graph.initializers["big"].array() == np.float16("inf")
    assert done.notes == ("1 constant overflowed float16 to Inf, starting with `big`",)


def test_halving_keeps_the_scales_that_decide_a_shape():
    model = valid_model("""
        g (float[1,1,1,3000] x) => (float[1,1,1,1000] y)
          <float[4] s = {1, 1, 1, 0.33334}> { y = Resize(x, , s) }
        """)
    assert outputs_of(apply("f16", model).model, feeds_for(model))[0].shape == (1, 1, 1, 1000)


def test_an_unknown_transform_is_refused():
    with pytest.raises(NanlintError, match="unknown transform `fuse`"):
        apply("fuse", example("dynamic"))


def test_expose_leaves_out_a_map_whose_type_it_cannot_declare():
    text = """<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]> g (float[1,2] x) => (float[1,2] y) {
      named = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(x)
      y = Neg(x)
    }"""
    done = apply("expose", from_proto(onnx.parser.parse_model(text)))
    check(done.model)
    assert done.notes == ("left out 1 value of unknown type or rank",)


def test_a_move_to_a_newer_opset_repeats_no_name_in_nested_bodies():
    """Upsample and Slice each get new constants, to which ONNX's converter gives one name here."""
    text = """g (float[1,4] x, bool c) => (float[?,?] y) {
      y = If<then_branch = a () => (float[?,?] a1) { a1 = Softmax(x) },
      else_branch = b () => (float[?,?] b1) {
        sum = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = float {0}>()
        positive = Greater(sum, zero)
        inner = If<then_branch = d () => (float[?,?] d1) { d1 = Identity(x) },
          else_branch = e () => (float[?,?] e1) {
            up = Upsample<scales = [1.0, 1.0], mode = "linear">(x)
            last = If<then_branch = f () => (float[?,?] f1) { f1 = Identity(up) },
              else_branch = h () => (float[?,?] h1) { h1 = Identity(up) }>(c)
            e1 = Identity(last)
          }>(positive)
        cut = Slice<starts = [0], ends = [4]>(inner)
        b1 = Identity(cut)
      }>(c)
    }"""
    feeds = {"x": np.float32([[-1, -2, 0, 1]]), "c": np.array(False)}
    done = apply("decompose", valid_model(text, 7)).model
    assert_same_bits([feeds["x"]], outputs_of(done, feeds, "onnxruntime"))
