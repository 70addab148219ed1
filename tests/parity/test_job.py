"""`nanlint parity` as a user runs it: what is paired, what is named, and what is refused."""

import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.command import assert_snapshot, nanlint, write_binary, write_graph
from support.comparing import compared, edited, pair_of, pairs_in, row
from support.files import CASES, shared
from support.jobs import parity_files, parity_text

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT

GATE = CASES / "gate_over_middle_axis.onnxtxt"
CHAIN = ["a = Tanh(x)", "b = Mul(a, a)", "c = Add(b, x)", "y = Exp(c)"]


def test_modulo_fails_at_the_gate_and_passes_exactly_once_legalized():
    found = compared(GATE, "--against", "modulo", status=1)
    assert (found["first_divergence"], row(found, "gated")["line"]) == ("gated", 14)
    assert [op["passed"] for op in found["ops"]] == [True, True, False, False, False]
    found = compared(GATE, "--against", "modulo", "--transform", "legalize", "--tolerance", "exact", status=0)
    assert (found["ops_checked"], found["unpaired"], found["first_divergence"]) == (5, 0, None)


def test_one_file_alone_gets_the_two_usual_checks():
    legalized, fused = nanlint("parity", GATE, "--format", "json").json["comparisons"]
    assert (legalized["tolerance"]["name"], legalized["ops_checked"]) == ("exact", 5)
    assert (fused["tolerance"]["name"], [op["value"] for op in fused["ops"]]) == ("loose", ["output"])


def test_the_report_leads_with_the_first_divergence():
    chain = [f"v{i + 1} = Add(v{i}, v{i})" for i in range(40)]
    files = pair_of(
        *(["u = Abs(x)", f"v0 = {op}(u)", *chain, "y = Tanh(v40)"] for op in ("Relu", "Softsign"))
    )
    ran = nanlint("parity", *files)
    assert ran.out.startswith(
        "FAIL a.onnxtxt:4: the outputs agree, but not every op; first divergence at `v0` (Relu)\n"
    )
    assert len(ran.out.splitlines()) <= 24
    assert_snapshot(Path(__file__).with_name("snapshots") / "report.txt", ran.out)
    assert compared(*files, status=1)["worst_op"] == "v40"


@pytest.mark.parametrize(
    ("second", "amount"),
    [
        ("1.25", "it is off by 20%"),
        ("-1.0", "it is off by 200%"),
        ("0.0", "it is off by 100%"),
        ("1e10", "the second side is 1e+10 times as large"),
        ("0.001", "the second side is 0.001 times as large"),
    ],
)
def test_a_culprit_of_another_magnitude_is_told_by_its_factor(second, amount):
    files = pair_of(*([f"k = Constant <value = float {{{k}}}> ()", "y = Mul(x, k)"] for k in ("1.0", second)))
    assert f"culprit: on the same operands, {amount};" in nanlint("parity", *files).out


def test_the_table_shows_the_length_where_that_is_judged():
    steps = ["h = Cast<to=10>(x)", "f = Cast<to=1>(h)", "y = Add(f, f)"]
    lines = nanlint("parity", *pair_of(["y = Identity(x)"], steps)).out.splitlines()
    head, last = (next(line for line in lines if word in line) for word in ("bits differ", "  FAIL"))
    assert (head.split()[-3], last.split()[-2]) == ("length", "2.000x")


@pytest.mark.parametrize("engine", ["numpy", "onnxruntime"])
@pytest.mark.parametrize(
    ("second", "unpaired"),
    [
        (["a = Tanh(x)", "b = Add(a, a)", "c = Add(b, x)", "y = Exp(c)"], 0),
        (["p = Tanh(x)", "q = Add(p, p)", "r = Add(q, x)", "y = Exp(r)"], 0),
        (["k = Neg(x)", "a = Tanh(x)", "b = Mul(a, k)", "c = Add(b, x)", "y = Exp(c)"], 1),
    ],
    ids=["by name", "by position", "with an op added"],
)
def test_values_pair_up(second, unpaired, engine):
    found = compared(*pair_of(CHAIN, second), "--engine", engine, status=1)
    assert (found["first_divergence"], found["ops_checked"], found["unpaired"]) == ("b", 4, unpaired)


