"""Every entry's envelope, held channel by channel against an oracle's results on the entry's examples.

NANLINT_PROOF_TRIALS sets how many graphs each example gets.
"""

import os

import numpy as np
import pytest
from support.examples import Example, examples_of
from support.holding import Proven, at_extremes, breach

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.monotone import Monotone
from nanlint_server.ops.registry import all_entries
from nanlint_server.ops.schemas import MICROSOFT

TRIALS = int(os.environ.get("NANLINT_PROOF_TRIALS", 3))
RANGES = [(0, 1), (-1, 1), (-3, -1), (0.5, 2), (-8, 8)]
# Forms that the entries' own examples lack, and that an envelope treats in a way of its own.
FURTHER = {
    "MatMul": ["MatMul([4], [4])", "MatMul([2,3,4], [2,4,2])", "MatMul([2,1,3,4], [3,4,2])"],
    "Conv": ["Conv<group = 2, pads = [1, 1]>([1,4,5], [6,2,3], [6])", "Conv([2,4,3,3], [2,4,1,1])"],
    "ConvTranspose": ["ConvTranspose<group = 2, strides = [2], dilations = [3]>([1,4,5], [4,3,4], [6])"],
    "Einsum": [
        'Einsum<equation = "bhqd,bhkd->bhqk">([2,2,3,4], [2,2,5,4])',
        'Einsum<equation = "bqhd,hdo->boq">([2,3,2,4], [2,4,5])',
        'Einsum<equation = "ko,...k">([4,5], x)',
        'Einsum<equation = "i,j->ji">([3], [4])',
        'Einsum<equation = "bij,bij->b">(x, x)',
        'Einsum<equation = "ij,jk->k">([3,4], [4,2])',
    ],
    "Reshape": ["Reshape([2,6,1,4], {2, 2, 3, 4})", "Reshape([2,3,4], {6, 1, 4, 1})"],
    "LayerNormalization": ["LayerNormalization([2,3,16], [16], [16])"],
    "InstanceNormalization": ["InstanceNormalization([2,3,4,4], [3], [3])"],
    "Resize": ["Resize([1,3,2,3], float[0] {}, float[4] {1, 1.25, 2, 1})"],
    "Attention": ["Attention<q_num_heads = 4, kv_num_heads = 2>([1,3,8], [1,3,4], [1,3,6])"],
}


def has_envelope(entry):
    return entry.envelope or entry.move or entry.casts or isinstance(entry.bounds, Monotone)


ENTRIES = [
    entry
    for entry in all_entries()
    if entry.examples and not entry.random and (entry.bounds or has_envelope(entry))
]


