"""The command, its reports, bad input, and the Python function."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command import assert_snapshot, finish, nanlint, start
from support.halving import drawn, floats, halved, run_halve, sentences, transformer
from support.holding import graph

import nanlint_server
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import read_source
from nanlint_server.jobs.halve.job import halve_source

SNAPSHOTS = Path(__file__).parent / "snapshots"
MASK = ("--range", "mask=0:1")
ROWS = {"x": drawn(1, 4, 2)}
TEXT = """<ir_version: 10, opset_import: ["" : 20]>
g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 40000}> {
  h = MatMul(x, w)
  y = Tanh(h)  # nanlint: keep
}
"""


def small(body, **stored):
    return graph(body, "float[N,2] x", "float[N,2] y", **stored)


def without_cosine(report):
    """Its last digits depend on the order in which the machine's BLAS adds."""
    return "\n".join(line.partition("cosine 0.9999")[0] for line in report.splitlines()) + "\n"


def refusal(ran):
    assert (ran.status, ran.out, Path("out.onnx").exists()) == (2, "", False)
    return ran.err


def test_the_report_shows_each_pattern_of_layers_once():
    ran = run_halve(transformer(layers=12), sentences(), *MASK)
    assert_snapshot(SNAPSHOTS / "transformer.txt", without_cosine(ran.out))


def test_without_an_output_it_prints_the_plan_and_writes_nothing():
    model = small("[first] h = MatMul(x, w) [second] y = Tanh(h)", w=drawn(0, 2, 2))
    ran = run_halve(model, ROWS, "--keep", "Tanh", output=None)
    assert_snapshot(SNAPSHOTS / "plan.txt", without_cosine(ran.out))
    report = run_halve(model, ROWS, "--keep", "Tanh", "--format", "json", output=None).json
    assert (report["output"], report["passed"], sorted(os.listdir())) == (None, True, ["in.npz", "in.onnx"])
    assert report["kept"] == [{"value": "y", "node": "second", "op": "Tanh", "reason": "asked for"}]


def test_names_stay_text():
    model = small("h = MatMul(x, w) y = Tanh(h)", w=drawn(0, 2, 2))
    model.graph.node[1].name = "red\x1b[31m\nline"
    ran = run_halve(model, ROWS, "--keep", "Tanh")
    assert "red\\x1b[31m\\nline" in ran.out


def test_a_text_gives_a_text_that_check_proves_by_itself(folder):
    (folder / "in.onnxtxt").write_text("# nanlint: range x -3 3\n# nanlint: precision f16\n" + TEXT)
    ran = nanlint("halve", "in.onnxtxt", "out.onnxtxt", "--format", "json")
    assert (ran.status, ran.err, ran.json["scaled"]) == (0, "", [{"value": "h", "power": 1}])
    assert ran.json["kept"][0]["reason"] == "asked for"
    onnx.checker.check_model(onnx.parser.parse_model((folder / "out.onnxtxt").read_text()), full_check=True)
    assert nanlint("check", "out.onnxtxt", "--format", "json").json["files"][0]["unproven_overflows"] == 0


def test_a_sample_outside_its_range_widens_the_range():
    model = small("y = MatMul(x, w)", w=floats(1, 2, 3, 40000).reshape(2, 2))
    feeds = {"x": floats(5, 9)[None]}
    done = halved(model, feeds, "--range", "x=-1:1")
    assert "`x` within -1 to 9" in done.report["assumed"]
    done.assert_agrees(feeds)