def test_other_names_in_another_structure_pair_by_what_they_compute():
    second = ["p = Tanh(x)", "n = Neg(p)", "q = Mul(n, n)", "r = Add(q, x)", "y = Exp(r)"]
    found = compared(*pair_of(CHAIN, second), status=0)
    assert ([op["value"] for op in found["ops"]], found["unpaired"]) == (["a", "b", "c", "y"], 1)


def test_a_sound_rewrite_with_the_same_wiring_is_no_divergence():
    found = compared(*pair_of(["a = Neg(x)", "y = Tanh(a)"], ["b = Tanh(x)", "y = Neg(b)"]), status=0)
    assert (found["only_in_first"], found["only_in_second"]) == (["a"], ["b"])


def test_renamed_inputs_and_outputs_and_a_fixed_dim():
    write_graph("a.onnxtxt", "y = Relu(x)", inputs="float[N,3] x", output="float[N,3] y")
    write_graph("b.onnxtxt", "out = Relu(data)", inputs="float[7,3] data", output="float[7,3] out")
    assert compared("a.onnxtxt", "b.onnxtxt", status=0)["ops"][0]["total"] == 21


@pytest.mark.parametrize("against", ["numpy", "onnxruntime-fused"])
@pytest.mark.parametrize(
    ("second", "output", "value", "reason"),
    [
        (["y = Relu(x)", "z = Neg(x)"], "float[2,3] y", "z", "missing"),
        (["y = Relu(x)"], "float[2,3] y", "z", "missing"),
        (["y = Relu(x)", "z = Transpose(x)"], "float[2,3] y, float[3,2] z", "z", "shapes differ"),
        (["y = Cast<to=6>(x)", "z = Neg(x)"], "int32[2,3] y, float[2,3] z", "y", "dtypes differ"),
        (["y = Sqrt(x)", "z = Neg(x)"], "float[2,3] y, float[2,3] z", "y", "one side only"),
    ],
)
def test_what_other_comparers_pass_fails(second, output, value, reason, against):
    write_graph("a.onnxtxt", "y = Relu(x)", "z = Neg(x)", output="float[2,3] y, float[2,3] z")
    found = compared(
        "a.onnxtxt", write_graph("b.onnxtxt", *second, output=output), "--against", against, status=1
    )
    assert found["first_divergence"] == value
    assert reason in row(found, value)["reason"]


def test_an_output_that_is_a_constant_is_compared():
    files = edited("g (float[2] x) => (float[2] x, float k) <float k = {1}> { }", "{1}", "{2}")
    assert compared(*files, status=1)["first_divergence"] == "k"


def test_a_changed_initializer_is_named_at_the_op_that_reads_it():
    text = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { a = Exp(x) b = Mul(a, w) y = Neg(b) }"
    found = compared(*edited(text, "{1, 2}", "{1, 3}"), status=1)
    assert found["first_divergence"] == "b"
    assert "its operand `w` differs (at [1]: 2.0 against 3.0)" in row(found, "b")["reason"]


@pytest.mark.parametrize("against", ["numpy", "onnxruntime", "onnxruntime-fused"])
def test_random_ops_draw_one_noise_under_other_names_and_on_other_engines(against):
    files = pair_of(*([f"{name} = RandomNormalLike(x)", f"y = Add(x, {name})"] for name in "rs"))
    assert row(compared(*files, "--against", against, status=0), "y")["bits_different"] == 0


def test_two_stated_seeds_are_a_difference():
    files = pair_of(*([f"r = RandomNormalLike<seed = {seed}>(x)", "y = Add(x, r)"] for seed in (1.0, 2.0)))
    assert "a random op" in row(compared(*files, status=1), "r")["reason"]


