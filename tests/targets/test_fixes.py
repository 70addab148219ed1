"""`--fix` and `legalize` under each kind of target, held against onnxruntime's values and shapes."""

import random

import numpy as np
import onnx
import pytest
from support.broadcasts import feeds_for, one_op, random_shapes
from support.linting import complete, lint
from support.running import by_onnxruntime

from nanlint_server.formats.files import sniff
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings
from nanlint_server.targets.target import BUILT_IN, Target
from nanlint_server.transforms import apply

OWN = {
    each.name: each
    for each in (Target("flat", "none"), Target("three", max_rank=3), Target("small", "modulo", max_rank=4))
}
TARGETS = BUILT_IN | OWN
STRICT = [name for name, target in TARGETS.items() if not target.takes_any_broadcast]
ARITIES = {"Sub": 2, "Div": 2, "Less": 2, "Where": 3, "Max": 3}


def settings_for(*names):
    return Settings(target=names, targets=OWN, ignore=frozenset({"broadcast-outer"}))


def by_fix(text, *names):
    return fix_text(text, ONNX_TEXT, settings_for(*names), unsafe=False).text


def by_legalize(text, *names):
    done = apply("legalize", ONNX_TEXT.parse(text).models[0], targets=settings_for(*names).chosen_targets)
    assert not any("could not" in note for note in done.notes)
    return onnx.printer.to_text(to_proto(done.model))


def broadcasts_run(text, feeds):
    """The shapes that onnxruntime gives the operands and the result of each op that may broadcast."""
    model = onnx.parser.parse_model(text)
    nodes = [node for node in model.graph.node if node.op_type in (*ARITIES, "Mul", "Expand")]
    names = list(dict.fromkeys(name for node in nodes for name in (*node.input, *node.output)))
    for name in names:
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [f"{name}/shape"]))
        model.graph.output.append(onnx.helper.make_tensor_value_info(f"{name}/shape", 7, [None]))
    shapes = dict(zip(names, map(tuple, by_onnxruntime(onnx.printer.to_text(model), feeds)[1:]), strict=True))
    return [(node.op_type, [shapes[name] for name in node.input], shapes[node.output[0]]) for node in nodes]


def takes(target, operands, result):
    if all(shape == result for shape in operands):
        return True
    sizes = [int(np.prod(shape)) for shape in operands]
    is_read = {
        "numpy": True,
        "none": False,
        "one-sided": max(sizes) == np.prod(result),
        "modulo": all(
            (
                np.arange(np.prod(result)) % size
                == np.broadcast_to(np.arange(size).reshape(shape), result).ravel()
            ).all()
            for shape, size in zip(operands, sizes, strict=True)
        ),
    }
    return is_read[target.broadcast] and len(result) <= (target.max_rank or 99)


def assert_same(before, after, feeds):
    for old, new in zip(by_onnxruntime(before, feeds), by_onnxruntime(after, feeds), strict=True):
        assert (old.shape, old.tobytes()) == (new.shape, new.tobytes())


@pytest.mark.parametrize("rewrite", [by_fix, by_legalize])
@pytest.mark.parametrize("names", [*((name,) for name in STRICT), ("qnn", "modulo")], ids="+".join)
def test_random_broadcasts_are_judged_rightly_and_keep_their_bits(rewrite, names):
    chooser, changed = random.Random(" ".join(names)), 0
    for _ in range(40):
        op, rank = chooser.choice(list(ARITIES)), chooser.choice((2, 4, 5, 6, 7))
        shapes = random_shapes(chooser, rank, ARITIES[op])
        named = {axis for axis in range(-rank, 0) if chooser.random() < chooser.choice((0, 0.5))}
        declared = [
            [
                f"n{-axis}" if size > 1 and axis in named else size
                for axis, size in enumerate(shape, -len(shape))
            ]
            for shape in shapes
        ]
        text, feeds = complete(one_op(op, *declared), chooser.choice((13, 21))), feeds_for(op, shapes)
        found = {f.rule for f in lint(text, target=names, targets=OWN).findings if f.severity != "hint"}
        is_taken = all(takes(TARGETS[name], shapes, np.broadcast_shapes(*shapes)) for name in names)
        if "broadcast-outer" in found:
            continue
        assert is_taken == (not found), text
        after = rewrite(text, *names)
        changed += not is_taken
        onnx.checker.check_model(onnx.parser.parse_model(after), full_check=True)
        assert_same(text, after, feeds)
        report = lint(after, target=names, targets=OWN)
        assert ([f for f in report.findings if f.severity != "hint"], report.undecided_broadcasts) == ([], 0)
        for kind, operands, result in broadcasts_run(after, feeds):
            for target in (TARGETS[name] for name in names):
                if kind == "Expand":
                    assert operands[0] == result or len(result) <= (target.max_rank or 99), after
                else:
                    assert takes(target, operands, result), after
    assert changed >= 10


