"""Bounds against 65504 in hovers and code lenses, and when they are worked out."""

import re
import sys

import numpy as np
import pytest
from support.editing import codes, onnx, rlx
from support.lsp_client import CAPABILITIES, Client
from support.waiting import eventually

HALF = "# nanlint: precision f16\n"
PENDING = "still being worked out"
REDRAWS = {**CAPABILITIES, "workspace": {"codeLens": {"refreshSupport": True}}}
# Only the weights show that `h` is small: its largest weight times its four terms would be 1,200.
LAYER = onnx(
    "  t = Tanh(x)\n  h = MatMul(t, w)\n  square = Mul(h, h)\n  y = Neg(square)",
    "float[2,4] x",
    "float[2,1] y",
    'float[4,1] w = ["location": "w.bin"]',
)
# A server whose proofs go on, asking whether to stop, until a file exists. Each logs its memo's number.
HELD = """
import pathlib, sys, time
from nanlint_server.analysis import proof
from nanlint_server.analysis.walk import Stopped
from nanlint_server.cli import main
folder, prove, memos = pathlib.Path(sys.argv[1]), proof.prove, []
def held(analysis, memo, stop):
    memos.extend([memo] * all(each is not memo for each in memos))
    with open(folder / "proofs", "a") as log:
        print([each is memo for each in memos].index(True), file=log)
    while not (folder / "go").exists():
        time.sleep(0.01)
        if stop():
            raise Stopped
    return prove(analysis, memo, stop=stop)
proof.prove = held
sys.exit(main(["--stdio"]))
"""


def write_weights(folder, *column):
    np.float32(column).tofile(folder / "new.bin")
    (folder / "new.bin").replace(folder / "w.bin")


def hover_now(document, name):
    found = document.request("hover", re.search(rf"(?<![\w%]){name}(?= =|\))", document.text).start())
    return found["contents"]["value"].replace("\\", "")


def hover(document, name, words=r"\d"):
    """Once the proof has ended."""

    def shown():
        text = hover_now(document, name)
        return PENDING not in text and "analysing" not in text and re.search(words, text) and text

    return eventually(shown)


def size_in(text):
    return float(re.search(r"(?:its size is at most|has a bound of|its bound,) ([\d.e+]+\d|\d)", text)[1])


def lens(document):
    """The one about half precision."""
    commands = (each["command"] for each in document.request("codeLens"))
    return next((each for each in commands if "half" in each["title"]), None)


def test_a_hover_gives_the_bound_that_the_weights_allow(opened, tmp_path):
    write_weights(tmp_path, 300, 1, -1, 1)
    document = opened(HALF + LAYER)
    fits, overflows = hover(document, "h"), hover(document, "square")
    assert re.search("fits float16: .* of 65504", fits)
    assert 303 <= size_in(fits) < 310
    assert re.search("not proven to fit float16: .* ends at 65504", overflows)
    assert 303**2 <= size_in(overflows) < 310**2
    assert "assumed finite" in hover(document, "x")
    assert document.diagnostics() == []


def test_a_bound_behind_an_unproven_op_says_what_it_rests_on(opened):
    document = opened(HALF + onnx("  square = Mul(x, x)\n  t = Tanh(square)\n  u = Tanh(x)\n  y = Add(t, u)"))
    assert "fits float16, unless a value before it overflows" in hover(document, "t")
    assert "fits float16:" in hover(document, "u")


def test_a_bound_follows_the_text_the_ranges_and_the_weights(opened, tmp_path):
    write_weights(tmp_path, 300, 1, -1, 1)
    document = opened(HALF + LAYER)
    assert "not proven" in hover(document, "square")
    document.substitute("Mul(h, h)", "Add(h, h)")
    assert 606 <= size_in(hover(document, "square")) < 620
    document.replace(0, 0, "# nanlint: range x -0.01 0.01\n")
    assert size_in(hover(document, "square")) < 10
    write_weights(tmp_path, 30000, 1, -1, 1)
    assert 599 <= size_in(hover(document, "square")) < 700
    (tmp_path / "w.bin").unlink()
    assert re.search("not proven to fit|unless an absent weight", hover(document, "square"))
    document.substitute("-0.01 0.01", "-1 1")
    assert "not proven to fit" in hover(document, "square")


def test_a_bound_rules_out_neither_a_nan_nor_a_mask(opened):
    body = "  t = Tanh(x)\n  root = Sqrt(t)\n  masked = Add(t, bias)\n  y = Add(root, masked)"
    document = opened(HALF + onnx(body, values="float[3] bias = {0, -inf, 0}"))
    assert "NaN is not ruled out" in hover(document, "root")
    assert "fits float16 apart from a mask's -Inf" in hover(document, "masked")


def test_each_half_type_has_its_own_limit(opened):
    real = opened(onnx("  y = Mul(x, x)", "float16[2] x", "float16[2] y"), "real.onnxtxt")
    assert "not proven to fit float16" in hover(real, "y")
    wide = opened("# nanlint: precision bf16\n# nanlint: range x -1e3 1e3\n" + onnx("  y = Mul(x, x)"))
    assert re.search(r"fits bfloat16: .* of 3\.3895e\+38", hover(wide, "y"))
    lowered = opened(
        "// nanlint: precision f16\n" + rlx('  %1 = {"Binary":"Mul"}(%0, %0) : [2, 3] f32\n  return %1')
    )
    assert "not proven to fit f16" in hover(lowered, "%1")