class Operands:
    """An example's graph, in which each operand is a constant, or an input behind a few ops."""

    def __init__(self, example, generator, precision):
        self.generator, self.precision = generator, precision
        self.opset = 21 if example.entry.domain else example.opset
        self.inputs, self.stored, self.before, self.ranges = [], [], [], {}
        self.named = generator.random() < 0.3
        self.makers = {operand.name: self.maker(operand) for operand in example.random}
        self.text = example.text(self.inputs, self.stored, self.before)

    def rounded(self, array):
        array = np.asarray(array, np.float32)
        return dtypes.round_to(array, self.precision) if self.precision else array

    def constant(self, operand, name, array):
        self.stored.append(operand._replace(shape=array.shape).stored(array, name))
        return self.rounded(array) if operand.type == "float" else array

    def maker(self, operand):
        """A function that draws the operand."""
        generator, name, shape = self.generator, operand.name, operand.shape
        if generator.random() < (0.35 if operand.is_float else 0.7):
            array = self.constant(operand, name, operand.drawn(generator))
            return lambda: array
        has_ops = operand.type == "float" and shape and self.opset >= 7
        sizes = [
            f"N{size}" if self.named and size > 1 and axis == 0 else size for axis, size in enumerate(shape)
        ]
        self.inputs.append(operand.declared(f"{name}_source" if has_ops else name, sizes))
        if not operand.is_float:
            return lambda: operand.drawn(generator)
        ends = self.ranges[f"{name}_source" if has_ops else name] = RANGES[generator.integers(len(RANGES))]

        def source():
            array = at_extremes(generator, shape, *ends)
            return (
                self.rounded(array)
                if operand.type == "float"
                else array.astype(operand.drawn(generator).dtype)
            )

        if not has_ops:
            return source
        rows = [self.plain, self.normed, self.shares][generator.integers(3)](operand)
        gain, bias = (self.per_channel(operand, part) for part in ("gain", "bias"))
        self.before += [
            f"{name}_gained = Mul({name}_rows, {name}_gain)",
            f"{name} = Add({name}_gained, {name}_bias)",
        ]
        return lambda: self.rounded(self.rounded(rows(source()) * gain) + bias)

    def per_channel(self, operand, part):
        """Channels of very different sizes, so that one which is taken for another shows."""
        generator = self.generator
        shape = [size if generator.random() < 0.6 else 1 for size in operand.shape]
        array = generator.standard_normal(shape) * 4.0 ** generator.integers(-2, 2, shape)
        array *= part == "gain" or generator.random() < 0.6
        return self.constant(operand, f"{operand.name}_{part}", np.asarray(array, np.float32))

    def plain(self, operand):
        self.before.append(f"{operand.name}_rows = Identity({operand.name}_source)")
        return lambda x: x

    def normed(self, operand):
        x, axis, near = operand.name, self.generator.integers(len(operand.shape)), self.rounded
        self.stored += [f"int64[1] {x}_axes = {{{axis}}}", f"float {x}_epsilon = {{0.0009765625}}"]
        mean = (
            f"ReduceMean({x}_squares, {x}_axes)"
            if self.opset >= 18
            else f"ReduceMean<axes = [{axis}]>({x}_squares)"
        )
        self.before += [
            f"{x}_squares = Mul({x}_source, {x}_source)",
            f"{x}_mean = {mean}",
            f"{x}_guarded = Add({x}_mean, {x}_epsilon)",
            f"{x}_root = Sqrt({x}_guarded)",
            f"{x}_rows = Div({x}_source, {x}_root)",
        ]
        return lambda x: near(x / near(np.sqrt(near(near(near(x * x).mean(axis, keepdims=True)) + 2.0**-10))))

    def shares(self, operand):
        self.before.append(
            f"{operand.name}_rows = Softmax<axis = {len(operand.shape) - 1}>({operand.name}_source)"
        )
        return lambda x: self.rounded(np.exp(x) / np.exp(x).sum(-1, keepdims=True))


def further_examples(entry):
    last = examples_of(entry)[-1]
    sources = FURTHER.get(entry.name, ()) if entry.domain != MICROSOFT else ()
    found = [Example(entry, source, last.opset) for source in sources]
    assert all(example.find_oracle() for example in found)
    return found


@pytest.mark.parametrize(
    "entry", ENTRIES, ids=[f"{e.domain}.{e.name}-{e.since}".lstrip(".") for e in ENTRIES]
)
def test_the_envelopes_hold(entry):
    # Each example at the last opset that takes it.
    examples = {example.source: example for example in examples_of(entry)}
    for number, example in enumerate([*examples.values(), *further_examples(entry)]):
        for trial in range(TRIALS * (2 if entry.envelope or entry.move else 1)):
            precision = (0, dtypes.FLOAT16, 0, dtypes.BFLOAT16)[trial % 4]
            operands = Operands(example, np.random.default_rng([number, trial, len(entry.name)]), precision)
            model = ONNX_TEXT.parse(operands.text).models[0]
            proven = Proven(model, ranges=operands.ranges, precision=precision)
            for _ in range(6):
                feeds = {name: np.asarray(make()) for name, make in operands.makers.items()}
                for name, result in zip(example.results, example.run(feeds), strict=True):
                    known = proven.root.fact(name)
                    if known.dtype not in dtypes.ARITHMETIC_FLOATS or known.is_constant or known.container:
                        continue
                    near = operands.rounded(result) if known.dtype == dtypes.FLOAT else result
                    if not (name in proven.unproven and np.isinf(near).any()):
                        assert breach(proven[name], near.astype(np.float64)) is None, (
                            name,
                            precision,
                            operands.text,
                        )
