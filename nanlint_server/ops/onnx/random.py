"""Ops that draw at random."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, add, hull, multiply, point
from nanlint_server.facts.fact import ABSENT
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node
from nanlint_server.ops.common.bounds import zero_to_one
from nanlint_server.ops.common.flows import may_pass, per_taint, stops_here
from nanlint_server.ops.common.shapes import set_dtype, sizes_of
from nanlint_server.ops.common.zeros import keeps_zeros
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import KernelCall, KernelError, reserve, seed_of
from nanlint_server.ops.onnx.creation import result_type
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import entry_of


def _stated_shape(op: OpContext) -> PartialShape:
    set_dtype(op, "dtype")
    return tuple(sizes_of(op, 0, "shape") or ())


def _operand_shape(op: OpContext) -> PartialShape:
    set_dtype(op, "dtype", op[0].dtype)
    return op[0].shape


# The annotation is a string, since naming `np.random` imports it, which every lint would pay for.
def _generator(call: KernelCall) -> "np.random.Generator":
    return np.random.default_rng(seed_of(call.label, call.get("seed")))


def _drawing(draw: Callable[[KernelCall, tuple[int, ...], Any], Any]) -> Callable[..., Any]:
    def kernel(call: KernelCall, like: Array | None = None) -> Any:
        shape = reserve(call.get("shape") if like is None else like.shape, 8)
        return np.asarray(draw(call, shape, like)).astype(result_type(call, like))

    return kernel


def _normal(call: KernelCall, shape: tuple[int, ...], like: Any) -> Any:
    return _generator(call).standard_normal(shape) * call.get("scale") + call.get("mean")


def _uniform(call: KernelCall, shape: tuple[int, ...], like: Any) -> Any:
    return call.get("low") + _generator(call).random(shape) * (call.get("high") - call.get("low"))


def _normal_bounds(op: OpContext) -> Bounds:
    # No generator can draw beyond 40 standard deviations: the probability underflows float64.
    return add(multiply(Bounds(-40, 40, False), point(op.get("scale"))), point(op.get("mean")))


def _uniform_bounds(op: OpContext) -> Bounds:
    return hull([point(op.get("low")), point(op.get("high"))])


def _multinomial(call: KernelCall, logits: Array) -> Any:
    shape = reserve([len(logits), call.get("sample_size"), logits.shape[1]], 8)
    noise = _generator(call).gumbel(size=shape)
    drawn = (logits.astype(np.float64)[:, None] + noise).argmax(-1)
    return drawn.astype(dtypes.to_numpy(call.get("dtype")))


_RANDOM = define(random=True, shape=_stated_shape, flow=stops_here)
_NORMAL = define(
    "RandomNormal",
    like=_RANDOM,
    kernel=_drawing(_normal),
    bounds=_normal_bounds,
    examples=["RandomNormal<shape = [2, 3], scale = 2.0>()"],
)
_UNIFORM = define(
    "RandomUniform",
    like=_RANDOM,
    kernel=_drawing(_uniform),
    bounds=_uniform_bounds,
    examples=["RandomUniform<shape = [2, 3], low = -2.0>()"],
)
define("RandomNormalLike", like=_NORMAL, shape=_operand_shape, examples=["RandomNormalLike(x)"])
define("RandomUniformLike", like=_UNIFORM, shape=_operand_shape, examples=["RandomUniformLike(x)"])
define(
    "Bernoulli",
    random=True,
    shape=_operand_shape,
    kernel=_drawing(
        lambda call, shape, chance: _generator(call).random(shape) < np.asarray(chance, np.float64)
    ),
    bounds=zero_to_one,
    flow=may_pass,
    examples=["Bernoulli(x)"],
)
define(
    "Multinomial",
    random=True,
    kernel=_multinomial,
    flow=may_pass,
    examples=["Multinomial<sample_size = 2>([2,3])"],
)


def _is_at_rest(op: OpContext) -> bool:
    return op.version >= 7 and (op[2] is ABSENT or op[2].bounds.high == 0)


def training_switch(node: Node) -> str:
    """The operand that decides whether the node draws, or nothing if it has none."""
    return node.inputs[2] if len(node.inputs) > 2 and entry_of(node).random_in_training else ""


def _dropout(call: KernelCall, x: Array, ratio: Array | None = None, training: Array | None = None) -> Any:
    share = 0.5 if ratio is None else float(ratio.item())
    if training is None or not training.item() or not share:
        return x, np.ones(x.shape, bool if call.version >= 10 else x.dtype)
    if not 0 < share < 1:
        raise KernelError(f"its ratio is {share:g}, and must be at least 0 and below 1")
    # ONNX's node tests expect the draws of this generator from the stated seed.
    seed = seed_of(call.label) if call.get("seed") is None else call.get("seed")
    kept = np.random.RandomState(seed % 2**32).random_sample(reserve(x.shape, 8)) >= share
    return (x.astype(np.float64) * kept / (1 - share)).astype(x.dtype), kept


define(
    "Dropout",
    random_in_training=True,
    shape=lambda op: [op[0].shape] * 2,
    kernel=_dropout,
    keeps_width=True,
    bounds=lambda op: op[0].bounds if _is_at_rest(op) else None,
    envelope=lambda step: step.operands[0] if _is_at_rest(step.op) else None,
    flow=per_taint(
        lambda flow: flow.taint if _is_at_rest(flow.op) and not flow.operand else flow.undecided()
    ),
    zeros=keeps_zeros,
    roles={0: Role.COPIED},
    examples=["Dropout(x)", "y, mask = Dropout(x, 0.5)"],
)