@pytest.mark.parametrize("rewrite", [by_fix, by_legalize])
@pytest.mark.parametrize(
    ("declared", "runs"),
    [
        # Either of two differently named sizes may turn out to be 1.
        (
            ["N,2,3,4,5", "M,2,3,1,1"],
            [[(n, 2, 3, 4, 5), (m, 2, 3, 1, 1)] for n, m in ((1, 3), (3, 1), (2, 2))],
        ),
        (["2,?,1,3,4", "1,?,1,1,4"], [[(2, n, 1, 3, 4), (1, m, 1, 1, 4)] for n, m in ((1, 3), (3, 1))]),
        # A cache is empty on the first step.
        (
            ["B,H,past,D,E", "B,1,1,1,1"],
            [[(b, 2, p, 3, 2), (b, 1, 1, 1, 1)] for b, p in ((2, 0), (0, 2), (1, 1))],
        ),
        (["2,0,3,4,5", "2,1,1,4,5"], [[(2, 0, 3, 4, 5), (2, 1, 1, 4, 5)]]),
    ],
)
def test_merged_axes_hold_at_every_size(rewrite, declared, runs):
    text = complete(one_op("Sub", *(each.split(",") for each in declared)))
    after = rewrite(text, "ncnn")
    for shapes in runs:
        assert_same(text, after, feeds_for("Sub", shapes))
        assert max(len(result) for _, _, result in broadcasts_run(after, feeds_for("Sub", shapes))) == 4


def test_sizes_that_stay_in_place_need_no_shape_op():
    after = by_fix(complete(one_op("Div", ["B", "Q", 8, 4, 4, 2], [4, 4, 2])), "qnn")
    assert {node.op_type for node in onnx.parser.parse_model(after).graph.node} == {
        "Constant",
        "Reshape",
        "Div",
    }


