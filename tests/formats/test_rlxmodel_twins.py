"""An `.rlxmodel` and its `.rlx` twin get the same findings, and compute the same after their fixes."""

import random
import re

import pytest
from support.rlx import SEEDS, graph, one_op
from support.rlx_faults import FAULTY
from support.rlxmodel import assert_numbered, reflowed, twin

from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.formats.rlxmodel.syntax import RLXMODEL
from nanlint_server.ir.source import apply_edits
from nanlint_server.lint.fixing import fix_text
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings
from nanlint_server.transforms.signature import operation_key

MANY_FIXES = graph(
    '%0 = {"Input":{"name":"x"}} : [?0, 2, 3] f32',
    '%1 = {"Param":{"name":"b"}} : [2, 1] f32',
    "%2 = Activation(Abs)(%0) : [?0, 2, 3] f32",
    "%3 = Binary(Add)(%0, %1) : [?0, 2, 3] f32",
    "// nanlint: keep",
    "%4 = Binary(Mul)(%3, %1) : [?0, 2, 3] f32",
    "%5 = Activation(Exp)(%4) : [?0, 2, 3] f32",
    "%6 = Binary(Sub)(%1, %4) : [?0, 2, 3] f32",
    "return %6, %3",
)
RANK_SIX = one_op(
    "Binary(Add)", ["[2, 3, 2, 3, 2, 3] f32", "[2, 3, 1, 1, 2, 3] f32"], "[2, 3, 2, 3, 2, 3] f32"
)
REGION = (
    "ElementwiseRegion{{chain: [Binary(Add, Input(0), Input(1))], num_inputs: 2, scalar_input_mask: 0, "
    "input_modulus: [0, {}, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], prologue: None, prologue_input: 0}}"
)
TEXTS = [
    *SEEDS,
    *(
        one_op(REGION.format(modulus), ["[2, 3, 4] f32", f"{dims} f32"], "[2, 3, 4] f32")
        for dims, modulus in (("[4]", 2), ("[3, 1]", 3), ("[4]", 0))
    ),
    *(graph(*lines, "return %9") for _, lines in FAULTY.values()),
    *(
        f"// nanlint: target {target}\n{text}"
        for target in ("modulo", "ncnn", "qnn")
        for text in (MANY_FIXES, RANK_SIX)
    ),
]


def lint(text, syntax):
    return Linter().lint(text, syntax, Settings())


def wording(report, labels, first_line=0):
    """Each finding, with `labels` in the place of the ids and with the types as `.rlxmodel` writes them."""

    def respelt(words):
        words = re.sub(r"(\[[^\[\]]*\]) ([a-z]+\d+|bool)\b", r"\2\1", words)
        return re.sub(r"%\d+", lambda found: labels.get(found[0], found[0]), words)

    return [
        (
            found.rule,
            found.severity,
            report.parsed.lines.line_of(found.span.start) - first_line,
            [respelt(words) for words in (found.value, found.message, found.hint)],
            [(respelt(fix.title), fix.safety, bool(report.edits(fix))) for fix in found.fixes],
        )
        for found in report.findings
    ]


def computation(report):
    """What the first graph computes, without any name."""
    body = report.parsed.models[0].graph
    places = {value.name: (value.alias, value.type) for value in body.inputs}
    places |= {node.outputs[0]: index for index, node in enumerate(body.nodes)}
    types = {value.name: value.type for value in body.values}
    nodes = [(operation_key(n), [*map(places.get, n.inputs)], types.get(n.outputs[0])) for n in body.nodes]
    return nodes, [places[value.name] for value in body.outputs], [f.rule for f in report.findings]


@pytest.mark.parametrize("named", [False, True], ids=["numbered", "named"])
@pytest.mark.parametrize("number", range(len(TEXTS)))
def test_twins(number, named):
    text, (other, labels) = TEXTS[number], twin(TEXTS[number], named)
    first, second = lint(text, RLX), lint(other, RLXMODEL)
    assert wording(second, {}, first_line=2) == wording(first, labels)
    assert (second.nodes, second.unknown_ops) == (first.nodes, first.unknown_ops)
    for unsafe in (False, True) if first.findings else (False,):
        expected = fix_text(text, RLX, Settings(), unsafe)
        for spelling in (other, reflowed(other, random.Random(number))):
            fixed = fix_text(spelling, RLXMODEL, Settings(), unsafe)
            assert (fixed.count, computation(fixed.report)) == (expected.count, computation(expected.report))
            assert fixed.report.parsed.text == fixed.text
            assert_numbered(fixed.text)
    for finding, same in zip(first.findings, second.findings, strict=True):
        for fix, its_twin in zip(finding.fixes, same.fixes, strict=True):
            if edits := first.edits(fix):
                after = apply_edits(other, second.edits(its_twin))
                assert computation(lint(after, RLXMODEL)) == computation(lint(apply_edits(text, edits), RLX))
                assert_numbered(after)


def test_the_twins_have_findings_of_many_rules():
    assert len({found.rule for text in TEXTS for found in lint(text, RLX).findings}) >= 9
