"""Ops that work on each element alone."""

import math

from nanlint_server.formats.rlx.builder import WIDE, Builder
from nanlint_server.formats.rlx.dtypes import VARIANTS, Typed
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.ir import dtypes

ACTIVATIONS = {
    "Relu": "max(x, 0)", "Sigmoid": "1 / (1 + exp(-x))", "Tanh": "tanh(x)", "Exp": "exp(x)",
    "Log": "The natural logarithm of x", "Sqrt": "The square root of x", "Neg": "-x", "Abs": "|x|",
    "Sin": "sin(x)", "Cos": "cos(x)", "Tan": "tan(x)", "Atan": "atan(x)", "Floor": "x rounded down",
    "Ceil": "x rounded up", "Sign": "-1, 0 or 1, as x is negative, zero or positive", "Erf": "erf(x)",
    "Softplus": "log(1 + exp(x))", "Softsign": "x / (1 + |x|)", "Mish": "x · tanh(softplus(x))",
    "HardSwish": "x · HardSigmoid(x)", "Recip": "1 / x", "Rsqrt": "1 / sqrt(x)", "Gelu": "GELU, with erf",
    "GeluApprox": "GELU, with tanh", "Silu": "x · sigmoid(x)", "Elu": "x, or exp(x) - 1 where x is negative",
    "HardSigmoid": "x / 6 + 0.5, limited to [0, 1]", "LogSigmoid": "log(sigmoid(x)), without underflow",
    "Round": "The nearest integer, ties to even",
}  # fmt: skip
BINARIES = {
    "Add": "a + b", "Sub": "a - b", "Mul": "a · b", "Div": "a / b", "Pow": "a to the power b",
    "Max": "The larger of a and b", "Min": "The smaller of a and b",
    "Mod": "The remainder of a / b, with the sign of a", "Atan2": "The angle of the point (b, a)",
    "BitAnd": "a & b", "BitOr": "a | b", "BitXor": "a ^ b", "Shl": "a << b", "Shr": "a >> b",
}  # fmt: skip
COMPARISONS = {"Eq": "a == b", "Ne": "a != b", "Lt": "a < b", "Le": "a <= b", "Gt": "a > b", "Ge": "a >= b"}
FAMILIES = {"Activation": ACTIVATIONS, "Binary": BINARIES, "Compare": COMPARISONS}

# The variants that are one ONNX op of another name.
ONNX_NAMES = {
    "Recip": "Reciprocal", "BitAnd": "BitwiseAnd", "BitOr": "BitwiseOr", "BitXor": "BitwiseXor",
    "Eq": "Equal", "Lt": "Less", "Le": "LessOrEqual", "Gt": "Greater", "Ge": "GreaterOrEqual",
}  # fmt: skip
_NUMBERS = WIDE | {dtypes.INT8, dtypes.INT16, dtypes.UINT8, dtypes.UINT32}


def activate(b: Builder, variant: str, x: Typed) -> Typed:
    (value,) = b.unified([x]) if variant in ("Relu", "Neg", "Abs", "Sign") else b.floats(x)
    name = value.name
    match variant:
        case "Rsqrt":
            name = b.emit("Reciprocal", b.emit("Sqrt", name))
        case "GeluApprox":
            name = b.emit("Gelu", name, approximate="tanh")
        case "Silu":
            name = b.emit("Mul", name, b.emit("Sigmoid", name))
        case "HardSigmoid":
            name = b.emit("HardSigmoid", name, alpha=1 / 6)
        case "LogSigmoid":
            name = b.emit("Neg", b.emit("Softplus", b.emit("Neg", name)))
        case _:
            name = b.emit(ONNX_NAMES.get(variant, variant), name)
    return b.cast(value._replace(name=name), x.dtype)


@op("Activation", "x", "A function of each element", '"Relu"')
def _activation(b: Builder, x: Typed) -> Typed:
    return activate(b, b.fields.variant(ACTIVATIONS), x)


@op("Binary", "a b", "An op on each pair of elements, which broadcast", '"Add"')
def _binary(b: Builder, left: Typed, right: Typed) -> Typed:
    return combine(b, b.fields.variant(BINARIES), left, right)


def combine(b: Builder, variant: str, left: Typed, right: Typed) -> Typed:
    dims = b.broadcast(left.dims, right.dims)
    if variant == "Atan2":
        x, y = b.floats(left, right)
        name = _atan2(b, x.name, y.name, x.dtype)
    elif variant in ("Shl", "Shr"):
        x = _shifted(b, b.cast(left, dtypes.INT64), b.cast(right, dtypes.UINT64), variant == "Shl")
        name = x.name
    elif variant.startswith("Bit"):
        same = left.dtype == right.dtype and left.dtype in _NUMBERS - dtypes.ARITHMETIC_FLOATS
        x, y = (b.cast(value, left.dtype if same else dtypes.INT64) for value in (left, right))
        name = b.emit_broadcasting(ONNX_NAMES[variant], x.name, y.name)
    else:
        x, y = b.unified([left, right], WIDE if variant == "Pow" else _NUMBERS)
        name = b.emit_broadcasting(variant, x.name, y.name, **({"fmod": 1} if variant == "Mod" else {}))
    return b.cast(Typed(name, x.dtype, dims), left.dtype)


