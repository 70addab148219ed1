"""Softmax before opset 13, held against onnxruntime's own at opset 13."""

import numpy as np
import pytest
from support.linting import check, complete, fixed, lint
from support.running import by_onnxruntime

RULE = "softmax-spans-axes"


def graph(call, shape):
    return f"g (float[{shape}] x) => (float[{shape}] y) {{\n  y = {call}(x)\n}}"


def found(report):
    return [finding for finding in report.findings if finding.rule == RULE]


def feeds(shape):
    sizes = [int(size) if size.isdigit() else 3 for size in shape.split(",")]
    return {"x": np.random.default_rng(0).normal(size=sizes).astype(np.float32)}


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 9, 11, 12])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ("2,3,4,5", 1),
        ("2,3,4,5", 2),
        ("2,3,4,5", 0),
        ("N,C,H,W", -3),
        ("2,3,1,?", 1),
        ("2,3", 0),
        ("1,3,4", None),
    ],
)
def test_the_fix_gives_what_opset_13_does(op, opset, shape, axis):
    text = complete(graph(op if axis is None else f"{op}<axis = {axis}>", shape), opset)
    (meant,) = by_onnxruntime(
        complete(graph(f"{op}<axis = {1 if axis is None else axis}>", shape), 13), feeds(shape)
    )
    assert not np.allclose(by_onnxruntime(text, feeds(shape))[0], meant, atol=0.01)
    report = lint(text)
    (finding,) = found(report)
    after = fixed(report, finding)
    np.testing.assert_allclose(by_onnxruntime(after, feeds(shape))[0], meant, atol=1e-6)
    assert not lint(after).findings


@pytest.mark.parametrize(("shape", "axis"), [("2,3,4", 2), ("2,3,4", -1), ("N,5,1,1", 1), ("N,C", 1)])
def test_it_is_silent_where_the_opsets_agree(shape, axis):
    old, new = (complete(graph(f"Softmax<axis = {axis}>", shape), opset) for opset in (11, 13))
    np.testing.assert_allclose(
        by_onnxruntime(old, feeds(shape)), by_onnxruntime(new, feeds(shape)), atol=1e-6
    )
    assert not lint(old).findings


def test_it_is_silent_at_opset_13_and_on_an_axis_of_size_1():
    check(graph("Softmax<axis = 1>", "2,3,4"), 13)
    check(graph("Softmax<axis = 1>", "2,1,4,4"), 11)


def test_a_size_that_is_not_known_may_be_1():
    check(
        """g (float[2,3,4] x, int64[3] sizes) => (float[?,?,?] y) {
          shaped = Reshape(x, sizes)
          y = Softmax(shaped)
        }""",
        11,
    )


def test_the_message_names_the_axes():
    (finding,) = found(lint(graph("Softmax", "batch,3,height,1,width"), 11))
    assert finding.message == (
        "`Softmax` on axis 1 also spans axes 2 and 4 before opset 13: it reads `x` [batch,3,height,1,width]"
    )


def test_it_is_found_and_fixed_in_a_branch():
    report = check(
        """g (float[2,3,4] x, bool c) => (float[2,3,4] y) {
          y = If(c) <then_branch = t () => (float[2,3,4] a) {
            a = Softmax(x)  # expect: softmax-spans-axes
          }, else_branch = e () => (float[2,3,4] b) { b = Identity(x) }>
        }""",
        11,
    )
    (y,) = by_onnxruntime(fixed(report, report.findings[0]), {**feeds("2,3,4"), "c": np.array(True)})
    np.testing.assert_allclose(y.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("other", "attribute", "has_fix"),
    [("2,5,6", "axis = 1", True), ("2,5", "axis = 1", False), ("2,5,6", "axis: int = @along", False)],
)
def test_a_function_is_fixed_only_if_all_its_calls_are_alike(other, attribute, has_fix):
    report = check(f"""<ir_version: 8, opset_import: ["" : 11, "local" : 1]>
        g (float[2,3,4] x, float[{other}] z) => (float[2,3,4] y, float[{other}] w) {{
          y = local.shares<along = 1>(x)
          w = local.shares<along = -1>(z)
        }}
        <domain: "local", opset_import: ["" : 11]>
        shares <along> (a) => (b) {{
          b = Softmax<{attribute}>(a)  # expect: softmax-spans-axes
        }}""")
    assert bool(report.findings[0].fixes) == has_fix