def test_outputs_of_nan_on_both_sides_tell_nothing():
    ran = nanlint("parity", write_graph("a.onnxtxt", "z = Sub(x, x)", "y = Div(z, z)"))
    assert ran.status == 0
    assert ran.out.count("but it tells nothing") == 2
    assert "the same NaN or Inf" in ran.out


def test_half_precision_is_judged_by_the_cosine_and_shows_an_overflow():
    file = write_graph("a.onnxtxt", "e = Exp(x)", "y = Log(e)")
    assert compared(file, "--transform", "f16", status=0)["tolerance"]["name"] == "quantized"
    found = compared(file, "--transform", "f16", "--range", "x=12:20", status=1)
    assert (found["first_divergence"], row(found, "e")["max_abs"], row(found, "e")["cosine"]) == (
        "e",
        "inf",
        None,
    )
    compared(file, "--transform", "bf16", "--range", "x=12:20", "--cos-min", "0.99", status=0)


LOOP = """g (float[2] x) => (float[2] y) <int64 n = {5}, int64 limit = {9}, bool go = {1}> {
  y = Loop(n, go, x) <body = body (int64 i, bool c, float[2] v) => (bool more, float[2] w) {
    more = Identity(c)
    capped = Min(i, limit)
    step = Cast <to = 1> (capped)
    w = Add(v, step)
  }>
}"""


def test_a_divergence_inside_a_loop_is_named_with_its_round():
    files = edited(LOOP, "{9}", "{2}")
    assert nanlint("parity", *files).out.startswith(
        "FAIL a.onnxtxt:5: the output `y` is wrong; the culprit is `capped` (Min, in round 3)"
    )
    assert compared(*files, "--engine", "onnxruntime", status=1)["first_divergence"] == "y"


@pytest.mark.parametrize("rounds", ["{2}", "{8}"])
def test_loops_of_different_lengths_diverge_at_the_loop(rounds):
    assert compared(*edited(LOOP, "{5}", rounds), status=1)["first_divergence"] == "y"


@pytest.mark.parametrize("engine", ["numpy", "onnxruntime"])
def test_a_divergence_inside_a_function_has_the_line_of_its_body(engine):
    text = """g (float[2] x) => (float[2] y) { h = local.F(x) y = local.F(h) }
        <domain: "local", opset_import: ["" : 20]> F (a) => (c) {
          b = Tanh(a)
          c = Neg(b) }"""
    found = compared(*edited(text, "Tanh", "Sin"), "--engine", engine, status=1)
    assert (found["first_divergence"], row(found, "h/b")["line"]) == ("h/b", 4)


def test_a_crash_that_follows_from_a_divergence_does_not_hide_it():
    text = """g (float[2,3] x, int64[2] repeats) => (float[?,?] y) {
        t = Transpose <perm = [1, 0]> (x)  s = Tile(t, repeats)  y = MatMul(x, s) }"""
    np.savez("in.npz", x=np.ones((2, 3)), repeats=[1, 1])
    found = compared(*edited(text, "[1, 0]", "[0, 1]"), "--inputs", "in.npz", status=1)
    assert found["first_divergence"] == "t"
    assert "the run stopped after the divergence: b.onnxtxt:3" in found["notes"][0]


def test_a_binary_has_no_lines():
    first, second = pair_of(CHAIN, [line.replace("Mul", "Sub") for line in CHAIN])
    compared(write_binary(first), first, "--tolerance", "exact", status=0)
    found = compared("a.onnx", second, status=1)
    assert (found["first_divergence"], row(found, "b")["line"]) == ("b", None)


def write_rlx(name, *graphs):
    def graph(ops):
        lines = [f"  %{i} = {op} : [2, 3] f32" for i, op in enumerate(['{"Input":{"name":"x"}}', *ops])]
        return "\n".join(["graph @g {", *lines, f"  return %{len(ops)}", "}\n"])

    Path(name).write_text("// EXPECT\n".join(map(graph, graphs)))
    return name