def _shifted(b: Builder, x: Typed, count: Typed, leftwards: bool) -> Typed:
    """ONNX shifts only unsigned integers. A negative one goes right with its bits flipped."""

    def shift(name: str, direction: str) -> str:
        unsigned = b.emit("Cast", name, to=dtypes.UINT64)
        moved = b.emit_broadcasting("BitShift", unsigned, count.name, direction=direction)
        return b.emit("Cast", moved, to=dtypes.INT64)

    if leftwards:
        return x._replace(name=shift(x.name, "LEFT"))
    flip = b.emit("Where", b.emit("Less", x.name, b.constant(0)), b.constant(-1), b.constant(0))
    return x._replace(name=b.emit("BitwiseXor", shift(b.emit("BitwiseXor", x.name, flip), "RIGHT"), flip))


def _atan2(b: Builder, y: str, x: str, dtype: int) -> str:
    """Divides the smaller size by the larger, so that no step overflows or divides by zero."""
    zero, one = b.constant(0, dtype), b.constant(1, dtype)
    high = b.emit("Max", b.emit_broadcasting("Max", y, x), b.emit("Neg", b.emit("Min", y, x)))
    rise, run = b.emit("Abs", y), b.emit("Abs", x)
    divisor = b.emit("Where", b.emit("Equal", high, zero), one, high)
    angle = b.emit("Atan", b.emit("Div", b.emit("Min", rise, run), divisor))
    for test, mirror in (
        (b.emit("Greater", rise, run), b.constant(math.pi / 2, dtype)),
        (b.emit("Less", x, zero), b.constant(math.pi, dtype)),
        (b.emit("Less", y, zero), zero),
    ):
        angle = b.emit("Where", test, b.emit("Sub", mirror, angle), angle)
    return angle


@op("Compare", "a b", "Compares each pair of elements, which broadcast", '"Lt"')
def _compare(b: Builder, left: Typed, right: Typed) -> Typed:
    return compare(b, b.fields.variant(COMPARISONS), left, right)


def compare(b: Builder, variant: str, left: Typed, right: Typed) -> Typed:
    dims = b.broadcast(left.dims, right.dims)
    x, y = b.unified([left, right], _NUMBERS)
    name = b.emit_broadcasting(ONNX_NAMES.get(variant, "Equal"), x.name, y.name)
    return Typed(b.emit("Not", name) if variant == "Ne" else name, dtypes.BOOL, dims)


@op("Where", "cond a b", "a where cond is not zero, else b; all three broadcast")
def select(b: Builder, condition: Typed, left: Typed, right: Typed) -> Typed:
    dims = b.broadcast(condition.dims, left.dims, right.dims)
    x, y = (left, right) if left.dtype == right.dtype else b.unified([left, right])
    name = b.emit_broadcasting("Where", b.cast(condition, dtypes.BOOL).name, x.name, y.name)
    return b.cast(Typed(name, x.dtype, dims), left.dtype)


@op("Fma", "a b c", "a · b + c, rounded once")
def _fma(b: Builder, *operands: Typed) -> Typed:
    dims = b.broadcast(*(operand.dims for operand in operands))
    # In a wider type the product is exact, and cannot overflow where the sum does not.
    is_float = any(operand.dtype in dtypes.FLOATS for operand in operands)
    x, y, z = (b.cast(operand, dtypes.DOUBLE if is_float else dtypes.INT64) for operand in operands)
    name = b.emit("Add", b.emit("Mul", x.name, y.name), z.name)
    return b.cast(Typed(name, x.dtype, dims), operands[0].dtype)


@op("Cast", "x", "x in another dtype", '{"to":"F16"}')
def _cast(b: Builder, x: Typed) -> Typed:
    return b.cast(x, VARIANTS[b.fields.choice("to", VARIANTS)])


@op("Clamp", "x", "x limited to a range; a bound may be infinite", '{"min":0.0,"max":6.0}')
def _clamp(b: Builder, x: Typed) -> Typed:
    (value,) = b.unified([x], _NUMBERS)
    largest = dtypes.FLOATS.get(dtypes.FLOAT if value.dtype == dtypes.DOUBLE else value.dtype)
    least, most = (-largest.largest, largest.largest) if largest else dtypes.INTEGERS[value.dtype]
    low, high = b.fields.number("min"), b.fields.number("max")
    # A bound that no finite value of the type passes would only be an infinity for rules to report.
    open_low, open_high = (low <= least, high >= most) if not largest else (low < least, high > most)
    bounds = [
        "" if is_open else b.written_number(bound, value.dtype, b.fields.span(name))
        for name, bound, is_open in (("min", low, open_low), ("max", high, open_high))
    ]
    while bounds and not bounds[-1]:
        bounds.pop()
    return b.cast(value._replace(name=b.emit("Clip", value.name, *bounds)), x.dtype)


@op("StopGradient", "x", "x, with no gradient")
def _stop_gradient(b: Builder, x: Typed) -> Typed:
    return x
