"""`probe` runs its fixes before it offers them, and `probe --fix` applies them as safely as `check --fix`."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command import nanlint, write_binary, write_graph
from support.doubles import agrees, run_as_written, run_in_double
from support.files import CASES
from support.jobs import probe_text
from support.running import by_onnxruntime, with_header

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.probe import job, mending

SOFTMAX = ("e = Exp(x)", "t = ReduceSum(e)", "y = Div(e, t)")
LARGE = ("--range", "x=-200:200")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def offered(body, **options):
    result = probe_text(with_header(body), None, ONNX_TEXT, JobOptions(**options))
    return {finding.value: [fix.title for fix in finding.fixes] for finding in result.findings}


@pytest.mark.parametrize("witness", sorted(CASES.glob("*.witness.json")), ids=lambda path: path.name)
def test_a_case_works_on_its_witness_once_fixed(witness):
    before = witness.with_name(witness.name.replace(".witness.json", ".onnxtxt")).read_text()
    Path("g.onnxtxt").write_text(before)
    ran = nanlint("probe", "g.onnxtxt", "--fix")
    assert (ran.status, ran.err) == (0, "")
    assert "Fixed 1 fault" in ran.out
    after, feeds = onnx.parser.parse_model(Path("g.onnxtxt").read_text()), json.loads(witness.read_text())
    onnx.checker.check_model(after, full_check=True)
    types = {value.name: value.type.tensor_type.elem_type for value in after.graph.input}
    feeds = {
        name: np.array(x, onnx.helper.tensor_dtype_to_np_dtype(types[name])) for name, x in feeds.items()
    }
    assert agrees(run_as_written(after, feeds), run_in_double(before, feeds))


def test_a_guard_that_gives_a_wrong_number_is_not_offered():
    body = "g (float[2] x) => (y) { t = Tanh(x) y = Atanh(t) }"
    assert offered(body, inputs={"x": np.array([1, 12], np.float32)}) == {"y": []}
    assert "gave a wrong result" in probe_text(with_header(body), None, ONNX_TEXT).findings[0].hint


def test_a_guard_that_changes_inputs_which_were_fine_is_not_offered():
    body = "g (float[4] x) => (y) { s = ReduceSum(x) y = Div(x, s) }"
    assert offered(body, ranges={"x": (0, 1)})["y"][0].startswith("Keep `s` at least 1e-06")
    assert not any("1e-06" in title for title in offered(body, ranges={"x": (0, 1e-8)})["y"])


def test_an_overflow_of_an_output_has_no_fix():
    assert offered("g (float16[4] x) => (y) { y = Mul(x, x) }", ranges={"x": (0, 900)}) == {"y": []}


def test_a_region_goes_on_while_large_scores_are_too_coarse():
    text = with_header("""
    g (float16[2] x) => (y) <float16 k = {25552}, float16 four = {17408}, float16[2] c = {15360, 0}> {
      s = Mul(x, k)  q = Div(s, four)  b = Add(q, c)  y = Softmax(b)
    }""")
    Path("g.onnxtxt").write_text(text)
    np.savez("in.npz", x=(x := np.array([70, 70], np.float16)))
    assert nanlint("probe", "g.onnxtxt", "--inputs", "in.npz", "--fix", "--range", "x=0:70").status == 0
    assert agrees(by_onnxruntime(Path("g.onnxtxt").read_text(), {"x": x}), run_in_double(text, {"x": x}))
    assert "y_wide = Softmax" in Path("g.onnxtxt").read_text()


def test_one_fault_hides_the_next():
    graph = write_graph(
        "g.onnxtxt", *SOFTMAX[:2], "p = Div(e, t)", "r = Sqrt(x)", "m = Mul(p, r)", "y = Log(m)"
    )
    ran = nanlint("probe", graph, "--fix", "--format", "json", "--range", "x=-5:100")
    assert {"e", "r"} <= {each["value"] for each in ran.json["probe"]["fixed"]}
    assert (
        ran.json["findings"]
        == nanlint("probe", graph, "--format", "json", "--range", "x=-5:100").json["findings"]
    )


def test_what_has_no_fix_remains_and_holds_nothing_back():
    weight = "w = Constant <value = float[3] {1, nan, 1}> ()"
    graph = write_graph("g.onnxtxt", weight, "r = Sqrt(x)", "y = Mul(r, w)")
    ran = nanlint("probe", graph, "--fix", "--witness", "w.npz")
    assert ran.status == 1
    for part in ("`w` holds NaN", "no value can be made up", "Fixed 1 fault", "No fix works for 1 fault"):
        assert part in ran.out
    assert weight in Path(graph).read_text()
    assert nanlint("probe", graph, "--inputs", "w.npz").status == 1


def test_an_ignored_finding_is_not_fixed():
    graph = write_graph("g.onnxtxt", "y = Sqrt(x)  # nanlint: ignore reachable-non-finite")
    before = Path(graph).stat()
    assert "Nothing to fix" in nanlint("probe", graph, "--fix").out
    assert (Path(graph).stat().st_ino, Path(graph).stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encoding_and_line_ends_are_kept(encoding):
    path = Path(write_graph("g.onnxtxt", *SOFTMAX))
    plain = nanlint("probe", "-", "--fix", *LARGE, stdin=path.read_bytes())
    assert "Fixed 1 fault" in plain.err and "ReduceMax" in plain.out
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert nanlint("probe", path, "--fix", *LARGE).status == 0
    assert path.read_bytes() == plain.out.replace("\n", "\r\n").encode(encoding)


def test_the_diff_is_a_patch_and_nothing_is_written():
    path = Path(write_graph("g.onnxtxt", *SOFTMAX))
    before, ran = path.read_bytes(), nanlint("probe", path, "--diff", *LARGE)
    assert (ran.status, path.read_bytes()) == (1, before)
    assert "Would fix 1 fault" in ran.err
    subprocess.run(["patch", "-p0"], input=ran.data, check=True, capture_output=True)
    assert path.read_bytes() == nanlint("probe", "-", "--fix", *LARGE, stdin=before).data


def test_a_read_only_file_is_refused():
    text = Path(write_graph("g.onnxtxt", *SOFTMAX))
    for path in text, Path(write_binary(text)):
        before = path.read_bytes()
        path.chmod(0o444)
        ran = nanlint("probe", path, "--fix", *LARGE)
        assert (ran.status, ran.out, "it is read-only" in ran.err) == (2, "", True)
        assert path.read_bytes() == before


def test_a_file_that_changes_meanwhile_is_left(monkeypatch):
    path, mend = Path(write_graph("g.onnxtxt", *SOFTMAX)), mending.mend

    def while_edited(*args):
        path.write_text("# edited\n" + path.read_text())
        return mend(*args)

    monkeypatch.setattr(mending, "mend", while_edited)
    ran = nanlint("probe", path, "--fix", *LARGE)
    assert (ran.status, "changed after it was read" in ran.err) == (2, True)
    assert "ReduceMax" not in path.read_text()


def test_a_fix_that_there_was_no_time_to_run_is_not_offered(monkeypatch):
    def too_late(*_):
        raise job.OutOfTime

    monkeypatch.setattr(job.Trials, "working", too_late)
    ran = nanlint("probe", write_graph("g.onnxtxt", *SOFTMAX), *LARGE)
    assert "fix:" not in ran.out and "no time was left to run fixes" in ran.out


def test_keep_must_cover_the_reader_too():
    flags = ("--precision", "f16", "--range", "x=20:900", "--keep", "square")
    graph = write_graph(
        "g.onnxtxt", "square = Mul(x, x)", "up = Add(x, x)", "r = Sqrt(square)", "y = Div(up, r)"
    )
    assert [
        each["value"] for each in nanlint("probe", graph, *flags, "--format", "json").json["findings"]
    ] == ["square"]
    assert nanlint("probe", graph, *flags, "--keep", "r").status == 0


def test_a_later_result_of_an_op_is_a_risk_too():
    text = with_header("""
    g (float16[2,4] x, float16[4] w, float16[2,4] z) => (y, total) {
      y, , , total = com.microsoft.SkipSimplifiedLayerNormalization(x, z, w)
    }""").replace('"local"', '"com.microsoft"')
    ranges = {"x": (0, 60000), "z": (0, 60000), "w": (0, 1)}
    result = probe_text(text, None, ONNX_TEXT, JobOptions(ranges=ranges))
    assert [op.verdict for op in result.risky_ops] == ["shown_to_fail"]


def test_indices_that_the_nan_had_covered_are_kept_exact_too():
    text = with_header("""
    g (float16[2] x, int64[2] n) => (y) <float16 step = {27648}, float16[3] table = {0, 15360, 17408}> {
      s = Mul(x, x)  r = Sqrt(s)
      f = Cast<to = 10>(n)  q = Div(f, step)  i = Cast<to = 7>(q)  bias = Gather(table, i)
      y = Mul(r, bias)
    }""")
    feeds = {"x": np.array([300, 2], np.float16), "n": np.array([8191, 5])}
    (titles,) = offered(text.partition("\n")[2], inputs=feeds).values()
    assert "its witness needs 1 more change" in titles[0]
    Path("g.onnxtxt").write_text(text)
    np.savez("in.npz", **feeds)
    assert "Fixed 2 faults" in nanlint("probe", "g.onnxtxt", "--inputs", "in.npz", "--fix").out
    after = onnx.parser.parse_model(Path("g.onnxtxt").read_text())
    assert agrees(run_as_written(after, feeds), run_in_double(text, feeds))


@pytest.mark.parametrize("variance", ["v = Sub(m2, mm)", "d = Sub(m2, mm) v = Max(zero, d)"])
def test_a_half_norm_from_the_mean_square_is_widened_whole(variance):
    before = with_header(f"""# nanlint: range x -800 800
    g (float16[2,8] x) => (y) <float16 e = {{168}}, float16 zero = {{0}}, int64[1] last = {{-1}}> {{
      m = ReduceMean(x, last)  sq = Mul(x, x)  m2 = ReduceMean(sq, last)  mm = Mul(m, m)  {variance}
      c = Sub(x, m)  g = Add(v, e)  r = Sqrt(g)  y = Div(c, r)
    }}""")
    Path("g.onnxtxt").write_text(before)
    assert nanlint("probe", "g.onnxtxt", "--fix").status == 0
    feeds = {"x": np.array([[700, 500, -100, 300, 600, 400, 200, 100], [700, 710, 690, 705] * 2])}
    after = onnx.parser.parse_model(Path("g.onnxtxt").read_text())
    assert agrees(run_as_written(after, feeds), run_in_double(before, feeds))
