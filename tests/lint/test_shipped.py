"""Fused, quantised and classical models as people ship them, and the small faults that were found in such."""

import re
from functools import cache

import pytest
from support.command import nanlint
from support.files import SHARED, shared
from support.linting import lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT

EMBEDDINGS = {
    "minilm_fused": "EmbedLayerNormalization_0_output",
    "minilm_int4": "/embeddings/LayerNorm/Add_1_output_0",
    "smollm2_genai_int4": "/model/embed_tokens/GatherBlockQuantized/output_0",
    "sklearn_logistic": "variable",
}


@cache
def report_of(name):
    return lint(shared(f"shipped/{name}.onnxtxt").read_text())


def serious(report):
    return [f for f in report.findings if f.severity != "hint" and f.rule != "broadcast-needs-expand"]


@pytest.mark.parametrize("name", [*EMBEDDINGS, "minilm_qdq", "smollm2_merged"])
def test_every_op_is_known_and_nothing_is_found(name):
    report = report_of(name)
    assert (report.unknown_ops, report.undecided_broadcasts <= 2) == ({}, True)
    # onnxruntime-genai's builder declares two shapes that its own ops do not give.
    expected = [("shape-mismatch", "warning")] * 2 if name == "smollm2_genai_int4" else []
    assert [(finding.rule, finding.severity) for finding in serious(report)] == expected


@pytest.mark.parametrize("command", [["parity"], ["probe", "--budget", "3"]])
def test_the_jobs_run_a_decoder_whose_cache_has_an_open_head_size(command):
    ran = nanlint(*command, shared("shipped/smollm2_genai_int4.onnxtxt"))
    assert ran.status == 0, ran.out + ran.err


def with_log_of_zero(report, value):
    """The model's text, with a constant -Inf added to one value."""
    root, text = report.analyses[0].root, report.parsed.text
    start, name = root.site(root.producers[value]).start, ONNX_TEXT.spell_name(value)
    statement = text[start : text.index("\n", start)]
    lines = [
        re.sub(rf"(?<=\] ){re.escape(name)}(?=[ ,])", "before", statement, count=1),
        "nothing = Constant <value = float {0}> ()",
        "culprit = Log (nothing)",
        f"{name} = Add (before, culprit)",
    ]
    return text.replace(statement, "\n".join(lines))


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_the_log_of_zero_after_the_embedding_is_an_error(name):
    after = lint(with_log_of_zero(report_of(name), EMBEDDINGS[name]))
    found = [(f.rule, f.severity, f.value) for f in serious(after) if f.rule != "shape-mismatch"]
    assert found == [("non-finite-fold", "error", "culprit")]


def holds(claim, ran):
    """One of the claims that ../shared/README.md defines."""
    word, _, argument = claim.partition(" ")
    serious_findings = [finding for finding in ran.json["findings"] if finding["severity"] != "hint"]
    if word == "status":
        return ran.status == int(argument)
    if word == "error":
        return any(
            (finding["severity"], finding["value"]) == ("error", argument) for finding in serious_findings
        )
    assert word == "quiet"
    return all(finding["rule"] == "broadcast-needs-expand" for finding in serious_findings)


@pytest.mark.parametrize(
    "name", [path.name for path in sorted(SHARED.glob("faults/ops/*.onnxtxt"))] or ["absent"]
)
def test_a_fault_gives_the_result_that_it_states(name):
    path = shared(f"faults/ops/{name}")
    ((command, claims),) = re.findall(r"# run: (.*) -> (.*)", path.read_text())
    ran = nanlint(*(word.replace("{}", str(path)) for word in command.split()), "--format", "json")
    assert [claim for claim in claims.split(", ") if not holds(claim, ran)] == [], ran.out
