"""`nanlint probe` as people use it."""

import signal
import time

import numpy as np
import onnx
import pytest
from support.command import finish, nanlint, start, write_binary, write_graph
from support.files import CASES
from support.jobs import probe_text
from support.running import by_onnxruntime

from nanlint_server.formats.files import read_source
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir.source import apply_edits
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.probe.job import probe_source
from nanlint_server.reports.probe_text import probe_report

LOG_OF_SOFTMAX = CASES / "log_of_softmax.onnxtxt"
# No bound decides it and no input spoils it, so a search goes on for as long as it may.
UNDECIDED = CASES / "phase_from_ratio_ok.onnxtxt"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_report_has_the_finding_its_witness_the_verdicts_and_the_ranges():
    ran = nanlint("probe", LOG_OF_SOFTMAX)
    assert (ran.status, ran.err) == (1, "")
    for part in (
        "warning[reachable-non-finite]",
        "LogSoftmax",
        "logits = [[",
        "shown to fail: 1 (Log on line 14)",
        "logits -80 to 80 (declared)",
    ):
        assert part in ran.out


def test_a_finding_in_a_binary_is_placed_as_check_places_it():
    binary = write_binary(write_graph("g.onnxtxt", "z = Constant <value = float {0}> ()", "[ln] y = Log(z)"))
    for command in ("check", "probe"):
        assert " --> g.onnx: node `ln` (Log)\n" in nanlint(command, binary).out


def test_given_inputs_say_why_an_op_is_undecided():
    graph = write_graph("g.onnxtxt", "y = Exp(x)")
    np.savez("x.npz", x=np.ones((2, 3), np.float32))
    note = "the verdicts allow any value in `x`"
    assert note in nanlint("probe", graph, "--inputs", "x.npz").out
    ranged = nanlint("probe", graph, "--inputs", "x.npz", "--range", "x=0:1").out
    assert "undecided:     0" in ranged and note not in ranged


def test_json_carries_the_witness_and_the_path():
    result = nanlint("probe", LOG_OF_SOFTMAX, "--format", "json").json
    (finding,) = result["findings"]
    assert (finding["rule"], finding["severity"], finding["value"]) == (
        "reachable-non-finite",
        "warning",
        "log_probs",
    )
    assert [step["value"] for step in finding["path"]] == ["log_probs", "weighted", "per_row", "mean", "loss"]
    feeds = {name: np.array(values, np.float32) for name, values in finding["witness"]["inputs"].items()}
    assert not np.isfinite(by_onnxruntime(LOG_OF_SOFTMAX.read_text(), feeds)[0])
    assert result["files"][0]["nodes"] == 6
    assert result["probe"]["shown_to_fail"] == [{"value": "log_probs", "op": "Log", "line": 14}]


def test_each_finding_gets_a_witness_file_that_shows_it_again():
    graph = write_graph("g.onnxtxt", "r = Sqrt(x)", "l = Reciprocal(x)", "y = Add(r, l)")
    findings = nanlint("probe", graph, "--witness", "w.npz", "--format", "json").json["findings"]
    assert [finding["witness"]["file"] for finding in findings] == ["w.npz", "w-2.npz"]
    for finding in findings:
        again = nanlint("probe", graph, "--inputs", finding["witness"]["file"], "--format", "json")
        assert finding["value"] in [found["value"] for found in again.json["findings"]]


def test_a_clean_graph_writes_no_witness(tmp_path):
    ran = nanlint("probe", write_graph("g.onnxtxt", "y = Exp(x)"), "--witness", "w.npz")
    assert ran.status == 0
    assert "x -10 to 10 (assumed)" in ran.out
    assert "fine in range: 1 (Exp on line 3)" in ran.out
    assert "proven safe" not in ran.out
    assert not (tmp_path / "w.npz").exists()


def test_range_and_precision_flags():
    graph = write_graph("g.onnxtxt", "y = Mul(x, x)")
    assert nanlint("probe", graph, "--range", "x=0:300").status == 0
    assert nanlint("probe", graph, "--range", "x=0:200", "--precision", "f16").status == 0
    assert (
        nanlint("probe", graph, "--range", "x=0:300", "--precision", "f16", "--witness", "w.npz").status == 1
    )
    with np.load("w.npz") as witness:
        assert witness["x"].dtype == np.float32
        assert 256 <= witness["x"].max() <= 300
    assert nanlint("probe", graph, "--inputs", "w.npz", "--precision", "f16").status == 1


def test_a_mask_that_is_inf_only_in_half_gets_a_fix_that_clears_it():
    text = (CASES / "mask_constant_half.onnxtxt").read_text()
    result = probe_text(text, None, ONNX_TEXT)
    assert "`mask_value`" in result.findings[0].fixes[0].title
    fixed = apply_edits(text, result.report.edits(result.findings[0].fixes[0]))
    assert probe_text(fixed, None, ONNX_TEXT).findings == []


def test_an_epsilon_lost_in_half():
    assert nanlint("probe", CASES / "l2_normalize_eps_half.onnxtxt").status == 1


