"""`keep` in the analysis, the NumPy engine and the half transforms, which must agree."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.linting import check, complete, lint

import nanlint_server
from nanlint_server.analysis.kept_statements import kept_statements
from nanlint_server.analysis.walk import analyze
from nanlint_server.cli.dispatch import main
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.lint.comments import read_comments
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings
from nanlint_server.settings.tables import from_mapping
from nanlint_server.transforms import apply
from nanlint_server.transforms.keep_marks import marked

KEEP = "# nanlint: keep"
# Each gives the magnitude of `x` through its square, which float16 cannot hold.
NORM = """
    # nanlint: range x 300 400
    g (float[4] x) => (float[4] y) {
      square = Mul(x, x)  @1
      root = Sqrt(square)  @2
      y = Abs(root)
    }
"""
BRANCH = """
    # nanlint: range x 300 400
    g (float[4] x, bool c) => (float[4] y) {
      square = Mul(x, x)  @1
      y = If(c) <
        then_branch = a () => (float[4] root) {
          root = Sqrt(square)  @2
        },
        else_branch = b () => (float[4] same) { same = Abs(x) }
      >
    }
"""
LOOP = """
    # nanlint: range x 300 400
    g (float[4] x) => (float[4] y) <int64 n = {2}, bool go = {1}> {
      y = Loop(n, go, x) <body = b (int64 i, bool on, float[4] v) => (bool more, float[4] root) {
        more = Identity(on)
        square = Mul(x, x)  @1
        root = Sqrt(square)  @2
      }>
    }
"""
CALLS = """
    <ir_version: 10, opset_import: ["" : 21, "my" : 1]>
    # nanlint: range x 300 400
    g (float[4] x) => (float[4] y) {
      square = my.Square(x)  @1
      root = my.Root(square)
      y = Abs(root)
    }
    <domain: "my", opset_import: ["" : 21]>
    Square (a) => (b) { b = Mul(a, a) }
    <domain: "my", opset_import: ["" : 21]>
    Root (a) => (b) {
      b = Sqrt(a)  @2
    }
"""
X = np.array([300, 320, 360, 400], np.float32)


def with_keep(text, *numbers):
    for number in (1, 2):
        text = text.replace(f"@{number}", KEEP * (number in numbers))
    return complete(text)


def halved(text, patterns=(), name="f16"):
    parsed = ONNX_TEXT.parse(text)
    proto = to_proto(
        apply(name, marked(parsed.models[0], read_comments(parsed, Settings()).keep(patterns))).model
    )
    onnx.checker.check_model(proto, full_check=True)
    return proto


def results(text):
    """The first output under `precision f16`, and that of the transform on ONNX's reference evaluator."""
    parsed = ONNX_TEXT.parse(text)
    model, proto = parsed.models[0], halved(text)
    kept = kept_statements(analyze(model), read_comments(parsed, Settings()).keep(()))
    feeds = {value.name: {"x": X, "c": np.array(True)}[value.name] for value in model.graph.inputs}
    typed = {
        value.name: feeds[value.name].astype(dtypes.to_numpy(value.type.tensor_type.elem_type))
        for value in proto.graph.input
    }
    with np.errstate(all="ignore"):
        ours = NumpyEngine({dtypes.FLOAT: dtypes.FLOAT16}, kept=kept).run(model, feeds)[0]
        theirs = ReferenceEvaluator(proto).run(None, typed)[0]
    assert ours.dtype == theirs.dtype
    np.testing.assert_array_equal(ours, theirs)
    return ours


def faults(text, **settings):
    report = lint(text, precision="f16", **settings)
    return [
        (found.rule, found.value)
        for found in report.findings
        if found.severity != "hint" and found.rule != "broadcast-needs-expand"
    ]


@pytest.mark.parametrize("graph", [NORM, BRANCH, LOOP, CALLS], ids=["plain", "branch", "loop", "calls"])
@pytest.mark.parametrize("numbers", [(), (1,), (2,), (1, 2)], ids=str)
def test_a_square_fits_only_while_both_its_maker_and_its_reader_are_kept(graph, numbers):
    text, fits = with_keep(graph, *numbers), numbers == (1, 2)
    found = results(text)
    assert found.dtype == np.float16
    assert found.tolist() == (X.tolist() if fits else [np.inf] * 4)
    assert len(faults(text)) == (not fits)


