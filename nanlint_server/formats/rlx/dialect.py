"""How a statement is written. This is the way of `.rlx`; `.rlxmodel` overrides what it spells otherwise."""

import base64
import json
import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

import numpy as np

from nanlint_server.formats.raw import to_raw
from nanlint_server.formats.rlx.dtypes import Typed, type_text
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.dtypes import Array

# An op as JSON would give it: "Where", {"Binary": "Add"} or {"Softmax": {"axis": 1}}. An array is its bytes.
OpValue = str | dict[str, Any]
# An op and its operands.
Call = tuple[OpValue, list[Typed]]


def number_text(value: float) -> str:
    """The shortest text that reads back as this f32."""
    with np.errstate(over="ignore"):
        return str(np.float32(value))


def base64_text(array: Array) -> str:
    return f'b64"{base64.b64encode(to_raw(array).tobytes()).decode()}"'


def value_text(value: Any, key: str = "") -> str:
    """The value form, as in `Pad{pads: [[0, 1]], mode: Constant(0.0)}`. `key` is the field that holds it."""
    match value:
        case str():
            return json.dumps(value) if key == "name" else value
        case float():
            return number_text(value)
        case np.ndarray():
            return base64_text(value)
        case list():
            return f"[{', '.join(map(value_text, value))}]"
        case dict() if len(value) == 1 and next(iter(value))[0].isupper():
            ((variant, body),) = value.items()
            text = value_text(body)
            return (
                f"{variant}{text}"
                if text[0] == "{"
                else f"{variant}({text[1:-1] if text[0] == '[' else text})"
            )
        case dict():
            return "{" + ", ".join(f"{name}: {value_text(each, name)}" for name, each in value.items()) + "}"
    return "none" if value is None else json.dumps(value)


def _json_text(value: Any) -> str:
    """Raises ValueError for a number that is not finite."""
    if isinstance(value, dict):
        return "{" + ",".join(f'"{name}":{_json_text(each)}' for name, each in value.items()) + "}"
    if isinstance(value, float) and math.isfinite(value):
        return number_text(value)
    plain = to_raw(value).tolist() if isinstance(value, np.ndarray) else value
    return json.dumps(plain, separators=(",", ":"), allow_nan=False)


class Dialect:
    ignores_case = False  # of a variant
    keywords: tuple[str, ...] = ()  # that stand for an op with its fields
    has_formulas = False  # for a size, as in `seq*4`

    def type_text(self, dtype: int, dims: Iterable[object] | None) -> str:
        return type_text(dtype, dims)

    def type_of(self, value: Typed) -> str:
        return self.type_text(value.dtype, value.dims)

    def product_text(self, factor: int, dims: Iterable[str]) -> str | None:
        """The size that is a number times some dynamic dims, or None where no file can declare it."""
        return None

    def op_text(self, op: OpValue) -> str:
        """As upstream prints it: JSON, unless a field is not finite."""
        try:
            return op if isinstance(op, str) else _json_text(op)
        except ValueError:
            return value_text(op)

    def operands_text(self, names: list[str]) -> str:
        return f"({', '.join(names)})"

    def call_text(self, call: Call) -> str:
        op, operands = call
        return self.op_text(op) + (self.operands_text([each.name for each in operands]) if operands else "")

    def statement_text(self, result: Typed, call: Call) -> str:
        return f"{result.name} = {self.call_text(call)} : {self.type_of(result)}"

    def data_text(self, values: Array, before: str) -> str:
        """A constant's new elements, in the form that it has. `before` is its op as it stands."""
        return base64_text(values) if 'b64"' in before else _json_text(values)

    def fresh_name(self, wish: str, names: Names, first_id: int) -> str:
        """`first_id` is above every number that the file uses."""
        # Ids are handed out in a row, so the first free one can be searched for.
        candidates = range(len(names.taken) + 1)
        used = bisect_left(candidates, True, key=lambda n: f"%{first_id + n}" not in names.taken)
        return names.fresh(f"%{first_id + used}")


RLX_DIALECT = Dialect()