@pytest.mark.parametrize("where", ["initializer", "node"])
def test_a_constant_that_overflows_in_half_and_vanishes(where):
    graph = CASES / "running_var_too_big_half.onnxtxt"
    if where == "node":
        graph = write_graph(
            "g.onnxtxt", "k = Constant <value = float {7e4}> ()", "r = Sqrt(k)", "y = Div(x, r)"
        )
    (finding,) = nanlint("probe", graph, "--precision", "f16", "--format", "json").json["findings"]
    assert finding["line"] == (3 if where == "node" else 11)
    assert "holds +Inf as float16" in finding["message"]
    assert "vanishes" in finding["message"]


def test_binaries_and_standard_input():
    graph = write_graph("g.onnxtxt", "y = Log(x)")
    (finding,) = nanlint("probe", write_binary(graph), "--format", "json").json["findings"]
    assert (finding["value"], finding["line"]) == ("y", None)
    assert "g.onnx: the Log node that gives `y`" in nanlint("probe", "g.onnx").out
    assert nanlint("probe", "-", stdin=LOG_OF_SOFTMAX.read_bytes()).status == 1


def test_real_weights_are_used():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> g (float[2] x) => (y) { z = Mul(x, w) y = Exp(z) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 50], np.float32), "w"))
    onnx.save(model, "g.onnx", save_as_external_data=True, location="g.data", size_threshold=0)
    (finding,) = nanlint("probe", "g.onnx", "--format", "json").json["findings"]
    assert not finding["witness"]["stand_in_weights"]


def test_rlx(tmp_path):
    (tmp_path / "g.rlx").write_text("""graph @g {
      %0 = {"Input":{"name":"x"}} : [?0, 4] f32
      %1 = {"Param":{"name":"w"}} : [4, 4] f32
      %2 = MatMul(%0, %1) : [?0, 4] f32
      %3 = {"Activation":"Rsqrt"}(%2) : [?0, 4] f32
      return %3
    }""")
    (finding,) = nanlint("probe", "g.rlx", "--format", "json", "--witness", "w.npz").json["findings"]
    assert (finding["line"], finding["value"], finding["witness"]["stand_in_weights"]) == (5, "%3", True)
    assert finding["message"].startswith("`Rsqrt` gives")
    assert "%3." not in finding["message"]
    assert nanlint("probe", "g.rlx", "--inputs", "w.npz").status == 1


def test_a_nan_that_is_given_is_blamed_on_its_input():
    np.savez("in.npz", x=np.full((2, 3), np.nan, np.float32))
    ran = nanlint("probe", write_graph("g.onnxtxt", "y = Sqrt(x)"), "--inputs", "in.npz", "--format", "json")
    assert [finding["value"] for finding in ran.json["findings"]] == ["x"]


def test_given_inputs_outside_their_range_are_run_and_noted():
    np.savez("in.npz", x=np.full((2, 3), -1, np.float32))
    ran = nanlint("probe", write_graph("g.onnxtxt", "y = Sqrt(x)"), "--inputs", "in.npz", "--range", "x=0:1")
    assert ran.status == 1
    assert "the given `x` leaves its declared range" in ran.out


def test_an_ignore_comment_hides_the_finding():
    ran = nanlint("probe", write_graph("g.onnxtxt", "y = Log(x)  # nanlint: ignore reachable-non-finite"))
    assert ran.status == 0
    assert "hide 1 finding" in ran.out


def test_unsaved_text_gives_progress_and_a_fix_that_clears_the_finding():
    text, labels = LOG_OF_SOFTMAX.read_text(), []
    result = probe_text(text, None, ONNX_TEXT, progress=lambda done, total, label: labels.append(label))
    assert "structured inputs" in labels
    assert probe_report(result).startswith("untitled:14: `Log` gives -Inf")
    fixed = apply_edits(text, result.report.edits(result.findings[0].fixes[0]))
    assert "LogSoftmax" in fixed
    assert probe_text(fixed, None, ONNX_TEXT).findings == []


