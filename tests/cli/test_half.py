"""What `check` says of ops in half precision that are not proven to fit."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.command import finish, nanlint, start, write_binary, write_graph
from support.files import CASES

from nanlint_server import check

F16 = ("--precision", "f16")
SQUARE = ("doubled = Add(x, x)", "y = Mul(doubled, doubled)")


def unproven(*args, **options):
    return [
        each["unproven_overflows"]
        for each in nanlint("check", *args, "--format", "json", **options).json["files"]
    ]


def suggested(report, command):
    return shlex.split(re.search(rf"(?m): nanlint ({command} .*)$", report)[1])


def write_layer(name, *column):
    """Its result is at most the square of the column's sum."""
    np.float32(column).tofile("w.bin")
    statements = "t = Tanh(x)", "h = MatMul(t, w)", "y = Mul(h, h)"
    path = Path(write_graph(name, *statements, output="float[2,1] y"))
    path.write_text(path.read_text().replace(" {\n", ' <float[3,1] w = ["location": "w.bin"]> {\n'))
    return name


def test_json_always_has_the_count():
    write_graph("g.onnxtxt", *SQUARE)
    write_graph("half.onnxtxt", *SQUARE, inputs="float16[2] x", output="float16[2] y")
    assert unproven("g.onnxtxt", "half.onnxtxt", write_binary("half.onnxtxt")) == [0, 2, 2]
    assert unproven("g.onnxtxt", *F16) == [2]
    assert unproven("g.onnxtxt", *F16, "--range", "x=-200:200") == [1]
    assert unproven("g.onnxtxt", *F16, "--range", "x=-100:100") == [0]
    assert unproven("g.onnxtxt", *F16, "--keep", "*") == [0]
    assert check("g.onnxtxt", precision="f16")["files"][0]["unproven_overflows"] == 2


def test_the_weights_decide_and_absent_ones_prove_nothing():
    assert unproven(write_layer("g.onnxtxt", 200, 1, 1), *F16) == [0]
    assert unproven(write_layer("g.onnxtxt", 200, 100, 1), *F16) == [1]
    Path("w.bin").unlink()
    report = nanlint("check", "g.onnxtxt", *F16).out
    assert "2 of 3 ops are not proven" in report
    assert "Absent weights prove nothing" in report
    assert ": nanlint halve" not in report


@pytest.mark.parametrize("form", ["text", "concise", "github", "sarif"])
def test_no_format_reads_as_clean_and_the_status_stays(form):
    write_graph("g.onnxtxt", *SQUARE)
    ran = nanlint("check", "g.onnxtxt", *F16, "--format", form, "--fail-on", "warning", FORCE_COLOR="1")
    report = ran.err if form == "concise" else ran.out
    assert ran.status == 0
    assert "2 of 2 ops are not proven to fit in float16" in report
    assert "nanlint probe g.onnxtxt --precision f16" in report
    assert "nanlint halve g.onnxtxt g.f16.onnxtxt" in report
    assert "\x1b[32m" not in report
    proven = nanlint("check", "g.onnxtxt", *F16, "--format", form, "--range", "x=0:1")
    assert "not proven to fit" not in re.sub(r'"rules".*"invocations"', "", proven.out + proven.err)


def test_a_range_is_asked_for_only_where_it_could_help():
    inputs = (
        "int64[2] ids, int64[2,3] mask, float[2,3] other, float[2,3] sized, float[5,3] table, bool[2,3] c"
    )
    statements = (
        "rows = Gather(table, ids)",
        "size = Shape(sized)",
        "weight = Cast <to = 1> (mask)",
        "chosen = Where(c, rows, weight)",
        "spread = Expand(chosen, size)",
        "square = Mul(spread, spread)",
        "t = Tanh(square)",
        "y = Min(t, other)",
    )
    write_graph("g.onnxtxt", *statements, inputs=inputs)
    assert "`mask`, `table` have no range" in nanlint("check", "g.onnxtxt", *F16).out
    assert "  `table` has no range" in nanlint("check", "g.onnxtxt", *F16, "--range", "mask=0:1").out


