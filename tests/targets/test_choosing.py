"""How a target is chosen, and what each command then says."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command import nanlint
from support.files import ROOT
from support.linting import complete

from nanlint_server import check, parity
from nanlint_server.errors import NanlintError
from nanlint_server.targets.broadcasts import BROADCASTS
from nanlint_server.targets.target import BUILT_IN

GRAPH = complete("""
    g (float[2,3,4,5,6] x, float[3,1,1,1] gain, float[4,1] column, float[8] row)
      => (float[2,3,4,5,6] y, float[4,8] z) {
      y = Mul(x, gain)
      z = Add(column, row)
    }
""")
EXPAND, RANK = "broadcast-needs-expand", "broadcast-rank"
NPU = '[targets.my-npu]\nbroadcast = "one-sided"\nmax-rank = 4\n'


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(settings="", comment=""):
    Path("nanlint.toml").write_text(settings)
    Path("g.onnxtxt").write_text(f"# nanlint: {comment}\n{GRAPH}" if comment else GRAPH)
    return "g.onnxtxt"


@pytest.mark.parametrize(
    ("settings", "comment", "flags", "targets", "rules"),
    [
        ("", "", [], ["modulo"], [EXPAND, EXPAND]),
        ('target = "onnxruntime"', "", [], ["onnxruntime"], []),
        ('target = ["qnn", "ncnn"]', "", [], ["qnn", "ncnn"], [RANK]),
        ('target = "ncnn"', "target qnn", [], ["qnn"], []),
        ('target = "ncnn"', "target qnn", ["--target", "tflite-gpu"], ["tflite-gpu"], [RANK, EXPAND]),
        ("", "target qnn, ncnn -- both phones", [], ["qnn", "ncnn"], [RANK]),
        ("", "", ["--target", "qnn,onnxruntime", "--target", "ncnn"], ["qnn", "onnxruntime", "ncnn"], [RANK]),
        (f'target = "my-npu"\n{NPU}', "", [], ["my-npu"], [RANK, EXPAND]),
        (NPU, "target my-npu", [], ["my-npu"], [RANK, EXPAND]),
        (NPU, "", ["--target", "my-npu"], ["my-npu"], [RANK, EXPAND]),
        ("[targets.tflite-gpu]\nmax-rank = 5", "target tflite-gpu", [], ["tflite-gpu"], [EXPAND]),
    ],
)
def test_a_flag_beats_a_comment_which_beats_the_settings(settings, comment, flags, targets, rules):
    ran = nanlint("check", written(settings, comment), "--format", "json", *flags)
    assert (ran.json["files"][0]["targets"], ran.rules, ran.err) == (targets, rules, "")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('target = "tflite"', "unknown target `tflite`; did you mean `tflite-gpu`?"),
        (f'target = "my_npu"\n{NPU}', "did you mean `my-npu`?"),
        ("target = 4", "expected a list of targets, not `4`"),
        ("target = [4]", "expected the name of a target, not `4`"),
        ("[targets.a]\nmax_rank = 4", "in `targets.a`: unknown key `max_rank`; did you mean `max-rank`?"),
        ('[targets.a]\nbroadcast = "onesided"', "did you mean `one-sided`?"),
        ("[targets.a]\nmax-rank = 0", "`max-rank` is a whole number from 1"),
        ("[targets.a]\nmax-rank = true", "`max-rank` is a whole number from 1"),
        ('[targets.a]\naccumulate = "fp16"', "did you mean `f16`?"),
        ('[targets.a]\nbatch-axis = "yes"', "`batch-axis` is true or false"),
        ('[targets."my npu"]', "one word without commas"),
        ('targets = ["qnn"]', "`target` chooses"),
        ('[target.a]\nbroadcast = "none"', "`[targets.NAME]` defines"),
    ],
)
def test_a_bad_setting_is_named_and_the_check_goes_on(settings, words):
    ran = nanlint("check", written(settings), "--format", "json")
    assert words in ran.err and (ran.status, ran.rules) == (0, [EXPAND, EXPAND])


@pytest.mark.parametrize("command", [["check"], ["parity"], ["probe"], ["halve"], ["convert", "out.onnx"]])
def test_an_unknown_flag_value_stops_every_command(command):
    ran = nanlint(command[0], written(NPU), *command[1:], "--target", "mynpu")
    assert ran.status == 2 and "unknown target `mynpu`; did you mean `my-npu`?" in ran.err


def test_an_unknown_target_is_said_once_for_many_files():
    Path("h.onnxtxt").write_text(Path(written()).read_text())
    ran = nanlint("check", ".", "--target", "qn", "--jobs", "1")
    assert (ran.status, ran.err.count("unknown target")) == (2, 1)


def test_an_unknown_target_in_a_comment_is_passed_over():
    ran = nanlint("check", written('target = "onnxruntime"', "target qnn ncn"), "--format", "json")
    assert ran.rules == ["bad-setting"] and "did you mean `ncnn`?" in ran.json["findings"][0]["message"]
    assert ran.json["files"][0]["targets"] == ["qnn"]


def test_the_report_says_what_it_assumed():
    choose = "No target is set, so a modulo kernel is assumed. Choose with `--target`"
    assert choose in nanlint("check", written()).out
    assert choose not in nanlint("check", written(), "--target", "modulo").out
    assert "Broadcasts were judged for `qnn`.\n" in nanlint("check", written(), "--target", "qnn").out
    off = nanlint("check", written(f'ignore = ["{EXPAND}"]'), "--target", "tflite-gpu").out
    assert f"not fully judged for `tflite-gpu`: the settings turn off `{EXPAND}`" in off
    fixed = nanlint("check", written(), "--target", "ncnn", "--fix").out
    assert "No errors or warnings" in fixed and "2 values above the target's rank" in fixed
    assert fixed.splitlines()[1].endswith(", but the target may refuse the rank of 2 values.")


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("modulo", ["original on numpy against legalize on modulo"]),
        ("my-npu", ["original against legalize, on numpy"]),
        ("onnxruntime", []),
    ],
)
def test_bare_parity_follows_the_target(target, names):
    ran = nanlint("parity", written(NPU, f"target {target}"), "--format", "json")
    assert [each["name"] for each in ran.json["comparisons"]] == [
        *names,
        "onnxruntime against onnxruntime-fused",
    ]
    assert (ran.status, ran.err) == (0, "") and "unknown target" not in ran.out


def test_parity_is_reproduced_with_its_target():
    out = nanlint("parity", written(), "--target", "ncnn").out
    assert "legalize changed 1 op for `ncnn`" in out and "--target ncnn" in out.splitlines()[-1]


@pytest.mark.parametrize(
    ("settings", "flags", "added"),
    [("", [], {"Expand"}), ("", ["--target", "ncnn"], {"Reshape"}), ('target = "onnxruntime"', [], set())],
)
def test_convert_legalizes_for_the_target(settings, flags, added):
    assert nanlint("convert", written(settings), "out.onnx", "--transform", "legalize", *flags).status == 0
    assert {node.op_type for node in onnx.load("out.onnx").graph.node} - {"Mul", "Add", "Constant"} == added
    assert nanlint("check", "out.onnx", "--fail-on", "warning", *flags).status == 0
    assert (
        nanlint("parity", "g.onnxtxt", "out.onnx", "--engine", "onnxruntime", "--tolerance", "exact").status
        == 0
    )


def test_a_target_without_legalize_is_pointed_out():
    assert "does nothing without" in nanlint("convert", written(), "out.onnx", "--target", "qnn").err


def test_the_python_functions_take_a_target():
    assert [each["rule"] for each in check(written(), target="ncnn")["findings"]] == [RANK]
    assert check(written(), target=["qnn", "onnxruntime"])["findings"] == []
    assert len(parity(Path(written()).resolve(), target="onnxruntime")["comparisons"]) == 1
    with pytest.raises(NanlintError, match="did you mean `qnn`"):
        check(written(), target="QNN")


def test_halve_hands_the_target_on_and_names_the_broadcasts_that_it_adds():
    Path("g.onnxtxt").write_text(
        complete("""
        # nanlint: target qnn
        # nanlint: range a -300 300
        # nanlint: range b -300 300
        g (float[2,2,2,2,8,64] a, float[2,2,2,2,64,8] b) => (float[2,2,2,2,8,8] y)
        { t = MatMul(a, b) y = Tanh(t) }
    """)
    )
    ran = nanlint("halve", "g.onnxtxt", "half.onnxtxt")
    assert ran.status == 0 and "2 ops of the result may need a rewrite for the target" in ran.err
    assert nanlint("check", "half.onnxtxt", "--format", "json").rules == [RANK, RANK]


def test_probe_finds_a_softmax_that_a_targets_sums_turn_into_zeros():
    Path("nanlint.toml").write_text('[targets.npu]\naccumulate = "f16"')
    Path("g.onnxtxt").write_text(
        complete("g (float16[1,100000] x) => (float16[1,100000] y) { y = Softmax(x) }")
    )
    np.savez("x.npz", x=np.zeros((1, 100000), np.float16))
    probing = "probe", "g.onnxtxt", "--inputs", "x.npz", "--format", "json"
    assert [nanlint(*probing, *flags).rules for flags in ([], ["--target", "npu"])] == [
        [],
        ["reachable-non-finite"],
    ]


@pytest.mark.parametrize(
    ("path", "names"),
    [("docs/targets.md", [*BUILT_IN, *BROADCASTS]), ("client-vscode/package.json", BUILT_IN)],
)
def test_users_are_told_of_every_target(path, names):
    text = (ROOT / path).read_text("utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []
