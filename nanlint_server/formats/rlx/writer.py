"""Writes the statements that a fix puts above another, each with a new name and its inferred type."""

import math
from typing import Any

import numpy as np

from nanlint_server.formats.rlx.builder import Unmodelled
from nanlint_server.formats.rlx.dialect import RLX_DIALECT, Call, Dialect, OpValue
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.lowering import build
from nanlint_server.formats.rlx.ops.elementwise import FAMILIES, ONNX_NAMES
from nanlint_server.formats.rlx.statements import parse_node
from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.repairs import Rewrite

_VARIANT_PAYLOADS: dict[str, OpValue] = {
    ONNX_NAMES.get(variant, variant): {op: variant}
    for op, variants in FAMILIES.items()
    for variant in variants
    if variant not in ("HardSigmoid", "Mod")  # ONNX's defaults differ
}
_VARIANT_PAYLOADS["Where"] = "Where"


def payload(op: str, /, **fields: Any) -> OpValue:
    return {op: fields}


def clamp_call(x: Typed, low: float | None, high: float | None) -> Call:
    least, most = float(-math.inf if low is None else low), float(math.inf if high is None else high)
    return payload("Clamp", min=least, max=most), [x]


def _wish(call: Call) -> str:
    """A name that says what the call does, and to what."""
    op, operands = call
    word, body = (op, None) if isinstance(op, str) else next(iter(op.items()))
    word = (body if isinstance(body, str) else word).lower()
    return f"{operands[0].name}_{word}" if len(operands) == 1 else word


class LineWriter:
    """Raises Unmodelled or StatementError for what RLX cannot express."""

    def __init__(self, dialect: Dialect, types: dict[str, Typed], names: Names, first_id: int) -> None:
        self.dialect = dialect
        self.types = types
        self.names = names
        self.first_id = first_id
        self.lines: list[str] = []
        self.written: dict[Rewrite, Typed] = {}

    def add(self, call: Call, declared: Typed | None = None) -> Typed:
        """A new statement. Without `declared`, it gets the type that the op gives."""
        result = declared or self.type_of(call)
        result = result._replace(name=self.dialect.fresh_name(_wish(call), self.names, self.first_id))
        self.lines.append(self.dialect.statement_text(result, call))
        return result

    def type_of(self, call: Call) -> Typed:
        op, operands = call
        line = f"%0 = {RLX_DIALECT.op_text(op)}({', '.join(['%0'] * len(operands))}) : [] f32"
        result = build(line, parse_node(line), operands, {})[1]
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
        data = np.array(item, dtypes.to_numpy(dtype))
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
