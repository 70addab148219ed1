"""`ElementwiseRegion` against its kernel, and what the rules see inside it."""

import math
import random
import re

import numpy as np
import pytest
from support.command import nanlint
from support.linting import lint
from support.rlx import constant, declared, graph, graph_of, normal, one_op, through_convert
from support.rlx_kernels import region, run_region

from nanlint_server.ir.source import apply_edits

X, ROW, POSITIVE = normal(3, 4), normal(4), abs(normal(3, 4)) + 0.1
SMALL, LARGE = normal(2, 3, 2, 3), normal(2, 3, 4, 6)


def faults(text, **settings):
    return [found for found in lint(text, **settings).findings if found.severity != "hint"]


def after_fix(text):
    report = lint(text)
    (finding,) = (found for found in report.findings if found.severity != "hint")
    edits = next(filter(None, map(report.edits, finding.fixes)), None)
    return edits and apply_edits(text, edits)


@pytest.mark.parametrize(
    ("operands", "shape", "fields"),
    [
        ([X, ROW], X.shape, ("Sub i1 i0; Silu s0; Max s1 i1; Min s2 i0; Floor s3", [0, 4])),
        ([POSITIVE, X], X.shape, ("Pow i0 i1; Rsqrt s0; Div i1 s1", [0, 0])),
        ([X, ROW], X.shape, ("Ge i0 i1; F32 s0; Mul s1 i0", [12, 4])),
        ([X, ROW], X.shape, ("Ne i0 i1; Mul i0 s0", [0, 4])),
        ([X > 0, X, ROW[:1]], X.shape, ("Where i0 i1 i2", [0, 0, 0], 0b100)),
        ([X.round(), X, ROW], X.shape, ("Where i0 i1 i2", [0, 0, 4])),
        ([X, ROW], X.shape, ("Exp i1", [5, 4])),
        ([X, ROW], X.shape, ("Neg i0; Abs i1", [0, 4])),
        ([normal(6), normal(4)], (6,), ("Add i0 i1", [0, 4])),
        ([normal(6), normal(2, 3)], (6,), ("Add i0 i1", [0, 0])),
        ([SMALL, LARGE, normal(6)], LARGE.shape, ("Add i0 i1; Mul s0 i2", [7, 0, 6], 1, 0)),
        ([LARGE, SMALL], LARGE.shape, ("Sub i0 i1", [0, 0], 0, 1)),
    ],
    ids=lambda value: value[0] if isinstance(value[0], str) else "",
)
def test_a_region_computes_what_its_kernel_does(tmp_path, operands, shape, fields):
    expected = run_region(operands, shape, *fields)
    text = graph_of(region(*fields), operands, expected)
    assert (faults(text), lint(text).unknown_ops) == ([], {})
    np.testing.assert_allclose(through_convert(tmp_path, text, *operands), expected, 1e-5, 1e-6, strict=True)


def test_the_value_form_is_the_same_region(tmp_path):
    payload = (
        "ElementwiseRegion{chain: [Compare(Lt, Input(0), Input(1))], num_inputs: 2, scalar_input_mask: 0, "
        f"input_modulus: {[0, 4] + [0] * 14}, prologue: None, prologue_input: 0}}"
    )
    result = through_convert(tmp_path, graph_of(payload, [X, ROW], X < ROW), X, ROW)
    np.testing.assert_array_equal(result, X < ROW, strict=True)


def test_only_the_last_step_of_a_half_region_is_rounded(tmp_path):
    x, fields = np.float16([300, 400]), ("Mul i0 i0; F16 s0; Div s1 i0", [0])
    text = "// nanlint: range in0 300 400\n" + graph_of(region(*fields), [x], x)
    assert faults(text) == []
    np.testing.assert_array_equal(through_convert(tmp_path, text, x), x, strict=True)


def some_reads(count):
    rng = random.Random(5)
    for _ in range(count):
        shape = tuple(rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(1, 4)))
        own = tuple(rng.choice([1, size]) for size in shape)[rng.randrange(len(shape)) :]
        length = math.prod(own)
        modulus = rng.choice([length] * 4 + [0, 1, length + 1, max(length - 1, 1), math.prod(shape)])
        yield shape, own, modulus, 0b10 * (rng.random() < 0.15)


def test_a_read_gets_a_finding_exactly_where_the_kernel_goes_wrong(tmp_path):
    seen = []
    for shape, own, modulus, mask in some_reads(250):
        operands, fields = [normal(*shape), normal(*own) + 5], ("Add i0 i1", [0, modulus], mask)
        meant = operands[0] + operands[1]
        text = graph_of(region(*fields), operands, meant)
        found = [(finding.rule, finding.severity) for finding in faults(text)]
        seen += found or [None]
        try:
            computed = run_region(operands, shape, *fields)
        except IndexError:
            assert found == [("shape-mismatch", "error")], text
        else:
            assert found == [("broadcast-needs-expand", "warning")] * bool((computed != meant).any()), text
            np.testing.assert_array_equal(through_convert(tmp_path, text, *operands), computed, strict=True)
        if found and (after := after_fix(text)):
            assert faults(after) == [], after
            np.testing.assert_array_equal(through_convert(tmp_path, after, *operands), meant, strict=True)
        else:
            assert found != [("broadcast-needs-expand", "warning")], text
    assert min(map(seen.count, set(seen))) > 20 and len(set(seen)) == 3


