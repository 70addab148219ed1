"""Reverse-mode slopes over the steps of a run. They only propose moves, so a rough one is good enough."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nanlint_server.engines.base import Step, converted, is_float
from nanlint_server.engines.interpreter import computed
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Node
from nanlint_server.ops import families
from nanlint_server.ops.kernels import KernelError, evaluate
from nanlint_server.ops.kernels.call import Call, version_in

# Given a step, its operands in float64, a slot and the slope at the result: the slope at that operand.
Rule = Callable[[Step, list[Any], int, Array], Any]

# Up to this size, an op without a rule has each element of its operand nudged in turn.
_NUDGED_ELEMENTS = 64


def slopes(
    tape: Sequence[Step],
    handles: Iterable[tuple[Array, int, float]],
    inputs: Sequence[Array],
    tick: Callable[[], None],
) -> list[Array]:
    """How the signed sum of the elements in `handles` changes with each input. Arrays link by identity."""
    varying = set(map(id, inputs))
    for step in tape:
        if step.node.op not in families.SIZE_ONLY and not varying.isdisjoint(map(id, step.operands)):
            varying.update(map(id, step.results))
    found: dict[int, Array] = {}
    for array, at, sign in handles:
        found.setdefault(id(array), np.zeros(array.shape)).flat[at] += sign
    # Holders and no-ops give back an array that an earlier step made.
    makers = {id(result): step for step in reversed(tape) for result in step.results}
    with np.errstate(all="ignore"):
        for step in reversed(tape):
            for position, result in enumerate(step.results):
                key = id(result)
                if key in found and makers[key] is step and all(result is not x for x in inputs):
                    _pull_back(step, position, found.pop(key), varying, found)
                    tick()
    return [found.get(id(array), np.zeros(array.shape)) for array in inputs]


def _pull_back(step: Step, position: int, slope: Array, varying: set[int], found: dict[int, Array]) -> None:
    moved = families.moved_operands(step.node)
    for slot, operand in enumerate(step.operands):
        if id(operand) not in varying or not isinstance(operand, np.ndarray) or operand.dtype.kind in "Oc":
            continue
        try:
            if moved is not None:
                part = _moved(step, moved, slot, position, slope) if slot in moved else None
            elif position == 0:
                wide = [converted(x, dtypes.DOUBLE) if is_float(x) else x for x in step.operands]
                part = _RULES.get(step.node.op, _nudged)(step, wide, slot, slope)
            else:
                part = None
            if part is not None:
                part = _summed_to(
                    np.nan_to_num(np.asarray(part, np.float64), posinf=0, neginf=0), operand.shape
                )
                found[id(operand)] = found.get(id(operand), 0) + part
        except (KernelError, ValueError, IndexError):
            continue  # a rare form of the op: the search goes on by random moves


def _summed_to(slope: Array, shape: tuple[int, ...]) -> Array:
    slope = np.broadcast_to(slope, np.broadcast_shapes(slope.shape, shape))
    extra = slope.ndim - len(shape)
    axes = (*range(extra), *(extra + axis for axis, size in enumerate(shape) if size == 1))
    return np.asarray(slope.sum(axes)).reshape(shape)


def _again(step: Step, operands: list[Any], slot: int, value: Array) -> Any:
    return computed(step.node, step.frame.opsets, [*operands[:slot], value, *operands[slot + 1 :]])[0]


def _moved(step: Step, moved: list[int], slot: int, position: int, slope: Array) -> Any:
    """Sends the elements' numbers through the op, to see where each lands."""
    x = step.operands[slot]
    operands = [np.zeros(o.shape, np.int64) if i in moved else o for i, o in enumerate(step.operands)]
    operands[slot] = np.arange(1, x.size + 1).reshape(x.shape)
    landed = evaluate(step.node, step.frame.opsets, operands)[position]
    return np.bincount(landed.reshape(-1), slope.reshape(-1), x.size + 1)[1:].reshape(x.shape)


def _nudge(x: Any) -> Any:
    return np.where(x == 0, 1e-9, abs(x) * 1e-5)


