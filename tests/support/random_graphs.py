"""Small random graphs that are valid by construction, each with inputs to run it on."""

from typing import NamedTuple

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from nanlint_server.formats.onnx_text.printer import print_model
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Block, Graph, Model, Node, Value
from nanlint_server.ir.types import Tensor, Type

UNARY = ["Relu", "Sigmoid", "Log", "Sqrt", "Exp"]
BINARY = ["Add", "Sub", "Mul", "Div"]
OPS = [*BINARY, *UNARY, *BINARY, "Where", "MatMul", "Reshape", "Transpose"]
SHAPES = [(2, 3, 4), (2, 1, 4), (3, 1), (), (4,), (3, 4), (1, 3, 1), (1, 4), (4, 3), (2, 3, 1), (1,), (4, 4)]

# Close to the largest value of each type, and a subnormal.
EXTREMES = {dtypes.FLOAT: [3e38, 1e-42], dtypes.FLOAT16: [6e4, 2e-7]}
ORDINARY = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.25]
NON_FINITE = [np.inf, -np.inf, np.nan]


class Sample(NamedTuple):
    model: Model
    feeds: dict

    @property
    def text(self):
        return print_model(self.model)

    def __repr__(self):
        return f"\n{self.text}\n{self.feeds}"

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))


def seeded(examples):
    """Hypothesis settings that draw the same graphs on every run."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def samples(draw, dtype=None, finite_inputs=False, max_steps=12):
    """A model and its inputs, in `dtype`, or else float or float16. The lint assumes `finite_inputs`."""
    builder = Builder(draw, dtype or draw(st.sampled_from(list(EXTREMES))), finite_inputs)
    for _ in range(draw(st.integers(1, max_steps))):
        builder.step()
    return builder.finish()


def result_shape(op, shapes):
    """The shape that NumPy, and so ONNX, gives an op on these operands, or None if it refuses them."""
    try:
        return np.matmul(*map(np.zeros, shapes)).shape if op == "MatMul" else np.broadcast_shapes(*shapes)
    except ValueError:
        return None


class Builder:
    def __init__(self, draw, dtype, finite_inputs):
        self.draw, self.dtype, self.finite_inputs = draw, dtype, finite_inputs
        self.named_size = self.pick([None, None, 2, 3])  # inputs declare this size as the dim `n`
        self.graph = Graph("random")
        self.feeds, self.shapes = {}, {}
        self.floats, self.steps = [], []
        self.leaf(self.dtype, self.pick(SHAPES), "input")

    def pick(self, choices):
        return self.draw(st.sampled_from(choices))

    def array(self, dtype, shape, finite):
        pool = ORDINARY + EXTREMES[self.dtype]
        if dtype == dtypes.BOOL:
            pool = [True, False]
        elif not finite and self.pick([False, False, True]):
            # Only in some tensors, or nearly every graph would be NaN from its first op on.
            pool += NON_FINITE
        palette = self.draw(st.lists(st.sampled_from(pool), min_size=1, max_size=4))
        chosen = np.random.default_rng(self.draw(st.integers(0, 255))).choice(palette, shape)
        return np.asarray(chosen, dtypes.to_numpy(dtype))

    def leaf(self, dtype, shape, kind):
        is_input = kind == "input"
        return self.store(self.array(dtype, shape, is_input and self.finite_inputs), kind)

    def store(self, array, kind):
        name, tensor = f"{kind[0]}{len(self.shapes)}", Tensor.of(array)
        self.shapes[name] = array.shape
        if kind == "input":
            dims = tuple("n" if size == self.named_size else size for size in array.shape)
            self.graph.inputs.append(Value(name, Type(tensor.dtype, dims)))
            self.feeds[name] = array
        elif kind == "weight":
            self.graph.values.append(Value(name, Type(tensor.dtype, array.shape), tensor))
        else:
            self.graph.nodes.append(Node("Constant", (), (name,), Attributes.of(value=tensor)))
        if tensor.dtype == self.dtype:
            self.floats.append(name)
        return name

    def operand(self, dtype):
        kind = self.pick(["latest", "latest", "earlier", "earlier", "weight", "constant", "input"])
        if kind in ("latest", "earlier") and dtype == self.dtype:
            return self.floats[-1] if kind == "latest" else self.pick(self.floats)
        return self.leaf(dtype, self.pick(SHAPES), "weight" if kind in ("latest", "earlier") else kind)

    def step(self):
        if self.steps and self.pick([False, False, True]):
            return self.add(*self.steps[-1])
        op = self.pick(OPS)
        inputs, attributes = [self.operand(self.dtype)], NO_ATTRIBUTES
        shape = self.shapes[inputs[0]]
        if op == "Reshape":
            size = int(np.prod(shape))
            rows = self.pick([rows for rows in (1, 2, 3, 4) if size % rows == 0])
            shape = self.pick([(size,), (rows, size // rows), (rows, 1, size // rows)])
            inputs.append(self.store(np.array([*shape[:-1], self.pick([shape[-1], -1])], np.int64), "weight"))
        elif op == "Transpose" and shape:
            perm = self.draw(st.permutations(range(len(shape))))
            shape, attributes = tuple(shape[axis] for axis in perm), Attributes.of(perm=perm)
        elif op not in (*UNARY, "Transpose"):
            inputs = [self.operand(dtypes.BOOL)] * (op == "Where") + [*inputs, self.operand(self.dtype)]
            shape = result_shape(op, [self.shapes[name] for name in inputs])
        return None if shape is None else self.add(op, tuple(inputs), attributes, shape)

    def add(self, op, inputs, attributes, shape):
        name = f"v{len(self.shapes)}"
        self.graph.nodes.append(Node(op, inputs, (name,), attributes))
        self.shapes[name] = shape
        self.floats.append(name)
        self.steps.append((op, inputs, attributes, shape))

    def finish(self):
        if not self.steps:
            self.add("Relu", (self.floats[0],), NO_ATTRIBUTES, self.shapes[self.floats[0]])
        results = [name for name in self.floats if name.startswith("v")]
        names = [results[-1], *self.draw(st.lists(st.sampled_from(results), max_size=3))]
        self.graph.outputs = Block(
            Value(name, Type(self.dtype, tuple(None if self.named_size else n for n in self.shapes[name])))
            for name in names
        )
        return Sample(Model(self.graph, {"": self.pick([21, 13, 11])}, 10), self.feeds)
