"""Seeded random graphs over most ops that have bounds or taint rules, with every value an output."""

import random
from typing import NamedTuple

import numpy as np

from nanlint_server.formats.onnx_text.printer import print_elements
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ops.kernels import KernelError, evaluate

OPSET = 21
FUNCTIONS = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
    "LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt "
    "Tan Tanh ThresholdedRelu"
)
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
SIZES = {"N": 2, "M": 3}
SHAPES = [
    ("N", "M", 4),
    ("N", 1, 4),
    ("M", 1),
    (),
    (4,),
    ("M", 4),
    (1, 4),
    (4, "M"),
    (4, 4),
    ("N", 2, 4, 4),
    (2,),
]
RANGES = [None, None, (0, 1), (-1, 1), (-3, -1), (0.5, 2), (-100, 100), (90, 200), (0, 0), (1e-4, 1e4)]
ORDINARY = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.25, 1e-3, 7.0]
SPECIAL = [np.inf, -np.inf, -np.inf, np.nan, 6e4, 3e38, 1e-42, 2e-7]

# `x` is a float value, `c` a boolean, `w` a new float constant and `[...]` a new int64 constant.
TEMPLATES = [
    *(f"{op}(x)" for op in FUNCTIONS.split()),
    *(f"{op}(x, {other})" for op in ("Add", "Sub", "Mul", "Div") for other in "xxxwww"),
    *(
        f"{op}({a}, {b})"
        for op in ("Pow", "Max", "Min", "Sum", "Mean", "MatMul")
        for a, b in ("xx", "xw", "wx")
    ),
    *(
        f"{op}<keepdims = {keep}>(x, [{axis}])"
        for op in (f"Reduce{name}" for name in REDUCTIONS.split())
        for keep, axis in ((1, -1), (0, 0))
    ),
    *(f"{op}<axis = {axis}>(x)" for op in ("Softmax", "LogSoftmax") for axis in (0, -1, -1)),
    *["Where(c, x, x)", "Where(c, w, x)", "Where(c, x, w)"] * 3,
    *[
        "Mod<fmod = 1>(x, x)",
        "Clip(x, w, w)",
        "Clip(x, w)",
        "PRelu(x, w)",
        "Gemm<transB = 1>(x, x, w)",
        "Gemm(x, w)",
    ],
    *[
        "Transpose(x)",
        "Reshape(x, [-1])",
        "Reshape(x, [0, -1])",
        "Reshape(x, [-1, 4])",
        "Flatten(x)",
        "Identity(x)",
    ],
    *[
        "Unsqueeze(x, [1])",
        "Squeeze(x, [-1])",
        "Expand(x, [2, 1, 1])",
        "Tile(x, [1, 2])",
        "Trilu(x)",
        "CumSum(x, [0])",
    ],
    *["Concat<axis = 0>(x, x)", "Concat<axis = -1>(x, w)", "Gather<axis = -1>(x, [1, 0])", "Gather(x, [0])"],
    *[
        "Slice(x, [1], [99], [0])",
        "Slice(x, [0], [-1], [-1])",
        "Slice(x, [-1], [-99], [0], [-2])",
        "Slice(x, [-2], [-1])",
    ],
    *["Pad(x, [1, 0], w, [-1])", "Pad(x, [0, -1], , [0])", 'Pad<mode = "edge">(x, [1, 1], , [0])'],
    *["LayerNormalization(x, w, w)", "BatchNormalization(x, w, w, w, w)", "InstanceNormalization(x, w, w)"],
    *[
        "Conv(x, x)",
        "Conv<pads = [1, 1], strides = [2]>(x, x)",
        "ConvTranspose(x, x)",
        "GlobalAveragePool(x)",
    ],
    *[
        "MaxPool<kernel_shape = [2]>(x)",
        "MaxPool<kernel_shape = [2, 2], strides = [3, 3]>(x)",
        "GlobalMaxPool(x)",
    ],
    *[
        "AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1>(x)",
        "LpNormalization(x)",
    ],
    *["IsNaN(x)", "IsInf(x)", "Less(x, x)", "Greater(x, w)", "Equal(x, x)", "Not(c)", "Or(c, c)", "And(c, c)"]
    * 2,
    *["Cast<to = 10>(x)", "Cast<to = 1>(x)", "Cast<to = 1>(c)", "Cast<to = 10>(c)", "Cast<to = 9>(x)"],
]


class Drawn(NamedTuple):
    text: str
    feeds: dict
    values: dict  # of every node, by the NumPy kernels