def test_each_call_of_a_function_has_its_own_bound(opened):
    square = '<domain: "local", opset_import: ["" : 20]>\nSquare (a) => (b) {\n  b = Mul(a, a)\n}\n'
    body = "  t = Tanh(x)\n  small = local.Square(t)\n  large = local.Square(x)\n  y = Min(small, large)"
    shown = hover(opened(HALF + onnx(body, functions=square)), "b")
    assert "fits float16:" in shown
    assert "not proven to fit" in shown


def test_a_float32_value_gets_its_bound_too_and_no_lens(opened, tmp_path):
    write_weights(tmp_path, 300, 1, -1, 1)
    document = opened(LAYER)
    assert "is within the 65504 of float16" in hover(document, "h", "65504")
    assert "is past the 65504 of float16" in hover(document, "square", "65504")
    assert "65504" not in hover(document, "x")
    assert lens(document) is None


def test_a_kept_value_is_not_held_to_the_half_type(opened):
    body = "  square = Mul(x, x)  # nanlint: keep\n  y = Sqrt(square)  # nanlint: keep"
    shown = hover(opened(f"{HALF}# nanlint: range x -1e3 1e3\n{onnx(body)}"), "square")
    assert "is past the 65504" in shown
    assert "not proven" not in shown


def test_the_lens_counts_the_unproven_ops_once_the_editor_is_told_to_ask(tmp_path):
    with Client(capabilities=REDRAWS) as client:
        document = client.open(tmp_path / "g.onnxtxt", HALF + onnx("  t = Relu(x)\n  y = Mul(t, t)"))
        client.wait(lambda message: message.get("method") == "workspace/codeLens/refresh")
        assert lens(document) == {
            "title": "1 of 2 half-precision ops not proven to fit",
            "command": "nanlint.halve",
            "arguments": [document.uri, {"output": ""}],
        }
        document.substitute("Relu", "Tanh")
        client.wait(lambda message: message.get("method") == "workspace/codeLens/refresh")
        assert lens(document) == {"title": "2 half-precision ops proven to fit", "command": ""}
        assert (document.diagnostics(), client.errors()) == ([], "")


def test_an_editor_that_cannot_be_told_gets_the_lens_too(opened):
    document = opened(HALF + onnx("  y = Mul(x, x)"))
    assert "1 of 1" in eventually(lambda: lens(document))["title"]


@pytest.fixture
def held(tmp_path):
    write_weights(tmp_path, 300, 1, -1, 1)
    (tmp_path / "proofs").touch()
    with Client(capabilities=REDRAWS, command=[sys.executable, "-c", HELD, str(tmp_path)]) as client:
        yield client
        assert client.errors() == ""


def memos(folder):
    return (folder / "proofs").read_text().split()


def test_nothing_waits_for_a_proof_and_an_edit_stops_it(held, tmp_path):
    document = held.open(tmp_path / "g.onnxtxt", HALF + LAYER)
    eventually(lambda: memos(tmp_path))
    assert PENDING in hover_now(document, "h")
    assert lens(document) is None
    document.substitute("Neg(square)", "Neg(sqare)")
    assert "undefined-value" in codes(document.diagnostics())
    document.substitute("sqare", "square")
    document.substitute("Mul(h, h)", "Add(h, h)")
    assert document.diagnostics() == []
    eventually(lambda: len(memos(tmp_path)) > 1)
    (tmp_path / "go").touch()
    assert 606 <= size_in(hover(document, "square")) < 620


def test_a_document_keeps_one_memo_and_is_proven_once_for_each_change(held, tmp_path):
    (tmp_path / "go").touch()
    document = held.open(tmp_path / "g.onnxtxt", HALF + LAYER)
    hover(document, "h")
    hover(document, "square")
    assert memos(tmp_path) == ["0"]
    document.substitute("Neg", "Abs")
    hover(document, "h")
    assert memos(tmp_path) == ["0", "0"]
    write_weights(tmp_path, 1, 1, 1, 1)
    assert size_in(hover(document, "h")) < 5
    assert memos(tmp_path) == ["0", "0", "0"]


def test_a_float32_document_is_not_proven_until_a_float_is_hovered(held, tmp_path):
    (tmp_path / "go").touch()
    plain = held.open(tmp_path / "plain.onnxtxt", LAYER)
    plain.request("hover", plain.text.index("Tanh"))
    assert lens(plain) is None
    # Its proof would have been due before that of a document which is opened later.
    held.open(tmp_path / "half.onnxtxt", HALF + LAYER)
    held.wait(lambda message: message.get("method") == "workspace/codeLens/refresh")
    assert len(memos(tmp_path)) == 1
    hover(plain, "h", "65504")
    assert len(memos(tmp_path)) == 2


def test_the_server_ends_in_the_middle_of_a_proof(held, tmp_path):
    held.open(tmp_path / "g.onnxtxt", HALF + LAYER)
    eventually(lambda: memos(tmp_path))
    assert held.stop() == 0


def test_a_hover_and_the_lens_say_where_sums_are_in_half(opened):
    body = "  t = Tanh(x)\n  small = ReduceMean(t)\n  y = ReduceMean(x)"
    document = opened("# nanlint: accumulate f16\n" + onnx(body, "float16[100] x", "float16[1] y"))
    assert "so does the float16 sum inside its op" in hover(document, "small")
    assert "the sum inside its op has a bound of" in hover(document, "y")
    assert "that sum is in float16, since `accumulate` is f16" in hover(document, "y")
    assert lens(document)["title"] == "1 of 3 half-precision ops not proven to fit"
