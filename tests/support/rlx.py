"""Builds small RLX graphs, and holds one healthy statement of each op."""

import math

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from nanlint_server.formats.files import sniff
from nanlint_server.formats.rlx.dtypes import type_text
from nanlint_server.ir import dtypes
from support.command import nanlint
from support.files import CASES
from support.rlx_kernels import quantizer, region, run_dequantize, run_quantize, run_region, run_rope


def graph(*lines):
    return "graph @g {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def declared(array):
    return type_text(dtypes.from_numpy(array.dtype), array.shape)


def constant(number, *values, dtype="f4"):
    array = np.array(values, dtype)
    return f'%{number} = {{"Constant":{{"data":{list(array.tobytes())}}}}} : {declared(array)}'


def one_op(payload, operand_types, result_type):
    """A graph whose inputs are the operands of one statement, which it returns."""
    inputs = [f'%{i} = {{"Input":{{"name":"in{i}"}}}} : {text}' for i, text in enumerate(operand_types)]
    operands = ", ".join(f"%{i}" for i in range(len(inputs)))
    return graph(*inputs, f"%9 = {payload}({operands}) : {result_type}", "return %9")


def normal(*shape):
    return np.random.default_rng([7, *shape]).normal(size=shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, gamma, beta):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.01) * gamma + beta


def rms_norm(x, gamma, beta):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.01) * gamma + beta


def group_norm(x, gamma, beta):
    """Two groups."""
    unit = layer_norm(x.reshape(len(x), 2, -1), 1, 0).reshape(*x.shape[:2], -1)
    return (unit * gamma[:, None] + beta[:, None]).reshape(x.shape)


def batch_norm(x, gamma, beta, mean, variance):
    return (x - mean) / np.sqrt(variance + 0.01) * gamma + beta


