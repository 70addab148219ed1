"""No large weight goes to onnxruntime inside the protobuf, whose limit is 2 GiB. Narrow types come back."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from onnx.reference import ReferenceEvaluator
from support.running import model_of, with_header

from nanlint_server import limits
from nanlint_server.engines import sessions
from nanlint_server.engines.base import finish
from nanlint_server.engines.registry import get_engine
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.formats.raw import to_raw

SIZE = 20_001
TYPES = ["float32", "bfloat16", "float8_e4m3fn", "int4", "uint4", "int2"]
USE = "f = Cast<to = 1>(w) {} = Mul(f, x)"
CONSTANT = "w = Constant<value = float {0}>() "
STORED = "<float w = {0}>"


def branches(declared, body):
    parts = (f"{side}_branch = b () => (float[n] r) {declared} {{ {body} }}" for side in ("then", "else"))
    return f"If<{', '.join(parts)}>(c)"


GRAPHS = {
    "initializer": f"{STORED} {{ {USE.format('y')} }}",
    "constant": f"{{ {CONSTANT} {USE.format('y')} }}",
    "branch initializers": f"{{ y = {branches(STORED, USE.format('r'))} }}",
    "branch constants": f"{{ y = {branches('', CONSTANT + USE.format('r'))} }}",
    "unread": f"{{ y = {branches(STORED, 'r = Neg(x)')} }}",
    "branch in a loop": f"""<int64 two = {{2}}> {{
        y = Loop<body = b (int64 i, bool go, float[n] s) => (bool on, float[n] t) {{
            on = Identity(go) u = {branches(STORED, USE.format("r"))} t = Add(s, u) }}>(two, c, x) }}""",
    "function": f"""{{ y = local.F(x) }}
        <domain: "local", opset_import: ["" : 25]> F (x) => (y) {{ {CONSTANT} {USE.format("y")} }}""",
}


def with_weights(body, dtype):
    """Each placeholder becomes a weight of its own."""
    proto = onnx.parser.parse_model(with_header(f"g (float[n] x, bool c) => (float[n] y) {body}", 25))
    generator = np.random.default_rng(0)

    def fill(message):
        if isinstance(message, onnx.TensorProto) and message.data_type == onnx.TensorProto.FLOAT:
            message.CopyFrom(from_array(generator.integers(0, 2, SIZE).astype(dtype), message.name))
        for field, value in message.ListFields():
            if field.message_type:
                for item in [value] if hasattr(value, "ListFields") else value:
                    fill(item)

    fill(proto)
    return proto


@pytest.fixture(autouse=True)
def small_protobufs(monkeypatch):
    def start(model, *args, start=sessions.start, **options):
        assert len(model) < SIZE // 8
        return start(model, *args, **options)

    monkeypatch.setattr(sessions, "start", start)


def assert_as_the_reference(proto):
    for condition in (True, False):
        feeds = {"x": np.arange(SIZE, dtype="f"), "c": np.array(condition)}
        expected, model = ReferenceEvaluator(proto).run(None, feeds), from_proto(proto)
        np.testing.assert_array_equal(finish(get_engine("onnxruntime").trace(model, feeds)), expected)
        for name in ("onnxruntime", "onnxruntime-fused"):
            np.testing.assert_array_equal(get_engine(name).run(model, feeds), expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("place", GRAPHS)
def test_a_weight_anywhere_and_of_any_type(place, dtype):
    assert_as_the_reference(with_weights(GRAPHS[place], getattr(ml_dtypes, dtype, dtype)))


@pytest.mark.parametrize(
    "body",
    [
        "{ y = Constant<value = float {0}>() }",
        f"{{ y = {branches('', 'r = Constant<value = float {0}>()')} }}",
    ],
)
def test_a_weight_that_is_an_output(body):
    assert_as_the_reference(with_weights(body, "f"))


def test_weights_are_widened_one_at_a_time():
    """Together the twelve would be past the memory limit."""
    layers = (
        f"w{i} = Expand(c{i}, size) m{i} = Gather(w{i}, at{i}) at{i + 1} = Add(at{i}, m{i})"
        for i in range(12)
    )
    stored = ", ".join(f"int64 c{i} = {{{i}}}" for i in range(12))
    model = model_of(f"g (int64 at0, int64[1] size) => (at12) <{stored}> {{ {' '.join(layers)} }}")
    feeds = {"at0": np.array(0), "size": np.array([limits.LIVE_BYTES // 8 // 11])}
    assert get_engine("onnxruntime").run(model, feeds) == [sum(range(12))]


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn"])
@pytest.mark.parametrize("size", range(6))
def test_packing_is_onnxs(dtype, size):
    array = np.array([1, -2, -1, 0, 1][:size]).astype(getattr(ml_dtypes, dtype))
    assert to_raw(array).tobytes() == from_array(array).raw_data


@pytest.mark.parametrize("dtype", [16, 17, 21, 22])
def test_a_narrow_value_is_traced_beside_a_sequence(dtype):
    filler = " ".join(f"s{i} = SequenceConstruct(x)" for i in range(20))  # the two casts are in two slices
    body = f"g (float[3] x) => (y) {{ q = Cast<to = {dtype}>(x) {filler} y = Cast<to = 1>(q) }}"
    feeds = {"x": np.array([1, 2, 7], "f")}
    first, *_, last = get_engine("onnxruntime").trace(model_of(body, 21), feeds)
    expected = feeds["x"].astype(onnx.helper.tensor_dtype_to_np_dtype(dtype))
    np.testing.assert_array_equal(first.results[0], expected, strict=True)
    np.testing.assert_array_equal(last.results[0], feeds["x"], strict=True)


@pytest.mark.parametrize("engine", ["numpy", "onnxruntime"])
def test_an_external_default_of_a_functions_attribute_is_loaded(engine):
    model = model_of("""g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 20]>
        F <gain = float[2] gain = ["location": "weights"]> (x) => (y) {
            w = Constant<value: tensor = @gain>() y = Mul(x, w) }""")
    supplied = StandIns().supply(model, lambda _: np.array([2, 3], np.float32))
    (y,) = get_engine(engine).run(supplied, {"x": np.ones(2, np.float32)})
    assert y.tolist() == [2, 3]