class _Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice([np.float32, np.float16])
        self.type = "float" if self.dtype == np.float32 else "float16"
        self.comments, self.inputs, self.constants, self.nodes = [], [], [], []
        self.known, self.feeds, self.values = {}, {}, {}

    def elements(self, shape, pool):
        pool = self.random.sample(pool, self.random.randint(1, len(pool)))
        return np.array([self.random.choice(pool) for _ in range(int(np.prod(shape)))]).reshape(shape)

    def new_input(self, boolean=False):
        name, dims = f"in{len(self.inputs)}", self.random.choice(SHAPES)
        shape, stated = tuple(SIZES.get(dim, dim) for dim in dims), self.random.choice(RANGES)
        largest = float(np.finfo(self.dtype).max)
        low, high = stated or (-largest, largest)
        pool = [low, high, *(v for v in ORDINARY if low <= v <= high), self.random.uniform(low, high)]
        self.comments += [f"# nanlint: range {name} {low} {high}"] if stated and not boolean else []
        array = self.elements(shape, [0, 1] if boolean else pool).astype(bool if boolean else self.dtype)
        dims = dims if self.random.random() < 0.5 else shape
        self.inputs.append(
            f"{'bool' if boolean else self.type}{list(dims) if dims else ''} {name}".replace("'", "")
        )
        self.known[name] = self.feeds[name] = array
        return name

    def constant(self, array, kind):
        name = f"k{len(self.constants)}"
        self.constants.append(
            f"{kind}{list(array.shape) if array.ndim else ''} {name} = {print_elements(array)}"
        )
        self.known[name] = array
        return name

    def operand(self, word):
        shape = tuple(SIZES.get(dim, dim) for dim in self.random.choice([*SHAPES, (), (), (3,), (4,)]))
        if word.startswith("["):
            return self.constant(np.array(word[1:-1].split(";"), np.int64), "int64")
        if word == "w":
            pool = ORDINARY + self.random.sample(SPECIAL, self.random.choice([0, 0, 1, 1, 2]))
            return self.constant(self.elements(shape, pool).astype(self.dtype), self.type)
        names = [
            name for name, array in self.known.items() if array.dtype == (bool if word == "c" else self.dtype)
        ]
        if not word or (names and self.random.random() < 0.8):
            return word and self.random.choice(names[-3:])
        if word == "c" and self.random.random() < 0.6:
            return self.constant(self.elements(shape, [0, 1]).astype(bool), "bool")
        return self.new_input(word == "c")

    def step(self):
        head, _, rest = self.random.choice(TEMPLATES)[:-1].partition("(")
        while (joined := _join_lists(rest)) != rest:
            rest = joined
        name = f"v{len(self.nodes)}"
        for _ in range(4):
            line = f"{name} = {head}({', '.join(self.operand(word.strip()) for word in rest.split(','))})"
            (node,) = ONNX_TEXT.parse(f"g () => () {{ {line} }}").models[0].graph.nodes
            operands = [self.known.get(source) for source in node.inputs]
            try:
                result = evaluate(node, {"": OPSET}, operands)[0] if _is_valid(node.op, operands) else None
            except KernelError:
                continue
            if result is not None and 0 < result.size < 500:
                self.known[name] = self.values[name] = result
                self.nodes.append(line)
                return


def _join_lists(text):
    """Turns one comma inside brackets into a semicolon."""
    depth = 0
    for at, character in enumerate(text):
        depth += (character == "[") - (character == "]")
        if depth and character == ",":
            return text[:at] + ";" + text[at + 1 :]
    return text


def _is_valid(op, operands):
    """The kernels are more lenient than ONNX in a few places."""
    x, *rest = operands
    if op in ("BatchNormalization", "InstanceNormalization"):
        return x.ndim > 2 and all(other.shape == x.shape[1:2] for other in rest)
    if op in ("LayerNormalization", "PRelu"):
        return x.ndim > 0 and all(other.shape == x.shape[-1:] for other in rest)
    if op == "Gemm":
        return x.ndim == rest[0].ndim == 2 and all(other.ndim == 0 for other in rest[1:])
    return x.ndim > 2 if "Pool" in op or "Conv" in op else True


def draw(seed):
    builder = _Builder(seed)
    with np.errstate(all="ignore"):
        for _ in range(builder.random.randint(2, 14)):
            builder.step()
    head = f'<ir_version: 10, opset_import: ["" : {OPSET}]>\ng ({", ".join(builder.inputs)})'
    lines = [
        *builder.comments,
        f"{head} => ({', '.join(builder.values)})",
        "<",
        ",\n".join(builder.constants),
        "> {",
    ]
    return Drawn("\n".join([*lines, *builder.nodes, "}"]), builder.feeds, builder.values)
