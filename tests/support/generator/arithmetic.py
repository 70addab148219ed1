"""Steps that compute: elementwise ops, reductions, products and normalisations."""

from support.generator.builder import FLOATS, need
from support.generator.operands import axis_of, cast, condition, live, partner, runtime, weights

_FUNCTIONS = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
    "Identity LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus "
    "Softsign Sqrt Tan Tanh ThresholdedRelu Dropout Neg Abs Relu Exp Identity"
)
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare Sum Max Mean"


def function(b):
    b.op(b.pick(*_FUNCTIONS.split()), live(b))


def activation(b):
    op = b.pick("LeakyRelu", "Elu", "HardSigmoid", "ThresholdedRelu", "Selu")
    b.op(op, live(b), alpha=b.pick(0.0, 0.5, -1.0, 2.0))


def binary(b):
    x = live(b)
    op = b.pick(*["Add", "Sub", "Mul"] * 4, "Div", "Div", "Pow", "Max", "Min", "Sum", "Mean", "PRelu", "Mod")
    operands = [x, partner(b, x)]
    if op in ("Max", "Min", "Sum", "Mean") and b.chance(0.3):
        operands.append(partner(b, x))
    b.random.shuffle(operands)
    need(op != "PRelu" or operands[0].shape == operands[1].shape or not operands[1].rank)
    need(b.opset > 7 or op not in ("Max", "Min", "Sum", "Mean") or len({y.shape for y in operands}) == 1)
    b.op(op, *operands, fmod=1 if op == "Mod" else None)


def select(b):
    x = live(b)
    test = condition(b, x)
    if b.chance(0.3):
        test = b.op("Not", test) if b.chance(0.4) else b.op(b.pick("And", "Or", "Xor"), test, condition(b, x))
    b.op("Where", test, *b.random.sample([x, partner(b, x)], 2))


def convert(b):
    x = live(b)
    other = cast(b, x, b.pick(*FLOATS, "float16", "bool", "int32"))
    if other.type not in FLOATS or b.chance(0.8):
        cast(b, other, x.type)


def reduce(b):
    x = live(b, 1)
    axes = b.pick([axis_of(b, x)], [axis_of(b, x)], [x.rank - 1], None, sorted({0, x.rank - 1}))
    b.op("Reduce" + b.pick(*_REDUCTIONS.split()), x, axes=axes, keepdims=b.pick(0, 1, 1))


def along_axis(b):
    x = live(b, 1)
    op = b.pick(
        "Softmax", "Softmax", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "ArgMax", "ArgMin"
    )
    b.op(op, x, axis=b.pick(axis_of(b, x), x.rank - 1))


def running_sum(b):
    x = live(b, 1)
    b.op("CumSum", x, axis=axis_of(b, x), exclusive=b.pick(0, 1), reverse=b.pick(0, 1))


def parameter(b, x, *shape):
    need(all(isinstance(size, int) for size in shape))
    return runtime(b, x.type, shape) if b.chance(0.3) else weights(b, shape, x.type)


def product(b):
    x = live(b, 1)
    width = b.pick(1, 2, 3, 3, 4, 4, 4, 0)
    if x.rank > 1 and b.chance(0.35):
        turned = b.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        b.op("MatMul", *b.random.sample([x, turned], 2))
    elif x.rank == 2 and b.chance(0.5):
        bias = [parameter(b, x, width)] if b.opset < 11 or b.chance(0.6) else []
        scales = {"alpha": b.pick(None, None, 0.0, -2.0), "beta": b.pick(None, None, 0.0, 0.5)}
        b.op("Gemm", x, parameter(b, x, width, x.shape[1]), *bias, transB=1, **scales)
    elif x.rank == 2 and b.chance(0.4):
        equation = b.pick("ij->ji", "ij->i", "ij->", *["ii->i", "ii->"] * (x.shape[0] == x.shape[1]))
        b.op("Einsum", x, equation=equation, gives=[None] * len(equation.partition(">")[2]))
    elif x.rank > 1 and b.chance(0.3):
        b.op("MatMul", parameter(b, x, width, x.shape[-2]), x)
    else:
        b.op("MatMul", x, parameter(b, x, x.shape[-1], width))


def layer_norm(b):
    x = live(b, 1)
    axis = b.pick(-1, -1, axis_of(b, x))
    op = b.pick("LayerNormalization", "LayerNormalization", "RMSNormalization")
    count = 1 if op == "RMSNormalization" else b.pick(1, 2)
    scales = [parameter(b, x, *x.shape[axis:]) for _ in range(count)]
    b.op(op, x, *scales, axis=axis, epsilon=b.pick(None, None, 0.0, 0.1), gives=x.shape)


def channel_norm(b):
    x = live(b, 3)
    channels, epsilon = x.shape[1], b.pick(None, None, 0.0, 0.1)
    op = b.pick("Batch", "Instance", "Group", "MeanVariance") + "Normalization"
    if op == "MeanVarianceNormalization":
        b.op(op, x, axes=b.pick([0, 2], [x.rank - 1], [1, 2]), gives=x.shape)
        return
    operands = [parameter(b, x, channels) for _ in range(3 if op == "BatchNormalization" else 2)]
    if op == "BatchNormalization":
        operands.append(weights(b, [channels], x.type, [1.0, 0.5, 2.0, 0.0, 4.0, 3.0, -1.0]))
    need(channels)
    groups = b.pick(1, channels, 2 - channels % 2) if op == "GroupNormalization" else None
    b.op(op, x, *operands, epsilon=epsilon, num_groups=groups, gives=x.shape)


def attention(b):
    x = live(b, 4)
    need(x.rank == 4)
    mask = None
    if b.chance(0.5):
        mask = weights(b, [x.shape[2]] * 2, x.type, [0.0, 0.0, float("-inf")])
        need(mask.shape == (x.shape[2],) * 2)
    other = b.op("Tanh", x)
    operands = b.random.choices([x, other], k=3)
    b.op("Attention", *operands, attn_mask=mask, is_causal=b.pick(0, 1), gives=x.shape)


def quantize(b):
    x = live(b)
    scale, zero = weights(b, (), x.type, [0.5, 0.125, 0.0, 2.0]), b.constant(b.pick(0, 128), "uint8")
    b.op("DequantizeLinear", b.op("QuantizeLinear", x, scale, zero), scale, zero)


STEPS = {
    function: 9,
    activation: 1,
    binary: 14,
    select: 4,
    convert: 2,
    reduce: 5,
    along_axis: 4,
    running_sum: 1,
    product: 5,
    layer_norm: 3,
    channel_norm: 3,
    attention: 4,
    quantize: 0.5,
}
