"""The mask behind a fault is on its path, and among the steps that a short report keeps."""

import pytest
from support.command import nanlint, write_graph

SIZES = (
    "n = Shape <end = 1> (x)",
    "square = Concat <axis = 0> (n, n)",
    "t = Transpose(x)",
    "scores = MatMul(x, t)",
)
CONSTANTS = {
    "yes": "bool {1}",
    "one": "float {1}",
    "zero": "float {0}",
    "fill": "float {-inf}",
    "i0": "int64 {0}",
    "i1": "int64 {1}",
    "first": "int64[1] {0}",
    "second": "int64[1] {1}",
}
SELECTED = "masked = Where(hidden, fill, scores)"
# Each has the statements up to `masked`, and calls the value where its pattern is made `mask`.
MASKS = {
    "triu of -Inf": ["full = Expand(fill, square)", "mask = Trilu(full)", "masked = Add(scores, mask)"],
    "triu of booleans": [
        "ones = Expand(yes, square)",
        "mask = Trilu(ones)",
        "hidden = Identity(mask)",
        SELECTED,
    ],
    "compared floats": [
        "ones = Expand(one, square)",
        "mask = Trilu(ones)",
        "hidden = Equal(mask, one)",
        SELECTED,
    ],
    "positions": [
        "end = Squeeze(n)",
        "at = Range(i0, end, i1)",
        "columns = Unsqueeze(at, first)",
        "rows = Unsqueeze(at, second)",
        "mask = GreaterOrEqual(columns, rows)",
        "hidden = Identity(mask)",
        SELECTED,
    ],
    "a stored table": [
        "mask = Constant <value = bool[2,2] {1, 1, 0, 1}> ()",
        "hidden = Slice(mask, first, n, first)",
        SELECTED,
    ],
    "a far bias": [
        "ones = Expand(yes, square)",
        "mask = Trilu(ones)",
        "b0 = Where(mask, fill, zero)",
        *(f"b{at + 1} = Identity(b{at})" for at in range(12)),
        "masked = Add(scores, b12)",
    ],
    "0 times Inf": [
        "ones = Expand(one, square)",
        "mask = Trilu(ones, i1)",
        "bias = Mul(mask, fill)",
        "masked = Add(scores, bias)",
    ],
}


@pytest.mark.parametrize("size", ["n", "2"])
@pytest.mark.parametrize("kind", MASKS)
def test_the_mask_and_its_fill_are_causes(tmp_path, kind, size):
    constants = [f"{name} = Constant <value = {value}> ()" for name, value in CONSTANTS.items()]
    statements = [*constants, *SIZES, *MASKS[kind], "weights = Softmax(masked)", "y = MatMul(weights, x)"]
    file = write_graph(
        tmp_path / "m.onnxtxt", *statements, inputs=f"float[{size},4] x", output=f"float[{size},4] y"
    )
    findings = nanlint("check", file, "--format", "json").json["findings"]
    (error,) = (each for each in findings if each["severity"] == "error")
    causes = {step["value"] for step in error["path"] if step["role"] == "cause"}
    assert {"mask", "fill"} <= causes
    assert not causes & {"scores", "t", "x"}
    shown = (
        nanlint("check", file, "--select", error["rule"]).out.partition("= path:")[2].partition("= help")[0]
    )
    assert " mask " in shown


@pytest.mark.parametrize(
    ("mask", "statements"),
    [
        ("{-inf, 0, 0}", ["shifted = Add(x, mask)", "gate = Sigmoid(shifted)", "y = Log(gate)"]),
        ("{1, 0, 1}", ["kept = Mul(x, mask)", "flipped = Neg(kept)", "y = Reciprocal(flipped)"]),
    ],
)
def test_a_zero_is_followed_back_to_its_mask(tmp_path, mask, statements):
    file = write_graph(tmp_path / "m.onnxtxt", f"mask = Constant <value = float[3] {mask}> ()", *statements)
    findings = nanlint("check", file, "--format", "json").json["findings"]
    (error,) = (each for each in findings if each["severity"] == "error")
    assert error["path"][0] == {"value": "mask", "line": 3, "role": "cause"}