def test_an_overflow_at_the_edge_of_a_region_names_the_reader_to_keep():
    (found,) = lint(with_keep(NORM, 1), precision="f16").findings
    assert found.hint.startswith("`square` is kept in float, but is rounded to float16 for `root`")


def test_a_region_has_one_cast_at_each_end_and_none_inside():
    ops = [node.op_type for node in halved(with_keep(NORM, 1, 2)).graph.node]
    assert ops == ["Cast", "Mul", "Sqrt", "Cast", "Abs"]


@pytest.mark.parametrize("graph", [BRANCH, LOOP], ids=["branch", "loop"])
def test_keeping_a_holder_keeps_its_subgraphs_and_its_result(graph):
    text = with_keep(graph, 1).replace("  y = ", f"  {KEEP}\n  y = ")
    found = results(text)
    assert (found.dtype, found.tolist(), faults(text)) == (np.float32, X.tolist(), [])


def test_a_function_is_kept_only_in_the_call_that_is():
    text = with_keep(CALLS, 1, 2).replace("y = Abs(root)", "y = my.Square(root)")
    assert np.isinf(results(text)).all()
    assert faults(text) == [("always-non-finite", "b")]


@pytest.mark.parametrize("patterns", [("square", "root"), ("Mul", "Sq*"), ("[sr]*",), ("/norm[0]", "root")])
def test_patterns_match_values_ops_and_nodes(patterns):
    text = with_keep(NORM).replace("square =", '["/norm[0]"] square =')
    assert faults(text) == [("always-non-finite", "square")]
    assert faults(text, keep=patterns) == []
    assert len(halved(text, patterns).graph.node) == 5


@pytest.mark.parametrize("opset", [8, 11, 21])
@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_kept_ops_outlast_a_move_to_a_newer_opset(opset, name):
    proto = halved(with_keep(NORM, 1, 2).replace(": 21]", f": {opset}]"), name=name)
    types = {each.name: each.type for each in onnx.shape_inference.infer_shapes(proto).graph.value_info}
    assert types["square"].tensor_type.elem_type == types["root"].tensor_type.elem_type == dtypes.FLOAT


SCALED = """
    g (float[4] x) => (float[4] y) <
      float big = {1e6}  @1
    > {
      large = Constant<value = float {1e6}>()
      up = Mul(x, big)  # nanlint: keep
      down = Div(up, large)  # nanlint: keep
      y = Abs(down)
    }
"""


def test_constants_that_only_kept_ops_read_stay_wide():
    assert faults(with_keep(SCALED)) == []
    assert results(with_keep(SCALED)).tolist() == X.tolist()


@pytest.mark.parametrize("numbers", [(), (1,)])
def test_a_constant_is_rounded_for_a_reader_that_is_not_kept(numbers):
    text = with_keep(SCALED, *numbers).replace("Abs(down)", "Div(down, big)")
    assert faults(text) == [("precision-overflow", "big")]
    np.testing.assert_array_equal(results(text), [0 if numbers else np.nan] * 4)


def test_taking_the_shape_of_a_kept_value_does_not_round_it():
    text = with_keep(NORM, 1, 2).replace("y = Abs(root)", "sizes = Shape(square) y = Reshape(root, sizes)")
    assert [found.rule for found in lint(text, precision="f16").findings] == []
    assert [node.op_type for node in halved(text).graph.node].count("Cast") == 2


def test_a_kept_input_and_a_kept_output_stay_float32():
    proto = halved(with_keep(NORM), ("*",))
    assert to_proto(ONNX_TEXT.parse(with_keep(NORM)).models[0]).graph == proto.graph


WIDENED = """
    # nanlint: range x 300 400
    g (float16[4] x) => (float16[4] y) <float tiny = {1e-12}> {
      wide = Cast<to = 1>(x)
      square = Mul(wide, wide)
      guarded = Add(square, tiny)
      root = Sqrt(guarded)
      y = Cast<to = 10>(root)
    }
"""