BIAS = one_op(region("Add i0 i1; Relu s0", [0, 3]), ["[2, 3, 4] f32", "[3, 1] f32"], "[2, 3, 4] f32")


@pytest.mark.parametrize("target", ["modulo", "onnxruntime", "ncnn"])
def test_a_misread_is_reported_for_any_target_and_its_fix_is_not_safe(tmp_path, target):
    path = tmp_path / "m.rlx"
    path.write_text(BIAS)
    (finding,) = nanlint("check", path, "--target", target, "--fix", "--format", "json").json["findings"]
    assert finding["message"].startswith("`ElementwiseRegion` misreads `%1` [3, 1] for a result of [2, 3, 4]")
    assert path.read_text() == BIAS
    assert (
        nanlint("check", path, "--target", target, "--fix", "--unsafe-fixes", "--format", "json").rules == []
    )


def test_a_misread_does_not_ask_for_a_target():
    assert not lint(BIAS).wants_target


@pytest.mark.parametrize(
    ("own", "modulus", "is_wrong"),
    [
        ("[?0, 4]", 0, False),
        ("[4]", 4, False),
        ("[1]", 1, False),
        ("[4]", 0, True),
        ("[4]", 8, True),
        ("[4]", 3, True),
        ("[?0, 4]", 8, True),
        ("[?0, 1]", 2, True),
    ],
)
def test_dynamic_sizes(tmp_path, own, modulus, is_wrong):
    fields = "Add i0 i1", [0, modulus]
    text = one_op(region(*fields), ["[?0, 4] f32", f"{own} f32"], "[?0, 4] f32")
    operands = [X, normal(*map(int, own.strip("[]").replace("?0", "3").split(","))) + 5]
    assert [finding.severity for finding in faults(text)] == ["warning"] * is_wrong
    if 0 < modulus <= operands[1].size or not is_wrong:
        expected = run_region(operands, X.shape, *fields)
        np.testing.assert_array_equal(through_convert(tmp_path, text, *operands), expected, strict=True)
    if is_wrong:
        after = after_fix(text)
        assert faults(after) == []
        np.testing.assert_array_equal(through_convert(tmp_path, after, *operands), X + operands[1])


@pytest.mark.parametrize(("result", "verb"), [("[?0, 3, 4]", "misreads"), ("[2, 3, ?0]", "can misread")])
def test_a_misread_that_depends_on_a_size_is_said_to(result, verb):
    (finding,) = faults(BIAS.replace("[2, 3, 4]", result))
    assert finding.message.startswith(f"`ElementwiseRegion` {verb} `%1`")


def test_the_fix_is_written_in_an_rlxmodel_too():
    text = f"""rlxmodel 1
opset 1
graph @g {{
  %x = input : f32[2, 3, 4]
  %bias = param : f32[3, 1]
  %y = ElementwiseRegion{{chain: [Binary(Add, Input(0), Input(1))], num_inputs: 2, scalar_input_mask: 2,
    input_modulus: {[0, 3] + [0] * 14}}} %x, %bias : f32[2, 3, 4]
  return %y
}}"""
    after = after_fix(text)
    assert faults(after) == [] and "scalar_input_mask: 0," in after and str([0] * 16) in after


def test_a_stretched_operand_without_a_modulus_is_overrun_at_any_size():
    text = one_op(region("Add i0 i1", [0, 0]), ["[?0, 4] f32", "[?0, 1] f32"], "[?0, 4] f32")
    (finding,) = faults(text)
    assert (finding.rule, finding.fixes) == ("shape-mismatch", ())


def test_a_region_that_is_not_modelled_is_still_held_to_its_modulus():
    text = BIAS.replace('"Add"', '"Atan2"')
    assert [finding.rule for finding in faults(text)] == ["broadcast-needs-expand"]
    assert faults(after_fix(text)) == []


INPUT = '%0 = Input{name: "x"} : [2] f32'


def with_constant(chain, *values):
    payload = region(chain, [0, len(values) % 2])
    return graph(INPUT, constant(1, *values), f"%2 = {payload}(%0, %1) : [2] f32", "return %2")


