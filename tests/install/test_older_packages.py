"""What an older onnx or onnxruntime lacks is counted or refused by name, and is never a false verdict.

`.ci/run` runs these with the newest packages and with the oldest, so each branch is taken.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.version import Version
from support.command import nanlint
from support.running import model_of

from nanlint_server.engines.base import RunError, Unsupported
from nanlint_server.engines.registry import get_engine
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes

ONNX, RUNTIME = Version(onnx.__version__), Version(onnxruntime.__version__)
RAMP = np.linspace(-1, 1, 8, dtype="f")


def text_of(opset, graph):
    return f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>\n{graph}'


def run(text, engine="numpy", **feeds):
    return get_engine(engine).run(ONNX_TEXT.parse(text).models[0], feeds)[0]


def checked(text):
    """The rules that fire, and the number of ops that are not modelled."""
    ran = nanlint("check", "-", "--format", "json", stdin=text.encode())
    return ran.rules, ran.json["files"][0]["unknown_ops"]


def assert_right_or_refused(text, needs, expected, **feeds):
    if Version(needs) <= ONNX:
        np.testing.assert_allclose(run(text, **feeds), expected, atol=1e-5)
    else:
        with pytest.raises(Unsupported, match=f"onnx {ONNX} .*; upgrade `onnx`"):
            run(text, **feeds)


def test_an_op_that_is_newer_than_onnx():
    text = text_of(26, "g (int32[2] x) => (uint32[2] y) { y = BitCast<to = 12>(x) }")
    assert checked(text) == ([], int(Version("1.21") > ONNX))
    assert_right_or_refused(text, "1.21", [1, 2**32 - 1], x=np.array([1, -1], np.int32))


def test_a_version_of_an_op_that_is_newer_than_onnx():
    graph = "g (float[1] x, int64[2] at, float[2] new) => (float[1] y) { y = %s(x, at, new) }"
    text = text_of(29, graph % 'ScatterElements<reduction = "mean">')
    feeds = {"x": np.array([1], "f"), "at": np.array([0, 0]), "new": np.array([2, 6], "f")}
    assert checked(text) == ([], 0)
    assert_right_or_refused(text, "1.24", [3], **feeds)


def test_a_new_op_that_nanlint_computes_itself_needs_no_new_onnx():
    text = text_of(29, "g (float[8] x) => (float[8] y) { y = Expm1(x) }")
    assert checked(text) == ([], 0)
    np.testing.assert_allclose(run(text, x=RAMP), np.expm1(RAMP), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "stored", "expected"),
    [("int2", [0b11_10_01_00], [0, 1, -2, -1]), ("float6e2m3", [0, 8, 31, 40], [0, 1, 7.5, -1])],
)
def test_a_weight_of_a_type_that_is_newer_than_onnx(dtype, stored, expected):
    weight = onnx.TensorProto(name="w", data_type=dtypes.BY_NAME[dtype], dims=[4], int32_data=stored)
    model = from_proto(onnx.ModelProto(graph=onnx.GraphProto(initializer=[weight])))
    assert model.graph.initializers["w"].array().astype("f").tolist() == expected


def test_the_inverse_of_half_a_spectrum_is_no_error():
    text = text_of(17, "g (float[1,5,2] x) => (float[1,8,1] y) { y = DFT<inverse = 1, onesided = 1>(x) }")
    spectrum = np.fft.rfft(RAMP)
    assert checked(text) == ([], int(Version("1.21") > ONNX))
    parts = np.stack([spectrum.real, spectrum.imag], -1)[None].astype("f")
    assert_right_or_refused(text, "1.21", RAMP[None, :, None], x=parts)


def test_a_loss_is_not_folded_to_an_inf_that_it_does_not_have():
    constants = "<float[1,2] scores = {0, 200}, int64[1] label = {0}>"
    text = text_of(17, f"g () => (float y) {constants} {{ y = SoftmaxCrossEntropyLoss(scores, label) }}")
    assert checked(text) == ([], 0)
    assert_right_or_refused(text, "1.24", 200)


def test_a_failure_of_an_older_reference_names_its_release():
    graph = "g (float[1,1,4] box, float[1,1,1] score, int64 most) => (y) { y = %s(box, score, most) }"
    text = text_of(17, graph % "NonMaxSuppression")
    feeds = {"box": RAMP[:4].reshape(1, 1, 4), "score": np.ones((1, 1, 1), "f"), "most": np.array(1)}
    if Version("1.24") <= ONNX:
        assert run(text, **feeds).tolist() == [[0, 0, 0]]
    else:
        with pytest.raises(RunError, match=f"in onnx {ONNX}; a newer one may run it"):
            run(text, **feeds)


GROUPED = text_of(
    23, "g (float[1,4,1,1] q, float[1,2,1,1] v) => (float[1,4,1,1] y) { y = Attention(q, v, v) }"
)


def test_grouped_heads_get_their_own_values():
    q, v = np.ones((1, 4, 1, 1), "f"), np.array([1, 2], "f").reshape(1, 2, 1, 1)
    assert_right_or_refused(GROUPED, "1.19.1", np.repeat(v, 2, axis=1), q=q, v=v)


def test_a_row_that_is_wholly_masked_is_zero():
    text = text_of(23, "g (float[1,1,1,8] x, bool[1,1] seen) => (y) { y = Attention(x, x, x, seen) }")
    x = RAMP.reshape(1, 1, 1, 8)
    assert_right_or_refused(text, "1.23", 0 * x, x=x, seen=np.array([[False]]))


def test_a_wrong_definition_is_not_written_into_a_model(tmp_path):
    (source := tmp_path / "in.onnxtxt").write_text(GROUPED)
    ran = nanlint("convert", source, tmp_path / "out.onnx", "--transform", "decompose")
    is_refused = Version("1.19.1") > ONNX
    assert (ran.status, (tmp_path / "out.onnx").exists()) == (2 * is_refused, not is_refused)
    assert (f"cannot decompose `y`: onnx {ONNX} " in ran.err) == is_refused


@pytest.mark.parametrize(
    ("opset", "body", "cause"),
    [
        (99, "y = Neg(x)", "onnxruntime {} supports `ai.onnx` only up to opset"),
        (21, "y = Relu(x)", r"Could not find an implementation for Relu.* \(onnxruntime {}\)"),
    ],
)
def test_what_onnxruntime_lacks_names_its_release(opset, body, cause):
    text = text_of(opset, f"g (int16[2,2] x) => (y) {{ {body} }}")
    with pytest.raises(Unsupported, match=cause.format(RUNTIME)):
        run(text, "onnxruntime", x=np.eye(2, dtype=np.int16))


def test_a_provider_whose_share_is_unknown_says_so():
    engine = get_engine("onnxruntime:azure")
    engine.run(model_of("g (float[8] x) => (y) { y = Neg(x) }"), {"x": RAMP})
    (note,) = engine.notes()
    unknown = f"may have left any node to the CPU: onnxruntime {RUNTIME} does not tell"
    assert (unknown if Version("1.24") > RUNTIME else "left every node to the CPU") in note


@pytest.mark.parametrize("last", [-1, 2])
def test_lengths_on_which_an_older_onnxruntime_hangs(last):
    text = text_of(
        21,
        """g (float[1,5,32] x, float[1,1,7,8] past, int32[1] last) => (y) <int32 total = {12}> {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
            x, "", "", past, past, last, total) }""",
    )
    feeds = {"x": np.ones((1, 5, 32), "f"), "past": np.ones((1, 1, 7, 8), "f")}
    np.testing.assert_allclose(run(text, **feeds, last=np.array([4], np.int32)), 1, atol=1e-6)
    with pytest.raises(RunError, match=f"`seqlens_k` holds {last}, which is too small for 5 new tokens"):
        run(text, **feeds, last=np.array([last], np.int32))
