"""Groups of ops that several parts of the analysis treat alike."""

from nanlint_server.ir.graph import Node


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


FLOAT_UNARY = _ops(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid "
    "HardSwish LeakyRelu Log Log1p Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh "
    "Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
UNARY = FLOAT_UNARY | _ops("Not BitwiseNot IsNaN IsInf")
ARITHMETIC = _ops("Add Sub Mul Div Pow Mod Max Min Sum Mean PRelu")
COMPARISONS = _ops("Equal Less LessOrEqual Greater GreaterOrEqual")
ELEMENTWISE_BROADCAST = (
    ARITHMETIC | COMPARISONS | _ops("And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift Where")
)
CASTS = _ops("Cast CastLike")
ELEMENTWISE = UNARY | ELEMENTWISE_BROADCAST | CASTS | {"Clip"}

REDUCTIONS = _ops(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum "
    "ReduceLogSumExp"
)
GLOBAL_POOLS = _ops("GlobalAveragePool GlobalMaxPool GlobalLpPool")
NORMS = _ops("LayerNormalization RMSNormalization InstanceNormalization GroupNormalization")
SIZE_ONLY = _ops("Shape Size")
RANDOM = _ops("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial")

# The elements stay as they are and in order.
RESHAPES = _ops("Identity Reshape Flatten Squeeze Unsqueeze")
# Every element of the data is in the result.
KEEPING_MOVES = RESHAPES | _ops("Transpose Expand Tile Concat DepthToSpace SpaceToDepth")
SCATTERS = _ops("Scatter ScatterElements ScatterND")
MOVES = KEEPING_MOVES | SCATTERS | _ops("Slice Split Gather GatherElements GatherND Compress Pad Trilu")


def moved_operands(node: Node) -> list[int] | None:
    """The operands whose elements an op only rearranges, or None if it does more than that."""
    if node.op not in MOVES or node.attributes.values.get("reduction", "none") != "none":
        return None
    if node.op == "Concat":
        return list(range(len(node.inputs)))
    has_second = (node.op == "Pad" or node.op in SCATTERS) and any(node.inputs[2:3])
    return [0, 2] if has_second else [0]


def adds_zeros(node: Node) -> bool:
    """Whether a move also writes an element that comes from no operand."""
    if node.op == "Pad":
        return node.attributes.values.get("mode", "constant") == "constant" and not any(node.inputs[2:3])
    return node.op == "Trilu"
