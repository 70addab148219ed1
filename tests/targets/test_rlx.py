"""The targets' fixes in both of RLX's spellings, held against NumPy."""

import random

import numpy as np
import pytest
from support.broadcasts import feeds_for, random_shapes
from support.linting import lint
from support.rlx import graph, through_convert
from support.rlxmodel import model, twin

from nanlint_server.formats.files import sniff
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings

OPS = {
    '{"Binary":"Sub"}': (np.subtract, "f32"),
    '{"Binary":"Div"}': (np.divide, "f32"),
    '{"Compare":"Ne"}': (np.not_equal, "bool"),
    '{"Compare":"Lt"}': (np.less, "bool"),
}


def fixed_for(text, target):
    after = fix_text(
        text, sniff(text), Settings(target=(target,), ignore=frozenset({"broadcast-outer"})), unsafe=False
    )
    return after.text, [finding.rule for finding in after.report.findings if finding.severity != "hint"]


@pytest.mark.parametrize("spelt", [str, lambda text: twin(text)[0]], ids=["rlx", "rlxmodel"])
@pytest.mark.parametrize("target", ["ncnn", "tflite-gpu"])
def test_a_fixed_broadcast_gives_what_numpy_does(tmp_path, spelt, target):
    chooser = random.Random(target)
    for _ in range(20):
        payload, shapes = chooser.choice(list(OPS)), random_shapes(chooser, chooser.choice((5, 6)))
        function, dtype = OPS[payload]
        inputs = (
            f'%{n} = {{"Input":{{"name":"in{n}"}}}} : {list(shape)} f32' for n, shape in enumerate(shapes)
        )
        result = f"%2 = {payload}(%0, %1) : {list(np.broadcast_shapes(*shapes))} {dtype}"
        text = spelt(graph(*inputs, result, "return %2"))
        assert "broadcast-rank" in [finding.rule for finding in lint(text, target=(target,)).findings]
        after, left = fixed_for(text, target)
        assert left == [], after
        arrays = feeds_for("", shapes).values()
        np.testing.assert_array_equal(
            through_convert(tmp_path, after, *arrays), function(*arrays), strict=True
        )


@pytest.mark.parametrize(
    ("first", "second", "merged", "sizes"),
    [
        ("batch, 2, 3, 4, 5", "4, 1", "f32[batch, 6, 4, 5]", [(3, 2, 3, 4, 5), (4, 1)]),
        ("batch, seq, 3, 4, 5", "4, 1", "f32[batch, seq*3, 4, 5]", [(2, 7, 3, 4, 5), (4, 1)]),
        (
            "batch, seq, 3, 4, 5",
            "batch, 1, 3, 4, 1",
            "f32[batch, seq, 12, 5]",
            [(2, 7, 3, 4, 5), (2, 1, 3, 4, 1)],
        ),
    ],
)
def test_named_sizes_are_merged_as_formulas(tmp_path, first, second, merged, sizes):
    text = model(
        f"%in0 = input : f32[{first}]",
        f"%in1 = input : f32[{second}]",
        f"%y = Binary(Sub) %in0, %in1 : f32[{first}]",
        "return %y",
        header="dims {batch: 0, seq: 1}",
    )
    after, left = fixed_for(text, "ncnn")
    assert left == [] and merged in next(line for line in after.splitlines() if "Binary" in line)
    a, b = feeds_for("", sizes).values()
    np.testing.assert_array_equal(through_convert(tmp_path, after, a, b), a - b, strict=True)


def test_a_product_of_dynamic_sizes_has_no_spelling_in_rlx():
    text = graph(
        '%0 = {"Input":{"name":"x"}} : [?0, ?1, 3, 4, 5] f32',
        '%1 = {"Input":{"name":"y"}} : [4, 1] f32',
        '%2 = {"Binary":"Sub"}(%0, %1) : [?0, ?1, 3, 4, 5] f32',
        "return %2",
    )
    assert fixed_for(text, "ncnn") == (text, ["broadcast-rank"])
