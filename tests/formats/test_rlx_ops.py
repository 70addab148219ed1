"""What each RLX op is lowered to, checked by ONNX's checker and run on onnxruntime against NumPy."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support.rlx import STATEMENTS, graph, graph_of, normal, one_op

from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.formats.rlx.signatures import SIGNATURES
from nanlint_server.formats.rlx.syntax import RLX


def run(text, *inputs):
    parsed = RLX.parse(text)
    assert parsed.problems == []
    proto = to_proto(parsed.models[0])
    declared = {value.name: value for value in proto.graph.value_info}
    proto.graph.output[0].CopyFrom(declared[proto.graph.output[0].name])
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return session.run(None, {f"%{i}": np.ascontiguousarray(x) for i, x in enumerate(inputs)})[0]


@pytest.mark.parametrize("statement", STATEMENTS, ids=lambda statement: statement[0][:50])
def test_an_op_computes_what_the_format_says(statement):
    _, operands, expected = statement
    result = run(graph_of(*statement), *operands)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_every_signature_is_tested_and_its_payload_parses():
    tested = {RLX.parse(graph_of(*statement)).models[0].graph.nodes[-1].spelling for statement in STATEMENTS}
    assert set(SIGNATURES) - tested == {"Input", "Param", "Constant"}
    for signature in SIGNATURES.values():
        count = sum(name[0] not in "[." for name in signature.operands)
        problems = RLX.parse(one_op(signature.payload, ["[4, 4] f32"] * count, "[4, 4] f32")).problems
        assert {problem.rule for problem in problems} <= {"shape-mismatch", "type-mismatch"}, signature


@pytest.mark.parametrize(
    ("data", "declared", "expected"),
    [
        ("[255,255,255,255]", "[] i32", np.int32(-1)),
        ("[0,60,0,252]", "[2] f16", np.float16([1, -np.inf])),
        ("[0,1,2]", "[3, 1] bool", np.array([[False], [True], [True]])),
        ('b64"AACAPw=="', "[1] f32", np.float32([1])),
        ("[0,0,128,63,0,0,0,64]", "[1] c64", np.complex64([1 + 2j])),
        ("[]", "[0, 3] f64", np.zeros((0, 3))),
    ],
)
def test_constants_are_bytes_of_the_declared_type(data, declared, expected):
    (node,) = RLX.parse(graph(f"%0 = Constant{{data: {data}}} : {declared}")).models[0].graph.nodes
    np.testing.assert_array_equal(node.attributes.values["value"].array(), expected, strict=True)


def test_minus_one_in_expand_is_the_declared_dynamic_dim():
    text = graph(
        '%0 = {"Input":{"name":"x"}} : [1, 1, 4] f32',
        '%2 = {"Expand":{"target_shape":[-1,-1,4]}}(%0) : [?1, ?0, 4] f32',
        '%1 = {"Input":{"name":"other"}} : [?0, ?1] f32',
        "return %2",
    )
    assert run(text, normal(1, 1, 4), normal(2, 5)).shape == (5, 2, 4)


@pytest.mark.parametrize(
    ("payload", "operands", "result"),
    [
        ('{"Reshape":{"new_shape":[-1,2]}}', ["[?0, 4] f32"], "[?0, 2] f32"),
        ('{"Concat":{"axis":0}}', ["[?0, 4] f32", "[?0, 4] f32"], "[?0, 4] f32"),
        ('{"Expand":{"target_shape":[1,8]}}', ["[?0, 1] f32"], "[?0, 8] f32"),
        ("Binary(Add)", ["[] f32", "[1, 1] f32"], "[1] f32"),
    ],
)
def test_upstream_habits_are_no_faults(payload, operands, result):
    parsed = RLX.parse(one_op(payload, operands, result))
    assert parsed.problems == []
    assert {node.domain for node in parsed.models[0].graph.nodes} == {""}


@pytest.mark.parametrize(
    ("payload", "operands"),
    [
        ('{"If":{"then":{"nodes":[{"name":"}) // \\""}]}}}', ["[1] bool"]),
        ("AxialRope2d{head_dim: 4, style: Neox(1, nan(0xffc00000))}", ["[2] f32"]),
        ("Activation(Exp)", ["[2] c64"]),
        ("Attention{num_heads: 2, head_dim: 4, mask_kind: None}", ["[1, 2, 2, 4] f32"] * 3),
    ],
)
def test_what_is_not_documented_is_an_unknown_value_of_its_declared_type(payload, operands):
    parsed = RLX.parse(one_op(payload, operands, "[?0, 7] f16"))
    body = parsed.models[0].graph
    assert parsed.problems == []
    assert [node.domain for node in body.nodes] == ["rlx"]
    assert body.values[0].type.dims == ("?0", 7)
