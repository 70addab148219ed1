"""Writes the lines that a fix puts above a statement, each with a new id and its inferred type."""

import json
import math
from bisect import bisect_left
from typing import Any

import numpy as np

from nanlint_server.formats.rlx.builder import Unmodelled
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.lowering import build
from nanlint_server.formats.rlx.ops.elementwise import ACTIVATIONS, BINARIES, COMPARISONS, ONNX_NAMES
from nanlint_server.formats.rlx.statements import parse_node
from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.repairs import Rewrite

_VARIANT_PAYLOADS = {
    ONNX_NAMES.get(variant, variant): f'{{"{op}":"{variant}"}}'
    for op, variants in (("Activation", ACTIVATIONS), ("Binary", BINARIES), ("Compare", COMPARISONS))
    for variant in variants
    if variant not in ("HardSigmoid", "Mod")  # ONNX's defaults differ
} | {"Where": "Where"}

# A payload and its operands.
Call = tuple[str, list[Typed]]


def payload(op: str, /, **fields: Any) -> str:
    return json.dumps({op: fields}, separators=(",", ":"))


def number_text(value: float) -> str:
    """The shortest text that reads back as this f32."""
    with np.errstate(over="ignore"):
        return str(np.float32(value))


def call_text(call: Call) -> str:
    return call[0] + (f"({', '.join(operand.name for operand in call[1])})" if call[1] else "")


def clamp_call(x: Typed, low: float | None, high: float | None) -> Call:
    ends = number_text(-math.inf if low is None else low), number_text(math.inf if high is None else high)
    # As upstream prints it: JSON, unless a field is not finite.
    finite = all(math.isfinite(float(end)) for end in ends)
    return ('{{"Clamp":{{"min":{},"max":{}}}}}' if finite else "Clamp{{min: {}, max: {}}}").format(*ends), [x]


class LineWriter:
    """Raises Unmodelled or StatementError for what RLX cannot express."""

    def __init__(self, types: dict[str, Typed], names: Names, first_id: int) -> None:
        self.types = types
        self.names = names
        self.first_id = first_id
        self.lines: list[str] = []
        self.written: dict[Rewrite, Typed] = {}

    def add(self, call: Call, declared: Typed | None = None) -> Typed:
        """A new line. Without `declared`, it gets the type that the op gives."""
        result = (declared or self.type_of(call))._replace(name=self.fresh_id())
        self.lines.append(f"{result.name} = {call_text(call)} : {result.type_text}")
        return result

    def type_of(self, call: Call) -> Typed:
        line = f"%0 = {call_text(call)} : [] f32"
        result = build(line, parse_node(line), call[1], {})[1]
        if None in result.dims:
            raise Unmodelled
        return result

    def rewritten(self, rewrite: Rewrite) -> Call:
        """The last op of an ONNX expression, after lines for all that it reads."""
        op, attributes = rewrite.op, rewrite.attributes.values
        axes = next((item for item in rewrite.inputs if isinstance(item, tuple)), attributes.get("axes", ()))
        operands = [
            self._operand(item, rewrite.dtype) for item in rewrite.inputs if not isinstance(item, tuple)
        ]
        if op in _VARIANT_PAYLOADS and not attributes:
            return _VARIANT_PAYLOADS[op], operands
        if op == "Softmax":
            return payload(op, axis=attributes["axis"]), operands
        if op == "ReduceLogSumExp" and axes:
            return self._log_sum_exp(operands[0], list(axes), bool(attributes["keepdims"]))
        if op == "LogSoftmax" and operands[0].dims:
            return self._log_softmax(operands[0], attributes.get("axis", -1) % len(operands[0].dims))
        raise Unmodelled

    def expanded(self, x: Typed, like: Typed) -> Typed:
        own = (1,) * (len(like.dims) - len(x.dims)) + x.dims
        # Upstream's verifier refuses -1, so it is written only for a dynamic dim that the operand lacks.
        target = [
            full if isinstance(full, int) else 1 if size == full else -1
            for size, full in zip(own, like.dims, strict=False)
        ]
        return self.add((payload("Expand", target_shape=target), [x]), x._replace(dims=like.dims))

    def _operand(self, item: str | float | Rewrite, dtype: int) -> Typed:
        if isinstance(item, Rewrite):
            if item not in self.written:
                self.written[item] = self.add(self.rewritten(item))
            return self.written[item]
        if isinstance(item, str):
            if item not in self.types:
                raise Unmodelled
            return self.types[item]
        data = list(np.array(item, dtypes.to_numpy(dtype)).tobytes())
        return self.add((payload("Constant", data=data), []), Typed("", dtype, ()))

    def _reduced(self, kind: str, x: Typed, axes: list[int], keeps: bool = True) -> Typed:
        return self.add((payload("Reduce", op=kind, axes=axes, keep_dim=keeps), [x]))

    def _shifted(self, x: Typed, axes: list[int], keeps: bool) -> tuple[Typed, Typed]:
        """`x` less its expanded maximum, and the log-sum-exp of that."""
        subtract, exp, log = (_VARIANT_PAYLOADS[op] for op in ("Sub", "Exp", "Log"))
        shifted = self.add((subtract, [x, self.expanded(self._reduced("Max", x, axes), x)]))
        return shifted, self.add((log, [self._reduced("Sum", self.add((exp, [shifted])), axes, keeps)]))

    def _log_softmax(self, x: Typed, axis: int) -> Call:
        """RLX has no such op, nor the next one."""
        shifted, total = self._shifted(x, [axis], keeps=True)
        return _VARIANT_PAYLOADS["Sub"], [shifted, self.expanded(total, x)]

    def _log_sum_exp(self, x: Typed, axes: list[int], keeps: bool) -> Call:
        _, total = self._shifted(x, axes, keeps)
        return _VARIANT_PAYLOADS["Add"], [total, self._reduced("Max", x, axes, keeps)]

    def fresh_id(self) -> str:
        # Ids are handed out in a row, so the first free one can be searched for.
        candidates = range(len(self.names.taken) + 1)
        used = bisect_left(candidates, True, key=lambda n: f"%{self.first_id + n}" not in self.names.taken)
        return self.names.fresh(f"%{self.first_id + used}")