def windows(x, fill, span):
    """[N, C, H, W, span, span], after a padding of [1, 0] and with a stride of [2, 1]."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=fill)
    return sliding_window_view(padded, (span, span), (2, 3))[:, :, ::2]


def conv(x, w):
    """Two groups, and a dilation of 2."""
    pairs = zip(np.split(windows(x, 0, 3)[..., ::2, ::2], 2, 1), np.split(w, 2), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)


def attention(q, k, v, adjust=lambda scores: scores, scale=0.5):
    """Of [B, H, S, D] operands."""
    return softmax(adjust(q @ k.swapaxes(-1, -2) * scale)) @ v


def packed_attention(q, k, v, adjust):
    heads = (x.reshape(*x.shape[:2], 2, -1).swapaxes(1, 2) for x in (q, k, v))
    return attention(*heads, adjust).swapaxes(1, 2).reshape(*q.shape[:2], -1)


def _attention(mask, extra=""):
    return f'{{"Attention":{{"num_heads":2,"head_dim":4,"mask_kind":{mask}{extra}}}}}'


X, Y, ROW = normal(3, 4), normal(3, 4)[::-1] * 2, normal(4)
CUBE, IMAGE, FILTERS = normal(2, 3, 4), normal(1, 4, 5, 5), normal(6, 2, 2, 2)
POSITIVE = np.abs(X) + 0.1
WHOLE, SHIFTS = np.array([12, -7, 255, 0], np.int32), np.array([2, 1, 0, 3], np.int32)
CORNERS = np.array([[0, 0, 0, 1, -1, 3e38, 1e-30], [0, 1, -1, 0, 0, 3e38, -1e30]], np.float32)
QKV = normal(2, 3, 8), normal(2, 5, 8), normal(2, 5, 8)[::-1]
AGE = np.arange(2, 5)[:, None] - np.arange(5)
_CONV = '"kernel_size":[2,2],"stride":[2,1],"padding":[1,0],"dilation":[2,2],"groups":2'
_POOL = '"kernel_size":[2,2],"stride":[2,1],"padding":[1,0]'
ANGLES, CODES = (np.cos(normal(5, 2)), np.sin(normal(5, 2))), (X * 40).astype("i1")
_CHAIN = "Mul i0 i1; Lt s0 i2; Tanh s0; Where s1 s2 i0; F32 s3", [0, 4, 1], 0b100
_GRID = [0.5, 0.1, 0.02], [0, -3, 7], 0
_erf = np.vectorize(math.erf)

_ACTIVATIONS = {
    "Relu": lambda x: np.maximum(x, 0), "Sigmoid": sigmoid, "Tanh": np.tanh, "Exp": np.exp,
    "Neg": np.negative,
    "Abs": np.abs, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Atan": np.arctan, "Floor": np.floor,
    "Ceil": np.ceil, "Sign": np.sign, "Erf": _erf, "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)), "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1), "Recip": np.reciprocal,
    "Gelu": lambda x: x / 2 * (1 + _erf(x / 2**0.5)),
    "GeluApprox": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "Silu": lambda x: x * sigmoid(x), "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "HardSigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1), "LogSigmoid": lambda x: -np.logaddexp(-x, 0),
    "Round": np.round,
}  # fmt: skip
_OF_POSITIVES = {"Log": np.log, "Sqrt": np.sqrt, "Rsqrt": lambda x: x**-0.5}
_BINARIES = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Max": np.maximum,
    "Min": np.minimum, "Mod": np.fmod, "Atan2": np.arctan2,
}  # fmt: skip
_BITWISE = {
    "BitAnd": np.bitwise_and, "BitOr": np.bitwise_or, "BitXor": np.bitwise_xor, "Shl": np.left_shift,
    "Shr": np.right_shift,
}  # fmt: skip
_COMPARISONS = {
    "Eq": np.equal, "Ne": np.not_equal, "Lt": np.less, "Le": np.less_equal, "Gt": np.greater,
    "Ge": np.greater_equal,
}  # fmt: skip
_REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min, "Prod": np.prod}
_PADS = {'"Reflect"': "reflect", '"Replicate"': "edge", '"Circular"': "wrap"}

# A payload, its operands, and what the format's description says that it computes, in NumPy.
STATEMENTS = [
    *((f'{{"Activation":"{name}"}}', [Y], f(Y)) for name, f in _ACTIVATIONS.items()),
    *((f"Activation({name})", [POSITIVE], f(POSITIVE)) for name, f in _OF_POSITIVES.items()),
    *((f'{{"Binary":"{name}"}}', [X, ROW], f(X, ROW)) for name, f in _BINARIES.items()),
    *((f"Binary({name})", [WHOLE, SHIFTS], f(WHOLE, SHIFTS)) for name, f in _BITWISE.items()),
    *(
        (f"Binary({name})", [WHOLE.astype("f4"), SHIFTS.astype("f4")], f(WHOLE, SHIFTS).astype("f4"))
        for name, f in _BITWISE.items()
    ),
    *((f"Compare({name})", [X, X[1]], f(X, X[1])) for name, f in _COMPARISONS.items()),
    *(
        (f"Reduce{{op: {name}, axes: [2, 0], keep_dim: false}}", [CUBE], f(CUBE, (0, 2)))
        for name, f in _REDUCTIONS.items()
    ),
    *(
        (f'{{"Pad":{{"pads":[[0,1],[2,0]],"mode":{mode}}}}}', [X], np.pad(X, [(0, 1), (2, 0)], name))
        for mode, name in _PADS.items()
    ),
    ("Pad{pads: [[1, 0]], mode: Constant(2.5)}", [ROW], np.pad(ROW, (1, 0), constant_values=2.5)),
    ("Binary(Pow)", [POSITIVE, Y], POSITIVE**Y),
    ("Binary(Atan2)", [*CORNERS], np.arctan2(*CORNERS)),
    ("Binary(Mul)", [ROW, WHOLE], ROW * WHOLE),
    ("Binary(Add)", [WHOLE > 0, WHOLE < 0], WHOLE != 0),
    ("Activation(Abs)", [WHOLE.astype("i1")], abs(WHOLE.astype("i1"))),
    ("Where", [X > 0, Y, ROW], np.where(X > 0, Y, ROW)),
    ('"Where"', [X.round(), Y, ROW], np.where(X.round(), Y, ROW)),
    ("Fma", [X, Y, ROW], X * Y + ROW),
    ("Fma", [np.float16([300]), np.float16([300]), np.float16([-60000])], np.float16([30000])),
    ('{"Cast":{"to":"F16"}}', [X], X.astype("f2")),
    ('{"Cast":{"to":"F32"}}', [X], X),
    ('{"Clamp":{"min":-0.5,"max":1}}', [X], X.clip(-0.5, 1)),
    ("Clamp{min: -inf, max: 0.25}", [X], X.clip(None, 0.25)),
    ("Clamp{min: 0, max: 1e30}", [X.astype("f2")], X.astype("f2").clip(0)),
    ("Clamp{min: 0.0, max: inf,}", [WHOLE], WHOLE.clip(0)),
    ("StopGradient", [X], X),
    ("MatMul", [CUBE, X.T], CUBE @ X.T),
    ("MatMul", [np.int8([[100, 100]]), np.int8([[3], [4]])], np.int32([[700]])),
    ('{"Reduce":{"op":"Sum","axes":[1],"keep_dim":true}}', [X], X.sum(1, keepdims=True)),
    ('{"Reduce":{"op":"Sum","axes":[],"keep_dim":false}}', [X], X),
    ('{"Reduce":{"op":"Sum","axes":[0,1],"keep_dim":false}}', [X], X.sum().reshape(1)),
    ('{"Softmax":{"axis":-2}}', [CUBE], softmax(CUBE, 1)),
    ('{"Cumsum":{"axis":-1,"exclusive":true}}', [X], X.cumsum(-1) - X),
    ('{"ArgMax":{"axis":1,"keep_dim":false}}', [X], X.argmax(1).astype("f4")),
    ('{"ArgMin":{"axis":0,"keep_dim":true}}', [X], X.argmin(0, keepdims=True).astype("f4")),
    ('{"LayerNorm":{"axis":-1,"eps":1e-2}}', [CUBE, ROW, X[0]], layer_norm(CUBE, ROW, X[0])),
    ('{"RmsNorm":{"axis":1,"eps":1e-2}}', [CUBE, ROW, X[:1]], rms_norm(CUBE, ROW, X[0])),
    ('{"Reshape":{"new_shape":[-1,2]}}', [X], X.reshape(6, 2)),
    ('{"Reshape":{"new_shape":[3,0]}}', [normal(0, 4)], normal(3, 0)),
    ('{"Transpose":{"perm":[2,0,1]}}', [CUBE], CUBE.transpose(2, 0, 1)),
    ('{"Expand":{"target_shape":[2,1,4]}}', [X[:, :1]], np.broadcast_to(X[:, :1], (2, 3, 4))),
    ('{"Concat":{"axis":1}}', [X, Y, X[:, :1]], np.hstack([X, Y, X[:, :1]])),
    ('{"Narrow":{"axis":1,"start":1,"len":3}}', [X], X[:, 1:4]),
    ('{"Slice":{"axis":2,"start":4,"len":3,"step":-2}}', [IMAGE], IMAGE[:, :, 4::-2]),
    ('{"Slice":{"axis":0,"start":3,"len":2,"step":-1}}', [ROW], ROW[3:1:-1]),
    ('{"Gather":{"axis":1}}', [X, np.float32([[3, 0]])], X[:, [[3, 0]]]),
    ('{"Tile":{"reps":[1,2]}}', [X], np.tile(X, (1, 2))),
    ('{"Trilu":{"upper":false,"diagonal":-1}}', [X], np.tril(X, -1)),
    (f'{{"Conv":{{{_CONV}}}}}', [IMAGE, FILTERS], conv(IMAGE, FILTERS)),
    (f'{{"Pool":{{"kind":"Max",{_POOL}}}}}', [IMAGE], windows(IMAGE, -np.inf, 2).max((4, 5))),
    (f'{{"Pool":{{"kind":"Mean",{_POOL}}}}}', [IMAGE], windows(IMAGE, 0, 2).mean((4, 5))),
    ('{"FusedMatMulBiasAct":{"activation":"Tanh"}}', [X.T, Y, ROW], np.tanh(X.T @ Y + ROW)),
    ("FusedMatMulBiasAct{activation: none}", [X.T, Y, ROW], X.T @ Y + ROW),
    ("FusedMatMulResidual", [X.T, Y, normal(4, 4)], X.T @ Y + normal(4, 4)),
    (
        f'{{"FusedConvBiasAct":{{{_CONV},"activation":"Relu","has_residual":true}}}}',
        [IMAGE, FILTERS, normal(6), normal(1, 6, 3, 3)],
        np.maximum(conv(IMAGE, FILTERS) + normal(6)[:, None, None] + normal(1, 6, 3, 3), 0),
    ),
    ("FusedResidualLN{has_bias: true, eps: 0.01}", [X, Y, ROW, X[0], X[1]], layer_norm(X + Y + ROW, *X[:2])),
    (
        "FusedResidualRmsNorm{has_bias: false, eps: 0.01}",
        [CUBE, CUBE[::-1], X[0], X[1]],
        rms_norm(CUBE + CUBE[::-1], *X[:2]),
    ),
    ("RmsNorm{axis: -1, eps: 0.01}", [CUBE, ROW, X[0]], rms_norm(CUBE, ROW, X[0]).reshape(6, 4)),
    ("GroupNorm{num_groups: 2, eps: 0.01}", [IMAGE, ROW, X[0]], group_norm(IMAGE, ROW, X[0])),
    (
        '{"GroupNorm":{"num_groups":2,"eps":0.01}}',
        [normal(3, 4, 5), ROW.reshape(1, 4, 1), X[0]],
        group_norm(normal(3, 4, 5), ROW, X[0]),
    ),
    *(
        ("BatchNormInference{eps: 0.01}", [x, *X, POSITIVE[0]], batch_norm(x, *X, POSITIVE[0]))
        for x in (ROW, Y, normal(2, 4, 4))
    ),
    ('{"FusedSwiGLU":{"cast_to":null,"gate_first":false}}', [X], X[:, :2] * X[:, 2:] * sigmoid(X[:, 2:])),
    (
        "FusedSwiGLU{cast_to: F16, gate_first: true}",
        [X],
        (X[:, 2:] * X[:, :2] * sigmoid(X[:, :2])).astype("f2"),
    ),
    (region(*_CHAIN), [X, ROW, X[0, :1]], run_region([X, ROW, X[0, :1]], X.shape, *_CHAIN)),
    (region("Relu i0", [0], 0, 0), [IMAGE], run_region([IMAGE], (1, 4, 10, 10), "Relu i0", [0], 0, 0)),
    ('{"Rope":{"head_dim":4,"n_rot":4,"style":"NeoX"}}', [QKV[0], *ANGLES], run_rope(QKV[0], *ANGLES, 4, 4)),
    (quantizer("Quantize", *_GRID), [X], run_quantize(X, *_GRID)),
    (quantizer("Dequantize", *_GRID), [CODES], run_dequantize(CODES, *_GRID)),
    (_attention('"Causal"'), QKV, packed_attention(*QKV, lambda s: np.where(AGE >= 0, s, -np.inf))),
    (
        _attention('{"SlidingWindow":1}'),
        QKV,
        packed_attention(*QKV, lambda s: np.where((AGE >= 0) & (AGE <= 1), s, -np.inf)),
    ),
    (
        _attention('"Custom"'),
        [*QKV, normal(2, 5)],
        packed_attention(*QKV, lambda s: np.where(normal(2, 5)[:, None, None] >= 0.5, s, -1e9)),
    ),
    (
        _attention('"Bias"', ',"attn_logit_softcap":2.0'),
        [*QKV, normal(2, 2, 3, 5)],
        packed_attention(*QKV, lambda s: 2 * np.tanh(s / 2) + normal(2, 2, 3, 5)),
    ),
    (
        _attention('"None"', ',"v_head_dim":6,"score_scale":0.1'),
        [normal(1, 2, 3, 4), normal(1, 2, 5, 4), normal(1, 2, 5, 6)],
        attention(normal(1, 2, 3, 4), normal(1, 2, 5, 4), normal(1, 2, 5, 6), scale=0.1),
    ),
    (
        _attention('"None"'),
        [normal(1, 3, 2, 4)] * 3,
        attention(*[normal(1, 3, 2, 4).swapaxes(1, 2)] * 3).swapaxes(1, 2),
    ),
]
STATEMENTS = [
    (payload, list(operands), result.astype("f4") if result.dtype == np.float64 else result)
    for payload, operands, result in STATEMENTS
]


def through_convert(folder, text, *inputs):
    """The result of a graph from `one_op`, as onnxruntime gives it for what `nanlint convert` writes."""
    source = folder / f"m.{sniff(text).name}"
    source.write_text(text)
    (folder / "m.onnx").unlink(missing_ok=True)
    ran = nanlint("convert", source, folder / "m.onnx")
    assert ran.status == 0, ran.err
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    return session.run(None, {f"in{i}": np.array(x, order="C") for i, x in enumerate(inputs)})[0]


def graph_of(payload, operands, result):
    return one_op(payload, map(declared, operands), declared(result))


SEEDS = [path.read_text() for path in sorted(CASES.glob("*.rlx"))] + [graph_of(*s) for s in STATEMENTS]
PIECES = [
    *'{}[]()",:%?#\\-.019 \t\r\n', "\u2028", "😀", "\0", "//", "// EXPECT\n", "return ", "graph @",
    "inf", "nan", "null", "none", "true", "1e999", "9" * 18, "9" * 5000, "-1", "?0", "[]", "{}",
    "%0, ", "f16", "bool", "c64",
]  # fmt: skip


def mutated(text, rng):
    start = rng.randrange(len(text) + 1)
    other = rng.choice(SEEDS)
    at = rng.randrange(len(other))
    piece = rng.choice(["", rng.choice(PIECES), rng.choice(PIECES), other[at : at + rng.randrange(40)]])
    return text[:start] + piece + text[start + rng.choice([0, 1, 1, 3, 20]) :]