def calling(*seconds):
    inputs = ", ".join(f"float[{shape}] b{index}" for index, shape in enumerate(seconds))
    outputs = ", ".join(f"float[?,?,?,?,?] y{index}" for index in range(len(seconds)))
    calls = "\n".join(f"y{index} = local.less(a, b{index})" for index in range(len(seconds)))
    return f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (float[2,3,4,5,6] a, {inputs}) => ({outputs}) {{ {calls} }}
        <domain: "local", opset_import: ["" : 21]>
        less (p, q) => (r) {{
          r = Sub(p, q)
        }}"""


@pytest.mark.parametrize("rewrite", [by_fix, by_legalize])
def test_a_fix_in_a_function_holds_for_every_call(rewrite):
    text = calling("2,3,4,1,1", "2,3,4,5,1", "2,3,4,5,6")
    shapes = {"a": (2, 3, 4, 5, 6), "b0": (2, 3, 4, 1, 1), "b1": (2, 3, 4, 5, 1), "b2": (2, 3, 4, 5, 6)}
    after = rewrite(text, "ncnn")
    assert lint(after, target=("ncnn",)).findings == []
    assert_same(text, after, dict(zip(shapes, feeds_for("Sub", shapes.values()).values(), strict=True)))


def test_calls_of_different_rank_get_no_fix_and_legalize_says_so():
    text = calling("2,3,4,1,1", "6")
    (finding,) = lint(text, target=("ncnn",)).findings
    assert (finding.rule, finding.fixes) == ("broadcast-rank", ())
    done = apply("legalize", ONNX_TEXT.parse(text).models[0], targets=(BUILT_IN["ncnn"],))
    assert done.notes == ("1 broadcast could not be brought down to the target's rank: `r`",)


@pytest.mark.parametrize(("opset", "is_fixed"), [(13, False), (14, True)])
def test_a_size_that_the_data_may_make_0_needs_allowzero(opset, is_fixed):
    text = complete(
        """g (float[6,2,3,4,5] x, bool[6] chosen, float[4,1] b) => (float[?,2,3,4,5] y) {
          a = Compress<axis = 0>(x, chosen)
          y = Sub(a, b)
        }""",
        opset,
    )
    after = by_fix(text, "three")
    assert (after != text) == is_fixed
    x, b = feeds_for("Sub", [(6, 2, 3, 4, 5), (4, 1)]).values()
    for chosen in (np.zeros(6, bool), np.arange(6) > 2):
        assert_same(text, after, {"x": x, "chosen": chosen, "b": b})


def test_a_kept_statement_stays_in_float32_to_its_end():
    text = complete(one_op("Div", [2, 3, 4, 5, 6], [6]).replace("(a, b)", "(a, b)  # nanlint: keep"))
    lines = by_fix(text, "ncnn").splitlines()[1:-1]
    assert len(lines) > 3 and all(line.endswith("# nanlint: keep") for line in lines)


def test_merged_sizes_that_happen_to_match_are_no_outer_product():
    text = complete(one_op("Mul", [2, 3, 5, 7, 1], [35]))
    after = fix_text(text, ONNX_TEXT, Settings(target=("three",), targets=OWN), unsafe=False)
    assert after.text != text and after.report.findings == []


def test_a_fix_that_needs_elements_says_so():
    shapes = ["B", "T", 3, 4, 5], [4, 1]
    titles = [lint(one_op("Sub", *shapes), n, target=("ncnn",)).findings[0].fixes[0].title for n in (13, 14)]
    assert ["no size may be 0" in title for title in titles] == [True, False]
    model = ONNX_TEXT.parse(complete(one_op("Sub", *shapes), 13)).models[0]
    assert "must not have a size of 0" in apply("legalize", model, targets=(BUILT_IN["ncnn"],)).notes[0]


TOO_LARGE_FOR_HALF = {
    "onnx": complete("""
        g (float[2,2,2,2,2,1] a) => (float[2,2,2,2,2,3] y) <float[3] k = {1000, 1000, 1000}> {
          t = Mul(a, k)
          y = Div(t, k)
        }"""),
    "rlx": """rlxmodel 1
        opset 1
        graph @g {
          %a = input : f32[2, 2, 2, 2, 2, 1]
          %k = const [1000, 1000, 1000] : f32[3]
          %t = Binary(Mul) %a, %k : f32[2, 2, 2, 2, 2, 3]
          %y = Binary(Div) %t, %k : f32[2, 2, 2, 2, 2, 3]
          return %y
        }""",
}


@pytest.mark.parametrize("target", ["qnn", "flat"])
@pytest.mark.parametrize(
    ("kind", "keep"), [("onnx", ("t", "y")), ("onnx", ("Mul", "Div")), ("rlx", ("%t", "%y"))]
)
def test_what_a_pattern_keeps_in_float32_stays_so(kind, keep, target):
    text = TOO_LARGE_FOR_HALF[kind]
    settings = Settings(ranges={"a": (100, 1000)}, precision="f16", keep=keep, target=(target,), targets=OWN)
    after = fix_text(text, sniff(text), settings, unsafe=False)
    assert after.count and [f for f in after.report.findings if f.severity != "hint"] == []
    assert "error" in [f.severity for f in lint(text, ranges=settings.ranges, precision="f16").findings]


def test_an_ignore_comment_follows_the_value():
    text = complete("""g (float[2,3,4,5,6] a, float[6] b) => (float[6] y) {
          t = Add(a, b)  # nanlint: ignore unused-value
          y = Neg(b)
        }""")
    after = by_fix(text, "ncnn")
    assert "t = Reshape" in after and by_fix(after, "ncnn") == after
    assert "t" not in [finding.value for finding in lint(after, target=("ncnn",)).findings]
