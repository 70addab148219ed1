"""Facts, errors and proofs under float16 sums, held against devices that add in five orders.

NANLINT_SUM_TRIALS sets how many graphs each example gets.
"""

import os
from random import Random

import numpy as np
import pytest
from support.examples import Example, examples_of
from support.half_sums import ORDERS, WHY, Device
from support.holding import Proven, Statements, at_extremes, breach, graph
from support.soundness import contradiction

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.jobs.probe.risks import risks_of
from nanlint_server.ops.registry import all_entries
from nanlint_server.ops.schemas import MICROSOFT

TRIALS = int(os.environ.get("NANLINT_SUM_TRIALS", 6))
HALF = {dtypes.FLOAT: dtypes.FLOAT16}
# Where squares vanish, where sums stall, and where products, squares or the terms themselves overflow.
RANGES = [
    (0, 1),
    (1, 1),
    (-1, 1),
    (1e-4, 3e-4),
    (0, 2e-4),
    (5, 6),
    (-30, -20),
    (100, 200),
    (-200, 200),
    (2e4, 3e4),
]
ROWS = [
    "ReduceSum",
    "ReduceMean",
    "ReduceL1",
    "ReduceL2",
    "ReduceSumSquare",
    "ReduceLogSum",
    "ReduceLogSumExp",
]
# The entries' own examples are too short to stall.
LONG = {
    **{name: [f"{name}([2600])"] for name in (*ROWS, "Softmax", "LogSoftmax", "LpNormalization")},
    "MatMul": ["MatMul([1,2600], [2600,2])", "MatMul([2,200], [200,2])"],
    "Gemm": ["Gemm<alpha = 0.001>([1,2600], [2600,2], [2])"],
    "Einsum": ['Einsum<equation = "ij,j->i">([2,2600], [2600])'],
    "Conv": ["Conv([1,300,3], [1,300,3], [1])"],
    "ConvTranspose": ["ConvTranspose([1,300,3], [300,1,3], [1])"],
    "AveragePool": ["AveragePool<kernel_shape = [2600]>([1,1,2600])"],
    "CumSum": ["CumSum([60], 0)"],
    "InstanceNormalization": [
        "InstanceNormalization([1,1,2600], [1], [1])",
        "InstanceNormalization<epsilon = 1e-7>([1,2,9], [2], [2])",
        "InstanceNormalization<epsilon = 1e-12>([1,2,9], [2], [2])",
    ],
}
ENTRIES = [entry for entry in all_entries() if entry.examples and entry.runs_half_sums]


def assert_holds(model, proven, feeds, retype, orders, where):
    """Gives the number of ops whose sums overflowed."""
    safe = {risk.node.value for risk in risks_of(proven.analysis) if risk.safe}
    overflows = 0
    for engine in (NumpyEngine(retype, half_sums=True), *(Device(order, retype) for order in orders)):
        is_clean = True  # the proof says nothing behind a fault
        for step in engine.trace(model, feeds):
            for name, result in zip(step.node.outputs, step.results, strict=True):
                if not name or result.dtype.kind != "f":
                    continue
                known = proven.root.fact(name).replace(dtype=dtypes.from_numpy(result.dtype))
                wide = result.astype(np.float64)
                slack = 2e-3 * known.is_constant
                assert contradiction(known, result, rtol=slack) is None, (name, known, where)
                if step.sum_peak == np.inf and is_clean and not known.is_constant:
                    assert step.node.value in proven.unproven and step.node.value not in safe, (name, where)
                elif is_clean and not known.is_constant and step.node.value not in proven.unproven:
                    assert breach(proven[name], wide) is None, (name, where)
            overflows += step.sum_peak == np.inf
            floats = (x for x in step.results if x is not None and x.dtype.kind == "f")
            is_clean &= step.sum_peak < np.inf and all(np.isfinite(x).all() for x in floats)
    return overflows