def test_the_ids_of_two_rlx_graphs_are_not_names():
    fused = ["Activation(Tanh)(%0)", "Activation(Silu)(%1)", "Activation(Exp)(%2)"]
    lowered = [fused[0], "Activation(Sigmoid)(%1)", "Binary(Mul)(%1, %2)", "Activation(Exp)(%3)"]
    assert pairs_in(compared(write_rlx("a.rlx", fused, lowered), status=0)) == {
        "%1": "%1",
        "%2": "%3",
        "%3": "%4",
    }
    wrong = [fused[0], "Activation(Rsqrt)(%1)", fused[2]]
    found = compared(write_rlx("a.rlx", fused, wrong), status=1)
    assert (found["first_divergence"], row(found, "%2")["line"]) == ("%2", 4)


def test_the_two_graphs_of_each_rlx_sample_agree():
    files = sorted(shared("formats/rlx-samples").glob("*.rlx"))
    assert len(files) == 5
    for file in files:
        found = compared(file, status=0)
        assert "EXPECT" in found["name"]
        assert found["ops_checked"] and not found["tells_nothing"]


def test_the_flags_in_the_report_reproduce_it():
    signature = {"inputs": 'float["a b",?] x', "output": "float[?,?] y"}
    files = pair_of(["y = Relu(x)"], ["y = Abs(x)"], **signature)
    report = nanlint("parity", *files, "--seed", "7", "--range", "x=-9:1").out
    flags = shlex.split(report.splitlines()[-1].removeprefix("Reproduce with "))
    assert flags.count("--dim") == 2
    assert nanlint("parity", *files, *flags).out == report
    assert nanlint("parity", *files, *flags, "--seed", "8").out.splitlines()[:-1] != report.splitlines()[:-1]


def test_ranges_come_from_the_settings_file_then_comments_then_flags():
    files = pair_of(["y = Relu(x)"], ["y = Abs(x)"])
    Path("nanlint.toml").write_text("[ranges]\nx = [1, 2]\n")
    compared(*files, status=0)
    write_graph("a.onnxtxt", "y = Relu(x)", "# nanlint: range x -2 -1")
    compared(*files, status=1)
    compared(*files, "--range", "x=3:4", status=0)


def test_the_report_says_when_weights_are_stand_ins():
    text = 'g (float[2,8] x) => (float[2,8] y) <float[8,8] w = ["location": "a.data"]> { y = MatMul(x, w) }'
    files = edited(text, "a.data", "b.data")
    assert "stand-ins replace 1 missing weight" in nanlint("parity", *files).out
    Path("a.data").write_bytes(np.eye(8, dtype=np.float32).tobytes())
    ran = nanlint("parity", *files)
    assert ran.status == 1
    assert "only b.onnxtxt lacks weights" in ran.out


HUGE = "s = Constant<value = int64[2] {200000, 200000}>()", "c = ConstantOfShape(s)", "t = ReduceSum(c)"