def _elementwise(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    x = operands[slot]
    if x.dtype != np.float64:
        return None
    by = _nudge(x)
    return slope * (_again(step, operands, slot, x + by) - _again(step, operands, slot, x - by)) / (2 * by)


def _nudged(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    x = operands[slot]
    if x.dtype != np.float64 or x.size > _NUDGED_ELEMENTS or not is_float(step.results[0]):
        return None
    base, found = _again(step, operands, slot, x), np.zeros(x.shape)
    for at in range(x.size):
        moved, by = x.copy(), max(abs(x.flat[at]), 1e-3) * 1e-5
        moved.flat[at] += by
        found.flat[at] = np.nansum(slope * (_again(step, operands, slot, moved) - base)) / by
    return found


def _product(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    attributes = step.node.attributes.values
    if slot == 2:
        return slope * attributes.get("beta", 1.0)
    turned = attributes.get("transA"), attributes.get("transB")
    a, b = (x.mT if turn else x for x, turn in zip(operands, turned, strict=False))
    if b.ndim == 1:
        b, slope = b[:, None], slope[..., None]
    if a.ndim == 1:
        a, slope = a[None], slope[..., None, :]
    part = _summed_to(a.mT @ slope, b.shape) if slot else _summed_to(slope @ b.mT, a.shape)
    return (part.mT if turned[slot] else part).reshape(operands[slot].shape) * attributes.get("alpha", 1.0)


def _conv(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    if slot:
        return _nudged(step, operands, slot, slope)
    x, weight = operands[:2]
    attributes, rank = step.node.attributes.values, x.ndim - 2
    kept = {name: attributes[name] for name in ("strides", "dilations", "group") if name in attributes}
    same = attributes.get("auto_pad", "").startswith("SAME")
    pads = attributes.get("pads") or [(taps - 1) // 2 * same for taps in weight.shape[2:]] * 2
    if step.node.op == "ConvTranspose":
        return evaluate(
            Node("Conv", ("", ""), ("x",), Attributes.of(**kept, pads=pads)), {}, [slope, weight]
        )[0]
    own = Attributes.of(
        **kept, pads=[*pads[:rank], *[0] * rank], output_padding=kept.get("strides", [0] * rank)
    )
    (spread,) = evaluate(Node("ConvTranspose", ("", ""), ("x",), own), {}, [slope, weight])
    return spread[tuple(map(slice, x.shape))]


def _pool(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    """Each element takes the slope of the window that lies over it."""
    for axis, size in enumerate(operands[0].shape):
        slope = slope.take(np.arange(size) * slope.shape[axis] // size, axis)
    return slope


_WITHIN: dict[str, Callable[[Array, Array], Any]] = {
    "ReduceSum": lambda x, y: 1,
    "ReduceMean": lambda x, y: y.size / x.size,
    "ReduceMax": lambda x, y: x == y,
    "ReduceMin": lambda x, y: x == y,
    "ReduceProd": lambda x, y: y / x,
    "ReduceL1": lambda x, y: np.sign(x),
    "ReduceL2": lambda x, y: x / y,
    "ReduceSumSquare": lambda x, y: 2 * x,
    "ReduceLogSum": lambda x, y: np.exp(-y),
    "ReduceLogSumExp": lambda x, y: np.exp(x - y),
}


def _reduction(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    x = operands[0]
    call = Call(step.node, version_in(step.frame.opsets))
    listed = call.ints("axes", (*operands, None)[1]) or (
        () if call.get("noop_with_empty_axes") else range(x.ndim)
    )
    axes = {axis % x.ndim for axis in listed}
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    result = converted(step.results[0], dtypes.DOUBLE).reshape(kept)
    return None if slot else slope.reshape(kept) * _WITHIN[step.node.op](x, result)


def _softmax(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    axis = step.node.attributes.values.get("axis", -1)
    result = _again(step, operands, 0, operands[0])
    if step.node.op == "LogSoftmax":
        return slope - np.exp(result) * slope.sum(axis, keepdims=True)
    return result * (slope - (slope * result).sum(axis, keepdims=True))


def _last_axes_norm(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    if slot:
        return _elementwise(step, operands, slot, slope)
    x, attributes = operands[0], step.node.attributes.values
    axes = tuple(range(attributes.get("axis", -1) % x.ndim, x.ndim))
    slope = slope * operands[1]
    if step.node.op == "LayerNormalization":
        x, slope = x - x.mean(axes, keepdims=True), slope - slope.mean(axes, keepdims=True)
    power = (x * x).mean(axes, keepdims=True) + attributes.get("epsilon", 1e-5)
    return (slope - x * (slope * x).mean(axes, keepdims=True) / power) / np.sqrt(power)


def _channel_norm(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    x, scale = operands[:2]
    if slot or x.size <= _NUDGED_ELEMENTS:
        return _nudged(step, operands, slot, slope)
    return slope * scale.reshape(-1, *[1] * (x.ndim - 2))


def _through(step: Step, operands: list[Any], slot: int, slope: Array) -> Any:
    return -slope if step.node.op == "Neg" or (step.node.op == "Sub" and slot) else slope


_RULES: dict[str, Rule] = {
    **dict.fromkeys((families.FLOAT_UNARY | families.ARITHMETIC | {"Clip"}), _elementwise),
    # A step has no slope, but its trend is the way to go.
    **dict.fromkeys(("Add", "Sub", "Sum", "Neg", "Cast", "Floor", "Ceil", "Round"), _through),
    "CastLike": lambda step, x, slot, slope: None if slot else slope,
    "Mul": lambda step, x, slot, slope: slope * x[1 - slot],
    "Div": lambda step, x, slot, slope: -slope * x[0] / x[1] / x[1] if slot else slope / x[1],
    "Where": lambda step, x, slot, slope: slope * (x[0] == (slot == 1)) if slot else None,
    **dict.fromkeys(("MatMul", "Gemm"), _product),
    **dict.fromkeys(("Conv", "ConvTranspose"), _conv),
    **dict.fromkeys(("MaxPool", "AveragePool", "Resize", *families.GLOBAL_POOLS), _pool),
    **dict.fromkeys(_WITHIN, _reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _last_axes_norm),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization", "GroupNormalization"), _channel_norm),
}