@pytest.mark.parametrize(
    ("statement", "flags", "message"),
    [
        ("y = Log(x)", ["--range", "x=2:1"], "--range"),
        ("y = Log(x)", ["--range", "x=a:1"], "--range"),
        ("y = Log(x)", ["--range", "z=0:1"], "unknown input `z`"),
        ("y = Log(x)", ["--dim", "n=2"], "unknown dim `n`"),
        ("y = Log(x)", ["--budget", "0"], "`budget` must be"),
        ("y = Log(x)", ["--budget", "nan"], "`budget` must be"),
        ("y = Log(x)", ["--inputs", "absent.npz"], "cannot read absent.npz"),
        ("y = Log(x)", ["--witness", "absent/w.npz"], "there is no folder"),
        ("y = Log(x)", ["--witness", "g.onnxtxt"], "the name of a graph"),
        ("y = Log(z)", [], "g.onnxtxt:3: undefined-value"),
        ("y = acme.Magic(x)", [], "g.onnxtxt:3: `numpy` cannot run `Magic`"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(statement, flags, message):
    ran = nanlint("probe", write_graph("g.onnxtxt", statement), *flags)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert message in ran.err


def test_each_bad_range_comment_is_reported_with_its_line():
    comments = (f"# nanlint: range {words}" for words in ("x 2 1", "x a 1", "z 0 1"))
    ran = nanlint("probe", write_graph("g.onnxtxt", *comments, "y = Relu(x)"))
    assert [line.split(": ")[2] for line in ran.err.splitlines()] == [f"g.onnxtxt:{n}" for n in (3, 4, 5)]


@pytest.fixture
def clock(monkeypatch):
    """Each look at the time moves it on by a millisecond."""
    now = [0.0]

    def monotonic():
        now[0] += 0.001
        return now[0]

    monkeypatch.setattr(time, "monotonic", monotonic)


def test_it_keeps_to_its_budget(clock):
    result = nanlint("probe", UNDECIDED, "--budget", "3", "--format", "json").json["probe"]
    assert result["ending"] == "budget"
    assert 3 <= result["seconds"] < 3.1


def test_start_up_and_the_first_run_are_outside_the_budget(clock):
    def stall(seconds):
        for _ in range(seconds * 1000):
            time.monotonic()

    def slow_start(done, total, label):
        stall(5 * (label == "choosing inputs"))

    prompt = probe_source(read_source(UNDECIDED), JobOptions(budget=1))
    delayed = probe_source(read_source(UNDECIDED), JobOptions(budget=1), progress=slow_start)
    assert (delayed.runs, delayed.ending) == (prompt.runs, "budget")
    assert delayed.runs > 1


def test_a_graph_that_never_finishes_a_run_is_no_pass(clock):
    body = "b (int64 i, bool c, float[2,3] s) => (bool d, float[2,3] t) { d = Identity(c) t = Neg(s) }"
    graph = write_graph(
        "g.onnxtxt",
        "n = Constant <value = int64 {99999}> ()",
        "go = Constant <value = bool {1}> ()",
        f"y = Loop <body = {body}> (n, go, x)",
    )
    ran = nanlint("probe", graph, "--budget", "1")
    assert ran.status == 2
    assert "ran out before the graph had run once" in ran.err


def test_an_interrupt_keeps_what_was_found():
    def interrupt(done, total, label):
        if label == "structured inputs":
            raise KeyboardInterrupt

    source = read_source(write_graph("g.onnxtxt", "n = Neg(x)", "y = Sqrt(n)"))
    result = probe_source(source, JobOptions(), progress=interrupt, survive_interrupt=True)
    assert (result.ending, len(result.findings)) == ("interrupted", 1)
    with pytest.raises(KeyboardInterrupt):
        probe_source(source, JobOptions(), progress=interrupt)


def test_ctrl_c_prints_the_report():
    pty = pytest.importorskip("pty")
    reader, terminal = pty.openpty()
    process = start("probe", UNDECIDED, "--budget", "100", stderr=terminal, env={"TERM": "xterm"})
    with open(reader, "rb", 0) as screen, open(terminal, "wb"):
        shown = b""
        while b"structured" not in shown and b"guided" not in shown:
            shown += screen.read(100)
            assert b"error" not in shown
        process.send_signal(signal.SIGINT)
        ran = finish(process)
    assert ran.status == 130
    assert "(interrupted)" in ran.out
    assert "undecided:     1 (Div on line" in ran.out


def layers(count):
    layer = '"/block.{0}/sq" = Mul(x, x) "/block.{0}/root" = Sqrt("/block.{0}/sq")'.format
    outputs = ", ".join(f'"/block.{n}/root"' for n in range(count))
    return write_graph("g.onnxtxt", *map(layer, range(count)), output=outputs)


def test_a_fault_in_every_layer_is_told_once():
    flags = ["--precision", "f16", "--range", "x=0:300"]
    result = nanlint("probe", layers(12), *flags, "--format", "json").json
    assert len(result["findings"]) == len(result["probe"]["shown_to_fail"]) == 12
    text = " ".join(nanlint("probe", "g.onnxtxt", *flags).out.split())
    assert text.count("warning[") == 1
    assert "the same at 11 more places: `/block.*/sq`, on lines 4, 5," in text
    assert "shown to fail: 12 (12 Mul `/block.*/sq`)" in text
    assert "nanlint halve IN OUT" in text
    assert nanlint("probe", layers(2), *flags).out.count("warning[") == 2


def test_a_binary_that_overflows_is_sent_to_halve():
    flags = ["--precision", "f16", "--range", "x=0:300"]
    assert "nanlint halve" not in nanlint("probe", layers(1), *flags).out
    assert "nanlint halve IN OUT" in nanlint("probe", write_binary(layers(1)), *flags).out


def test_a_limit_in_every_layer_is_told_once():
    ran = nanlint("probe", layers(12), "--precision", "f16")
    assert ran.out.count("limit:") == 1
    assert "about 256; so do 11 more, there or later (`/block.*/sq`)" in " ".join(ran.out.split())
