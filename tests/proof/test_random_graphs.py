"""Envelopes hold on random graphs. NANLINT_PROOF_GRAPHS sets how many of each kind there are."""

import math
import os
import re
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context
from random import Random

import onnx
import pytest
from support.generator import draw
from support.holding import Proven, Statements, at_extremes, graph, oracle_for, runs_of

from nanlint_server.ir import dtypes

COUNT = int(os.environ.get("NANLINT_PROOF_GRAPHS", 100))


def in_another_process(jobs):
    """The runs of each. onnxruntime crashes on a few graphs, which then have none."""
    while jobs:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            for future in [pool.submit(runs_of, *job) for job in jobs]:
                jobs, crashed = jobs[1:], isinstance(future.exception(), BrokenProcessPool)
                yield [] if crashed else future.result()
                if crashed:
                    break


def test_graphs_of_every_op_with_planted_faults():
    proofs, jobs = [], []
    for drawn in map(draw, range(COUNT)):
        model = onnx.parser.parse_model(drawn.text)
        ranges = {each.value.name: each.ends for each in drawn.inputs if each.is_stated}
        for precision in dtypes.PRECISIONS.values():
            Proven(model, ranges=ranges, precision=precision, half_sums="it is tested")
        # onnxruntime does not round between half ops.
        if not re.search(r"float16|to = 1[06]\b", drawn.text):
            proofs.append((Proven(model, ranges=ranges), drawn.text))
            jobs.append((model, drawn.input_sets()))
    held = 0
    for (proven, text), runs in zip(proofs, in_another_process(jobs), strict=True):
        # A folded constant may differ from onnxruntime's in its last bits.
        assert [proven.breaches(values, tolerance=1e-5) for values in runs] == [{}] * len(runs), text
        held += len(runs)
    assert held > 2 * COUNT


class Chain(Statements):
    """Norms, products and moves in any order, on channels of very different sizes. The first axis is open."""

    def __init__(self, seed, dtype):
        super().__init__(seed, dtype)
        self.random = Random(seed)
        self.first = (2, *(self.random.choice([1, 2, 4, 6]) for _ in range(self.random.randint(1, 3))))
        self.name, self.shape, self.earlier = "x", self.first, []
        steps = [self.norm, self.softmax, self.affine, self.affine, self.product, self.product, self.reshape]
        steps += [self.transpose, self.pick, self.join, self.meet, self.activation, self.reduce, self.gram]
        for _ in range(self.random.randint(5, 10)):
            self.earlier.append((self.name, self.shape))
            self.random.choice(steps)()
        self.op("Identity", self.name)

    def op(self, head, *operands):
        self.name = super().op(head, *operands)
        return self.name

    def weight(self, shape):
        return self.store(
            self.generator.standard_normal(shape) * 2.0 ** self.generator.integers(-3, 2, shape)
        )

    def axis(self):
        return self.random.randrange(len(self.shape))

    def resize(self, axis, size):
        self.shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def norm(self):
        x, axes = self.name, self.ints(*{self.axis(), self.axis()})
        total = self.op(self.random.choice(["ReduceMean", "ReduceSum"]), self.op("Mul", x, x), axes)
        self.op("Div", x, self.op("Sqrt", self.op("Add", total, self.store(1e-3))))

    def softmax(self):
        self.op(f"Softmax<axis = {self.axis()}>", self.name)

    def affine(self):
        shape = [size if self.random.random() < 0.6 else 1 for size in self.shape[1:]]
        self.op(
            self.random.choice(["Mul", "Mul", "Add", "Sub", "Max", "PRelu"]), self.name, self.weight(shape)
        )

    def product(self):
        size, rank = self.random.choice([1, 3, 4]), len(self.shape)
        if rank > 2 and self.random.random() < 0.4:
            self.op("MatMul", self.weight((size, self.shape[-2])), self.name)
            self.resize(rank - 2, size)
        else:
            self.op("MatMul", self.name, self.weight((self.shape[-1], size)))
            self.resize(rank - 1, size)

    def gram(self):
        x, rank = self.name, len(self.shape)
        if rank > 2:
            turned = self.op(f"Transpose<perm = {[*range(rank - 2), rank - 1, rank - 2]}>", x)
            self.op("MatMul", x, turned)
            self.resize(rank - 1, self.shape[-2])

    def reshape(self):
        left, sizes = math.prod(self.shape[1:]), []
        for _ in range(self.random.randint(0, 2)):
            sizes.append(self.random.choice([size for size in range(1, left + 1) if left % size == 0]))
            left //= sizes[-1]
        self.op("Reshape", self.name, self.ints(-1, *sizes, left))
        self.shape = (2, *sizes, left)

    def transpose(self):
        order = [0, *self.random.sample(range(1, len(self.shape)), len(self.shape) - 1)]
        self.op(f"Transpose<perm = {order}>", self.name)
        self.shape = tuple(self.shape[axis] for axis in order)

    def pick(self):
        axis = self.axis() or 1
        size, manner = self.shape[axis], self.random.randrange(3)
        if manner == 0:
            self.op(f"Gather<axis = {axis}>", self.name, self.ints(*self.random.choices(range(size), k=4)))
            self.resize(axis, 4)
        elif manner == 1:
            self.op("Slice", self.name, self.ints(0), self.ints(size), self.ints(axis), self.ints(2))
            self.resize(axis, (size + 1) // 2)
        else:
            self.op("Pad", self.name, self.ints(1, 1), self.store(3), self.ints(axis))
            self.resize(axis, size + 2)

    def like_this(self):
        return self.random.choice([name for name, shape in self.earlier if shape == self.shape])

    def join(self):
        axis = self.axis() or 1
        self.op(f"Concat<axis = {axis}>", self.name, self.like_this())
        self.resize(axis, 2 * self.shape[axis])

    def meet(self):
        x, other, head = (
            self.name,
            self.like_this(),
            self.random.choice(["Add", "Mul", "Sub", "Where", "Sum"]),
        )
        self.op(head, *[self.op("Less", x, other)] if head == "Where" else [], x, other)

    def activation(self):
        self.op(self.random.choice(["Relu", "Gelu", "Tanh", "Sigmoid", "Neg", "Abs", "Elu"]), self.name)

    def reduce(self):
        axis = self.axis() or 1
        self.op(
            self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"]),
            self.name,
            self.ints(axis),
        )
        self.resize(axis, 1)


@pytest.mark.parametrize("dtype", [dtypes.FLOAT, dtypes.FLOAT16])
def test_chains_of_norms_products_and_moves(dtype):
    for seed in range(COUNT):
        chain = Chain(seed, dtypes.to_numpy(dtype))
        sizes = ",".join(map(str, chain.first[1:]))
        inputs = f"{dtypes.NAMES[dtype]}[{'N' if seed % 2 else 2},{sizes}] x"
        model = graph("\n".join(chain.lines), inputs, chain.name, **chain.stored)
        proven, run = Proven(model, ranges={"x": (-8, 8)}), oracle_for(model, dtype)
        for _ in range(6):
            x = at_extremes(chain.generator, chain.first, -8, 8).astype(chain.dtype)
            assert proven.breaches(run({"x": x})) == {}, (seed, chain.lines)
