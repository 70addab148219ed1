"""Shapes of ops that work on one element at a time, or keep their first operand's shape."""

from nanlint_server.ir import dims, dtypes
from nanlint_server.ops.facts import ABSENT
from nanlint_server.ops.families import ELEMENTWISE_BROADCAST, UNARY
from nanlint_server.ops.shapes.registry import Draft, differ, joint_shape, set_dtype, shape_rule, stretches_to
from nanlint_server.ops.step import Refusal, Refused
from nanlint_server.ops.use import Use


@shape_rule(*UNARY, "CastLike", "LRN", "MeanVarianceNormalization")
def same(use: Use) -> Draft:
    return use[0].shape


@shape_rule("Dropout")
def dropout(use: Use) -> list[Draft]:
    return [use[0].shape] * 2


@shape_rule("Cast")
def cast(use: Use) -> Draft:
    set_dtype(use, "to", dtypes.UNDEFINED)
    return use[0].shape


@shape_rule("Clip")
def clip(use: Use) -> Draft:
    for index in (1, 2):
        if any(differ(size, 1) for size in use[index].shape or ()):
            raise use.mismatch(f"a bound of `Clip` is one number, not {use.shaped(index)}", index)
    return use[0].shape


@shape_rule("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def along_axis(use: Use) -> Draft:
    shape = use[0].shape
    if shape is not None and (use.version >= 11 or use.op == "LpNormalization"):
        use.axis(use.get("axis", 1 if use.version < 13 and use.op != "LpNormalization" else -1), len(shape))
    return shape


@shape_rule(*ELEMENTWISE_BROADCAST)
def broadcast(use: Use) -> Draft:
    if use.version < 7:
        return use[0].shape
    if use.op in ("Div", "Mod") and use[1].dtype in dtypes.INTEGERS:
        _refuse_zero_divisor(use)
    return _broadcast(use)


def _broadcast(use: Use) -> Draft:
    known = [(index, fact.shape) for index, fact in enumerate(use.operands) if fact.shape is not None]
    joint = joint_shape([shape for _, shape in known]) if known else None
    if known and joint is None:
        pairs = ((i, j) for j, b in known for i, a in known if i < j and joint_shape([a, b]) is None)
        raise _no_broadcast(use, *next(pairs, (known[0][0], known[-1][0])))
    return joint if len(known) == len(use.operands) else None


def _no_broadcast(use: Use, first: int, second: int) -> Refused:
    pairs = zip(reversed(use[first].shape or ()), reversed(use[second].shape or ()), strict=False)
    message = f"{use.shaped(first)} and {use.shaped(second)} do not broadcast"
    for axis, (a, b) in enumerate(pairs, 1):
        if dims.broadcast(a, b) is None:
            message += f": axis -{axis} has sizes {a} and {b}"
            break
    return use.mismatch(message, second, "shapes line up from the last axis; sizes must be equal, or 1")


def _refuse_zero_divisor(use: Use) -> None:
    divisor = use[1].elements
    if divisor is not None and not divisor.all() and 0 not in (use[0].shape or ()):
        raise Refused(Refusal("bad-operands", f"the integer divisor {use.name(1)} holds 0", 1))


@shape_rule("PRelu")
def prelu(use: Use) -> Draft:
    data, slope = use[0].shape, use[1].shape
    if use.version >= 7 and data is not None and slope is not None:
        return joint_shape([data, slope]) if stretches_to(slope, data) else _broadcast(use)
    return data


@shape_rule("QuantizeLinear")
def quantize(use: Use) -> Draft:
    set_dtype(use, "output_dtype", dtypes.UINT8 if use[2] is ABSENT else use[2].dtype)
    return use[0].shape


@shape_rule("DequantizeLinear")
def dequantize(use: Use) -> Draft:
    set_dtype(use, "output_dtype", use[1].dtype)
    return use[0].shape


@shape_rule("DynamicQuantizeLinear")
def dynamic_quantize(use: Use) -> list[Draft]:
    return [use[0].shape, (), ()]
