"""What `check` and the editor say of float16 sums."""

from pathlib import Path

import pytest
from support.command import nanlint
from support.linting import check, complete, fixed, lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings
from nanlint_server.targets.target import Target

NPU = {"target": ("onnxruntime", "npu"), "targets": {"npu": Target("npu", accumulate="f16")}}


def mean(low, high, dtype="float16", size=4096, mark=""):
    return f"""
        # nanlint: range x {low} {high}
        g ({dtype}[{size}] x) => ({dtype}[1] y) {{
          y = ReduceMean(x)  {mark}
        }}"""


ALWAYS = "# expect: always-non-finite"


@pytest.mark.parametrize(
    ("settings", "why"),
    [({"accumulate": "f16"}, "`accumulate` is f16"), (NPU, "the target `npu` accumulates in f16")],
)
def test_a_sum_that_overflows_in_every_order_is_an_error(settings, why):
    report = check(mean(100, 200, mark=ALWAYS), **settings)
    (finding,) = report.findings
    assert finding.message == (
        "the sum inside `ReduceMean` overflows for any input, and gives +Inf: `x` is between 100 and 200; "
        f"that sum is in float16, since {why}; `y` is an output"
    )
    mended = lint(fixed(report, finding), **settings)
    assert (mended.findings, mended.half_fit().unproven) == ([], 0)


def test_under_a_precision_the_fix_keeps_the_statement():
    settings = {"precision": "f16", "accumulate": "f16"}
    report = check(mean(-200, -100, "float", mark=ALWAYS), **settings)
    text = fixed(report, report.findings[0])
    assert "nanlint: keep" in text
    assert not lint(text, **settings).findings


@pytest.mark.parametrize(
    ("text", "settings", "unproven"),
    [
        (mean(100, 200), {}, 0),
        (mean(100, 200), {**NPU, "accumulate": "f32"}, 0),
        (mean(100, 200, "float"), {"accumulate": "f16", "precision": "f16", "keep": ("y",)}, 0),
        (mean(100, 200, "bfloat16"), {"accumulate": "f16"}, 0),
        (mean(1, 2), {"accumulate": "f16"}, 0),
        # Added one by one, these stall at 16,384. Added in pairs, they overflow.
        (mean(6, 6, size=16384), {"accumulate": "f16"}, 1),
        (mean(100, 200, size="N"), {"accumulate": "f16"}, 1),
    ],
)
def test_no_error_where_some_order_or_size_fits(text, settings, unproven):
    assert check(text, **settings).half_fit().unproven == unproven


def test_a_sum_that_may_stall_proves_nothing_by_its_exact_value():
    text = """
        # nanlint: range x 1 1
        g (float16[4096] x) => (y) <float16 most = {26800}> {
          m = ReduceMean(x)
          s = Mul(m, most)
          c = Constant<value = float16 {26112}>()
          u = Sub(c, s)
          y = Sqrt(u)
        }"""
    # `s` is 2400 with exact sums, and 1200 once they stall. `c` is 1536.
    assert [each.value for each in lint(text).findings if each.severity == "error"] == ["y"]
    assert [each.value for each in lint(text, accumulate="f16").findings if each.severity == "error"] == []


@pytest.mark.parametrize(
    ("elements", "folded"),
    [
        ("1, 0, 1, 1", True),
        ("0.5, -0.25, 8, 0", True),
        ("2048, 1, 1, 0", False),
        ("6e4, 6e4, -6e4, -6e4", False),
    ],
)
def test_constants_are_folded_only_where_the_order_is_of_no_account(elements, folded):
    text = f"g () => (y) <float[4] c = {{{elements}}}> {{ y = ReduceSum(c) }}"
    assert lint(text, precision="f16").analyses[0].root.fact("y").is_constant
    assert lint(text, precision="f16", accumulate="f16").analyses[0].root.fact("y").is_constant == folded


def test_constants_whose_sum_overflows():
    text = "g () => (y) <float[3] c = {6e4, 1, 6e4}> { y = ReduceMean(c) }"
    assert not lint(text, precision="f16").findings
    (finding,) = lint(text, precision="f16", accumulate="f16").findings
    assert (finding.rule, finding.severity) == ("non-finite-fold", "error")
    assert finding.message.startswith("the sum inside `ReduceMean` overflows on constants, and gives +Inf")


def test_an_rlx_graph():
    check(
        """
        // nanlint: accumulate f16
        // nanlint: range x 100 200
        graph @g {
          %0 = {"Input":{"name":"x"}} : [2, 4096] f16
          // expect-next: always-non-finite
          %1 = {"Reduce":{"op":"Mean","axes":[1],"keep_dim":false}}(%0) : [2] f16
          return %1
        }"""
    )


def test_a_stash_type_wins():
    text = "g (float16[2,64] x) => (y) <float16[1] g = {15360}> { y = LayerNormalization(x, g) }"
    assert lint(text, accumulate="f16").half_fit().unproven == 0


def test_a_changed_setting_gives_the_diagnostics_of_a_fresh_check():
    linter, text = Linter(), complete(mean(100, 200))
    for settings in ({}, {"accumulate": "f16"}, NPU, {"accumulate": "f32"}, {"accumulate": "f16"}):
        kept, fresh = linter.lint(text, ONNX_TEXT, Settings(**settings)), lint(text, **settings)
        assert [each.message for each in kept.findings] == [each.message for each in fresh.findings]
        assert kept.half_fit() == fresh.half_fit()
        assert bool(kept.findings) == (Settings(**settings).sums == "f16")


def test_the_summary_says_what_it_assumed_and_passes_the_flag_on():
    Path("fits.onnxtxt").write_text(complete(mean(1, 2)))
    Path("open.onnxtxt").write_text(complete(mean(0, 200)))
    assert "float32 for the sums inside an op" in nanlint("check", "fits.onnxtxt").out
    for form in ("text", "html"):
        shown = nanlint("check", "fits.onnxtxt", "--accumulate", "f16", "--format", form).out
        assert "float16 for the sums inside a float16 op, in any order" in " ".join(shown.split())
    shown = nanlint("check", "open.onnxtxt", "--accumulate", "f16").out
    assert "on the sum inside its op; the type ends at 65504" in shown
    assert "nanlint probe open.onnxtxt --accumulate f16" in shown