def test_absent_weights_are_refused(folder):
    onnx.save(transformer(), "in.onnx", save_as_external_data=True, location="gone.data")
    (folder / "gone.data").unlink()
    message = refusal(nanlint("halve", "in.onnx", "out.onnx"))
    assert "weights are absent, starting with `table`, which `x0` (Gather) reads" in message
    assert "`gone.data`" in message


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("h = MatMul(x, w) root = Sqrt(h) y = Neg(root)", "`root` (Sqrt) gives NaN"),
        ("h = Mul(x, huge) e = Exp(h) y = Sub(e, e)", "`y` (Sub) gives NaN, as `e` (Exp) gives Inf"),
        ("h = MatMul(x, spoiled) y = Neg(h)", "the weight `spoiled` holds NaN"),
    ],
)
def test_a_model_that_is_not_finite_in_float32_is_refused(body, cause):
    stored = {"w": drawn(0, 2, 2), "huge": np.float32(1e3), "spoiled": floats(1, 2, 3, np.nan).reshape(2, 2)}
    message = refusal(run_halve(small(body, **stored), ROWS))
    assert f"not finite in float32, so it cannot be halved: {cause}, which reaches the output `y`" in message


def test_a_nan_in_a_row_that_the_sample_misses_is_refused():
    model = graph("y = Gather(table, ids)", "int64[N] ids", "float[N] y", table=floats(1, 2, np.nan))
    assert "the weight `table` holds NaN, which `y` (Gather)" in refusal(run_halve(model, {"ids": [0, 1]}))


def test_a_graph_that_is_not_well_formed_is_refused():
    assert "undefined-value" in refusal(run_halve(small("y = Neg(missing)"), ROWS))


@pytest.mark.parametrize("target", ["in.onnx", "link.onnx"])
def test_the_input_is_never_overwritten(folder, target):
    onnx.save(transformer(), "in.onnx")
    before = (folder / "in.onnx").read_bytes()
    (folder / "link.onnx").symlink_to("in.onnx")
    assert "is the input" in refusal(nanlint("halve", "in.onnx", target))
    assert (folder / "in.onnx").read_bytes() == before


def test_nor_is_a_file_that_is_read_as_standard_input(folder):
    onnx.save(transformer(), "in.onnx")
    with open("in.onnx", "rb") as stream:
        assert "is the input" in finish(start("halve", "-", "in.onnx", stdin=stream)).err
    assert onnx.load("in.onnx") == transformer()


def test_an_input_whose_range_does_not_fit_is_not_made_half():
    model, flags = small("y = Tanh(x)"), ("--half-io", "--range", "x=0:1e5")
    assert "the range of `x` reaches 100000" in refusal(run_halve(model, {"x": abs(ROWS["x"])}, *flags))
    done = halved(model, {"x": abs(ROWS["x"])}, *flags, "--keep", "x")
    assert done.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


@pytest.mark.parametrize(
    ("flags", "assumed"),
    [((), "inputs that fit float16"), (("--range", "x=-9:inf"), "`x` within -9 to 65504")],
)
def test_the_proof_for_a_half_input_ends_where_its_type_does(flags, assumed):
    assert halved(small("y = Tanh(x)"), ROWS, "--half-io", *flags).report["assumed"][0] == assumed


def test_it_runs_in_a_process_of_its_own_and_from_python():
    expected = halved(transformer(), sentences(), *MASK)
    ran = finish(start("halve", "in.onnx", "out.onnx", "--inputs", "in.npz", *MASK, "--format", "json"))
    assert (ran.status, ran.json["kept"]) == (0, expected.report["kept"])
    found = nanlint_server.halve("in.onnx", "api.onnx", inputs=sentences(), ranges={"mask": (0, 1)})
    assert (found["output"], onnx.load("api.onnx")) == ("api.onnx", expected.model)
    with pytest.raises(NanlintError, match="`half_io` must be true or false"):
        nanlint_server.halve("in.onnx", half_io="yes")


def test_progress_only_moves_on():
    onnx.save(transformer(), "in.onnx")
    seen = []
    halve_source(read_source("in.onnx"), Path("out.onnx"), progress=lambda *state: seen.append(state))
    steps = [done for done, _, _ in seen]
    assert (steps, len(set(steps))) == (sorted(steps), seen[0][1])