@pytest.mark.parametrize("entry", ENTRIES, ids=[f"{e.domain}.{e.name}".lstrip(".") for e in ENTRIES])
def test_the_examples(entry):
    examples = {example.source: example for example in examples_of(entry)}
    opset, long = examples_of(entry)[-1].opset, LONG.get(entry.name, ()) if entry.domain != MICROSOFT else ()
    for number, example in enumerate([*examples.values(), *(Example(entry, each, opset) for each in long)]):
        for trial in range(TRIALS):
            generator = np.random.default_rng([number, trial, len(entry.name)])
            inputs, stored, ranges, feeds = [], [], {}, {}
            for operand in example.random:
                ends = tuple(np.float16(RANGES[generator.integers(len(RANGES))]).tolist())
                if operand.type != "float":
                    stored.append(operand.stored(operand.drawn(generator)))
                    continue
                array = at_extremes(generator, operand.shape, *ends).astype(np.float16).astype(np.float32)
                if generator.random() < 0.35:
                    stored.append(operand.stored(array))
                else:
                    inputs.append(operand.declared())
                    ranges[operand.name], feeds[operand.name] = ends, array
            model = ONNX_TEXT.parse(example.text(inputs, stored)).models[0]
            proven = Proven(model, ranges=ranges, precision=dtypes.FLOAT16, half_sums=WHY)
            assert_holds(model, proven, feeds, HALF, ORDERS, (example, trial, ranges))


class Sums(Statements):
    """Sums of many kinds in a row, on a float16 [1,2,length], with poles and scales between them."""

    def __init__(self, seed):
        super().__init__(seed, np.float16)
        self.random = Random(seed)
        self.length = self.random.choice([3, 40, 700, 2600])
        self.ends, x = tuple(np.float16(self.random.choice(RANGES)).tolist()), "x"
        for _ in range(self.random.randint(2, 4)):
            x = self.random.choice([self.reduced, self.reduced, self.product, self.norm, self.scaled])(x)
        self.result = x

    def spread(self, x, row):
        return self.op(self.random.choice(["Add", "Sub", "Mul", "Div", "Max"]), x, row)

    def reduced(self, x):
        return self.spread(x, self.op(self.random.choice(ROWS), x, self.ints(2)))

    def product(self, x):
        column = at_extremes(self.generator, (self.length, 1), *self.random.choice(RANGES[:7]))
        return self.spread(x, self.op("MatMul", x, self.store(column)))

    def norm(self, x):
        if self.random.random() < 0.3:
            mean = self.op("ReduceMean", self.op("Mul", x, x), self.ints(2))
            return self.op("Div", x, self.op("Sqrt", self.op("Add", mean, self.store(1e-3))))
        if self.random.random() < 0.4:
            return self.op("InstanceNormalization", x, self.store([1, 30]), self.store([0, 5]))
        return self.op(self.random.choice(["Softmax", "LogSoftmax", "LpNormalization<p = 1>"]), x)

    def scaled(self, x):
        x = self.op(self.random.choice(["Relu", "Abs", "Sigmoid", "Neg"]), x)
        return self.op("Mul", x, self.store(self.random.choice([0.01, 3, 100])))


def test_random_graphs():
    overflows = errors = proofs = 0
    for seed in range(10 * TRIALS):
        drawn = Sums(seed)
        inputs = f"float16[1,2,{drawn.length}] x"
        model = from_proto(graph("\n".join(drawn.lines), inputs, drawn.result, **drawn.stored))
        proven = Proven(model, ranges={"x": drawn.ends}, half_sums=WHY)
        errors += any(taint.proven for taint in proven.root.fact(drawn.result).taints)
        proofs += not proven.unproven
        for _ in range(2):
            feeds = {"x": at_extremes(drawn.generator, (1, 2, drawn.length), *drawn.ends).astype(np.float16)}
            overflows += assert_holds(model, proven, feeds, None, ORDERS, (seed, drawn.lines))
    assert min(overflows, errors, proofs) >= TRIALS // 2
