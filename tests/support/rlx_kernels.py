"""What RLX's kernels compute, one element at a time, and the statements that ask for it."""

import json
import math

import numpy as np

STEPS = {
    "Relu": lambda x: max(x, 0), "Neg": np.negative, "Abs": abs, "Tanh": np.tanh, "Exp": np.exp,
    "Floor": np.floor, "Silu": lambda x: x / (1 + np.exp(-x)), "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Max": max, "Min": min,
    "Pow": np.power, "Eq": np.equal, "Ne": np.not_equal, "Lt": np.less, "Ge": np.greater_equal,
    "Where": lambda condition, a, b: a if condition != 0 else b,
    "F32": lambda x: x, "F16": lambda x: x,
}  # fmt: skip


def _step(name, *reads):
    operands = [{"Input" if read[0] == "i" else "Step": int(read[1:])} for read in reads]
    if name == "Where":
        return {name: operands}
    pair = "Compare" if name in ("Eq", "Ne", "Lt", "Ge") else "Binary"
    return {"Cast" if name[1].isdigit() else "Activation" if len(reads) == 1 else pair: [name, *operands]}


def region(chain, moduli, mask=0, resized=None):
    """`chain` is written as "Div i0 i1; Relu s0", and there is a modulus for each operand."""
    fields = {
        "chain": [_step(*step.split()) for step in chain.split(";")],
        "num_inputs": len(moduli),
        "scalar_input_mask": mask,
        "input_modulus": [*moduli, *[0] * (16 - len(moduli))],
        "prologue": "None" if resized is None else "ResizeNearest2x",
        "prologue_input": resized or 0,
    }
    return json.dumps({"ElementwiseRegion": fields}, separators=(",", ":"))


def run_region(operands, shape, chain, moduli, mask=0, resized=None):
    """In f32. It raises IndexError where the kernel reads past an operand."""

    def read(slot, at):
        if slot == resized:
            n, c, h, w = np.unravel_index(at, shape)
            return operands[slot][n, c, h // 2, w // 2]
        return operands[slot].flat[0 if mask >> slot & 1 else at % moduli[slot] if moduli[slot] else at]

    def element(at):
        done = []
        for name, *reads in map(str.split, chain.split(";")):
            given = (read(int(r[1:]), at) if r[0] == "i" else done[int(r[1:])] for r in reads)
            done.append(np.float32(STEPS[name](*map(np.float32, given))))
        return done[-1]

    return np.array([element(at) for at in range(math.prod(shape))], np.float32).reshape(shape)


def run_rope(x, cos, sin, head, rotated, adjacent=False):
    pairs, positions = rotated // 2, x.shape[-2]
    stride = cos.shape[-1] if cos.ndim > 1 else pairs
    result = x.reshape(-1, x.shape[-1] // head, head).copy()
    per_token = cos.size // stride == len(result)
    for token, i in np.ndindex(len(result), pairs):
        at = (token if per_token else token % positions) * stride + i
        first, second = (2 * i, 2 * i + 1) if adjacent else (i, i + pairs)
        a, b = result[token, :, first].copy(), result[token, :, second].copy()
        result[token, :, first] = a * cos.flat[at] - b * sin.flat[at]
        result[token, :, second] = b * cos.flat[at] + a * sin.flat[at]
    return result.reshape(x.shape)


def _along(values, dtype, x, axis):
    return np.array(values, dtype).reshape([-1 if each == axis else 1 for each in range(x.ndim)])


def run_quantize(x, scales, zero_points, axis=None):
    with np.errstate(over="ignore"):
        steps = (x.astype("f4") * (np.float32(1) / _along(scales, "f4", x, axis))).astype("f8")
    rounded = np.copysign(np.floor(abs(steps) + 0.5), steps)
    return (rounded + _along(zero_points, "f8", x, axis)).clip(-128, 127).astype("i1")


def run_dequantize(q, scales, zero_points, axis=None):
    return (q.astype("i4") - _along(zero_points, "i4", q, axis)).astype("f4") * _along(scales, "f4", q, axis)


def quantizer(op, scales, zero_points, axis=None):
    return f"{op}{{axis: {'none' if axis is None else axis}, scales: {scales}, zero_points: {zero_points}}}"
