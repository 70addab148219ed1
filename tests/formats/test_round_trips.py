"""The printer and the protobuf layer, against ONNX's own parser and array conversion."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support.official import official_cases
from support.protos import normalised

from nanlint_server.formats.onnx_binary.proto import from_proto, to_proto
from nanlint_server.formats.onnx_binary.syntax import ONNX_BINARY
from nanlint_server.formats.onnx_text.printer import print_elements, print_model
from nanlint_server.formats.raw import from_raw, to_raw
from nanlint_server.ir import dtypes


def assert_round_trips(proto):
    model = from_proto(proto)
    assert normalised(to_proto(model)) == normalised(proto)
    assert normalised(onnx.parser.parse_model(print_model(model))) == normalised(proto)


def test_every_official_model_survives_both_writers():
    cases = official_cases()
    assert len(cases) > 2000
    for case in cases:
        assert_round_trips(case.model)


def random_array(dtype, size):
    element = dtypes.to_numpy(dtype)
    top = 2 if dtype == dtypes.BOOL else 2 ** min(dtypes.BITS[dtype], 8)
    array = (
        np.random.default_rng(dtype).integers(0, top, size * element.itemsize).astype(np.uint8).view(element)
    )
    if dtypes.BITS[dtype] >= 32 and element.kind in "fc":
        array[np.isnan(array)] = 0
    return array


@pytest.mark.parametrize("size", [0, 1, 3, 5, 4001])
@pytest.mark.parametrize("dtype", dtypes.BITS, ids=dtypes.NAMES.__getitem__)
def test_every_dtype_reads_back_bit_for_bit(dtype, size):
    array = random_array(dtype, size)
    stored = numpy_helper.from_array(array, "w")
    assert to_raw(array).tobytes() == stored.raw_data
    assert from_raw(stored.raw_data, dtype, (size,)).tobytes() == array.tobytes()
    graph = onnx.parser.parse_graph(
        f"g () => () <{dtypes.NAMES[dtype]}[{size}] w = {print_elements(array)}> {{}}"
    )
    assert numpy_helper.to_array(graph.initializer[0]).tobytes() == array.tobytes()
    assert from_proto(helper.make_model(graph)).graph.initializers["w"].array().tobytes() == array.tobytes()


def test_special_floats():
    array = np.array([-0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, 3.4028235e38, 0.1, 5], np.float32)
    assert print_elements(array) == "{-0.0, inf, -inf, nan, -nan, 1e-45, 3.4028235e+38, 0.1, 5.0}"


AWKWARD = r"""
<ir_version: 10, opset_import: ["" : 21, "my-domain" : 1, "a.b" : 2], producer_name: "a \"b\" \\ c",
 model_version: 3, metadata_props: ["k": "two
lines"]>
"my graph" (float[N, "a+1", ?, -1] "float", seq(map(int64, optional(float[]))) "0", opaque(a.b, c) o,
            sparse_tensor(float[2]) s, untyped, float[1] k) => (float "größe")
<float[1] k = {2}, string[2] words = {"", "\"#"}, string[0] none = {}, float[3] note,
 float[3] "w.0" = ["location": "w.bin", "offset": "0"]> {
  ["enc/0"] "", "größe" = "my-domain"."my op":v2 <a: ints = [], b: strings = [], c = [1.0, -inf], d = -0.0,
      e = float[2], f = float[3] = ["location": "w.bin"], "g-h" = 1e20> ("float", "", "")
  = a.b.F ("")
}
<domain: "a.b", overload: "v2", opset_import: ["" : 21]>
F <p, q: float = 0.5> (float[N] a) => (b) { b = LeakyRelu <alpha: float = @q, other = @p> (a) }
"""


def test_awkward_names_types_and_attributes():
    assert_round_trips(onnx.parser.parse_model(AWKWARD))


@pytest.mark.parametrize("name", ["", "my graph", "float", "inf_case", "NaN", "0", "é"])
def test_any_subgraph_name_gives_text_that_parses(name):
    proto = onnx.parser.parse_model(
        "g (bool c) => (y) { y = If (c) <then_branch = b () => (r) { r = Not (c) }> }"
    )
    proto.graph.node[0].attribute[0].g.name = name
    again = onnx.parser.parse_model(print_model(from_proto(proto)))
    assert again.graph.node[0].attribute[0].g.node[0].op_type == "Not"


def test_layout_is_one_initializer_a_line():
    text = "g (float[2] x) => (float[2] y) <float a = {1}, int64[1] b = {2}> { y = Elu <alpha = 2.0> (x) }"
    assert print_model(from_proto(onnx.parser.parse_model(text))).splitlines() == [
        "g (float[2] x) => (float[2] y) <",
        "  float a = {1.0},",
        "  int64[1] b = {2}",
        "> {",
        "  y = Elu <alpha = 2.0> (x)",
        "}",
    ]


def test_equal_small_attributes_are_one_object():
    text = "g (x) => (c) { a = Elu <alpha = 2.0> (x) b = Elu <alpha = 2.0> (a) c = Elu <alpha = 3.0> (b) }"
    a, b, c = from_proto(onnx.parser.parse_model(text)).graph.nodes
    assert a.attributes is b.attributes
    assert c.attributes.values == {"alpha": 3.0}


def test_any_number_but_0_is_true_as_in_onnxruntime():
    stored = onnx.TensorProto(name="k", data_type=onnx.TensorProto.BOOL, dims=[3], int32_data=[0, 16, 256])
    result = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, [3])
    cast = onnx.helper.make_node("Cast", ["k"], ["y"], to=onnx.TensorProto.UINT8)
    graph, opsets = (
        onnx.helper.make_graph([cast], "g", [], [result], [stored]),
        [onnx.helper.make_opsetid("", 20)],
    )
    data = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    (expected,) = onnxruntime.InferenceSession(data).run(None, {})
    read = ONNX_BINARY.read(data).models[0].graph.initializers["k"].array()
    assert read.tobytes() == expected.tobytes() == bytes([0, 1, 1])