@pytest.mark.parametrize(
    ("statements", "flags", "message"),
    [
        (["y = Relu(z)"], [], "a.onnxtxt:3: undefined-value"),
        (["y = Relu(x"], [], "syntax"),
        (["y = MatMul(x, x)"], [], "a.onnxtxt:3: shape-mismatch"),
        (["y = acme.Warp(x)"], [], "a.onnxtxt:3: `numpy` cannot run `Warp`"),
        (["y = acme.Warp(x)"], ["--engine", "onnxruntime"], "Warp"),
        ([*HUGE, "y = Add(x, t)"], [], "memory limit"),
        ([*HUGE, "y = Add(x, t)"], ["--engine", "onnxruntime-fused"], "memory limit"),
        (CHAIN, ["--inputs", "wide.npz"], "shape [2,4], but the graph declares [2,3]"),
        (CHAIN, ["--inputs", "absent.npz"], "absent.npz"),
        (CHAIN, ["wide.onnxtxt"], "wide.onnxtxt cannot take the first graph's inputs"),
        (CHAIN, ["absent.onnxtxt"], "cannot read absent.onnxtxt"),
        (CHAIN, ["--transform", "legalise"], "did you mean `legalize`"),
        (CHAIN, ["--against", "torch"], "unknown engine `torch`"),
        (CHAIN, ["--tolerance", "tight"], "unknown tolerance"),
        (CHAIN, ["--max-abs", "nan"], "must be a number"),
        (CHAIN, ["--dim", "N=2"], "unknown dim `N`"),
    ],
)
def test_bad_input_is_never_a_pass(statements, flags, message):
    np.savez("wide.npz", x=np.ones((2, 4), np.float32))
    write_graph("wide.onnxtxt", "y = Relu(x)", inputs="float[2,4] x", output="float[2,4] y")
    ran = nanlint("parity", write_graph("a.onnxtxt", *statements), *flags)
    assert (ran.status, ran.out, len(ran.err.splitlines())) == (2, "", 1)
    assert message in ran.err


def test_names_cannot_drive_the_terminal():
    files = pair_of(*([f'"\x1b[2J" = {op}(x)', 'y = Neg("\x1b[2J")'] for op in ("Relu", "Abs")))
    out = nanlint("parity", *files).out
    assert "`\\x1b[2J`" in out
    assert "\x1b" not in out


def test_an_unsaved_buffer_against_a_file():
    path = Path(write_graph("a.onnxtxt", *CHAIN))
    text, calls = path.read_text().replace("Mul", "Sub"), []
    result = parity_text(text, path, ONNX_TEXT, other=path, progress=lambda *call: calls.append(call))
    ((span, value, _),) = result.divergences()
    assert (text[span.start : span.end], value) == ("Sub", "b")
    assert result.summary().endswith("the output `y` is wrong; the culprit is `b` (Sub), line 4")
    assert calls[-1][:2] == (3, 4)


def test_memory_follows_the_live_set():
    chain = ["v0 = Neg(x)", *(f"v{i + 1} = Neg(v{i})" for i in range(100)), "y = Neg(v100)"]
    file = Path(write_graph("a.onnxtxt", *chain, inputs="float[512,512] x", output="float[512,512] y"))
    parity_files(Path(write_graph("warm.onnxtxt", *CHAIN)), Path("warm.onnxtxt"))
    tracemalloc.start()
    result = parity_files(file, file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(result.outcomes[0].rows) == 102
    assert peak < 15 * 2**20  # each tensor takes 1 MiB, so all 204 would not fit


def test_a_type_that_onnxruntime_lacks_does_not_hide_the_first_check():
    graph = write_graph("a.onnxtxt", "y = Add(x, x)", inputs="bfloat16[2] x", output="bfloat16[2] y")
    ran = nanlint("parity", graph)
    assert ran.status == 2
    assert "`onnxruntime` cannot run `Add`" in ran.err
    assert "the first check passed" in ran.err
    assert nanlint("parity", graph, *ran.err.split("`")[-2].split()).status == 0


def test_empty_outputs_are_said_to_tell_nothing():
    graph = write_graph("a.onnxtxt", "y = Relu(x)", inputs="float[n] x", output="float[n] y")
    assert "every output is empty" in nanlint("parity", graph, "--dim", "n=0").out


def test_large_values_survive_fusing_unless_a_tolerance_is_named():
    statements = [
        "k = Constant<value_float = 1000.0>()",
        "h = Constant<value_float = 3.0>()",
        "s = Mul(x, k)",
    ]
    statements += ["t = Transpose(x)", "m = MatMul(s, t)", "y = Div(m, h)"]
    graph = write_graph("a.onnxtxt", *statements, inputs="float[64,256] x", output="float[64,64] y")
    assert nanlint("parity", graph).status == 0
    assert nanlint("parity", graph, "--tolerance", "loose").status == 1
