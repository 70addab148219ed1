"""The text report as a person sees it. NANLINT_UPDATE_SNAPSHOTS=1 rewrites the snapshots."""

import re
from pathlib import Path

import pytest
from support.command import assert_snapshot, nanlint, write_binary, write_graph
from support.files import model_path, shared

SNAPSHOTS = Path(__file__).parent / "snapshots"
BROKEN = "attention_mask.onnxtxt"


def snapshot(name, *args, **variables):
    ran = nanlint(*args, **variables)
    errors = "--- stderr\n" + ran.err if ran.err else ""
    text = f"$ nanlint {' '.join(args)}\n{ran.out}{errors}"
    assert_snapshot(SNAPSHOTS / f"{name}.txt", f"{text}--- status {ran.status}\n".replace("\x1b", "<ESC>"))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("error_and_warning", [BROKEN]),
        ("clean", ["classifier.onnxtxt"]),
        ("half_unproven", ["classifier.onnxtxt", "--precision", "f16"]),
        ("half_proven", ["classifier.onnxtxt", "--precision", "f16", "--range", "x=-10:10"]),
        ("rlx", ["frozen_norm.rlx"]),
        ("concise", [".", "--format", "concise"]),
        ("fix", [BROKEN, "--fix"]),
        ("no_safe_fix", ["frozen_norm.rlx", "--diff"]),
        ("diff", [BROKEN, "--diff", "--unsafe-fixes"]),
    ],
)
def test_example(name, args):
    snapshot(name, "check", *args)


def test_colour():
    snapshot("colour", "check", "frozen_norm.rlx", FORCE_COLOR="1")
    coloured = nanlint("check", FORCE_COLOR="1").out
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured) == nanlint("check").out


def test_binary():
    snapshot("binary", "check", write_binary(BROKEN))


def test_structure_and_what_was_not_analysed():
    write_graph(
        "g.onnxtxt",
        "\thidden = Rleu(x)",
        "half = Mul(x, ",
        "custom = acme.Warp(x)",
        "spare = Neg(x)",
        "sum = Add(custom, x)",
        "y = Sum(sum, half, hiden)",
    )
    snapshot("structure", "check", "g.onnxtxt")


def test_a_long_line_and_a_long_path():
    values = [f"float w{index} = {{{index}}}" for index in range(1000)]
    values[500] = "float[3] w500 = {0, inf, 0}"
    chain = [f"v{index + 1} = Neg(v{index})" for index in range(20)]
    path = Path(write_graph("g.onnxtxt", "v0 = Add(x, w500)", *chain, "y = Neg(v20)"))
    path.write_text(path.read_text().replace(" {\n", f" <{', '.join(values)}> {{\n"))
    snapshot("long", "check", "g.onnxtxt", "--ignore", "unused-value")


def test_repeats_are_grouped_and_the_error_comes_first():
    sizes = [2] * 30 + [3] * 4 + list(range(4, 16))
    inputs = ", ".join(f"float[{size},1] c{size}, float[{size},3] m{size}" for size in sorted(set(sizes)))
    sums = [f"s{index} = Add(m{size}, c{size})" for index, size in enumerate(sizes)]
    joined = f"all = Concat <axis = 0> ({', '.join(f's{index}' for index in range(len(sizes)))})"
    ending = ["zero = Constant <value = float {0}> ()", "y = Div(all, zero)"]
    write_graph("g.onnxtxt", *sums, joined, *ending, inputs=inputs, output="float[n,3] y")
    snapshot("grouped", "check", "g.onnxtxt")


def test_many_errors_become_rows():
    write_graph("g.onnxtxt", *(f"v{index} = Relu(absent{index})" for index in range(50)), "y = Relu(x)")
    report = nanlint("check", "g.onnxtxt", "--ignore", "unused-value").out
    assert report.count("-->") == 10
    assert all(f"`absent{index}`" in report for index in range(50))


def test_errors_are_recalled_below_a_long_report():
    for index in range(5):
        Path(f"z{index}.onnxtxt").write_bytes(Path("channel_gate.onnxtxt").read_bytes())
    assert f"{BROKEN}:12:" in "\n".join(nanlint("check").out.splitlines()[-12:])


@pytest.mark.parametrize("form", ["text", "concise", "json", "sarif", "github"])
def test_escape_codes_in_names_never_reach_the_terminal(form):
    name = '"\x1b]0;title\x07\x1b[31m\x9b\u202e\n::error::"'
    file = write_graph(
        "\x1b[2J\n.onnxtxt",
        "zero = Constant <value = float {0}> ()",
        f"{name} = Div(x, zero)  # \x1b[1A",
        f"y = Add({name}, c)",
        inputs="float[2,3] x, float[2,1] c",
    )
    ran = nanlint("check", file, write_binary(file), "--format", form)
    assert ran.status == 1
    assert (ran.out + ran.err).replace("\n", "").isprintable()
    assert not re.search(r"^\s*::error::", ran.out, re.MULTILINE)


@pytest.mark.parametrize("name", ["piper_ljspeech_hub", "smollm2_135m_legacy_sdpa", "distilgpt2_greedy_loop"])
def test_a_real_model_fits_two_screens(name):
    ran = nanlint("check", model_path(name))
    assert ran.status == 0
    assert len(ran.out.splitlines()) <= 80
    assert "Choose with `--target`" in ran.out


def test_the_error_of_a_real_model_leads():
    ran = nanlint("check", shared("models/broken/minilm_l6_naive_fp16.onnxtxt"))
    assert ran.out.startswith("error[always-non-finite]")
