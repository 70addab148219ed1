"""The search finds each marked fault and nothing else, and its witnesses fail in ONNX's evaluator."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from support.files import CASES, model_path
from support.jobs import probe_file, probe_text
from support.random_graphs import samples, seeded
from support.running import by_reference, with_header

from nanlint_server.engines.registry import get_engine
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.jobs.options import JobOptions
from nanlint_server.reports.probe_json import probe_json

_, *PARTS = re.split(r"^== (\w+)\n", Path(__file__).with_name("graphs.txt").read_text(), flags=re.MULTILINE)
GRAPHS = {name: with_header(body) for name, body in zip(PARTS[::2], PARTS[1::2], strict=True)}
for path in sorted(CASES.glob("*.onnxtxt")):
    if path.stem.endswith("_ok") or "expect: reachable-non-finite" in path.read_text():
        GRAPHS[path.stem] = path.read_text()


def probed(text, **options):
    return probe_text(text, None, ONNX_TEXT, JobOptions(**options))


def lines_of(result):
    return [finding["line"] for finding in probe_json(result)["findings"]]


def differs_from_float64(text, feeds, outputs):
    model = onnx.parser.parse_model(text)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(float), tensor.name)
            )
    exact = by_reference(onnx.printer.to_text(model), {name: x.astype(float) for name, x in feeds.items()})
    return not all(
        np.allclose(ours, right, rtol=0.01, atol=0.01) for ours, right in zip(outputs, exact, strict=True)
    )


@pytest.mark.parametrize("name", GRAPHS)
def test_finds_the_marked_faults(name):
    text = GRAPHS[name]
    marked = [n for n, line in enumerate(text.splitlines(), 1) if re.search("# expect(: reach.*)?$", line)]
    result = probed(text)
    assert lines_of(result) == marked
    for finding, witness in zip(result.findings, result.witnesses, strict=True):
        for input_name, low, high in re.findall(r"nanlint: range (\S+) (\S+) (\S+)", text):
            values = witness.feeds[input_name].astype(float)
            assert float(low) <= values.min() <= values.max() <= float(high)
        outputs = by_reference(text, witness.feeds)
        if "vanishes" in finding.message:
            assert differs_from_float64(text, witness.feeds, outputs)
        else:
            assert not all(np.isfinite(output).all() for output in outputs)
        assert finding.span.start in [step.span.start for step in probed(text, inputs=witness.feeds).findings]


@seeded(150)
@given(samples(finite_inputs=True))
def test_a_spoiled_output_always_has_a_culprit_and_a_finite_one_has_none(sample):
    outputs = get_engine("numpy").run(sample.model, sample.feeds)
    findings = probed(sample.text, inputs=sample.feeds).findings
    shown = [finding for finding in findings if "vanishes" not in finding.message]
    assert bool(shown) == (not all(np.isfinite(output).all() for output in outputs))


def test_the_t5_softmax():
    path = model_path("broken/t5_small_enc_naive_fp16")
    result = probe_file(path, JobOptions(ranges={"attention_mask": (0, 1)}))
    (finding,) = probe_json(result)["findings"]
    assert (finding["line"], finding["path"][0]["line"]) == (190, 89)
    assert "stand-in weights" in finding["message"]
    assert not result.witnesses[0].feeds["attention_mask"].any(1).all()


@pytest.mark.parametrize(("mask", "lines"), [(0, [190]), (1, [])])
def test_given_inputs_pass_over_the_harmless_log_in_t5(mask, lines):
    ids = np.array([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]])
    inputs = {"input_ids": ids, "attention_mask": np.full_like(ids, mask)}
    assert (
        lines_of(probe_file(model_path("broken/t5_small_enc_naive_fp16"), JobOptions(inputs=inputs))) == lines
    )


def test_precision_foresees_the_naive_conversion():
    ids = np.array([[101, 7592, 102]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    assert lines_of(probe_file(model_path("minilm_l6_hub"), JobOptions(inputs=inputs))) == []
    assert lines_of(probe_file(model_path("minilm_l6_hub"), JobOptions(inputs=inputs, precision="f16"))) == [
        16
    ]


@pytest.mark.parametrize(
    "body",
    [
        "g (float[4] x) => (y) { r = Round(x) u = Unique(r) s = ReduceSumSquare(u) e = Exp(s) y = Log(e) }",
        'g (float[2] x) => (y) <string[2] k = {"1", "2"}> { w = Cast<to = 1>(k) y = Div(w, x) }',
    ],
)
def test_strings_and_results_that_are_sized_by_data_do_not_stop_the_search(body):
    assert probed(with_header(body)).findings
