"""What `probe` may list as safe."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from onnx.reference import ReferenceEvaluator
from support.files import ROOT
from support.jobs import probe_file, probe_text
from support.random_graphs import samples, seeded
from support.running import with_header

from nanlint_server.analysis.proof import prove
from nanlint_server.analysis.result import Assumptions
from nanlint_server.analysis.walk import analyze
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.probe.births import outlooks


def verdicts(body, **options):
    result = probe_text(with_header(body), None, ONNX_TEXT, JobOptions(**options))
    return {op.value: op.verdict for op in result.risky_ops}


def test_only_stated_ranges_and_types_prove():
    body = "g (float[4] x, float[4] z, uint8[4] u) => (a, b, c, d) {{ {} }}".format(
        "a = Exp(x) b = Exp(z) t = Tanh(x) c = Exp(t) f = Cast<to = 1>(u) d = Sqrt(f)"
    )
    found = verdicts(body, ranges={"z": (-5, 5)})
    assert found == {"a": "fine_in_assumed_ranges", **dict.fromkeys("bcd", "proven_safe")}


def test_a_scatter_that_adds_up_is_risky_in_half():
    inputs = "float16[2] x, int64[N,1] i, float16[N] u"
    body = f'g ({inputs}) => (y) {{ y = ScatterND<reduction = "add">(x, i, u) }}'
    assert verdicts(body, ranges={"x": (0, 1), "u": (0, 100)}, budget=0.2)["y"] != "proven_safe"


def test_a_mask_by_its_name_alone_is_assumed():
    body = "g (float[2,4] mask) => (y) { y = Sqrt(mask) }"
    assert verdicts(body) == {"y": "fine_in_assumed_ranges"}
    assert verdicts(body, ranges={"mask": (0, 1)}) == {"y": "proven_safe"}


@pytest.mark.parametrize(
    "last", ["y = Div(x, d)", "y = Reciprocal(d)", "m = Neg(one) y = Pow(d, m)", "y = Div(one, d)"]
)
@pytest.mark.parametrize("inputs", [None, {"x": np.ones(4, np.float16)}], ids=["searched", "given"])
def test_an_op_that_makes_an_overflow_finite_is_not_safe(last, inputs):
    body = f"g (float16[4] x) => (y) <float16 one = {{15360}}> {{ s = Mul(x, x) d = Add(s, one) {last} }}"
    assert verdicts(body, ranges={"x": (-400, 400)}, inputs=inputs)["y"] == "undecided"
    assert verdicts(body, ranges={"x": (-200, 200)}, inputs=inputs)["y"] == "proven_safe"


def test_nor_is_one_that_did_so_on_an_input_outside_the_range():
    body = "g (float16[4] x) => (y) <float16 one = {15360}> { s = Mul(x, x) d = Add(s, one) y = Div(x, d) }"
    found = verdicts(body, ranges={"x": (-200, 200)}, inputs={"x": np.array([1, 2, 3, 4], np.float16)})
    assert found == {"y": "proven_safe"}
    body = body.replace("y = Div(x, d)", "r = Sqrt(d) y = Div(x, r)")
    found = verdicts(body, ranges={"x": (-200, 200)}, inputs={"x": np.full(4, 300, np.float16)})
    assert found == {"s": "shown_to_fail", "r": "undecided", "y": "undecided"}


def test_nor_is_a_norm_whose_variance_overflows():
    body = "g (float[2,8] x) => (y) <float[8] w = {1,1,1,1,1,1,1,1}> { y = LayerNormalization(x, w) }"
    assert verdicts(body, ranges={"x": (-1e25, 1e25)})["y"] != "proven_safe"
    assert verdicts(body) == {"y": "fine_in_assumed_ranges"}
    path = ROOT / "tests" / "faults" / "half" / "table_overflows.onnxtxt"
    safe = probe_file(path, JobOptions(precision="f16")).with_verdict("proven_safe")
    assert not {"rms", "out"} & {op.value for op in safe}


def test_an_exponential_of_a_mask_is_safe():
    body = "g (float[4] x, bool[4] k) => (y) <float ninf = {-inf}> { m = Where(k, x, ninf) y = Exp(m) }"
    assert verdicts(body, ranges={"x": (-5, 5)}) == {"y": "proven_safe"}


BEHIND_A_NORM = """g (float[2,4] x) => (y) <float[4] gain = {1,1,1,1}, float[4,1] w = {30,0,0,0}> {
  FIRST n = RMSNormalization(v, gain) z = MatMul(n, w) y = Exp(z)
}"""


def test_the_weights_prove_what_plain_bounds_cannot():
    def verdict(first):
        text = with_header(BEHIND_A_NORM.replace("FIRST", first), 23)
        result = probe_text(text, None, ONNX_TEXT, JobOptions(ranges={"x": (-5, 5)}))
        return {op.value: op.verdict for op in result.risky_ops}["y"]

    assert verdict("v = Neg(x)") == "proven_safe"
    # The proof says nothing of NaN.
    assert verdict("v = Sqrt(x)") == "undecided"


@seeded(300)
@given(samples(finite_inputs=True))
def test_an_op_that_cannot_fail_is_finite_in_the_reference(sample):
    ranges = {
        name: (float(fed.min()), float(fed.max()))
        for name, fed in sample.feeds.items()
        if fed.dtype.kind == "f" and fed.size
    }
    analysis = analyze(sample.model, Assumptions(ranges))
    with np.errstate(all="ignore"):
        values = ReferenceEvaluator(onnx.parser.parse_model(sample.text)).run(
            None, sample.feeds, intermediate=True
        )
    for (scope, index), outlook in outlooks(analysis.root, prove(analysis)).items():
        if scope is analysis.root and not any(outlook):
            assert np.isfinite(values[scope.graph.nodes[index].value]).all(), sample.text