@pytest.mark.parametrize("name", ["g.onnxtxt", "-it's a $(graph).onnxtxt"])
def test_the_suggested_commands_run_as_they_are_printed(name):
    weights = "w = Constant <value = float[3,3] {1, 2, 3, -4, 5, 6, 7, 8, -9}> ()"
    write_graph(name, "square = Mul(x, x)", "t = Tanh(square)", weights, "y = MatMul(t, w)")
    taken = Path(name.replace(".onnxtxt", ".f16.onnxtxt"))
    taken.write_text("# the user's own")
    flags = "--range", "x=-300:300.5"
    report = nanlint("check", *F16, *flags, "--keep", "nothing*", "--", name).out
    assert suggested(report, "probe")[2:] == [*F16, *flags, "--keep", "nothing*"]
    report = nanlint("check", *F16, *flags, "--", name).out
    assert nanlint(*suggested(report, "probe"), "--budget", "1").status != 2
    halve = suggested(report, "halve")
    assert nanlint(*halve).status == 0
    assert taken.read_text() == "# the user's own"
    assert "proven not to overflow" in nanlint("check", halve[2], *flags).out


def test_several_files_are_added_up_also_from_workers():
    chain = [f"v{index + 1} = Neg(v{index})" for index in range(15_000)]
    for name in "abc":
        write_graph(
            f"{name}.onnxtxt",
            "v0 = Tanh(x)",
            *chain,
            "y = Mul(v15000, v0)" if name == "a" else "z = Add(x, x)\n y = Min(v15000, z)",
        )
    report = finish(start("check", "a.onnxtxt", "b.onnxtxt", "c.onnxtxt", *F16, "--jobs", 2)).out
    assert "They are in b.onnxtxt (1), c.onnxtxt (1)." in report
    assert suggested(report, "halve")[1] == "b.onnxtxt"


def test_standard_input_has_no_name_to_suggest():
    text = Path(write_graph("g.onnxtxt", *SQUARE)).read_bytes()
    assert suggested(nanlint("check", "-", *F16, stdin=text).out, "probe")[1] == "FILE"


def test_a_fixed_file_is_counted_as_it_now_is():
    statements = "low = Constant <value = float {-3e38}> ()", "masked = Add(x, low)"
    write_graph("g.onnxtxt", *statements, "p = Softmax(masked)", "s = Mul(x, x)", "y = Min(p, s)")
    ran = nanlint("check", "g.onnxtxt", *F16, "--fix", "--unsafe-fixes", "--format", "json")
    assert ran.json["fixes"]["applied"]
    assert [ran.json["files"][0]["unproven_overflows"]] == unproven("g.onnxtxt", *F16) != [0]


def test_an_op_of_unknown_type_is_not_claimed_to_fit():
    write_graph("g.onnxtxt", "t = Tanh(x)", "w = acme.Warp(t)", "v = acme.Warp(w)", "y = Tanh(v)")
    report = nanlint("check", "g.onnxtxt", *F16).out
    assert "not proven to fit" in report or "Left out: " in report


def test_a_proof_that_fails_proves_nothing_and_costs_no_finding(monkeypatch):
    monkeypatch.setattr("nanlint_server.lint.file_proof.prove", lambda *_, **__: 1 / 0)
    write_graph("g.onnxtxt", "t = Tanh(x)", "spare = Neg(t)", "y = Abs(t)")
    ran = nanlint("check", "g.onnxtxt", *F16)
    assert ran.status == 0
    assert "3 of 3 ops are not proven" in ran.out
    assert "the proof failed, through a bug in nanlint" in ran.out
    assert "1 hint" in ran.out


def test_a_float32_file_imports_no_proof():
    def imported(*flags):
        ran = finish(start("check", "classifier.onnxtxt", *flags, env={"PYTHONPROFILEIMPORTTIME": "1"}))
        names = (line.rpartition("|")[2].strip() for line in ran.err.splitlines())
        return {name for name in names if name.endswith((".proof", ".file_proof", ".half_summary"))}

    assert imported() == imported("--format", "json") == set()
    assert "nanlint_server.analysis.proof" in imported(*F16)


@pytest.mark.parametrize(
    ("name", "points_to_halve"),
    [
        ("mask_constant_half", True),
        ("mask_lowest_cast_to_half", True),
        ("layernorm_eps_cast_half", True),
        ("padding_times_neg_inf", False),
        ("batchnorm_negative_var", False),
    ],
)
def test_only_a_fault_of_half_precision_points_to_halve(name, points_to_halve):
    findings = check(CASES / f"{name}.onnxtxt", ignore=["broadcast-needs-expand"])["findings"]
    assert findings
    assert any("`nanlint halve`" in each["hint"] for each in findings) == points_to_halve