@pytest.mark.parametrize(
    ("chain", "values", "severity", "words", "has_fix"),
    [
        ("Div i0 i1; Neg s0", [0], "error", "`Div` gives .* `%1` is 0; `%2` is an output", True),
        ("Div i0 i1; Relu s0", [0], "warning", "`Div` gives .* may reach the output `%2`", True),
        ("Log i1; Add s0 i0", [1, -1], "error", "`Log` of constants gives NaN at .1.*`%1` is -1", True),
        ("Neg i1; Sqrt s0; Mul s1 i0", [4], "error", "`Sqrt` .*: step 0 of `%2` is -4", False),
        ("Sqrt i1; Div i0 s0", [0], "error", "`Div` .*: step 0 of `%2` is 0", False),
        ("Log i1; Mul i0 i1; Add s0 s1", [0], "error", "`Log` .*: `%1` is 0", False),
        ("Div i0 i1", [-2, 0], "error", "`Div` .* `%1` is 0", False),
    ],
)
def test_a_fault_inside_is_named_after_its_step(chain, values, severity, words, has_fix):
    text = with_constant(chain, *values)
    (finding,) = faults(text)
    assert (finding.value, finding.severity) == ("%2", severity)
    assert re.match(words, finding.message), finding.message
    assert not re.search(r"%\d+\.\d|Identity", f"{finding.message} {finding.hint} {finding.path}")
    after = after_fix(text)
    assert bool(after) == has_fix
    assert not has_fix or (faults(after) == [] and "ElementwiseRegion" in after)


def test_a_nan_is_followed_to_where_the_modulus_puts_it():
    lines = [INPUT, constant(1, 1, np.nan)]
    for modulus, severities in ((0, ["error"]), (1, ["warning"])):
        text = graph(*lines, f"%2 = {region('Add i0 i1', [0, modulus])}(%0, %1) : [2] f32", "return %2")
        assert [finding.severity for finding in faults(text)] == severities


def test_a_guard_that_vanishes_inside():
    text = with_constant("Abs i0; Add s0 i1; Log s1", 1e-12)
    assert faults(text) == []
    assert [finding.rule for finding in faults(text, precision="f16")] == ["vanishing-epsilon"]


@pytest.mark.parametrize(("dtype", "comment"), [("f16", "//"), ("f32", "// nanlint: precision f16")])
def test_an_overflow_is_fixed_by_keeping_the_region_wide(dtype, comment):
    text = graph(
        comment,
        "// nanlint: range x 300 400",
        INPUT.replace("f32", dtype),
        f"%1 = {region('Mul i0 i0', [0])}(%0) : [2] {dtype}",
        f"%2 = Activation(Sqrt)(%1) : [2] {dtype}",
        "return %2",
    )
    assert faults(text)[0].fixes[0].title.startswith("Keep step 0 of `%1` in float32")
    after = after_fix(text)
    assert (faults(after), lint(after).unknown_ops) == ([], {})


def test_an_operand_that_no_step_reads_is_not_removed():
    report = lint(with_constant("Neg i0", 1))
    assert [fix for finding in report.findings for fix in finding.fixes] == []


def test_probe_finds_an_input_that_breaks_a_step(tmp_path):
    (tmp_path / "m.rlx").write_text(with_constant("Add i0 i1; Log s0", 1))
    ran = nanlint("probe", tmp_path / "m.rlx", "--range", "x=-2:2", "--budget", "2", "--format", "json")
    (finding,) = ran.json["findings"]
    assert finding["value"] == "%2" and finding["message"].startswith("`Log` gives")


@pytest.mark.parametrize(
    ("chain", "operand", "result"),
    [
        ("F16 i0; F32 s0", X, X),
        ("Div i0 i0", X.astype("i4"), X.astype("i4")),
        ("Lt i0 i0; Mul s0 i0; Add i0 s1", X, X),
        ("Atan2 i0 i0", X, X),
    ],
    ids=["a rounding", "a quotient of integers", "a product typed bool", "a variant that the kernel lacks"],
)
def test_a_step_on_which_backends_differ_is_counted(chain, operand, result):
    report = lint(one_op(region(chain, [0]), [declared(operand)], declared(result)))
    assert (report.findings, list(report.unknown_ops)) == ([], ["ElementwiseRegion"])


@pytest.mark.parametrize(
    ("old", "new", "rule", "words"),
    [
        ('"Step":0', '"Step":1', "bad-attribute", "reads step 1 in step 1, before it is computed"),
        ('"Input":1', '"Input":2', "bad-attribute", "reads input 2 in step 0, but the last is 1"),
        ('{"Input":1}', "1", "bad-attribute", "an operand in step 0 that is not written like"),
        (',{"Input":1}', "", "bad-attribute", "a step 0 that is not written like"),
        ('"num_inputs":2', '"num_inputs":3', "bad-operands", "takes 3 operands, not 2"),
        ("[0,3,0,", "[0,3,", "bad-attribute", "a list of 16 integers"),
        ('"None"', '"ResizeNearest2x"', "shape-mismatch", "[N, C, H, W]"),
        ('"Relu"', '"Rleu"', "unknown-op", "`Rleu` is not a variant of `Activation`"),
        ('"Binary"', '"Binray"', "bad-attribute", "`Binray` is not a kind of step"),
    ],
)
def test_a_wrong_field_is_named(old, new, rule, words):
    (finding,) = faults(text := BIAS.replace(old, new))
    assert finding.rule == rule and words in finding.message, finding.message
    assert after_fix(text) == (BIAS if " is not a " in words else None)
