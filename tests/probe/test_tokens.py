"""Faults that need a rare row of a table, a long sequence or padding. ONNX's evaluator confirms each."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.examples import runtime_for
from support.jobs import probe_file
from support.running import with_header

from nanlint_server.jobs.options import JobOptions

ROWS, WIDTH, RARE = 30_000, 16, 17_321


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table():
    """Rows of one length, so that no ranking singles one out."""
    rows = np.random.default_rng(5).standard_normal((ROWS, WIDTH))
    return 4 * rows / np.linalg.norm(rows, axis=1, keepdims=True)


def probed(tmp_path, body, **weights):
    model = onnx.parser.parse_model(with_header(body))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    for name, array in weights.items():
        stored = array.astype(np.float16) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(stored, name))
    onnx.save(model, tmp_path / "g.onnx")
    return model, probe_file(tmp_path / "g.onnx", JobOptions())


def witness_of(model, result, culprit):
    assert [finding.value for finding in result.findings] == [culprit]
    feeds = result.witnesses[0].feeds
    with np.errstate(all="ignore"):
        assert not np.isfinite(ReferenceEvaluator(model).run(None, feeds)[0]).all()
    return feeds


@pytest.mark.parametrize(
    ("row", "statements"),
    [
        (np.eye(WIDTH)[3] * -300, "y = Mul(x, x)"),
        (np.full(WIDTH, 70), "y = ReduceSumSquare(x, last)"),
        (np.zeros(WIDTH), "n = ReduceL2(x, last) y = Div(x, n)"),
    ],
    ids=["peak", "length", "shortest"],
)
@pytest.mark.parametrize(
    "lookup",
    ["x = Gather(table, ids)", "i = Cast<to = 6>(ids) t = Transpose(i) x = Gather(table, t)"],
    ids=["direct", "moved"],
)
def test_an_extreme_row(tmp_path, table, row, statements, lookup):
    # Rows of a higher peak than the long one's, yet shorter.
    table[100:300, 0], table[RARE] = 100, row
    body = f"g (int64[1,2] ids) => (y) <int64[1] last = {{-1}}> {{ {lookup} {statements} }}"
    assert RARE in witness_of(*probed(tmp_path, body, table=table), "y")["ids"]


@pytest.mark.parametrize(
    ("lookup", "by_columns"),
    [
        ("x = Gather(table, ids)", False),
        ("t = Transpose(ids) x = Gather(table, t)", False),
        ("c = Gather<axis = 1>(table, ids) x = Transpose<perm = [1, 2, 0]>(c)", True),
    ],
)
def test_a_row_that_only_drives_one_op(tmp_path, table, lookup, by_columns):
    body = f"g (int64[2,3] ids) => (y) {{ {lookup} z = MatMul(x, w) y = Exp(z) }}"
    w = table[RARE, :, None] * 11.3 / 16
    assert (table @ w > 11.09).sum() == 1
    model, result = probed(tmp_path, body, table=table.T if by_columns else table, w=w)
    assert RARE in witness_of(model, result, "y")["ids"]


def test_a_row_outside_the_declared_range_is_left_alone(tmp_path, table):
    table[RARE] = 300
    probed(tmp_path, "g (int64[1,2] ids) => (y) { x = Gather(table, ids) y = Mul(x, x) }", table=table)
    assert not probe_file(tmp_path / "g.onnx", JobOptions(ranges={"ids": (0, RARE - 1)})).findings
    assert probe_file(tmp_path / "g.onnx", JobOptions(ranges={"ids": (9, RARE + 99)})).findings


def test_a_quantised_table(tmp_path):
    scales = np.full((ROWS, 1), 0.01, np.float32)
    scales[RARE] = 1
    lookup = "x = com.microsoft.GatherBlockQuantized<block_size = 16, bits = 8>(table, ids, scales)"
    body = f"g (int64[1,2] ids) => (float[1,2,16] y) {{ {lookup} y = Exp(x) }}"
    model, result = probed(tmp_path, body, table=np.full((ROWS, WIDTH), 255, np.uint8), scales=scales)
    assert np.isinf(runtime_for(model)(result.witnesses[0].feeds)[0]).any()


POOLED = "x = Gather(table, ids) y = ReduceSum(x, tokens)"


def test_a_sum_that_needs_a_long_sequence(tmp_path):
    body = f"g (int64[batch,seq] ids) => (y) <int64[1] tokens = {{1}}> {{ {POOLED} }}"
    model, result = probed(tmp_path, body, table=np.full((50, 2), 200.0))
    assert witness_of(model, result, "y")["ids"].shape[1] > 65504 / 200
    assert not probe_file(tmp_path / "g.onnx", JobOptions(dims={"seq": 300})).findings


def test_a_sequence_is_as_long_as_the_positions_allow(tmp_path):
    body = """g (int64[1,seq] ids) => (y) <int64 zero = {0}, int64 one = {1}> {
      s = Shape(ids) n = Gather(s, one) at = Range(zero, n, one)
      x = Gather(table, ids) p = Gather(places, at) y = Add(x, p)
    }"""
    _, result = probed(tmp_path, body, table=np.ones((50, 2)), places=np.ones((300, 2)))
    assert "the longest sequences that were tried have a length of 256" in result.notes
    assert not any("did not run" in note for note in result.notes)


def test_the_witness_for_a_causal_mask_is_padded_on_the_left(tmp_path):
    body = """g (float[2,4,4] scores, bool[2,1,4] mask) => (y) <float ninf = {-inf}> {
      seen = And(causal, mask) masked = Where(seen, scores, ninf) y = Softmax(masked)
    }"""
    mask = witness_of(*probed(tmp_path, body, causal=np.tri(4, dtype=bool)), "y")["mask"]
    assert mask.tolist() == [[[True] * 4], [[False, True, True, True]]]