def test_a_cast_that_widens_a_real_half_keeps_what_follows():
    text = complete(WIDENED)
    assert faults(text) == []
    assert results(text).tolist() == X.tolist()
    assert halved(text).graph == to_proto(ONNX_TEXT.parse(text).models[0]).graph


def test_a_widened_weight_does_not_keep_the_rest_of_the_model():
    text = """
        # nanlint: range x 300 400
        g (float[4] x) => (float[4] y) <float16 w = {23552}> {
          wide = Cast<to = 1>(w)
          scaled = Mul(x, wide)
          y = Abs(scaled)
        }
    """
    assert faults(text) == [("always-non-finite", "scaled")]


def test_findings_follow_comments_and_settings_from_edit_to_edit():
    padding = "".join(f"p{index + 1} = Abs(p{index})\n" for index in range(200))
    graph = SCALED.replace("y = Abs(down)", f"p0 = Abs(down)\n{padding}y = Div(p200, big)  @2")
    linter, generator = Linter(), np.random.default_rng(0)
    seen = set()
    for _ in range(40):
        text = with_keep(graph, *(number for number in (1, 2) if generator.random() < 0.5))
        keep = tuple(generator.choice(["Div", "p1*", "big", "x"], generator.integers(2)))
        settings = Settings(precision=generator.choice(["f16", "f16", "bf16", ""]), keep=keep)
        warm, cold = (each.lint(text, ONNX_TEXT, settings) for each in (linter, Linter()))
        assert warm.analyses[0].root.facts == cold.analyses[0].root.facts
        assert [found[:5] for found in warm.findings] == [found[:5] for found in cold.findings]
        seen.add(tuple(found.rule for found in warm.findings))
    assert len(seen) > 1


def test_a_comment_in_rlx_keeps_the_statement_below():
    text = """graph @g {
      %0 = {"Input":{"name":"x"}} : [4] f32
      @1
      %1 = {"Binary":"Mul"}(%0, %0) : [4] f32
      return %1
    }"""
    ranges = {"x": (300, 400)}
    assert faults(text.replace("@1", ""), ranges=ranges) == [("always-non-finite", "%1")]
    assert faults(text.replace("@1", "// nanlint: keep"), ranges=ranges) == []


def test_a_comment_that_keeps_nothing_is_reported():
    check("""
        g (float[4] x) => (float[4] y) {
          y = Abs(x)  # nanlint: keep y # expect: bad-setting
        }  # nanlint: keep # expect: bad-setting
    """)


def test_settings_add_up_and_refuse_what_is_no_pattern():
    first, second = (from_mapping({"keep": value}, "file")[0] for value in (["a, b"], "c*"))
    assert first.merged(second).keep == ("a, b", "c*")
    assert from_mapping({"keep": [1]}, "file")[1] == [
        "file: in `keep`: expected a pattern such as `*norm*`, not `1`"
    ]


def test_the_api_warns_of_a_pattern_that_matches_nothing():
    with pytest.warns(UserWarning, match="`nothing` matches no value"):
        found = nanlint_server.check(text=with_keep(NORM), precision="f16", keep=["S*", "Mul", "nothing"])
    assert found["findings"] == []
    with pytest.raises(NanlintError, match="`keep`: expected a list"):
        nanlint_server.check(text=with_keep(NORM), keep=3)


def test_parity_and_convert_take_comments_settings_and_flags_together(tmp_path, capsys):
    source, target = tmp_path / "g.onnxtxt", tmp_path / "half.onnx"
    source.write_text(with_keep(CALLS))
    assert not nanlint_server.parity(source, transform="f16")["passed"]
    (tmp_path / "nanlint.toml").write_text('keep = ["Square"]')
    assert nanlint_server.parity(source, transform="f16", keep=["Sqrt"])["passed"]
    source.write_text(with_keep(CALLS, 2))
    assert main(["convert", str(source), str(target), "--transform", "f16", "--keep", "nothing"]) == 0
    assert "`nothing` matches no value" in capsys.readouterr().err
    (found,) = ReferenceEvaluator(str(target)).run(None, {"x": X.astype(np.float16)})
    assert found.tolist() == X.tolist()
